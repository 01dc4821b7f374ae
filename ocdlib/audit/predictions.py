"""Read labels, domains and scores from a file of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocdlib.calibrators.solver import softmax
from ocdlib.files import StrPath
from ocdlib.tables import MAX_DOMAINS, plain, read_table, refuse

MAX_SCORES = 20_000_000
ROUNDING = 0.005  # Each probability may have been rounded to two decimals.
BINARY_WORDS = (["false", "true"], ["no", "yes"])


@dataclass(frozen=True)
class Predictions:
    logits: np.ndarray
    proba: np.ndarray
    labels: np.ndarray
    domains: np.ndarray  # positions in `domain_names`
    domain_names: list[str]


def read_predictions(
    path: StrPath, label: str, domain: str, scores: Sequence[str], are_logits: bool, classes: Sequence[str] = ()
) -> Predictions:
    """``scores`` names a column for each class, or a single one for the positive class of a binary task."""
    table = read_table(path, [label, domain], scores)
    if len(table) * len(scores) > MAX_SCORES:
        raise ValueError(f"{path} has more than the limit of {MAX_SCORES:,} scores. Use a random sample of its rows.")
    domains = table[domain].cat
    if len(domains.categories) > MAX_DOMAINS:
        raise ValueError(
            f"The column {domain!r} has {len(domains.categories)} values; the limit is {MAX_DOMAINS} domains."
        )
    labels = _labels(table[label], scores, classes)
    logits, proba = (_from_logits if are_logits else _from_probabilities)(table[list(scores)])
    refuse(table[label], np.isneginf(logits[np.arange(len(labels)), labels]), "is a class whose logit is -inf")
    return Predictions(logits, proba, labels, domains.codes.to_numpy(), list(domains.categories))


def _from_logits(scores: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    for _, column in scores.items():
        refuse(column, np.isinf(column) if scores.shape[1] == 1 else np.isposinf(column), "is not a finite logit")
    refuse(scores.iloc[:, 0], np.isneginf(scores).all(axis=1), "is -inf, like every other logit of its row")
    logits = scores.to_numpy()
    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    return logits, softmax(logits)


def _from_probabilities(scores: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    for _, column in scores.items():
        refuse(column, ~column.between(0, 1), "is not between 0 and 1. If these are logits, use --logits")
    proba = scores.to_numpy()
    if proba.shape[1] == 1:
        proba = np.hstack([1 - proba, proba])
    sums = pd.Series(proba.sum(axis=1).round(9), scores.index, name=" + ".join(scores.columns[:12]))
    refuse(sums, abs(sums - 1) > min(ROUNDING * proba.shape[1], 0.1) + 1e-9, "is not 1. Is a class's column missing?")
    proba = proba / sums.to_numpy()[:, None]
    # A probability of 0 has been rounded down, and no temperature could raise it. It counts as half the smallest other.
    return np.log(np.maximum(proba, min(proba[proba > 0].min(), ROUNDING) / 2)), proba


def _labels(column: pd.Series, scores: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Match labels to ``classes`` if given; else to the score columns' names, to 0, 1, ..., or to no and yes."""
    n_classes = max(len(scores), 2)
    if classes and not len(classes) == len(set(map(_label_key, classes))) == n_classes:
        raise ValueError(f"--classes must name {n_classes} different classes, in the order of the scores.")
    readings: list[Sequence[str]] = [[str(number) for number in range(n_classes)]]
    readings = [classes] if classes else [*readings, *BINARY_WORDS] if len(scores) == 1 else [scores, *readings]
    found = pd.Index(column.cat.categories.map(_label_key))
    matches = [pd.Index([_label_key(name) for name in reading]).get_indexer(found) for reading in readings]
    labels = max((match[column.cat.codes] for match in matches), key=lambda labels: (labels >= 0).sum())
    hint = (
        f"is none of {list(classes)}"
        if classes
        else (
            "matches no score column. Give the classes in the order of the scores with --classes A,B,... "
            "(for a single score: NEGATIVE,POSITIVE)"
        )
    )
    refuse(column, labels < 0, hint)
    return labels


def _label_key(label: str) -> str:
    """Spreadsheets write the class 1 as 1.0 or 1,00."""
    whole, _, decimals = plain(label).replace(",", ".").partition(".")
    return whole if whole.lstrip("-").isdigit() and not decimals.strip("0") else plain(label)
