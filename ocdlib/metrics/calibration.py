"""How far stated probabilities are from the shares that come true."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d

from ocdlib.metrics.forecasts import Predictions, by_shape, positive_class
from ocdlib.stats import proportion_interval

DENSITY_CELLS = 1000


def ece(
    y: ArrayLike,
    proba: ArrayLike,
    n_bins: int = 10,
    *,
    binning: str = "width",
    norm: str = "l1",
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Expected calibration error of the top label: the gap between confidence and accuracy, averaged over bins.

    Chance alone gives a perfectly calibrated model some ECE, and more on few rows. `ece_floor` says how much.

    Parameters
    ----------
    y : array of shape (n,)
    proba : array of shape (n, K)
        A single column is the risk of class 1, and gives `positive_class_ece`.
    n_bins
        Bins are (low, high], and the first also holds 0.
    binning
        ``"width"`` for equal widths, or ``"mass"`` for equal counts. Equal confidences share a bin.
    norm
        ``"l1"`` for the mean gap, or ``"rms"`` for its root mean square.
    classes
        The class of each column, when ``y`` holds names.
    sample_weight : array of shape (n,)

    Examples
    --------
    >>> round(ece([0, 1], [[0.96, 0.04], [1.0, 0.0]]), 2)
    0.48
    """
    return by_shape(y, proba, classes, sample_weight).error(n_bins, binning, norm)


def positive_class_ece(
    y: ArrayLike,
    proba: ArrayLike,
    n_bins: int = 10,
    *,
    binning: str = "width",
    norm: str = "l1",
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Expected calibration error of a binary classifier's probability for class 1. The options are those of `ece`.

    ``proba`` has shape (n,). ``classes`` is ``[negative, positive]``.

    Examples
    --------
    >>> positive_class_ece([1, 1], [0.25, 0.75])
    0.5
    """
    return positive_class(y, proba, classes, sample_weight).error(n_bins, binning, norm)


def classwise_ece(
    y: ArrayLike,
    proba: ArrayLike,
    n_bins: int = 10,
    *,
    binning: str = "width",
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The ECE of each class's own probability, averaged over the classes (Kull et al. 2019).

    In `ece`, too much confidence in one class can cancel too little in another. Here it cannot. Most probabilities of
    a model with many classes are near 0, so this error shrinks as K grows: compare it only at the same K.
    `class_table` shows which classes are off.

    Examples
    --------
    A model that says 75% for each class, and is always right about the first but only half the time about the second:

    >>> y, proba = [0, 0, 1, 0], [[0.75, 0.25]] * 2 + [[0.25, 0.75]] * 2
    >>> ece(y, proba), classwise_ece(y, proba)
    (0.0, 0.25)
    """
    each_class = Predictions(y, proba, classes, sample_weight).each_class()
    return float(np.mean([forecasts.error(n_bins, binning) for forecasts in each_class]))


def density_ece(
    y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None, debias: bool = True
) -> float:
    """The positive-class calibration error without bins (Posocco and Bonnefoy 2021). ``proba`` has shape (n,).

    A kernel takes the place of the bins: around each score s, it compares the share of positives with the mean
    score, and the size of that gap is averaged over the density of the scores. The kernel is Gaussian, mirrored at 0
    and 1, with Silverman's bandwidth.

    ``debias=False`` gives the published estimator, which compares that share with s itself. The kernel spreads
    scores of 0 and 1 inwards, so that estimator finds an error even in a perfect classifier, and it favours timid ones.

    Examples
    --------
    >>> y = [0, 1] * 100
    >>> density_ece(y, y), round(density_ece(y, y, debias=False), 2)
    (0.0, 0.14)
    """
    forecasts = positive_class(y, proba, classes, sample_weight)
    score = forecasts.probability
    cells = np.minimum((score * DENSITY_CELLS).astype(int), DENSITY_CELLS - 1)
    n_rows = len(score) if forecasts.weights is None else forecasts.weights.sum()
    deviations = score - np.average(score, weights=forecasts.weights)
    spread = np.sqrt(np.average(deviations**2, weights=forecasts.weights))
    bandwidth = max(1.06 * spread * n_rows**-0.2 * DENSITY_CELLS, 0.1)

    def smoothed(values: np.ndarray) -> np.ndarray:
        return gaussian_filter1d(forecasts.sums(cells, values, DENSITY_CELLS) / n_rows, bandwidth, mode="reflect")

    centres = (np.arange(DENSITY_CELLS) + 0.5) / DENSITY_CELLS
    expected = smoothed(score) if debias else smoothed(np.ones(len(score))) * centres
    return float(abs(smoothed(forecasts.happened) - expected).sum())


def reliability(
    y: ArrayLike,
    proba: ArrayLike,
    n_bins: int = 10,
    *,
    binning: str = "width",
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> pd.DataFrame:
    """The points of a reliability diagram of the top label, one row for each bin that is not empty.

    The columns are ``count``, ``confidence``, ``accuracy``, and the 95% Clopper-Pearson interval of the accuracy,
    ``low`` and ``high``. For ``proba`` of shape (n,) they are about class 1: its mean probability, and its share.

    Examples
    --------
    >>> reliability([0] * 5, [[0.9, 0.1]] * 5).round(3)
       count  confidence  accuracy    low  high
    0      5         0.9       1.0  0.478   1.0
    """
    count, expected, observed = by_shape(y, proba, classes, sample_weight).bins(n_bins, binning)
    low, high = proportion_interval(observed, count)
    return pd.DataFrame(
        {"count": count, "confidence": expected / count, "accuracy": observed / count, "low": low, "high": high}
    )
