"""The baselines whose temperature varies, on data whose right temperatures are known."""

import numpy as np
import pytest
from scipy.special import softmax

import ocdlib
from ocdlib import Outputs

# Two groups with the logits [2, 0], right 3 times in 4 and 9 times in 10.
LABELS = np.array([0, 0, 0, 1] * 50 + ([0] * 9 + [1]) * 20)
GROUPS = Outputs([[2, 0]] * 400, domains=np.repeat(["a", "b"], 200), features=np.repeat([[0], [1]], 200, axis=0))
T_A, T_B, T_POOLED = 2 / np.log([3, 9, 33 / 7])
NEW = Outputs([[1, 0]] * 4, features=[[0], [1], [0.25], [100]])
LINE = np.array([T_A, T_B, 0.75 * T_A + 0.25 * T_B, T_POOLED / 4])
NEAREST = np.array([T_A, T_B, T_A, T_B])


@pytest.mark.parametrize(
    ("calibrator", "expected"),
    [
        (ocdlib.MultiDomainTemperatureScaling(), LINE),
        (ocdlib.ClusterTemperatureScaling("nearest"), NEAREST),
        (ocdlib.ClusterTemperatureScaling("regression"), LINE),
        (ocdlib.ClusterTemperatureScaling("ensemble"), 3 / (1 / LINE + 1 / NEAREST + 1 / T_POOLED)),
    ],
)
def test_group_temperatures_reach_new_examples_within_their_bounds(calibrator, expected):
    np.testing.assert_allclose(calibrator.fit(GROUPS, LABELS).predict_temperature(NEW), expected, rtol=1e-6)


def test_dac_recovers_the_weights_that_made_the_labels():
    rng = np.random.default_rng(0)
    logits, distances = 4 * rng.normal(size=(20_000, 3)), rng.uniform(0, 1, (20_000, 2))
    labels = (logits / (1 + 3 * distances[:, :1]) + rng.gumbel(size=logits.shape)).argmax(axis=1)
    fitted = ocdlib.DensityAwareTemperatureScaling().fit(Outputs(logits, distances={"train": distances}), labels)
    np.testing.assert_allclose([fitted.intercept_, *fitted.coef_], [1, 3, 0], atol=0.2)


def test_atc_matches_mean_confidence_to_its_estimate(make_outputs):
    outputs, labels = make_outputs()
    fitted = ocdlib.ATCTemperatureScaling().fit(outputs, labels)
    accuracy = np.mean(outputs.logits.argmax(axis=1) == labels)
    assert fitted.settle(outputs).predict_proba(outputs).max(axis=1).mean() == pytest.approx(accuracy, abs=1e-6)
    target = 0.6 * outputs.logits
    estimate = np.mean(softmax(target / fitted.source_temperature_, axis=1).max(axis=1) >= fitted.threshold_)
    assert fitted.settle(target).predict_proba(target).max(axis=1).mean() == pytest.approx(estimate, abs=1e-6)
    assert estimate < accuracy
