"""The scoreboard's arithmetic on scores made by hand, and its records against the code."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ocdlib
from ocdlib import metrics
from ocdlib.records.benchmarks import EXPERIMENT
from ocdlib.records.store import Result
from ocdlib.study import scoreboard


def scores_of(errors):
    """From the ECE of TS, ours and the oracle on each (case, target). The NLL is the ECE."""
    shared = {"role": "design", "model": scoreboard.HEAD, "data": "text", "floor": 0.01, "accuracy": 0.7}
    return pd.DataFrame(
        shared | {"case": case, "target": target, "method": method, "ece": ece, "nll": ece, "validation_accuracy": 0.9}
        for (case, target), values in errors.items()
        for method, ece in zip(["ts", "cross_domain", "oracle"], values, strict=True)
    )


def test_each_case_counts_once_and_one_bad_case_misses_an_aim():
    scores = scores_of({("a", "x"): (0.3, 0.1, 0), ("a", "y"): (0.1, 0, 0), ("b", "x"): (0.02, 0.04, 0.02)})
    assert scoreboard.by_case(scores)[["ours", "shift"]].to_numpy() == pytest.approx(
        np.array([[0.05, 0.2], [0.04, 0.2]])
    )
    aims = scoreboard.aims(scores).iloc[0]
    assert aims[["gap_closed", "worst_excess", "nll_change"]].tolist() == pytest.approx([0.65, 0.02, -0.065])
    assert aims[["gap_met", "excess_met", "nll_met"]].tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("profile", "target", "method"), [("cpu", "amazon", "shift_aware"), ("frozen", "amazon", "cross_domain")]
)
def test_the_methods_still_give_the_scores_of_their_blind_test(profile, target, method):
    """If this fails, a frozen method has changed. It is then target-informed on the confirmation benchmarks."""
    run = next(run for run in ocdlib.load_runs("office31", profile, seeds=0) if run.target == target)
    recorded = scoreboard.load_scores("office31").set_index(["profile", "target", "seed", "method"])
    found = ocdlib.evaluate(run, method).iloc[0]
    for score in ("ece", "nll"):
        assert found[score] == pytest.approx(recorded.loc[(profile, target, 0, method), score], rel=0.02)


def test_a_refits_recorded_confidences_give_its_recorded_score():
    run = ocdlib.load_runs("sentiment3")[1]
    confidence, correct = scoreboard.recorded_refits(run)["cross_domain"]
    recorded = scoreboard.load_scores("sentiment3").set_index(["target", "method"]).loc[run.target, "cross_domain"]
    assert metrics.positive_class_ece(correct.astype(int), confidence) == pytest.approx(recorded["ece"], abs=1e-4)


def test_the_runs_of_a_real_table_give_its_recorded_scores():
    found = ocdlib.evaluate(ocdlib.load_runs("heart_disease"), "none").set_index("target")
    recorded = scoreboard.load_scores("heart_disease").query("profile == 'frozen' and method == 'none'")
    assert recorded.set_index("target")["ece"].to_dict() == pytest.approx(found["ece"].to_dict())


def test_further_seeds_of_a_trained_benchmark_are_scored(monkeypatch):
    monkeypatch.setattr(scoreboard, "SCORED", ["none"])
    for seed in (0, 1):
        (record,) = EXPERIMENT.search("benchmark", benchmark="aerial5", profile="cpu", seed=0, target="rsscn7")
        result = Result(record.arrays, "the same images", record.header["details"] | {"domains": ["rsscn7"]})
        EXPERIMENT.write(record.parameters | {"benchmark": "mine", "seed": seed}, result)
        assert scoreboard.load_scores("mine")["seed"].tolist() == list(range(seed + 1))


def test_own_runs_are_scored_if_they_have_what_our_method_reads(make_outputs, monkeypatch):
    monkeypatch.setattr(scoreboard, "SCORED", ["ts", "shift_aware"])
    (validation, validation_labels), (test, test_labels) = make_outputs(0), make_outputs(1)
    run = ocdlib.Run(validation=validation, validation_labels=validation_labels, test=test, test_labels=test_labels)
    ocdlib.record_runs([run, replace(run, benchmark="bare", validation=validation.logits, test=test.logits)])
    scores = scoreboard.load_scores("yours")
    assert scores["ece"].tolist() == pytest.approx(ocdlib.evaluate(run, ["ts", "shift_aware"])["ece"].tolist())
    assert set(scores["role"]) == {"yours"}
    with pytest.raises(ValueError, match=r"'bare' holds too little.*your_own_method"):
        scoreboard.load_scores("bare")
