"""The guards of the default fit of a temperature, and that they leave the papers' runs alone."""

import warnings

import numpy as np
import pytest
from scipy.special import expit, softmax

import ocdlib
from ocdlib import Outputs, TemperatureScaling
from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.evaluation import fit_method

pytestmark = pytest.mark.filterwarnings("error")


def test_without_errors_it_sharpens_only_until_three_are_expected():
    fitted = TemperatureScaling().fit([[2, 0]] * 100, [0] * 100)
    assert fitted.predict_proba([[2, 0], [0.1, 0]])[:, 0] == pytest.approx([0.97, expit(np.log(97 / 3) / 20)])
    assert TemperatureScaling().fit([[9, 0]] * 100, [0] * 100).temperature_ == 1


@pytest.mark.parametrize("n_classes", [2, 5])
def test_five_labels_leave_a_calibrated_model_alone(n_classes):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(200, 5, n_classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=2)
    temperatures = [TemperatureScaling().fit(*sample).temperature_ for sample in zip(logits, labels, strict=True)]
    assert np.mean(abs(np.log(temperatures)) < 0.2) > 0.95


def test_twenty_labels_still_mend_a_model_that_is_far_too_sure():
    fitted = TemperatureScaling().fit([[40, 0]] * 20, [0, 0, 0, 1] * 5)
    assert fitted.temperature_ == pytest.approx(40 / np.log(3), 0.06)


@pytest.mark.parametrize(
    ("margin", "n_sure", "n_wrong"), [(9999, 100, 1), (9999, 1500, 1), (65504, 3, 3), (1e9, 100, 5), (200, 1, 1)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wild_rows_do_not_decide(margin, n_sure, n_wrong, dtype):
    logits = np.array([[0, -2]] * 1000 + [[0, -margin]] * n_sure, dtype)
    labels = [0, 0, 0, 1] * 250 + [1] * n_wrong + [0] * (n_sure - n_wrong)
    assert TemperatureScaling().fit(logits, labels).temperature_ == pytest.approx(2 / np.log(3), rel=1e-5)


def test_a_wild_row_that_is_the_only_error_does_not_decide():
    assert TemperatureScaling().fit([[0, -9]] * 500 + [[0, -9999]], [0] * 500 + [1]).temperature_ == 1


def test_weights_that_sum_to_one_make_the_rows_no_fewer():
    fitted = TemperatureScaling().fit([[2, 0]] * 100, [0, 0, 0, 1] * 25, sample_weight=np.full(100, 0.01))
    assert fitted.temperature_ == pytest.approx(2 / np.log(3))


def test_absent_options_stay_at_0_and_leave_the_temperature_alone():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2000, 5))
    logits[::2, 2:] = -np.inf
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    outputs = Outputs.from_probabilities(softmax(3 * logits, axis=1))
    fitted = TemperatureScaling().fit(outputs, labels)
    assert fitted.temperature_ == pytest.approx(TemperatureScaling().fit(3 * logits, labels).temperature_)
    assert not fitted.predict_proba(outputs)[::2, 2:].any()


def test_zeros_that_came_true_get_a_floor():
    outputs = Outputs.from_probabilities([[1, 0]] * 100)
    assert TemperatureScaling().fit(outputs, [0] * 90 + [1] * 10).predict_proba(outputs)[0] == pytest.approx([0.9, 0.1])


def test_no_guard_acts_on_the_runs_of_the_cts_papers_tables():
    warnings.simplefilter("ignore")  # Some runs are not recorded, and one single-source model is no better than chance.
    runs = ocdlib.load_runs(["pacs", "digits4", "office_caltech10"], "cpu", ["plain", "mixstyle", "dsu"])
    for run in runs + ocdlib.load_runs("pacs", "paper-short,epochs=20") + ocdlib.load_runs("pacs", single_source=True):
        base_fit = fit_guarded_temperature(run.validation, run.validation_labels)
        assert base_fit.temperature == fit_method(run, "ts_published").temperature_
        assert (len(base_fit.labels), base_fit.shrinkage_weight(n_parameters=8)) == (len(run.validation), 1)
