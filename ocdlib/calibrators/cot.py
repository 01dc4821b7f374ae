"""Estimate accuracy by assigning unlabelled rows to the classes in the shares that the source had: COT and COTT."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.atc import ATCTemperatureScaling
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs

# Classes whose gains differ by less than this share a row. It is as small as it can be: exp(-1 / BLUR) fits a float.
BLUR = 0.002
CHUNK = 2**20  # Probabilities at a time, so that only one array of the logits' size is ever made.
MOST_STEPS = 300


class Assignment(NamedTuple):
    """Where `transport` sends each row. Both arrays are (n, 2): what stays with the predicted class, and what moves.

    ``probability`` is the model's for the class that this part of the row goes to. ``mass`` sums to 1 over all parts.
    """

    probability: np.ndarray
    mass: np.ndarray

    def mean(self) -> float:
        """The mean probability of the assigned class, which is COT's estimate of accuracy."""
        return float(np.vdot(self.probability, self.mass))

    def share_from(self, threshold: float) -> float:
        """The share of the rows whose assigned class has at least this probability."""
        return float(self.mass[self.probability >= threshold].sum())


def transport(logits: np.ndarray, shares: np.ndarray, temperature: float = 1.0, weights: Weights = None) -> Assignment:
    """Assign rows to classes in the given ``shares``, so that the assigned classes are as probable as can be.

    Each class gets a price, and a row goes where its probability minus the price is highest. The prices at which every
    class gets its share are the minimum of a convex function of K numbers, so time and memory grow as n times K.
    The choice is blurred a little to make that function smooth, which changes the mean by about 0.001 or less.

    Examples
    --------
    Both rows prefer the first class, but only one may have it.

    >>> assignment = transport(np.log([[0.9, 0.1], [0.7, 0.3]]), shares=np.array([0.5, 0.5]))
    >>> round(assignment.mean(), 3), assignment.mass.round(2).tolist()
    (0.6, [[0.5, 0.0], [0.0, 0.5]])
    """
    n_rows, n_classes = logits.shape
    row_mass = np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
    step = max(1, CHUNK // n_classes)
    chunks = [slice(start, start + step) for start in range(0, n_rows, step)]
    liking = np.empty(logits.shape)
    for rows in chunks:
        liking[rows] = np.exp((softmax(logits[rows], temperature) - 1) / BLUR)
    appeal = _appeal_of_classes(liking, row_mass, shares / shares.sum())

    probability, mass = np.empty((n_rows, 2)), np.empty((n_rows, 2))
    for rows in chunks:
        proba, plan = softmax(logits[rows], temperature), liking[rows] * appeal
        plan /= plan.sum(axis=1, keepdims=True)
        predicted = np.arange(len(proba)), proba.argmax(axis=1)
        stays, plan[predicted] = plan[predicted], 0
        moves = plan.sum(axis=1)
        moved_to = (plan * proba).sum(axis=1) / np.maximum(moves, np.finfo(float).tiny)
        probability[rows], mass[rows] = np.column_stack([proba[predicted], moved_to]), np.column_stack([stays, moves])
    return Assignment(probability, mass * row_mass[:, None])


def _appeal_of_classes(liking: np.ndarray, row_mass: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """exp(-price / BLUR) of each class, at the prices that give the classes their shares. A share of 0 gets 0."""
    is_open = shares > 0
    scale = np.sqrt(shares[is_open])  # Of the prices, so that the search moves rare and common classes alike.

    def appeal_at(prices: np.ndarray) -> np.ndarray:
        appeal = np.zeros(len(shares))
        appeal[is_open] = np.exp((prices.min() - prices) / BLUR)
        return appeal

    def dual_and_gradient(scaled_prices: np.ndarray) -> tuple[float, np.ndarray]:
        prices = scaled_prices / scale
        appeal = appeal_at(prices)
        totals = liking @ appeal
        received = appeal * ((row_mass / totals) @ liking)
        dual = BLUR * row_mass @ np.log(totals) + shares[is_open] @ prices - prices.min()
        return dual, (shares - received)[is_open] / scale

    options = {"maxiter": MOST_STEPS, "ftol": 0, "gtol": 1e-6}
    found = minimize(dual_and_gradient, np.zeros(len(scale)), method="L-BFGS-B", jac=True, options=options)
    return appeal_at(found.x / scale)


class TransportTemperatureScaling(ATCTemperatureScaling):
    """The T at which mean confidence equals the accuracy that COT or COTT (Lu et al. 2023) estimates.

    After temperature scaling, `transport` assigns the unlabelled rows to the classes in the validation labels' shares.
    If the model predicts a class too often, some of those rows must go elsewhere, and count as likely errors.
    **So it takes a real change of the classes' shares for errors.** Solving for T is our addition, and `settle` works
    as it does for ATC.

    Parameters
    ----------
    thresholded
        ``False`` is COT: the mean probability of the assigned class. ``True`` is COTT: the share of rows for which
        that probability reaches a threshold, below which lie as many validation rows as there are errors.

    Attributes
    ----------
    shares_ : array of shape (K,)
    source_temperature_, threshold_, temperature_ : float

    Examples
    --------
    >>> cot = TransportTemperatureScaling().fit([[2, 0], [0, 2]] * 100, [0, 1] * 90 + [1, 0] * 10)
    >>> [round(cot.estimate_accuracy(rows), 2) for rows in ([[2, 0], [0, 2]], [[2, 0], [2, 0]])]
    [0.9, 0.5]
    """

    def __init__(self, thresholded: bool = False) -> None:
        self.thresholded = thresholded

    def estimate_accuracy(self, outputs: Outputs | ArrayLike) -> float:
        """The estimate of the accuracy on these unlabelled rows. It has no guarantee."""
        assignment = transport(self._checked(outputs).logits, self.shares_, self.source_temperature_)
        return assignment.share_from(self.threshold_) if self.thresholded else assignment.mean()

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        self.__dict__.pop("temperature_", None)  # What was settled belongs to the earlier fit.
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        logits, n_classes = base_fit.outputs.logits, outputs.shape[1]
        self.source_temperature_, self.trust_ = base_fit.temperature, base_fit.shrinkage_weight(n_parameters=1)
        self.shares_ = np.bincount(base_fit.labels, base_fit.counts, n_classes) / base_fit.counts.sum()
        if self.thresholded:
            probability, mass = transport(logits, self.shares_, base_fit.temperature, base_fit.counts)
            error = np.average(logits.argmax(axis=1) != base_fit.labels, weights=base_fit.counts)
            # The middle of the next row, so that blur decides nothing.
            level = min(error + 0.5 / base_fit.counts.sum(), 1)
            self.threshold_ = float(np.quantile(probability, level, weights=mass, method="inverted_cdf"))
