"""Calibration errors and other scores of predicted probabilities.

Truth comes first, as in scikit-learn. ``y`` holds column numbers, or class names when ``classes`` gives the order
of the columns. Every score is a fraction, never a percentage.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import roc_auc_score

from ocdlib.checks import as_domains, as_labels, as_probabilities, check_choice, check_count
from ocdlib.stats import proportion_interval

__all__ = [
    "accuracy",
    "auroc",
    "brier",
    "density_ece",
    "domain_table",
    "ece",
    "nll",
    "positive_class_ece",
    "reliability",
    "scores",
]

DENSITY_CELLS = 1000


def ece(
    y: ArrayLike, proba: ArrayLike, n_bins: int = 10, *, binning: str = "width", norm: str = "l1", classes: Any = None
) -> float:
    """Expected calibration error of the top label: the gap between confidence and accuracy, averaged over bins.

    Binned ECE is biased upwards on few rows: compare values only at similar sample sizes.

    Parameters
    ----------
    y : array of shape (n,)
    proba : array of shape (n, K)
    n_bins
        Bins are (low, high], and the first also holds 0.
    binning
        ``"width"`` for equal widths, or ``"mass"`` for equal counts. Equal confidences share a bin.
    norm
        ``"l1"`` for the mean gap, or ``"rms"`` for its root mean square.
    classes
        The class of each column, when ``y`` holds names.

    Examples
    --------
    >>> round(ece([0, 1], [[0.96, 0.04], [1.0, 0.0]]), 2)
    0.48
    """
    return _binned_error(*_top_label(y, proba, classes), n_bins, binning, norm)


def positive_class_ece(
    y: ArrayLike, proba: ArrayLike, n_bins: int = 10, *, binning: str = "width", norm: str = "l1", classes: Any = None
) -> float:
    """Expected calibration error of a binary classifier's probability for class 1. The options are those of `ece`.

    ``proba`` has shape (n,). ``classes`` is ``[negative, positive]``.

    Examples
    --------
    >>> positive_class_ece([1, 1], [0.25, 0.75])
    0.5
    """
    return _binned_error(*_positive_class(y, proba, classes), n_bins, binning, norm)


def density_ece(y: ArrayLike, proba: ArrayLike, *, classes: Any = None) -> float:
    """The positive-class calibration error without bins (Posocco and Bonnefoy 2021). ``proba`` has shape (n,).

    Kernel densities of all scores (f) and of the positives (f1, a share p) give the local error p f1(s) / f(s) - s,
    whose size is averaged under f. The kernel is Gaussian, mirrored at 0 and 1, with Silverman's bandwidth.
    """
    outcome, score = _positive_class(y, proba, classes)
    cells = np.minimum((score * DENSITY_CELLS).astype(int), DENSITY_CELLS - 1)
    bandwidth = max(1.06 * score.std() * len(score) ** -0.2 * DENSITY_CELLS, 0.1)
    density, positives = (
        gaussian_filter1d(np.bincount(cells, weights, DENSITY_CELLS) / len(score), bandwidth, mode="reflect")
        for weights in (None, outcome)
    )
    return float(abs(positives - density * (np.arange(DENSITY_CELLS) + 0.5) / DENSITY_CELLS).sum())


def reliability(
    y: ArrayLike, proba: ArrayLike, n_bins: int = 10, *, binning: str = "width", classes: Any = None
) -> pd.DataFrame:
    """The points of a reliability diagram of the top label, one row for each bin that is not empty.

    The columns are ``count``, ``confidence``, ``accuracy``, and the 95% Clopper-Pearson interval of the accuracy,
    ``low`` and ``high``.

    Examples
    --------
    >>> reliability([0] * 5, [[0.9, 0.1]] * 5).round(3)
       count  confidence  accuracy    low  high
    0      5         0.9       1.0  0.478   1.0
    """
    count, confidence, hits = _bin_sums(*_top_label(y, proba, classes), n_bins, binning)
    low, high = proportion_interval(hits, count)
    return pd.DataFrame(
        {"count": count, "confidence": confidence / count, "accuracy": hits / count, "low": low, "high": high}
    )


def accuracy(y: ArrayLike, proba: ArrayLike, *, classes: Any = None) -> float:
    """The share of rows whose most probable class is the true one."""
    return float(_top_label(y, proba, classes)[0].mean())


def nll(y: ArrayLike, proba: ArrayLike, *, classes: Any = None) -> float:
    """Mean negative log-likelihood in nats. A probability below 2.2e-16 counts as that, as in scikit-learn."""
    labels, proba = _checked(y, proba, classes)
    return float(-np.log(np.maximum(_picked(proba, labels), np.finfo(float).eps)).mean())


def brier(y: ArrayLike, proba: ArrayLike, *, classes: Any = None) -> float:
    """Mean squared distance to the true class's one-hot vector: from 0 to 2, also for two classes."""
    labels, proba = _checked(y, proba, classes)
    return float((np.einsum("nk,nk->n", proba, proba, dtype=float) - 2 * _picked(proba, labels) + 1).mean())


