"""Fit copies of a classifier on some rows of its source domains, and score them on others."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import entropy
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ocdlib.calibrators._classifiers.near_duplicates import find_groups
from ocdlib.calibrators._classifiers.neighbours import Neighbours
from ocdlib.calibrators._classifiers.routing import fit_clone, parts, unfitted_copy
from ocdlib.calibrators._classifiers.softening import LABEL_NOISE, Scored
from ocdlib.calibrators._classifiers.wrapped import RESPONSES, features_of, opened, scoring_part
from ocdlib.core.checks import as_column, as_domains, as_logits, as_weights, refuse_several_labels
from ocdlib.core.logits import centre

ENOUGH_ROWS = 2000  # To fit a temperature on. Further held-out rows are scored only if their class is rare.
ENOUGH_OF_A_CLASS = 50
LOWEST_LOGIT = -1e6


class Copy(NamedTuple):
    """A classifier fitted on some rows, the numbers of the classes that it saw, and its reference set."""

    model: Any
    classes: np.ndarray
    neighbours: Neighbours


@dataclass(frozen=True)
class Sources:
    """The arguments of a fit, with numbers for labels, domains and groups. ``rows`` have weight, and are shuffled.

    The classifier is fitted with ``weights``. In the calibration, a row stands for ``counts`` rows.
    """

    X: Any
    y: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    groups: np.ndarray | None
    weights: np.ndarray | None
    counts: np.ndarray
    rows: np.ndarray

    @classmethod
    def checked(
        cls, X: Any, y: Any, domains: Any, groups: Any, sample_weight: Any, rng: np.random.RandomState
    ) -> "Sources":
        if y is None:
            raise ValueError("CrossDomainCalibrator requires y to be passed, but the target y is None.")
        refuse_several_labels(y)
        X, y = indexable(X, y)
        y = column_or_1d(y, warn=True)
        check_classification_targets(as_column(y, "y", len(y)))
        labels = pd.factorize(y, sort=True)[0]
        names = np.zeros(len(y)) if domains is None else as_domains(domains, len(y))
        groups = None if groups is None else pd.factorize(as_column(groups, "groups", len(y)))[0]
        weights = None if sample_weight is None else as_weights(sample_weight, len(y))
        counts = np.ones(len(y)) if weights is None else _without_balancing(weights, labels)
        rows = rng.permutation(len(y) if weights is None else np.flatnonzero(weights))
        return cls(X, y, labels, pd.factorize(names)[0], groups, weights, counts, rows)

    def grouped(self, model: Any) -> "Sources":
        """With ``groups``. If none were given, rows that nearly repeat are a group, and any other row is its own."""
        if self.groups is not None:
            return self
        return replace(self, groups=find_groups(model, self.X, self.labels, self.rows))

    def leaders(self) -> np.ndarray:
        """For each row, one row of its group, the same for all of them."""
        assert self.groups is not None
        first = np.zeros(len(self.y), int)
        first[self.groups[self.rows[::-1]]] = self.rows[::-1]
        return first[self.groups]

    def among(self, rows: np.ndarray) -> np.ndarray:
        """The rows of the groups whose leader is one of ``rows``. So no split parts a group."""
        is_listed = np.zeros(len(self.y), bool)
        is_listed[rows] = True
        return self.rows[is_listed[self.leaders()[self.rows]]]

    def scorable(self, rows: np.ndarray, train: np.ndarray) -> np.ndarray:
        """Those ``rows`` that can test a model of ``train``: it saw their class, and no row of their group."""
        assert self.groups is not None
        known = np.flatnonzero(np.bincount(self.labels[train]))
        is_fair = np.isin(self.labels[rows], known) & ~np.isin(self.groups[rows], self.groups[train])
        return rows[is_fair] if len(known) > 1 else rows[:0]

    def fit(self, estimator: Any, train: np.ndarray, max_reference: int) -> Copy:
        rows, classes = np.sort(train), np.unique(self.labels[train])
        X, metadata = _safe_indexing(self.X, rows), {"sample_weight": self.weights, "groups": self.groups}
        given = {name: values[rows] for name, values in metadata.items() if values is not None}
        try:
            model = fit_clone(estimator, X, self.y[rows], **given)
        except ValueError:
            if classes[-1] < len(classes):
                raise
            # A class is missing, and some classifiers, such as XGBoost's, take only labels that count 0, 1, 2...
            model = fit_clone(estimator, X, np.searchsorted(classes, self.labels[rows]), **given)
        return Copy(model, classes, self.neighbours(model, train, max_reference, classes))

    def neighbours(self, model: Any, rows: np.ndarray, at_most: int, classes: np.ndarray) -> Neighbours:
        """A reference set from ``rows``. Under the cap, rare classes give all their rows and the rest equally many."""
        rows = rows[np.argsort(self._place_in_class(rows), kind="stable")[:at_most]]
        features = features_of(*opened(model, _safe_indexing(self.X, rows)))
        return Neighbours().fit(features, np.searchsorted(classes, self.labels[rows]))

    def score(self, copy: Copy, rows: np.ndarray, response: str) -> Scored:
        """Enough of ``rows``. A rare class gives more than its share of them, and each of those counts for less."""
        labels, is_taken = self.labels[rows], np.arange(len(rows)) < ENOUGH_ROWS
        sizes = np.bincount(labels)
        is_rare = sizes < 0.1 * len(rows) / len(copy.classes)
        is_taken |= is_rare[labels] & (self._place_in_class(rows) < ENOUGH_OF_A_CLASS)
        due, taken = sizes * min(1, ENOUGH_ROWS / len(rows)), np.bincount(labels, is_taken).clip(min=1)
        rows, labels = rows[is_taken], labels[is_taken]
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Found unknown categories")
                logits, features = read_model(copy.model, _safe_indexing(self.X, rows), response)
        except (ValueError, IndexError, KeyError) as error:
            raise ValueError(
                f"A copy of the classifier cannot score the rows that were held out from its fit: {error}\n"
                "If only those rows have some category, let the classifier accept categories that it has not seen, "
                "with a parameter such as handle_unknown or min_categories."
            ) from error
        own, other = copy.neighbours.distances(features, logits.argmax(axis=1), np.float32)
        weights = self.counts[rows] * np.where(is_rare, due / taken, 1)[labels]
        return Scored(logits, own, other, np.searchsorted(copy.classes, labels), weights)

    def _place_in_class(self, rows: np.ndarray) -> np.ndarray:
        return pd.Series(rows).groupby(self.labels[rows]).cumcount().to_numpy()


def fold_template(model: Any) -> Any:
    """What each fold fits: a fitted model's best parameters, with encoders that accept a category of held-out rows."""
    template = unfitted_copy(scoring_part(model))
    for part in parts(template):
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="ignore")
        if isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return template


