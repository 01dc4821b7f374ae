"""Calibration errors, the reliability diagram, and how much of a measured error is sampling noise."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse, stats
from scipy.ndimage import gaussian_filter1d

from ocdlib.core.checks import as_array, as_column
from ocdlib.metrics.forecasts import Bins, LabelledProbabilities, as_forecasts, positive_class
from ocdlib.stats import Z_95, Estimate, proportion_interval

DENSITY_CELLS = 1000

# The mean and the standard deviation of |Z|, for a standard normal Z.
HALF_NORMAL_MEAN = np.sqrt(2 / np.pi)
HALF_NORMAL_SD = np.sqrt(1 - 2 / np.pi)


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
    """Expected calibration error (ECE) of the top label (Naeini et al. 2015, Guo et al. 2017).

    It is the gap between confidence and accuracy, averaged over bins. Sampling noise gives even a perfectly calibrated
    model some ECE, and more on few rows. `ece_floor` says how much.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. One column is that of class 1, and gives `positive_class_ece`.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    binning : {"width", "mass"}, default="width"
        Bins of equal width, or of equal counts. Equal probabilities share a bin.
    norm : {"l1", "rms"}, default="l1"
        The mean gap, or its root mean square.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    ece : float
        From 0 to 1.

    Examples
    --------
    >>> round(ece([0, 1], [[0.96, 0.04], [1.0, 0.0]]), 2)
    0.48
    """
    return as_forecasts(y, proba, classes, sample_weight).error(n_bins, binning, norm)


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
    """Expected calibration error of a binary classifier's probability for class 1.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The outcomes: 0 or 1, or with ``classes`` names.
    proba : array-like of shape (n_samples,)
        The probability of class 1.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    binning : {"width", "mass"}, default="width"
        Bins of equal width, or of equal counts. Equal probabilities share a bin.
    norm : {"l1", "rms"}, default="l1"
        The mean gap, or its root mean square.
    classes : array-like of shape (2,), default=None
        The negative and then the positive class, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    ece : float
        From 0 to 1.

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
    a model with many classes are near 0, so this error shrinks as they grow in number: compare it only at
    the same number. `class_table` shows which classes are off.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. One column is that of class 1.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    binning : {"width", "mass"}, default="width"
        Bins of equal width, or of equal counts. Equal probabilities share a bin.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    ece : float
        From 0 to 1.

    Examples
    --------
    A model that says 75% for each class, and is always right about the first but only half the time about the second:

    >>> y, proba = [0, 0, 1, 0], [[0.75, 0.25]] * 2 + [[0.25, 0.75]] * 2
    >>> ece(y, proba), classwise_ece(y, proba)
    (0.0, 0.25)
    """
    each_class = LabelledProbabilities(y, proba, classes, sample_weight).each_class()
    return float(np.mean([forecasts.error(n_bins, binning) for forecasts in each_class]))


def density_ece(
    y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None, debias: bool = True
) -> float:
    """The positive-class calibration error by kernel density estimation, without bins (Posocco and Bonnefoy 2021).

    Around each score s, it compares the kernel-weighted share of positives with the mean score, and the size of that
    gap is averaged over the density of the scores. The kernel is Gaussian, reflected at 0 and 1, with Silverman's
    bandwidth.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The outcomes: 0 or 1, or with ``classes`` names.
    proba : array-like of shape (n_samples,)
        The probability of class 1.
    classes : array-like of shape (2,), default=None
        The negative and then the positive class, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.
    debias : bool, default=True
        ``False`` gives the published estimator, which compares that share with s itself. The kernel spreads scores of 0
        and 1 inwards, so that estimator finds an error even in a perfect classifier, and favours under-confident ones.

    Returns
    -------
    ece : float
        From 0 to 1.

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
    return float(abs(smoothed(forecasts.outcome) - expected).sum())


