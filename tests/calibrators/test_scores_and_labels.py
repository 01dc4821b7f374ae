"""Scores and labels as strangers' models give them: each is read rightly, or refused by its cause."""

import numpy as np
import pytest
import torch
from scipy.special import expit, log_softmax, softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from torch import nn

import ocdlib
from ocdlib import AutoCalibrator, FewLabelCalibrator, MultiDomainCalibrator, Outputs, TemperatureScaling

RECOMMENDED = [TemperatureScaling(), AutoCalibrator(), FewLabelCalibrator()]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def calibrated_rows(n, n_classes, scale=2.0, means=0.0, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(means, scale, (n, n_classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("calibrator", RECOMMENDED, ids=repr)
def test_bare_arrays_are_read_as_at_fitting_whatever_their_size(calibrator, tmp_path):
    logits, y = calibrated_rows(2000, 2, 1, [0, -3])
    ocdlib.save(clone(calibrator).fit(Outputs.from_probabilities(softmax(logits, axis=1)), y), tmp_path / "saved")
    fitted = ocdlib.load(tmp_path / "saved")
    for bare in [[[0.99, 0.01]], [0.04], np.full(19, 0.04), np.full(500, 0.04), [[0.99, 0.01]] * 500]:
        expected = fitted.predict_proba(Outputs.from_probabilities(bare))
        np.testing.assert_array_equal(fitted.predict_proba(bare), expected)
        assert expected[:, 1].max() < 0.06
    with pytest.raises(ValueError, match=r"fitted on probabilities.*ocdlib.Outputs\(logits\)"):
        fitted.predict_proba([[2, -1]])
    np.testing.assert_allclose(fitted.predict_proba(np.log([[0.99, 0.01]])), fitted.predict_proba([[0.99, 0.01]]))
    np.testing.assert_allclose(fitted.predict_proba(Outputs(logits)), fitted.predict_proba(softmax(logits, axis=1)))
    assert fitted.fit(logits, y).predict_proba([0.04])[0, 1] > 0.4


def test_unlabelled_rows_are_read_as_the_labelled_ones():
    logits, y = calibrated_rows(500, 3)
    proba = softmax(logits, axis=1)
    given = Outputs.from_probabilities(proba)
    auto = AutoCalibrator().fit(given, y)
    assert auto.settle(proba[:15]).accuracy_ == auto.settle(given[:15]).accuracy_
    bare, wrapped = (
        FewLabelCalibrator().fit(given[:25], y[:25], rows[25:40], source=(rows[40:], y[40:])) for rows in (proba, given)
    )
    assert bare.accuracy_ == wrapped.accuracy_


def top_lists(fill):
    """An over-confident model's four best of ten options. In 3% of the rows, the label is one of the others."""
    logits, _ = calibrated_rows(1500, 10, 1.0)
    rng, is_listed = np.random.default_rng(1), logits >= np.sort(logits)[:, [-4]]
    y = (np.where(is_listed, logits, -np.inf) + rng.gumbel(size=logits.shape)).argmax(axis=1)
    y[:45] = logits[:45].argmin(axis=1)
    return np.where(is_listed, log_softmax(5 * logits, axis=1).clip(-20), fill), y


@pytest.mark.parametrize("fill", [-50, -100, -1000, -9999, -1e9])
@pytest.mark.parametrize("change", [np.float32, lambda logits: logits + np.arange(1500)[:, None] % 7])
def test_the_value_that_fills_a_top_list_does_not_set_the_temperature(fill, change):
    logits, y = top_lists(fill)
    expected = TemperatureScaling(published=True).fit(logits[45:], y[45:]).temperature_
    assert expected == pytest.approx(5, rel=0.15)
    assert TemperatureScaling().fit(change(logits), y).temperature_ == pytest.approx(expected, rel=1e-4)


def test_large_margins_that_are_no_fill_count():
    logits, y = calibrated_rows(2000, 5)
    two_values = np.array([[2000.0, 0]] * 400 + [[1, 0]] * 4), [0, 0, 0, 1] * 101
    for rows in [(40 * logits, y), two_values]:
        assert TemperatureScaling().fit(*rows).temperature_ == TemperatureScaling(True).fit(*rows).temperature_


@pytest.mark.parametrize("calibrator", RECOMMENDED, ids=repr)
def test_a_masked_option_that_came_true_is_a_probability_of_0(calibrator):
    logits, y = top_lists(-np.inf)
    logits, y = logits[41:] + 3, y[41:]
    as_proba = Outputs.from_probabilities(softmax(logits, axis=1))
    found = clone(calibrator).fit(logits, y).predict_proba(logits)
    np.testing.assert_allclose(found, clone(calibrator).fit(as_proba, y).predict_proba(as_proba), atol=1e-6)
    assert found.min() > 0


def fit_in_torch(logits, y):
    model = nn.Linear(logits.shape[1], logits.shape[1], bias=False)
    nn.init.eye_(model.weight)
    return ocdlib.calibrate(model, [(torch.tensor(logits).float(), torch.tensor(y))])


def fit_classifier(logits, y):
    classifier = LogisticRegression().fit(logits, logits.argmax(axis=1))
    return MultiDomainCalibrator(classifier).fit(logits, y)


ENTRY_POINTS = {
    "ts": TemperatureScaling().fit,
    "auto": AutoCalibrator().fit,
    "few_labels": FewLabelCalibrator().fit,
    "source": lambda logits, y: FewLabelCalibrator().fit(unlabelled=logits, source=(logits, y)),
    "calibrate": fit_in_torch,
    "classifier": fit_classifier,
}


@pytest.mark.parametrize("fit", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_every_entry_point_refuses_swapped_classes_and_names_the_order(fit):
    logits, y = calibrated_rows(300, 3)
    with pytest.raises(ValueError, match=r"class 0 fits column 2, the class 2 fits column 0.*order \[2, 1, 0\]"):
        fit(logits, 2 - y)


@pytest.mark.parametrize(
    ("n", "scale", "means", "order"),
    [
        (100, 2, 0, [1, 0]),
        (2000, 1, [0, -4.5], [1, 0]),
        (3000, 1.5, [0, -4, -4], [0, 2, 1]),
        (1000, 3, 0, [0, 1, 2, 5, 4, 3, 6, 7, 8, 9]),
        (3000, 4, 0, np.argsort(np.arange(100).astype(str)).tolist()),
    ],
    ids=["two classes", "rare events", "two rare classes", "two of ten", "sorted as text"],
)
def test_the_order_that_is_named_mends_the_columns(n, scale, means, order):
    logits, y = calibrated_rows(n, len(order), scale, means)
    with pytest.raises(ValueError, match="not in the order") as refusal:
        TemperatureScaling().fit(logits[:, order], y)
    named = str(refusal.value).rpartition("order [")[2].partition("]")[0].split(",")
    np.testing.assert_array_equal(np.array(order)[list(map(int, named))], np.arange(len(order)))


@pytest.mark.parametrize("n_classes", [2, 3, 30])
@pytest.mark.parametrize("n", [5, 25, 200, 5000])
def test_weak_biased_and_useless_models_are_not_taken_for_permuted_ones(n, n_classes):
    rng, first = np.random.default_rng(0), np.eye(n_classes)[0]
    for seed in range(10):
        weak, y = calibrated_rows(n, n_classes, 0.2, seed=seed)
        rare, events = calibrated_rows(n, n_classes, 1, 6 * first, seed=seed)
        for rows in [(weak, y), (weak + 3 * first, y), (rare, events), (rare - 9 * first, events)]:
            ocdlib.FixedTemperature().fit(*rows)
        ocdlib.FixedTemperature().fit(weak, rng.permutation(y))
        ocdlib.FixedTemperature().fit(weak, rng.permutation(events))


def test_a_class_that_is_taken_for_one_without_rows_is_no_permutation():
    logits, y = calibrated_rows(500, 3)
    assert TemperatureScaling().fit(logits[y < 2][:, [0, 2, 1]], y[y < 2]).temperature_ > 1


def test_evaluate_scores_a_model_that_the_target_reverses():
    (source, y), (target, truth) = calibrated_rows(500, 2), calibrated_rows(500, 2, seed=1)
    run = ocdlib.Run(validation=source, validation_labels=y, test=target, test_labels=1 - truth)
    assert len(ocdlib.evaluate(run, ["oracle", "few_labels"])) == 2
    with pytest.raises(ValueError, match="not in the order"):
        TemperatureScaling().fit(target, 1 - truth)
    with ocdlib.calibrators.skip_label_checks():
        assert TemperatureScaling().fit(target, 1 - truth).temperature_ > 1000


@pytest.mark.parametrize(("n_classes", "n"), [(2, 100), (2, 70), (4, 25), (4, 100), (4, 600)])
def test_the_first_rows_of_a_sorted_file_are_refused_as_labels(n_classes, n):
    logits, y = calibrated_rows(2000, n_classes, 1.3)
    logits, y = logits[np.argsort(y, kind="stable")], np.sort(y)
    with pytest.raises(ValueError, match="no random sample"):
        FewLabelCalibrator().fit(logits[:n], y[:n], unlabelled=logits[n:])


def test_rows_that_were_picked_as_hard_are_refused_unless_they_are_weighted():
    logits, y = calibrated_rows(2000, 4)
    hardest = np.argsort(softmax(logits, axis=1).max(axis=1))[:50]
    with pytest.raises(ValueError, match="no random sample"):
        FewLabelCalibrator().fit(logits[hardest], y[hardest], unlabelled=logits)
    assert FewLabelCalibrator().fit(logits[hardest], y[hardest], logits, sample_weight=np.ones(50)).accuracy_.n == 0


def test_a_domain_of_one_class_is_no_biased_sample():
    logits, y = calibrated_rows(4000, 2, 1.3)
    rows = logits[y == 0]
    few = FewLabelCalibrator().fit(rows[:100], np.zeros(100, int), unlabelled=rows[100:])
    assert np.mean(few.predict(rows) == 0) > 0.95 > np.mean(expit(rows[:, 0] - rows[:, 1]) > 0.5)


def test_a_model_is_refused_for_a_file_that_would_ignore_it(tmp_path):
    ocdlib.save(FewLabelCalibrator().fit(*calibrated_rows(25, 2)), tmp_path / "few")
    with pytest.raises(ValueError, match="FewLabelCalibrator, which calibrates scores and wraps no model"):
        ocdlib.load(tmp_path / "few", nn.Linear(2, 2))
