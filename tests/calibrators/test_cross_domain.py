import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils import estimator_checks

import ocdlib
from ocdlib import CrossDomainCalibrator
from ocdlib.calibrators._classifiers import temperature_model
from ocdlib.calibrators._classifiers.neighbours import Neighbours
from ocdlib.metrics import ece

NO_DOMAINS = "ignore:.*falls back to temperature scaling"


def make_shift(n_domains=5, n=300, shift=1.0, seed=0):
    """Three classes. In each domain, every class's mean is moved at random, by about ``shift`` a feature."""
    rng = np.random.default_rng(seed)
    domains, y = np.repeat(np.arange(n_domains), n), rng.integers(3, size=n_domains * n)
    means = 0.5 * rng.normal(size=(3, 20)) + shift * rng.normal(size=(n_domains, 3, 20))
    return means[domains, y] + rng.normal(size=(len(y), 20)), y, domains


@pytest.fixture(scope="module")
def table():
    X, y, domains = make_shift(3, 100)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(X[:, :3], columns=["age", "dose", "weight"], index=rng.permutation(300))
    frame["dose"] = frame["dose"].astype("Float64").mask(rng.random(300) < 0.2)
    frame["ward"] = pd.Categorical(np.where(rng.random(300) < 0.1, None, np.array(["a", "b", "c"])[y]))
    return frame, pd.Series(np.array(["flu", "cold", "well"])[y]), pd.Series(np.array(["n", "s", "w"])[domains])


@pytest.mark.filterwarnings(NO_DOMAINS)
@estimator_checks.parametrize_with_checks([CrossDomainCalibrator(LogisticRegression())])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_under_a_shift_it_closes_most_of_the_gap_and_costs_little_at_home():
    X, y, domains = make_shift(14, 400)
    is_held_out = np.arange(len(y)) % 2 == 0
    train, home, away = (domains < 4) & ~is_held_out, (domains < 4) & is_held_out, domains >= 4
    ours = CrossDomainCalibrator(LogisticRegression()).fit(X[train], y[train], domains=domains[train])
    logits = ours.estimator_.decision_function(X)
    plain = ocdlib.TemperatureScaling().fit(logits[home], y[home]).predict_proba(logits)
    proba = ours.predict_proba(X)
    assert ece(y[away], proba[away]) < ece(y[away], plain[away]) / 2
    assert log_loss(y[away], proba[away]) < log_loss(y[away], plain[away])
    assert ece(y[home], proba[home]) < ece(y[home], plain[home]) + 0.03
    np.testing.assert_array_equal(proba.argmax(axis=1), LogisticRegression().fit(X[train], y[train]).predict(X))


def test_domains_that_are_alike_leave_the_temperature_alone():
    X, y, domains = make_shift(3, 1000, shift=0)
    fitted = CrossDomainCalibrator(LogisticRegression()).fit(X[::2], y[::2], domains=domains[::2])
    assert np.median(fitted.predict_temperature(X[1::2])) == pytest.approx(fitted.source_temperature_, rel=0.15)


@pytest.mark.parametrize(("domains", "cause"), [(None, "got no domains"), (["one"] * 900, "only one source domain")])
def test_one_domain_says_so_and_gives_temperature_scaling_on_held_out_rows(domains, cause):
    X, y, _ = make_shift(3, shift=0)
    model, folds = RidgeClassifier(alpha=500), KFold(3)
    with pytest.warns(UserWarning, match=cause):
        fitted = CrossDomainCalibrator(model, cv=folds).fit(X, y, domains=domains)
    held_out = cross_val_predict(model, X, y, cv=folds, method="decision_function")
    expected = ocdlib.TemperatureScaling().fit(held_out, y).temperature_
    assert expected < 0.5
    np.testing.assert_allclose(fitted.predict_temperature(X), expected, rtol=0.06)