def reliability(
    y: ArrayLike,
    proba: ArrayLike,
    n_bins: int = 10,
    *,
    binning: str = "width",
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> pd.DataFrame:
    """The points of a reliability diagram.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. Several columns are scored by their top label, and one column as the probability of class 1.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    binning : {"width", "mass"}, default="width"
        Bins of equal width, or of equal counts. Equal probabilities share a bin.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    bins : DataFrame
        A row for each bin that is not empty: its ``count``, mean ``confidence`` and ``accuracy``, and the accuracy's
        95% Clopper-Pearson interval, ``low`` to ``high``. For one column of ``proba``, ``confidence`` is the mean
        probability of class 1, and ``accuracy`` its observed share.

    Examples
    --------
    >>> reliability([0] * 5, [[0.9, 0.1]] * 5).round(3)
       count  confidence  accuracy    low  high
    0      5         0.9       1.0  0.478   1.0
    """
    count, expected, observed = as_forecasts(y, proba, classes, sample_weight).bins(n_bins, binning)
    low, high = proportion_interval(observed, count)
    return pd.DataFrame(
        {"count": count, "confidence": expected / count, "accuracy": observed / count, "low": low, "high": high}
    )


def ece_floor(proba: ArrayLike, n_bins: int = 10, *, binning: str = "width") -> float:
    """The expected `ece` of a perfectly calibrated model with these probabilities: its finite-sample bias.

    Ten tosses of a fair coin seldom give five heads, and so no bin's accuracy quite meets its confidence. An ECE near
    the floor is no evidence of miscalibration. It needs no labels.

    Parameters
    ----------
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. Several columns are scored by their top label, and one column as the probability of class 1.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    binning : {"width", "mass"}, default="width"
        Bins of equal width, or of equal counts. Equal probabilities share a bin.

    Returns
    -------
    floor : float
        From 0 to 1.

    Examples
    --------
    >>> [round(ece_floor([[0.8, 0.2]] * n), 3) for n in (25, 100, 10_000)]
    [0.063, 0.032, 0.003]
    """
    forecasts = as_forecasts(np.zeros(as_array(proba).shape[:1], int), proba, None)
    _, bins = np.unique(forecasts.bin_numbers(n_bins, binning), return_inverse=True)
    return float(expected_gaps(forecasts.probability, bins).sum() / len(bins))


def expected_gaps(p: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """In each bin, the expected absolute deviation of the count of events, if ``p`` is exact. No bin may be empty."""
    count, expected, variance = (np.bincount(bins, values) for values in (None, p, p * (1 - p)))
    share = np.minimum(expected / count, 1)
    # De Moivre's formula for the mean distance of a binomial count from its expectation.
    above = np.floor(expected) + 1
    distance = 2 * above * (1 - share) * stats.binom.pmf(above, count, share)
    # Unequal probabilities within a bin vary a little less than a binomial does.
    binomial_variance = np.maximum(expected * (1 - share), np.finfo(float).tiny)
    return distance * np.sqrt(np.minimum(variance, binomial_variance) / binomial_variance)


def ece_interval(
    y: ArrayLike,
    proba: ArrayLike,
    n_bins: int = 10,
    *,
    binning: str = "width",
    classes: Any = None,
    groups: ArrayLike | None = None,
) -> Estimate:
    """The measured `ece`, with a 95% confidence interval for the ECE of the population.

    The interval reaches further down than up, because noise biases a measured ECE upwards. If it starts above 0, the
    model is miscalibrated. A bootstrap cannot say that: it adds noise once more, and so never reaches 0.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. Several columns are scored by their top label, and one column as the probability of class 1.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    binning : {"width", "mass"}, default="width"
        Bins of equal width, or of equal counts. Equal probabilities share a bin.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    groups : array-like of shape (n_samples,), default=None
        Each row's cluster, such as its patient, if rows are not independent. Intervals are then cluster-robust.

    Returns
    -------
    ece : Estimate
        Its ``mean`` is the measured ECE.

    Examples
    --------
    >>> f"{ece_interval([0] * 70 + [1] * 30, [[0.9, 0.1]] * 100):.2f}"
    '0.20 [0.11, 0.29]'
    """
    forecasts = as_forecasts(y, proba, classes)
    effect = design_effect(forecasts.outcome - forecasts.probability, as_groups(groups, len(forecasts.outcome)))
    return error_interval(forecasts.bins(n_bins, binning), effect)


def error_interval(bins: Bins, effect: float, z: float = Z_95) -> Estimate:
    """`ece_interval`, for any bins, a `design_effect`, and a normal quantile ``z``."""
    count, expected, observed = (total / effect for total in bins)
    n_rows = count.sum()
    gaps = abs(expected - observed) / count
    error = float(count @ gaps / n_rows)

    share = (observed + 1) / (count + 2)  # Laplace's smoothing, so that a bin of events alone still has some noise.
    predicted = expected / count
    noise = np.sqrt(count * share * (1 - share)) / n_rows  # The standard error of each bin's part in the ECE.
    between_bins = count @ (gaps - error) ** 2 / n_rows**2  # Another sample would fill the bins in other proportions.
    # The true ECE is higher only by noise of either sign, which partly cancels. It is lower by at most the noise's
    # sizes, which add up. There it is the noise of a calibrated model, if that is larger.
    up = z * np.sqrt(noise @ noise + between_bins)
    noise = np.maximum(noise, np.sqrt(count * abs(predicted * (1 - predicted))) / n_rows)
    down = max(up, HALF_NORMAL_MEAN * noise.sum() + z * np.sqrt(HALF_NORMAL_SD**2 * noise @ noise + between_bins))
    return Estimate(error, float(max(error - down, 0)), float(min(error + up, 1)), int(bins.count.sum()))


def as_groups(groups: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """A number for each row's group."""
    return None if groups is None else pd.factorize(as_column(groups, "groups", n_rows))[0]


def group_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sum of each group's rows, for ``values`` of shape (n,) or (n, d)."""
    return sparse.csr_array((np.ones(len(groups)), (pd.factorize(groups)[0], np.arange(len(groups))))) @ values


def design_effect(values: np.ndarray, groups: np.ndarray | None) -> float:
    """Kish's design effect: how many clustered rows tell as much about the mean of ``values`` as one independent row.

    It is 1 if the rows of a group are unrelated, and the groups' size if they are equal. Few groups raise it
    further, as Student's t widens an interval.

    Examples
    --------
    >>> round(design_effect(np.repeat([0.0, 1.0] * 500, 30), np.repeat(np.arange(1000), 30)))
    30
    """
    if groups is None or (sizes := np.bincount(pd.factorize(groups)[0])).max() == 1:
        return 1.0
    if len(sizes) == 1:
        return float(len(values))
    deviations = (values - values.mean(axis=0)).reshape(len(values), -1)
    squares = group_sums((deviations**2).sum(axis=1), groups)
    cross_products = (group_sums(deviations, groups) ** 2).sum() - squares.sum()
    if_equal = (sizes - 1) @ squares
    correlation = np.clip(cross_products / if_equal, 0, 1) if if_equal > 1e-20 * len(values) else 1  # Intraclass.
    effect = 1 + (sizes @ sizes / len(values) - 1) * correlation
    return float(min(effect * (stats.t.ppf(0.975, len(sizes) - 1) / Z_95) ** 2, len(values)))
