import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB

import ocdlib
from ocdlib.evaluation import METHODS, Method, applicable, fit_method


class Softmax:
    def fit(self, outputs, y):
        assert not hasattr(self, "fitted")
        self.fitted = True

    def predict_proba(self, outputs):
        return softmax(outputs, axis=1)


def test_ids_objects_and_named_methods_are_scored_alike(make_run):
    runs = [make_run(0, target="a"), make_run(1, target="b")]
    scores = ocdlib.evaluate(runs, ["none", Softmax(), Method(Softmax(), "Mine")])
    assert scores["method"].tolist() == ["none", "Softmax", "Mine"] * 2
    assert scores["access"].tolist() == ["source only", "source only", "source only"] * 2
    expected = [log_loss(run.test_labels, softmax(run.test.logits, axis=1)) for run in runs]
    np.testing.assert_allclose(scores["nll"], np.repeat(expected, 3))
    assert ocdlib.evaluate(runs[0], {"plain": "none"})["nll"].item() == pytest.approx(expected[0])


def test_the_floor_is_the_mean_ece_of_the_true_model(make_run):
    runs = [make_run(rows) for rows in range(60)]
    scores = ocdlib.evaluate(runs, ocdlib.FixedTemperature(3))
    assert scores["floor"].mean() == pytest.approx(scores["ece"].mean(), rel=0.1)


def test_a_masked_true_class_in_the_test_rows_is_scored():
    run = ocdlib.Run(validation=[[2, 0]] * 4, validation_labels=[0, 0, 0, 1], test=[[0, -np.inf]], test_labels=[1])
    assert ocdlib.evaluate(run, "ts")[["ece", "floor"]].to_numpy().tolist() == [[1, 0]]


@pytest.mark.parametrize("cut_first", [True, False])
def test_a_changed_run_gets_its_own_fit(office, cut_first):
    whole = office[0]
    cut = replace(whole, validation=whole.validation[::10], validation_labels=whole.validation_labels[::10])
    for run in [cut, whole] if cut_first else [whole, cut]:
        direct = ocdlib.TemperatureScaling().fit(run.validation.logits, run.validation_labels)
        assert fit_method(run, "ts").temperature_ == direct.temperature_


def test_a_built_in_calibrator_is_fitted_once(office, monkeypatch):
    first = ocdlib.evaluate(office[0], "ccdg_nn")
    monkeypatch.setattr(ocdlib.ClusterTemperatureScaling, "_fit", None)
    pd.testing.assert_frame_equal(ocdlib.evaluate(office[0], "ccdg_nn"), first)


def test_shuffled_target_labels_change_only_the_methods_that_may_see_them(office):
    run, methods = office[0], applicable(office[0])
    shuffled = replace(run, test_labels=np.random.default_rng(0).permutation(run.test_labels))
    first, second = (ocdlib.evaluate(each, methods) for each in (run, shuffled))
    changed = first["method"][first["confidence"] != second["confidence"]]
    assert changed.tolist() == [name for name in methods if METHODS[name].track in ("oracle", "few_labels")] != []


def test_a_method_on_a_sample_gets_25_rows_and_is_never_scored_on_them(make_run):
    run, samples = make_run(), []

    class Memorising:
        def fit(self, outputs, y, unlabelled, source):
            assert (len(outputs), len(y), len(unlabelled), len(source[0])) == (25, 25, 275, 300)
            np.testing.assert_array_equal(source[1], run.validation_labels)
            self.seen = outputs.logits[:, 0]
            samples.append(np.isin(run.test.logits[:, 0], self.seen))
            np.testing.assert_array_equal(y, run.test_labels[samples[-1]])

        def predict_proba(self, outputs):
            assert not np.isin(outputs.logits[:, 0], self.seen).any()
            return softmax(outputs, axis=1)

    method, proba = Method(Memorising(), track="few_labels"), softmax(run.test.logits, axis=1)
    scores = ocdlib.evaluate(run, method).iloc[0]
    assert (len(samples), np.any(samples, axis=0).sum(), scores["n"]) == (5, 125, 275)
    assert scores["nll"] == pytest.approx(np.mean([log_loss(run.test_labels[~s], proba[~s]) for s in samples]))
    np.testing.assert_allclose(ocdlib.evaluation.predict(run, method), proba)
    small = make_run(n=49)
    assert "ts_sample" not in applicable(small)
    with pytest.raises(ValueError, match=r"'ts_sample' failed.*needs 50"):
        ocdlib.evaluate(small, "ts_sample")


def test_a_method_that_lacks_a_field_is_named_with_the_field_and_the_run(make_run):
    run = make_run(benchmark="mine", target="clinic")
    with pytest.raises(ValueError, match=r"'mdts' failed on the run \(mine, target clinic, seed 0\).*needs '"):
        ocdlib.evaluate(run, ["ts", "mdts"])
    suited = applicable(run)
    assert ocdlib.evaluate(run, suited)["method"].tolist() == suited
    for name in METHODS.keys() - suited:
        with pytest.raises(ValueError, match=f"'{name}' failed.*needs '"):
            ocdlib.evaluate(run, name)


@pytest.mark.parametrize(
    ("methods", "error", "message"),
    [
        ("CTS reversed", ValueError, "Did you mean 'cts'"),
        (["shift-aware_"], ValueError, "Did you mean 'shift_aware'"),
        ([Softmax(), Softmax()], ValueError, "Several methods are called 'Softmax'"),
        (Softmax, TypeError, "an object with fit and predict_proba"),
        ([], ValueError, "no methods"),
        (type("Raw", (Softmax,), {"predict_proba": lambda _, x: x.logits})(), ValueError, "'Raw'.*not a probability"),
        (type("Top", (Softmax,), {"predict_proba": lambda _, x: np.ones(3)})(), ValueError, r"'Top'.*shape \(3,\)"),
    ],
)
def test_a_wrong_method_is_explained(make_run, methods, error, message):
    with pytest.raises(error, match=message):
        ocdlib.evaluate(make_run(), methods)


def test_a_users_calibrator_can_neither_spoil_the_runs_nor_read_labels_from_their_order(office):
    class Vandal:
        def fit(self, outputs, y):
            np.asarray(outputs)[:] = y[:] = 0

        def predict_proba(self, outputs):
            outputs.logits[:] = 0.1
            return outputs.logits

    ocdlib.evaluate(office, Vandal())
    for run in office:
        assert run.validation.logits.std() > 1 < run.test.logits.std()
        assert run.validation_labels.any()
        assert np.mean(np.diff(run.test_labels) == 0) < 0.25


def test_predictions_name_the_classes_and_add_up_to_the_scores(office):
    rows = ocdlib.predictions(office, ["ts", "none"])
    assert set(rows["label"]) == set(office[0].classes) == {name[6:] for name in rows.filter(like="proba_")}
    assert (rows["correct"] == (rows["label"] == rows["prediction"])).all()
    means = rows.groupby(["target", "method"], sort=False)[["correct", "confidence"]].mean()
    np.testing.assert_allclose(means, ocdlib.evaluate(office, ["ts", "none"])[["accuracy", "confidence"]])


def test_a_classifier_of_scikit_learn_is_scored_on_the_logits(office):
    assert ocdlib.evaluate(office, CalibratedClassifierCV(GaussianNB(), cv=2))["accuracy"].mean() > 0.7


def test_evaluation_needs_no_torch():
    code = (
        "import sys, ocdlib; runs = ocdlib.load_runs('office_caltech10', seeds=0)[:1];"
        "ocdlib.evaluate(runs, ocdlib.evaluation.applicable(runs)); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
