"""Cross-validate a classifier within its source domains and across them, without ever parting a group."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.stats import entropy
from sklearn.model_selection import check_cv
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ocdlib.calibrators._classifiers.neighbours import Neighbours, infer_groups
from ocdlib.calibrators._classifiers.routing import fit_clone, needs_groups, parts, unfitted_copy
from ocdlib.calibrators._classifiers.temperature_model import DomainFold, HeldOut, concatenate
from ocdlib.calibrators._classifiers.wrapped import features_of, inner_estimator, logits_and_features
from ocdlib.core.checks import as_column, as_domains, as_weights, refuse_several_labels

MAX_DOMAIN_FOLDS = 5  # More domains than this are left out several at a time.
MAX_HELD_OUT = 2000  # Enough rows to fit a temperature on. Further ones are scored only if their class is rare.
MAX_OF_RARE_CLASS = 50


@dataclass(frozen=True)
class TrainingData:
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
    def checked(cls, X: Any, y: Any, domains: Any, groups: Any, sample_weight: Any, rng: np.random.RandomState) -> Self:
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


class FoldModel(NamedTuple):
    """A classifier that was fitted on some rows, the numbers of the classes that it saw, and its reference set."""

    model: Any
    classes: np.ndarray
    neighbours: Neighbours


class CrossValidation:
    """The folds of ``data`` for a ``model`` that was fitted on all of it. Copies have the model's best parameters."""

    def __init__(self, data: TrainingData, model: Any, response_method: str, cv: Any, max_reference: int) -> None:
        self.data = data
        self.template = _fold_template(model)
        self.response_method = response_method
        self.max_reference = max_reference
        self.groups = infer_groups(model, data.X, data.labels, data.rows) if data.groups is None else data.groups
        first_rows = np.zeros(len(data.y), int)
        first_rows[self.groups[data.rows[::-1]]] = data.rows[::-1]
        self.representatives = first_rows[self.groups]  # For each row, one row of its group, the same for all of them.
        self.splits = [(self._whole_groups(train), self._whole_groups(test)) for train, test in self._split(cv)]

    def leave_domains_out(self) -> list[DomainFold]:
        """A fold for each domain, or for several if there are many, unless no row could test its model."""
        domains, rows = self.data.domains, self.data.rows
        largest_first = pd.Series(domains[rows]).value_counts().index
        folds = []
        for number in range(min(len(largest_first), MAX_DOMAIN_FOLDS)):
            is_left_out = np.isin(domains, largest_first[number::MAX_DOMAIN_FOLDS])
            train, test = (part[~is_left_out[part]] for part in self.splits[number % len(self.splits)])
            in_domain = self._scorable(test, train)
            out_of_domain = self._scorable(rows[is_left_out[rows]], train)
            if len(in_domain) and len(out_of_domain):
                fold = self._fit(train)
                folds.append(DomainFold(self._score(fold, in_domain), self._score(fold, out_of_domain), fold.classes))
        return folds

    def out_of_fold(self) -> HeldOut:
        """Rows of all domains, each scored by a copy that never saw its group."""
        scored: list[HeldOut] = []
        for train, test in self.splits:
            test = self._scorable(test, train)
            if len(test) and sum(len(each.labels) for each in scored) < MAX_HELD_OUT:
                fold = self._fit(train)
                scored.append(_with_all_classes(self._score(fold, test), fold.classes, self.data.labels.max() + 1))
        if not scored:
            raise ValueError("There are too few rows or groups, or only one class: no fold leaves two to fit on.")
        return concatenate(scored)

    def reference_set(self, model: Any) -> Neighbours:
        """That of the final model. It is no larger than a fold's, or every distance would seem shorter than usual."""
        train, _ = self.splits[0]
        return self._neighbours(model, train, np.arange(self.data.labels.max() + 1))

    def _split(self, cv: Any) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        data = self.data
        if not isinstance(cv, Integral):
            splitter = check_cv(cv, data.y, classifier=True)
            return splitter.split(data.X, data.y, **({"groups": self.groups} if needs_groups(splitter) else {}))
        rows = data.rows[self.representatives[data.rows] == data.rows]
        rows = rows[np.lexsort((data.labels[rows], data.domains[rows]))]
        tests = [rows[start :: int(cv)] for start in range(int(cv))]  # Stratified by domain and class.
        return [(np.delete(np.arange(len(data.y)), test), test) for test in tests]

    def _whole_groups(self, rows: np.ndarray) -> np.ndarray:
        """The rows that have weight, shuffled, of the groups whose representative is one of ``rows``."""
        is_listed = np.zeros(len(self.groups), bool)
        is_listed[rows] = True
        return self.data.rows[is_listed[self.representatives[self.data.rows]]]

    def _scorable(self, rows: np.ndarray, train: np.ndarray) -> np.ndarray:
        """Those ``rows`` that can test a model of ``train``: it saw their class, and no row of their group."""
        known = np.flatnonzero(np.bincount(self.data.labels[train]))
        is_fair = np.isin(self.data.labels[rows], known) & ~np.isin(self.groups[rows], self.groups[train])
        return rows[is_fair] if len(known) > 1 else rows[:0]

    def _fit(self, train: np.ndarray) -> FoldModel:
        data = self.data
        rows = np.sort(train)
        classes = np.unique(data.labels[rows])
        X = _safe_indexing(data.X, rows)
        weights = None if data.weights is None else data.weights[rows]
        try:
            model = fit_clone(self.template, X, data.y[rows], weights, self.groups[rows])
        except ValueError:
            if classes[-1] < len(classes):
                raise
            # A class is missing, and some classifiers, such as XGBoost's, take only labels that count 0, 1, 2...
            model = fit_clone(self.template, X, np.searchsorted(classes, data.labels[rows]), weights, self.groups[rows])
        return FoldModel(model, classes, self._neighbours(model, train, classes))

    def _neighbours(self, model: Any, rows: np.ndarray, classes: np.ndarray) -> Neighbours:
        """A reference set from ``rows``. Under the cap, rare classes give all their rows and the rest equally many."""
        rows = rows[np.argsort(_rank_in_class(self.data.labels[rows]), kind="stable")[: self.max_reference]]
        features = features_of(model, _safe_indexing(self.data.X, rows))
        return Neighbours().fit(features, np.searchsorted(classes, self.data.labels[rows]))

    def _score(self, fold: FoldModel, rows: np.ndarray) -> HeldOut:
        rows, weights = self._subsample(rows, len(fold.classes))
        X = _safe_indexing(self.data.X, rows)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Found unknown categories")
                logits, features = logits_and_features(fold.model, X, self.response_method)
        except (ValueError, LookupError) as error:
            raise ValueError(
                f"A copy of the classifier cannot score the rows that were held out from its fit: {error}\n"
                "If only those rows have some category, let the classifier accept categories that it has not seen, "
                "with a parameter such as handle_unknown or min_categories."
            ) from error
        own, other = fold.neighbours.distances(features, logits.argmax(axis=1))
        return HeldOut(logits, own, other, np.searchsorted(fold.classes, self.data.labels[rows]), weights)

    def _subsample(self, rows: np.ndarray, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        """Enough of ``rows``, and their weights. A rare class is oversampled, and weighted down to its share."""
        labels = self.data.labels[rows]
        sizes = np.bincount(labels)
        is_rare = sizes < 0.1 * len(rows) / n_classes
        is_taken = np.arange(len(rows)) < MAX_HELD_OUT
        is_taken |= is_rare[labels] & (_rank_in_class(labels) < MAX_OF_RARE_CLASS)
        expected = sizes * min(1, MAX_HELD_OUT / len(rows))
        class_weights = np.where(is_rare, expected / np.bincount(labels, is_taken).clip(min=1), 1)
        return rows[is_taken], (self.data.counts[rows] * class_weights[labels])[is_taken]


def _fold_template(model: Any) -> Any:
    """What each fold fits: a fitted model's best parameters, with encoders that accept a category of held-out rows."""
    template = unfitted_copy(inner_estimator(model))
    for part in parts(template):
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="ignore")
        if isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return template


def _rank_in_class(labels: np.ndarray) -> np.ndarray:
    return pd.Series(labels).groupby(labels).cumcount().to_numpy()


def _with_all_classes(rows: HeldOut, classes: np.ndarray, n_classes: int) -> HeldOut:
    """With a column for every class. One that a fold's model never saw gets each row's lowest logit."""
    logits = np.repeat(rows.logits.min(axis=1, keepdims=True), n_classes, axis=1)
    logits[:, classes] = rows.logits
    return rows._replace(logits=logits, labels=classes[rows.labels])


def _without_balancing(weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Weights that even out the classes say what an error costs, and not how common a class is. That part is undone."""
    is_used = weights > 0
    sizes, totals = np.bincount(labels, is_used), np.bincount(labels, weights)
    means = np.where(sizes > 0, totals / sizes.clip(min=1), 1)
    by_class = np.allclose(weights[is_used], means[labels[is_used]])
    is_even = np.allclose(totals[sizes > 0], totals.max(), rtol=0.01, atol=0)
    balances = (by_class or is_even) and entropy(totals) > entropy(sizes) + 1e-3
    return weights / means[labels] if balances else weights
