"""The leaderboard's arithmetic on scores made by hand, and a user's way from an object to a rank."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import ocdlib
from ocdlib import ranking
from ocdlib.cli import main
from ocdlib.evaluation import METHODS, Method
from ocdlib.ranking import cases, scores
from ocdlib.records.benchmarks import BENCHMARKS, UNRANKED
from ocdlib.records.store import user_results

HEART = "heart_disease"


class Tempered:
    def __init__(self, temperature=1.0):
        self.temperature = temperature

    def fit(self, outputs, labels):
        pass

    def predict_proba(self, outputs):
        return softmax(outputs.logits / self.temperature, axis=1)


@pytest.fixture
def by_hand():
    """Benchmark a has two models and three targets in all, and b has one of each. "vector" skips b."""
    targets = [("a", "p", "x"), ("a", "p", "y"), ("a", "q", "x"), ("b", "p", "x")]
    values = {
        "ts": [0.10, 0.10, 0.10, 0.20],
        "oracle": [0.02, 0.02, 0.02, 0.04],
        "none": [0.00, 0.20, 0.02, 0.22],
        "vector": [0.02, 0.02, 0.02],
        "cot": [0.30, 0.30, 0.30, 0.30],
    }
    rows = [
        dict(zip(["benchmark", "profile", "target"], keys, strict=True), method=name, ece=value, brier=2 * value)
        for name, of_method in values.items()
        for keys, value in zip(targets, of_method, strict=False)
    ]
    table = pd.DataFrame(rows).assign(role="yours", data="text", floor=0.01, home_ece=lambda rows: rows["ece"] / 10)
    table["model"] = table["profile"].map({"p": "head", "q": "network"})
    gaps = pd.DataFrame([{"benchmark": "b", "profile": "p", "method": "vector", "status": "failed"}])
    return ranking.Leaderboard(table, gaps, {name: METHODS[name] for name in values}, list(values), "brier")


def test_each_benchmark_counts_once(by_hand):
    table = by_hand.to_frame()
    low, high = stats.ttest_1samp([-0.08, 0.04], 0).confidence_interval()
    expected = {"ece": 0.14, "brier": 0.28, "change": -0.02, "low": low, "high": high, "gap_closed": 0.01 / 0.12}
    expected |= {"wins": 0.5, "harmed": 0.5, "worst_benchmark": 0.02, "worst_target": 0.1, "home_cost": -0.001}
    assert table.loc["none", list(expected)].to_dict() == pytest.approx(expected)
    assert table.loc["floor", "ece"] == pytest.approx(0.01)
    assert table["rank"].dropna().to_dict() == {"none": 1, "ts": 2, "cot": 1}


def test_a_method_that_skips_a_case_has_no_rank_until_that_case_is_left_out(by_hand):
    row = by_hand.to_frame().loc["vector"]
    assert row[["rank", "ece", "brier"]].isna().all()
    assert row[["change", "gap_closed"]].tolist() == pytest.approx([-0.16, 1])
    assert by_hand.to_text()["Rank"]["Nothing", "Vector scaling"] == "ran on 2 of 3, failed on 1"
    for fewer in [by_hand.filter(ran="vector"), by_hand.filter(benchmark="a")]:
        assert fewer.to_frame().loc["vector", ["rank", "rivals", "failed"]].tolist() == [1, 3, 0]
    assert by_hand.filter(model="network").to_frame().loc["none", "ece"] == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("options", "message"), [({"model": "networks"}, "network"), ({"data": "images"}, "No case"), ({"ran": "t"}, "ts")]
)
def test_a_wrong_filter_is_explained(by_hand, options, message):
    with pytest.raises(ValueError, match=message):
        by_hand.filter(**options)


def test_a_users_object_gets_the_scores_of_evaluate_and_a_rank_among_all_rivals(tmp_path):
    board = ocdlib.leaderboard({"50% $T_1$": Tempered()}, HEART)
    table, everyone = board.to_frame(), ocdlib.leaderboard(benchmarks=HEART).to_frame()
    runs = [*ocdlib.load_runs(HEART), *ocdlib.load_runs(HEART, "frozen,head=trees")]
    assert table.loc["50% $T_1$", "brier"] == pytest.approx(ocdlib.evaluate(runs, "none")["brier"].mean())
    assert table.loc["50% $T_1$", "rank"] == everyone.loc["none", "rank"]
    assert table.loc["50% $T_1$", "rivals"] == everyone.loc["none", "rivals"] + 1 > 5
    assert set(table.index) == {"50% $T_1$", "none", "ts", "oracle", "floor"}
    assert r"50\% \$T\_1\$" in board.to_latex()
    assert "50% $T_1$" in [label.get_text() for label in board.plot().axes[0].get_yticklabels()]


def test_a_built_in_method_is_scored_once_unless_a_parameter_changed(monkeypatch):
    first = ocdlib.leaderboard(ocdlib.FixedTemperature(2), HEART).to_frame()
    monkeypatch.setattr(scores, "runs_of", None)
    pd.testing.assert_frame_equal(ocdlib.leaderboard(ocdlib.FixedTemperature(2), HEART).to_frame(), first)
    with pytest.raises(TypeError, match="not callable"):
        ocdlib.leaderboard(ocdlib.FixedTemperature(3), HEART)


def test_a_users_method_is_scored_anew_after_a_file_that_it_reads_has_changed(tmp_path):
    class Reading(Tempered):
        def fit(self, outputs, labels):
            self.temperature = float((tmp_path / "temperature").read_text())

    for temperature in (1, 5):
        (tmp_path / "temperature").write_text(str(temperature))
        table = ocdlib.leaderboard([Reading(), ocdlib.FixedTemperature(temperature)], HEART).to_frame()
        assert table.loc["Reading", "brier"] == pytest.approx(table.loc["FixedTemperature", "brier"])


def test_our_objects_rank_in_the_track_that_they_use_and_score_as_their_ids():
    objects = {"auto_unlabelled": ocdlib.AutoCalibrator(), "few_labels": ocdlib.FewLabelCalibrator()}
    table = ocdlib.leaderboard([*objects, *objects.values()], HEART).to_frame()
    for name, calibrator in objects.items():
        by_id, by_object = table.loc[name], table.loc[type(calibrator).__name__]
        assert (by_object["track"], by_object["brier"]) == (by_id["track"], pytest.approx(by_id["brier"], abs=1e-5))


def test_a_record_of_an_earlier_algorithm_is_not_served_under_its_id():
    """In this record, which a user made with 0e41059, "auto" refitted the model."""
    shutil.copytree(Path(__file__).parents[1] / "released" / "0e41059" / "records", user_results())
    (suite,) = cases.suites(["sensors"])
    assert scores.recorded(suite, "ts")
    found = ocdlib.leaderboard("auto", "sensors").scores.query("method == 'auto' and profile == 'frozen'")
    np.testing.assert_allclose(found["brier"], ocdlib.evaluate(ocdlib.load_runs("sensors"), "auto")["brier"], rtol=1e-6)


@pytest.mark.parametrize(("n_domains", "n_validation"), [(4, 30_000), (50, 4000)])
def test_the_rows_of_a_users_file_are_each_fitted_on_about_five_times(tmp_path, n_domains, n_validation):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"z": rng.normal(size=40_000), "site": np.arange(40_000) % n_domains})
    table.assign(y=table["z"] > rng.logistic(size=40_000)).to_parquet(path := tmp_path / "rows.parquet")
    assert main(["record", "mine", str(path), "--label", "y", "--domain", "site", "--logits", "z"]) == 0
    (runs,) = cases.runs_of(*cases.suites(["mine"])).values()
    assert {(len(run.validation), len(run.test)) for run in runs} == {(n_validation, 40_000 // n_domains)}


def test_a_method_gets_only_what_its_track_allows():
    class Peeking(Tempered):
        def predict_proba(self, outputs):
            return softmax(outputs.logits / outputs.logits.std(), axis=1)

    class Settling(Tempered):
        def settle(self, outputs):
            self.temperature, self.accuracy_ = outputs.logits.std(), 0.75

    methods = [Peeking(), Settling(), Method(Tempered(), "Few", track="few_labels")]
    with pytest.warns(UserWarning, match=r"'Peeking' failed on 2 cases.*settle"):
        board = ocdlib.leaderboard(methods, HEART)
    table = board.to_frame().loc[["Peeking", "Settling", "Few"]]
    assert table["track"].tolist() == list(ranking.TRACKS)
    assert table["rank"].isna().tolist() == [True, False, False]
    assert set(board.scores.query("method == 'Settling'")["estimate"]) == {0.75}
    assert set(board.scores.query("method == 'Few'")["draw"]) == set(range(5))
    assert "failed on 2" in repr(board)


def test_a_name_of_the_leaderboards_own_is_refused():
    with pytest.raises(ValueError, match="another name"):
        ocdlib.leaderboard({"ts": Tempered()}, HEART)


def test_a_record_is_not_served_for_other_runs(monkeypatch, capsys):
    monkeypatch.setattr(scores, "recorded_methods", lambda: ["ensemble"])
    runs = [replace(run, benchmark="mine") for run in ocdlib.load_runs("aerial5") if run.target == "aid"]
    ocdlib.record_runs(runs[:1])
    assert main(["leaderboard", "none", "ts", "oracle", "--benchmarks", "mine", "--record", "--workers", "1"]) == 0
    assert "Uncalibrated" in capsys.readouterr().out
    assert scores.recorded(cases.suites(["mine"])[0], "ts")
    ocdlib.record_runs(runs)
    found = ocdlib.leaderboard(benchmarks="mine").scores.set_index(["method", "seed"])["nll"]
    np.testing.assert_allclose(found["ts"], ocdlib.evaluate(runs, "ts")["nll"], rtol=1e-6)
    mean = np.mean([ocdlib.evaluation.predict(run, "ts") for run in runs], axis=0)
    np.testing.assert_allclose(found["ensemble"], ocdlib.metrics.nll(runs[0].test_labels, mean), rtol=1e-6)


def test_the_shipped_records_are_of_the_shipped_runs_and_cover_the_design_benchmarks():
    names = scores.scored_benchmarks()
    assert {name for name, each in BENCHMARKS.items() if each.role == "design"} - set(UNRANKED) <= set(names)
    assert not set(UNRANKED) & set(names)
    for suite in cases.suites(names):
        headers = scores.EXPERIMENT.headers("benchmark", benchmark=suite.benchmark).values()
        assert {header["fingerprint"] for header in headers} == {suite.fingerprint}


def test_the_shipped_scores_are_what_the_code_gives():
    """But for the methods that refit the trees, which differ between versions of scikit-learn."""
    names = [name for name in scores.recorded_methods() if not METHODS[name].refits]
    shipped = ocdlib.leaderboard(benchmarks=HEART).by_target("brier")
    ranking.record(names, HEART, workers=1, redo=True)
    pd.testing.assert_frame_equal(ocdlib.leaderboard(benchmarks=HEART).by_target("brier"), shipped, atol=1e-4)


def test_a_refits_rows_add_up_to_its_recorded_scores():
    run = ocdlib.load_runs("sentiment3")[-1]
    confidence, correct = scores.recorded_refits(run)["cross_domain"]
    recorded = ocdlib.leaderboard(benchmarks="sentiment3").by_target()["cross_domain"].iloc[-1]
    assert ocdlib.metrics.positive_class_ece(correct.astype(int), confidence) == pytest.approx(recorded, abs=1e-5)
