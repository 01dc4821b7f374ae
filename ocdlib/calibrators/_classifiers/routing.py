"""Fit a clone of any classifier, with ``sample_weight`` and ``groups`` for the parts of it that need them.

scikit-learn passes such metadata on in two ways: by keywords such as ``step__sample_weight``, and by metadata routing.
Neither serves every model. Keywords do not pass through a threshold or ``OneVsRestClassifier``, and routing does not
know AdaBoost or CatBoost. This module chooses the way, and refuses where neither is known to arrive.
"""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from inspect import isfunction
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import get_scorer
from sklearn.model_selection import ParameterGrid
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ocdlib.calibrators._classifiers.wrapped import last_step

WEIGHTS = "sample_weight"
GROUPS = "groups"
FIT_IT_YOURSELF = "fit the classifier yourself, and calibrate it on held-out rows with MultiDomainCalibrator"


def fit_clone(
    estimator: Any, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None, groups: np.ndarray | None = None
) -> Any:
    """A fitted clone. The weights reach every step that classifies, and the groups every splitter that needs them."""
    model = unfitted_copy(estimator)
    metadata = {} if sample_weight is None else {WEIGHTS: sample_weight}
    if groups is not None and any(map(_splits_by_group, parts(model))):
        metadata[GROUPS] = groups
    routes, keywords = _plan(model, list(metadata)) if metadata else (get_config()["enable_metadata_routing"], {})
    try:
        with config_context(enable_metadata_routing=routes):
            return model.fit(X, y, **{keyword: metadata[name] for keyword, name in keywords.items()})
    except Exception as error:  # Boosting libraries have exceptions of their own.
        takes_eval_set = any(has_fit_parameter(part, "eval_set") for part in parts(model))
        if takes_eval_set and re.search("early.stopping|eval_set", str(error), re.IGNORECASE):
            raise ValueError(
                "The classifier needs an eval_set, which its copies cannot get. "
                f"Turn early stopping off, or {FIT_IT_YOURSELF}."
            ) from error
        raise


def unfitted_copy(estimator: Any) -> Any:
    """A clone, or a deep copy of what fails ``clone``'s check, as CatBoost does if a parameter is a list."""
    try:
        return clone(estimator)
    except RuntimeError:
        return deepcopy(estimator)


def parts(estimator: Any) -> Iterator[Any]:
    """An estimator and all that its ``fit`` may fit, at any depth, the candidates in a search's grid included."""
    yield estimator
    for inner in _estimators_in(estimator.get_params(deep=False)):
        yield from parts(inner)


def needs_groups(splitter: Any) -> bool:
    return bool(get_routing_for_object(splitter).consumes("split", [GROUPS]))


def _plan(model: Any, names: list[str]) -> tuple[bool, dict[str, str]]:
    """Whether to fit with routing, and which of ``names`` each keyword of ``fit`` gets. It may set requests."""
    keywords = {name: (_weight_keywords if name == WEIGHTS else _group_keywords)(model) for name in names}
    unreached = [name for name in names if not keywords[name]]
    prefers_routing = get_config()["enable_metadata_routing"] or (WEIGHTS in names and _misses_a_scorer(model))
    if (unreached or prefers_routing) and _supports_routing(model):
        with config_context(enable_metadata_routing=True):
            _set_requests(model)
            unreached = [name for name in names if not (_routes_weights if name == WEIGHTS else _routes_groups)(model)]
        if not unreached:
            return True, {name: name for name in names}
    if all(keywords.values()):
        return False, {keyword: name for name in names for keyword in keywords[name]}
    if WEIGHTS in unreached:
        raise ValueError(
            f"sample_weight cannot reach every step that classifies in {model!r}: a step does not take weights, "
            "follows a sampler, or is in a wrapper that does not pass them on. "
            f"Leave the weights out, use a classifier that takes them, or {FIT_IT_YOURSELF}, which takes them too."
        )
    raise ValueError(
        f"scikit-learn cannot pass groups to the splitter in {model!r}. Give it another cv, or {FIT_IT_YOURSELF}."
    )


def _estimators_in(value: Any) -> list[Any]:
    """The estimators in a parameter's value, but for frozen ones, which are never fitted."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [estimator for item in value for estimator in _estimators_in(item)]
    is_estimator = hasattr(value, "fit") and hasattr(value, "get_params")
    return [value] if is_estimator and not isinstance(value, type | FrozenEstimator) else []


def _delegates(estimator: Any) -> list[Any]:
    """The estimators that make this one's predictions, unless it handles the weights itself, as bagging does."""
    if isinstance(estimator, Pipeline):
        return _estimators_in(estimator.steps[-1])
    if isinstance(estimator, BaseSearchCV):
        return _candidates(estimator)
    # CalibratedClassifierCV takes weights, but keeps them to itself if its classifier does not.
    if has_fit_parameter(estimator, WEIGHTS) and not isinstance(estimator, CalibratedClassifierCV):
        return []
    return _estimators_in(estimator.get_params(deep=False))


def _candidates(search: Any) -> list[Any]:
    """A search's estimator, once for each choice of the estimators in its grid."""
    grids = getattr(search, "param_grid", getattr(search, "param_distributions", {}))
    swaps = [
        {name: values for name, values in grid.items() if _estimators_in(values)}
        for grid in (grids if isinstance(grids, list | tuple) else [grids])
        if isinstance(grid, dict)
    ]
    return [unfitted_copy(search.estimator).set_params(**deepcopy(swap)) for swap in ParameterGrid(swaps or [{}])]


