"""Reliability diagrams."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from ocdlib.metrics import reliability

__all__ = ["reliability_diagram"]

BAR_HEIGHT = 0.12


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

    Whiskers are 95% Clopper-Pearson intervals. With ``counts``, grey bars give the rows in each bin; turn them off to
    draw several curves on one ``ax``. Further arguments, such as ``color`` and ``label``, style the line.
    """
    bins = reliability(y, proba, n_bins, binning=binning, classes=classes)
    ax = ax or plt.gca()
    ax.plot([0, 1], [0, 1], color="0.5", linestyle=":", linewidth=1)
    if counts:
        heights = BAR_HEIGHT * bins["count"] / bins["count"].max()
        bars = ax.bar(bins["confidence"], heights, width=0.5 / n_bins, color="0.8", linewidth=0)
        ax.bar_label(bars, [f"{count:,}" for count in bins["count"]], fontsize=7, color="0.3", rotation=90, padding=2)
    line = {"marker": "o", "markersize": 4, "elinewidth": 0.8, **normalize_kwargs(line, Line2D)}
    whiskers = [bins["accuracy"] - bins["low"], bins["high"] - bins["accuracy"]]
    ax.errorbar(bins["confidence"], bins["accuracy"], whiskers, **line)
    ax.set(xlim=(0, 1.03), ylim=(0, 1.03), xlabel="Confidence", ylabel="Accuracy", aspect="equal")
    return ax
