"""Read labels, domains and scores from a table of predictions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ocdlib.core.checks import FEWEST_TELLING_ROWS, as_array
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs
from ocdlib.reading.cells import as_text, describe_rows, in_time_order, normalize_name, refuse
from ocdlib.reading.formats import TableFile, open_file
from ocdlib.reading.labels import (
    confidence_advice,
    match_classes,
    match_predictions,
    rank_test,
    refuse_worse_than_chance,
)
from ocdlib.reading.tables import Source, describe_missing, read_other_columns, read_table, without_empty_rows

MAX_DOMAINS = 500
NO_DOMAIN = "All rows"
BY_ROW = ("outputs", "proba", "labels", "groups", "models", "row_numbers")
ROUNDING = 0.005  # Each probability may have been rounded to two decimals.
MAX_SHORTFALL = 0.1  # A row that is further from 1 must show by its few decimals that rounding is the cause.
TIME_WORDS = r"year|yr|yyyy|month|week|day|date|time|period|quarter|season|decade|jahr|année|año|年"
PLACE_WORDS = r"hosp|site|clinic|cent(er|re)|unit|ward|practice|facility|code|id$"
SIGNIFICANT_Z = 3
CHANCE_AUROC = 0.55  # Scores below it hardly rank the classes.


@dataclass(frozen=True)
class Predictions:
    """A table's labels, domains and scores. With only a confidence, the two classes are wrong and right."""

    outputs: Outputs  # With `domains`. A probability of 0 is a logit of -inf, until a calibrator floors it.
    proba: np.ndarray
    labels: np.ndarray
    domain_names: list[str]
    domains_are_times: bool  # Whether the names are dates or periods. They are then in their order of time.
    classes: list[str]
    kind: str  # logits, probabilities or confidence
    columns: list[str]
    domain_column: str | None
    groups: np.ndarray | None  # Rows of one patient, or of another group, have one number.
    models: np.ndarray | None  # Positions in `model_names`.
    model_names: list[str]
    percent_columns: Sequence[str] = ()  # Those that are written as in 22.99%.
    row_numbers: pd.Index | None = None  # The index of the table that was read.

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> Self:
        arrays = {name: getattr(self, name) for name in BY_ROW}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    @property
    def logits(self) -> np.ndarray:
        return self.outputs.logits

    @property
    def domains(self) -> np.ndarray:
        """Positions in `domain_names`."""
        return self.outputs.require("domains")

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def is_risk(self) -> bool:
        """Whether the scores are the probability of an event, and not the confidence of a prediction."""
        return self.is_binary and self.kind != "confidence"

    def judged(self, proba: np.ndarray) -> np.ndarray:
        """What the ECE is measured on: with two classes, the second's probability alone."""
        return proba[:, 1] if self.is_binary else proba


