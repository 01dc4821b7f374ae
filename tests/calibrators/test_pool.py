"""The pool: its parts against outside truth, and its three steps on simulated shifts."""

from copy import copy

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, cross_val_predict
from sklearn.neighbors import NearestNeighbors

import ocdlib
from ocdlib import Outputs, PooledCalibrator, metrics
from ocdlib.calibrators._numerics import learning, opinions
from ocdlib.calibrators._numerics.signals import WEIGHTS


def clusters(seed, n=600, push=0.0, shares=(0.25,) * 4, separation=3.0):
    """A model that is exact without a ``push``, which moves every row towards the first class."""
    rng = np.random.default_rng(seed)
    y = rng.choice(4, n, p=shares)
    features = separation * np.eye(4, 10)[y] + rng.normal(size=(n, 10)) + push * np.eye(10)[[0, 5, 6]].sum(axis=0)
    return Outputs(separation * features[:, :4], np.arange(n) % 3, features), y


@pytest.fixture(scope="module")
def fitted():
    return PooledCalibrator().fit(*clusters(0))


@pytest.fixture
def pool(fitted):
    return copy(fitted)


def test_the_closed_forms_of_kernel_ridge_are_scikit_learns_refits(monkeypatch):
    monkeypatch.setattr(opinions, "RIDGE_PENALTIES", (0.5,))
    outputs, y = clusters(0, 40)
    gram, targets = rbf_kernel(outputs.features, gamma=0.05), np.eye(4)[y] - 0.25
    ridge, theirs = opinions.KernelRidge.fit(gram, targets), KernelRidge(0.5, kernel="precomputed")
    by_row = cross_val_predict(theirs, gram, targets, cv=LeaveOneOut())
    by_domain = cross_val_predict(theirs, gram, targets, groups=outputs.domains, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(targets - ridge.row_residuals(), by_row, atol=1e-5)
    np.testing.assert_allclose(targets - ridge.group_residuals(outputs.domains), by_domain, atol=1e-5)


def test_a_rows_weights_lie_on_its_nearest_neighbours():
    rows = clusters(0, 200)[0].features
    graph = opinions.neighbour_graph(opinions.squared_distances(np, rows, rows))
    nearest = NearestNeighbors(n_neighbors=opinions.N_NEIGHBOURS + 1).fit(rows).kneighbors(return_distance=False)
    weights = np.take_along_axis(graph, nearest, axis=1)
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=0.02)
    assert (np.diff(weights) <= 1e-12).all()


def test_from_the_true_classes_the_mixture_is_linear_discriminant_analysis(monkeypatch):
    monkeypatch.setattr(opinions, "ANCHOR", 1.0)
    monkeypatch.setattr(opinions, "SHRINKAGE", 0.0)
    outputs, y = clusters(0, 20_000, shares=(0.4, 0.3, 0.2, 0.1), separation=1.5)
    rows = outputs.features - outputs.features.mean(axis=0)
    slopes, intercepts, log_shares = opinions.fit_mixture(rows, np.eye(4)[y], np.zeros(4))
    found = opinions.normalised(np, rows @ slopes + intercepts + log_shares)
    np.testing.assert_allclose(found, LinearDiscriminantAnalysis().fit(rows, y).predict_proba(rows), atol=0.01)


def test_separability_is_that_of_two_gaussians():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(2, 4000, 5))
    assert opinions.separability(source, np.ones(4000), target) < 0.05
    moved = opinions.separability(source, np.ones(4000), target + np.eye(5)[0])
    assert moved == pytest.approx(2 * 0.7602 - 1, abs=0.04)  # The AUC is Phi(1 / sqrt(2)).


def test_the_correction_of_residuals_is_the_mode_of_a_gaussian_process():
    outputs, y = clusters(0, 6, separation=1)
    proba, kernel = opinions.normalised(np, outputs.logits), 2 * rbf_kernel(outputs.features, gamma=0.05)

    def loss(values):
        values = values.reshape(6, 4)
        penalty = (values * np.linalg.solve(kernel, values)).sum() / 2
        return penalty - log_softmax(np.log(proba) + values, axis=1)[np.arange(6), y].sum()

    mode = minimize(loss, np.zeros(24)).x.reshape(6, 4)
    np.testing.assert_allclose(kernel @ learning.fit_residuals(proba, y, kernel), mode, atol=1e-3)


