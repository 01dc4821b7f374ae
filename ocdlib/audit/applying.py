"""Put a calibrator on a table of new predictions."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import MetaEstimatorMixin

from ocdlib.audit.calibrator import NEW, ScoreCalibrator, scored_rows
from ocdlib.core.files import StrPath
from ocdlib.reading.cells import normalize_name
from ocdlib.reading.formats import open_file
from ocdlib.reading.labels import match_classes
from ocdlib.reading.predictions import as_frame, as_names, one_kind, read_scores
from ocdlib.reading.storage import check_copy
from ocdlib.reading.tables import Source, column_names, read_table

Columns = str | Sequence[str] | None


def apply(
    calibrator: Any,
    table: Source,
    output: StrPath | None = None,
    *,
    logits: Columns = None,
    probabilities: Columns = None,
    settle: bool = False,
) -> pd.DataFrame:
    """Add calibrated probabilities to a table, in the columns ``calibrated_p_CLASS`` or ``calibrated_confidence``.

    Every row and column is kept. A row with no scores stays without probabilities.

    Parameters
    ----------
    calibrator : ScoreCalibrator or fitted calibrator
        That of an `Audit`, which knows its columns. Or any fitted calibrator that reads logits alone, such as
        `ocdlib.FewLabelCalibrator`.
    table : DataFrame or path
        A row for each prediction. It needs no labels.
    output : path, default=None
        For a file: where to write its copy, in the same format.
    logits, probabilities : str or list of str, default=None
        The columns of scores, for a calibrator that does not come from an audit. They are matched to its classes by
        name, or else by order.
    settle : bool, default=False
        Whether first to call the calibrator's ``settle`` on the table, all of which must be of one new domain. That
        changes the calibrator, whose ``accuracy_`` then estimates the accuracy there.

    Returns
    -------
    calibrated : DataFrame
        For a DataFrame, its copy with the new columns. For a file, the new columns alone, by row number; its
        ``attrs["n_calibrated"]`` counts the rows whose domain has a calibrator.
    """
    table = as_frame(table)
    if output is not None:
        if isinstance(table, pd.DataFrame):
            raise ValueError("output is for copying a file. For a DataFrame, save the one that apply returns.")
        check_copy(Path(table), Path(output))
    if settle and not hasattr(calibrator, "settle"):
        raise ValueError(f"A {type(calibrator).__name__} cannot settle. An audit's or an AutoCalibrator can.")
    kind, columns, positions = _columns(calibrator, logits, probabilities)
    classes = [calibrator.classes_[position] for position in positions[-len(columns) :]]
    names = ["calibrated_confidence"] if kind == "confidence" else [f"calibrated_p_{name}" for name in classes]

    audited_domain = getattr(calibrator, "domain_column_", None)
    wanted = columns if audited_domain is None else [*columns, audited_domain]
    source = table if isinstance(table, pd.DataFrame) else open_file(Path(table), wanted)
    present = set(map(normalize_name, column_names(source, columns)))
    if taken := [name for name in names if normalize_name(name) in present]:
        raise ValueError(f"The table already has a column named {taken[0]!r}. Rename it, or use the original table.")
    domain = _domain_column(calibrator, present, settle or getattr(calibrator, "is_settled_", False))
    rows = read_table(source, [] if domain is None else [domain], columns, allow_missing=True)
    scored = scored_rows(rows[columns])
    if not scored.any():
        raise ValueError(f"No row has a score in {columns}.")

    if isinstance(calibrator, ScoreCalibrator):
        numbers = _number_domains(calibrator, None if domain is None else rows[domain], scored, settle)
        if settle:
            calibrator.settle(rows[columns])
        values = calibrator.calibrated(rows[columns], numbers).reshape(-1, len(names))
        is_calibrated = scored & calibrator.changes(numbers)
    else:
        outputs, _ = read_scores(rows.loc[scored, columns], kind)
        if getattr(calibrator, "floor_", 0):  # One that was saved before it had a floor gets that of a table.
            outputs.floor = 0.0  # The calibrator then clips to its own.
        outputs.logits = outputs.logits[:, np.argsort(positions)]
        if settle:
            calibrator.settle(outputs)
        values = np.full((len(rows), len(names)), np.nan)
        values[scored] = calibrator.predict_proba(outputs)[:, positions[-len(columns) :]]
        is_calibrated = scored

    added = pd.DataFrame(values, rows.index, names, copy=False)
    if isinstance(source, pd.DataFrame):
        return pd.concat([source, added.set_axis(source.index)], axis=1)
    if output is not None:
        source.copy(Path(output), added, rows.attrs["decimal"])
    added.attrs["n_calibrated"] = int(is_calibrated.sum())
    return added


def _columns(calibrator: Any, logits: Columns, probabilities: Columns) -> tuple[str, list[str], np.ndarray]:
    """The kind of the scores, their columns, and each one's position among the classes. One column implies a first."""
    classes = list(map(str, calibrator.classes_))
    if isinstance(calibrator, ScoreCalibrator):
        if logits is not None or probabilities is not None:
            raise ValueError(f"This calibrator knows its columns, {calibrator.columns_}. Do not name them.")
        return calibrator.kind_, calibrator.columns_, np.arange(len(classes))
    if isinstance(calibrator, MetaEstimatorMixin):
        raise ValueError(f"A {type(calibrator).__name__} takes features, not scores. Call its predict_proba.")
    if logits is None and probabilities is None:
        raise ValueError(f"A {type(calibrator).__name__} knows no columns. Name them with --logits or --probabilities.")
    kind, given = one_kind(logits=logits, probabilities=probabilities)
    if max(len(columns := as_names(given)), 2) != len(classes):
        raise ValueError(f"The calibrator has {len(classes)} classes. Name a column of scores for each.")
    with suppress(ValueError):  # Columns that are not named after the classes are in their order.
        return kind, columns, np.argsort(match_classes(pd.Series(classes, dtype="category"), columns, [])[0])
    for column, name in zip(columns, classes[-len(columns) :], strict=True):
        if normalize_name(column) != normalize_name(name) and normalize_name(column) in map(normalize_name, classes):
            raise ValueError(
                f"The column {column!r} stands in the place of the class {name!r}. The order is {classes}."
            )
    return kind, columns, np.arange(len(classes))


