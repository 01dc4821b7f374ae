"""Calibrate a fitted scikit-learn classifier on validation data from several domains."""

from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ocdlib.calibrators._classifiers.map_selection import apply_chosen, choose_maps
from ocdlib.calibrators._classifiers.near_duplicates import find_groups
from ocdlib.calibrators._classifiers.wrapped import faithful_response, has_own_rule, opened
from ocdlib.calibrators._numerics.curves import EPSILON, FITS, Map, fit_maps, unsaturated
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.core.checks import (
    as_column,
    as_domains,
    as_labels,
    as_probabilities,
    as_weights,
    check_choice,
    refuse_several_labels,
)


def class_probabilities(classifier: Any, X: Any) -> np.ndarray:
    """A fitted classifier's probabilities, (n, K), or else the softmax of its decision values."""
    check_is_fitted(classifier, msg="This %(name)s is not fitted. Fit it on training data first.")
    if len(classifier.classes_) < 2:
        raise ValueError("The classifier knows one class only. Fit it on rows of two classes or more.")
    if hasattr(classifier, "predict_proba"):
        return as_probabilities(classifier.predict_proba(X), "The classifier's output")
    if (decisions := _decisions(classifier, X)) is None:
        raise ValueError("The classifier needs predict_proba, or a decision_function with a value for each class.")
    return as_probabilities(softmax(decisions, axis=1), "The classifier's output")


def positive_probability(classifier: Any, X: Any) -> np.ndarray:
    """A fitted binary classifier's probability of its second class."""
    _, positive = class_probabilities(classifier, X).T
    return positive.astype(float)


def _decisions(classifier: Any, X: Any) -> np.ndarray | None:
    """A decision value for each class, if the classifier has them. A binary one's z is the columns [0, z]."""
    classifier, X = opened(classifier, X)
    if not hasattr(classifier, "decision_function"):
        return None
    values = np.asarray(classifier.decision_function(X), dtype=float)
    if values.ndim == 1 or values.shape[1] == 1:
        return np.column_stack([np.zeros(len(values)), values])
    return values if values.shape[1] == len(classifier.classes_) else None


def _scores(classifier: Any, X: Any) -> np.ndarray:
    """What the maps read, (n, K): probabilities, set in order by the decision values where they have saturated."""
    proba = class_probabilities(classifier, X)
    saturated = proba.min() <= EPSILON or proba.max() >= 1 - EPSILON
    if not saturated or (decisions := _decisions(classifier, X)) is None:
        return proba.astype(float)
    second, first = np.sort(decisions, axis=1)[:, -2:].T
    strongest_rival = np.where(decisions == first[:, None], second[:, None], first[:, None])
    return unsaturated(proba, decisions - strongest_rival)