def _without_balancing(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Weights that even out the classes say what an error costs, and not how common a class is. That part is undone."""
    is_used = weights > 0
    sizes, totals = np.bincount(labels, is_used), np.bincount(labels, weights)
    means = np.where(sizes > 0, totals / sizes.clip(min=1), 1)
    by_class = np.allclose(weights[is_used], means[labels[is_used]])
    is_even = np.allclose(totals[sizes > 0], totals.max(), rtol=0.01, atol=0)
    balances = (by_class or is_even) and entropy(totals) > entropy(sizes) + 1e-3
    return weights / means[labels] if balances else weights


def read_model(model: Any, X: Any, response: str | None) -> tuple[np.ndarray, Any]:
    """A fitted model's logits, in which each row's largest is 0, and the features that it took them from.

    They come from the method ``response``. With None, only plain pipelines are opened, and any method serves.
    """
    classifier, X = opened(model, X) if response else _piped(model, X)
    name = next(name for name in (response, *RESPONSES) if name and hasattr(classifier, name))
    scores = np.asarray(getattr(classifier, name)(X), float)
    if name == "predict_proba":
        scores = np.log(scores + LABEL_NOISE / len(classifier.classes_))
    logits = np.maximum(centre(as_logits(scores, "The classifier's output")), LOWEST_LOGIT)
    return logits, features_of(classifier, X) if response else X


def _piped(model: Any, X: Any) -> tuple[Any, Any]:
    if type(model) is not Pipeline:
        return model, X
    for _, step in model.steps[:-1]:
        X = step.transform(X) if hasattr(step, "transform") else X
    return _piped(model[-1], X)
