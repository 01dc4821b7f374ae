"""The leaderboard's figures. They get gains as fractions, with a column or a row for each method."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ocdlib.methods import METHODS, ORANGE, PURPLE, RED, SKY
from ocdlib.ranking.tables import title
from ocdlib.records.benchmarks import CONFIRMATION, benchmark

SIZE = 8  # Of the letters, in points.
ROW = 0.15  # The height of a row, in inches.
MARKERS = "osD^v"
LINEAR = 10  # A gain of up to so many percent is drawn to scale, so that one far-off method squeezes no others.
SHIFT_AXES = {
    "share_shift": ("Class shares moved (points)", 100),
    "accuracy_drop": ("Accuracy fell (points)", 100),
    "separability": ("Separability (AUROC)", 1),
}


class Canvas(NamedTuple):
    """Where the user wants a figure, and the title of its axis of gains."""

    ax: Any
    figsize: tuple[float, float] | None
    title: str | None
    unit: str

    def axes(self, width: float, height: float, count: int = 1) -> list[Axes]:
        if self.ax is None:
            size = self.figsize or (width, height)
            axes = list(plt.subplots(1, count, figsize=size, sharey=True, squeeze=False, layout="constrained")[1][0])
        elif len(axes := list(np.ravel(self.ax))) != count:
            raise ValueError(f"ax holds {len(axes)} axes, but the figure has {count} panels.")
        if self.title and count == 1:
            axes[0].set_title(self.title)
        elif self.title:
            axes[0].figure.suptitle(self.title)
        return axes


def plot_means(means: pd.DataFrame, canvas: Canvas) -> Figure:
    """A row for each method, under the heading of its ``group``. One that lacks a case is hollow."""
    groups = means.groupby("group", sort=False)
    (ax,) = canvas.axes(6, 0.9 + 1.3 * ROW * (len(means) + len(groups)))
    labels: list[str] = []
    headings = []
    looks = _looks(means.index)
    for group, rows in groups:
        headings.append(len(labels))
        labels.append(group)
        for name, row in rows.iterrows():
            colour = looks[name]["color"]
            face = colour if row["is_complete"] else "white"
            _draw_interval(ax, row, len(labels), color=colour, marker="o", markerfacecolor=face)
            labels.append(title(name))
    _label_rows(ax, labels, headings, SIZE + 1)
    _label_gains(ax, canvas.unit, means[["low", "mean", "high"]])
    return _figure(ax)


def plot_benchmarks(gains: pd.DataFrame, means: pd.DataFrame, canvas: Canvas) -> Figure:
    """A row for each benchmark, from the highest gain to the lowest, under one for the mean."""
    if (gains := gains.dropna(how="all")).empty:
        raise ValueError("These methods share no case with the rival.")
    leading = gains.drop(columns=["none", "ts", "oracle"], errors="ignore")
    gains = gains.loc[(gains if leading.empty else leading).median(axis=1).sort_values(ascending=False).index]
    shown = map(benchmark, gains.index)
    labels = ["Mean", *(f"{each.title} †" if each.role == CONFIRMATION else each.title for each in shown)]
    if any(label.endswith("†") for label in labels):
        canvas = canvas._replace(unit=f"{canvas.unit}. † marks a confirmation set")
    draw = _draw_dots if gains.shape[1] <= len(MARKERS) else _draw_squares
    ax = draw(gains, means, canvas)
    _label_rows(ax, labels, [0], SIZE)
    ax.axhline(0.5, color="0.4", linewidth=0.8)
    return _figure(ax)


def plot_shifts(panels: Mapping[str, pd.DataFrame], canvas: Canvas) -> Figure:
    """A panel for each table of `Leaderboard.by_shift`."""
    axes = canvas.axes(min(7.6, 2 + 3 * len(panels)), 3.2, len(panels))
    for ax, (shift, table) in zip(axes, panels.items(), strict=True):
        label, scale = SHIFT_AXES[shift]
        looks = _looks(table.index.unique("method"))
        for number, (name, rows) in enumerate(table.groupby("method", sort=False)):
            aside = 0.02 * np.ptp(table["median"]) * (number - (len(looks) - 1) / 2)  # So that no whisker hides one.
            gain, low, high = (100 * rows[column] for column in ("gain", "low", "high"))
            place = scale * (rows["median"] + aside)
            ax.plot(place, gain, markersize=4, **looks[name])
            ax.vlines(place, low, high, color=looks[name]["color"], linewidth=0.7)
        ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
        ax.set_xlabel(label)
    axes[0].set_ylabel(canvas.unit, parse_math=False)
    _legend(axes[0], canvas, table.index.unique("method"))
    return _figure(axes[0])


def _draw_dots(gains: pd.DataFrame, means: pd.DataFrame, canvas: Canvas) -> Axes:
    (ax,) = canvas.axes(6, 1.4 + ROW * (len(gains) + 1))
    rows = np.arange(1, len(gains) + 1)
    for number, (name, look) in enumerate(_looks(gains.columns).items()):
        ax.plot(100 * gains[name], rows, linestyle="", markersize=4, alpha=0.85, **look)
        _draw_interval(ax, means.loc[name], 0.7 * ((number + 0.5) / len(means) - 0.5), **look)
    ax.grid(axis="y", color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)
    _label_gains(ax, canvas.unit, pd.concat([gains, means[["low", "high"]]]))
    _legend(ax, canvas, gains.columns)
    return ax


def _draw_squares(gains: pd.DataFrame, means: pd.DataFrame, canvas: Canvas) -> Axes:
    (ax,) = canvas.axes(2.2 + 0.13 * max(len(means), 20), 2.8 + ROW * (len(gains) + 1))
    values = 100 * np.vstack([means["mean"], gains])
    limit = max(np.nanquantile(abs(values), 0.9), 0.01)
    image = ax.imshow(values, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
    rows, columns = np.nonzero(np.isnan(values))
    ax.scatter(columns, rows, s=6, marker="x", color="0.7", linewidth=0.4)
    ax.set_xticks(range(len(means)), map(title, means.index), rotation=90, size=SIZE - 1, parse_math=False)
    ax.xaxis.tick_top()
    groups = means["group"].to_numpy()
    for edge in np.flatnonzero(groups[1:] != groups[:-1]):
        ax.axvline(edge + 0.5, color="0.15", linewidth=0.8)
    bar = _figure(ax).colorbar(image, ax=ax, location="bottom", extend="both", fraction=0.04, aspect=40, pad=0.01)
    bar.set_label(f"{canvas.unit}. A cross is no score.", size=SIZE, parse_math=False)
    bar.ax.tick_params(labelsize=SIZE)
    return ax


def _looks(names: pd.Index) -> dict[str, dict[str, Any]]:
    """The book's methods keep their colours. Markers tell apart those that share one."""
    spare = cycle([RED, ORANGE, SKY, PURPLE])
    return {
        name: {"color": METHODS[name].colour if name in METHODS else next(spare), "marker": marker}
        for name, marker in zip(names, cycle(MARKERS))
    }


