"""Fit and read any scikit-learn classifier, whatever pipelines, searches and thresholds it is wrapped in."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from ocdlib.core.checks import as_logits

RESPONSES = ("decision_function", "predict_proba")
THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
LEAST_AGREEMENT = 0.75  # An SVC breaks tied votes in one way when it predicts, and in another when it scores.


def last_step(estimator: Any) -> Any:
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def scoring_part(model: Any) -> Any:
    """The model whose scores a fitted search or threshold passes on. Any other model is its own."""
    if isinstance(model, THRESHOLDS):
        return scoring_part(getattr(model, "estimator_", model.estimator))
    return scoring_part(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def opened(model: Any, X: Any) -> tuple[Any, Any]:
    """The classifier at the heart of a fitted model, and what it gets when the model gets ``X``."""
    model = scoring_part(model)
    if isinstance(model, FrozenEstimator):
        return opened(model.estimator, X)
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            X = step.transform(X) if hasattr(step, "transform") else X  # A sampler acts only in fit.
        return opened(model[-1], X)
    if getattr(model, "decision_function_shape", None) == "ovo":  # It would score each pair of classes.
        model = copy(model).set_params(decision_function_shape="ovr")
    return model, X


def features_of(classifier: Any, X: Any) -> Any:
    """``X``, or if the classifier is an ensemble of pipelines, what the first of them makes of it."""
    members = [each.estimator for each in getattr(classifier, "calibrated_classifiers_", [])]
    columns = getattr(classifier, "estimators_features_", [None])[0]  # Bagging gives each member its own.
    for member in members or getattr(classifier, "estimators_", []):
        if columns is None and isinstance(scoring_part(member), Pipeline):
            return features_of(*opened(member, X))
    return X


def faithful_response(model: Any, X: Any) -> str:
    """The first of the `RESPONSES` whose scores bear out what the classifier predicts for ``X``."""
    classifier, X = opened(model, X)
    if not (offered := [name for name in RESPONSES if hasattr(classifier, name)]):
        raise TypeError(f"{classifier!r} has neither decision_function nor predict_proba.")
    if not hasattr(classifier, "predict"):
        return offered[0]
    is_predicted = np.reshape(classifier.predict(X), (-1, 1)) == np.asarray(classifier.classes_)
    for name in offered:
        if _bears_out(as_logits(getattr(classifier, name)(X), "The classifier's output"), is_predicted):
            return name
    raise ValueError(
        f"The {' and '.join(offered)} of {type(classifier).__name__} does not give a value for each class that is "
        "highest for the predicted class, so it cannot be calibrated. An SVC in it needs decision_function_shape='ovr'."
    )


def has_own_rule(model: Any, X: Any) -> bool:
    """Whether a fitted model decides by something other than its highest score, such as a chosen threshold."""
    if isinstance(last_step(getattr(model, "best_estimator_", model)), THRESHOLDS):
        return True
    if not hasattr(model, "predict"):
        return False
    (classifier, features), predicted = opened(model, X), np.reshape(model.predict(X), (-1, 1))
    offered = (as_logits(getattr(classifier, name)(features)) for name in RESPONSES if hasattr(classifier, name))
    return not any(_agreement(scores, predicted == np.asarray(model.classes_)) > 0.999 for scores in offered)


def _agreement(scores: np.ndarray, is_predicted: np.ndarray) -> float:
    """The share of rows in which no class scores higher than the predicted one."""
    if scores.shape != is_predicted.shape:
        return 0
    return ((scores == scores.max(axis=1, keepdims=True)) & is_predicted).any(axis=1).mean()


def _bears_out(scores: np.ndarray, is_predicted: np.ndarray) -> bool:
    if scores.shape[1] == is_predicted.shape[1] == 2:  # Two classes may be split at any threshold.
        margins, is_second = scores[:, 1] - scores[:, 0], is_predicted[:, 1]
        if margins.min(where=is_second, initial=np.inf) >= margins.max(where=~is_second, initial=-np.inf):
            return True
    return _agreement(scores, is_predicted) >= LEAST_AGREEMENT
