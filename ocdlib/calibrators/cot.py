"""COT, confidence optimal transport, and COTT, its thresholded form: estimates of the target accuracy.

Lu et al. (2023), "Characterizing Out-of-Distribution Error via Optimal Transport", NeurIPS.

The authors solve the exact transport problem. We solve entropic optimal transport (Cuturi 2013) through its semi-dual,
whose time and memory are linear in the number of rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.atc import ATCTemperatureScaling
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs

REGULARISATION = 0.002  # The weight of the entropy. It is as small as it can be: exp(-1 / 0.002) still fits a float.
CHUNK = 2**20  # Probabilities at a time, so that only one array of the logits' size is ever made.
MAX_ITER = 300


class TransportPlan(NamedTuple):
    """A transport plan, summarised in two parts a row: the mass on its predicted class, and that on all the others.

    Both arrays have the shape (n_samples, 2). ``probability`` is the model's mean probability of the classes that a
    part goes to, which is 1 minus its cost. ``mass`` sums to 1 over all parts.
    """

    probability: np.ndarray
    mass: np.ndarray

    def mean(self) -> float:
        """The mean probability of the assigned class, which is COT's estimate of accuracy."""
        return float(np.vdot(self.probability, self.mass))

    def mass_above(self, threshold: float) -> float:
        """The mass whose assigned class has at least this probability, which is COTT's estimate of accuracy."""
        return float(self.mass[self.probability >= threshold].sum())


