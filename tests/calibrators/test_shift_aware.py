import numpy as np
import pytest
from scipy.special import logit, softmax
from sklearn.exceptions import ConvergenceWarning

from ocdlib import Outputs, ShiftAwareTemperatureScaling, TemperatureScaling

T = 2 / np.log(3)


@pytest.fixture
def fitted():
    """Confidence 0.75 for the logits [2, 0], and a home distance of 2."""
    return ShiftAwareTemperatureScaling().fit(
        Outputs([[2, 0]] * 4, distances={"validation": [[1], [2], [2], [9]]}), [0, 0, 0, 1]
    )


@pytest.mark.parametrize(
    ("distance", "agreement", "confidence"),
    [(0, 0.1, 0.75), (2, 0.1, 0.75), (50, 0.9, 0.75), (4, 0.55, 0.65), (8, 0.55, 0.6), (1e9, 0.55, 0.55)],
)
def test_confidence_moves_from_ts_to_the_agreement_with_distance(fitted, distance, agreement, confidence):
    view = [[T * logit(agreement), 0]]
    image = Outputs(
        [[2, 0]], views={"cluster_styles": [view] * 3, "moved": [view]}, distances={"validation": [[distance]]}
    )
    assert fitted.predict_proba(image)[0, 0] == pytest.approx(confidence)


def test_agreement_below_chance_stops_at_the_cap(fitted):
    image = Outputs(
        [[2, 0]], views={"cluster_styles": [[[0, 9]]], "moved": [[[0, 9]]]}, distances={"validation": [[99]]}
    )
    assert fitted.predict_temperature(image) == pytest.approx(20 * T)


def test_it_follows_its_formula_and_never_sharpens(make_outputs):
    (validation, labels), (target, _) = make_outputs(0), make_outputs(1)
    fitted = ShiftAwareTemperatureScaling("domains", "train").fit(validation, labels)
    ts = TemperatureScaling().fit(validation, labels)
    c = ts.predict_proba(target).max(axis=1)
    views = np.concatenate([target.views["domain_styles"], target.views["moved"]])
    a = softmax(views / ts.temperature_, axis=2).mean(axis=0)[np.arange(240), target.logits.argmax(axis=1)]
    w = (1 - np.median(validation.distances["train"][:, -1]) / target.distances["train"][:, -1]).clip(0)
    np.testing.assert_allclose(fitted.predict_proba(target).max(axis=1), c - w * (c - a).clip(0), atol=1e-7)
    assert (fitted.predict_temperature(target) >= ts.temperature_).all()


def test_a_binary_model_is_measured_in_its_features_and_one_without_errors_is_not_sharpened():
    with pytest.warns(ConvergenceWarning):
        fitted = ShiftAwareTemperatureScaling().fit(Outputs([[0, 2]], distances={"validation": [[9, 3, 0]]}), [1])
    assert (fitted.home_distance_, fitted.source_temperature_) == (3, 1)
