"""A probability of 0 in a file stays 0, from the reader to an audit, a saved calibrator and a record."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

import ocdlib
from ocdlib.audit import apply, audit
from ocdlib.cli import main

OPTIONS = list("abcde")


@pytest.fixture
def quiz():
    """Half of the questions have two options, and the others five. The model is three times too sure."""
    rng = np.random.default_rng(0)
    logits = 4 * rng.normal(size=(1200, 5))
    logits[::2, 2:] = -np.inf
    labels = (logits / 3 + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return pd.DataFrame(softmax(logits, axis=1), columns=OPTIONS).assign(y=labels, site=np.repeat(["n", "s"], 600))


def with_a_zero_that_came_true(quiz):
    return quiz.assign(y=quiz["y"].mask(quiz.index.isin([0, 600]), 4))


def recorded(table, folder):
    table.to_csv(path := folder / "quiz.csv", index=False)
    assert main(["record", "quiz", str(path), "--label=y", "--domain=site", "--probabilities=a,b,c,d,e"]) == 0
    return ocdlib.load_runs("quiz")[0]


def applied(table, folder):
    ocdlib.save(audit(table, label="y", probabilities=OPTIONS).calibrator, folder / "saved.npz")
    return apply(ocdlib.load(folder / "saved.npz"), table).filter(like="calibrated").to_numpy()


def test_absent_options_keep_0_in_an_audits_calibrator(quiz, tmp_path):
    calibrated = applied(quiz, tmp_path)
    np.testing.assert_array_equal(calibrated == 0, quiz[OPTIONS] == 0)
    assert calibrated.max(axis=1).mean() < quiz[OPTIONS].max(axis=1).mean() - 0.1


def test_absent_options_keep_0_in_a_record_and_leave_the_temperature_alone(quiz, tmp_path):
    run = recorded(quiz, tmp_path)
    np.testing.assert_array_equal(np.isneginf(run.test.logits), quiz[OPTIONS][:600] == 0)
    logits, labels = run.validation.logits, run.validation_labels
    best = minimize_scalar(lambda t: -log_softmax(logits / t, axis=1)[np.arange(600), labels].sum(), bounds=(1, 9)).x
    assert ocdlib.TemperatureScaling().fit(run.validation, labels).temperature_ == pytest.approx(best, rel=0.03)


def test_zeros_that_came_true_are_raised_by_an_audits_calibrator(quiz, tmp_path):
    assert applied(with_a_zero_that_came_true(quiz), tmp_path).min() > 0


def test_a_record_keeps_the_floor_for_zeros_that_came_true(quiz, tmp_path):
    run = recorded(with_a_zero_that_came_true(quiz), tmp_path)
    smallest = quiz[OPTIONS].replace(0, 1).min(axis=None)
    assert run.validation.floor == run.test.floor == pytest.approx(smallest / 2, abs=0, rel=1e-6)
    assert ocdlib.TemperatureScaling().fit(run.validation, run.validation_labels).predict_proba(run.test).min() > 0
    assert np.isfinite(ocdlib.evaluate([run], ["none", "ts"])["nll"]).all()


def test_a_logit_of_minus_infinity_that_came_true_counts_as_a_probability_of_0(quiz):
    quiz = with_a_zero_that_came_true(quiz)
    with np.errstate(divide="ignore"):
        logits = quiz.assign(**np.log(quiz[OPTIONS]))
    found = audit(logits, label="y", logits=OPTIONS, methods=["ts"]).calibrator.predict_proba(logits)
    expected = audit(quiz, label="y", probabilities=OPTIONS, methods=["ts"]).calibrator.predict_proba(quiz)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert found.min() > 0


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_apply_clips_a_zero_as_the_calibrator_does(quiz, kind):
    table = with_a_zero_that_came_true(quiz)
    if kind == "logits":
        with np.errstate(divide="ignore"):
            table[OPTIONS] = np.log(table[OPTIONS]) + 5
    scores = table[OPTIONS].to_numpy()
    outputs = scores if kind == "logits" else ocdlib.Outputs.from_probabilities(scores, floor=1e-5)
    fitted = ocdlib.TemperatureScaling().fit(outputs, table["y"])
    applied = apply(fitted, table, **{kind: OPTIONS})
    np.testing.assert_allclose(applied.filter(like="calibrated"), fitted.predict_proba(scores))
