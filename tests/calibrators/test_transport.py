"""COT and COTT against an exact assignment, with the cost of their authors' code: half the L1 distance to a label."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import softmax

from ocdlib.calibrators import cot as module
from ocdlib.calibrators.cot import TransportTemperatureScaling, transport


def exact_costs(proba, labels):
    costs = cdist(proba, np.eye(proba.shape[1])[labels], "cityblock") / 2
    return costs[linear_sum_assignment(costs)]


def sample(seed, n_classes, sharpness, bias=0.0, n=400):
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=n)
    logits = 2 * np.eye(n_classes)[labels] + rng.normal(size=(n, n_classes)) + bias * rng.normal(size=n_classes)
    return sharpness * logits, labels


@pytest.mark.parametrize("sharpness", [0.1, 2, 100])
@pytest.mark.parametrize("n_classes", [2, 7, 200])
def test_the_mean_is_that_of_the_best_assignment(n_classes, sharpness):
    logits, labels = sample(0, n_classes, sharpness, bias=1)
    found = transport(logits, np.bincount(labels, minlength=n_classes))
    assert found.mass.sum() == pytest.approx(1)
    assert found.mean() == pytest.approx(1 - exact_costs(softmax(logits, axis=1), labels).mean(), abs=2e-3)


def test_chunks_change_nothing(monkeypatch):
    logits, labels = sample(0, 5, 2, bias=1)
    whole = transport(logits, np.bincount(labels))
    monkeypatch.setattr(module, "CHUNK", 35)
    np.testing.assert_allclose(transport(logits, np.bincount(labels)), whole)


@pytest.mark.parametrize("n_classes", [2, 7])
def test_cott_counts_the_costs_below_the_validation_rows_threshold(n_classes):
    (logits, labels), (target, _) = sample(0, n_classes, 3), sample(1, n_classes, 3, bias=1)
    cott = TransportTemperatureScaling(thresholded=True).fit(logits, labels)
    at_home, away = (exact_costs(softmax(z / cott.source_temperature_, axis=1), labels) for z in (logits, target))
    threshold = np.sort(at_home)[np.sum(logits.argmax(axis=1) == labels) - 1]
    assert cott.estimate_accuracy(target) == pytest.approx(np.mean(away <= threshold), abs=0.006)
    assert cott.settle(target).predict_proba(target).max(axis=1).mean() == pytest.approx(cott.estimate_accuracy(target))
