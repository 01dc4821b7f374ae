"""A temperature, and an estimate of accuracy, from unlabelled target data."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from sklearn.exceptions import NotFittedError

from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import BOUNDS, Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs

MAX_RATIO = 100  # An estimated accuracy of 1, or of chance, is reached at no finite T.
NOT_SETTLED = "This calibrator has not seen the new domain yet. Call settle(logits) with its unlabelled rows."


class ATCTemperatureScaling(Calibrator):
    """The T at which mean confidence equals the accuracy that ATC (Garg et al. 2022) estimates.

    ``fit`` finds the confidence, after temperature scaling, below which lie as many validation examples as there are
    errors. The share of target examples above it estimates their accuracy. Solving for T is our addition.

    **It uses unlabelled target data**: give `settle` a few hundred rows of the new domain before you predict. It sets
    one T, within a factor of 100 of plain temperature scaling's. From under 100 rows on either side the estimate is
    rough, and T moves only part of the way.

    Attributes
    ----------
    threshold_, source_temperature_ : float
    temperature_ : float
        Only after `settle`.

    Examples
    --------
    >>> atc = ATCTemperatureScaling().fit([[2, 0], [3, 0], [4, 0], [5, 0]] * 25, [0, 1, 0, 0] * 25)
    >>> target = [[2, 0]] * 40 + [[4, 0]] * 60
    >>> atc.estimate_accuracy(target)
    0.6
    >>> float(atc.settle(target).predict_proba(target).max(axis=1).mean().round(2))
    0.6
    """

    is_exportable = True

    def estimate_accuracy(self, outputs: Outputs | ArrayLike) -> float:
        """ATC's estimate of the accuracy on these unlabelled rows. It has no guarantee, and tends to be too high."""
        confidence = softmax(self._checked(outputs).logits, self.source_temperature_).max(axis=1)
        return float(np.mean(confidence >= self.threshold_))

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Set T from unlabelled rows of the new domain."""
        outputs = self._checked(outputs)
        confidence = softmax(outputs.logits, self.source_temperature_).max(axis=1).mean()
        weight = min(self.trust_, len(outputs) / ENOUGH_ROWS)
        accuracy = weight * self.estimate_accuracy(outputs) + (1 - weight) * confidence
        self.temperature_ = matching_temperature(outputs.logits, accuracy, self.source_temperature_)
        return self

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        if hasattr(self, "temperature_"):  # What was settled belongs to the earlier fit.
            del self.temperature_
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        self.source_temperature_, self.trust_ = base_fit.temperature, base_fit.shrinkage_weight(n_parameters=1)
        confidence = softmax(outputs.logits, self.source_temperature_).max(axis=1)
        self.threshold_ = atc_threshold(confidence, outputs.logits.argmax(axis=1) == labels, weights)

    def _temperature(self, outputs: Outputs) -> float:
        if not hasattr(self, "temperature_"):
            raise NotFittedError(NOT_SETTLED)
        return self.temperature_


def atc_threshold(confidence: np.ndarray, correct: np.ndarray, weights: Weights = None) -> float:
    """The confidence below which lie as many rows as there are errors."""
    weights = np.ones(len(correct)) if weights is None else weights
    order = np.argsort(confidence)
    errors = weights[~correct].sum() * (1 + 1e-12)  # So that rounding in the sums cannot decide a tie.
    first_above = np.searchsorted(np.cumsum(weights[order]), errors, side="right")
    return float(confidence[order[min(first_above, len(order) - 1)]])


def matching_temperature(logits: np.ndarray, accuracy: float, start: float = 1.0) -> float:
    """The T, within `MAX_RATIO` of ``start``, at which the mean confidence is nearest to ``accuracy``."""

    def confidence(log_ratio: float) -> float:
        return softmax(logits, start * np.exp(log_ratio)).max(axis=1).mean()

    limit = np.log(MAX_RATIO)
    reachable = np.clip(accuracy, confidence(limit), confidence(-limit))
    log_ratio = brentq(lambda log_ratio: confidence(log_ratio) - reachable, -limit, limit, xtol=1e-7)
    return float(np.clip(start * np.exp(log_ratio), *BOUNDS))
