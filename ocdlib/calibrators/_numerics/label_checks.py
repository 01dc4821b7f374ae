"""Refuse labelled rows that plainly do not fit their scores: permuted classes, and samples that are not random.

Both are rank tests, so they do not depend on the scale of the scores. Both are strict, since a false alarm stops a fit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import log
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtrc, log_softmax, ndtri
from scipy.stats import rankdata

from ocdlib.core.logits import MASKED, softmax

PERMUTED_LEVEL = 1e-3  # A bound on how often a model at chance is taken for a permuted one.
MISRANKED_RATIO = 2 / 3  # The other order must cut 1 - AUROC to this share. Of two classes, the AUROC is under 0.4.
FEWEST_CONFUSIONS = 3
MAX_RANKED = 200_000  # Scores, unless that leaves under `ROWS_PER_CLASS`.
ROWS_PER_CLASS = 20
NOT_RANDOM_LEVEL = 1e-6
LOPSIDED_LEVEL = 1e-3  # Where the labels, too, look like those of a sorted file.
LEAST_AUROC_GAP = 0.1  # From 0.5. Thousands of rows would also show a difference that does no harm.

_IS_SKIPPED = ContextVar("is_skipped", default=False)


@contextmanager
def skip_label_checks() -> Iterator[None]:
    """Within this context, no ``fit`` refuses labels for being permuted, or for being no random sample.

    It is for a model that really does mix up whole classes in some domain. `ocdlib.evaluate` fits within it.

    Examples
    --------
    >>> import ocdlib
    >>> with skip_label_checks():
    ...     few = ocdlib.FewLabelCalibrator().fit([[2, 0], [0, 2]] * 50, [1, 0] * 50)
    """
    token = _IS_SKIPPED.set(True)
    try:
        yield
    finally:
        _IS_SKIPPED.reset(token)


def order_of_columns(logits: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """For each class its column, if another order than the given one fits ``labels`` far better, beyond chance."""
    if len(suspects := _confused_classes(logits, labels)) < 2:
        return None
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(labels, suspects)))
    rows = rows[: max(MAX_RANKED // len(suspects), ROWS_PER_CLASS * len(suspects))]
    log_proba = log_softmax(logits[np.ix_(rows, suspects)].astype(float).clip(MASKED), axis=1)
    better = _better_order(log_proba, np.searchsorted(suspects, labels[rows]))
    if better is None:
        return None
    order = np.arange(logits.shape[1])
    order[suspects] = suspects[better]
    return order


def refuse_permuted_classes(logits: np.ndarray, labels: np.ndarray, classes: Any = None, name: str = "y") -> None:
    """Refuse ``labels`` that another `order_of_columns` fits far better."""
    if _IS_SKIPPED.get() or (order := order_of_columns(logits, labels)) is None:
        return
    names = list(range(len(order))) if classes is None else np.asarray(classes).tolist()
    moved = [f"the class {names[k]!r} fits column {column}" for k, column in enumerate(order) if column != k]
    raise ValueError(
        f"The classes of {name} are not in the order of the model's columns: {', '.join(moved[:6])}. Code the labels "
        f"as they were in training, or take the columns in the order {np.array2string(order, separator=', ')}. "
        "If the model really is that wrong, fit within `with ocdlib.calibrators.skip_label_checks():`."
    )


def refuse_biased_sample(labelled: np.ndarray, labels: np.ndarray, unlabelled: np.ndarray) -> None:
    """Refuse ``labelled`` logits that are plainly no random sample of the rows that the ``unlabelled`` ones are of.

    It is a Mann-Whitney test on the probability of each class and on the confidence, with Bonferroni's correction.
    """
    if _IS_SKIPPED.get():
        return
    n_labelled, n_others = len(labelled), len(unlabelled)
    proba = softmax(np.concatenate([labelled, unlabelled]))
    ranks = np.column_stack([rankdata(column) for column in (*proba.T, proba.max(axis=1))])  # One by one spares memory.
    auroc_gap = abs(ranks[:n_labelled].mean(axis=0) - ranks[n_labelled:].mean(axis=0)).max() / len(ranks)
    standard_error = np.sqrt((len(ranks) + 1) / (12 * n_labelled * n_others))  # Ties only make the true one smaller.

    level = LOPSIDED_LEVEL if _is_lopsided(labels, proba[n_labelled:].mean(axis=0)) else NOT_RANDOM_LEVEL
    if auroc_gap > max(LEAST_AUROC_GAP, -ndtri(level / 2 / ranks.shape[1]) * standard_error):
        raise ValueError(
            "The labelled rows are no random sample of the domain: the model's scores tell them from the unlabelled "
            f"rows (AUROC {0.5 + auroc_gap:.2f}), as they do the first rows of a sorted file. Label rows that are "
            "drawn at random or, if you drew them with known odds, pass the inverse of those as sample_weight."
        )


def _is_lopsided(labels: np.ndarray, expected_shares: np.ndarray) -> bool:
    """Whether a class is far more common among the ``labels`` than expected, by a binomial test."""
    counts = np.bincount(labels, minlength=len(expected_shares))
    return bool(bdtrc(counts - 1, len(labels), expected_shares).min() < NOT_RANDOM_LEVEL)


def _confused_classes(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The classes whose rows are more often predicted as one other class than as their own, and those others.

    A class without rows is left out, since nothing shows where it belongs.
    """
    n_classes = logits.shape[1]
    predicted = logits.argmax(axis=1)
    is_right = predicted == labels
    hits = np.bincount(labels, is_right, n_classes)
    if (2 * hits >= np.bincount(labels, minlength=n_classes)).all():  # Most models end here, at little cost.
        return labels[:0]
    pairs, counts = np.unique(labels[~is_right] * n_classes + predicted[~is_right], return_counts=True)
    confused = pairs[(counts > hits[pairs // n_classes]) & (counts >= FEWEST_CONFUSIONS)]
    return np.intersect1d(np.concatenate(np.divmod(confused, n_classes)), labels)


def _better_order(scores: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """For each class the column that ranks its rows highest, if that order is plainly better than the given one."""
    n_rows, n_classes = scores.shape
    counts = np.bincount(labels, minlength=n_classes)
    ranks = (rankdata(scores, axis=0) - (n_rows + 1) / 2) / n_rows
    rank_sums = np.zeros((n_classes, n_classes))
    np.add.at(rank_sums, labels, ranks)
    auroc = 0.5 + rank_sums / np.maximum(counts * (1 - counts / n_rows), 1e-12)[:, None]  # Of each class and column.

    # The small bonus keeps a class in its place where nothing speaks for another.
    classes, order = linear_sum_assignment(auroc + 1e-9 * np.eye(n_classes), maximize=True)
    is_moved = (order != classes) & (counts > 0)
    misranked = (1 - auroc[classes, order])[is_moved].sum()
    if misranked >= MISRANKED_RATIO * (1 - auroc.diagonal())[is_moved].sum():
        return None

    # A permutation test of the gain in rank sums (Hoeffding 1951), with a union bound over the orders to choose from.
    gains = ranks[:, order] - ranks
    gains -= (gains @ counts / n_rows)[:, None]
    variance = (gains**2 @ counts).sum() / (n_rows - 1)
    gain = max(gains[np.arange(n_rows), labels].sum(), 0)
    log_orders = (order != classes).sum() * log(n_classes)
    return order if gain**2 > 2 * variance * (log_orders - log(PERMUTED_LEVEL)) else None
