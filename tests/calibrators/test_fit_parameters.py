"""Weights and groups get to the parts of a classifier that need them, as in plain scikit-learn, or are refused."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    HistGradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeClassifierCV
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

from ocdlib import CrossDomainCalibrator
from ocdlib.calibrators._classifiers.routing import fit_clone

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.filterwarnings("ignore::FutureWarning:sklearn.linear_model"),  # On LogisticRegressionCV's defaults.
]

# Most rows have the opposite label to TRUTH, and little weight. So a model learns TRUTH only if it gets the weights.
rng = np.random.default_rng(0)
X = rng.normal(size=(240, 3))
TRUTH = (X[:, 0] > 0).astype(int)
WEIGHTS = np.where(rng.random(240) < 0.25, 30.0, 1.0)
Y = np.where(WEIGHTS > 1, TRUTH, 1 - TRUTH)
DOMAINS, GROUPS = np.arange(240) // 80, np.arange(240) // 4


def search(estimator, grid=None, **options):
    return GridSearchCV(estimator, grid or {}, cv=GroupKFold(2), **options)


def scaled(estimator):
    return Pipeline([("scale", StandardScaler()), ("classify", estimator)])


def voting(estimator):
    return VotingClassifier([("only", estimator), ("none", "drop")], voting="soft")


CLASSIFIERS = {
    "boosting": HistGradientBoostingClassifier(max_iter=3),
    "logistic_cv": LogisticRegressionCV(Cs=2, cv=2),
    "ridge_cv": RidgeClassifierCV(),
    "adaboost": AdaBoostClassifier(n_estimators=2, random_state=0),
    "bagging": BaggingClassifier(KNeighborsClassifier(), 2, random_state=0),
    "stacking": StackingClassifier([("bayes", GaussianNB())], GaussianNB(), cv=2),
    "calibrated": CalibratedClassifierCV(GaussianNB(), cv=2),
}
WRAPPERS = {
    "search": search,
    "search_of_pipeline": lambda model: search(scaled(model)),
    "pipeline_of_search": lambda model: scaled(search(model)),
    "nested_pipeline": lambda model: make_pipeline("passthrough", scaled(model)),
    "several_scorers": lambda model: search(scaled(model), scoring=["accuracy", "f1"], refit="f1"),
    "make_scorer": lambda model: search(scaled(model), scoring=make_scorer(fbeta_score, beta=2)),
    "function": lambda model: search(scaled(model), scoring=lambda fitted, X, y: fitted.score(X, y)),
    "estimators_in_grid": lambda model: search(scaled(GaussianNB()), {"classify": [model], "scale": [MinMaxScaler()]}),
    "placeholder": lambda model: search(Pipeline([("it", "passthrough")]), {"it": [model]}, scoring="accuracy"),
    "halving": lambda model: HalvingGridSearchCV(scaled(model), {}, cv=GroupKFold(2)),
    "selection": lambda model: search(make_pipeline(RFECV(LogisticRegression(), step=2, cv=GroupKFold(2)), model)),
    "one_vs_rest": lambda model: search(scaled(OneVsRestClassifier(model))),
    "voting": lambda model: search(scaled(voting(scaled(model)))),
    "fixed_threshold": lambda model: make_pipeline(FixedThresholdClassifier(model)),
    "tuned_threshold": lambda model: TunedThresholdClassifierCV(model, cv=GroupKFold(2), thresholds=5),
}
ONLY_ROUTING = ["one_vs_rest", "voting", "fixed_threshold", "tuned_threshold"]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrapper", sorted(set(WRAPPERS) - {"selection"}))
def test_in_any_wrapper_the_classifier_is_the_bare_weighted_one(wrapper, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        fitted = fit_clone(WRAPPERS[wrapper](GaussianNB()), X, Y, WEIGHTS, GROUPS)
    np.testing.assert_allclose(fitted.predict_proba(X), GaussianNB().fit(X, Y, WEIGHTS).predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    ("wrapper", "classifier"),
    [(wrapper, name) for wrapper in ("search", "search_of_pipeline") for name in CLASSIFIERS]
    + [(wrapper, name) for wrapper in ("fixed_threshold", "tuned_threshold") for name in ("boosting", "logistic_cv")]
    + [(wrapper, "adaboost") for wrapper in ("several_scorers", "estimators_in_grid", "selection")]
    + [("selection", "boosting"), ("one_vs_rest", "boosting")],
)
def test_weights_reach_any_classifier(wrapper, classifier):
    assert np.mean(clone(CLASSIFIERS[classifier]).fit(X, Y).predict(X) == TRUTH) < 0.5
    fitted = fit_clone(WRAPPERS[wrapper](CLASSIFIERS[classifier]), X, Y, WEIGHTS, GROUPS)
    assert np.mean(fitted.predict(X) == TRUTH) > 0.75


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(scaled(OneVsRestClassifier(LogisticRegression())), {}, cv=2),
        CalibratedClassifierCV(scaled(GaussianNB()), cv=GroupKFold(2)),
        CalibratedClassifierCV(scaled(GaussianNB()), cv=2),
        search(RFECV(LogisticRegression(), step=2, cv=GroupKFold(2))),
        search(make_pipeline(FrozenEstimator(StandardScaler().fit(X)), GaussianNB())),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_calibrator_and_its_folds_follow_the_weights(model):
    proba = CrossDomainCalibrator(model, cv=2).fit(X, Y, DOMAINS, WEIGHTS, GROUPS).predict_proba(X)
    assert proba[np.arange(240), TRUTH].mean() > 0.7


@pytest.mark.parametrize("wrapper", sorted(set(WRAPPERS) - {"nested_pipeline", "pipeline_of_search", *ONLY_ROUTING}))
@pytest.mark.parametrize("classifier", [GaussianNB(), CLASSIFIERS["adaboost"]], ids=["bayes", "adaboost"])
def test_a_grouped_search_is_that_of_plain_scikit_learn(wrapper, classifier):
    model = WRAPPERS[wrapper](classifier)
    inner = {"rfecv__groups": GROUPS} if wrapper == "selection" else {}
    expected = clone(model).fit(X, Y, groups=GROUPS, **inner)
    fitted = fit_clone(model, X, Y, groups=GROUPS)
    assert fitted.best_score_ == expected.best_score_
    np.testing.assert_array_equal(fitted.predict_proba(X), expected.predict_proba(X))


def test_a_search_over_a_pipeline_scores_with_the_weights():
    """Unweighted, the rows prefer the candidate that has learned nothing."""
    steps = [FunctionTransformer(np.zeros_like), StandardScaler()]
    fitted = fit_clone(GridSearchCV(scaled(LogisticRegression()), {"scale": steps}, cv=2), X, Y, WEIGHTS)
    expected = GridSearchCV(LogisticRegression(), {}, cv=2).fit(X, Y, sample_weight=WEIGHTS)
    assert fitted.best_index_ == 1
    assert fitted.best_score_ == pytest.approx(expected.best_score_, abs=0.02)


class Sampler(FunctionTransformer):
    """As in imbalanced-learn, it changes the rows."""

    def fit_resample(self, X, y):
        return X[::-1], y[::-1]


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        scaled(KNeighborsClassifier()),
        search(scaled(GaussianNB()), {"classify": [GaussianNB(), KNeighborsClassifier()]}),
        CalibratedClassifierCV(KNeighborsClassifier()),
        VotingClassifier([("bayes", GaussianNB()), ("near", scaled(KNeighborsClassifier()))], voting="soft"),
        StackingClassifier([("bayes", GaussianNB())], KNeighborsClassifier()),
        OneVsRestClassifier(AdaBoostClassifier()),
        make_pipeline(Sampler(), GaussianNB()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_weights_that_cannot_reach_a_classifier_are_refused(model):
    with pytest.raises(ValueError, match=r"(?s)sample_weight cannot reach.*MultiDomainCalibrator"):
        CrossDomainCalibrator(model).fit(X, Y, DOMAINS, WEIGHTS, GROUPS)


def test_groups_that_cannot_reach_a_splitter_are_refused():
    with pytest.raises(ValueError, match="cannot pass groups"):
        fit_clone(CalibratedClassifierCV(AdaBoostClassifier(), cv=GroupKFold(2)), X, Y, groups=GROUPS)


@pytest.mark.parametrize("weighted", ["scale", "classify"])
def test_the_users_own_requests_stand(weighted):
    model = scaled(GaussianNB())
    with sklearn.config_context(enable_metadata_routing=True):
        for name, step in model.steps:
            step.set_fit_request(sample_weight=name == weighted)
        fitted = CrossDomainCalibrator(model).fit(X, Y, DOMAINS, WEIGHTS, GROUPS).estimator_
    weights = dict.fromkeys(["scale", "classify"]) | {weighted: WEIGHTS}
    np.testing.assert_allclose(fitted["scale"].mean_, np.average(X, axis=0, weights=weights["scale"]))
    np.testing.assert_allclose(fitted["classify"].class_count_, np.bincount(Y, weights["classify"]))


class StopsEarly(GaussianNB):
    """As XGBoost does with early_stopping_rounds."""

    def fit(self, X, y, eval_set=None):
        if eval_set is None:
            raise ValueError("Must have at least 1 validation dataset for early stopping.")
        return super().fit(X, y)


@pytest.mark.parametrize("model", [StopsEarly(), scaled(StopsEarly())])
def test_early_stopping_points_to_calibrating_the_fitted_model(model):
    with pytest.raises(ValueError, match=r"needs an eval_set.*MultiDomainCalibrator"):
        CrossDomainCalibrator(model).fit(X, Y, DOMAINS)
    with pytest.raises(TypeError, match=r"fit got eval_set.*MultiDomainCalibrator"):
        CrossDomainCalibrator(model).fit(X, Y, DOMAINS, eval_set=[(X, Y)])
