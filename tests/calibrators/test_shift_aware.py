import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, softmax

from ocdlib import Outputs, ShiftAwareTemperatureScaling, TemperatureScaling
from ocdlib.calibrators.shift_aware import distance_columns

T = 2 / np.log(3)


@pytest.fixture
def fitted():
    """Confidence 0.75 for the logits [2, 0], and a home distance of 2."""
    return ShiftAwareTemperatureScaling(check_views=False).fit(
        Outputs([[2, 0]] * 100, distances={"validation": [[1], [2], [2], [9]] * 25}), [0, 0, 0, 1] * 25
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


def test_the_unchecked_method_follows_its_formula_and_never_sharpens(make_outputs):
    (validation, labels), (target, _) = make_outputs(0), make_outputs(1)
    fitted = ShiftAwareTemperatureScaling("domains", "train", check_views=False).fit(validation, labels)
    ts = TemperatureScaling().fit(validation, labels)
    c = ts.predict_proba(target).max(axis=1)
    views = np.concatenate([target.views["domain_styles"], target.views["moved"]])
    a = softmax(views / ts.temperature_, axis=2).mean(axis=0)[np.arange(240), target.logits.argmax(axis=1)]
    w = (1 - np.median(validation.distances["train"][:, -1]) / target.distances["train"][:, -1]).clip(0)
    np.testing.assert_allclose(fitted.predict_proba(target).max(axis=1), c - w * (c - a).clip(0), atol=1e-7)
    assert (fitted.predict_temperature(target) >= ts.temperature_).all()


def test_a_binary_model_is_measured_in_its_features_and_one_without_errors_is_not_sharpened():
    validation = Outputs([[0, 2]], distances={"validation": [[9, 3, 0]]})
    fitted = ShiftAwareTemperatureScaling(check_views=False).fit(validation, [1])
    assert (fitted.home_distance_, fitted.source_temperature_) == (3, 1)


def with_views(logits, views, distances):
    views = {"cluster_styles": [views] * 3, "moved": [views]}
    return Outputs(logits, views=views, distances={"validation": distances})


def test_the_checked_method_follows_its_formula(make_outputs):
    (validation, labels), (target, _) = make_outputs(0), make_outputs(1)
    fitted = ShiftAwareTemperatureScaling().fit(validation, labels)
    ts = TemperatureScaling().fit(validation, labels)
    c = ts.predict_proba(target).max(axis=1)
    views = np.concatenate([target.views["cluster_styles"], target.views["moved"]])
    a = softmax(views / ts.temperature_, axis=2).mean(axis=0)[np.arange(240), target.logits.argmax(axis=1)]
    d = np.sqrt(target.distances["validation"][:, 2] * target.distances["validation"][:, -1])
    expected = c - fitted.trust_ * (1 - fitted.home_distance_ / d).clip(0) * (c - a).clip(0)
    assert (expected < c).any()
    np.testing.assert_allclose(fitted.predict_proba(target).max(axis=1), expected, atol=1e-7)


def test_views_that_mislead_at_home_are_trusted_in_proportion():
    # The model is wrong on 5 of 100, so c = 0.95. Its views say 0.55: a doubt of 0.4 where twice the error is 0.1.
    validation = with_views([[logit(0.95), 0]] * 100, [[logit(0.55), 0]] * 100, np.ones((100, 1)))
    fitted = ShiftAwareTemperatureScaling().fit(validation, [1] * 5 + [0] * 95)
    assert fitted.trust_ == pytest.approx(0.25)
    far_away = with_views([[logit(0.95), 0]], [[logit(0.55), 0]], [[1e9]])
    assert fitted.predict_proba(far_away)[0, 0] == pytest.approx(0.85)


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0.1, 3))
def test_mean_confidence_at_home_falls_by_at_most_two_points(make_outputs, seed, faithfulness, spread):
    (outputs, labels), rng = make_outputs(seed), np.random.default_rng(seed)
    views = faithfulness * outputs.logits + rng.normal(size=outputs.shape)
    validation = with_views(outputs.logits, views, rng.lognormal(0, spread, (240, 6)))
    ts, ours = (
        method.fit(validation, labels).predict_proba(validation).max(axis=1)
        for method in (TemperatureScaling(), ShiftAwareTemperatureScaling())
    )
    assert (ours <= ts + 1e-9).all()
    assert (ts - ours).mean() <= 0.02 + 1e-6


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("near_misses", [0, 1])
@pytest.mark.parametrize(("margin", "temperature"), [(1, 1 / logit(0.97)), (9, 1)])
def test_with_hardly_any_errors_it_sharpens_only_until_three_are_expected(margin, temperature, near_misses):
    logits = [[margin - 1, -1]] * 100 + [[0, 1e-3]] * near_misses
    validation = with_views(logits, logits, np.ones((len(logits), 1)))
    fitted = ShiftAwareTemperatureScaling().fit(validation, [0] * len(logits))
    assert fitted.source_temperature_ == pytest.approx(temperature, rel=0.06 if near_misses else 1e-6)


def test_without_validation_views_it_refuses(make_outputs):
    validation, labels = make_outputs(0)
    with pytest.raises(ValueError, match="needs 'cluster_styles'"):
        ShiftAwareTemperatureScaling().fit(Outputs(validation.logits, distances=validation.distances), labels)


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_columns", range(1, 7))
def test_measuring_only_the_columns_that_it_reads_changes_nothing(n_columns, n_classes, checked):
    measured = distance_columns(n_columns, n_classes, checked)
    assert distance_columns(len(measured), n_classes, checked) == list(range(len(measured)))