def transport(
    logits: np.ndarray, class_prior: np.ndarray, temperature: float = 1.0, weights: Weights = None
) -> TransportPlan:
    """Entropic optimal transport from the rows to the classes, at a cost of 1 minus the class's probability.

    The plan is the Gibbs kernel exp(-cost / `REGULARISATION`), scaled by row and by column to meet both marginals. Its
    mean cost is within about 0.001 of the exact plan's.

    Parameters
    ----------
    logits : ndarray of shape (n_samples, n_classes)
    class_prior : ndarray of shape (n_classes,)
        The column marginal, up to a factor.
    temperature : float, default=1.0
    weights : ndarray of shape (n_samples,), default=None
        The row marginal, up to a factor. By default it is uniform.

    Returns
    -------
    plan : TransportPlan

    Examples
    --------
    Both rows prefer the first class, but only one may have it.

    >>> plan = transport(np.log([[0.9, 0.1], [0.7, 0.3]]), class_prior=np.array([0.5, 0.5]))
    >>> round(plan.mean(), 3), plan.mass.round(2).tolist()
    (0.6, [[0.5, 0.0], [0.0, 0.5]])
    """
    n_rows, n_classes = logits.shape
    row_mass = np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
    step = max(1, CHUNK // n_classes)
    chunks = [slice(start, start + step) for start in range(0, n_rows, step)]
    kernel = np.empty(logits.shape)
    for rows in chunks:
        kernel[rows] = np.exp((softmax(logits[rows], temperature) - 1) / REGULARISATION)
    column_scaling = _column_scaling(kernel, row_mass, class_prior / class_prior.sum())

    probability, mass = np.empty((n_rows, 2)), np.empty((n_rows, 2))
    for rows in chunks:
        proba = softmax(logits[rows], temperature)
        plan = kernel[rows] * column_scaling
        plan /= plan.sum(axis=1, keepdims=True)
        predicted = np.arange(len(proba)), proba.argmax(axis=1)
        on_predicted = plan[predicted]
        plan[predicted] = 0
        on_others = plan.sum(axis=1)
        mean_of_others = (plan * proba).sum(axis=1) / np.maximum(on_others, np.finfo(float).tiny)
        probability[rows] = np.column_stack([proba[predicted], mean_of_others])
        mass[rows] = np.column_stack([on_predicted, on_others])
    return TransportPlan(probability, mass * row_mass[:, None])


def _column_scaling(kernel: np.ndarray, row_mass: np.ndarray, class_prior: np.ndarray) -> np.ndarray:
    """Minimise the semi-dual over one potential a class. A class's scaling is exp(-potential / `REGULARISATION`)."""
    has_mass = class_prior > 0
    scale = np.sqrt(class_prior[has_mass])  # A preconditioner, so that rare and common classes converge alike.

    def scaling_at(potentials: np.ndarray) -> np.ndarray:
        column_scaling = np.zeros(len(class_prior))
        column_scaling[has_mass] = np.exp((potentials.min() - potentials) / REGULARISATION)
        return column_scaling

    def dual_and_gradient(scaled_potentials: np.ndarray) -> tuple[float, np.ndarray]:
        potentials = scaled_potentials / scale
        column_scaling = scaling_at(potentials)
        row_sums = kernel @ column_scaling
        column_marginal = column_scaling * ((row_mass / row_sums) @ kernel)
        dual = REGULARISATION * row_mass @ np.log(row_sums) + class_prior[has_mass] @ potentials - potentials.min()
        return dual, (class_prior - column_marginal)[has_mass] / scale

    options = {"maxiter": MAX_ITER, "ftol": 0, "gtol": 1e-6}
    result = minimize(dual_and_gradient, np.zeros(len(scale)), method="L-BFGS-B", jac=True, options=options)
    return scaling_at(result.x / scale)


class TransportTemperatureScaling(ATCTemperatureScaling):
    """COT, confidence optimal transport (Lu et al. 2023): the T at which mean confidence is its estimated accuracy.

    After temperature scaling, optimal transport assigns the unlabelled rows to the classes in the proportions of the
    validation labels. If the model predicts a class too often, some of those rows must go elsewhere, and count as
    likely errors. **So it takes label shift for errors.** Solving for T is our addition, and `settle` works as it does
    for ATC.

    Parameters
    ----------
    thresholded : bool, default=False
        ``False`` is COT: the mean probability of the assigned class. ``True`` is COTT: the share of rows for which
        that probability reaches a threshold, below which lie as many validation rows as there are errors.

    Attributes
    ----------
    shares_ : ndarray of shape (n_classes,)
        The class prior of the validation labels.
    threshold_ : float
        COTT's threshold, with ``thresholded``.
    source_temperature_ : float
        The T of plain temperature scaling.
    temperature_ : float
        The T for the target domain, after `settle`.

    Examples
    --------
    >>> cot = TransportTemperatureScaling().fit([[2, 0], [0, 2]] * 100, [0, 1] * 90 + [1, 0] * 10)
    >>> [round(cot.estimate_accuracy(rows), 2) for rows in ([[2, 0], [0, 2]], [[2, 0], [2, 0]])]
    [0.9, 0.5]
    """

    def __init__(self, thresholded: bool = False) -> None:
        self.thresholded = thresholded

    def estimate_accuracy(self, outputs: Outputs | ArrayLike) -> float:
        """The estimate of the accuracy on these unlabelled rows. It has no guarantee.

        Parameters
        ----------
        outputs : Outputs or array-like of shape (n_samples, n_classes)
            Unlabelled rows of the target domain.

        Returns
        -------
        accuracy : float
        """
        plan = transport(self._checked(outputs).logits, self.shares_, self.source_temperature_)
        return plan.mass_above(self.threshold_) if self.thresholded else plan.mean()

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        self._forget_settle()
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        logits = base_fit.outputs.logits
        self.source_temperature_ = base_fit.temperature
        self.trust_ = base_fit.shrinkage_weight(n_parameters=1)
        self.shares_ = np.bincount(base_fit.labels, base_fit.counts, outputs.shape[1]) / base_fit.counts.sum()
        if self.thresholded:
            probability, mass = transport(logits, self.shares_, base_fit.temperature, base_fit.counts)
            error = np.average(logits.argmax(axis=1) != base_fit.labels, weights=base_fit.counts)
            # The middle of the next row, so that the regularisation decides nothing.
            level = min(error + 0.5 / base_fit.counts.sum(), 1)
            self.threshold_ = float(np.quantile(probability, level, weights=mass, method="inverted_cdf"))
