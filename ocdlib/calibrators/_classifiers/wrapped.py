"""Read the scores of any fitted scikit-learn classifier, whatever pipelines, searches and thresholds wrap it."""

from copy import copy
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ocdlib.core.checks import as_logits, as_probabilities
from ocdlib.core.logits import centre

RESPONSE_METHODS = ("decision_function", "predict_proba")
THRESHOLD_CLASSIFIERS = (FixedThresholdClassifier, TunedThresholdClassifierCV)
MIN_AGREEMENT = 0.75  # An SVC breaks tied votes in one way when it predicts, and in another when it scores.
SMOOTHING = 0.01  # The share of the uniform distribution in probabilities, so that a 0 has a logarithm.
MIN_LOGIT = -1e6


def last_step(estimator: Any) -> Any:
    return last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def inner_estimator(model: Any) -> Any:
    """The estimator whose scores a fitted search or threshold passes on. Any other model is its own."""
    if isinstance(model, THRESHOLD_CLASSIFIERS):
        return inner_estimator(getattr(model, "estimator_", model.estimator))
    return inner_estimator(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """The final classifier of a fitted model, and its input when the model gets ``X``."""
    model = inner_estimator(model)
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator, X)
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            X = step.transform(X) if hasattr(step, "transform") else X  # A sampler acts only in fit.
        return unwrap(model[-1], X)
    if getattr(model, "decision_function_shape", None) == "ovo":  # It would score each pair of classes.
        model = copy(model).set_params(decision_function_shape="ovr")
    return model, X


def features_of(model: Any, X: Any) -> Any:
    """What distances are measured on: the input of the final classifier, or of that of an ensemble's first pipeline."""
    classifier, X = unwrap(model, X)
    members = [each.estimator for each in getattr(classifier, "calibrated_classifiers_", [])]
    columns = getattr(classifier, "estimators_features_", [None])[0]  # Bagging gives each member its own.
    for member in members or getattr(classifier, "estimators_", []):
        if columns is None and isinstance(inner_estimator(member), Pipeline):
            return features_of(member, X)
    return X


def logits_of(classifier: Any, X: Any, response_method: str) -> np.ndarray:
    """A final classifier's logits, (n, K), with each row's largest at 0."""
    scores = np.asarray(getattr(classifier, response_method)(X), float)
    if response_method == "predict_proba":
        scores = np.log(scores + SMOOTHING / len(classifier.classes_))
    return np.maximum(centre(as_logits(scores, "The classifier's output")), MIN_LOGIT)


def logits_and_features(model: Any, X: Any, response_method: str) -> tuple[np.ndarray, Any]:
    classifier, X = unwrap(model, X)
    return logits_of(classifier, X, response_method), features_of(classifier, X)


def class_probabilities(model: Any, X: Any) -> np.ndarray:
    """A fitted classifier's probabilities, (n, K), or else the softmax of its decision values."""
    check_is_fitted(model, msg="This %(name)s is not fitted. Fit it on training data first.")
    if len(model.classes_) < 2:
        raise ValueError("The classifier knows one class only. Fit it on rows of two classes or more.")
    if hasattr(model, "predict_proba"):
        return as_probabilities(model.predict_proba(X), "The classifier's output")
    if (decisions := decision_values(model, X)) is None:
        raise ValueError("The classifier needs predict_proba, or a decision_function with a value for each class.")
    return as_probabilities(softmax(decisions, axis=1), "The classifier's output")


def decision_values(model: Any, X: Any) -> np.ndarray | None:
    """A decision value for each class, if the classifier has them. A binary one's z is the columns [0, z]."""
    classifier, X = unwrap(model, X)
    if not hasattr(classifier, "decision_function"):
        return None
    values = np.asarray(classifier.decision_function(X), dtype=float)
    if values.ndim == 1 or values.shape[1] == 1:
        return np.column_stack([np.zeros(len(values)), values])
    return values if values.shape[1] == len(classifier.classes_) else None


def select_response_method(model: Any, X: Any) -> str:
    """The first of the `RESPONSE_METHODS` whose scores agree with what the final classifier predicts for ``X``."""
    classifier, X = unwrap(model, X)
    offered = [name for name in RESPONSE_METHODS if hasattr(classifier, name)]
    if not offered:
        raise TypeError(f"{classifier!r} has neither decision_function nor predict_proba.")
    if not hasattr(classifier, "predict"):
        return offered[0]
    is_predicted = _one_hot_predictions(classifier, X)
    for name in offered:
        if _is_consistent(as_logits(getattr(classifier, name)(X), "The classifier's output"), is_predicted):
            return name
    raise ValueError(
        f"The {' and '.join(offered)} of {type(classifier).__name__} does not give a value for each class that is "
        "highest for the predicted class, so it cannot be calibrated. An SVC in it needs decision_function_shape='ovr'."
    )


def has_own_decision_rule(model: Any, X: Any) -> bool:
    """Whether a fitted model predicts by something other than its highest score, such as a tuned threshold."""
    if isinstance(last_step(getattr(model, "best_estimator_", model)), THRESHOLD_CLASSIFIERS):
        return True
    if not hasattr(model, "predict"):
        return False
    is_predicted = _one_hot_predictions(model, X)
    classifier, X = unwrap(model, X)
    offered = (as_logits(getattr(classifier, name)(X)) for name in RESPONSE_METHODS if hasattr(classifier, name))
    return not any(_agreement(scores, is_predicted) > 0.999 for scores in offered)


def with_classifier(state: dict[str, Any], model: Any) -> dict[str, Any]:
    """A saved state with ``model`` as its estimator, which a file does not hold."""
    classes = state["learned"]["classes_"]
    if list(getattr(model, "classes_", [])) != list(classes):
        raise ValueError(
            f"This file calibrates a fitted classifier of the classes {classes.tolist()}. Pass it: "
            "ocdlib.load(path, model=classifier). That of a CrossDomainCalibrator is its estimator_."
        )
    return state | {"parameters": {"estimator": model, **state["parameters"]}}


def _one_hot_predictions(model: Any, X: Any) -> np.ndarray:
    """Whether each of ``classes_`` is the one predicted for each row, (n, K)."""
    return np.reshape(model.predict(X), (-1, 1)) == np.asarray(model.classes_)


def _agreement(scores: np.ndarray, is_predicted: np.ndarray) -> float:
    """The share of rows in which no class scores higher than the predicted one."""
    if scores.shape != is_predicted.shape:
        return 0
    return ((scores == scores.max(axis=1, keepdims=True)) & is_predicted).any(axis=1).mean()


def _is_consistent(scores: np.ndarray, is_predicted: np.ndarray) -> bool:
    if scores.shape[1] == is_predicted.shape[1] == 2:  # Two classes may be split at any threshold.
        margins = scores[:, 1] - scores[:, 0]
        is_second = is_predicted[:, 1]
        if margins.min(where=is_second, initial=np.inf) >= margins.max(where=~is_second, initial=-np.inf):
            return True
    return _agreement(scores, is_predicted) >= MIN_AGREEMENT
