"""The leaderboard as one figure."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ocdlib.records.benchmarks import CONFIRMATION, DATA, benchmark

SIZE = 8  # Of the letters, in points.


def plot_leaderboard(board: Any) -> Figure:
    """For each method of a `Leaderboard`, a square for each benchmark, and the mean with its interval."""
    table = board.to_frame().drop(index="floor")
    cases = board.scores.drop_duplicates("benchmark").sort_values(
        "data", key=lambda data: data.map(DATA.index), kind="stable"
    )
    changes = 100 * board.changes(board.metric).loc[cases["benchmark"], table.index].T
    rows = np.arange(len(table))
    colour_limit = max(np.nanquantile(abs(changes.drop(index="ts")), 0.9), 0.01)
    unit = f"{board.metric.upper() if board.metric == 'nll' else 'Brier'} minus TS, × 100"

    figure, (squares, means) = plt.subplots(
        1, 2, figsize=(7.6, 2.3 + 0.17 * len(rows)), sharey=True, width_ratios=[3.4, 1], layout="constrained"
    )
    image = squares.imshow(changes, cmap="RdBu_r", vmin=-colour_limit, vmax=colour_limit, aspect="auto")
    missing_rows, missing_columns = np.nonzero(changes.isna())
    squares.scatter(missing_columns, missing_rows, s=8, marker="x", color="0.6", linewidth=0.5)
    shown = [benchmark(name) for name in cases["benchmark"]]
    names = [f"{each.title} †" if each.role == CONFIRMATION else each.title for each in shown]
    squares.set_xticks(range(len(cases)), names, rotation=90, parse_math=False)
    squares.set_yticks(rows, map(board.title, table.index), parse_math=False)
    for edge in _edges(cases["data"].to_numpy()):
        squares.axvline(edge, color="0.15", linewidth=0.8)
    bar = figure.colorbar(image, ax=squares, location="top", extend="both", shrink=0.8, aspect=40, pad=0.02)
    bar.set_label(f"{unit}. Blue is better, and × is no score.", size=SIZE)

    mean, low, high = (100 * table[column].to_numpy() for column in ("change", "low", "high"))
    is_complete = table[board.metric].notna().to_numpy()
    means.hlines(rows, low, high, color="0.4", linewidth=1)
    means.scatter(mean, rows, s=16, c=np.where(is_complete, "black", "white"), edgecolor="black", zorder=2)
    means.axvline(0, color="0.6", linewidth=0.8)
    means.set_xscale("symlog", linthresh=1)  # So that one method that is far off does not squeeze the others.
    means.xaxis.set_major_formatter("{x:g}")
    means.set_xlabel("Mean, 95% interval.\nHollow: not all cases.", size=SIZE)
    means.set_ylim(len(rows) - 0.5, -0.5)
    tracks = table["track"].to_numpy()
    for track in dict.fromkeys(tracks):
        place = (1.05, rows[tracks == track].mean())
        means.text(
            *place, track.replace(" rows", "\nrows"), transform=means.get_yaxis_transform(), size=SIZE, va="center"
        )
    for ax in (squares, means):
        for edge in _edges(tracks):
            ax.axhline(edge, color="0.15", linewidth=0.8)
    for ax in (squares, means, bar.ax):
        ax.tick_params(labelsize=SIZE, length=2)
    return figure


def _edges(groups: np.ndarray) -> np.ndarray:
    """Where one group ends and the next begins."""
    return np.flatnonzero(groups[1:] != groups[:-1]) + 0.5
