import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning

import ocdlib
from ocdlib import FixedTemperature, Outputs, PerturbedTemperatureScaling, TemperatureScaling

LOGITS, LABELS, T = np.array([[2.0, 0.0]] * 100), [0, 0, 0, 1] * 25, 2 / np.log(3)


@pytest.mark.parametrize("margin", [0.5, 2, 20, 2000])
def test_the_closed_form(margin):
    logits, expected = LOGITS * margin / 2 - 3, pytest.approx(margin / np.log(3), rel=1e-7)
    assert TemperatureScaling().fit(logits, LABELS).temperature_ == expected
    assert TemperatureScaling(published=True).fit(logits[:4], LABELS[:4]).temperature_ == expected


@given(st.integers(0, 999), st.integers(2, 40), st.floats(-2, 3), st.sampled_from([np.float32, np.float64]))
def test_the_optimum_is_scipys(seed, k, log_scale, dtype):
    rng = np.random.default_rng(seed)
    y = rng.integers(k, size=1000)
    logits = (10**log_scale * (rng.normal(size=(1000, k)) + 1.5 * np.eye(k)[y])).astype(dtype)
    loss = lambda u: -log_softmax(logits.astype(float) / np.exp(u), axis=1)[np.arange(1000), y].mean()  # noqa: E731
    best = minimize_scalar(loss, bounds=(-8, 10), options={"xatol": 1e-9}).x
    assert TemperatureScaling().fit(logits, y).temperature_ == pytest.approx(np.exp(best), rel=1e-5)


@pytest.mark.parametrize("labels", [[0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 0]])
def test_without_an_optimum_it_warns_and_keeps_the_predictions(labels):
    with pytest.warns(ConvergenceWarning, match="bound"):
        fitted = TemperatureScaling(published=True).fit(LOGITS[:4], labels)
    assert 0 < fitted.temperature_ < np.inf
    assert fitted.predict_proba([[0, 2]]).argmax() == 1


@pytest.mark.parametrize(
    "convert",
    [np.float16, np.float32, pd.DataFrame, lambda x: torch.tensor(x, dtype=torch.bfloat16, requires_grad=True)],
)
def test_containers_and_precisions_give_the_same_temperature(convert):
    fitted = TemperatureScaling().fit(convert(np.tile(LOGITS, (40, 1))), torch.tensor(LABELS * 40))
    assert fitted.temperature_ == pytest.approx(T, rel=1e-6)


def test_named_labels_need_their_order():
    names = pd.Series(["dog", "dog", "dog", "cat"] * 25)
    fitted = TemperatureScaling().fit(LOGITS, names, classes=["dog", "cat"])
    assert fitted.temperature_ == pytest.approx(T)
    assert fitted.predict([[0, 1]]).tolist() == ["cat"]
    with pytest.raises(ValueError, match="Pass classes="):
        TemperatureScaling().fit(LOGITS, names)
    with pytest.raises(ValueError, match=r"none of the classes.* row 3"):
        TemperatureScaling().fit(LOGITS, names, classes=["dog", "cow"])


def test_a_class_missing_from_the_labels_keeps_its_column():
    assert TemperatureScaling().fit([[2, 0, -1]] * 100, LABELS).predict_proba([[2, 0, -1]]).shape == (1, 3)


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        (LOGITS[:4], [0, 0, 2, 1], "y is not a class from 0 to 1 in row 2"),
        (LOGITS[:4], [0, -1, 0, 1], "row 1"),
        (LOGITS[:4], [0, 0.5, 0, 1], "row 1"),
        (LOGITS[:4], [0, np.nan, 0, 1], "y is missing in row 1"),
        (LOGITS[:4], [0, 0, 1], "y has 3 rows where 4 are expected: row 3"),
        (Outputs.from_probabilities([0.5, 0], floor=0), [0, 1], "can give any probability in row 1"),
    ],
)
def test_bad_labels_are_named(logits, labels, message):
    with pytest.raises(ValueError, match=message):
        TemperatureScaling().fit(logits, labels)


@pytest.mark.parametrize("logits", [[[0.8, 0.2]], [[0.8, 0.2], [5, -5]]])
def test_logits_are_never_taken_for_probabilities(logits):
    assert FixedTemperature().fit(LOGITS, LABELS).predict_proba(logits)[0, 0] == pytest.approx(0.6457, abs=1e-4)


def test_fitting_leaves_the_input_as_it_was():
    logits = LOGITS.copy()
    TemperatureScaling().fit(logits, LABELS).predict_proba(logits)
    np.testing.assert_array_equal(logits, LOGITS)


def test_perturbts_pools_its_copies_and_caps_the_temperature():
    one_more_error = np.array([[[2, 0], [2, 0], [0, 2], [2, 0]] * 25])
    fitted = PerturbedTemperatureScaling().fit(Outputs(LOGITS, views={"noise": one_more_error}), LABELS)
    assert fitted.temperature_ == pytest.approx(2 / np.log(5 / 3))
    with pytest.warns(ConvergenceWarning, match="T = 5"):
        PerturbedTemperatureScaling().fit(Outputs(LOGITS, views={"noise": -LOGITS[None]}), LABELS)


def test_only_ocdlibs_fitted_calibrators_are_saved(tmp_path):
    class Mine(TemperatureScaling):
        pass

    for calibrator in (object(), Mine().fit(LOGITS, LABELS)):
        with pytest.raises(TypeError, match="Only ocdlib's own"):
            ocdlib.save(calibrator, tmp_path / "file")
    with pytest.raises(ValueError, match="not fitted"):
        ocdlib.save(TemperatureScaling(), tmp_path / "file")
    assert not (tmp_path / "file").exists()


def test_atc_predicts_only_once_it_is_settled():
    fitted = ocdlib.ATCTemperatureScaling().fit([[2, 0], [0, 2]], [0, 1])
    logits = np.array([[2, 0], [0, 1e-6], [3, -np.inf]], np.float32)
    with pytest.raises(ValueError, match="Call settle"):
        fitted.predict_proba(logits)
    assert fitted.settle(logits).temperature_ == pytest.approx(1, abs=1e-3)  # So few rows say nothing.


def test_atc_estimates_the_accuracy_of_its_own_validation_rows_also_among_ties():
    logits = np.repeat([[2.0, 0], [4, 0]], 200, axis=0)
    y = np.repeat([0, 1, 0, 1], [150, 50, 180, 20])
    atc = ocdlib.ATCTemperatureScaling().fit(logits, y)
    few = ocdlib.FewLabelCalibrator().fit(unlabelled=logits, source=(logits, y))
    assert [atc.estimate_accuracy(logits), few.label_free_accuracy_["atc"]] == pytest.approx([0.825] * 2)
    assert atc.settle(logits).temperature_ == pytest.approx(atc.source_temperature_, rel=0.1)
    assert atc.settle(np.zeros((200, 2))).temperature_ == atc.source_temperature_