def _draw_interval(ax: Axes, row: pd.Series, place: float, **look: Any) -> None:
    ax.plot(100 * row[["low", "high"]].astype(float), [place, place], color=look["color"], linewidth=1.2)
    ax.plot(100 * row["mean"], place, markersize=5, **look)


def _label_rows(ax: Axes, labels: list[str], headings: list[int], size: int) -> None:
    ax.set_yticks(range(len(labels)), labels, size=size, parse_math=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    for row in headings:
        ax.yaxis.get_major_ticks()[row].label1.set_fontweight("bold")


def _label_gains(ax: Axes, unit: str, drawn: pd.DataFrame) -> None:
    ax.axvline(0, color="0.5", linewidth=0.8, zorder=1)
    if 100 * drawn.abs().max(axis=None) > 4 * LINEAR:
        ax.set_xscale("symlog", linthresh=LINEAR)
        low, high = ax.get_xlim()
        sizes = LINEAR * np.array([0.5, 1, 3, 10, 100, 1000])
        ax.set_xticks([tick for tick in [*-sizes, 0, *sizes] if low <= tick <= high])
        ax.xaxis.set_major_formatter(lambda value, _: f"{value:g}".replace("-", "−"))
        unit += f"\nThe scale is logarithmic beyond {LINEAR}."
    ax.set_xlabel(unit, parse_math=False)


def _legend(ax: Axes, canvas: Canvas, names: pd.Index) -> None:
    """Outside a figure of our own, and inside a user's axes."""
    handles = [Line2D([], [], markersize=4, **look) for look in _looks(names).values()]
    labels = list(map(title, names))
    if canvas.ax is None:
        place: Any = "outside lower center" if canvas.title else "outside upper center"
        legend = _figure(ax).legend(handles, labels, loc=place, ncols=3, frameon=False)
    else:
        legend = ax.legend(handles, labels, fontsize=SIZE)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _figure(ax: Axes) -> Figure:
    return ax.figure.figure  # That of a subfigure is the whole one.