@pytest.mark.parametrize("seed", range(1, 4))
def test_each_step_mends_more_of_a_shift_and_says_what_it_changed(seed, pool):
    new, y = clusters(seed, push=3)
    ts = ocdlib.TemperatureScaling().fit(*clusters(0))
    scores = [metrics.brier(y[25:], each.predict_proba(new[25:])) for each in (ts, pool)]
    scores.append(metrics.brier(y[25:], pool.settle(new).predict_proba(new[25:])))
    assert pool.changed_ == np.mean(pool.predict(new) != new.logits.argmax(axis=1)) > 0.1
    scores.append(metrics.brier(y[25:], pool.learn(new[:25], y[:25]).predict_proba(new[25:])))
    assert pool.changed_ == pytest.approx(np.mean(pool.predict(new) != new.logits.argmax(axis=1)))
    assert scores == sorted(scores, reverse=True)
    assert scores[2] < scores[0] / 2
    assert pool.accuracy_.low < np.mean(pool.predict(new) == y) < pool.accuracy_.high


@pytest.mark.parametrize("shares", [(0.25,) * 4, (0.7, 0.1, 0.1, 0.1), (0.5, 0.5, 0, 0), (1, 0, 0, 0)])
def test_other_class_shares_cost_nothing(shares, pool):
    new, y = clusters(1, shares=shares)
    exact = opinions.normalised(np, new.logits)
    assert metrics.brier(y, pool.settle(new).predict_proba(new)) < metrics.brier(y, exact) + 0.005


@pytest.mark.parametrize(("mean", "slope"), [(-4, 1.2), (-1.1, 1.2), (0, 1.2), (0, 3)])
def test_an_exact_risk_model_with_features_stays_exact_when_the_case_mix_changes(mean, slope):
    rng = np.random.default_rng(0)

    def patients(n, sicker=0.0, spread=1.0, other=0.0):
        features = rng.normal(size=(n, 6)) * [spread, 1, 1, 1, 1, 1] + [sicker, other, other, 0, 0, 0]
        return Outputs(mean + slope * features[:, 0], features=features), expit(mean + slope * features[:, 0])

    source, risks = patients(8000)
    pool = PooledCalibrator().fit(source, rng.random(8000) < risks)
    for case_mix in [{}, {"sicker": 1.2}, {"sicker": -1}, {"spread": 0.5}, {"sicker": 1, "other": 1.5}]:
        new, risks = patients(1000, **case_mix)
        assert abs(pool.settle(new).predict_proba(new)[:, 1] - risks).mean() < 0.1 * risks.mean()


def test_keep_predictions_keeps_them_at_every_step_and_still_gains():
    new, y = clusters(1, push=3)
    pool = PooledCalibrator(keep_predictions=True).fit(*clusters(0))
    before = metrics.brier(y, opinions.normalised(np, new.logits))
    for step in (lambda: pool, lambda: pool.settle(new), lambda: pool.learn(new[:50], y[:50])):
        np.testing.assert_array_equal(step().predict_proba(new).argmax(axis=1), new.logits.argmax(axis=1))
        assert pool.changed_ == 0
        assert metrics.brier(y, pool.predict_proba(new)) < before


def test_after_all_steps_it_is_saved_whole_and_no_row_depends_on_its_batch(pool, tmp_path):
    new, y = clusters(1, n=1300, push=2)
    proba = pool.settle(new).learn(new[:400], y[:400]).predict_proba(new)
    ocdlib.save(pool, tmp_path / "pool")
    loaded = ocdlib.load(tmp_path / "pool")
    np.testing.assert_allclose(loaded.predict_proba(new[1200:1201]), proba[1200:1201], rtol=1e-6)
    assert (loaded.accuracy_, loaded.certificate(0.8)) == (pool.accuracy_, pool.certificate(0.8))
    assert loaded.certificate(0.8).certified


