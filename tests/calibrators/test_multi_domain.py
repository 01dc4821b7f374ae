import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import comb, expit
from scipy.stats import betabinom
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils import estimator_checks

import ocdlib
from ocdlib import MultiDomainCalibrator
from ocdlib.calibrators.binary import METHODS, apply_map, fit_map

GRID = np.linspace(0, 1, 101)


def scored(seed, n):
    """Three domains, miscalibrated each in its own way."""
    rng = np.random.default_rng(seed)
    scores, domains = rng.uniform(0.1, 0.9, n), np.arange(n) % 3
    return scores, (rng.random(n) < scores ** np.array([0.5, 1, 2.5])[domains]).astype(int), domains


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["age", "dose"])
    y = pd.Series(np.where(X["age"] + rng.normal(size=300) > 0, "sick", "healthy"))
    return X, y, pd.Series(rng.choice(["north", "south"], 300))


def test_naive_is_scikit_learns_isotonic_regression():
    scores, y, domains = scored(0, 300)
    scores = scores.round(2)
    expected = IsotonicRegression(out_of_bounds="clip").fit(scores, y).predict(GRID)
    np.testing.assert_allclose(apply_map("naive", fit_map("naive", scores, y, domains), GRID), expected, atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(5))
def test_robust_reaches_the_optimum_of_a_general_solver(seed):
    scores, y, domains = scored(seed, 45)

    def errors(values):
        return np.bincount(domains, (values - y) ** 2) / np.bincount(domains)

    constraints = [
        {"type": "ineq", "fun": lambda x: x[-1] - errors(x[:-1])},
        {"type": "ineq", "fun": lambda x: np.diff(x[:-1][scores.argsort()])},
    ]
    best = minimize(lambda x: x[-1], np.r_[scores, 1], constraints=constraints, method="SLSQP", tol=1e-10).fun
    fitted = apply_map("robust", fit_map("robust", scores, y, domains), scores)
    assert errors(fitted).max() == pytest.approx(best, abs=2e-5)


def test_bbq_equals_its_definition():
    scores, y, domains = scored(0, 60)
    ordered, outcomes = np.sort(scores), y[scores.argsort()]
    weights, predictions = [], []
    for n_bins in range(1, int(np.ceil(10 * 60 ** (1 / 3))) + 1):
        starts = [b * 60 // n_bins for b in range(1, n_bins)]
        edges = [0, *((ordered[start - 1] + ordered[start]) / 2 for start in starts), 1]
        weight, prediction = 1.0, np.zeros(len(GRID))
        for low, high, inside in zip(edges, edges[1:], np.split(outcomes, starts), strict=False):
            a, n, m = low + high, len(inside), inside.sum()
            weight *= betabinom.pmf(m, n, a, 2 - a) / comb(n, m)
            prediction[(low <= GRID) & (high >= GRID)] = (a + m) / (2 + n)
        weights.append(weight)
        predictions.append(prediction)
    expected = np.average(predictions, axis=0, weights=weights)
    np.testing.assert_allclose(apply_map("bbq", fit_map("bbq", scores, y, domains), GRID), expected)


@pytest.mark.parametrize("classifier", [LogisticRegression(C=0.01), LinearSVC()])
def test_platt_is_scikit_learns_sigmoid(table, classifier):
    X, y, _ = table
    expected = CalibratedClassifierCV(FrozenEstimator(classifier.fit(X, y))).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(
        MultiDomainCalibrator(classifier, "platt").fit(X, y).predict_proba(X), expected, atol=1e-4
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("y", [[0, 1, 0, 1], [1, 1, 1, 1]])
@pytest.mark.parametrize("scores", [[0.1, 0.2, 0.3, 0.4], [0.0, 0.0, 1.0, 1.0], [0.5] * 4])
def test_maps_give_probabilities_beyond_what_they_saw(method, scores, y):
    values = apply_map(method, fit_map(method, np.array(scores), np.array(y), np.array([0, 0, 1, 1])), GRID)
    assert ((values >= 0) & (values <= 1)).all()


@pytest.mark.parametrize("method", METHODS)
def test_data_frames_names_clones_and_files(table, method, tmp_path):
    X, y, domains = table
    classifier = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:100], y[:100])
    before = classifier.predict_proba(X)
    fitted = clone(MultiDomainCalibrator(classifier, method)).fit(X[100:], y[100:], domains=domains[100:])
    assert fitted.score(X, y) > 0.7
    assert fitted.feature_names_in_.tolist() == ["age", "dose"]
    np.testing.assert_array_equal(classifier.predict_proba(X), before)
    ocdlib.save(fitted, tmp_path / "map")
    np.testing.assert_array_equal(ocdlib.load(tmp_path / "map", classifier).predict_proba(X), fitted.predict_proba(X))
    with pytest.raises(ValueError, match="model=classifier"):
        ocdlib.load(tmp_path / "map")


