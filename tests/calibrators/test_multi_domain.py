import tracemalloc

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
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils import estimator_checks

import ocdlib
from ocdlib import MultiDomainCalibrator
from ocdlib.calibrators._classifiers.wrapped import class_probabilities
from ocdlib.calibrators._numerics.curves import FITS, apply_map, fit_map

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


@pytest.mark.parametrize("classifier", [LogisticRegression(class_weight={"sick": 5}), LinearSVC()])
def test_platt_is_scikit_learns_sigmoid(table, classifier):
    X, y, _ = table
    expected = CalibratedClassifierCV(FrozenEstimator(classifier.fit(X, y))).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(
        MultiDomainCalibrator(classifier, "platt").fit(X, y).predict_proba(X), expected, atol=1e-4
    )


@pytest.mark.parametrize("method", FITS)
@pytest.mark.parametrize("y", [[0, 1, 0, 1], [1, 1, 1, 1]])
@pytest.mark.parametrize("scores", [[0.1, 0.2, 0.3, 0.4], [0.0, 0.0, 1.0, 1.0], [0.5] * 4])
def test_maps_give_probabilities_beyond_what_they_saw(method, scores, y):
    values = apply_map(method, fit_map(method, np.array(scores), np.array(y), np.array([0, 0, 1, 1])), GRID)
    assert ((values >= 0) & (values <= 1)).all()


@pytest.mark.parametrize("method", ["auto", *FITS])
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
        search = GridSearchCV(calibrator, {"method": list(FITS)}, cv=2, error_score="raise")
        assert search.fit(X, y, domains=domains).best_score_ > 0.7


def test_misuse_is_explained(table):
    X, y, _ = table
    with pytest.raises(NotFittedError, match="Fit it on training data first"):
        MultiDomainCalibrator(LogisticRegression()).fit(X, y)
    with pytest.raises(ValueError, match="needs the domain of each row"):
        MultiDomainCalibrator(LogisticRegression().fit(X, y), "robust").fit(X, y)
    with pytest.raises(ValueError, match="none of the classes"):
        MultiDomainCalibrator(LogisticRegression().fit(X, np.arange(300) % 3)).fit(X, y)
    with pytest.raises(ValueError, match="sample_weight is negative in row 0"):
        MultiDomainCalibrator(LogisticRegression().fit(X, y)).fit(X, y, sample_weight=-np.ones(300))
    with pytest.raises(ValueError, match="counts weights as rows"):
        MultiDomainCalibrator(LogisticRegression().fit(X, y), "bbq").fit(X, y, sample_weight=np.full(300, 1e15))


class FirstColumn(ClassifierMixin, BaseEstimator):
    """A fitted classifier that takes any number of features, as scikit-learn's checks need."""

    classes_ = np.arange(4)

    def __sklearn_is_fitted__(self):
        return True

    def fit(self, X, y):
        return self

    def decision_function(self, X):
        return sklearn.utils.check_array(X)[:, :1] * self.classes_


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
        for method in ("auto", "naive")
        for estimator, check in estimator_checks.estimator_checks_generator(
            MultiDomainCalibrator(FirstColumn(), method)
        )
        if check_name(check) not in NOT_FOR_A_FITTED_CLASSIFIER
        and (method, check_name(check)) != ("auto", "check_classifiers_one_label")  # Ten rows do not overrule a model.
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


@pytest.mark.parametrize("method", FITS)
def test_a_classifier_that_is_all_but_certain_is_mapped_too(method):
    scores = expit(np.linspace(-60, 60, 2000))
    values = apply_map(method, fit_map(method, scores, (scores > 0.5).astype(int), np.arange(2000) % 2), GRID)
    assert values[0] < 0.01 < 0.99 < values[-1]


@pytest.mark.parametrize("classifier", [LinearSVC(), LogisticRegression()])
@pytest.mark.parametrize(
    "values",
    [
        np.array([50.0, 100, 150, 200]),
        np.array([-4000.0, -3000, -2000, -1000]),
        np.array([1e7, 2e7, 3e7, 4e7]),
        np.float32([20, 24, 28, 32]),
    ],
)
def test_decision_values_keep_their_order_where_a_sigmoid_saturates(classifier, values, tmp_path):
    X, y = values[:, None], np.array([0, 0, 1, 1])
    classifier.fit([[0], [1]], [0, 1])
    classifier.coef_, classifier.intercept_ = np.ones((1, 1), X.dtype), np.zeros(1, X.dtype)
    for method in ("naive", "robust"):
        ocdlib.save(MultiDomainCalibrator(classifier, method).fit(X, y, domains=[0, 1, 0, 1]), tmp_path / method)
        np.testing.assert_allclose(ocdlib.load(tmp_path / method, classifier).predict_proba(X)[:, 1], y)
    for method in ("platt", "bbq"):
        fitted = MultiDomainCalibrator(classifier, method).fit(X, y, sample_weight=[100] * 4)
        np.testing.assert_allclose(fitted.predict_proba(X)[:, 1], y, atol=0.06)


@pytest.mark.parametrize("method", FITS)
@pytest.mark.parametrize("seed", range(3))
def test_whole_weights_equal_repeated_rows(method, seed):
    scores, y, domains = scored(seed, 90)
    weights = np.random.default_rng(seed).integers(4, size=90) * (domains != seed)  # One domain has no weight at all.
    weighted = fit_map(method, scores.round(2), y, domains, weights.astype(float))
    repeated = fit_map(method, *(np.repeat(column, weights) for column in (scores.round(2), y, domains)))
    np.testing.assert_allclose(apply_map(method, weighted, GRID), apply_map(method, repeated, GRID), atol=1e-6)


