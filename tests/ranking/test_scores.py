"""What is measured of one method on one benchmark, and of a benchmark's shifts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import brier_score_loss, f1_score

import ocdlib
from ocdlib import metrics
from ocdlib.core.files import cache_folder
from ocdlib.evaluation import METHODS, Method, predict
from ocdlib.ranking import cases, scores, shifts
from ocdlib.records.benchmarks import BENCHMARKS, YOURS

HEART = "heart_disease"


def scored(method, extra_metrics=None):
    """The rows of the linear head on heart disease."""
    (suite,) = cases.suites([HEART])
    (result,) = scores.computed([(suite, "method")], {"method": method}, 1, extra_metrics).values()
    return pd.DataFrame(result.arrays["scores"]).query("profile == @cases.TUNED")


def test_a_method_that_learns_its_rows_by_heart_gains_nothing_at_home():
    class ByHeart:
        def fit(self, outputs, labels):
            self.known = {row.tobytes(): label for row, label in zip(outputs.features, labels, strict=True)}

        def predict_proba(self, outputs):
            known = [self.known.get(row.tobytes()) for row in outputs.features]
            return np.array([[0.5, 0.5] if label is None else np.eye(2)[label] for label in known])

    np.testing.assert_allclose(scored(Method(ByHeart()))["home_nll"], [np.log(2)] * 3 + [np.nan], rtol=1e-6)


@pytest.mark.parametrize("name", ["ts", "em", "sklearn_grouped", "cross_domain_unlabelled"])
def test_the_scores_at_home_are_those_of_a_run_on_held_out_validation_rows(name):
    run = ocdlib.load_runs(HEART, cases.TUNED)[0]
    home = cases.at_home(run)
    assert len(home.validation) == pytest.approx(2 * len(home.test), abs=2)
    together = np.concatenate([home.validation.logits, home.test.logits])
    np.testing.assert_array_equal(np.sort(together, axis=0), np.sort(run.validation.logits, axis=0))
    row = scored(METHODS[name]).iloc[0]
    assert row["home_brier"] == pytest.approx(metrics.brier(home.test_labels, predict(home, name)), abs=1e-6)
    positive = metrics.positive_class_ece(home.test_labels, predict(home, name)[:, 1])
    assert row["home_ece"] == pytest.approx(positive, abs=1e-6)
    assert row["floor"] == pytest.approx(metrics.ece_floor(predict(run, "oracle")[:, 1]), abs=1e-6)
    positive = metrics.positive_class_ece(run.test_labels, predict(run, name)[:, 1])
    assert (row["n_classes"], row["positive_class_ece"]) == (2, pytest.approx(positive, abs=1e-6))


def test_at_home_the_target_has_no_view_that_depends_on_labels():
    run = ocdlib.load_runs("aerial5", seeds=0)[0]
    assert "partner" in run.validation.views
    assert cases.at_home(run).test.fields().keys() == run.test.fields().keys()


def test_a_users_metric_is_a_column_and_is_never_cached():
    def f1(y, proba):
        return f1_score(y, proba.argmax(axis=1))

    runs = ocdlib.load_runs(HEART, cases.TUNED)
    found = scored(METHODS["none"], {"f1": f1, "squares": lambda y, proba: brier_score_loss(y, proba[:, 1])})
    np.testing.assert_allclose(found["f1"], [f1(run.test_labels, run.test.logits) for run in runs], rtol=1e-6)
    np.testing.assert_allclose(found[["squares", "home_squares"]], found[["brier", "home_brier"]], rtol=1e-6)
    assert not list(cache_folder().rglob("*.pkl"))
    with pytest.raises(ZeroDivisionError):
        scored(METHODS["none"], {"broken": lambda y, proba: 1 / 0})


def test_a_built_in_methods_scores_are_cached_and_its_fits_are_not():
    scored(METHODS["stacking"], {"auroc": metrics.auroc})
    assert len(list(cache_folder().rglob("*.pkl"))) == 1


def test_a_record_of_another_revision_is_ignored(monkeypatch):
    (suite,) = cases.suites([HEART])
    assert scores.recorded(suite, "ts")
    monkeypatch.setitem(scores.REVISIONS, "ts", 2)
    assert scores.recorded(suite, "ts") is None


def test_every_recorded_method_has_a_current_record_on_each_of_the_books_benchmarks():
    names = scores.scored_benchmarks()
    assert names == [name for name, each in BENCHMARKS.items() if each.role != YOURS]
    methods = scores.recorded_methods()
    for suite in cases.suites(names):
        assert [name for name in methods if not scores.recorded(suite, name)] == [], suite.benchmark
        assert shifts._recorded(suite), suite.benchmark


@pytest.mark.parametrize("distance", [0, 1, 3])
def test_the_separability_of_two_gaussians_is_their_best_auc(distance):
    rng = np.random.default_rng(0)
    scales = np.array([1, 1000, 0.001, 0])
    features = [rng.normal([0, 0, moved, 0], size=(3000, 4)) * scales for moved in (0, distance)]
    validation, test = (ocdlib.Outputs([[2, 0]] * 3000, features=each) for each in features)
    run = ocdlib.Run(validation=validation, validation_labels=[0] * 3000, test=test, test_labels=[0, 0, 1] * 1000)
    found = shifts.describe_shift(run)
    assert found["separability"] == pytest.approx(norm.cdf(distance / np.sqrt(2)), abs=0.03)
    assert found["share_shift"] == found["accuracy_drop"] == pytest.approx(1 / 3)


def test_many_features_of_noise_do_not_separate():
    rng = np.random.default_rng(0)
    validation, test = (ocdlib.Outputs(np.ones((300, 2)), features=rng.normal(size=(300, 400))) for _ in range(2))
    run = ocdlib.Run(validation=validation, validation_labels=[0] * 300, test=test, test_labels=[0] * 300)
    assert shifts.describe_shift(run)["separability"] == pytest.approx(0.5, abs=0.06)


def test_the_shipped_shifts_are_those_that_a_user_gets_of_the_same_runs():
    runs = ocdlib.load_runs(HEART, cases.TUNED)
    ocdlib.record_runs([replace(run, benchmark="mine") for run in runs])
    table = shifts.shifts(cases.suites([HEART, "mine"])).set_index(["benchmark", "profile", "target", "seed"])
    shipped, mine = (table.loc[name].loc[cases.TUNED] for name in (HEART, "mine"))
    assert list(mine) == list(shifts.SHIFTS)
    pd.testing.assert_frame_equal(mine, shipped, atol=1e-3)