def test_domains_reach_it_in_a_pipeline_and_in_a_search(table):
    X, y, domains = table
    classifier = LogisticRegression().fit(StandardScaler().fit_transform(X), y)
    pipeline = make_pipeline(StandardScaler(), MultiDomainCalibrator(classifier, "robust"))
    assert pipeline.fit(X, y, multidomaincalibrator__domains=domains).score(X, y) > 0.7
    with sklearn.config_context(enable_metadata_routing=True):
        calibrator = MultiDomainCalibrator(LogisticRegression().fit(X, y)).set_fit_request(domains=True)
        search = GridSearchCV(calibrator, {"method": list(METHODS)}, cv=2, error_score="raise")
        assert search.fit(X, y, domains=domains).best_score_ > 0.7


def test_misuse_is_explained(table):
    X, y, _ = table
    with pytest.raises(NotFittedError, match="Fit it on training data first"):
        MultiDomainCalibrator(LogisticRegression()).fit(X, y)
    with pytest.raises(ValueError, match="needs the domain of each row"):
        MultiDomainCalibrator(LogisticRegression().fit(X, y), "robust").fit(X, y)
    with pytest.raises(ValueError, match="has 3 classes"):
        MultiDomainCalibrator(LogisticRegression().fit(X, np.arange(300) % 3)).fit(X, y)


class FirstColumn(ClassifierMixin, BaseEstimator):
    """A fitted classifier that takes any number of features, as scikit-learn's checks need."""

    classes_ = np.array([0, 1])

    def __sklearn_is_fitted__(self):
        return True

    def fit(self, X, y):
        return self

    def decision_function(self, X):
        return sklearn.utils.check_array(X)[:, 0]


def check_name(check):
    return getattr(check, "func", check).__name__


# These checks choose their own classes or features, or want the classifier to learn: here it is fitted already.
NOT_FOR_A_FITTED_CLASSIFIER = {
    "check_classifier_data_not_an_array",
    "check_classifiers_classes",
    "check_classifiers_train",
    "check_estimators_dtypes",
    "check_fit2d_1feature",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
}


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=check_name(check))
        for estimator, check in estimator_checks.estimator_checks_generator(MultiDomainCalibrator(FirstColumn()))
        if check_name(check) not in NOT_FOR_A_FITTED_CLASSIFIER
    ],
)
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 999), st.integers(2, 5))
def test_robust_converges_and_beats_naive_when_domains_barely_overlap(seed, n_domains):
    rng = np.random.default_rng(seed)
    domains, y = np.arange(300) % n_domains, rng.integers(2, size=300)
    scores = expit(rng.normal(0, 8, n_domains)[domains] * (y - 0.5) + rng.normal(size=300))
    fitted = (apply_map(method, fit_map(method, scores, y, domains), scores) for method in ("robust", "naive"))
    robust, naive = ((np.bincount(domains, (each - y) ** 2) / np.bincount(domains)).max() for each in fitted)
    assert robust <= naive + 1e-5


@pytest.mark.parametrize("method", METHODS)
def test_a_classifier_that_is_all_but_certain_is_mapped_too(method):
    scores = expit(np.linspace(-60, 60, 2000))
    values = apply_map(method, fit_map(method, scores, (scores > 0.5).astype(int), np.arange(2000) % 2), GRID)
    assert values[0] < 0.01 < 0.99 < values[-1]
