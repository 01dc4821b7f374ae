"""From a frame of results, with its ids and fractions, to one that a reader can take in."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ocdlib import methods as method_table
from ocdlib.core.markup import Spec, names_of
from ocdlib.evaluation import Summary
from ocdlib.records.benchmarks import benchmark

HEADINGS = {
    "benchmark": "Benchmark",
    "target": "Target",
    "seed": "Seed",
    "method": "Method",
    "access": "Access",
    "n": "Rows",
    "count": "Count",
    "accuracy": "Accuracy",
    "confidence": "Confidence",
    "ece": "ECE",
    "classwise_ece": "Class-wise ECE",
    "floor": "Floor",
    "nll": "NLL",
    "brier": "Brier",
}
NO_FRACTIONS: dict[Hashable, str] = {"nll": ".3f", "brier": ".3f"}
TITLED = ("method", "benchmark")


def title(name: Any) -> Any:
    """The title of a method or a benchmark, from its id. Any other name stays as it is."""
    return benchmark(method_table.title(name)).title if isinstance(name, str) else name


def in_percent(value: Any) -> Any:
    """A float or an estimate times 100, and anything else, such as a count, as it is."""
    if hasattr(value, "low"):
        return value.scaled(100)
    return 100 * value if isinstance(value, float | np.floating) else value


def for_reading(
    data: Any, spec: Spec, percent: bool | Sequence[Hashable], answer: str | Sequence[str] | None
) -> tuple[pd.DataFrame, Spec, list[str] | None]:
    """The table with titles, headings and percentages, then its formats and answers under those headings."""
    if isinstance(data, Summary):
        data, percent = data.to_frame(), False
    frame = data.to_frame(data.name or "") if isinstance(data, pd.Series) else data
    scaled = _scaled_columns(frame, percent)
    default, given = (spec, {}) if isinstance(spec, str) else (".1f", spec)
    specs = {**(NO_FRACTIONS if default == ".1f" else {}), **given}

    def heading(name: Any) -> Any:
        has_unit = name in HEADINGS and any(name in names_of(column) for column in scaled)
        return f"{HEADINGS[name]} (%)" if has_unit else HEADINGS.get(name, name)

    columns = {}
    for number, (name, column) in enumerate(frame.items()):
        convert = title if name in TITLED else in_percent if name in scaled else None
        columns[number] = [convert(value) if convert else value for value in column]
    shown = pd.DataFrame(columns, dtype=object).set_axis(frame.columns, axis=1).set_axis(frame.index)
    shown = _titled(_titled(shown, "index"), "columns")
    if frame.columns.names[-1] not in ("target", "source", "domain", "class"):  # Those are a user's names.
        shown = shown.rename(columns=heading)
    shown.index = shown.index.set_names([HEADINGS.get(name, name) for name in frame.index.names])

    renamed: dict[Hashable, Any] = {
        old: new
        for before, after in zip(frame.columns, shown.columns, strict=True)
        for old, new in zip(names_of(before), names_of(after), strict=True)
    }
    formats = {
        after: next((specs[key] for key in names_of(before) if key in specs), default)
        for before, after in zip(frame.columns, shown.columns, strict=True)
    }
    answers = [answer] if isinstance(answer, str) else answer
    return shown, formats, None if answers is None else [renamed.get(name, name) for name in answers]


def _scaled_columns(frame: pd.DataFrame, percent: bool | Sequence[Hashable]) -> list[Hashable]:
    """The columns that ``percent`` asks for, and that hold something to scale."""
    if percent is True:
        chosen = [column for column in frame if NO_FRACTIONS.keys().isdisjoint(names_of(column))]
    else:
        names = {percent} if isinstance(percent, str) else set(percent or ())
        if unknown := names - {name for column in frame for name in names_of(column)}:
            raise ValueError(f"percent names {sorted(map(str, unknown))}, but the columns are {list(frame)}.")
        chosen = [column for column in frame if not names.isdisjoint(names_of(column))]
    return [
        name
        for name, column in frame.items()
        if name in chosen and any(in_percent(value) is not value for value in column)
    ]


def _titled(frame: pd.DataFrame, axis: str) -> pd.DataFrame:
    for level in set(TITLED) & set(getattr(frame, axis).names):
        frame = frame.rename(title, axis=axis, level=level)
    return frame
