"""The simulations of few labels, on runs whose truth is known, and against the shipped records."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import ocdlib
from ocdlib.study import few_labels


def run_with(temperature):
    """Calibrated at the source, and too sure by ``temperature`` in the target."""
    rng = np.random.default_rng(0)
    source, target = 3 * rng.normal(size=(2, 2000, 3))
    labels = [(logits + rng.gumbel(size=logits.shape)).argmax(axis=1) for logits in (source, target / temperature)]
    return ocdlib.Run(validation=source, validation_labels=labels[0], test=target, test_labels=labels[1])


def test_the_curves_fall_from_the_true_gap_to_the_oracle():
    run = run_with(2.5)
    gap = np.mean(softmax(run.test.logits, axis=1).max(axis=1) - softmax(run.test.logits / 2.5, axis=1).max(axis=1))
    curves = few_labels.simulate("curves", run, 3).set_index(["labels", "method"])
    np.testing.assert_allclose(curves.loc[(200, "ts"), "ece"], gap, atol=0.025)
    np.testing.assert_allclose(curves.loc[(200, "few_labels"), "ece"], curves.loc[(200, "oracle"), "ece"], atol=0.025)


def test_no_fit_is_scored_on_its_own_labels(monkeypatch):
    class Memorising(ocdlib.AutoCalibrator):
        def learn(self, rows, y):
            self.known = dict(zip(rows.logits[:, 0], np.eye(3)[y], strict=True))
            return self

        def predict_proba(self, rows):
            return np.array([self.known.get(first, np.full(3, 1 / 3)) for first in rows.logits[:, 0]])

    monkeypatch.setattr(few_labels, "AutoCalibrator", Memorising)
    curves = few_labels.simulate("curves", run_with(1), 1).query("method == 'few_labels'")
    np.testing.assert_allclose(curves["nll"], np.log(3))


def test_a_false_guarantee_would_be_counted(monkeypatch):
    monkeypatch.setattr(ocdlib.guarantees, "binomial_cdf", lambda *_: np.float64(0))
    monkeypatch.setattr(ocdlib.guarantees, "proportion_interval", lambda *_: (0.99, 1))
    found = few_labels.simulate("guarantees", run_with(2.5), 1).query("labels >= 100")
    assert found["broken"].all()
    assert not found["covered"].any()


@pytest.mark.parametrize("part", ["curves", "guarantees"])
@pytest.mark.slow
def test_the_code_still_gives_a_shipped_record(part):
    run = ocdlib.load_runs("office_caltech10", "cpu", seeds=0)[-1]
    recorded = getattr(few_labels.simulations("office_caltech10", []), part).query("target == @run.target")
    computed = few_labels.simulate(part, run, 20)
    differences = (recorded.reset_index(drop=True).select_dtypes("number") - computed.select_dtypes("number")).abs()
    assert differences.mean().max() < 5e-3  # On another processor, rounding can tip a single draw.


def test_each_of_your_models_is_simulated_and_so_is_a_target_that_you_add():
    run = replace(run_with(2.5), benchmark="mine", seed=7)
    ocdlib.record_runs([replace(run, profile="large"), replace(run, profile="small")])
    assert set(few_labels.simulations("mine", [], n_draws=1).curves["data"]) == {"mine, large", "mine, small"}
    ocdlib.record_runs(replace(run, profile="small", target="night"))
    curves = few_labels.simulations("mine", [], "small", n_draws=1).curves
    assert (set(curves["target"]), set(curves["role"])) == ({"test", "night"}, {"Yours"})


def test_no_benchmark_is_refused():
    with pytest.raises(ValueError, match="both empty"):
        few_labels.simulations([], [])
