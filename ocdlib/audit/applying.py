"""Put a calibrator on a table of new predictions."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocdlib.audit.calibrator import ScoreCalibrator
from ocdlib.core.files import StrPath
from ocdlib.reading.cells import plain, refuse
from ocdlib.reading.copying import check_copy, copy_with_columns
from ocdlib.reading.scores import as_names, one_kind, read_scores
from ocdlib.reading.tables import Source, header, read_table

Columns = str | Sequence[str] | None


def apply(
    calibrator: Any,
    table: Source,
    output: StrPath | None = None,
    *,
    logits: Columns = None,
    probabilities: Columns = None,
) -> pd.DataFrame:
    """Add calibrated probabilities to a table, in the columns ``calibrated_p_CLASS`` or ``calibrated_confidence``.

    Every row and column is kept. A row with no scores stays without probabilities.

    Parameters
    ----------
    calibrator
        That of an `Audit`, which knows its columns. Or any fitted calibrator that reads logits alone, such as
        `ocdlib.FewLabelCalibrator`.
    table : DataFrame or path
    output
        For a file: where to write its copy, in the same format.
    logits, probabilities
        The columns of scores, in the order of the classes, for a calibrator that does not come from an audit.

    Returns
    -------
    DataFrame
        For a DataFrame, its copy with the new columns. For a file, the new columns alone, by row number.
    """
    if output is not None:
        if isinstance(table, pd.DataFrame):
            raise ValueError("output is for copying a file. For a DataFrame, save the one that apply returns.")
        check_copy(Path(table), Path(output))
    kind, columns = _columns(calibrator, logits, probabilities)
    classes = list(calibrator.classes_)
    names = ["calibrated_confidence"] if kind == "confidence" else [f"calibrated_p_{name}" for name in classes]
    names, present = names[-len(columns) :], set(map(plain, header(table, columns)))
    if taken := [name for name in names if plain(name) in present]:
        raise ValueError(f"The table already has a column named {taken[0]!r}. Rename it, or use the original table.")

    domain = calibrator.domain_column_ if getattr(calibrator, "needs_domains", False) else None
    if domain is not None and plain(domain) not in present:
        raise ValueError(
            f"The calibrator treats the domains differently, but the table has no column named {domain!r}. "
            "Add it. For a new domain, any name will do."
        )
    rows = read_table(table, [] if domain is None else [domain], columns, gaps=True)
    scored = rows[columns].notna().any(axis=1).to_numpy()
    if not scored.any():
        raise ValueError(f"No row has a score in {columns}.")
    for name in columns:
        refuse(rows[name], scored & rows[name].isna(), "is empty, though its row has other scores")

    values = np.full((len(rows), len(names)), np.nan)
    values[scored] = _calibrated(calibrator, rows[scored], columns, kind, domain).reshape(-1, len(names))
    added = pd.DataFrame(values, rows.index, names, copy=False)
    if isinstance(table, pd.DataFrame):
        return pd.concat([table, added.set_axis(table.index)], axis=1)
    if output is not None:
        copy_with_columns(Path(table), Path(output), added, list(rows), rows.attrs["decimal"])
    return added


def _columns(calibrator: Any, logits: Columns, probabilities: Columns) -> tuple[str, list[str]]:
    if isinstance(calibrator, ScoreCalibrator):
        if logits is not None or probabilities is not None:
            raise ValueError(f"This calibrator knows its columns, {calibrator.columns_}. Do not name them.")
        return calibrator.kind_, calibrator.columns_
    if logits is None and probabilities is None:
        raise ValueError(f"A {type(calibrator).__name__} knows no columns. Name them with --logits or --probabilities.")
    kind, columns = one_kind(logits=logits, probabilities=probabilities)
    if max(len(as_names(columns)), 2) != len(calibrator.classes_):
        raise ValueError(f"The calibrator has {len(calibrator.classes_)} classes. Name a column of scores for each.")
    return kind, as_names(columns)


def _calibrated(calibrator: Any, rows: pd.DataFrame, columns: list[str], kind: str, domain: str | None) -> np.ndarray:
    if not isinstance(calibrator, ScoreCalibrator):
        return calibrator.predict_proba(read_scores(rows[columns], kind)[0])[:, -len(columns) :]
    if domain is None:
        return calibrator.calibrated(rows[columns], np.zeros(len(rows), int))
    numbers = calibrator.domain_numbers(rows[domain])
    if (new := numbers < 0).any():
        which = sorted(rows[domain][new].dropna().unique())[:10] or "their domain is empty"
        treatment = "are left as they were" if calibrator.new_method_ == "none" else "get the method for new domains"
        warnings.warn(f"The rows of new domains, {new.sum():,} in all, {treatment}: {which}.", stacklevel=3)
    return calibrator.calibrated(rows[columns], numbers)
