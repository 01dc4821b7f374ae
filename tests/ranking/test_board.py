"""A user's way from an object to a rank."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import softmax
from sklearn.metrics import brier_score_loss, roc_auc_score

import ocdlib
from ocdlib import ranking
from ocdlib.cli import main
from ocdlib.evaluation import METHODS, Method, predict
from ocdlib.ranking import cases, scores

HEART = "heart_disease"


def heart_runs():
    return [run for head in (cases.TUNED, cases.TUNED_TREES) for run in ocdlib.load_runs(HEART, head)]


def mean_score(function, method):
    return np.mean([function(run.test_labels, predict(run, method)[:, 1]) for run in heart_runs()])


class Tempered:
    def __init__(self, temperature=1.0):
        self.temperature = temperature

    def fit(self, outputs, labels):
        pass

    def predict_proba(self, outputs):
        return softmax(outputs.logits / self.temperature, axis=1)


def test_a_users_object_gets_the_scores_of_evaluate_and_a_rank_among_all_rivals(tmp_path):
    board = ocdlib.leaderboard({"50% $T_1$": Tempered()}, HEART)
    table, everyone = board.to_frame(), ocdlib.leaderboard(benchmarks=HEART).to_frame()
    runs = heart_runs()
    assert table.loc["50% $T_1$", "brier"] == pytest.approx(ocdlib.evaluate(runs, "none")["brier"].mean())
    assert table.loc["50% $T_1$", "rank"] == everyone.loc["none", "rank"]
    assert table.loc["50% $T_1$", "rivals"] == everyone.loc["none", "rivals"] + 1 > 5
    assert set(table.index) == {"50% $T_1$", "none", "ts", "oracle", "floor"}
    assert r"50\% \$T\_1\$" in board.to_latex()
    assert "50% $T_1$" in [label.get_text() for label in board.plot(kind="means").axes[0].get_yticklabels()]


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
    objects = {"auto_unlabelled": ocdlib.AutoCalibrator(), "few_labels_logits": ocdlib.FewLabelCalibrator()}
    table = ocdlib.leaderboard([*objects, *objects.values()], HEART).to_frame()
    for name, calibrator in objects.items():
        by_id, by_object = table.loc[name], table.loc[type(calibrator).__name__]
        assert (by_object["track"], by_object["brier"]) == (by_id["track"], pytest.approx(by_id["brier"], abs=1e-5))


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


def test_the_shipped_scores_are_what_the_code_gives():
    """But for the methods that refit the trees, which differ between versions of scikit-learn."""
    names = [name for name in scores.recorded_methods() if not METHODS[name].refits]
    names.remove("ts_unrelated")  # Its unrelated rows go through a refitted model.
    shipped = ocdlib.leaderboard(benchmarks=HEART).by_target("brier")
    ranking.record(names, HEART, workers=1, redo=True)
    pd.testing.assert_frame_equal(ocdlib.leaderboard(benchmarks=HEART).by_target("brier"), shipped, atol=1e-4)


def test_a_refits_rows_add_up_to_its_recorded_scores():
    run = ocdlib.load_runs("sentiment3", cases.TUNED)[-1]
    confidence, correct = scores.recorded_refits(run)["cross_domain"]
    recorded = ocdlib.leaderboard(benchmarks="sentiment3").by_target("top_label_ece")["cross_domain"].iloc[-1]
    assert ocdlib.metrics.positive_class_ece(correct.astype(int), confidence) == pytest.approx(recorded, abs=1e-5)


def test_the_ece_of_two_classes_is_that_of_the_positive_one():
    board = ocdlib.leaderboard("ts", [HEART, "sentiment3"])
    assert board.by_benchmark().loc[HEART, "ts"] == pytest.approx(mean_score(ocdlib.metrics.positive_class_ece, "ts"))
    assert board.by_benchmark().loc[HEART, "ts"] > board.by_benchmark("top_label_ece").loc[HEART, "ts"]
    assert board.by_benchmark().loc["sentiment3"].equals(board.by_benchmark("top_label_ece").loc["sentiment3"])


@pytest.mark.parametrize("metric", ["auroc", ocdlib.metrics.auroc, lambda y, proba: roc_auc_score(y, proba[:, 1])])
def test_where_higher_is_better_a_worse_method_loses(metric):
    class Reversed(Tempered):
        def predict_proba(self, outputs):
            return super().predict_proba(outputs)[:, ::-1]

    board = ocdlib.leaderboard(Reversed(), HEART, metric=metric)
    row, of_ts = board.to_frame().loc["Reversed"], mean_score(roc_auc_score, "ts")
    assert row["gain"] == pytest.approx((1 - of_ts) / of_ts - 1)
    assert (row["rank"], row["rivals"], row["wins"]) == (3, 3, 0)
    assert row["home_gain"] < -0.5
    assert set(board.scores["method"]) == {"none", "ts", "oracle", "Reversed"}


def test_a_users_function_ranks_as_the_metric_that_it_equals_whatever_its_name_or_sign():
    def brier(y, proba):
        return -brier_score_loss(y, proba[:, 1])

    own, recorded = (ocdlib.leaderboard("cot", HEART, metric=metric).to_frame() for metric in (brier, "brier"))
    columns = ["gain", "gain_low", "home_gain", "ece"]
    pd.testing.assert_frame_equal(own[columns], recorded[columns], atol=1e-5)
    np.testing.assert_allclose(own["own_brier"], -recorded["brier"], rtol=1e-5)
    turned = ocdlib.leaderboard("cot", HEART, metric=brier, greater_is_better=False).to_frame()
    assert turned.loc["cot", "gain"] == pytest.approx(-own.loc["cot", "gain"])


def test_a_metric_of_two_classes_leaves_out_the_other_benchmarks():
    board = ocdlib.leaderboard("ts", [HEART, "sentiment3"], metric="positive_class_ece")
    assert set(board.scores["benchmark"]) == {HEART}


@pytest.mark.parametrize(
    ("metric", "error", "message"),
    [
        ("Brier", ValueError, "must be one of 'brier'"),
        (lambda y, proba: proba[:, 0], TypeError, "one number"),
        (lambda y, proba: np.nan, ValueError, "NaN on every target"),
        (lambda y, proba: np.inf, ValueError, "infinite for 'none'"),
        (roc_auc_score, ValueError, "called the metric with labels of shape"),
    ],
)
def test_a_wrong_metric_is_explained(metric, error, message):
    with pytest.raises(error, match=message):
        ocdlib.leaderboard("ts", HEART, metric=metric)


def test_the_shifts_are_those_of_the_targets_runs():
    board = ocdlib.leaderboard("ts", HEART)
    expected = pd.DataFrame(map(ranking.describe_shift, heart_runs()))
    np.testing.assert_allclose(board.shifts(), expected, atol=1e-6)
    assert len(board.filter(shift="share_shift > 0.2").by_target()) == (expected["share_shift"] > 0.2).sum()


def test_the_captions_carry_the_version_that_is_cited():
    citation = yaml.safe_load((Path(__file__).parents[2] / "CITATION.cff").read_text("utf-8"))
    (cited,) = [each["version"] for each in citation["references"] if "leaderboard" in each["title"]]
    board = ocdlib.leaderboard("ts", HEART)
    assert board.version == cited
    for table in (board, board.against("ts")):
        assert f"version {cited})}}" in table.to_latex()
        assert f"\\caption{{Ours, $x$. (ocdlib leaderboard, version {cited})}}" in table.to_latex("Ours, $x$.")


def test_the_command_prints_a_table_against_a_rival(capsys):
    assert main(["leaderboard", "cot", "--benchmarks", HEART, "--metric", "nll", "--against", "atc", "--latex"]) == 0
    assert capsys.readouterr().out == ocdlib.leaderboard("cot", HEART, metric="nll").against("atc").to_latex() + "\n"


def test_a_method_on_features_meets_its_rival_where_there_are_any():
    class Remote(Tempered):
        def predict_proba(self, outputs):
            return softmax(outputs.logits / (1 + outputs.features.std(axis=1, keepdims=True)), axis=1)

    benchmarks = [HEART, "oulad", "thermal_comfort"]  # The last ships no features.
    with pytest.warns(UserWarning, match='inputs="features"'):
        bare = ocdlib.leaderboard(Remote(), benchmarks)
    stated = ocdlib.leaderboard(Method(Remote(), inputs="features"), benchmarks)
    assert set(stated.gaps.query("method == 'Remote'")["status"]) == {scores.CANNOT_RUN}
    pd.testing.assert_frame_equal(bare.against("stacking"), stated.against("stacking"))
    assert stated.against("stacking")["n"].to_dict() == {"none": 3, "ts": 3, "Remote": 2}
    with pytest.raises(ValueError, match="Name it among the methods"):
        stated.filter(reads="logits").against("stacking")
