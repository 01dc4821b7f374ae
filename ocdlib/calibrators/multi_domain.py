"""Calibrate a fitted scikit-learn binary classifier on validation data from several domains."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ocdlib.calibrators.binary import METHODS, apply_map, fit_map
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.checks import as_column, as_domains, as_labels, as_probabilities, check_choice


def positive_probability(classifier: Any, X: Any) -> np.ndarray:
    """A fitted binary classifier's probability of its second class, or else the sigmoid of its decision function."""
    check_is_fitted(classifier, msg="This %(name)s is not fitted. Fit it on training data first.")
    if len(classifier.classes_) != 2:
        raise ValueError(
            f"Only binary classification is supported. The classifier has {len(classifier.classes_)} classes."
        )
    if hasattr(classifier, "predict_proba"):
        return as_probabilities(classifier.predict_proba(X)[:, 1], "The classifier's output", ndim=1)
    return expit(classifier.decision_function(X).astype(float))


class MultiDomainCalibrator(ClassifierMixin, MetaEstimatorMixin, SavedEstimator):
    """Map the probabilities of a fitted binary classifier to calibrated ones.

    The classifier is never refitted, and ``clone`` keeps it as it is. Unlike a temperature, a map can move the
    decision threshold. No map can repair a classifier that relies on features whose meaning changes between domains.

    Parameters
    ----------
    estimator
        A fitted classifier with ``predict_proba`` or ``decision_function``. It may be a pipeline.
    method
        ``"naive"`` is isotonic regression on the pooled domains. ``"robust"`` is the non-decreasing map with the
        lowest squared error in its worst domain. ``"bbq"`` is Bayesian binning into quantiles. ``"platt"`` is a
        sigmoid, and the safest on a few hundred rows.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from ocdlib.tabular import make_domains
    >>> data = make_domains(3, 200, random_state=0)
    >>> X, y, domains = data.invariant, data.y, data.domains
    >>> classifier = GaussianNB().fit(X[::2], y[::2])
    >>> calibrated = MultiDomainCalibrator(classifier, "robust").fit(X[1::2], y[1::2], domains=domains[1::2])
    >>> calibrated.predict_proba(X[:5]).shape
    (5, 2)
    """

    def __init__(self, estimator: Any, method: str = "naive") -> None:
        self.estimator = estimator
        self.method = method

    def fit(self, X: Any, y: ArrayLike, domains: ArrayLike | None = None) -> Self:
        """Fit the map on rows that the classifier was not trained on. Only ``"robust"`` needs ``domains``."""
        check_choice(self.method, "method", METHODS)
        if domains is None and self.method == "robust":
            raise ValueError("Robust calibration needs the domain of each row: call fit(X, y, domains=...).")
        scores = positive_probability(self.estimator, X)
        y = as_column(column_or_1d(y, warn=True), "y", len(scores))
        if (kind := type_of_target(y, "y", raise_unknown=True)) != "binary":
            raise ValueError(f"Only binary classification is supported. The type of y is {kind}.")
        labels = as_labels(y, (len(scores), 2), self.estimator.classes_)
        groups = np.zeros(len(scores)) if domains is None else as_domains(domains, len(scores))
        self.map_ = fit_map(self.method, scores, labels, groups)
        self.method_, self.classes_ = self.method, np.asarray(self.estimator.classes_)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator, name):
                setattr(self, name, getattr(self.estimator, name))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, (n, 2), in the order of ``classes_``."""
        check_is_fitted(self)
        positive = apply_map(self.method_, self.map_, positive_probability(self.estimator, X))
        return np.column_stack([1 - positive, positive])

    def predict(self, X: Any) -> np.ndarray:
        """The class that is more probable after calibration."""
        top = self.predict_proba(X).argmax(axis=1)
        return self.classes_[top]

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        twin.estimator = self.estimator
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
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