def _domain_column(calibrator: Any, present: set[str], is_settled: bool) -> str | None:
    """The column to read, if the calibrator treats the domains differently. A settled one can do without."""
    if is_settled:
        column = getattr(calibrator, "domain_column_", None)
        return column if column is not None and normalize_name(column) in present else None
    if not getattr(calibrator, "needs_domains", False):
        return None
    if normalize_name(column := calibrator.domain_column_) in present:
        return column
    if len(calibrator.domains_) > 1:
        raise ValueError(
            f"The calibrator treats the domains differently, but the table has no column named {column!r}. "
            "Add it. For a new domain, any name will do."
        )
    warnings.warn(f"With no column named {column!r}, all rows count as {calibrator.domains_[0]!r}.", stacklevel=3)
    return None


def _number_domains(
    calibrator: ScoreCalibrator, domains: pd.Series | None, scored: np.ndarray, settle: bool
) -> np.ndarray:
    """Each row's position among the audited domains, or `NEW`. New domains get a warning, unless they are settled."""
    is_settled = settle or calibrator.is_settled_
    if domains is None:
        return np.full(len(scored), NEW if is_settled else 0)
    numbers = calibrator.domain_numbers(domains)
    if settle and (domains.map(normalize_name).nunique() > 1 or (numbers != NEW).any()):
        raise ValueError(f"To settle, the column {domains.name!r} must name one domain, which the audit never saw.")
    new = domains[scored & (numbers == NEW)]
    if len(new) and not is_settled:
        which = sorted(new.dropna().unique())[:10] or "their domain is empty"
        treatment = "are left as they were" if calibrator.new_method_ == "none" else "get the method for new domains"
        warnings.warn(f"The rows of new domains, {len(new):,} in all, {treatment}: {which}.", stacklevel=3)
    return numbers