def auroc(y: ArrayLike, proba: ArrayLike, *, classes: Any = None) -> float:
    """Area under the ROC curve of one class against the rest, averaged over the classes in ``y``.

    With two columns it is that of class 1. It is NaN when ``y`` holds a single class.
    """
    labels, proba = _checked(y, proba, classes)
    present = np.unique(labels)
    if len(present) < 2:
        return np.nan
    return float(np.mean([roc_auc_score(labels == k, proba[:, k]) for k in (present if proba.shape[1] > 2 else [1])]))


def domain_table(
    y: ArrayLike, proba: ArrayLike, domains: ArrayLike, n_bins: int = 10, *, classes: Any = None
) -> pd.DataFrame:
    """The scores of each domain, then the rows ``(mean)``, where each domain counts once, and ``(worst)``.

    Examples
    --------
    >>> domain_table([0, 1, 0, 0], [[0.8, 0.2]] * 4, ["a", "a", "b", "b"])[["accuracy", "ece"]].round(2)
             accuracy   ece
    a            0.50  0.30
    b            1.00  0.20
    (mean)       0.75  0.25
    (worst)      0.50  0.30
    """
    labels, proba = _checked(y, proba, classes)
    groups = pd.Series(labels).groupby(as_domains(domains, len(labels))).indices
    table = pd.DataFrame.from_dict(
        {
            domain: {
                "n": len(rows),
                **scores(labels[rows], proba[rows], n_bins),
                "auroc": auroc(labels[rows], proba[rows]),
            }
            for domain, rows in groups.items()
        },
        orient="index",
    )
    values = table.drop(columns="n")
    worst = values.max().mask(values.columns.isin(["accuracy", "auroc"]), values.min()).drop("confidence")
    return pd.concat([table, pd.DataFrame({"(mean)": values.mean(), "(worst)": worst}).T]).astype({"n": "Int64"})


def scores(y: ArrayLike, proba: ArrayLike, n_bins: int = 10, binning: str = "width") -> dict[str, float]:
    """Accuracy, mean confidence, top-label ECE, NLL and Brier score, by name."""
    correct, confidence = _top_label(y, proba, None)
    return {
        "accuracy": float(correct.mean()),
        "confidence": float(confidence.mean()),
        "ece": _binned_error(correct, confidence, n_bins, binning, "l1"),
        "nll": nll(y, proba),
        "brier": brier(y, proba),
    }


def _checked(y: ArrayLike, proba: ArrayLike, classes: Any) -> tuple[np.ndarray, np.ndarray]:
    proba = as_probabilities(proba)
    return as_labels(y, proba.shape, classes), proba


def _picked(proba: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """One probability of each row, in float64."""
    return proba[np.arange(len(proba)), columns].astype(np.float64, copy=False)


def _top_label(y: ArrayLike, proba: ArrayLike, classes: Any) -> tuple[np.ndarray, np.ndarray]:
    labels, proba = _checked(y, proba, classes)
    top = proba.argmax(axis=1)
    return top == labels, _picked(proba, top)


def _positive_class(y: ArrayLike, proba: ArrayLike, classes: Any) -> tuple[np.ndarray, np.ndarray]:
    score = as_probabilities(proba, ndim=1)
    return as_labels(y, (len(score), 2), classes), score


def _bin_sums(
    outcome: np.ndarray, score: np.ndarray, n_bins: int, binning: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, the sum of scores and the sum of outcomes of each bin that is not empty."""
    check_count(n_bins, "n_bins")
    check_choice(binning, "binning", ["width", "mass"])
    edges = np.arange(1, n_bins) / n_bins
    if binning == "mass":
        edges = np.sort(score)[(np.arange(1, n_bins) * len(score) - 1) // n_bins]
    bins = np.searchsorted(edges, score)
    count = np.bincount(bins)
    used = count > 0
    return count[used], np.bincount(bins, score)[used], np.bincount(bins, outcome)[used]


def _binned_error(outcome: np.ndarray, score: np.ndarray, n_bins: int, binning: str, norm: str) -> float:
    check_choice(norm, "norm", ["l1", "rms"])
    count, scores, outcomes = _bin_sums(outcome, score, n_bins, binning)
    power = 1 if norm == "l1" else 2
    return float(np.average(abs((scores - outcomes) / count) ** power, weights=count) ** (1 / power))
