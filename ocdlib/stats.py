"""Intervals, tests and correlations. Every interval is two-sided at 95%."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ocdlib.checks import as_floats, check_length, refuse_rows

__all__ = ["Estimate", "mean_interval", "paired_interval"]

N_RESAMPLES = 5000


class Estimate(NamedTuple):
    """A mean of ``n`` values and its 95% interval, whose ends are NaN when there is one value."""

    mean: float
    low: float
    high: float
    n: int

    def __format__(self, spec: str) -> str:
        if np.isnan(self.low):
            return f"{self.mean:{spec}}"
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def mean_interval(values: ArrayLike) -> Estimate:
    """The mean of independent values, such as one score a seed, with Student's t interval.

    Examples
    --------
    >>> f"{mean_interval([4.0, 5.0, 6.0]):.1f}"
    '5.0 [2.5, 7.5]'
    """
    values = _sample(values, "values")
    n, mean = len(values), float(values.mean())
    half = float(stats.t.ppf(0.975, n - 1) * values.std(ddof=1) / np.sqrt(n)) if n > 1 else np.nan
    return Estimate(mean, mean - half, mean + half, n)


def paired_interval(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The mean of ``first - second`` with its t interval, for two methods scored on the same runs.

    Examples
    --------
    >>> f"{paired_interval([4.0, 9.0, 6.0], [5.0, 10.2, 7.1]):.2f}"
    '-1.10 [-1.35, -0.85]'
    """
    first, second = _sample(first, "first"), _sample(second, "second")
    check_length(second, "second", len(first))
    return mean_interval(first - second)


def proportion_interval(hits: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Clopper-Pearson interval of ``hits / count``."""
    low = np.where(hits > 0, stats.beta.ppf(0.025, hits, count - hits + 1), 0.0)
    high = np.where(hits < count, stats.beta.ppf(0.975, hits + 1, count - hits), 1.0)
    return low, high


def bootstrap_mean(values: ArrayLike) -> tuple[Estimate, float]:
    """The mean with its percentile interval, and the two-sided p-value of a mean of zero."""
    values = _sample(values, "values")
    n, mean = len(values), float(values.mean())
    if n == 1:
        return Estimate(mean, np.nan, np.nan, n), 1.0
    means = np.random.default_rng(0).choice(values, (N_RESAMPLES, n)).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    as_extreme = np.count_nonzero(abs(means - mean) >= abs(mean))
    return Estimate(mean, float(low), float(high), n), (int(as_extreme) + 1) / (N_RESAMPLES + 1)


def partial_correlation(x: ArrayLike, y: ArrayLike, given: ArrayLike) -> float:
    """Pearson's correlation of what is left of ``x`` and ``y`` after regressing each on ``given``."""
    pair = np.column_stack([_sample(x, "x"), _sample(y, "y")])
    design = np.vander(_sample(given, "given"), 2)
    residuals = pair - design @ np.linalg.lstsq(design, pair)[0]
    return float(np.corrcoef(residuals.T)[0, 1])


def _sample(values: ArrayLike, name: str) -> np.ndarray:
    values = as_floats(values, name, ndim=1).astype(float)
    refuse_rows(~np.isfinite(values), name, "is not finite", values)
    return values
