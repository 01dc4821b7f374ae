"""Reliability diagrams, smooth calibration curves, and a statistic of each domain side by side or over time."""

import textwrap
from typing import Any
from unicodedata import east_asian_width

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import ArrayLike

from ocdlib.core.checks import check_choice
from ocdlib.metrics import across_domains, calibration_curve, reliability
from ocdlib.metrics.forecasts import LabelledProbabilities, is_one_column
from ocdlib.metrics.risks import IDEALS

__all__ = ["calibration_plot", "forest_plot", "reliability_diagram", "time_plot"]

BAR_HEIGHT = 0.12
# A bin under both is nearly empty.
FEW_ROWS = 20
FEW_SHARE = 0.1
# Of the domains on an axis.
MAX_NAMED = 30
MAX_LETTERS = 22
TITLES = {
    "oe_ratio": "Observed / expected",
    "intercept": "Calibration intercept",
    "slope": "Calibration slope",
    "ece": "ECE",
}


def reliability_diagram(
    y: ArrayLike,
    proba: ArrayLike,
    n_bins: int = 10,
    *,
    binning: str = "width",
    classes: Any = None,
    counts: bool = True,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """Draw accuracy against confidence, bin by bin. Points below the diagonal are over-confident.

    A point's area grows with the rows in its bin, and its whisker, a 95% Clopper-Pearson interval, gets darker. A
    nearly empty bin says little, so it is a hollow point with no whisker and no line. It has fewer than 20 rows, and
    under a tenth of the fullest bin's.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. For one column, it draws the observed share of class 1 against that class's probability.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    binning : {"width", "mass"}, default="width"
        Bins of equal width, or of equal counts. Equal probabilities share a bin.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    counts : bool, default=True
        Whether grey bars give the rows in each bin. Turn them off to draw several curves on one ``ax``.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default, the current axes.
    **line : dict
        Properties of the line, such as ``color`` and ``label``.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that were drawn on.
    """
    bins = reliability(y, proba, n_bins, binning=binning, classes=classes)
    bins["fullness"] = bins["count"] / bins["count"].max()
    nearly_empty = (bins["count"] < FEW_ROWS) & (bins["fullness"] < FEW_SHARE)
    thin, full = bins[nearly_empty], bins[~nearly_empty]

    ax = ax or plt.gca()
    ax.plot([0, 1], [0, 1], color="0.5", linestyle=":", linewidth=1)
    if counts:
        bars = ax.bar(bins["confidence"], BAR_HEIGHT * bins["fullness"], width=0.5 / n_bins, color="0.8", linewidth=0)
        labels = [f"{count:,.0f}" for count in bins["count"]]
        ax.bar_label(bars, labels, fontsize=7, color="0.3", rotation=90, padding=2)

    line = {"marker": "o", "markersize": 2.5, "linewidth": 1, "elinewidth": 0.8, **normalize_kwargs(line, Line2D)}
    lengths = np.array([full["accuracy"] - full["low"], full["high"] - full["accuracy"]])
    curve, _, (whiskers,) = ax.errorbar(full["confidence"], full["accuracy"], lengths, **line)
    whiskers.set_alpha(0.25 + 0.75 * full["fullness"].to_numpy() ** 0.5)
    points = {"marker": curve.get_marker(), "edgecolors": curve.get_color(), "clip_on": False, "zorder": 3}
    ax.scatter(full["confidence"], full["accuracy"], 6 + 70 * full["fullness"], facecolors=curve.get_color(), **points)
    ax.scatter(thin["confidence"], thin["accuracy"], 8, facecolors="none", linewidths=0.6, alpha=0.6, **points)
    ax.set(xlim=(0, 1.03), ylim=(0, 1.03), xlabel="Confidence", ylabel="Accuracy", aspect="equal")
    if is_one_column(proba):
        ax.set(xlabel="Predicted probability", ylabel="Observed share")
    return ax


def calibration_plot(
    y: ArrayLike,
    risk: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    classes: Any = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """Draw `ocdlib.metrics.calibration_curve` with its band. Above the diagonal, the risks are too low.

    The points are the deciles of risk, and the grey bars are a histogram of the risks. The axes span only the risks
    that occur, so rare events stay legible.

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
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default, the current axes.
    **line : dict
        Properties of the line, such as ``color`` and ``label``.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that were drawn on.
    """
    curve = calibration_curve(y, risk, groups=groups, classes=classes)
    predictions = LabelledProbabilities(y, risk, classes)
    risks = predictions.proba[:, 1]
    deciles = reliability(predictions.labels, risks, binning="mass")
    shown = np.r_[np.quantile(risks, [0.005, 0.995]), deciles["accuracy"], curve["observed"]]
    low = max(1 - 1.1 * (1 - shown.min()) - 1e-4, 0) if shown.min() > 0.5 else 0
    high = min(1.1 * shown.max() + 1e-4, 1)

    ax = ax or plt.gca()
    ax.plot([0, 1], [0, 1], color="0.5", linestyle=":", linewidth=1)
    counts, edges = np.histogram(risks, 50, (low, high))
    heights = BAR_HEIGHT * counts / counts.max(initial=1)
    ax.stairs(heights, edges, fill=True, color="0.8", transform=ax.get_xaxis_transform(), zorder=0)
    (drawn,) = ax.plot(curve["risk"], curve["observed"], **line)
    edge = 1.5 if len(curve) == 1 else 0  # The band of a single risk is a whisker.
    ax.fill_between(curve["risk"], curve["low"], curve["high"], color=drawn.get_color(), alpha=0.25, linewidth=edge)
    ax.scatter(deciles["confidence"], deciles["accuracy"], 9, color=drawn.get_color(), clip_on=False, zorder=3)
    ax.set(xlim=(low, high), ylim=(low, high), xlabel="Predicted risk", ylabel="Observed share", aspect="equal")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=PercentFormatter(1))
    return ax


def forest_plot(table: pd.DataFrame, figure: str = "oe_ratio", *, ax: Axes | None = None) -> Axes:
    """Draw a calibration statistic of each domain, with its 95% interval.

    Below the domains stand the random-effects summary and the prediction interval of `ocdlib.metrics.across_domains`.
    Above 30 domains, they are sorted by the statistic, and have no names. An arrow marks a prediction interval that
    runs off the axis.

    Parameters
    ----------
    table : DataFrame
        The result of `ocdlib.metrics.risk_table`, or an audit's ``by_domain``.
    figure : {"oe_ratio", "intercept", "slope"}, default="oe_ratio"
        The statistic to draw.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default, the current axes.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that were drawn on.
    """
    check_choice(figure, "figure", IDEALS)
    ax = ax or plt.gca()
    pooled = across_domains(table).loc[figure]
    estimates = _as_columns(table[figure])
    is_named = len(table) <= MAX_NAMED
    estimates = estimates if is_named else estimates.sort_values("mean").dropna(subset="mean")
    places = np.linspace(-min(len(estimates), MAX_NAMED // 3 if not is_named else MAX_NAMED), -1, len(estimates))
    names = dict(zip(places, map(_wrapped, estimates.index), strict=True)) if is_named else {}

    ax.axvline(IDEALS[figure], color="0.5", linestyle=":", linewidth=1)
    ax.hlines(places, estimates["low"], estimates["high"], "C0", linewidth=1.2 if is_named else 0.3)
    ax.plot(estimates["mean"], places, "s", color="C0" if is_named else "k", markersize=4 if is_named else 0.7)
    summary, new = pooled["summary"], pooled["new_domain"]
    if np.isfinite(summary.low):
        ax.fill([summary.low, summary.mean, summary.high, summary.mean], [0.3, 0.05, 0.3, 0.55], color="0.15")
        names[0.3] = "Summary"
    if np.isfinite(new.low):
        ax.hlines(1.3, new.low, new.high, "C1", linewidth=4)
        names[1.3] = "A new domain"
    ax.set_yticks(list(names), names.values(), parse_math=False)
    ax.tick_params(axis="y", length=0)
    ax.set(ylim=(max(names, default=-1) + 0.7, places.min(initial=-1) - 0.7), xlabel=TITLES[figure])
    _fit_axis(ax, "x", figure, estimates, [summary.low, summary.high, new.low, new.high])
    for end, limit, arrow in zip((new.low, new.high), ax.get_xlim(), "<>", strict=True):
        if end < limit if arrow == "<" else end > limit:
            ax.plot(limit, 1.3, arrow, color="C1", markersize=9, clip_on=False, zorder=3)
    return ax


def time_plot(table: pd.DataFrame, figure: str = "oe_ratio", *, ax: Axes | None = None) -> Axes:
    """Draw a calibration statistic over time, with its 95% interval.

    Parameters
    ----------
    table : DataFrame
        As for `forest_plot`, with a row for each period, in their order.
    figure : {"oe_ratio", "intercept", "slope", "ece"}, default="oe_ratio"
        The statistic to draw. Only an audit's table has ``"ece"``.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default, the current axes.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that were drawn on.
    """
    check_choice(figure, "figure", [name for name in TITLES if name in table])
    ax = ax or plt.gca()
    estimates = _as_columns(table[figure])
    places = np.arange(len(table))
    ax.axhline(IDEALS.get(figure, 0), color="0.5", linestyle=":", linewidth=1)
    ax.vlines(places, estimates["low"], estimates["high"], "C0", alpha=0.35)
    ax.plot(places, estimates["mean"], "o-", color="C0", markersize=3 if len(table) <= MAX_NAMED else 0, linewidth=1)
    named = places[:: -(-len(table) // 8)]
    ax.set_xticks(named, map(_wrapped, table.index[named]), rotation=45, ha="right", parse_math=False)
    ax.set_ylabel(TITLES[figure])
    _fit_axis(ax, "y", figure, estimates, [])
    return ax


def _as_columns(estimates: pd.Series) -> pd.DataFrame:
    return pd.DataFrame(estimates.tolist(), estimates.index)


def _wrapped(name: object) -> str:
    """A name in several lines. None of it is cut, since two names may differ in any word."""
    is_wide = any(east_asian_width(letter) in "WF" for letter in str(name))
    return textwrap.fill(str(name), MAX_LETTERS // 2 if is_wide else MAX_LETTERS)


def _fit_axis(ax: Axes, which: str, figure: str, estimates: pd.DataFrame, also: list[float]) -> None:
    """Show the estimates, their usual intervals, and ``also`` what is near. An endless interval runs off the axis."""
    is_log = figure == "oe_ratio"
    axis = getattr(ax, f"{which}axis")
    scale = np.log if is_log else np.asarray
    with np.errstate(divide="ignore"):
        values = scale(np.r_[IDEALS.get(figure, 0), estimates["mean"].quantile([0.01, 0.99], "nearest")])
        ends, others = scale(estimates[["low", "high"]].to_numpy()), scale(also)
    values, ends = values[np.isfinite(values)], ends[np.isfinite(ends).all(axis=1)]
    reach = np.median(np.diff(ends)) if len(ends) else 0
    values = np.r_[values, ends.ravel().clip(values.min() - reach, values.max() + reach)]
    reach = np.ptp(values) / 2
    values = np.r_[values, others[np.isfinite(others)].clip(values.min() - reach, values.max() + reach)]
    limits = np.array([values.min(), values.max()]) + np.array([-0.05, 0.05]) * (np.ptp(values) or 1)
    if is_log:
        ax.set(**{f"{which}scale": "log"})
        span = limits[1] - limits[0]
        locator = MaxNLocator(4) if span < 1.7 else LogLocator(subs=(1, 2, 5) if span < 4.5 else (1,))
        axis.set(major_locator=locator, major_formatter="{x:g}", minor_locator=NullLocator())
    elif figure == "ece":
        axis.set_major_formatter(PercentFormatter(1))
    ax.set(**{f"{which}lim": np.exp(limits) if is_log else limits})
