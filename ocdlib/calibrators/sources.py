"""Fit copies of any scikit-learn classifier on some rows of its source domains, and score them on others."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, has_fit_parameter

from ocdlib.calibrators.neighbours import Neighbours
from ocdlib.calibrators.softening import LABEL_NOISE, Scored
from ocdlib.calibrators.solver import centre
from ocdlib.core.checks import as_column, as_domains, as_logits, as_weights

ENOUGH_ROWS = 2000  # To fit a temperature on. Further held-out rows are not scored.
LOWEST_LOGIT = -1e6


@dataclass(frozen=True)
class Sources:
    """The arguments of a fit. ``labels`` and ``domains`` are numbers. ``rows`` are those with weight, shuffled."""

    X: Any
    y: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    weights: np.ndarray | None
    rows: np.ndarray

    @classmethod
    def checked(cls, X: Any, y: Any, domains: Any, sample_weight: Any, rng: np.random.RandomState) -> "Sources":
        if y is None:
            raise ValueError("CrossDomainCalibrator requires y to be passed, but the target y is None.")
        X, y = indexable(X, y)
        y = column_or_1d(y, warn=True)
        check_classification_targets(as_column(y, "y", len(y)))
        names = np.zeros(len(y)) if domains is None else as_domains(domains, len(y))
        weights = None if sample_weight is None else as_weights(sample_weight, len(y))
        rows = rng.permutation(len(y) if weights is None else np.flatnonzero(weights))
        return cls(X, y, pd.factorize(y, sort=True)[0], pd.factorize(names)[0], weights, rows)

    def among(self, rows: np.ndarray) -> np.ndarray:
        is_listed = np.zeros(len(self.y), bool)
        is_listed[rows] = True
        return self.rows[is_listed[self.rows]]

    def scorable(self, rows: np.ndarray, train: np.ndarray) -> np.ndarray:
        """Enough of ``rows`` to score a model of ``train``. No temperature helps a class that it never saw."""
        known = np.flatnonzero(np.bincount(self.labels[train]))
        return rows[np.isin(self.labels[rows], known)][:ENOUGH_ROWS] if len(known) > 1 else rows[:0]

    def fit(self, estimator: Any, rows: np.ndarray) -> Any:
        rows = np.sort(rows)
        weights = None if self.weights is None else self.weights[rows]
        return fitted_copy(estimator, _safe_indexing(self.X, rows), self.y[rows], weights)

    def neighbours(self, model: Any, rows: np.ndarray, at_most: int) -> Neighbours:
        """A reference set from ``rows``. Under the cap, rare classes give all their rows and the rest equally many."""
        place_in_class = pd.Series(rows).groupby(self.labels[rows]).cumcount()
        rows = rows[np.argsort(place_in_class.to_numpy(), kind="stable")[:at_most]]
        features, _ = _features(model, _safe_indexing(self.X, rows))
        return Neighbours().fit(features, np.searchsorted(model.classes_, self.y[rows]))

    def score(self, model: Any, neighbours: Neighbours, rows: np.ndarray) -> Scored:
        logits, features = read_model(model, _safe_indexing(self.X, rows))
        own, other = neighbours.distances(features, logits.argmax(axis=1))
        weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
        return Scored(logits, own, other, np.searchsorted(model.classes_, self.y[rows]), weights)


def last_step(estimator: Any) -> Any:
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def fitted_copy(estimator: Any, X: Any, y: np.ndarray, weights: np.ndarray | None) -> Any:
    return clone(estimator).fit(X, y, **({} if weights is None else dict.fromkeys(_weight_names(estimator), weights)))


def _weight_names(estimator: Any) -> list[str]:
    """The arguments of ``fit`` through which weights reach each step that takes them."""
    if isinstance(estimator, Pipeline):
        return [f"{step_name}__{name}" for step_name, step in estimator.steps for name in _weight_names(step)]
    return ["sample_weight"] if has_fit_parameter(estimator, "sample_weight") else []


def _features(model: Any, X: Any) -> tuple[Any, Any]:
    """The input of a fitted model's last step, and that step."""
    if type(model) is not Pipeline:  # A subclass may hold steps that resample and cannot transform.
        return X, model
    for _, step in model.steps[:-1]:
        X = X if step in (None, "passthrough") else step.transform(X)
    return _features(model[-1], X)


def read_model(model: Any, X: Any) -> tuple[np.ndarray, Any]:
    """A fitted model's logits, in which each row's largest is 0, and the features that it took them from."""
    features, classifier = _features(model, X)
    n_classes = len(classifier.classes_)
    if hasattr(classifier, "decision_function"):
        scores = np.asarray(classifier.decision_function(features), float)
    else:
        scores = np.log(np.asarray(classifier.predict_proba(features), float) + LABEL_NOISE / n_classes)
    logits = as_logits(scores, "The classifier's output")
    if logits.shape[1] != n_classes:
        raise ValueError(f"The classifier gives {logits.shape[1]} scores a row, but has {n_classes} classes.")
    return np.maximum(centre(logits), LOWEST_LOGIT), features