def read_predictions(
    source: Source | TableFile,
    label: str,
    domain: str | None,
    columns: Sequence[str],
    kind: str,
    classes: Sequence[str] = (),
    prediction: str | None = None,
    group: str | None = None,
    model: str | None = None,
) -> Predictions:
    """Read and check a table of predictions.

    Parameters
    ----------
    source : path or DataFrame
    label : str
        The column of true classes.
    domain : str or None
        The column of domains. With None, all rows are one domain.
    columns : sequence of str
        The scores: one for each class, or a single one, for the positive class or for the ``prediction``.
    kind : {"logits", "probabilities", "confidence"}
    classes : sequence of str, default=()
        The labels in the order of ``columns``. By default they are matched to the columns' names.
    prediction, group, model : str, default=None
        The columns of the predicted class, of the patient or other group, and of the model's name.

    Returns
    -------
    predictions : Predictions
    """
    if (kind == "confidence") != (prediction is not None):
        raise ValueError("--prediction and --confidence go together: the predicted class, and its probability.")
    if kind == "confidence" and (len(columns) != 1 or classes):
        raise ValueError("--confidence is one column, and needs no --classes.")
    named = [name for name in (label, domain, prediction, model) if name is not None]
    texts = [] if group is None else [group]
    table = without_empty_rows(read_table(source, named, columns, texts=texts, allow_missing=True))
    if missing := describe_missing(table):
        raise ValueError(f"{missing}\n{_describe_out_of_range(table[list(columns)], kind)}".strip())
    domains = pd.Series(NO_DOMAIN, table.index, "category") if domain is None else table[domain]
    names = list(domains.cat.categories)
    if len(names) > MAX_DOMAINS:
        raise ValueError(f"The column {domain!r} has {len(names):,} values; the limit is {MAX_DOMAINS} domains.")
    if times := None if _are_codes(names, domain or "") else in_time_order(names):
        domains = domains.cat.reorder_categories(times)
    if prediction is None:
        labels, matched = match_classes(table[label], columns, classes)
    else:
        labels = match_predictions(table[label], table[prediction])
        matched = ["wrong", "right"]
    outputs, proba = read_scores(table[list(columns)], kind, _codes(domains))
    if kind != "logits" or np.isneginf(outputs.logits[np.arange(len(labels)), labels]).any():
        outputs.floor = probability_floor(proba)
    if prediction is None and len(columns) == 1:
        risks = pd.Series(proba[:, 1], table.index, name=columns[0])
        _refuse_confidence(source, label, labels == 1, risks, matched, are_classes_given=bool(classes))
    if prediction is None and not classes:
        refuse_worse_than_chance(labels, proba, columns, matched)
    return Predictions(
        outputs=outputs,
        proba=proba,
        labels=labels,
        domain_names=times or names,
        domains_are_times=bool(times),
        classes=matched,
        kind=kind,
        columns=list(columns),
        domain_column=domain,
        groups=None if group is None else _codes(table[group].str.strip().str.casefold().astype("category")),
        models=None if model is None else _codes(table[model]),
        model_names=[] if model is None else list(table[model].cat.categories),
        percent_columns=table.attrs["percent"],
        row_numbers=table.index,
    )


def _are_codes(names: list[str], column: str) -> bool:
    """Whether domains are bare numbers with no sign of being times, as the hospitals 1987, 2001 and 2014.

    A sign is the name of the column or, if that names no place, a run of years or months without a gap.
    """
    if not all(re.fullmatch(r"\d+(\.0)?", name) for name in names) or re.search(TIME_WORDS, column, re.IGNORECASE):
        return False
    steps = set(np.diff(sorted(map(float, names))))
    return bool(re.search(PLACE_WORDS, column, re.IGNORECASE)) or not steps <= {1, 89}  # From 202012 to 202101.


def _refuse_confidence(
    source: Source | TableFile,
    label: str,
    events: np.ndarray,
    risks: pd.Series,
    classes: list[str],
    are_classes_given: bool,
) -> None:
    """Refuse a lone score that is the predicted class's probability, and not the positive class's.

    That is never under 0.5, and expects too many events. But so may the risks of a high-risk cohort. It is told from
    those by not ranking the events, or by another column that holds the predicted class.
    """
    if risks.min() < 0.5 or len(risks) < FEWEST_TELLING_ROWS or risks.nunique() < 5:
        return
    if re.search("correct|right", label, re.IGNORECASE):  # A confidence is the probability of just that event.
        return
    if risks.sum() - events.sum() <= SIGNIFICANT_Z * np.sqrt((risks * (1 - risks)).sum()):
        return
    score = str(risks.name)
    if prediction := _find_prediction(source, label, events, risks, classes[0]):
        raise ValueError(
            f"The probability in {score!r} is never under 0.5, and where {prediction!r} is {classes[0]!r}, the class "
            f"{classes[1]!r} grows rarer as it rises. {confidence_advice(score, prediction)}. If not, give a column "
            "of scores for each class."
        )
    auroc, _ = rank_test(events, risks.to_numpy())
    if auroc < CHANCE_AUROC and not are_classes_given:
        raise ValueError(
            f"The probability in {score!r} is never under 0.5, and does not rise with the class {classes[1]!r} (AUROC "
            f"{auroc:.2f}). {confidence_advice(score)}. If it is that of one class, say --classes OTHER,THAT."
        )


