"""A temperature, and an estimate of accuracy, from unlabelled target data."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.solver import BOUNDS, Weights, fit_temperature, softmax, warn_at_bound
from ocdlib.core.outputs import Outputs

MAX_RATIO = 100  # An estimated accuracy of 1, or of chance, is reached at no finite T.
FEWEST_ROWS = 20  # From fewer, ATC's estimate is often exactly 0 or 1, and T flies to a limit.


class ATCTemperatureScaling(Calibrator):
    """The T at which mean confidence equals the accuracy that ATC (Garg et al. 2022) estimates.

    ``fit`` finds the confidence, after temperature scaling, below which lie as many validation examples as there are
    errors. The share of target examples above it estimates their accuracy. Solving for T is our addition.

    **It uses unlabelled target data**: the rows given to ``predict_proba`` are that data, and share one T, within a
    factor of 100 of plain temperature scaling's. Pass a whole domain at once, a few hundred rows or more; fewer than
    20 warn. To predict in small batches or row by row, call `settle` first.

    Attributes
    ----------
    threshold_, source_temperature_ : float
    temperature_ : float
        Only after `settle`.

    Examples
    --------
    >>> atc = ATCTemperatureScaling().fit([[1, 0], [2, 0], [3, 0], [4, 0]], [0, 1, 0, 0])
    >>> target = [[1, 0]] * 40 + [[3, 0]] * 60
    >>> atc.estimate_accuracy(target)
    0.6
    >>> atc.settle(target).predict_proba([[3, 0]]).round(2)
    array([[0.64, 0.36]])
    """

    def estimate_accuracy(self, outputs: Outputs | ArrayLike) -> float:
        """ATC's estimate of the accuracy on these unlabelled rows. It has no guarantee, and tends to be too high."""
        confidence = softmax(self._checked(outputs).logits, self.source_temperature_).max(axis=1)
        return float(np.mean(confidence >= self.threshold_))

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Fix T from these unlabelled target rows, so that a later prediction does not depend on its batch."""
        self.temperature_ = self._temperature_of_domain(self._checked(outputs))
        return self

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        if hasattr(self, "temperature_"):  # What was settled belongs to the earlier fit.
            del self.temperature_
        self.source_temperature_ = warn_at_bound(fit_temperature(outputs.logits, labels, weights=weights))
        confidence = softmax(outputs.logits, self.source_temperature_).max(axis=1)
        self.threshold_ = atc_threshold(confidence, outputs.logits.argmax(axis=1) == labels, weights)

    def _temperature(self, outputs: Outputs) -> float:
        return self.temperature_ if hasattr(self, "temperature_") else self._temperature_of_domain(outputs)

    def _temperature_of_domain(self, outputs: Outputs) -> float:
        if len(outputs) < FEWEST_ROWS:
            warnings.warn(
                f"ATC takes the rows that it is given for a whole domain, and a batch of {len(outputs)} is too few. "
                "Call settle(logits) once, with a few hundred unlabelled rows. Then predict for any number of rows.",
                stacklevel=4,
            )
        return matching_temperature(outputs.logits, self.estimate_accuracy(outputs), self.source_temperature_)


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
