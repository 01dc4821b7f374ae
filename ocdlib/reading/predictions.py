"""Read labels, domains and scores from a table of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ocdlib.reading.labels import match_classes, match_predictions
from ocdlib.reading.scores import look_like_probabilities, read_scores
from ocdlib.reading.tables import MAX_DOMAINS, Source, read_table, refuse

NO_DOMAIN = "All rows"


@dataclass(frozen=True)
class Predictions:
    """A table with only a prediction and its confidence is a task of two classes: wrong and right."""

    logits: np.ndarray
    proba: np.ndarray
    labels: np.ndarray
    domains: np.ndarray  # Positions in `domain_names`.
    domain_names: list[str]
    classes: list[str]
    kind: str  # logits, probabilities or confidence
    columns: list[str]
    domain_column: str | None
    zero: float  # What a probability of 0 counts as in `logits`.
    suspect: bool  # Whether scores that were called logits look like probabilities.

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in ("logits", "proba", "labels", "domains")})

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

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
) -> Predictions:
    """``columns`` has one for each class, or a single one: for the positive class, or for the ``prediction``."""
    if (kind == "confidence") != (prediction is not None):
        raise ValueError("--prediction and --confidence go together: the predicted class, and its probability.")
    if kind == "confidence" and (len(columns) != 1 or classes):
        raise ValueError("--confidence is one column, and needs no --classes.")
    table = read_table(source, [name for name in (label, domain, prediction) if name is not None], columns)
    domains, names = np.zeros(len(table), np.int8), [NO_DOMAIN]
    if domain is not None:
        domains, names = table[domain].cat.codes.to_numpy(), list(table[domain].cat.categories)
    if len(names) > MAX_DOMAINS:
        raise ValueError(f"The column {domain!r} has {len(names)} values; the limit is {MAX_DOMAINS} domains.")
    if prediction is None:
        labels, classes = match_classes(table[label], columns, classes)
    else:
        labels, classes = match_predictions(table[label], table[prediction]), ["wrong", "right"]
    logits, proba, zero = read_scores(table[list(columns)], kind)
    refuse(table[label], np.isneginf(logits[np.arange(len(labels)), labels]), "is a class whose logit is -inf")
    return Predictions(
        logits=logits,
        proba=proba,
        labels=labels,
        domains=domains,
        domain_names=names,
        classes=classes,
        kind=kind,
        columns=list(columns),
        domain_column=domain,
        zero=zero,
        suspect=kind == "logits" and look_like_probabilities(table[list(columns)]),
    )
