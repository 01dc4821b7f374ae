"""The leaderboard's tables for reading and for a paper, and the version that their captions carry."""

from typing import Any

import numpy as np
import pandas as pd

from ocdlib.core.exports import TextTable, as_latex, latex_table
from ocdlib.core.markup import cell
from ocdlib.methods import INFORMED, METHODS
from ocdlib.ranking.standings import FLOOR, LIMITS

#: The leaderboard's version. It rises when its benchmarks, its models or its way of scoring change.
VERSION = "2.0"


def title(name: str) -> str:
    if name not in METHODS:
        return "Floor (chance alone)" if name == FLOOR else str(name)
    method = METHODS[name]
    return f"{method.title}*" if method.selection == INFORMED else method.title


def percent(values: pd.Series, spec: str = "+.1f") -> list[str]:
    return [cell(100 * value, spec) for value in values]


def with_interval(mean: pd.Series, low: pd.Series, high: pd.Series) -> list[str]:
    """In percent. An interval's end keeps its sign when it rounds to 0, since a verdict may rest on it."""
    ends = ("" if np.isnan(a) else f" [{100 * a:+.1f}, {100 * b:+.1f}]" for a, b in zip(low, high, strict=True))
    return [text + end.replace("-", "−") for text, end in zip(percent(mean), ends, strict=True)]


def rows(groups: Any, names: Any) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([list(groups), list(map(title, names))], names=["Track", "Method"])


def ranking_text(table: pd.DataFrame, groups: list[str], n_cases: int) -> pd.DataFrame:
    """`Leaderboard.to_text`, from its frame."""

    def rank(row: Any) -> str:
        if row.cases < n_cases:
            return f"ran on {row.cases} of {n_cases}" + (f", failed on {row.failed}" if row.failed else "")
        return "–" if row.track == LIMITS or pd.isna(row.rank) else f"{row.rank} of {row.rivals}"

    columns = {
        "Rank": [rank(row) for row in table.itertuples()],
        "Gain (%)": with_interval(table["gain"], table["gain_low"], table["gain_high"]),
        "ECE (%)": percent(table["ece"], ".1f"),
        "Worst domain": percent(table["worst_target"]),
        "At home (%)": percent(table["home_gain"]),
        "Accuracy": percent(table["accuracy_change"]),
        "Reads": list(table["reads"].fillna("–")),
        "Changes predictions": [
            "–" if pd.isna(changes) else "yes" if changes else "no" for changes in table["changes_predictions"]
        ],
    }
    return TextTable(columns, rows(groups, table.index))


def narrowed(text: pd.DataFrame) -> pd.DataFrame:
    """`ranking_text` in fewer letters, for the width of a paper's page."""
    headings = ["Rank", "Gain", "ECE", "Worst", "Home", "Acc.", "Reads", "Flips"]
    ranks = text["Rank"].str.replace(r"ran on (\d+) of (\d+).*", r"(\1/\2)", regex=True)
    return text.assign(Rank=ranks).set_axis(headings, axis=1)


def to_latex(text: pd.DataFrame, caption: str | None, label: str | None, explanation: str) -> str:
    """The caption, which is LaTeX, or else the explanation, which is text. The version follows either."""
    if text.index.get_level_values("Method").str.endswith("*").any():
        explanation += " A method with a star was designed on the design benchmarks."
    words = as_latex(explanation) if caption is None else caption.rstrip()
    return latex_table(text, f"{words} (ocdlib leaderboard, version {VERSION})".lstrip(), label, compact=True)