def _splits_by_group(estimator: Any) -> bool:
    return needs_groups(getattr(estimator, "cv", None))


def _resamples(estimator: Any) -> bool:
    """Whether it is a pipeline whose last step gets other rows than the weights are for."""
    return isinstance(estimator, Pipeline) and any(hasattr(step, "fit_resample") for _, step in estimator.steps)


def _weight_keywords(estimator: Any) -> list[str]:
    """The keywords of ``fit`` that take weights, the last one to the steps that classify, or no keyword."""
    delegates = _delegates(estimator)
    if not delegates:
        return [WEIGHTS] if has_fit_parameter(estimator, WEIGHTS) else []
    first, *others = (_weight_keywords(delegate)[-1:] for delegate in delegates)
    if not first or any(other != first for other in others) or _resamples(estimator):
        return []
    if isinstance(estimator, Pipeline):
        return _prefixed(estimator, _weight_keywords)
    if isinstance(estimator, BaseSearchCV):
        return first
    if isinstance(estimator, VotingClassifier | StackingClassifier):
        return first if first == [WEIGHTS] else []
    return first if has_fit_parameter(estimator, WEIGHTS) and has_fit_parameter(delegates[0], WEIGHTS) else []


def _group_keywords(estimator: Any) -> list[str]:
    """The keywords of ``fit`` that take groups to the splitters, or no keyword unless they get to all."""
    keywords = []
    if isinstance(estimator, Pipeline):
        keywords = _prefixed(estimator, _group_keywords)
    elif isinstance(estimator, BaseSearchCV | RFECV) and _splits_by_group(estimator):
        keywords = [GROUPS]
    if isinstance(estimator, BaseSearchCV):  # It keeps groups for its own splitter, and passes any other keyword on.
        keywords += [keyword for keyword in _group_keywords(estimator.estimator) if keyword != GROUPS]
    return keywords if len(keywords) == sum(map(_splits_by_group, parts(estimator))) else []


def _prefixed(pipeline: Pipeline, keywords_of: Callable[[Any], list[str]]) -> list[str]:
    steps = [(name, step) for name, step in pipeline.steps if _estimators_in(step)]
    return [f"{name}__{keyword}" for name, step in steps for keyword in keywords_of(step)]


def _misses_a_scorer(model: Any) -> bool:
    """Whether keywords leave a search's scorer unweighted, as one with a prefix does, though it takes weights."""
    searches = [part for part in parts(model) if isinstance(part, BaseSearchCV) and not isfunction(part.scoring)]
    return any(_weight_keywords(search) != [WEIGHTS] for search in searches)


def _supports_routing(model: Any) -> bool:
    try:
        for part in parts(model):
            get_routing_for_object(part)
    except (NotImplementedError, RecursionError):  # The second is RidgeClassifierCV's answer.
        return False
    return True


def _own_requests(estimator: Any, method: str) -> dict[str, Any]:
    """What an estimator asks for itself: True, False, another name, or None where the user has not said."""
    if not hasattr(estimator, f"set_{method}_request"):
        return {}
    return getattr(BaseEstimator.get_metadata_routing(estimator), method).requests


def _set_requests(model: Any) -> None:
    """Let each part and scorer that takes weights ask for them, unless the user has said whether it should."""
    for part in parts(model):
        for method in ("fit", "score"):
            if _own_requests(part, method).get(WEIGHTS, False) is None:
                getattr(part, f"set_{method}_request")(sample_weight=True)
        if hasattr(part, "cv") and hasattr(part, "scoring"):
            part.scoring = _weighted(_explicit_scoring(part))


def _explicit_scoring(estimator: Any) -> Any:
    """Its ``scoring``, with the default spelled out. Routing does not reach the ``score`` of most ensembles."""
    if isinstance(estimator, RFECV | LogisticRegressionCV):
        return estimator._get_scorer()
    if isinstance(estimator, BaseSearchCV) and estimator.scoring is None:
        scores = {getattr(type(last_step(candidate)), "score", None) for candidate in _candidates(estimator)}
        return "accuracy" if scores == {ClassifierMixin.score} else None
    return estimator.scoring


def _weighted(scoring: Any) -> Any:
    """The parameter ``scoring``, with scorers that ask for weights."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _weighted(scorer) for name, scorer in scoring.items()}
    scorer = get_scorer(scoring)
    takes_weights = hasattr(scorer, "set_score_request") and scorer._accept_sample_weight()
    if takes_weights and get_routing_for_object(scorer).score.requests.get(WEIGHTS) is None:
        scorer.set_score_request(sample_weight=True)
    return scorer


def _routes_weights(estimator: Any) -> bool:
    """Whether routing takes weights to every step that classifies, but for those that the user has exempted."""
    routing = get_routing_for_object(estimator)
    delegates = _delegates(estimator)
    if not delegates:
        return _own_requests(estimator, "fit").get(WEIGHTS) is False or bool(routing.consumes("fit", [WEIGHTS]))
    if isinstance(estimator, BaseSearchCV):  # It routes by its estimator's requests, even if the grid replaces that.
        delegates.append(estimator.estimator)
    return isinstance(routing, MetadataRouter) and not _resamples(estimator) and all(map(_routes_weights, delegates))


def _routes_groups(estimator: Any) -> bool:
    """Whether every part that holds a splitter by group, at any depth, takes groups."""
    holders = [part for part in parts(estimator) if any(map(_splits_by_group, parts(part)))]
    return all(get_routing_for_object(part).consumes("fit", [GROUPS]) for part in holders)
