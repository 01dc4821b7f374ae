"""Intervals, tests and correlations. Every interval is two-sided at 95%."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ocdlib.core.checks import as_floats, check_length, refuse_rows

__all__ = [
    "Estimate",
    "correlation_interval",
    "mean_correlation",
    "mean_interval",
    "paired_interval",
    "proportion_interval",
    "random_effects",
]

N_RESAMPLES = 5000
Z_95 = float(stats.norm.ppf(0.975))


class Estimate(NamedTuple):
    """A point estimate with its interval. Formatted, as in ``f"{estimate:.2f}"``, it reads ``0.20 [0.11, 0.29]``.

    Attributes
    ----------
    mean : float
        The point estimate.
    low : float
        The lower end of the interval, which is at 95% unless its source says otherwise. NaN if ``n`` is too small.
    high : float
        The upper end.
    n : int
        The sample size.
    """

    mean: float
    low: float
    high: float
    n: int

    def __format__(self, spec: str) -> str:
        if np.isnan(self.mean):
            return "undefined"
        if np.isnan(self.low):
            return f"{self.mean:{spec}}"
        return f"{self.mean:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    def scaled(self, factor: float) -> "Estimate":
        """The same estimate in other units.

        Parameters
        ----------
        factor : float
            What to multiply by, such as 100 for percent.

        Returns
        -------
        estimate : Estimate
        """
        low, high = (self.low, self.high) if factor >= 0 else (self.high, self.low)
        return Estimate(factor * self.mean, factor * low, factor * high, self.n)


def mean_interval(values: ArrayLike) -> Estimate:
    """The mean of independent values, with Student's t interval.

    Parameters
    ----------
    values : array-like of shape (n_samples,)
        Finite values, such as one score a seed.

    Returns
    -------
    mean : Estimate
        A single value has no interval.

    Examples
    --------
    >>> f"{mean_interval([4.0, 5.0, 6.0]):.1f}"
    '5.0 [2.5, 7.5]'
    """
    values = _sample(values, "values")
    n = len(values)
    mean = float(values.mean())
    half = float(stats.t.ppf(0.975, n - 1) * values.std(ddof=1) / np.sqrt(n)) if n > 1 else np.nan
    return Estimate(mean, mean - half, mean + half, n)


def paired_interval(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The mean of ``first - second``, with the paired t interval.

    Parameters
    ----------
    first, second : array-like of shape (n_samples,)
        Paired values, such as the scores of two methods on the same runs.

    Returns
    -------
    difference : Estimate

    Examples
    --------
    >>> f"{paired_interval([4.0, 9.0, 6.0], [5.0, 10.2, 7.1]):.2f}"
    '-1.10 [-1.35, -0.85]'
    """
    first, second = _sample(first, "first"), _sample(second, "second")
    check_length(second, "second", len(first))
    return mean_interval(first - second)


def correlation_interval(x: ArrayLike, y: ArrayLike) -> Estimate:
    """Pearson's correlation, with its interval by Fisher's z.

    Parameters
    ----------
    x, y : array-like of shape (n_samples,)
        Paired values.

    Returns
    -------
    correlation : Estimate
        NaN if either is constant.

    Examples
    --------
    >>> f"{correlation_interval([1, 2, 3, 4, 5], [1, 3, 2, 5, 4]):.2f}"
    '0.80 [-0.28, 0.99]'
    """
    x, y = _sample(x, "x"), _sample(y, "y")
    check_length(y, "y", len(x))
    if not (np.ptp(x) and np.ptp(y)):
        return Estimate(np.nan, np.nan, np.nan, len(x))
    result = stats.pearsonr(x, y)
    low, high = result.confidence_interval()
    return Estimate(float(result.statistic), float(low), float(high), len(x))


