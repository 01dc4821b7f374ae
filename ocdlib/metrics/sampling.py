"""How much of a measured calibration error is chance."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom

from ocdlib.core.checks import as_array
from ocdlib.metrics.forecasts import by_shape
from ocdlib.stats import Z_95, Estimate

# The mean and the standard deviation of |Z|, for a standard normal Z.
HALF_NORMAL_MEAN, HALF_NORMAL_SD = np.sqrt(2 / np.pi), np.sqrt(1 - 2 / np.pi)


def ece_floor(proba: ArrayLike, n_bins: int = 10, *, binning: str = "width") -> float:
    """The mean ECE that a model would score on these rows if its probabilities were exactly right.

    Ten tosses of a fair coin seldom give five heads, and so no bin's accuracy quite meets its confidence. An ECE near
    the floor is no evidence of an error. It needs no labels. For ``proba`` of shape (n, K) it is the floor of `ece`,
    and for shape (n,) that of `positive_class_ece`.

    Examples
    --------
    >>> [round(ece_floor([[0.8, 0.2]] * n), 3) for n in (25, 100, 10_000)]
    [0.063, 0.032, 0.003]
    """
    forecasts = by_shape(np.zeros(as_array(proba).shape[:1], int), proba, None)
    _, bins = np.unique(forecasts.bin_numbers(n_bins, binning), return_inverse=True)
    p = forecasts.probability
    count, expected, variance = (np.bincount(bins, values) for values in (None, p, p * (1 - p)))
    share = np.minimum(expected / count, 1)
    # De Moivre's formula for the mean distance of a binomial count from its expectation.
    above = np.floor(expected) + 1
    distance = 2 * above * (1 - share) * binom.pmf(above, count, share)
    # Unequal probabilities within a bin vary a little less than a binomial does.
    binomial_variance = np.maximum(expected * (1 - share), np.finfo(float).tiny)
    return float((distance * np.sqrt(np.minimum(variance, binomial_variance) / binomial_variance)).sum() / len(p))


def ece_interval(
    y: ArrayLike, proba: ArrayLike, n_bins: int = 10, *, binning: str = "width", classes: Any = None
) -> Estimate:
    """The measured ECE, with a 95% interval for the ECE that endlessly many such rows would give.

    The interval reaches further down than up, because noise adds to a measured ECE. If it starts above 0, the model
    is miscalibrated. A bootstrap cannot say that: it adds noise once more, and so never reaches 0. For ``proba`` of
    shape (n, K) this is about `ece`, and for shape (n,) about `positive_class_ece`.

    Examples
    --------
    >>> f"{ece_interval([0] * 70 + [1] * 30, [[0.9, 0.1]] * 100):.2f}"
    '0.20 [0.11, 0.29]'
    """
    forecasts = by_shape(y, proba, classes)
    count, expected, observed = forecasts.bins(n_bins, binning)
    n_rows = len(forecasts.probability)
    gaps = abs(expected - observed) / count
    error = float(count @ gaps / n_rows)

    share = (observed + 1) / (count + 2)  # So that a bin in which all came true still has some noise.
    noise = np.sqrt(count * share * (1 - share)) / n_rows  # The standard error of each bin's part in the ECE.
    within_bins = noise @ noise
    between_bins = count @ (gaps - error) ** 2 / n_rows**2  # Another sample would fill the bins in other proportions.
    # The true ECE is higher only by noise of either sign, which partly cancels. It is lower by at most the noise's
    # sizes, which add up.
    up = Z_95 * np.sqrt(within_bins + between_bins)
    down = max(up, HALF_NORMAL_MEAN * noise.sum() + Z_95 * np.sqrt(HALF_NORMAL_SD**2 * within_bins + between_bins))
    return Estimate(error, float(max(error - down, 0)), float(min(error + up, 1)), n_rows)
