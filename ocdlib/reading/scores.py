"""Turn a table's columns of scores into logits and probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ocdlib.calibrators.solver import softmax
from ocdlib.core.checks import FEWEST_TELLING_ROWS, as_array
from ocdlib.core.outputs import Outputs
from ocdlib.reading.cells import refuse

ROUNDING = 0.005  # Each probability may have been rounded to two decimals.
MAX_SHORTFALL = 0.1  # A row that is further from 1 must show by its few decimals that rounding is the cause.


def one_kind(**given: Any) -> tuple[str, Any]:
    """The name and the value of the one argument that is not None."""
    chosen = [(kind, value) for kind, value in given.items() if value is not None]
    if len(chosen) != 1:
        raise ValueError(f"Give the scores as exactly one of {', '.join(given)}.")
    return chosen[0]


def as_names(columns: Any) -> list[str]:
    """The name of a column, or several, as a list."""
    return [str(name) for name in (columns if pd.api.types.is_list_like(columns) else [columns])]


def as_frame(table: Any) -> Any:
    """A table of polars or Arrow as one of pandas, with the names of its columns. Anything else stays as it is."""
    return table.to_pandas() if hasattr(table, "to_pandas") else table


def as_table(scores: Any, names: Sequence[str] = ()) -> pd.DataFrame:
    """Bare scores of shape (n,) or (n, K) as a table. Its columns are ``names``, or else the numbers of the classes."""
    values = as_array(scores)
    if values.ndim not in (1, 2):
        raise ValueError(f"The scores have shape {values.shape}, but need one value a row, or one for each class.")
    table = pd.DataFrame(values)
    width = table.shape[1]
    if names and len(names) != width:
        raise ValueError(f"The scores have {width} columns, but the calibrator reads {len(names)}: {list(names)}.")
    return table.set_axis(list(names) or (["score"] if width == 1 else as_names(range(width))), axis=1)


def read_scores(
    table: pd.DataFrame, kind: str, domains: np.ndarray | None = None, floor: float = ROUNDING / 2
) -> tuple[Outputs, np.ndarray]:
    """The outputs, and their probabilities of shape (n, K). One column of scores is that of the second of two classes.

    ``kind`` is logits, probabilities or confidence. ``floor`` is that of `Outputs.from_probabilities`.
    """
    if kind == "logits":
        logits = _logits(table)
        return Outputs(logits, domains), softmax(logits)
    proba = _probabilities(table, kind)
    return Outputs.from_probabilities(proba, floor, domains=domains), proba


def floor_of(proba: np.ndarray) -> float:
    """What a 0 counts as if it proves to be rounded: less than any other probability, so that rows keep their order."""
    return max(float(proba.min(initial=ROUNDING, where=proba > 0)) / 2, np.finfo(float).tiny)


def _are_probabilities(scores: np.ndarray) -> bool:
    """Whether scores are plainly probabilities. A few lone logits may lie between 0 and 1 by chance."""
    if scores.min() < 0 or scores.max() > 1:
        return False
    if scores.shape[1] == 1:
        return len(scores) >= FEWEST_TELLING_ROWS
    return bool(np.median(abs(scores.sum(axis=1) - 1)) <= min(ROUNDING * scores.shape[1], 0.5))


def _logits(table: pd.DataFrame) -> np.ndarray:
    for _, column in table.items():
        refuse(column, np.isinf(column) if table.shape[1] == 1 else np.isposinf(column), "is not a finite logit")
    logits = np.ascontiguousarray(table)
    refuse(table.iloc[:, 0], np.isneginf(logits).all(axis=1), "is -inf, like every other logit of its row")
    if _are_probabilities(logits):
        sign = "all lie between 0 and 1" + ", and sum to 1" * (logits.shape[1] > 1)
        raise ValueError(
            f"The scores in {list(table.columns[:12])} {sign}, so they are probabilities and not logits. Use "
            "--probabilities or, for a calibrator that was fitted on logits, give the scores from before the softmax."
        )
    return np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits


def _probabilities(table: pd.DataFrame, kind: str) -> np.ndarray:
    for _, column in table.items():
        if (outside := ~column.between(0, 1)).any():
            refuse(column, outside, f"is not between 0 and 1.{_cause(table, kind)}".removesuffix("."))
    proba = np.array(table, order="C")
    if proba.shape[1] == 1:
        return np.hstack([1 - proba, proba])
    sums = pd.Series(proba.sum(axis=1).round(9), table.index, name=" + ".join(table.columns[:12]))
    tolerance = min(ROUNDING * proba.shape[1], MAX_SHORTFALL)
    if (abs(sums - 1) > tolerance + 1e-9).any() and (step := _rounding_step(proba)):
        # With many classes, most are rounded to 0. What the row lacks is theirs, and not the top class's.
        zeros, tolerance = proba == 0, max(tolerance, proba.shape[1] * step / 2)
        share = (1 - sums.to_numpy()) / np.maximum(zeros.sum(axis=1), 1)
        proba += zeros * share.clip(0, step / 2)[:, None]
    is_off = abs(sums - 1) > tolerance + 1e-9
    rows = ", ".join(map(str, sums.index[is_off][:10])) + ", ..." * int(is_off.sum() > 10)
    few = f"Mend or remove the rows that do not sum to 1, {is_off.sum():,} of {len(sums):,}: {rows}"
    cause = "Is a class's column missing?" if sums.median() < 1 else "Can a row have several classes?"
    refuse(sums, is_off, f"is not 1. {cause if is_off.mean() > 0.5 else few}")
    return proba / proba.sum(axis=1, keepdims=True)


def _rounding_step(proba: np.ndarray) -> float:
    """0.01 or 0.001 if every value is a multiple of it, and otherwise 0."""
    return next((10.0**-places for places in (2, 3) if np.allclose(proba, proba.round(places), 0, 1e-7)), 0.0)


def _cause(table: pd.DataFrame, kind: str) -> str:
    """Why scores that should be probabilities may lie outside 0 to 1."""
    percentages = "percentages, divide them by 100 or write them with a % sign."
    logits = "" if kind == "confidence" else " If they are logits, use --logits."
    if table.min().min() < 0 or table.max().max() > 100:
        return logits
    if table.shape[1] == 1:
        return f" If the scores are {percentages}{logits}"
    return f" The rows sum to 100: as these are {percentages}" if abs(table.sum(axis=1).median() - 100) < 10 else logits
