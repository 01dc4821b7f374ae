"""Sample weights, and inputs at which a temperature means little."""

import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import ocdlib
from ocdlib import ATCTemperatureScaling, Outputs, TemperatureScaling
from ocdlib.calibrators import Calibrator


@pytest.mark.parametrize("weights", [[3, 1], [0.75, 0.25], [3e12, 1e12]])
def test_two_weighted_rows_give_the_closed_form(weights):
    fitted = TemperatureScaling(published=True).fit([[2, 0]] * 2, [0, 1], sample_weight=weights)
    assert fitted.temperature_ == pytest.approx(2 / np.log(3), rel=1e-7)


def test_a_row_of_weight_zero_may_hold_an_impossible_label():
    fitted = TemperatureScaling().fit([[2, 0], [2, 0], [0, -np.inf]], [0, 1, 1], sample_weight=[300, 100, 0])
    assert fitted.temperature_ == pytest.approx(2 / np.log(3))


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], "sample_weight.*row 1"), ([1, np.nan], "sample_weight.*row 1"), ([0, 0], "zero"), ([1], "1 rows")],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        TemperatureScaling().fit([[2, 0]] * 2, [0, 1], sample_weight=weights)


def test_a_subclass_written_without_weights_works_and_does_not_ignore_them():
    class Mine(Calibrator):
        def _fit(self, outputs, labels):
            self.temperature_ = 2.0

    assert Mine().fit([[2, 0]], ["a"], ["a", "b"]).predict_temperature([[1, 0]]) == 2
    with pytest.raises(TypeError, match="Mine cannot use sample_weight"):
        Mine().fit([[2, 0]], [0], sample_weight=[1])


@pytest.mark.parametrize(
    "calibrator",
    [TemperatureScaling(), ATCTemperatureScaling(), ocdlib.ConsistencyTemperatureScaling(divergence="printed")],
)
@pytest.mark.parametrize("row", [[0, 0], [3, 3], [1, 1, -np.inf]])
def test_constant_logits_are_called_constant(calibrator, row):
    outputs = Outputs([row] * 4, views=dict.fromkeys(["style", "content"], np.array([[row] * 4])))
    with pytest.warns(ConvergenceWarning, match="logits are constant") as caught:
        calibrator.fit(outputs, [0, 1, 0, 1])
    assert len(caught) == 1
    assert getattr(calibrator, "temperature_", None) == 1 or calibrator.source_temperature_ == 1


def test_atc_refuses_to_predict_until_it_is_settled(make_outputs, tmp_path):
    validation, target = make_outputs(0), 0.7 * make_outputs(1)[0].logits
    atc = ATCTemperatureScaling().fit(*validation)
    with pytest.raises(NotFittedError, match="Call settle"):
        atc.predict_proba(target)
    expected = atc.settle(target).predict_proba(target)
    ocdlib.save(atc, tmp_path / "atc")
    settled = ocdlib.load(tmp_path / "atc")
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose([settled.predict_proba([row])[0] for row in target[:30]], expected[:30])
    assert not hasattr(atc.fit(*validation), "temperature_")