def test_a_step_replaces_itself_and_those_after_it(pool, fitted):
    (first, first_y), (second, second_y) = clusters(1, push=3), clusters(2, push=-2)
    pool.settle(first).learn(first[:30], first_y[:30]).settle(second)
    np.testing.assert_array_equal(pool.predict_proba(second), copy(fitted).settle(second).predict_proba(second))
    with pytest.raises(NotFittedError, match="no labels"):
        pool.threshold()
    once = copy(pool).learn(second[30:60], second_y[30:60]).predict_proba(second)
    pool.learn(second[:30], second_y[:30]).learn(second[30:60], second_y[30:60])
    np.testing.assert_array_equal(pool.predict_proba(second), once)
    np.testing.assert_array_equal(pool.fit(*clusters(0)).predict_proba(second), fitted.predict_proba(second))


@pytest.mark.parametrize("n", [1, 5, 40])
def test_it_learns_without_settling_from_any_number_of_labels(n, pool):
    new, y = clusters(1)
    assert metrics.brier(y, pool.learn(new[:n], y[:n]).predict_proba(new)) < 0.1
    assert pool.accuracy_.n == n


def test_the_interval_and_the_threshold_of_learn_hold(pool):
    new, y = clusters(1, n=1000, push=2.5, separation=2)
    pool.settle(new)
    covered, broken = [], []
    for seed in range(40):
        rows = np.random.default_rng(seed).integers(1000, size=120)
        proba = pool.learn(new[rows], y[rows]).predict_proba(new)
        correct, accepted = proba.argmax(axis=1) == y, proba.max(axis=1) >= pool.certificate(0.8).threshold
        covered.append(pool.accuracy_.low <= correct.mean() <= pool.accuracy_.high)
        broken.append(accepted.any() and correct[accepted].mean() < 0.8)
    assert sum(covered) >= 37
    assert sum(broken) <= 2


def test_the_expected_threshold_is_finite_where_50_labels_certify_none(pool):
    new, y = clusters(1, n=1000, separation=1.5)
    pool.fit(*clusters(0, 2000, separation=1.5)).settle(new).learn(new[:50], y[:50])
    with pytest.warns(UserWarning, match="Not certified: expected_threshold gives"):
        assert pool.threshold(0.9) == np.inf
    proba = pool.predict_proba(new)
    accepted = proba.max(axis=1) >= pool.expected_threshold(0.9)
    assert proba.max(axis=1)[accepted].mean() == pytest.approx(0.9, abs=0.005)
    assert np.mean(proba.argmax(axis=1)[accepted] == y[accepted]) == pytest.approx(0.9, abs=0.06)
    curve = pool.expected_precision()
    assert curve["coverage"].iloc[-1] == 1
    assert curve["expected_precision"].is_monotonic_decreasing
    assert pool.expected_threshold(1.0) == np.inf


def test_bad_input_is_named_and_loses_nothing(pool):
    new, y = clusters(1, push=2)
    before = pool.settle(new).predict_proba(new)
    sorted_rows = np.argsort(y)[:60]
    for step, message in [
        (lambda: pool.settle(new.logits), "needs 'features'"),
        (lambda: pool.settle(Outputs(new.logits, features=new.features[:, :3])), "3 columns, but had 10"),
        (lambda: pool.learn(new[:30], y[:20]), "20 rows where 30"),
        (lambda: pool.learn(new[sorted_rows], y[sorted_rows]), "no random sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            step()
    np.testing.assert_array_equal(pool.predict_proba(new), before)
    with pytest.raises(TypeError, match="No temperature"):
        pool.predict_temperature(new)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"fit": {}}, "the keys"),
        (WEIGHTS | {"fit": {"kernal far": 1}}, "kernel"),
        (WEIGHTS | {"settle": {"kernel appart": 1}}, "apart"),
        (WEIGHTS | {"fit": {"kernel": -1}}, "weight of 'kernel'"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        PooledCalibrator(weights=weights).fit(*clusters(0, 50))