class MultiDomainCalibrator(ClassifierMixin, MetaEstimatorMixin, SavedEstimator):
    """Map the probabilities of a fitted classifier to calibrated ones.

    The classifier is never refitted, and ``clone`` keeps it as it is. No map can repair a classifier that relies on
    features whose meaning changes between domains.

    With more than two classes, each class gets a map of its own against the rest, and each row is then scaled to sum
    to 1.

    Parameters
    ----------
    estimator
        A fitted classifier with ``predict_proba`` or ``decision_function``. It may be a pipeline.
    method
        ``"auto"`` takes no map, a temperature, a sigmoid or a smoothed isotonic map: the most flexible one that the
        rows clearly call for. The others are as published. ``"naive"`` is isotonic regression on the pooled domains.
        ``"robust"`` is the non-decreasing map with the lowest squared error in its worst domain. ``"bbq"`` is Bayesian
        binning into quantiles. ``"platt"`` is a sigmoid. It reads a forest's probability of exactly 0 as half of the
        smallest other one in ``fit``, 0.05 at most, and likewise a probability of exactly 1.

    Attributes
    ----------
    method_ : str
        The map in use. From ``"auto"``, it is ``"none"``, ``"ts"``, ``"platt"`` or ``"blend"``.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from ocdlib.tabular import make_domains
    >>> data = make_domains(3, 200, random_state=0)
    >>> X, y = data.invariant, data.y
    >>> classifier = GaussianNB().fit(X[::2], y[::2])
    >>> calibrated = MultiDomainCalibrator(classifier, "platt").fit(X[1::2], y[1::2])
    >>> calibrated.predict_proba(X[:5]).shape
    (5, 2)
    """

    def __init__(self, estimator: Any, method: str = "auto") -> None:
        self.estimator = estimator
        self.method = method

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        domains: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the map on rows that the classifier was not trained on. Only ``"robust"`` needs ``domains``.

        A row with a ``sample_weight`` of 3 counts as three rows. ``groups`` names the rows that belong together, such
        as those of one person. ``"auto"`` counts a group as the evidence of one row, and by default takes rows that
        nearly repeat for a group.
        """
        check_choice(self.method, "method", ["auto", *FITS])
        refuse_several_labels(y)
        if domains is None and self.method == "robust":
            raise ValueError("Robust calibration needs the domain of each row: call fit(X, y, domains=...).")
        scores = _scores(self.estimator, X)
        if not hasattr(self.estimator, "predict_proba"):
            faithful_response(self.estimator, X)
        n_rows = len(scores)
        y = as_column(column_or_1d(y, warn=True), "y", n_rows)
        check_classification_targets(y)
        labels = as_labels(y, scores.shape, self.estimator.classes_)
        domains = np.zeros(n_rows) if domains is None else as_domains(domains, n_rows)
        weights = np.ones(n_rows) if sample_weight is None else as_weights(sample_weight, n_rows)
        groups = None if groups is None else as_column(groups, "groups", n_rows)
        if self.method == "auto":
            self.method_, self.maps_ = choose_maps(scores, labels, self._counts(X, labels, weights, groups))
        else:
            self.method_, self.maps_ = self.method, fit_maps(self.method, scores, labels, domains, weights)
        self.reads_decisions_, self.has_own_rule_ = True, has_own_rule(self.estimator, X)
        self.classes_ = np.asarray(self.estimator.classes_)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator, name):
                setattr(self, name, getattr(self.estimator, name))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, (n, K), in the order of ``classes_``."""
        check_is_fitted(self)
        scores = (_scores if self.reads_decisions_ else class_probabilities)(self.estimator, X).astype(float)
        return apply_chosen(self.method_, self.maps_, scores)

    @property
    def map_(self) -> Map:
        """The arrays of a binary classifier's one map."""
        if len(self.maps_) > 1:
            raise AttributeError("There is a map for each class: see maps_.")
        return self.maps_[0]

    def predict(self, X: Any) -> np.ndarray:
        """The class that is most probable after calibration, unless the classifier has a threshold of its own."""
        check_is_fitted(self)
        if self.has_own_rule_:
            return np.ravel(self.estimator.predict(X))
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _counts(self, X: Any, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """How many independent rows each row stands for. Weights that were scaled down make the rows no fewer."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))
        groups = find_groups(self.estimator, indexable(X)[0], labels, rows) if groups is None else groups
        return weights / min(1, weights[rows].mean()) * len(set(groups[rows])) / len(rows)

    def __sklearn_clone__(self) -> Self:
        cloned = BaseEstimator.__sklearn_clone__(copy(self).set_params(estimator=None))
        cloned.estimator = self.estimator
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"parameters": {"method": self.method}}

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self:
        if list(getattr(model, "classes_", [])) != list(classes := state["learned"]["classes_"]):
            raise ValueError(
                f"This file calibrates a fitted classifier of the classes {classes.tolist()}. "
                "Pass it: ocdlib.load(path, model=classifier)."
            )
        return super()._restore(state | {"parameters": {"estimator": model, **state["parameters"]}}, model)
