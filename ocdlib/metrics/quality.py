"""Scores that also reward telling the classes apart. A calibration error alone does not."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score

from ocdlib.metrics.forecasts import Predictions


def accuracy(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """The share of rows whose most probable class is the true one."""
    predictions = Predictions(y, proba, classes, sample_weight)
    return predictions.mean(predictions.top_label().happened)


def nll(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """Mean negative log-likelihood in nats. A probability below 2.2e-16 counts as that, as in scikit-learn."""
    predictions = Predictions(y, proba, classes, sample_weight)
    return predictions.mean(predictions.log_losses())


def brier(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """The mean of (p - y)² for two classes, from 0 to 1. For more it is summed over the classes, from 0 to 2.

    Both are as in scikit-learn.
    """
    predictions = Predictions(y, proba, classes, sample_weight)
    return predictions.mean(predictions.squared_errors())


def auroc(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """Area under the ROC curve of one class against the rest, averaged over the classes in ``y``.

    With two columns it is that of class 1. It is NaN when ``y`` holds a single class.
    """
    predictions = Predictions(y, proba, classes, sample_weight)
    present = np.flatnonzero(np.bincount(predictions.labels, predictions.weights))
    if len(present) < 2:
        return np.nan
    scored = present if predictions.proba.shape[1] > 2 else [1]
    labels, proba, weights = predictions.labels, predictions.proba, predictions.weights
    return float(np.mean([_area(labels == k, proba[:, k], weights) for k in scored]))


def _area(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> float:
    if weights is not None:
        return roc_auc_score(is_positive, scores, sample_weight=weights)
    # The share of pairs in the right order, with ties as halves. It is far faster, which tells with many classes.
    others, own = np.sort(scores[~is_positive]), np.sort(scores[is_positive])
    return np.mean(np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")) / (2 * len(others))
