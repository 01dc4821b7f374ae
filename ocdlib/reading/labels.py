"""Match a table's labels to its columns of scores."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ocdlib.reading.tables import plain, refuse

BINARY_WORDS = (["0", "1"], ["false", "true"], ["no", "yes"])
ADVICE = "Give the classes in the order of the scores with --classes A,B,... (for one score: NEGATIVE,POSITIVE)"


def match_classes(column: pd.Series, scores: Sequence[str], classes: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The labels as column numbers, and the class of each column, in the first reading that fits the most rows."""
    n_classes = max(len(scores), 2)
    if classes and not len(classes) == len(set(map(plain, classes))) == n_classes:
        raise ValueError(f"--classes must name {n_classes} different classes, in the order of the scores.")

    def match(reading: Sequence[str]) -> np.ndarray:
        positions = {plain(name): position for position, name in enumerate(reading)}
        known = positions if len(positions) == n_classes else {}
        return np.array([known.get(plain(name), -1) for name in column.cat.categories])[column.cat.codes]

    if classes:
        readings = [classes]
    elif len(scores) == 1:
        readings = [*_named_by(scores[0], list(column.cat.categories)), *BINARY_WORDS]
    else:
        readings = [scores, list(map(_ending, scores)), *_stems(scores), list(map(str, range(n_classes)))]
    best = max(readings, key=lambda reading: (match(reading) >= 0).sum())
    refuse(column, match(best) < 0, f"is none of {list(classes)}" if classes else f"matches no score column. {ADVICE}")
    return match(best), list(best)


def match_predictions(truth: pd.Series, prediction: pd.Series) -> np.ndarray:
    """1 where the prediction is the label, and 0 elsewhere."""
    true, predicted = (pd.Index(map(plain, column.cat.categories)) for column in (truth, prediction))
    if true.intersection(predicted).empty:
        raise ValueError(
            f"{truth.name!r} holds {list(true[:5])} and {prediction.name!r} holds {list(predicted[:5])}, so no "
            "prediction could be right. Write the classes in the same way in both."
        )
    return (true.get_indexer(predicted)[prediction.cat.codes] == truth.cat.codes.to_numpy()).astype(int)


def _ending(name: str) -> str:
    """The "cat" of p_cat, or the 1 of p1."""
    return re.findall(r"\d+|[^\W\d_]+", f"none {name}")[-1]


def _stems(names: Sequence[str]) -> list[list[str]]:
    """The names without the start that they share, as in proba_2+, and also without the end, as in cat_score."""
    words = [re.findall(r"[^\W_]+|.", name) for name in names]
    while all(words) and len({each[0] for each in words}) == 1:
        words = [each[1:] for each in words]
    without_start = list(map("".join, words))
    while all(words) and len({each[-1] for each in words}) == 1:
        words = [each[:-1] for each in words]
    return [without_start, list(map("".join, words))]


def _named_by(score: str, values: list[str]) -> list[list[str]]:
    """The reading of a lone column that is named after one of two classes, as p_benign is, if it is."""
    if _ending(score) == "0" and set(map(plain, values)) <= {"0", "1"}:
        raise ValueError(
            f"The lone column {score!r} may be the score of class 0, or a model's first output, for class 1. "
            "Say which: --classes 1,0 for class 0, or --classes 0,1 for class 1."
        )
    start = r"(p|pr|prob|proba|probability|logit|score)([\W_]+|(?=\d))"
    named = [value for value in values if re.fullmatch(rf"({start})?{re.escape(plain(value))}\)?", plain(score))]
    if len(values) != 2 or not named:
        return []
    positive = max(named, key=len)  # p_-1 is the score of -1, though it also ends in 1.
    return [[*(value for value in values if value != positive), positive]]
