"""Match a table's labels to its columns of scores."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata

from ocdlib.reading.cells import MISSING, normalize_cells, normalize_name, refuse

ADVICE = "Give the classes in the order of the scores with --classes A,B,... (for one score: NEGATIVE,POSITIVE)"
BINARY_WORDS = [
    pair.split() for pair in ("0 1", "false true", "no yes", "n y", "- +", "-1 1", "negative positive", "neg pos")
]
NO_LABEL = "is no label. Remove the rows without one"
PLACEHOLDERS = MISSING | {"none", "<na>", "unknown", "unlabeled", "unlabelled", "missing", "."}
PLACEHOLDER_NUMBERS = [-1, -9, -99, -100, -999, -9999, 99, 255, 999, 9999]
SCORE_WORD = r"(p|pr|prob|proba|probability|logit|score|pred|predicted|class)"
MAX_RANKED = 500_000  # Scores that are enough to tell whether a model beats chance.


def match_classes(column: pd.Series, scores: Sequence[str], classes: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The labels as column numbers, and the class of each column of ``scores``.

    Without ``classes``, the columns' names suggest candidates. The first of those that cover the most rows is taken.
    """
    n_classes = max(len(scores), 2)
    if classes and not len(classes) == len(set(map(normalize_name, classes))) == n_classes:
        raise ValueError(f"--classes must name {n_classes} different classes, in the order of the scores.")
    values = list(map(normalize_name, column.cat.categories))
    counts = column.value_counts(sort=False).to_numpy()

    def match(candidate: Sequence[str]) -> np.ndarray:
        positions = {normalize_name(name): position for position, name in enumerate(candidate)}
        return np.array([positions.get(value, -1) if len(positions) == n_classes else -1 for value in values])

    problem = f"matches no score column. {ADVICE}"
    if classes:
        candidates = [list(classes)]
        problem = f"is none of {list(classes)}"
    elif len(scores) == 1:
        candidates = _named_by(scores[0], list(column.cat.categories))
    else:
        named = [list(scores), list(map(_ending, scores)), *_stems(scores)]
        candidates = [*named, *(same for names in named for same in _synonyms(names)), list(map(str, range(n_classes)))]
    if len(scores) == 1:
        problem += f". {confidence_advice(scores[0])}"
    best = max(candidates, key=lambda candidate: counts[match(candidate) >= 0].sum())
    labels = match(best)[column.cat.codes]
    refuse(column, labels < 0, problem)
    return labels, list(best)


def confidence_advice(score: str, prediction: str = "COLUMN") -> str:
    return f"If {score!r} is the probability of the predicted class, say --prediction {prediction} --confidence {score}"


