"""Read labels, domains and scores from a file of predictions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocdlib.calibrators.solver import softmax
from ocdlib.files import StrPath
from ocdlib.tables import MAX_DOMAINS, plain, read_table, refuse

MAX_SCORES = 20_000_000
ROUNDING = 0.005  # Each probability may have been rounded to two decimals. The rows are then scaled to sum to 1.
BINARY_WORDS = (["false", "true"], ["no", "yes"])


@dataclass(frozen=True)
class Predictions:
    logits: np.ndarray
    proba: np.ndarray
    labels: np.ndarray
    domains: np.ndarray  # positions in `domain_names`
    domain_names: list[str]
    reading: str  # Which label each score column was taken to stand for.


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
    labels, classes = _labels(table[label], scores, classes)
    reading = ", ".join(f"{score} for {name}" for score, name in zip(scores, classes[-len(scores) :], strict=True))
    logits, proba = (_from_logits if are_logits else _from_probabilities)(table[list(scores)])
    refuse(table[label], np.isneginf(logits[np.arange(len(labels)), labels]), "is a class whose logit is -inf")
    return Predictions(logits, proba, labels, domains.codes.to_numpy(), list(domains.categories), reading)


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


def _labels(column: pd.Series, scores: Sequence[str], classes: Sequence[str]) -> tuple[np.ndarray, Sequence[str]]:
    """The labels as column numbers, and the class of each column, in the first reading that fits the most rows."""
    n_classes = max(len(scores), 2)
    if classes and not len(classes) == len(set(map(_label_key, classes))) == n_classes:
        raise ValueError(f"--classes must name {n_classes} different classes, in the order of the scores.")
    numbers = [str(number) for number in range(n_classes)]
    endings = [re.findall(r"\d+|[^\W\d_]+", f"0 {name}")[-1] for name in scores]  # The "cat" of p_cat, or the 1 of p1.
    readings = [classes] if classes else [numbers, *BINARY_WORDS] if len(scores) == 1 else [scores, endings, numbers]

    def match(reading: Sequence[str]) -> np.ndarray:
        positions = {_label_key(name): position for position, name in enumerate(reading)}
        known = positions if len(positions) == n_classes else {}
        return np.array([known.get(_label_key(name), -1) for name in column.cat.categories])[column.cat.codes]

    best = max(readings, key=lambda reading: (match(reading) >= 0).sum())
    advice = "Give the classes in the order of the scores with --classes A,B,... (for one score: NEGATIVE,POSITIVE)"
    refuse(column, match(best) < 0, f"is none of {list(classes)}" if classes else f"matches no score column. {advice}")
    return match(best), best


def _label_key(label: str) -> str:
    """Spreadsheets write the class 1 as 1.0 or 1,00."""
    whole, _, decimals = plain(label).replace(",", ".").partition(".")
    return whole if whole.lstrip("-").isdigit() and not decimals.strip("0") else plain(label)