def test_domains_that_share_no_class_say_so():
    X, y, _ = make_shift(1)
    with pytest.warns(UserWarning, match="No domain can be left out"):
        assert np.isfinite(CrossDomainCalibrator(GaussianNB()).fit(X, y, domains=y).predict_proba(X)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "estimator",
    [
        LinearSVC(random_state=0),
        GaussianNB(),
        RandomForestClassifier(5, random_state=0),
        GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [3]}, cv=KFold(2)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_classifier_keeps_its_predictions_even_with_a_class_of_one_row(estimator):
    X, y, domains = make_shift(3, 60)
    y[0] = 7
    fitted = CrossDomainCalibrator(estimator).fit(X, y, domains=domains)
    proba = fitted.predict_proba(X + 1)
    assert proba.shape == (180, 4)
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    np.testing.assert_array_equal(fitted.classes_[proba.argmax(axis=1)], fitted.estimator_.predict(X + 1))
    np.testing.assert_allclose(fitted.predict_proba(X[7:8] + 1), proba[7:8])


@pytest.mark.filterwarnings("error")
def test_a_model_without_errors_is_not_made_certain():
    X, y, domains = make_shift(3, 50, shift=0)
    X[:, 0] += 30 * y
    fitted = CrossDomainCalibrator(RidgeClassifier()).fit(X, y, domains=domains)
    assert 0.9 < fitted.predict_proba(X).max(axis=1).mean() < 0.9999


PREPARE = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["ward"]), remainder=SimpleImputer())


@pytest.mark.parametrize(
    "estimator", [HistGradientBoostingClassifier(max_iter=3), make_pipeline(PREPARE, LogisticRegression())]
)
def test_a_frame_with_missing_and_categorical_values_is_fitted_and_saved(estimator, table, tmp_path):
    X, y, domains = table
    fitted = CrossDomainCalibrator(estimator).fit(X, y, domains=domains)
    new = X.head(20).assign(ward=pd.Categorical(["z", "a", None, "c"] * 5))
    proba = fitted.predict_proba(new)
    assert np.isfinite(proba).all()
    assert np.ptp(fitted.predict_temperature(new)) > 0
    assert fitted.feature_names_in_.tolist() == X.columns.tolist()
    np.testing.assert_array_equal(fitted.predict(new), fitted.estimator_.predict(new))

    ocdlib.save(fitted, path := tmp_path / "calibration.npz")
    np.testing.assert_array_equal(ocdlib.load(path, model=fitted.estimator_).predict_proba(new), proba)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(new), proba)
    with pytest.raises(ValueError, match="CrossDomainCalibrator is its estimator_"):
        ocdlib.load(path)


def test_columns_in_another_order_give_the_same_result_where_the_classifier_goes_by_name(table):
    X, y, domains = table
    fitted = CrossDomainCalibrator(make_pipeline(PREPARE, LogisticRegression())).fit(X, y, domains=domains)
    np.testing.assert_allclose(fitted.predict_proba(X.iloc[:, ::-1]), fitted.predict_proba(X))


def test_texts_go_through_a_pipeline_and_are_saved(tmp_path):
    X, y, domains = make_shift(3, 60)
    texts = [" ".join(f"word{column}" for column in np.flatnonzero(row > 0)) for row in X]
    fitted = CrossDomainCalibrator(make_pipeline(TfidfVectorizer(), LogisticRegression())).fit(texts, y, domains)
    ocdlib.save(fitted, path := tmp_path / "calibration.npz")
    new = ["word1 word2", "nothing known", ""]
    proba = fitted.predict_proba(new)
    assert np.isfinite(proba).all()
    np.testing.assert_array_equal(ocdlib.load(path, model=fitted.estimator_).predict_proba(new), proba)


