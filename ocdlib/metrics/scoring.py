"""Accuracy, proper scoring rules and AUROC, and tables of all scores by domain and by class."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ocdlib.core.checks import as_array, as_domains
from ocdlib.metrics.forecasts import LabelledProbabilities, is_one_column
from ocdlib.stats import proportion_interval


def accuracy(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """The share of rows whose most probable class is the true one.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. One column is that of class 1.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    accuracy : float
        From 0 to 1.
    """
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    return predictions.mean(predictions.top_label().outcome)


def nll(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """Mean negative log-likelihood, or log loss. A probability below 2.2e-16 counts as that, as in scikit-learn.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. One column is that of class 1.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    nll : float
        In nats.
    """
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    return predictions.mean(predictions.log_losses())


def brier(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """The Brier score: the mean squared error of the probabilities, as in scikit-learn.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. One column is that of class 1.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    brier : float
        For two classes the mean of (p - y)², from 0 to 1. For more it is summed over the classes, from 0 to 2.
    """
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    return predictions.mean(predictions.squared_errors())


def auroc(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """Area under the ROC curve: of class 1 if there are two, or else the mean of each class in ``y`` against the rest.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. One column is that of class 1.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    auroc : float
        From 0 to 1, or NaN if ``y`` holds a single class.
    """
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    present = np.flatnonzero(np.bincount(predictions.labels, predictions.weights))
    if len(present) < 2:
        return np.nan
    scored = present if predictions.proba.shape[1] > 2 else [1]
    labels, proba, weights = predictions.labels, predictions.proba, predictions.weights
    return float(np.mean([_binary_auroc(labels == k, proba[:, k], weights) for k in scored]))


def _binary_auroc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> float:
    if weights is not None:
        from sklearn.metrics import roc_auc_score  # It is slow to import.

        return roc_auc_score(is_positive, scores, sample_weight=weights)
    # The Mann-Whitney statistic, with ties as halves. It is far faster, which tells with many classes.
    negatives, positives = np.sort(scores[~is_positive]), np.sort(scores[is_positive])
    ranks = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return np.mean(ranks) / (2 * len(negatives))


def scores(
    y: ArrayLike, proba: ArrayLike, n_bins: int = 10, binning: str = "width", *, sample_weight: ArrayLike | None = None
) -> dict[str, float]:
    """The usual scores at once.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes, as column numbers.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. One column is that of class 1.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    binning : {"width", "mass"}, default="width"
        Bins of equal width, or of equal counts. Equal probabilities share a bin.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    scores : dict of str to float
        ``"accuracy"``, the mean ``"confidence"``, ``"ece"``, ``"nll"`` and ``"brier"``.
    """
    predictions = LabelledProbabilities(y, proba, sample_weight=sample_weight)
    top = predictions.top_label()
    return {
        "accuracy": predictions.mean(top.outcome),
        "confidence": predictions.mean(top.probability),
        "ece": (predictions.each_class()[1] if is_one_column(proba) else top).error(n_bins, binning),
        "nll": predictions.mean(predictions.log_losses()),
        "brier": predictions.mean(predictions.squared_errors()),
    }


def domain_table(
    y: ArrayLike,
    proba: ArrayLike,
    domains: ArrayLike,
    n_bins: int = 10,
    *,
    classes: Any = None,
    sample_weight: ArrayLike | None = None,
) -> pd.DataFrame:
    """The scores of each domain, their mean and their worst.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. One column is that of class 1.
    domains : array-like of shape (n_samples,)
        Each row's domain.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    table : DataFrame
        A row for each domain, then ``(mean)``, in which each domain counts once, and ``(worst)``. The columns are
        ``n``, the number of rows that have any weight, those of `scores`, and ``auroc``. With two classes, ``ece`` is
        `positive_class_ece`, as in an audit.

    Examples
    --------
    >>> domain_table([0, 1, 0, 0], [[0.8, 0.2]] * 4, ["a", "a", "b", "b"])[["accuracy", "ece"]].round(2)
             accuracy   ece
    a            0.50  0.30
    b            1.00  0.20
    (mean)       0.75  0.25
    (worst)      0.50  0.30
    """
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    domains = as_domains(domains, len(predictions.labels))
    counted = np.arange(len(domains)) if predictions.weights is None else np.flatnonzero(predictions.weights)
    by_domain = {}
    for domain, rows in pd.Series(counted).groupby(domains[counted]):
        labels, part = predictions.labels[rows], predictions.proba[rows]
        part = part[:, 1] if part.shape[1] == 2 else part
        weights = None if predictions.weights is None else predictions.weights[rows]
        by_domain[domain] = {
            "n": len(rows),
            **scores(labels, part, n_bins, sample_weight=weights),
            "auroc": auroc(labels, part, sample_weight=weights),
        }
    table = pd.DataFrame.from_dict(by_domain, orient="index")
    values = table.drop(columns="n")
    worst = values.max().mask(values.columns.isin(["accuracy", "auroc"]), values.min()).drop("confidence")
    return pd.concat([table, pd.DataFrame({"(mean)": values.mean(), "(worst)": worst}).T]).astype({"n": "Int64"})


def class_table(
    y: ArrayLike, proba: ArrayLike, n_bins: int = 10, *, classes: Any = None, sample_weight: ArrayLike | None = None
) -> pd.DataFrame:
    """For each class, how far the model can be trusted when it predicts that class.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true classes: column numbers, or with ``classes`` names.
    proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. One column is that of class 1.
    n_bins : int, default=10
        The number of bins. Each is (low, high], and the first also holds 0.
    classes : array-like of shape (n_classes,), default=None
        The class of each column, if ``y`` holds names.
    sample_weight : array-like of shape (n_samples,), default=None
        How many rows each row counts as.

    Returns
    -------
    table : DataFrame
        A row for each class. ``count`` rows were given the class, with a mean ``confidence``. A share ``accuracy`` of
        them were right, with the 95% interval ``low`` to ``high``. ``gap`` is the confidence minus the accuracy. These
        are NaN for a class that is never predicted. ``ece`` is that of the class's probability over all rows, and its
        mean is `classwise_ece`.

    Examples
    --------
    >>> proba = [[0.75, 0.25]] * 2 + [[0.25, 0.75]] * 2
    >>> class_table(["cat", "cat", "dog", "cat"], proba, classes=["cat", "dog"])[["count", "accuracy", "gap"]]
         count  accuracy   gap
    cat      2       1.0 -0.25
    dog      2       0.5  0.25
    """
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    top = predictions.top_label()
    predicted = predictions.proba.argmax(axis=1)
    n_classes = predictions.proba.shape[1]
    table = pd.DataFrame({"count": np.bincount(predicted, predictions.weights, n_classes)})
    count = table["count"].where(table["count"] > 0)
    hits = top.sums(predicted, top.outcome, n_classes)
    table["confidence"] = top.sums(predicted, top.probability, n_classes) / count
    table["accuracy"] = hits / count
    table["low"], table["high"] = np.where(count.isna(), np.nan, proportion_interval(hits, count.fillna(1)))
    table["gap"] = table["confidence"] - table["accuracy"]
    table["ece"] = [forecasts.error(n_bins) for forecasts in predictions.each_class()]
    return table if classes is None else table.set_axis(as_array(classes))
