"""Estimate the new domain's shares of the classes from unlabelled rows, and correct the probabilities for them."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.exceptions import NotFittedError

from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.atc import NOT_SETTLED
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_number
from ocdlib.core.logits import centre, softmax
from ocdlib.core.outputs import Outputs

MOST_STEPS, TOLERANCE = 100, 1e-6  # As in the authors' code.
TINY = float(np.finfo(float).tiny)


class ClassShareEM(Calibrator):
    """Expectation-maximisation on the classes' shares after bias-corrected TS (Alexandari et al. 2020).

    ``fit`` learns a temperature and an offset for each class. `settle` finds the shares under which the unlabelled
    rows are likeliest, and multiplies each probability by its class's new share over its old one. The old shares are
    the mean prediction on the validation rows, so those rows themselves show no change.

    **It may change predictions.** It is right where only the shares change, and it takes any other shift for such a
    change. From under 100 rows on either side, it corrects only part of the way.

    Parameters
    ----------
    penalty
        On the squared offsets and the squared change in log T, against the summed log-likelihood. It keeps the offset
        of a class without validation rows finite. The authors have none.

    Attributes
    ----------
    source_temperature_ : float
    offsets_, source_shares_ : arrays of shape (K,)
    shares_ : array of shape (K,)
        Only after `settle`.

    Examples
    --------
    >>> em = ClassShareEM().fit([[2, 0], [0, 2]] * 100, [0, 1] * 90 + [1, 0] * 10)
    >>> em.settle([[2, 0]] * 74 + [[0, 2]] * 26).shares_.round(2)
    array([0.8, 0.2])
    """

    is_temperature = False
    is_exportable = False

    def __init__(self, penalty: float = 5.0) -> None:
        self.penalty = penalty

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Estimate the shares from unlabelled rows of the new domain."""
        proba = softmax(self._at_source(self._checked(outputs)))
        shares = self.source_shares_
        for _ in range(MOST_STEPS):
            ratios, before = shares / self.source_shares_, shares
            shares = ratios * (1 / (proba @ ratios).clip(TINY) @ proba) / len(proba)
            if abs(shares - before).max() <= TOLERANCE:
                break
        weight = min(self.trust_, len(proba) / ENOUGH_ROWS)
        self.shares_ = (weight * shares + (1 - weight) * self.source_shares_).clip(TINY)
        return self

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.penalty, "penalty")
        self.__dict__.pop("shares_", None)  # What was settled belongs to the earlier fit.
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        scaled = centre(base_fit.outputs.floats("logits")) / base_fit.temperature
        rows, total = np.arange(len(scaled)), base_fit.counts.sum()

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            sharpened = scaled * np.exp(values[0])
            error = softmax(sharpened + values[1:])
            loss = self.penalty * values @ values - base_fit.counts @ np.log(error[rows, base_fit.labels].clip(TINY))
            error[rows, base_fit.labels] -= 1
            gradient = np.append(base_fit.counts @ (error * sharpened).sum(axis=1), base_fit.counts @ error)
            return loss / total, (gradient + 2 * self.penalty * values) / total

        values = minimize(loss_and_gradient, np.zeros(1 + scaled.shape[1]), method="L-BFGS-B", jac=True, tol=1e-11).x
        self.source_temperature_, self.offsets_ = base_fit.temperature / float(np.exp(values[0])), values[1:]
        self.source_shares_ = (base_fit.counts @ softmax(self._at_source(base_fit.outputs)) / total).clip(TINY)
        self.trust_ = base_fit.shrinkage_weight(n_parameters=1)

    def _at_source(self, outputs: Outputs) -> np.ndarray:
        return outputs.floats("logits") / self.source_temperature_ + self.offsets_

    def _logits(self, outputs: Outputs) -> np.ndarray:
        if not hasattr(self, "shares_"):
            raise NotFittedError(NOT_SETTLED)
        return self._at_source(outputs) + np.log(self.shares_) - np.log(self.source_shares_)
