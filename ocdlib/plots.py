"""Reliability diagrams."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ocdlib.core.checks import as_array
from ocdlib.metrics import reliability

__all__ = ["reliability_diagram"]

BAR_HEIGHT = 0.12
FEW_ROWS, FEW_SHARE = 20, 0.1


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

    For ``proba`` of shape (n,), it draws the share of class 1 against that class's probability.

    A point's area grows with the rows in its bin, and its whisker, a 95% Clopper-Pearson interval, gets darker. A
    nearly empty bin says little, so it is a hollow point with no whisker and no line. It has fewer than 20 rows, and
    under a tenth of the fullest bin's.

    With ``counts``, grey bars give the rows in each bin; turn them off to draw several curves on one ``ax``. Further
    arguments, such as ``color`` and ``label``, style the line.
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
    lengths = [full["accuracy"] - full["low"], full["high"] - full["accuracy"]]
    curve, _, (whiskers,) = ax.errorbar(full["confidence"], full["accuracy"], lengths, **line)
    whiskers.set_alpha(0.25 + 0.75 * full["fullness"].to_numpy() ** 0.5)
    points = {"marker": curve.get_marker(), "edgecolors": curve.get_color(), "clip_on": False, "zorder": 3}
    ax.scatter(full["confidence"], full["accuracy"], 6 + 70 * full["fullness"], facecolors=curve.get_color(), **points)
    ax.scatter(thin["confidence"], thin["accuracy"], 8, facecolors="none", linewidths=0.6, alpha=0.6, **points)
    ax.set(xlim=(0, 1.03), ylim=(0, 1.03), xlabel="Confidence", ylabel="Accuracy", aspect="equal")
    if as_array(proba).shape[1:] in ((), (1,)):
        ax.set(xlabel="Predicted probability", ylabel="Observed share")
    return ax
