"""The ridge baseline, the second model and label propagation, against scikit-learn and closed forms."""

from copy import copy

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import StandardScaler

from ocdlib import Outputs, TemperatureScaling
from ocdlib.calibrators import LabelPropagation, RidgeUpdate, SecondModelMean, Stacking


def clustered(seed, n_rows):
    """Three classes, of which the features know more than the logits."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=n_rows)
    logits = 2 * (np.eye(3)[labels] + rng.normal(size=(n_rows, 3)))
    return Outputs(logits, features=2 * np.eye(4)[labels] + rng.normal(size=(n_rows, 4))), labels


def second_logits(outputs, labels, rows, new):
    """From scikit-learn's kernel ridge regression on some of the rows."""
    scaler, indicators = StandardScaler().fit(outputs.features), np.eye(3)[labels]
    shares = indicators.mean(axis=0)
    ridge = KernelRidge(alpha=1, kernel="rbf", gamma=1 / 8)
    ridge.fit(scaler.transform(outputs.features[rows]), indicators[rows] - shares)
    return np.log((ridge.predict(scaler.transform(new.features)) + shares).clip(0.005))


def left_out_logits(outputs, labels):
    places = np.arange(len(labels))
    return np.concatenate([second_logits(outputs, labels, places != row, outputs[[row]]) for row in places])


def best_log_linear(members, labels, penalty):
    """By a search without gradients."""
    start = np.eye(len(members) + 3)[0]

    def loss(parameters):
        logits = np.tensordot(parameters[:-3], members, axes=1) + parameters[-3:]
        return penalty * ((parameters - start) ** 2).sum() - (log_softmax(logits, axis=1) * np.eye(3)[labels]).sum()

    return minimize(loss, start, method="Powell", options={"xtol": 1e-8, "ftol": 1e-12}).x


def test_the_mean_is_of_ts_and_a_kernel_ridge_that_is_calibrated_on_left_out_rows():
    (outputs, labels), (new, _) = clustered(0, 120), clustered(1, 50)
    second = TemperatureScaling().fit(left_out_logits(outputs, labels), labels)
    members = [
        TemperatureScaling().fit(outputs, labels).predict_proba(new),
        second.predict_proba(second_logits(outputs, labels, slice(None), new)),
    ]
    np.testing.assert_allclose(SecondModelMean().fit(outputs, labels).predict_proba(new), np.mean(members, axis=0))


def test_stacking_has_the_best_penalised_weights_on_left_out_rows():
    outputs, labels = clustered(0, 120)
    members = [
        np.log(TemperatureScaling().fit(logits, labels).predict_proba(logits))
        for logits in (outputs.logits, left_out_logits(outputs, labels))
    ]
    fitted = Stacking().fit(outputs, labels)
    expected = best_log_linear(np.array(members), labels, penalty=5)
    np.testing.assert_allclose([*fitted.weights_, *fitted.offsets_], expected, atol=1e-4)
    assert fitted.weights_[1] > 0.5


def test_stacking_gives_no_weight_to_features_of_noise():
    outputs, labels = clustered(0, 1500)
    noise = Outputs(outputs.logits, features=np.random.default_rng(1).normal(size=(1500, 200)))
    np.testing.assert_allclose(
        Stacking().fit(noise, labels).predict_proba(noise[:50]).max(axis=1),
        TemperatureScaling().fit(noise, labels).predict_proba(noise[:50]).max(axis=1),
        atol=0.1,
    )


@pytest.mark.parametrize("calibrator", [SecondModelMean(), Stacking(), LabelPropagation()], ids=repr)
def test_features_that_were_there_in_fit_are_asked_for(calibrator):
    outputs, labels = clustered(0, 50)
    step = getattr(calibrator.fit(outputs, labels), "settle", calibrator.predict_proba)
    with pytest.raises(ValueError, match="needs 'features'"):
        step(outputs.logits)


def test_propagation_solves_its_linear_system():
    (outputs, labels), (new, _) = clustered(0, 120), clustered(1, 80)
    seeds = TemperatureScaling().fit(outputs, labels).predict_proba(new)
    points = StandardScaler().fit_transform(new.features)
    graph = (cdist(points, points).argsort(axis=1).argsort(axis=1) < 7) / 7
    expected = np.linalg.solve(np.eye(80) - 0.8 * graph, 0.2 * seeds)
    found = LabelPropagation(7, alpha=0.8).fit(outputs, labels).settle(new).predict_proba(new)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_ridge_starts_as_ts_and_each_learn_replaces_the_last():
    (outputs, labels), (new, new_labels) = clustered(0, 120), clustered(1, 25)
    names = np.array(["a", "b", "c"])
    before = TemperatureScaling().fit(outputs, labels).predict_proba(new)
    ridge = RidgeUpdate().fit(outputs, names[labels], classes=names)
    learned = copy(ridge).learn(outputs, ["a"] * 120).learn(new, names[new_labels])
    scale, *offsets = best_log_linear(np.log(before)[None], new_labels, penalty=2)
    np.testing.assert_allclose(learned.predict_proba(new), softmax(scale * np.log(before) + offsets, axis=1), atol=1e-4)
    np.testing.assert_allclose(ridge.predict_proba(new), before)


def test_the_ridge_keeps_a_masked_class_at_zero_even_if_a_label_is_of_it():
    ridge = RidgeUpdate().fit([[2, 0, -np.inf]] * 100, [0, 0, 0, 1] * 25)
    found = ridge.learn([[2, 0, -np.inf]] * 3, [1, 1, 2]).predict_proba([[2, 0, -np.inf]])[0]
    assert found[1] > 0.25
    assert found[2] == 0