def mean_correlation(correlations: ArrayLike) -> Estimate:
    """The mean of independent correlations, with a t interval. Both are taken on Fisher's z, so neither passes 1.

    Parameters
    ----------
    correlations : array-like of shape (n_correlations,)
        Each from -1 to 1.

    Returns
    -------
    correlation : Estimate

    Examples
    --------
    >>> f"{mean_correlation([0.7, 0.9, 0.99]):.2f}"
    '0.93 [-0.53, 1.00]'
    """
    correlations = _sample(correlations, "correlations")
    refuse_rows(abs(correlations) > 1 + 1e-9, "correlations", "is not between -1 and 1", correlations)
    z = mean_interval(np.arctanh(np.clip(correlations, -1 + 1e-9, 1 - 1e-9)))
    return Estimate(float(np.tanh(z.mean)), float(np.tanh(z.low)), float(np.tanh(z.high)), z.n)


def proportion_interval(hits: ArrayLike, count: ArrayLike, alpha: float = 0.05) -> tuple[np.ndarray, np.ndarray]:
    """The Clopper-Pearson interval of a binomial proportion.

    Parameters
    ----------
    hits : float or array-like
        The number of successes.
    count : float or array-like
        The number of trials, in a shape that broadcasts with ``hits``.
    alpha : float, default=0.05
        One minus the confidence level.

    Returns
    -------
    low, high : float or ndarray
        The ends of the interval of ``hits / count``.
    """
    from statsmodels.stats.proportion import proportion_confint  # statsmodels is slow to import.

    return proportion_confint(np.asarray(hits), np.asarray(count), alpha, method="beta")


class RandomEffects(NamedTuple):
    """The summary effect, the prediction interval for one more study, and the between-study variance τ²."""

    summary: Estimate
    prediction: Estimate
    variance: float


def random_effects(effects: np.ndarray, variances: np.ndarray) -> RandomEffects:
    """A random-effects meta-analysis of k studies, with the Paule-Mandel estimate of the between-study variance.

    Parameters
    ----------
    effects : ndarray of shape (k,)
        Each study's estimate.
    variances : ndarray of shape (k,)
        Each estimate's sampling variance.

    Returns
    -------
    summary : Estimate
        The mean effect, with a t interval of k - 1 degrees of freedom. It needs 2 studies.
    prediction : Estimate
        The prediction interval for one more study's effect, with k - 2 degrees of freedom. It needs 3 studies.
    variance : float
        The between-study variance. The three come as a named tuple.

    Examples
    --------
    >>> pooled = random_effects(np.array([0.1, 0.3, 0.5, 0.7]), np.full(4, 0.01))
    >>> f"{pooled.summary:.2f}, {pooled.prediction:.2f}"
    '0.40 [-0.01, 0.81], 0.40 [-0.77, 1.57]'
    """
    from statsmodels.stats.meta_analysis import combine_effects  # statsmodels is slow to import.

    if (k := len(effects)) < 2:
        unknown = Estimate(np.nan, np.nan, np.nan, k)
        return RandomEffects(unknown, unknown, np.nan)
    unit = np.sqrt(np.median(variances))  # The search for the variance has an absolute tolerance.
    with np.errstate(divide="ignore", invalid="ignore"):
        fit = combine_effects(effects / unit, variances / unit**2, method_re="pm")
    mean = float(unit * fit.mean_effect_re)
    error = unit * fit.sd_eff_w_re
    between = float(unit**2 * fit.tau2)
    margins = stats.t.ppf(0.975, [k - 1, k - 2]) * [error, np.sqrt(error**2 + between)]
    summary, prediction = (Estimate(mean, mean - margin, mean + margin, k) for margin in margins.tolist())
    return RandomEffects(summary, prediction, between)


def bootstrap_mean(values: ArrayLike) -> tuple[Estimate, float]:
    """The mean with its percentile interval, and the two-sided p-value of a mean of zero."""
    values = _sample(values, "values")
    n = len(values)
    mean = float(values.mean())
    if n == 1:
        return Estimate(mean, np.nan, np.nan, n), 1.0
    result = stats.bootstrap([values], np.mean, n_resamples=N_RESAMPLES, method="percentile", rng=0)
    low, high = result.confidence_interval
    as_extreme = np.count_nonzero(abs(result.bootstrap_distribution - mean) >= abs(mean))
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