def rank_test(is_positive: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """The AUROC, and the z statistic of the Mann-Whitney test that it is 0.5."""
    if is_positive.all() or not is_positive.any() or not np.ptp(scores):
        return 0.5, 0.0
    ranks = rankdata(scores)
    auroc = 0.5 + (ranks[is_positive].mean() - ranks[~is_positive].mean()) / len(ranks)
    return auroc, np.corrcoef(is_positive, ranks)[0, 1] * np.sqrt(len(ranks) - 1)


def refuse_worse_than_chance(labels: np.ndarray, proba: np.ndarray, scores: Sequence[str], classes: list[str]) -> None:
    """Refuse a match under which a class scores significantly lower in its own rows than in the others."""
    rows = np.random.default_rng(0).permutation(len(labels))[: MAX_RANKED // len(classes)]
    for number, score in enumerate(scores, len(classes) - len(scores)):
        auroc, z = rank_test(labels[rows] == number, proba[rows, number])
        if z < norm.ppf(0.01 / len(scores)) and auroc < 0.48:
            raise ValueError(
                f"If {score!r} is the score of the class {classes[number]!r}, the model is worse than chance "
                f"(AUROC {auroc:.2f}). {ADVICE}. If it really is that bad, say --classes {','.join(classes)}."
            )


def match_predictions(truth: pd.Series, prediction: pd.Series) -> np.ndarray:
    """1 where the prediction is the label, and 0 elsewhere."""
    true, predicted = (pd.Index(map(normalize_name, column.cat.categories)) for column in (truth, prediction))
    if true.intersection(predicted).empty:
        raise ValueError(
            f"{truth.name!r} holds {list(true[:5])} and {prediction.name!r} holds {list(predicted[:5])}, so no "
            "prediction could be right. Write the classes in the same way in both."
        )
    # NA or -100 is a class only if the model predicts it, or numbers on both sides of it.
    numbers, answers = (pd.Series(pd.to_numeric(names, errors="coerce")) for names in (true, predicted))
    is_far_out = numbers.isin(PLACEHOLDER_NUMBERS) & ~numbers.between(answers.min(), answers.max() + 1)
    is_placeholder = (true.isin(PLACEHOLDERS) | is_far_out.to_numpy()) & ~true.isin(predicted)
    refuse(truth, is_placeholder[truth.cat.codes], NO_LABEL)
    return (true.get_indexer(predicted)[prediction.cat.codes] == truth.cat.codes.to_numpy()).astype(int)


def refuse_unlabelled(labels: pd.Series) -> None:
    """Refuse a label such as NA or ?, which marks a missing value."""
    refuse(labels, normalize_cells(labels).isna(), NO_LABEL)


def _ending(name: str) -> str:
    """The "cat" of p_cat, or the 1 of p1."""
    return re.findall(r"\d+|[^\W\d_]+", f"none {name}")[-1]


def _stems(names: Sequence[str]) -> list[list[str]]:
    """The names without any number of the words that they all start and end with, the shortest first.

    For .pred_class_1 that is 1, class_1 and so on, and for cat_score it is cat.
    """
    words = [re.findall(r"[^\W_]+?(?:(?<=[a-z])(?=[A-Z])|(?![^\W_]))|.", name) for name in names]  # Also probCat
    n_first = _n_shared(words)
    n_last = _n_shared([each[n_first:][::-1] for each in words])
    return [
        ["".join(each[start : len(each) - end]) for each in words]
        for start in range(n_first, -1, -1)
        for end in range(n_last, -1, -1)
    ]


def _n_shared(words: list[list[str]]) -> int:
    """How many words all the lists start with."""
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))))


def _synonyms(names: Sequence[str]) -> list[list[str]]:
    """For yes and no, also 1 and 0, true and false, and so on."""
    words = list(map(normalize_name, names))
    return next((pairs for pairs in (BINARY_WORDS, [pair[::-1] for pair in BINARY_WORDS]) if words in pairs), [])


def _named_by(score: str, values: list[str]) -> list[list[str]]:
    """The candidates for a lone column: for the class that it is named after, as p_benign is, or else for 1 or yes."""
    if _ending(score) == "0" and set(map(normalize_name, values)) <= {"0", "1"}:
        raise ValueError(
            f"The lone column {score!r} may be the score of class 0, or a model's first output, for class 1. "
            "Say which: --classes 1,0 for class 0, or --classes 0,1 for class 1."
        )

    def is_named(value: str) -> bool:
        before = rf"(\W?({SCORE_WORD}([\W_]+|(?=[\d+-])))+)?"
        after = rf"([\W_]+{SCORE_WORD}|\))?"
        words = re.sub("(?<=[a-z])(?=[A-Z])", "_", score)  # probNo
        return any(
            re.fullmatch(before + re.escape(normalize_name(value)) + after, normalize_name(name))
            for name in (score, words)
        )

    if len(values) == 2 and (named := list(filter(is_named, values))):
        positive = max(named, key=len)  # p_-1 is the score of -1, though it also ends in 1.
        return [[*(value for value in values if value != positive), positive]]
    is_negative = any(map(is_named, ["no", "false", "neg", "negative"]))
    return _synonyms(["1", "0"] if is_negative else ["0", "1"])
