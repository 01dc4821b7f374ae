"""The drawings that several chapters share, and each method's one colour."""

from collections.abc import Iterable, Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from ocdlib import methods as method_table
from ocdlib.book.show import HEADINGS, NO_FRACTIONS, title
from ocdlib.evaluation import fit_method
from ocdlib.records.run import Run, case_keys

__all__ = [
    "by_method",
    "colour",
    "image_grid",
    "intervals",
    "legend_above",
    "palette",
    "panels",
    "percent_axis",
    "under_shift",
]

SURE = (0.85, 0.95)  # The confidences that `under_shift` counts as 90%.


def colour(method: str) -> str:
    """Give a method's one colour in the book.

    Parameters
    ----------
    method : str
        Its id or its title. A variant such as "CTS style only" has the colour of its family.

    Returns
    -------
    str
        The colour in hex.
    """
    ids = {known.title: name for name, known in method_table.METHODS.items()}
    family = method.partition(" ")[0].lower().replace("-", "_")
    return method_table.colour(ids.get(method) or ids.get(method.partition(",")[0], family))


def palette(methods: Iterable[str]) -> dict[str, str]:
    """Give the colours of several methods, for seaborn's ``palette``.

    Parameters
    ----------
    methods : iterable of str
        Their ids or titles.

    Returns
    -------
    dict of str to str
        Each colour under the method's id, and under its title.
    """
    return {name: colour(method) for method in methods for name in (method, title(method))}


def panels(count: int, height: float = 3.0, columns: int = 4, **options: bool) -> tuple[Figure, list[Axes]]:
    """Make a grid of panels as wide as the page.

    Parameters
    ----------
    count : int
        The number of panels.
    height : float, default=3.0
        The height of a row, in inches.
    columns : int, default=4
        The most panels in a row.
    **options : bool
        For ``plt.subplots``, such as ``sharey=True``.

    Returns
    -------
    figure : Figure
    axes : list of Axes
    """
    columns = min(count, columns)
    rows = -(-count // columns)
    figure, axes = plt.subplots(
        rows, columns, figsize=(min(7.6, 2 + 3 * columns), height * rows), squeeze=False, **options
    )  # type: ignore[call-overload]
    for unused in axes.flat[count:]:
        unused.remove()
    return figure, list(axes.flat[:count])


def percent_axis(ax: Axes, which: str = "y") -> None:
    """Label an axis of fractions in percent.

    Parameters
    ----------
    ax : Axes
    which : {"x", "y", "xy"}, default="y"
    """
    for name in which:
        getattr(ax, f"{name}axis").set_major_formatter(
            FuncFormatter(lambda value, _: f"{round(100 * value, 8):zg}".replace("-", "−"))
        )


def by_method(scores: pd.DataFrame, metric: str = "ece") -> Figure:
    """Draw each method's mean as a bar, and each target's score as a dot.

    Parameters
    ----------
    scores : DataFrame
        From `ocdlib.evaluate`.
    metric : str, default="ece"
        The column to draw. For ECE, a dashed line marks the mean floor.

    Returns
    -------
    Figure
        A panel for each benchmark and kind of model.
    """
    methods, cases = list(scores["method"].unique()), scores.groupby(case_keys(scores), sort=False)
    figure, axes = panels(len(cases), 1 + 0.24 * len(methods), 3, sharex=True, sharey=True)
    for ax, (case, rows) in zip(axes, cases, strict=True):
        targets = rows.groupby(["method", "target"], sort=False)[metric].mean().reset_index()
        shared = {"data": targets, "x": metric, "y": "method", "order": methods, "ax": ax}
        sns.barplot(hue="method", palette=palette(methods), saturation=1, alpha=0.7, errorbar=None, **shared)
        sns.stripplot(color="white", edgecolor="0.15", linewidth=0.8, size=3.5, jitter=False, **shared)
        if metric == "ece" and "floor" in rows:
            ax.axvline(rows.groupby("target")["floor"].mean().mean(), color="0.15", linestyle="--", linewidth=0.8)
        ax.set_yticks(range(len(methods)), map(title, methods))
        ax.set(title=", ".join(map(title, case)), xlabel=HEADINGS.get(metric, metric), ylabel=None)
        if metric not in NO_FRACTIONS:
            percent_axis(ax, "x")
            ax.set_xlabel(f"{ax.get_xlabel()} (%)")
    return figure


def intervals(ax: Axes, estimates: pd.DataFrame) -> None:
    """Draw estimates as points with whiskers.

    Parameters
    ----------
    ax : Axes
    estimates : DataFrame of Estimate
        Each row gets a line, and each column a colour.
    """
    offsets = (np.arange(estimates.shape[1]) - (estimates.shape[1] - 1) / 2) * 0.7 / estimates.shape[1]
    for number, (offset, (name, column)) in enumerate(zip(offsets, estimates.items(), strict=True)):
        mean, low, high = np.array([(each.mean, each.low, each.high) for each in column]).T
        place, marker = np.arange(len(mean)) + offset, "osD^v"[number % 5]
        ax.errorbar(mean, place, xerr=[mean - low, high - mean], fmt=marker, markersize=4, label=title(name))
    ax.axvline(0, color="0.5", linewidth=0.8)
    ax.set_yticks(range(len(estimates)), map(title, estimates.index))
    ax.set_ylim(len(estimates) - 0.5, -0.5)


def legend_above(figure: Figure, ax: Axes, columns: int = 4) -> None:
    """Replace the panels' legends by one above the figure.

    Parameters
    ----------
    figure : Figure
    ax : Axes
        The panel whose labels to take.
    columns : int, default=4
        The entries in a row.
    """
    handles, labels = ax.get_legend_handles_labels()
    for each in figure.axes:
        if legend := each.get_legend():
            legend.remove()
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, frameon=False)