def test_the_work_is_capped_however_many_rows_and_domains_there_are():
    calls = []

    class Counting(GaussianNB):
        def fit(self, X, y):
            calls.append("fit")
            return super().fit(X, y)

        def predict_proba(self, X):
            calls.append(len(X))
            return super().predict_proba(X)

    X, y, domains = make_shift(40, 500)
    fitted = CrossDomainCalibrator(Counting(), max_reference=100).fit(X, y, domains=domains)
    assert calls.count("fit") == 7
    assert max(size for size in calls if size != "fit") == 2000
    assert np.bincount(fitted.neighbours_.labels_).tolist() in ([34, 33, 33], [33, 34, 33], [33, 33, 34])
    calls.clear()
    fitted.predict_proba(X[:600])
    assert calls == [600]


def test_rows_without_weight_count_for_nothing():
    X, y, domains = make_shift(3, 80)
    weights, model = np.arange(240) % 4, make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
    spoiled = np.where(weights[:, None] == 0, 9.0, X)
    first, second = (CrossDomainCalibrator(model).fit(each, y, domains, weights) for each in (X, spoiled))
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"estimator": LogisticRegression}, TypeError, "such as LogisticRegression"),
        ({"estimator": LinearRegression()}, TypeError, "neither decision_function nor predict_proba"),
        ({"estimator": FrozenEstimator(GaussianNB())}, ValueError, "use MultiDomainCalibrator"),
        ({"estimator": SVC(kernel="precomputed")}, ValueError, "precomputed kernel"),
        ({"cv": 1}, ValueError, "cv is 1"),
        ({"max_reference": 0}, ValueError, "max_reference is 0"),
        ({"domains": ["a", "b"]}, ValueError, "domains has 2 rows where 60"),
        ({"domains": ["a", None] * 30}, ValueError, "domains is missing in row 1"),
    ],
)
def test_bad_input_names_its_cause(changes, error, message):
    X, y, domains = make_shift(2, 30)
    parameters = {"estimator": GaussianNB(), "domains": domains} | changes
    domains = parameters.pop("domains")
    with pytest.raises(error, match=message):
        CrossDomainCalibrator(**parameters).fit(X, y, domains=domains)


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
def test_distances_are_those_of_brute_force(container):
    X, y, _ = make_shift(2, 300)
    X = StandardScaler().fit(X[:200]).transform(X)
    found = Neighbours().fit(container(X[:200]), y[:200]).distances(container(X[200:]), y[200:])
    squared, is_own = cdist(X[200:], X[:200], "sqeuclidean"), y[200:, None] == y[:200]
    expected = [np.sort(np.where(mask, squared, np.inf))[:, :3].mean(axis=1) + 0.02 for mask in (is_own, ~is_own)]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_the_farthest_row_stands_in_for_neighbours_that_a_class_lacks():
    reference, labels = sparse.csr_array([[1.0], [2], [3], [9]]), np.array([0, 0, 0, 1])
    own, other = Neighbours().fit(reference, labels).distances(np.zeros((3, 1)), np.array([0, 1, 2]))
    offset = 1e-3 * (1 + 4 + 9 + 81) / 4
    np.testing.assert_allclose([own - offset, other - offset], [[14 / 3, 81, 81], [81, 14 / 3, 14 / 3]])


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_loss_is_scikit_learns_and_its_gradient_is_right(noise):
    rng = np.random.default_rng(0)
    logits, labels, signals = rng.normal(size=(50, 3)), rng.integers(3, size=50), rng.normal(size=(50, 4))
    coefficients, arguments = rng.normal(size=4) / 3, (logits, labels, signals, np.full(50, 0.02), noise)
    loss, gradient = temperature_model._loss(coefficients, *arguments)
    proba = softmax(logits / np.exp(signals @ coefficients)[:, None], axis=1)
    assert loss == pytest.approx(log_loss(labels, (1 - noise) * proba + noise / 3))
    numerical = approx_fprime(coefficients, lambda each: temperature_model._loss(each, *arguments)[0])
    np.testing.assert_allclose(gradient, numerical, atol=1e-5)
