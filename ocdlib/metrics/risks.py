"""External validation of a risk model: O/E, calibration intercept and slope, their meta-analysis, and a smooth curve.

Van Calster et al. (2019), "Calibration: the Achilles Heel of Predictive Analytics", BMC Medicine.
Debray et al. (2017), "A Guide to Systematic Review and Meta-analysis of Prediction Model Performance", BMJ.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit

from ocdlib.core.checks import as_domains
from ocdlib.metrics.calibration import as_groups, design_effect, group_sums
from ocdlib.metrics.forecasts import LabelledProbabilities
from ocdlib.stats import Z_95, Estimate, proportion_interval, random_effects

IDEALS = {"oe_ratio": 1.0, "intercept": 0.0, "slope": 1.0}  # What a calibrated model has.
FEWEST_TO_POOL = 10  # Events in the median domain. With fewer, the domains that had more by luck get the most weight.
# Harrell's quantiles for the knots of a restricted cubic spline.
KNOTS = [0.05, 0.35, 0.65, 0.95]
FEW_KNOTS = [0.1, 0.5, 0.9]
EVENTS_FOR_KNOTS = 50


def risk_table(
    y: ArrayLike,
    risk: ArrayLike,
    domains: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    classes: Any = None,
) -> pd.DataFrame:
    """The O/E ratio, calibration intercept and calibration slope of a risk model, in each domain.

    ``oe_ratio``
        Events observed over events expected. Above 1, the risks are too low. Its logarithm has the variance
        1 / events - 1 / n. With no events, or nothing else, the interval is Clopper and Pearson's.
    ``intercept``
        What a logistic regression would add to every risk's log-odds. Above 0, the risks are too low.
    ``slope``
        What it would multiply the log-odds by, with an intercept of its own. Below 1, the risks are too extreme.

    A statistic that the rows do not determine is NaN. For the regressions, a risk of 0 counts as half of the smallest
    other, and a risk of 1 likewise.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The outcomes: 0 or 1, or with ``classes`` names.
    risk : array-like of shape (n_samples,) or (n_samples, 2)
        The probability of the event, which is class 1.
    domains : array-like of shape (n_samples,), default=None
        Each row's domain. By default there is one, ``"All rows"``.
    groups : array-like of shape (n_samples,), default=None
        Each row's cluster, such as its patient, if rows are not independent. Intervals are then cluster-robust.
    classes : array-like of shape (2,), default=None
        The negative and then the positive class, if ``y`` holds names.

    Returns
    -------
    table : DataFrame
        A row for each domain: the ``events`` among its ``n`` rows, the number ``expected``, and the three statistics,
        each an `Estimate`.

    Examples
    --------
    >>> y, risk = [1] * 20 + [0] * 480 + [1] * 80 + [0] * 420, [0.02] * 500 + [0.08] * 500
    >>> [f"{each:.2f}" for each in risk_table(y, risk).loc["All rows", ["oe_ratio", "intercept", "slope"]]]
    ['2.00 [1.66, 2.41]', '0.77 [0.56, 0.98]', '1.05 [0.70, 1.40]']
    """
    y, risk, log_odds = _checked(y, risk, classes)
    numbers = as_groups(groups, len(y))
    parts = {"All rows": np.arange(len(y))}
    if domains is not None:
        parts = pd.Series(y).groupby(as_domains(domains, len(y))).indices
    table = {
        name: _statistics(y[rows], risk[rows], log_odds[rows], None if numbers is None else numbers[rows])
        for name, rows in parts.items()
    }
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("domain")


def across_domains(table: pd.DataFrame) -> pd.DataFrame:
    """A random-effects meta-analysis of each statistic of `risk_table`. The O/E ratio is pooled as its logarithm.

    All is NaN if the median domain has under ten events, or under ten non-events: the method is then biased, so judge
    all rows together.

    Parameters
    ----------
    table : DataFrame
        The result of `risk_table`, with domains.

    Returns
    -------
    pooled : DataFrame
        A row for each statistic, and two columns of `Estimate`, as in `ocdlib.stats.random_effects`. ``summary`` is the
        mean over domains like these, and ``new_domain`` is the prediction interval for one more. Their ``n`` counts the
        domains whose statistic is determined.
    """
    rarer = np.minimum(table["events"], table["n"] - table["events"])
    usable = table[(rarer > 0) & (rarer.median() >= FEWEST_TO_POOL)]
    rows = {}
    for name in IDEALS:
        values = np.array([each[:3] for each in usable[name] if each.high > each.low]).reshape(-1, 3)
        means, lows, highs = (np.log(values) if name == "oe_ratio" else values).T
        pooled = random_effects(means, ((highs - lows) / (2 * Z_95)) ** 2)
        rows[name] = [_exp(each) if name == "oe_ratio" else each for each in (pooled.summary, pooled.prediction)]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["summary", "new_domain"])


def calibration_curve(
    y: ArrayLike, risk: ArrayLike, *, groups: ArrayLike | None = None, classes: Any = None
) -> pd.DataFrame:
    """The observed share of events as a smooth function of the risk.

    It is a logistic regression on a restricted cubic spline of the log-odds, with four knots, or three for under 50
    events. It spans all but the outermost half percent of the risks.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The outcomes: 0 or 1, or with ``classes`` names.
    risk : array-like of shape (n_samples,) or (n_samples, 2)
        The probability of the event, which is class 1.
    groups : array-like of shape (n_samples,), default=None
        Each row's cluster, such as its patient, if rows are not independent. Intervals are then cluster-robust.
    classes : array-like of shape (2,), default=None
        The negative and then the positive class, if ``y`` holds names.

    Returns
    -------
    curve : DataFrame
        Up to 200 points: the ``risk``, the share ``observed``, and its pointwise 95% band, ``low`` to ``high``. It is
        empty if the rows do not determine it.
    """
    y, _, log_odds = _checked(y, risk, classes)
    knots = np.unique(np.quantile(log_odds, KNOTS if min(y.sum(), (1 - y).sum()) >= EVENTS_FOR_KNOTS else FEW_KNOTS))
    if len(levels := np.unique(log_odds)) <= len(KNOTS):
        knots = levels

    def basis(x: np.ndarray) -> np.ndarray:
        if len(knots) == 1:
            return np.ones((len(x), 1))
        spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
        inside = x.clip(knots[0], knots[-1])
        return spline(inside) + spline(inside, 1) * (x - inside)[:, None]

    values, covariance = _logistic_regression(y, log_odds, basis, as_groups(groups, len(y)))
    lowest, highest = np.quantile(log_odds, [0.005, 0.995])
    grid = np.unique(np.linspace(lowest, highest, 200))
    middle = basis(grid) @ values
    margin = Z_95 * np.sqrt((basis(grid) @ covariance * basis(grid)).sum(axis=1).clip(0))
    curve = {"risk": grid, "observed": middle, "low": middle - margin, "high": middle + margin}
    return pd.DataFrame(curve).apply(expit).dropna()


def _checked(y: ArrayLike, risk: ArrayLike, classes: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labels, the risks, and their finite log-odds."""
    predictions = LabelledProbabilities(y, risk, classes)
    if predictions.proba.shape[1] != 2:
        raise ValueError(f"risk has {predictions.proba.shape[1]} columns, but these statistics are for two classes.")
    risk = predictions.proba[:, 1].astype(float)
    lowest = risk.min(where=risk > 0, initial=0.01) / 2
    highest = (1 + risk.max(where=risk < 1, initial=0.99)) / 2
    return predictions.labels, risk, logit(risk.clip(lowest, min(highest, np.nextafter(1, 0))))