def _find_prediction(
    source: Source | TableFile, label: str, events: np.ndarray, risks: pd.Series, negative: str
) -> str | None:
    """A column that acts as the predicted class, if the table has one.

    Where it names the ``negative`` class, events grow rarer as the score rises. And with those scores turned into
    1 - score, all of them rank the events better.
    """
    used = [label, str(risks.name)]
    if not isinstance(source, pd.DataFrame | TableFile):
        source = open_file(Path(source), used, others=True)
    others = read_other_columns(source, used, first=lambda name: "pred" in name.lower()).reindex(risks.index)
    scores = risks.to_numpy()
    z_to_beat = max(rank_test(events, scores)[1], SIGNIFICANT_Z)
    found = {}
    for _, cells in others.items():
        column = as_text(cells)
        if column.nunique() != 2:
            continue
        spellings = [name for name in column.unique() if normalize_name(name) == normalize_name(negative)]
        rows = column.isin(spellings).to_numpy()
        _, z = rank_test(events, np.where(rows, 1 - scores, scores))
        if z > z_to_beat and rank_test(events[rows], scores[rows])[1] < -1:
            found[str(column.name)] = z
    return max(found, key=found.__getitem__, default=None)


def _codes(column: pd.Series) -> np.ndarray:
    return column.cat.codes.to_numpy(np.int32)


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
        outputs = Outputs(_logits(table), domains)
        if floor:
            outputs.floor = floor
        return outputs, softmax(outputs.logits)
    proba = _probabilities(table, kind)
    return Outputs.from_probabilities(proba, floor, domains=domains), proba


def probability_floor(proba: np.ndarray) -> float:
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
        sign = "all lie between 0 and 1" if logits.shape[1] == 1 else "all lie between 0 and 1, and sum to 1"
        raise ValueError(
            f"The scores in {list(table.columns[:12])} {sign}, so they are probabilities and not logits. Use "
            "--probabilities or, for a calibrator that was fitted on logits, give the scores from before the softmax."
        )
    return np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits


def _probabilities(table: pd.DataFrame, kind: str) -> np.ndarray:
    if problem := _describe_out_of_range(table, kind):
        raise ValueError(problem)
    proba = np.array(table, order="C")
    if proba.shape[1] == 1:
        return np.hstack([1 - proba, proba])
    sums = pd.Series(proba.sum(axis=1).round(9), table.index, name=" + ".join(table.columns[:12]))
    tolerance = min(ROUNDING * proba.shape[1], MAX_SHORTFALL)
    if (abs(sums - 1) > tolerance + 1e-9).any() and (step := _rounding_step(proba)):
        # With many classes, most are rounded to 0. What the row lacks is theirs, and not the top class's.
        zeros = proba == 0
        tolerance = max(tolerance, proba.shape[1] * step / 2)
        share = (1 - sums.to_numpy()) / np.maximum(zeros.sum(axis=1), 1)
        proba += zeros * share.clip(0, step / 2)[:, None]
    is_off = abs(sums - 1) > tolerance + 1e-9
    if (sums[is_off] < 1).mean() > 0.5:
        problem = (
            "is under 1, so some probability lies outside these columns. If a language model gave it to other tokens, "
            "divide each row by its sum, or give the logarithms as --logits. If it is a further class's, name that too"
        )
    else:
        problem = "is not 1. Mend or remove such rows. If a row can have several classes, give one column at a time"
    refuse(sums, is_off, problem)
    return proba / proba.sum(axis=1, keepdims=True)


def _rounding_step(proba: np.ndarray) -> float:
    """0.01 or 0.001 if every value is a multiple of it, and otherwise 0."""
    return next((10.0**-places for places in (2, 3) if np.allclose(proba, proba.round(places), 0, 1e-7)), 0.0)


def _describe_out_of_range(table: pd.DataFrame, kind: str) -> str:
    """A message on probabilities that lie outside 0 to 1, with the likely cause, or an empty string."""
    outside = (table < 0) | (table > 1)
    if kind == "logits" or not outside.any(axis=None):
        return ""
    causes = []
    may_be_percent = table.min(axis=None) >= 0 and table.max(axis=None) <= 100
    sums_to_100 = may_be_percent and table.shape[1] > 1 and abs(table.sum(axis=1).median() - 100) < 10
    if sums_to_100:
        causes.append("The rows sum to 100: as these are percentages, divide them by 100 or write them with a % sign")
    elif may_be_percent:
        causes.append("If the scores are percentages, divide them by 100 or write them with a % sign")
    if kind == "confidence" and table.max(axis=None) <= 0:
        causes.append("If the scores are log-probabilities, take their exponential")
    elif kind != "confidence" and not sums_to_100:
        causes.append("If they are logits or log-likelihoods, use --logits")
    name = outside.any().idxmax()
    return describe_rows(table[name], outside[name], ". ".join(["is not between 0 and 1", *causes]))
