"""Calibrate a fitted scikit-learn classifier on validation data from several domains."""

from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ocdlib.calibrators._classifiers.neighbours import infer_groups
from ocdlib.calibrators._classifiers.wrapped import (
    class_probabilities,
    decision_values,
    has_own_decision_rule,
    select_response_method,
    with_classifier,
)
from ocdlib.calibrators._numerics.curves import EPSILON, FITS, Map, apply_maps, fit_maps, unsaturated, vote_clip_level
from ocdlib.calibrators._numerics.guards import expecting_errors
from ocdlib.calibrators._numerics.label_checks import refuse_permuted_classes
from ocdlib.calibrators._numerics.solver import fit_temperature
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.core.checks import (
    as_column,
    as_domains,
    as_labels,
    as_weights,
    check_choice,
    refuse_several_labels,
)
from ocdlib.core.logits import softmax

PENALTY = 2  # Nats of log-likelihood for each parameter of a map. A needless one gains 0.5 on average.
ISOTONIC_SHARE = 0.95  # Of the map "blend". The rest is Platt's, so that no class gets a probability of 0.


class MultiDomainCalibrator(ClassifierMixin, MetaEstimatorMixin, SavedEstimator):
    """Map the probabilities of a fitted classifier to calibrated ones.

    The classifier is never refitted, and ``clone`` keeps it as it is. No map can repair a classifier that relies on
    features whose meaning changes between domains.

    With more than two classes, each class gets a map of its own against the rest, and each row is then scaled to sum
    to 1.

    Parameters
    ----------
    estimator : fitted classifier with ``predict_proba`` or ``decision_function``
        It may be a pipeline.
    method : {"auto", "naive", "robust", "bbq", "platt"}, default="auto"
        ``"auto"`` selects no map, a temperature, a sigmoid or a smoothed isotonic map by penalised log-likelihood, at
        2 nats a parameter. The others are as published.

        - ``"naive"``: isotonic regression on the pooled domains.
        - ``"robust"``: the non-decreasing map with the lowest squared error in its worst domain (Wald et al. 2021).
        - ``"bbq"``: Bayesian binning into quantiles (Naeini et al. 2015).
        - ``"platt"``: a sigmoid (Platt 1999). It reads a forest's probability of exactly 0 as half of the smallest
          other one in ``fit``, 0.05 at most, and likewise a probability of exactly 1.

    Attributes
    ----------
    method_ : str
        The map in use. From ``"auto"``, it is ``"none"``, ``"ts"``, ``"platt"`` or ``"blend"``.
    classes_ : ndarray of shape (n_classes,)
        The classifier's classes.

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
        """Fit the map.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or whatever the classifier takes
            Rows that the classifier was not trained on.
        y : array-like of shape (n_samples,)
            Their labels, among the classifier's ``classes_``.
        domains : array-like of shape (n_samples,), default=None
            The domain of each row. Only ``"robust"`` needs it.
        sample_weight : array-like of shape (n_samples,), default=None
            A row with a weight of 3 counts as three rows.
        groups : array-like of shape (n_samples,), default=None
            Names the rows that belong together, such as those of one person. ``"auto"`` counts a group as the evidence
            of one row. By default, near-duplicate rows are a group.

        Returns
        -------
        self : MultiDomainCalibrator
        """
        check_choice(self.method, "method", ["auto", *FITS])
        refuse_several_labels(y)
        if domains is None and self.method == "robust":
            raise ValueError("Robust calibration needs the domain of each row: call fit(X, y, domains=...).")
        scores = _scores(self.estimator, X)
        if not hasattr(self.estimator, "predict_proba"):
            select_response_method(self.estimator, X)
        n_rows = len(scores)
        y = as_column(column_or_1d(y, warn=True), "y", n_rows)
        check_classification_targets(y)
        labels = as_labels(y, scores.shape, self.estimator.classes_)
        domains = np.zeros(n_rows) if domains is None else as_domains(domains, n_rows)
        weights = np.ones(n_rows) if sample_weight is None else as_weights(sample_weight, n_rows)
        groups = None if groups is None else as_column(groups, "groups", n_rows)
        refuse_permuted_classes(np.log(scores[weights > 0].clip(EPSILON)), labels[weights > 0], self.estimator.classes_)
        if self.method == "auto":
            self.method_, self.maps_ = _select_maps(scores, labels, self._counts(X, labels, weights, groups))
        else:
            self.method_ = self.method
            self.maps_ = fit_maps(self.method, scores, labels, domains, weights)
        self.reads_decisions_ = True  # The maps of the first release read probabilities alone.
        self.has_own_rule_ = has_own_decision_rule(self.estimator, X)
        self.classes_ = np.asarray(self.estimator.classes_)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator, name):
                setattr(self, name, getattr(self.estimator, name))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, in the form that `fit` got.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        check_is_fitted(self)
        scores = (_scores if self.reads_decisions_ else class_probabilities)(self.estimator, X).astype(float)
        return _calibrated(self.method_, self.maps_, scores)

    def predict(self, X: Any) -> np.ndarray:
        """The class that is most probable after calibration, unless the classifier has a threshold of its own.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows, in the form that `fit` got.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        if self.has_own_rule_:
            return np.ravel(self.estimator.predict(X))
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _counts(self, X: Any, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """How many independent rows each row stands for. Weights that were scaled down make the rows no fewer."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))
        groups = infer_groups(self.estimator, indexable(X)[0], labels, rows) if groups is None else groups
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
        return super()._restore(with_classifier(state, model), model)


def positive_probability(classifier: Any, X: Any) -> np.ndarray:
    """A fitted binary classifier's probability of its second class."""
    _, positive = class_probabilities(classifier, X).T
    return positive.astype(float)


def _scores(classifier: Any, X: Any) -> np.ndarray:
    """What the maps read, (n, K): probabilities, set in order by the decision values where they have saturated."""
    proba = class_probabilities(classifier, X)
    saturated = proba.min() <= EPSILON or proba.max() >= 1 - EPSILON
    if not saturated or (decisions := decision_values(classifier, X)) is None:
        return proba.astype(float)
    second, first = np.sort(decisions, axis=1)[:, -2:].T
    runner_up = np.where(decisions == first[:, None], second[:, None], first[:, None])
    return unsaturated(proba, decisions - runner_up)


def _select_maps(scores: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> tuple[str, list[Map]]:
    """The name and the maps of the best candidate, from rows that stand for ``counts`` independent ones."""
    scores, labels, counts = (each[counts > 0] for each in (scores, labels, counts))
    clip_level = np.array(min(vote_clip_level(scores), 1 / (counts.sum() + 2)) / (scores.shape[1] - 1))
    logits = _logits(scores, clip_level)
    temperature = expecting_errors(fit_temperature(logits, labels, weights=counts), logits, counts)
    platt, isotonic = (fit_maps(name, scores, labels, np.zeros(len(labels)), counts) for name in ("platt", "naive"))
    candidates = {  # The maps of each, and their number of parameters.
        "none": ([[np.array(1.0), clip_level]], 0),
        "ts": ([[np.array(temperature), clip_level]], 1),
        "platt": (platt, 2 * len(platt)),
        "blend": (
            [steps + sigmoid for steps, sigmoid in zip(isotonic, platt, strict=True)],
            sum(2 + len(np.unique(values)) for _, values in isotonic),
        ),
    }

    def penalised_loss(name: str) -> float:
        maps, n_parameters = candidates[name]
        likelihoods = _calibrated(name, maps, scores)[np.arange(len(labels)), labels]
        return PENALTY * n_parameters - counts @ np.log(likelihoods.clip(min=EPSILON))

    best = min(candidates, key=penalised_loss)
    return best, candidates[best][0]


def _calibrated(name: str, maps: list[Map], scores: np.ndarray) -> np.ndarray:
    """Probabilities, (n, K), from a candidate of ``"auto"`` or from one of the published maps."""
    if name in ("none", "ts"):
        temperature, clip_level = maps[0]
        return softmax(_logits(scores, clip_level), temperature)
    if name == "blend":
        isotonic = apply_maps("naive", [each[:2] for each in maps], scores)
        platt = apply_maps("platt", [each[2:] for each in maps], scores)
        return ISOTONIC_SHARE * isotonic + (1 - ISOTONIC_SHARE) * platt
    return apply_maps(name, maps, scores)


def _logits(scores: np.ndarray, clip_level: np.ndarray) -> np.ndarray:
    return np.log(scores.clip(clip_level, 1)) + scores.clip(max=0)
