"""Fit and read any scikit-learn classifier, whatever pipelines, searches and thresholds it is wrapped in."""

from copy import copy
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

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


def fitted_copy(estimator: Any, X: Any, y: np.ndarray, **metadata: np.ndarray | None) -> Any:
    """A fitted clone. Of ``sample_weight`` and ``groups``, each part of it gets what it can use."""
    given = {name: values for name, values in metadata.items() if values is not None}
    model, routes, names = _prepared(estimator, list(given))
    with config_context(enable_metadata_routing=routes):
        return model.fit(X, y, **{key: given[name] for key, name in names.items()})


def takes_weights(estimator: Any) -> bool:
    """Whether `fitted_copy` gets weights to the step that classifies."""
    _, routes, names = _prepared(estimator, ["sample_weight"])
    return bool(names) and (routes or bool(_keys(last_step(estimator))))


def _prepared(estimator: Any, names: list[str]) -> tuple[Any, bool, dict[str, str]]:
    """A clone, whether to fit it with metadata routing, and which of ``names`` each argument of its ``fit`` gets.

    The user's own requests come first. Without any, routing serves where nothing else reaches the part in need.
    """
    model = clone(estimator)
    splits_groups = any(_asked(getattr(part, "cv", None), ["groups"], "split") for part in _parts(model))
    names = [name for name in names if name != "groups" or splits_groups]
    if get_config()["enable_metadata_routing"] and names and len(asked := _asked(model, names)) == len(names):
        return model, True, asked
    # After a sampler, the classifier gets other rows than the weights are for.
    weighs = "sample_weight" in names and not any(hasattr(part, "fit_resample") for part in _parts(model))
    if "groups" in names or (weighs and not _keys(last_step(model))):
        with config_context(enable_metadata_routing=True):
            weighs = weighs and _request_weights(model)
            if asked := _asked(model, [name for name in names if name == "groups" or weighs]):
                return model, True, asked
    return model, False, dict.fromkeys(_keys(model) if weighs else [], "sample_weight")


def _request_weights(model: Any) -> bool:
    """Let each part and score of ``model`` ask for weights if it takes them. Whether a classifier then asks."""
    for part in _parts(model):
        if has_fit_parameter(part, "sample_weight"):
            part.set_fit_request(sample_weight=True)
        if hasattr(part, "set_score_request"):
            part.set_score_request(sample_weight=True)
        if isinstance(getattr(part, "scoring", None), str):
            part.scoring = get_scorer(part.scoring).set_score_request(sample_weight=True)
    return any(is_classifier(part) and has_fit_parameter(part, "sample_weight") for part in _parts(model))


def _asked(estimator: Any, names: list[str], method: str = "fit") -> dict[str, str]:
    return {name: name for name in get_routing_for_object(estimator).consumes(method, names)}


def _parts(estimator: Any) -> list[Any]:
    return [part for part in (estimator, *estimator.get_params().values()) if isinstance(part, BaseEstimator)]


def _keys(estimator: Any) -> list[str]:
    """The arguments of ``fit`` through which weights reach each part that takes them, without metadata routing."""
    if isinstance(estimator, Pipeline):
        return [f"{name}__{key}" for name, step in estimator.steps for key in _keys(step)]
    if isinstance(estimator, BaseSearchCV):
        return _keys(estimator.estimator)
    if members := getattr(estimator, "estimators", None):  # Voting and stacking give all members the same.
        takes = all(member == "drop" or _keys(member) == ["sample_weight"] for _, member in members)
    else:
        takes = has_fit_parameter(estimator, "sample_weight")
    return ["sample_weight"] if takes else []