def _statistics(y: np.ndarray, risk: np.ndarray, log_odds: np.ndarray, groups: np.ndarray | None) -> dict[str, Any]:
    def last_coefficient(values: np.ndarray, covariance: np.ndarray) -> Estimate:
        value = float(values[-1])
        margin = Z_95 * float(np.sqrt(covariance[-1, -1]))
        return Estimate(value, value - margin, value + margin, len(y))

    intercept = _logistic_regression(y, log_odds, lambda x: np.vander(x, 1), groups, has_offset=True)
    slope = _logistic_regression(y, log_odds, lambda x: np.vander(x, 2, increasing=True), groups)
    return {
        "n": len(y),
        "events": y.sum(),
        "expected": risk.sum(),
        "oe_ratio": _observed_over_expected(y, risk, design_effect(y - risk, groups)),
        "intercept": last_coefficient(*intercept),
        "slope": last_coefficient(*slope),
    }


def _observed_over_expected(y: np.ndarray, risk: np.ndarray, effect: float) -> Estimate:
    n = len(y)
    events = y.sum()
    expected = risk.sum() or np.nan
    if events in (0, n):
        low, high = proportion_interval(events / effect, n / effect)
        return Estimate(events / expected, float(n * low / expected), float(n * high / expected), n)
    log_ratio = np.log(events / expected)
    margin = Z_95 * np.sqrt(effect * (1 / events - 1 / n))
    return _exp(Estimate(log_ratio, log_ratio - margin, log_ratio + margin, n))


def _logistic_regression(
    y: np.ndarray,
    log_odds: np.ndarray,
    basis: Callable[[np.ndarray], np.ndarray],
    groups: np.ndarray | None,
    has_offset: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of a logistic regression on ``basis(log_odds)``, and their covariance. NaN if there are none."""
    from statsmodels.genmod.families import Binomial  # statsmodels is slow to import.
    from statsmodels.genmod.generalized_linear_model import GLM

    # Rows with all but equal risks enter as one count. That changes the seventh digit, and a million rows take no time.
    cells, _ = pd.factorize(np.round(1000 * log_odds / (stats.iqr(log_odds) or 1)))
    count = np.bincount(cells)
    x, share = np.bincount(cells, log_odds) / count, np.bincount(cells, y) / count
    width = basis(x[:1]).shape[1]
    undetermined = np.full(width, np.nan), np.full((width, width), np.nan)
    if len(x) < width or not 0 < y.sum() < len(y) or (width > 1 and _is_separated(y, log_odds)):
        return undetermined
    with warnings.catch_warnings(action="ignore"):  # A saturated fit is fine, and one that fails is NaN.
        fit = GLM(share, basis(x), Binomial(), offset=x if has_offset else None, var_weights=count).fit()
    if not fit.converged or abs(fit.params).max() > 1e6:
        return undetermined
    if groups is None:
        return fit.params, fit.cov_params()
    if (n_groups := len(np.unique(groups))) <= width:
        return fit.params, undetermined[1]
    # The cluster-robust sandwich estimator, with the usual small-sample correction.
    influence = group_sums(basis(log_odds) * (y - fit.mu[cells])[:, None], groups) @ fit.cov_params()
    return fit.params, influence.T @ influence * n_groups / (n_groups - 1) * (len(y) - 1) / (len(y) - width)


def _is_separated(y: np.ndarray, log_odds: np.ndarray) -> bool:
    """Whether a threshold separates the events from the others, so that the maximum-likelihood slope is infinite."""
    events, others = log_odds[y == 1], log_odds[y == 0]
    return events.min() >= others.max() or events.max() <= others.min()


def _exp(estimate: Estimate) -> Estimate:
    mean, low, high = np.exp(estimate[:3]).tolist()
    return Estimate(mean, low, high, estimate.n)
