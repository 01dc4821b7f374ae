"""Every recommended method keeps a risk model right, on simulated patients whose true risks are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from torch import nn

import ocdlib
from ocdlib import AutoCalibrator, CrossDomainCalibrator, FewLabelCalibrator, Outputs
from ocdlib.audit import audit

# The mean log-odds that gives each event rate, at a standard deviation of 1.2.
MEANS = {"0.5%": -6.0, "3%": -4.0, "12%": -2.5, "30%": -1.1, "50%": 0.0}
# The new patients: by how much their mean log-odds differs, and their standard deviation.
CASE_MIXES = [(0, 1.2), (1.5, 1.2), (-1.5, 1.2), (0, 0.6), (0, 1.8)]
each_rate = pytest.mark.parametrize("mean", MEANS.values(), ids=MEANS)


def patients(rng, n, mean, spread=1.2):
    """True log-odds, and outcomes that are drawn from them."""
    log_odds = rng.normal(mean, spread, n)
    return log_odds, (rng.random(n) < expit(log_odds)).astype(int)


def relative_error(risk, log_odds):
    """The mean distance from the true risks, as a share of the true event rate."""
    return abs(risk - expit(log_odds)).mean() / expit(log_odds).mean()


@each_rate
def test_auto_keeps_exact_risks_under_a_change_of_case_mix(mean):
    rng = np.random.default_rng(0)
    auto = AutoCalibrator().fit(*patients(rng, 30_000, mean))
    for shift, spread in CASE_MIXES:
        new, _ = patients(rng, 3000, mean + shift, spread)
        assert relative_error(auto.settle(new).predict_proba(new)[:, 1], new) < 0.1
        assert auto.factor_ == 1
        assert auto.accuracy_.mean == pytest.approx(expit(abs(new)).mean(), abs=0.01)


@pytest.mark.parametrize("means", [(0, 0, 0), (1, 0, -1), (0, -4, -5), (0,) * 8], ids=str)
@pytest.mark.parametrize("shift", [-1.5, 1.5, 3])
def test_settle_keeps_exact_probabilities_of_several_classes(means, shift):
    rng = np.random.default_rng(0)
    source, new = (rng.normal(means, 1.2, (20_000, len(means))) for _ in range(2))
    new[:, 1] += shift
    auto = AutoCalibrator().fit(source, (source + rng.gumbel(size=source.shape)).argmax(axis=1)).settle(new)
    np.testing.assert_allclose(auto.predict_proba(new).mean(axis=0), softmax(new, axis=1).mean(axis=0), rtol=0.08)
    assert auto.factor_ == pytest.approx(1, abs=0.03)


@each_rate
def test_the_cross_domain_calibrator_keeps_exact_risks_under_a_change_of_case_mix(mean):
    rng = np.random.default_rng(0)

    def with_features(log_odds):
        return np.column_stack([log_odds - mean, rng.normal(size=(len(log_odds), 2))])

    log_odds, y = patients(rng, 30_000, mean)
    fitted = CrossDomainCalibrator(LogisticRegression(), max_reference=500)
    fitted.fit(with_features(log_odds), y, domains=np.arange(len(y)) % 3)
    for shift, spread in CASE_MIXES:
        new, _ = patients(rng, 2000, mean + shift, spread)
        X = with_features(new)
        # The classifier and its calibration are estimates themselves, from as few as 150 events.
        assert relative_error(fitted.settle(X).predict_proba(X)[:, 1], new) < 0.25
        assert fitted.factor_ == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_settle_leaves_a_rare_risk_alone_even_where_sicker_patients_look_unfamiliar(seed):
    rng = np.random.default_rng(seed)
    (log_odds, y), (new, _) = patients(rng, 8000, -5.5, 1), patients(rng, 1000, -3, 1)
    fitted = CrossDomainCalibrator(LogisticRegression(), max_reference=500)
    before = fitted.fit(log_odds[:, None], y, domains=np.arange(len(y)) % 3).predict_proba(new[:, None])
    np.testing.assert_array_equal(fitted.settle(new[:, None]).predict_proba(new[:, None]), before)


def test_a_settled_audit_keeps_exact_risks():
    rng = np.random.default_rng(0)
    log_odds, y = patients(rng, 12_000, -4)
    table = pd.DataFrame({"risk": expit(log_odds), "died": y, "site": np.arange(len(y)) % 3})
    calibrator = audit(table, label="died", domain="site", probabilities="risk").calibrator
    new, _ = patients(rng, 3000, -2.5)
    assert relative_error(calibrator.settle(expit(new)).predict_proba(expit(new)), new) < 0.1


@each_rate
@pytest.mark.parametrize("given", ["labels", "unlabelled", "source"])
def test_25_labels_seldom_double_or_halve_an_exact_risk(mean, given):
    rng = np.random.default_rng(0)
    new, y = patients(rng, 1000, mean)
    others = {"labels": {}, "unlabelled": {"unlabelled": new}}
    others["source"] = {"unlabelled": new, "source": patients(rng, 6000, mean - 0.5)}
    fits = [FewLabelCalibrator().fit(new[start::40], y[start::40], **others[given]) for start in range(20)]
    ratios = np.array([few.predict_proba(new)[:, 1].mean() for few in fits]) / expit(new).mean()
    assert np.mean((ratios < 0.5) | (ratios > 2)) <= 0.05
    assert np.median(ratios) == pytest.approx(1, abs=0.25)


@each_rate
def test_25_labels_seldom_double_or_halve_the_exact_risks_of_auto(mean):
    rng = np.random.default_rng(0)
    new, y = patients(rng, 1000, mean)
    auto = AutoCalibrator().fit(*patients(rng, 6000, mean - 0.5)).settle(new)
    risks = [auto.learn(new[start::40], y[start::40]).predict_proba(new)[:, 1].mean() for start in range(20)]
    ratios = np.array(risks) / expit(new).mean()
    assert np.mean((ratios < 0.5) | (ratios > 2)) <= 0.05
    assert np.median(ratios) == pytest.approx(1, abs=0.25)


def test_many_labels_still_move_a_rare_risk():
    rng = np.random.default_rng(0)
    new, y = patients(rng, 3000, -4)
    few = FewLabelCalibrator().fit(new - 1.5, y)
    assert few.predict_proba(new - 1.5)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.parametrize(("mean", "weight"), [(-3.6, 19), (-6, 200), (-3.6, 3), (-1.1, 2.3), (-1.1, 0.3)])
def test_auto_undoes_class_weights(mean, weight, tmp_path):
    rng = np.random.default_rng(0)
    (log_odds, y), (new, _) = patients(rng, 30_000, mean), patients(rng, 3000, mean + 1)
    weighted = 1.5 * (log_odds + np.log(weight))
    ocdlib.save(AutoCalibrator().fit(weighted, y), tmp_path / "auto")
    auto, asked = ocdlib.load(tmp_path / "auto"), 1.5 * (new + np.log(weight))
    assert auto.predict_proba(weighted)[:, 1].mean() == pytest.approx(y.mean(), rel=0.02)
    assert relative_error(auto.settle(asked).predict_proba(asked)[:, 1], new) < 0.15
    np.testing.assert_array_equal(auto.predict(asked), auto.predict_proba(asked).argmax(axis=1))

    kept = AutoCalibrator(keep_predictions=True).fit(weighted, y)
    assert (kept.is_temperature, auto.is_temperature) == (True, False)
    np.testing.assert_array_equal(kept.predict_proba(asked).argmax(axis=1), asked > 0)


@pytest.mark.parametrize("absent", [-np.inf, -9999])
def test_auto_undoes_the_weights_of_several_classes_beside_absent_options(absent):
    rng = np.random.default_rng(0)
    logits = rng.normal([0, -1, -2, -2], 1.2, (5000, 4))
    logits[::2, 3] = absent
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    weighted = logits - np.log(np.bincount(y))
    proba = AutoCalibrator().fit(weighted, y).predict_proba(weighted)
    assert abs(proba - softmax(logits, axis=1)).mean() < 0.01
    assert not proba[::2, 3].any()


def test_an_exact_model_with_few_events_gets_no_offsets():
    rng = np.random.default_rng(0)
    assert all(AutoCalibrator().fit(*patients(rng, 1000, -4.5)).is_temperature for _ in range(50))


def test_calibrate_undoes_pos_weight_also_in_an_exported_model():
    log_odds, y = patients(np.random.default_rng(0), 4000, -3.6)
    inputs, model = torch.tensor(log_odds).float()[:, None], nn.Linear(1, 1)
    model.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([19.0]).log()})
    calibrated = ocdlib.calibrate(model, [(inputs, torch.tensor(y))], unlabelled=[inputs + 1])
    assert calibrated(inputs).sigmoid().mean().item() == pytest.approx(y.mean(), rel=0.03)

    other = ocdlib.calibrate(model, [(inputs, torch.tensor(y))], method="ts")
    other.load_state_dict(calibrated.state_dict())
    for twin in [other, torch.export.export(calibrated, (inputs,)).module()]:
        torch.testing.assert_close(twin(inputs), calibrated(inputs))


def test_auto_undoes_class_weights_where_it_reads_views():
    rng = np.random.default_rng(0)
    log_odds, y = patients(rng, 4000, -3.6)
    logits = np.column_stack([np.zeros(len(y)), log_odds + np.log(19)])
    views = {name: logits + rng.normal(0, 0.5, (2, *logits.shape)) for name in ["cluster_styles", "moved"]}
    outputs = Outputs(logits, views=views, distances={"validation": rng.uniform(0.1, 1, (len(y), 3))})
    auto = AutoCalibrator().fit(outputs, y)
    assert auto.reads_views_
    assert auto.predict_proba(outputs)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)