def image_grid(rows: Mapping[str, np.ndarray]) -> Figure:
    """Draw labelled rows of images.

    Parameters
    ----------
    rows : dict of str to array of shape (n_images, height, width) or (n_images, height, width, 3)
        The images under each label.

    Returns
    -------
    Figure
    """
    count = len(next(iter(rows.values())))
    figure, axes = plt.subplots(len(rows), count, figsize=(1.4 + 0.6 * count, 0.62 * len(rows)), squeeze=False)
    for row, (name, images) in zip(axes, rows.items(), strict=True):
        for ax, image in zip(row, images, strict=True):
            ax.imshow(image, cmap="gray", interpolation="none")
            ax.set(xticks=[], yticks=[], frame_on=False)
        row[0].set_ylabel(name, rotation=0, ha="right", va="center")
    return figure


def under_shift(runs: Sequence[Run]) -> Figure:
    """Draw 100 answers that are given with 90% confidence after TS: at home, in a new domain, and in the worst one.

    Parameters
    ----------
    runs : sequence of Run
        The runs of one benchmark. Their answers with a confidence from 85% to 95% count, and each target counts once.

    Returns
    -------
    Figure
        Its label, ``figure.get_label()``, says in words what it shows.
    """
    rows = []
    for run in runs:
        scaling = fit_method(run, "ts")
        for place, outputs, labels in [
            ("home", run.validation, run.validation_labels),
            ("new", run.test, run.test_labels),
        ]:
            proba = scaling.predict_proba(outputs)
            is_sure = pd.Series(proba.max(axis=1)).between(*SURE).to_numpy()
            rows += [(place, run.target, right) for right in (proba.argmax(axis=1) == labels)[is_sure]]
    shares = pd.DataFrame(rows, columns=["place", "target", "right"]).pivot_table("right", "target", "place")
    counts = {
        "In the domains it was trained on": shares["home"].mean(),
        "In a new domain, on average": shares["new"].mean(),
        f"In the worst new domain, {shares['new'].idxmin()}": shares["new"].min(),
    }

    figure, axes = plt.subplots(3, figsize=(4.8, 4.5), layout="constrained")
    column, row = np.divmod(np.arange(100), 5)
    for ax, (where, share) in zip(axes, counts.items(), strict=True):
        is_right = np.arange(100) < round(100 * share)
        ax.scatter(column[is_right], row[is_right], 60, method_table.BLUE, linewidths=0, label="Right")
        ax.scatter(column[~is_right], row[~is_right], 40, method_table.RED, marker="x", linewidths=2, label="Wrong")
        ax.axvline(17.5, color="0.15", linestyle="--", linewidth=1, label="The 90 promised")
        ax.set(xlim=(-0.5, 19.5), ylim=(4.6, -0.6))
        ax.set_title(f"{where}: {is_right.sum()} right", loc="left", fontsize=11)
        ax.set_axis_off()
    heading = "100 answers that a model calls “90% sure”"
    figure.suptitle(heading, fontsize=12, fontweight="bold")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False, fontsize=10)
    figure.set_label(" ".join(f"{text}." for text in [heading, *(ax.get_title("left") for ax in axes)]))
    return figure
