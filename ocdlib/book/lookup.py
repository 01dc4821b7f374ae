"""A leaderboard to look things up in, which needs no server.

The page holds each method's figures on each benchmark. It takes their means, and ranks them, for any choice of those.
"""

import json
from typing import Any

import jinja2
import numpy as np
from scipy import stats

from ocdlib.core.markup import TABLE_STYLE
from ocdlib.ranking import MODELS, Leaderboard, standings
from ocdlib.ranking.board import ALWAYS_SHOWN
from ocdlib.records.benchmarks import benchmark

__all__ = ["lookup_html"]

ANY = "all"
DECIMALS = 9  # Enough that the page ranks and rounds as the library does.


def lookup_html(board: Leaderboard) -> str:
    """The methods that a leaderboard shows, under menus for its tracks and benchmarks.

    They are ranked among themselves. Show it with `ocdlib.book.show.html`.

    Parameters
    ----------
    board : Leaderboard
    """
    benchmarks = board.scores.groupby("benchmark", sort=False).agg({"data": "first", "role": "first", "model": set})
    tables = {ANY: board.to_benchmark_frame()}
    for model in MODELS:  # Only a benchmark with several kinds of model needs figures for each.
        if mixed := [name for name, models in benchmarks["model"].items() if {model} < models]:
            tables[model] = board.filter(benchmark=mixed, model=model).to_benchmark_frame()
    names = sorted(board.shown, key=lambda name: standings.group_place(board.methods[name]))
    data = {
        "methods": [_describe(board, name) for name in names],
        "benchmarks": [
            {"id": name, "title": benchmark(name).title, "data": kind, "role": role, "models": sorted(models)}
            for name, kind, role, models in benchmarks.itertuples()
        ],
        "models": MODELS,
        "columns": list(tables[ANY]),
        "figures": {
            model: {name: _rows(rows.droplevel(0).reindex(names)) for name, rows in table.groupby("benchmark")}
            for model, table in tables.items()
        },
        "student": stats.t.ppf(0.975, np.arange(1, len(benchmarks) + 1)).tolist(),  # By degrees of freedom, from 1.
        "tie": standings.TIE,
        "limits": standings.LIMITS,
    }
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ocdlib", "book"), autoescape=True)
    return templates.get_template("lookup.html").render(
        data=json.dumps(data, separators=(",", ":"), allow_nan=False), version=board.version, table_style=TABLE_STYLE
    )


def _describe(board: Leaderboard, name: str) -> dict[str, Any]:
    method = board.methods[name]
    return {
        "id": name,
        "title": board.title(name),
        "track": standings.track_title(method),
        "group": standings.group_title(method),
        "reads": ", ".join(standings.reads(method)),
        "changes": bool(method.changes_predictions),
        "always": name in ALWAYS_SHOWN,
    }


def _rows(table: Any) -> list[list[float | None] | None]:
    """A method that has no score on the benchmark has no row."""
    return [
        None if np.isnan(row).all() else [None if np.isnan(value) else value for value in row.tolist()]
        for row in table.to_numpy(float).round(DECIMALS)
    ]
