"""The recommended methods, on simulated domains whose true accuracy is known."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import ocdlib
from ocdlib import AutoCalibrator, CrossDomainCalibrator, Outputs, metrics
from ocdlib.calibrators._numerics import settling
from ocdlib.evaluation import fit_method


def domain(rng, n=4000, signal=2.0, shares=(0.25,) * 4):
    """Logits that are calibrated at a signal of 2 and equal shares, and their labels."""
    labels = rng.choice(len(shares), n, p=shares)
    return 2 * (signal * np.eye(len(shares))[labels] + rng.normal(size=(n, len(shares)))), labels


def accuracy(logits, labels):
    return np.mean(logits.argmax(axis=1) == labels)


def test_it_takes_what_the_outputs_hold(make_outputs):
    (validation, labels), (target, _) = make_outputs(0), make_outputs(1)
    for given, twin in [
        (validation, ocdlib.ShiftAwareTemperatureScaling()),
        (validation.logits, ocdlib.TemperatureScaling()),
    ]:
        expected = twin.fit(given, labels).predict_proba(target)
        np.testing.assert_array_equal(AutoCalibrator().fit(given, labels).predict_proba(target), expected)


def test_auto_never_refits_and_is_as_sure_as_its_estimate():
    run = ocdlib.load_runs("office_caltech10", "frozen")[0]
    scores = ocdlib.evaluate(run, ["ts", "auto", "auto_unlabelled"]).set_index("method")
    assert run.training is not None
    assert scores.loc["auto", "nll"] == scores.loc["ts", "nll"] != scores.loc["auto_unlabelled", "nll"]
    estimate = fit_method(run, "auto_unlabelled").accuracy_
    assert scores.loc["auto_unlabelled", "confidence"] == pytest.approx(estimate.mean)


def test_the_estimate_follows_its_formula():
    rng = np.random.default_rng(0)
    (home, labels), (new, _) = domain(rng), domain(rng, signal=1)
    auto = AutoCalibrator().fit(home, labels).settle(new)
    before, after = (softmax(logits / auto.source_temperature_, axis=1).max(axis=1) for logits in (home, new))
    at_home = accuracy(home, labels)
    above = np.mean(after > np.quantile(before, 1 - at_home))
    expected = (at_home + before.mean()) / 2 + 0.8 * (after.mean() - before.mean()) + 0.4 * (above - at_home)
    assert auto.accuracy_.mean == pytest.approx(expected, abs=1e-3)
    assert auto.predict_proba(new).max(axis=1).mean() == pytest.approx(auto.accuracy_.mean, abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shares", [(0.25,) * 4, (0.85, 0.05, 0.05, 0.05), (1, 0, 0, 0)])
def test_new_class_shares_are_not_taken_for_errors(seed, shares):
    rng = np.random.default_rng(seed)
    (home, labels), (new, truth) = domain(rng), domain(rng, shares=shares)
    assert AutoCalibrator().fit(home, labels).settle(new).accuracy_.mean == pytest.approx(
        accuracy(new, truth), abs=0.025
    )


def blobs(rng, n, shares=(1 / 3,) * 3, push=0.0):
    labels = rng.choice(3, n, p=shares)
    features = 2.5 * np.eye(3, 6)[labels] + rng.normal(size=(n, 6))
    return features + push * np.array([1, 0, 0, 1, 1, 1]), labels


def test_a_classifier_tells_a_crowded_class_from_a_commoner_one(tmp_path):
    rng = np.random.default_rng(0)
    sources = [blobs(rng, 500, push=push) for push in (-0.6, 0, 0.6)]
    X, y = map(np.concatenate, zip(*sources, strict=True))
    fitted = CrossDomainCalibrator(LogisticRegression()).fit(X, y, domains=np.repeat([0, 1, 2], 500))
    commoner, truth = blobs(rng, 2000, shares=(0.8, 0.1, 0.1))
    assert fitted.settle(commoner).accuracy_.mean == pytest.approx(fitted.score(commoner, truth), abs=0.025)

    before = fitted.predict_proba(commoner)
    ocdlib.save(fitted, tmp_path / "settled")
    loaded = ocdlib.load(tmp_path / "settled", model=fitted.estimator_)
    np.testing.assert_allclose([loaded.predict_proba([row])[0] for row in commoner[:5]], before[:5])
    assert loaded.accuracy_ == fitted.accuracy_
    assert fitted.fit(X, y, domains=np.repeat([0, 1, 2], 500)).factor_ == 1


def test_crowding_is_the_confidence_after_the_classes_get_their_shares():
    # All rows are alike, so with equal shares each must give every class a half.
    new = settling.ScaledLogits(calibrated=np.log([[0.8, 0.2]] * 10), plain=np.log([[0.9, 0.1]] * 10))
    source = settling.SourceStatistics(100, 0.9, 0.9, softening=0, threshold=0.5, above=0.9, class_prior_variation=0)
    equal = np.array([0.5, 0.5])
    offsets = settling.restoring_offsets(new.proba, equal)
    assert settling._crowding(new, source, equal, offsets) == pytest.approx(0.5 - 0.8)
    varied = source._replace(class_prior_variation=0.15)
    assert settling._crowding(new, varied, equal, offsets) == pytest.approx((0.5 - 0.8) / 2)
    assert settling._correction(new, source, equal) < 0
    assert settling._correction(new, source._replace(softening=0.1), equal) == pytest.approx(0, abs=1e-9)


def test_a_weaker_signal_is_seen_and_a_second_model_that_disagrees_shows_more():
    rng = np.random.default_rng(0)
    (home, labels), (new, truth) = domain(rng), domain(rng, signal=1)
    alone = AutoCalibrator().fit(home, labels)
    unsettled = metrics.ece(truth, alone.predict_proba(new))
    assert metrics.ece(truth, alone.settle(new).predict_proba(new)) < unsettled

    def with_second(logits, labels, signal):
        return Outputs(logits, views={"second": [signal * np.eye(4)[labels] + rng.normal(size=logits.shape)]})

    both = AutoCalibrator().fit(with_second(home, labels, 2), labels).settle(with_second(new, truth, 1))
    assert accuracy(new, truth) < both.accuracy_.mean < alone.accuracy_.mean
    assert both.predict_proba(new).shape == new.shape
    with pytest.raises(ValueError, match="view 'second'"):
        both.settle(new)


def test_there_is_no_estimate_before_settle_and_a_single_row_moves_little():
    home, labels = domain(np.random.default_rng(0))
    auto = AutoCalibrator().fit(home, labels)
    with pytest.raises(NotFittedError, match="settle"):
        auto.accuracy_  # noqa: B018
    with pytest.raises(NotFittedError):
        clone(auto).settle(home)
    assert auto.settle([[1.0, 0, 0, -1]]).factor_ == pytest.approx(1, abs=0.05)
    assert auto.accuracy_.high - auto.accuracy_.low > 0.9


@pytest.mark.parametrize(("home", "new"), [((-3, 1.2), (-5, 1.2)), ((5, 1.5), (0, 1))])
def test_a_calibrated_model_stays_sound_near_certainty_and_near_chance(home, new):
    rng = np.random.default_rng(0)
    before, after = rng.normal(*home, 20_000), rng.normal(*new, 20_000)
    auto = AutoCalibrator().fit(before, rng.random(20_000) < expit(before)).settle(after)
    assert 1 - auto.accuracy_.mean == pytest.approx(expit(-abs(after)).mean(), rel=0.1)
    assert auto.predict_proba(after).max(axis=1).mean() == pytest.approx(auto.accuracy_.mean, abs=1e-6)


def test_the_estimate_is_for_the_classifiers_own_predictions():
    rng = np.random.default_rng(0)
    y = rng.random(6000) < 0.04
    X = rng.normal(size=(6000, 2)) + y[:, None]
    fitted = CrossDomainCalibrator(LogisticRegression(class_weight="balanced"))
    fitted.fit(X[:3000], y[:3000], domains=np.arange(3000) % 3).settle(X[3000:])
    assert fitted.accuracy_.mean == pytest.approx(fitted.score(X[3000:], y[3000:]), abs=0.02)


@pytest.mark.parametrize("keep_predictions", [False, True])
def test_learn_follows_new_class_shares_unless_predictions_are_kept(keep_predictions, tmp_path):
    rng = np.random.default_rng(0)
    shares = np.array([0.7, 0.2, 0.05, 0.05])
    (home, labels), (new, truth) = domain(rng), domain(rng, shares=shares)
    auto = AutoCalibrator(keep_predictions=keep_predictions).fit(home, labels).settle(new).learn(new[:600], truth[:600])
    ocdlib.save(auto, tmp_path / "auto")
    auto = ocdlib.load(tmp_path / "auto")
    changed = np.mean(auto.predict(new) != new.argmax(axis=1))
    assert auto.changed_ == pytest.approx(changed, abs=0.02)
    assert auto.accuracy_.low < np.mean(auto.predict(new) == truth) < auto.accuracy_.high
    assert auto.certificate(0.9).certified
    if keep_predictions:
        assert changed == 0
    else:  # By Bayes' rule.
        true = softmax(new + np.log(shares), axis=1)
        assert abs(auto.predict_proba(new) - true).mean() < abs(softmax(new, axis=1) - true).mean() / 3


def test_settle_forgets_the_labels_and_learn_can_do_without_it():
    rng = np.random.default_rng(0)
    (home, labels), (new, truth) = domain(rng), domain(rng, signal=1)
    auto = AutoCalibrator().fit(home, labels)
    before = metrics.nll(truth, auto.predict_proba(new))
    assert metrics.nll(truth, auto.learn(new[:100], truth[:100]).predict_proba(new)) < before
    expected = AutoCalibrator().fit(home, labels).settle(new).predict_proba(new)
    np.testing.assert_array_equal(auto.settle(new).predict_proba(new), expected)