@pytest.mark.filterwarnings("ignore:Since FrozenEstimator")
@pytest.mark.parametrize(("method", "theirs"), [("naive", "isotonic"), ("platt", "sigmoid")])
def test_fractional_weights_are_scikit_learns(method, theirs):
    scores, y, _ = scored(0, 200)
    X, weights = 4 * scores[:, None] - 2, np.random.default_rng(0).exponential(size=200)
    classifier = LinearSVC().fit(X, y)
    expected = CalibratedClassifierCV(FrozenEstimator(classifier), method=theirs).fit(X, y, sample_weight=weights)
    fitted = MultiDomainCalibrator(classifier, method).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(fitted.predict_proba(X), expected.predict_proba(X), atol=1e-4)


def test_bbq_needs_about_the_memory_of_the_isotonic_map():
    peaks, rows = {}, scored(0, 100_000)
    for method in ("naive", "bbq"):
        tracemalloc.start()
        fit_map(method, *rows)
        peaks[method] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks["bbq"] < 2 * peaks["naive"]


def test_platt_is_not_flattened_by_a_forests_zeros_and_ones():
    """These votes are calibrated, but for one error in a hundred where all trees agree."""
    rng = np.random.default_rng(0)
    votes = rng.choice(np.r_[[0] * 10, 1:10, [10] * 10], 20_000) / 10
    y = (rng.random(20_000) < votes.clip(0.01, 0.99)).astype(int)
    mapped = apply_map("platt", fit_map("platt", votes, y, np.zeros(20_000)), np.array([0, 0.1, 0.9, 1]))
    np.testing.assert_allclose(mapped, [0.01, 0.1, 0.9, 0.99], atol=0.06)


@pytest.fixture(scope="module")
def four_classes():
    X, y = make_classification(1800, 8, n_informative=4, n_classes=4, flip_y=0.1, random_state=0)
    return X, np.array(list("wxyz"))[y], np.arange(1800) % 3


def test_several_classes_are_mapped_as_in_scikit_learn(four_classes):
    X, y, _ = four_classes
    classifier = GaussianNB().fit(X[:600], y[:600])
    expected = CalibratedClassifierCV(FrozenEstimator(classifier), method="isotonic").fit(X[600:1200], y[600:1200])
    fitted = MultiDomainCalibrator(classifier, "naive").fit(X[600:1200], y[600:1200])
    np.testing.assert_allclose(fitted.predict_proba(X), expected.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("method", ["auto", *FITS])
@pytest.mark.parametrize("classifier", [RandomForestClassifier(5, random_state=0), LinearSVC(C=1e-4)])
def test_every_map_calibrates_several_classes_and_is_saved(four_classes, method, classifier, tmp_path):
    X, y, domains = four_classes
    classifier.fit(X[:600], y[:600])
    fitted = MultiDomainCalibrator(classifier, method).fit(X[600:1200], y[600:1200], domains[600:1200])
    ocdlib.save(fitted, tmp_path / "maps")
    proba = ocdlib.load(tmp_path / "maps", classifier).predict_proba(X[1200:])
    np.testing.assert_array_equal(proba, fitted.predict_proba(X[1200:]))
    before, after = (
        ocdlib.metrics.brier(y[1200:], each, classes=classifier.classes_)
        for each in (class_probabilities(classifier, X[1200:]), proba)
    )
    assert after < before


@pytest.mark.parametrize("method", ["auto", *FITS])
def test_classes_that_validation_lacks_and_huge_logits_give_probabilities(four_classes, method):
    X, y, domains = four_classes
    classifier, seen = LogisticRegression().fit(X, y), y != "z"
    fitted = MultiDomainCalibrator(classifier, method).fit(1e3 * X[seen][:200], y[seen][:200], domains[seen][:200])
    proba = fitted.predict_proba(np.r_[X, 1e6 * X])
    assert proba.min() >= 0
    np.testing.assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n_classes", "n_rows", "n_copies"), [(2, 20, 1), (2, 100, 1), (10, 100, 1), (2, 40, 8)])
def test_by_default_few_rows_leave_a_good_model_no_worse(n_classes, n_rows, n_copies):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 10))
    y = (3 * X + rng.gumbel(size=X.shape))[:, :n_classes].argmax(axis=1)
    classifier, losses = LogisticRegression().fit(X[4000:], y[4000:]), []
    for start in range(0, 2000, 100):
        rows = np.repeat(start + np.arange(n_rows), n_copies)
        proba = MultiDomainCalibrator(classifier).fit(X[rows], y[rows]).predict_proba(X[2000:4000])
        assert proba[np.arange(2000), y[2000:4000]].min() > 0
        losses.append(log_loss(y[2000:4000], proba))
    assert np.mean(losses) < log_loss(y[2000:4000], classifier.predict_proba(X[2000:4000])) + 0.015


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        (expit, "none"),
        (lambda z: expit(z / 3), "ts"),
        (lambda z: expit(z - 2), "platt"),
        (lambda z: np.where(z > 0, 0.8, 0.1), "blend"),
    ],
)
def test_by_default_many_rows_get_the_map_that_they_call_for(truth, expected, tmp_path):
    rng = np.random.default_rng(0)
    X, classifier = rng.normal(0, 3, (4000, 1)), LogisticRegression().fit([[0], [1]], [0, 1])
    classifier.coef_, classifier.intercept_ = np.ones((1, 1)), np.zeros(1)
    fitted = MultiDomainCalibrator(classifier).fit(X, rng.random(4000) < truth(X[:, 0]))
    assert fitted.method_ == expected
    ocdlib.save(fitted, tmp_path / "map")
    assert abs(ocdlib.load(tmp_path / "map", classifier).predict_proba(X)[:, 1] - truth(X[:, 0])).mean() < 0.02
