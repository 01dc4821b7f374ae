"""Read labels, domains and scores from a table of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ocdlib.core.outputs import Outputs
from ocdlib.reading.cells import refuse
from ocdlib.reading.dates import in_time_order
from ocdlib.reading.labels import match_classes, match_predictions, refuse_worse_than_chance
from ocdlib.reading.scores import floor_of, read_scores
from ocdlib.reading.tables import Source, read_table

MAX_DOMAINS = 500
NO_DOMAIN = "All rows"
BY_ROW = ("outputs", "proba", "labels", "groups", "models")


@dataclass(frozen=True)
class Predictions:
    """A table with only a prediction and its confidence is a task of two classes: wrong and right."""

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
    source: Source,
    label: str,
    domain: str | None,
    columns: Sequence[str],
    kind: str,
    classes: Sequence[str] = (),
    prediction: str | None = None,
    group: str | None = None,
    model: str | None = None,
) -> Predictions:
    """``columns`` has one for each class, or a single one: for the positive class, or for the ``prediction``."""
    if (kind == "confidence") != (prediction is not None):
        raise ValueError("--prediction and --confidence go together: the predicted class, and its probability.")
    if kind == "confidence" and (len(columns) != 1 or classes):
        raise ValueError("--confidence is one column, and needs no --classes.")
    named = [name for name in (label, domain, prediction, model) if name is not None]
    table = read_table(source, named, columns, texts=[] if group is None else [group])
    domains = pd.Series(NO_DOMAIN, table.index, "category") if domain is None else table[domain]
    names = list(domains.cat.categories)
    if len(names) > MAX_DOMAINS:
        raise ValueError(f"The column {domain!r} has {len(names):,} values; the limit is {MAX_DOMAINS} domains.")
    if times := in_time_order(names):
        domains = domains.cat.reorder_categories(times)
    if prediction is None:
        labels, matched = match_classes(table[label], columns, classes)
    else:
        labels, matched = match_predictions(table[label], table[prediction]), ["wrong", "right"]
    outputs, proba = read_scores(table[list(columns)], kind, _codes(domains))
    if kind == "logits":
        is_ruled_out = np.isneginf(outputs.logits[np.arange(len(labels)), labels])
        refuse(table[label], is_ruled_out, "is a class whose logit is -inf")
    else:
        outputs.floor = floor_of(proba)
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
    )


def _codes(column: pd.Series) -> np.ndarray:
    return column.cat.codes.to_numpy(np.int32)
