"""Accuracy, proper scoring rules and AUROC, and tables of all scores by domain and by class."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import roc_auc_score

from ocdlib.core.checks import as_array, as_domains
from ocdlib.metrics.forecasts import LabelledProbabilities, is_one_column
from ocdlib.stats import proportion_interval


def accuracy(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """The share of rows whose most probable class is the true one."""
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    return predictions.mean(predictions.top_label().outcome)


def nll(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """Mean negative log-likelihood in nats. A probability below 2.2e-16 counts as that, as in scikit-learn."""
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    return predictions.mean(predictions.log_losses())


def brier(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """The mean of (p - y)² for two classes, from 0 to 1. For more it is summed over the classes, from 0 to 2.

    Both are as in scikit-learn.
    """
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    return predictions.mean(predictions.squared_errors())


def auroc(y: ArrayLike, proba: ArrayLike, *, classes: Any = None, sample_weight: ArrayLike | None = None) -> float:
    """Area under the ROC curve of one class against the rest, averaged over the classes in ``y``.

    With two columns it is that of class 1. It is NaN when ``y`` holds a single class.
    """
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    present = np.flatnonzero(np.bincount(predictions.labels, predictions.weights))
    if len(present) < 2:
        return np.nan
    scored = present if predictions.proba.shape[1] > 2 else [1]
    labels, proba, weights = predictions.labels, predictions.proba, predictions.weights
    return float(np.mean([_area(labels == k, proba[:, k], weights) for k in scored]))


def _area(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> float:
    if weights is not None:
        return roc_auc_score(is_positive, scores, sample_weight=weights)
    # The share of pairs in the right order, with ties as halves. It is far faster, which tells with many classes.
    others, own = np.sort(scores[~is_positive]), np.sort(scores[is_positive])
    return np.mean(np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")) / (2 * len(others))


def scores(
    y: ArrayLike, proba: ArrayLike, n_bins: int = 10, binning: str = "width", *, sample_weight: ArrayLike | None = None
) -> dict[str, float]:
    """Accuracy, mean confidence, `ece`, NLL and Brier score, by name."""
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
    """The scores of each domain, then the rows ``(mean)``, where each domain counts once, and ``(worst)``.

    ``n`` is the number of rows that have any weight. With two classes, ``ece`` is `positive_class_ece`, as in an audit.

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

    ``count`` rows were given the class, with a mean ``confidence``. A share ``accuracy`` of them were right, with the
    95% interval ``low`` to ``high``. ``gap`` is the confidence minus the accuracy. These are NaN for a class that is
    never predicted. ``ece`` is that of the class's probability over all rows, and its mean is `classwise_ece`.

    Examples
    --------
    >>> proba = [[0.75, 0.25]] * 2 + [[0.25, 0.75]] * 2
    >>> class_table(["cat", "cat", "dog", "cat"], proba, classes=["cat", "dog"])[["count", "accuracy", "gap"]]
         count  accuracy   gap
    cat      2       1.0 -0.25
    dog      2       0.5  0.25
    """
    predictions = LabelledProbabilities(y, proba, classes, sample_weight)
    top, predicted, n_classes = predictions.top_label(), predictions.proba.argmax(axis=1), predictions.proba.shape[1]
    table = pd.DataFrame({"count": np.bincount(predicted, predictions.weights, n_classes)})
    count = table["count"].where(table["count"] > 0)
    hits = top.sums(predicted, top.outcome, n_classes)
    table["confidence"] = top.sums(predicted, top.probability, n_classes) / count
    table["accuracy"] = hits / count
    table["low"], table["high"] = np.where(count.isna(), np.nan, proportion_interval(hits, count.fillna(1)))
    table["gap"] = table["confidence"] - table["accuracy"]
    table["ece"] = [forecasts.error(n_bins) for forecasts in predictions.each_class()]
    return table if classes is None else table.set_axis(as_array(classes))
