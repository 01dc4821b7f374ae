"""What the methods share that adapt to unlabelled rows: the step ``settle``, ATC's threshold, and the matching T."""

import numpy as np
from scipy.optimize import brentq
from sklearn.exceptions import NotFittedError

from ocdlib.calibrators._numerics.solver import BOUNDS, Weights
from ocdlib.core.logits import softmax

MAX_RATIO = 100  # An estimated accuracy of 1, or of chance, is reached at no finite T.


class Transductive:
    """Mixin for an estimator whose ``settle`` adapts it to unlabelled rows of a target domain."""

    requires_settle = True  # Whether it cannot predict before that.
    _set_by_settle: tuple[str, ...] = ("temperature_",)

    def _forget_settle(self) -> None:
        """Each fit calls this, since what was settled belongs to the earlier one."""
        for name in self._set_by_settle:
            vars(self).pop(name, None)

    def _check_settled(self) -> None:
        if not all(hasattr(self, name) for name in self._set_by_settle):
            raise NotFittedError(
                "This calibrator has not seen the new domain yet. Call settle(logits) with its unlabelled rows."
            )


def atc_threshold(confidence: np.ndarray, correct: np.ndarray, weights: Weights = None) -> float:
    """The confidence below which lie as many rows as there are errors."""
    weights = np.ones(len(correct)) if weights is None else weights
    order = np.argsort(confidence)
    errors = weights[~correct].sum() * (1 + 1e-12)  # So that rounding in the sums cannot decide a tie.
    first_above = np.searchsorted(np.cumsum(weights[order]), errors, side="right")
    return float(confidence[order[min(first_above, len(order) - 1)]])


def atc_tie_share(confidence: np.ndarray, correct: np.ndarray, threshold: float, weights: Weights = None) -> float:
    """How much of a row at ATC's threshold counts as right, so that the estimate on these rows is their accuracy.

    Votes and stated confidences take few values, so a large share of the rows may lie exactly at the threshold.
    """
    weights = np.ones(len(correct)) if weights is None else weights
    still_right = weights[correct].sum() - weights[confidence > threshold].sum()
    return float(np.clip(still_right / weights[confidence == threshold].sum(), 0, 1))


def atc_accuracy(confidence: np.ndarray, threshold: float, tie_share: float) -> float:
    """ATC's estimate of the accuracy of rows with this confidence."""
    return float(np.mean(confidence > threshold) + tie_share * np.mean(confidence == threshold))


def matching_temperature(logits: np.ndarray, accuracy: float, start: float = 1.0) -> float:
    """The T, within `MAX_RATIO` of ``start``, at which the mean confidence is nearest to ``accuracy``."""

    def confidence(log_ratio: float) -> float:
        return softmax(logits, start * np.exp(log_ratio)).max(axis=1).mean()

    limit = np.log(MAX_RATIO)
    lowest, highest = confidence(limit), confidence(-limit)
    if lowest == highest:  # Constant logits say nothing about T.
        return start
    reachable = np.clip(accuracy, lowest, highest)
    log_ratio = brentq(lambda log_ratio: confidence(log_ratio) - reachable, -limit, limit, xtol=1e-7)
    return float(np.clip(start * np.exp(log_ratio), *BOUNDS))
