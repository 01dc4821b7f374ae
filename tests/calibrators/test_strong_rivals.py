"""Structured matrix scaling against its authors' library, and EM, CPCS and the ensemble against closed forms."""

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, logit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ocdlib import Outputs, TemperatureScaling
from ocdlib.calibrators.cpcs import ImportanceWeightedTemperatureScaling
from ocdlib.calibrators.em import ClassShareEM
from ocdlib.calibrators.ensemble import SeedEnsemble
from ocdlib.calibrators.matrix import StructuredMatrixScaling
from ocdlib.methods import METHODS


def gaussians(seed, shares, n):
    """The log-likelihoods of classes with unit Gaussians, sharpened and biased as a model might give them."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), n, p=shares)
    likelihoods = 2 * (2 * np.eye(len(shares))[labels] + rng.normal(size=(n, len(shares))))
    return 2 * likelihoods + np.arange(len(shares)), labels, likelihoods


@pytest.mark.parametrize("n_classes", [3, 6])
def test_matrix_scaling_agrees_with_probmetrics(n_classes):
    theirs = pytest.importorskip("probmetrics.calibrators").SMSCalibrator()
    logits, labels, _ = gaussians(0, [1 / n_classes] * n_classes, 600)
    proba = softmax(logits / 2, axis=1)
    ours = StructuredMatrixScaling().fit(logits[:400], labels[:400]).predict_proba(logits[400:])
    np.testing.assert_allclose(ours, theirs.fit(proba[:400], labels[:400]).predict_proba(proba[400:]), atol=2e-3)


def test_em_starts_from_the_likeliest_temperature_and_offsets_and_finds_no_change_at_home():
    logits, labels, _ = gaussians(0, [0.5, 0.3, 0.2], 1000)
    best = minimize(lambda v: -log_softmax(logits / v[0] + v[1:], axis=1)[range(1000), labels].mean(), [1, 0, 0, 0]).x
    found = ClassShareEM(penalty=0).fit(logits, labels).settle(logits).predict_proba(logits)
    np.testing.assert_allclose(found, softmax(logits / best[0] + best[1:], axis=1), atol=1e-3)


def test_em_recovers_bayes_rule_under_new_shares():
    shares = [0.1, 0.2, 0.7]
    target, _, likelihoods = gaussians(1, shares, 10_000)
    em = ClassShareEM().fit(*gaussians(0, [0.5, 0.3, 0.2], 10_000)[:2]).settle(target)
    np.testing.assert_allclose(em.shares_, shares, atol=0.015)
    assert abs(em.predict_proba(target) - softmax(likelihoods + np.log(shares), axis=1)).mean() < 0.005


def test_cpcs_weighs_by_the_density_ratio_plus_a_half_and_minimises_the_brier_score():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=10_000), rng.normal(1, size=5000)
    labels = (rng.random(10_000) > np.where(x > 0.5, 0.6, 0.9)).astype(int)
    source, target = (Outputs([[2, 0]] * len(each), features=each[:, None]) for each in (x, new))
    cpcs = ImportanceWeightedTemperatureScaling().fit(source, labels).settle(target)
    weights = np.exp(x - 0.5) + 0.5
    assert np.median(abs(cpcs.importance(target) / weights - 1)) < 0.02
    assert cpcs.temperature_ == pytest.approx(2 / logit(np.average(labels == 0, weights=weights)), rel=0.02)


def test_cpcs_without_a_shift_is_the_temperature_with_the_least_brier_score():
    logits, labels, _ = gaussians(0, [0.5, 0.3, 0.2], 500)
    best = minimize_scalar(lambda t: ((softmax(logits / t, axis=1) - np.eye(3)[labels]) ** 2).sum(), bounds=(0.5, 9)).x
    assert ImportanceWeightedTemperatureScaling().fit(logits, labels).settle(logits).temperature_ == pytest.approx(
        best, rel=1e-3
    )


@pytest.mark.parametrize("name", ["atc", "cot", "cott", "em", "cpcs"])
def test_a_new_fit_forgets_what_was_settled(name):
    logits, labels, _ = gaussians(0, [0.5, 0.3, 0.2], 200)
    calibrator = clone(METHODS[name].calibrator).fit(logits, labels).settle(logits / 2).fit(logits, labels)
    with pytest.raises(NotFittedError, match="Call settle"):
        calibrator.predict_proba(logits)


def test_the_ensemble_is_the_mean_of_its_calibrated_members(make_outputs):
    outputs, labels = make_outputs()
    members = [outputs.logits, *outputs.views["noise"]]
    expected = np.mean([TemperatureScaling().fit(each, labels).predict_proba(each) for each in members], axis=0)
    together = Outputs(members[0], views={"seeds": members[1:]})
    ensemble = SeedEnsemble().fit(together, labels)
    np.testing.assert_allclose(ensemble.predict_proba(together), expected)
    with pytest.raises(ValueError, match="2 models, but there were 3"):
        ensemble.predict_proba(Outputs(members[0], views={"seeds": members[2:]}))
