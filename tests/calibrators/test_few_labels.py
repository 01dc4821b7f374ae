"""Calibration from a few labels, on logits whose right calibration is known."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from statsmodels.stats.proportion import proportion_confint

import ocdlib
from ocdlib import FewLabelCalibrator, Outputs, metrics
from ocdlib.audit import apply
from ocdlib.calibrators._numerics import posterior


def domain(n, temperature=1.0, k=4, offsets=0.0, seed=0):
    """Logits, and labels drawn from softmax(logits / temperature + offsets)."""
    rng = np.random.default_rng(seed)
    logits = 3 * rng.normal(size=(n, k))
    return logits, (logits / temperature + offsets + rng.gumbel(size=(n, k))).argmax(axis=1)


LOGITS, LABELS = domain(3000, temperature=2)


@pytest.mark.parametrize("class_shift", [False, True])
@pytest.mark.parametrize(
    "nothing", [{"unlabelled": LOGITS}, {"logits": [], "y": [], "unlabelled": LOGITS}, {"logits": LOGITS[:0], "y": []}]
)
def test_no_label_leaves_the_logits_and_promises_nothing(nothing, class_shift):
    few = FewLabelCalibrator(class_shift).fit(**nothing)
    np.testing.assert_allclose(few.predict_proba(LOGITS), softmax(LOGITS, axis=1), atol=1e-12)
    assert few.accuracy_[1:] == (0, 1, 0)
    with pytest.warns(UserWarning, match="0 labels cannot certify"):
        assert few.threshold() == np.inf


def test_the_fit_is_the_posterior_median_by_brute_force():
    logits, labels, t = LOGITS[:25], LABELS[:25], np.linspace(-4, 8, 5001)
    temperatures = np.exp(t)
    true = softmax(logits / temperatures[:, None, None], axis=2)[:, np.arange(25), labels]
    median = posterior.WIDTH_PER_SHIFT * posterior.DEFAULT_SHIFT
    freedom, widths = np.where(t < median, 20, 2), (t - median) / (posterior.BASE_WIDTH + median)
    prior = stats.t.pdf(widths, freedom) / stats.t.pdf(0, freedom)
    below = {
        mixing: weight * cumulative_trapezoid(prior * ((1 - mixing) * true + mixing / 4).prod(axis=1), t, initial=0)
        for mixing, weight in posterior.MIXING_PRIOR.items()
    }
    totals = np.cumsum([each[-1] for each in below.values()])
    mixing = list(below)[np.searchsorted(totals, totals[-1] / 2)]
    few = FewLabelCalibrator(class_shift=False).fit(logits, labels)
    assert few.mixing_ == mixing
    assert few.temperature_ == pytest.approx(np.interp(below[mixing][-1] / 2, below[mixing], temperatures), rel=0.01)


def test_the_offsets_are_the_posteriors_peak_by_a_search_without_gradients():
    logits, labels = domain(40, k=3, offsets=np.array([1.0, 0, 0]))
    centre, direction = np.array([0.2, 0, -0.2]), np.array([0.5, -0.3, 0.1])

    def offsets(steps):
        return centre + direction * steps[1] + 0.3 * steps[2:]

    def loss(steps):
        proba = 0.98 * softmax(logits / np.exp(0.1 + 0.4 * steps[0]) + offsets(steps), axis=1) + 0.02 / 3
        freedom = 20 if steps[0] < 0 else 2
        of_temperature = stats.t.logpdf(0, freedom) - stats.t.logpdf(steps[0], freedom)
        return 40 * metrics.nll(labels, proba) + of_temperature + np.sqrt(1 + steps[1:] ** 2).sum()

    sample, prior = posterior.Sample(logits, labels, np.ones(40)), posterior.Prior(0.1, 0.4, centre, 0.3, direction)
    found = posterior.posterior_mode(sample, prior, posterior.Fit(1.0, 0.02, centre))
    np.testing.assert_allclose(found.offsets, offsets(minimize(loss, np.zeros(5), method="Powell").x), atol=0.01)


@pytest.mark.parametrize("scale", [0.05, 1, 200])
def test_thousands_of_labels_overrule_the_prior(scale):
    few = FewLabelCalibrator(class_shift=False).fit(scale * LOGITS, LABELS)
    plain = ocdlib.TemperatureScaling().fit(scale * LOGITS, LABELS)
    np.testing.assert_allclose(few.predict_proba(scale * LOGITS), plain.predict_proba(scale * LOGITS), atol=0.015)


def test_confident_errors_are_mixed_away_where_a_temperature_would_soften_everything():
    logits, labels = domain(3000, seed=1)
    logits, labels[:480] = 3 * logits, np.arange(480) % 4
    labels[480:] = (logits[480:] + np.random.default_rng(0).gumbel(size=(2520, 4))).argmax(axis=1)
    few = FewLabelCalibrator().fit(logits, labels)
    assert (few.mixing_, few.temperature_) == (0.16, pytest.approx(1, abs=0.1))


def test_a_sure_error_that_the_labels_missed_has_a_bounded_loss():
    few = FewLabelCalibrator().fit([[4, 0]] * 200, [0] * 200)
    assert metrics.nll([1], few.predict_proba([[1000, 0]])) == pytest.approx(np.log(2 / 1e-4))


@pytest.mark.parametrize("class_shift", [False, True])
@pytest.mark.parametrize("n", [1, 5, 25])
def test_labels_that_are_all_right_or_of_one_class_do_little_harm(n, class_shift):
    logits, labels = domain(3000)
    right = logits.argmax(axis=1) == labels
    for rows, margin in [(right, 0.15), (labels == 0, 0.3 if class_shift else 0.05)]:
        few = FewLabelCalibrator(class_shift).fit(logits[rows][:n], labels[rows][:n])
        assert metrics.nll(labels, few.predict_proba(logits)) < metrics.nll(labels, softmax(logits, axis=1)) + margin
        assert few.accuracy_.low < 0.9


@given(st.integers(0, 999), st.integers(1, 60), st.integers(2, 12), st.floats(-3, 4), st.booleans())
def test_any_labels_give_probabilities_and_only_offsets_change_predictions(seed, n, k, log_scale, class_shift):
    logits = 10**log_scale * domain(80, k=k, seed=seed)[0]
    few = FewLabelCalibrator(class_shift)
    few.fit(logits[:n], np.random.default_rng(seed).integers(k, size=n), logits[n:])
    proba = few.predict_proba(logits)
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    np.testing.assert_array_equal(few.predict(logits), proba.argmax(axis=1))
    assert class_shift or (few.predict(logits) == logits.argmax(axis=1)).all()
    np.testing.assert_allclose(few.predict_proba(logits[3:4]), proba[3:4])
    assert 0 <= few.accuracy_.low <= few.accuracy_.mean <= few.accuracy_.high <= 1


def test_class_shift_recovers_the_offsets_and_changes_predictions():
    offsets = np.array([1.5, 0, -0.5, -1])
    logits, labels = domain(4000, temperature=1.5, offsets=offsets)
    few = FewLabelCalibrator(class_shift=True).fit(logits, labels)
    np.testing.assert_allclose([few.temperature_, *few.offsets_], [1.5, *offsets], atol=0.12)
    np.testing.assert_array_equal(few.predict(logits), few.predict_proba(logits).argmax(axis=1))
    assert few.accuracy_.low > np.mean(logits.argmax(axis=1) == labels)


def test_mixing_does_not_stand_in_for_an_offset():
    risks = Outputs.from_probabilities(np.repeat([0.8, 0.4], 400))
    few = FewLabelCalibrator().fit(risks, np.repeat([1, 0, 1, 0], [200, 200, 40, 360]))
    np.testing.assert_allclose(few.predict_proba(risks)[[0, -1], 1], [0.5, 0.1], atol=0.02)


def test_class_shift_is_not_credited_for_labels_that_it_learned_by_heart():
    few = FewLabelCalibrator(class_shift=True).fit(np.zeros((20, 40)), np.arange(20) + 1)
    assert few.accuracy_.low == 0


def test_one_sigmoid_logit_and_class_names():
    logits, labels = domain(60, k=2)
    z, names = logits[:, 1] - logits[:, 0], np.array(["well", "ill"])
    few = FewLabelCalibrator().fit(pd.Series(z[:30]), names[labels[:30]], z[30:, None], classes=names)
    expected = FewLabelCalibrator().fit(logits[:30], labels[:30], logits[30:])
    np.testing.assert_allclose(few.predict_proba(z), expected.predict_proba(logits))
    np.testing.assert_allclose(few.accuracy_, expected.accuracy_)
    assert few.predict([-1.0, 1.0]).tolist() == ["well", "ill"]
    np.testing.assert_allclose(FewLabelCalibrator().fit(unlabelled=z).predict_proba(z)[:, 1], expit(z))


@pytest.mark.parametrize("class_shift", [False, True])
def test_a_masked_class_changes_nothing_and_gets_zero(class_shift):
    masked = np.column_stack([50 * LOGITS, np.full(len(LOGITS), -np.inf)])
    proba = FewLabelCalibrator(class_shift).fit(masked[:40], LABELS[:40]).predict_proba(masked)
    expected = FewLabelCalibrator(class_shift).fit(masked[:40, :-1], LABELS[:40]).predict_proba(masked[:, :-1])
    assert (proba[:, -1] == 0).all()
    np.testing.assert_allclose(proba[:, :-1], expected, atol=1e-4)


def test_without_unlabelled_rows_the_interval_is_clopper_pearsons_and_with_them_narrower():
    alone = FewLabelCalibrator(class_shift=False).fit(LOGITS[:100], LABELS[:100]).accuracy_
    hits = np.sum(LOGITS[:100].argmax(axis=1) == LABELS[:100])
    assert (alone.low, alone.high) == pytest.approx(proportion_confint(hits, 100, method="beta"))
    helped = FewLabelCalibrator(class_shift=False).fit(LOGITS[:100], LABELS[:100], LOGITS[100:]).accuracy_
    assert helped.high - helped.low < alone.high - alone.low


def test_with_the_source_it_estimates_the_accuracy_without_labels():
    source, target = domain(500, seed=1), 0.7 * LOGITS
    few = FewLabelCalibrator().fit(unlabelled=target, source=source)
    errors = np.sum(source[0].argmax(axis=1) != source[1])
    confidence = softmax(target, axis=1).max(axis=1)
    atc = np.mean(confidence >= np.sort(softmax(source[0], axis=1).max(axis=1))[errors])
    blend = (atc + confidence.mean()) / 2
    assert few.label_free_accuracy_ == pytest.approx({"confidence": confidence.mean(), "atc": atc, "blend": blend})
    assert few.accuracy_ == pytest.approx((few.predict_proba(target).max(axis=1).mean(), 0, 1, 0))


@pytest.mark.parametrize("with_views", [False, True])
def test_with_no_label_it_is_as_sure_as_the_settled_auto_calibrator(with_views, make_outputs):
    (source, labels), (target, _) = make_outputs(0), make_outputs(1)
    target = target if with_views else target.logits  # Views that only the source has go unused.
    auto = ocdlib.AutoCalibrator().fit(source if with_views else source.logits, labels).settle(target)
    few = FewLabelCalibrator(class_shift=False).fit(unlabelled=target, source=(source, labels))
    assert few.accuracy_.mean == pytest.approx(auto.predict_proba(target).max(axis=1).mean(), abs=1e-3)


def test_the_prior_is_wider_and_softer_after_a_drop_in_accuracy():
    home, away = (posterior.prior_with_source(LOGITS, LOGITS, settled, 1.0, np.zeros(4)) for settled in (1.0, 2.0))
    assert (home.log_temperature, home.temperature_width) == pytest.approx((0, posterior.BASE_WIDTH))
    assert away.temperature_width > 1.5 * home.temperature_width
    assert 0 < away.log_temperature < np.log(2)


def with_shares(shares, n, seed):
    """Logits that are calibrated for even shares, and labels with these."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(shares), n, p=shares)
    return 1.2 * (1.2 * np.eye(len(shares))[labels] + rng.normal(size=(n, len(shares)))), labels


@pytest.mark.parametrize("shares", [[0.1, 0.9], [0.8, 0.15, 0.05]])
@pytest.mark.parametrize(("n", "with_source", "limit"), [(25, False, 0.13), (25, True, 0.07), (100, False, 0.04)])
def test_the_default_follows_class_shares_as_far_as_the_labels_show_them(shares, n, with_source, limit):
    logits, labels = with_shares(shares, 3000, seed=0)
    source = with_shares(np.full(len(shares), 1 / len(shares)), 1000, seed=1) if with_source else None
    assert metrics.classwise_ece(labels, softmax(logits, axis=1)) > 0.18
    fits = [FewLabelCalibrator().fit(logits[i::8][:n], labels[i::8][:n], logits, source=source) for i in range(8)]
    assert np.mean([metrics.classwise_ece(labels, few.predict_proba(logits)) for few in fits]) < limit


@pytest.mark.parametrize("k", [2, 10, 300])
def test_at_home_the_source_keeps_25_labels_from_costing_a_point(k):
    (logits, labels), source = domain(2000, 1.5, k), domain(2000, 1.5, k, seed=1)
    fits = [FewLabelCalibrator().fit(logits[i::80], labels[i::80], logits, source=source) for i in range(4)]
    true = metrics.ece(labels, softmax(logits / 1.5, axis=1))
    assert np.mean([metrics.ece(labels, few.predict_proba(logits)) for few in fits]) < true + 0.01


def test_a_bare_confidence_can_fall_below_one_half_which_no_temperature_allows():
    def answers(seed):
        rng = np.random.default_rng(seed)
        confidence = rng.choice([0.6, 0.8, 0.9, 0.99, 1.0], 2000)
        return Outputs.from_probabilities(confidence), (rng.random(2000) < confidence - 0.45).astype(int)

    outputs, right = answers(0)
    proba = FewLabelCalibrator().fit(outputs[:25], right[:25], outputs[25:], source=answers(1)).predict_proba(outputs)
    assert proba[:, 1].min() < 0.35
    assert metrics.nll(right, proba) < np.log(2) - 0.03


def test_a_zero_is_floored_if_it_cannot_be_an_absent_option():
    sure = Outputs.from_probabilities([1.0, 0.8] * 5)
    assert FewLabelCalibrator().fit(sure, [1] * 10).predict_proba(sure).min() > 0
    votes = Outputs.from_probabilities([[0.7, 0.3, 0]] * 60 + [[0.2, 0.2, 0.6]] * 60)
    assert FewLabelCalibrator().fit(votes[:10], [0] * 10).predict_proba(votes).min() == 0
    few = FewLabelCalibrator().fit(votes[:10], [0] * 10, source=(votes, [0] * 50 + [2] * 70))
    assert few.predict_proba(votes).min() > 0


@pytest.mark.parametrize(("k", "n"), [(2, 25), (10, 25), (10, 100)])
def test_near_chance_the_interval_covers_though_the_labels_chose_the_predictions(k, n):
    rng = np.random.default_rng(0)
    fits = [FewLabelCalibrator().fit(0.05 * rng.normal(size=(n, k)), rng.integers(k, size=n)) for _ in range(150)]
    assert np.mean([few.accuracy_.low <= 1 / k <= few.accuracy_.high for few in fits]) >= 0.95


@pytest.mark.parametrize("class_shift", [False, True])
@pytest.mark.parametrize("k", [2, 5])
def test_a_threshold_lies_between_two_values_and_holds_through_apply(k, class_shift, tmp_path):
    rng = np.random.default_rng(0)
    is_sure, top = rng.random(4000) < 0.45, rng.integers(k, size=4000)
    logits = np.eye(k)[top] * np.where(is_sure, 4, 1)[:, None]
    labels = np.where(rng.random(4000) < np.where(is_sure, 0.995, 0.7), top, (top + 1) % k)
    few = FewLabelCalibrator(class_shift).fit(logits[:1000], labels[:1000])
    table = pd.DataFrame(logits + 0.1, dtype="float32").add_prefix("z")  # The same logits, but for rounding.
    confidence = apply(few, table, logits=list(table)).filter(like="calibrated").max(axis=1)
    assert confidence[~is_sure].max() + 0.01 < few.threshold() < confidence[is_sure].min() - 0.01


def test_offsets_that_favour_lucky_classes_certify_no_precision_that_is_not_there():
    rng, certified = np.random.default_rng(0), []
    for _ in range(20):
        top = rng.integers(40, size=600)
        labels = np.where(rng.random(600) < 0.93, top, rng.integers(40, size=600))
        certified.append(FewLabelCalibrator().fit(3 * np.eye(40)[top], labels).certificate(0.95).certified)
    assert sum(certified) <= 1


def test_weighted_rows_prove_nothing():
    few = FewLabelCalibrator().fit([[4, 0]] * 100, [0] * 100, sample_weight=np.arange(100))
    assert few.accuracy_[1:] == (0, 1, 0)
    assert not few.certificate().certified


def test_unlabelled_rows_need_less_memory_than_they_take_themselves():
    unlabelled = np.random.default_rng(0).standard_normal((40_000, 200), dtype="float32")
    labels = unlabelled[:25].argmax(axis=1)
    tracemalloc.start()
    FewLabelCalibrator().fit(unlabelled[:25], labels, unlabelled, source=domain(500, k=200))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < unlabelled.nbytes


@pytest.mark.parametrize("class_shift", [False, True])
def test_it_is_saved_whole_and_cloned_empty(class_shift, tmp_path):
    names = np.array(list("dcba"), dtype=object)
    few = FewLabelCalibrator(class_shift).fit(LOGITS[:500], names[LABELS[:500]], LOGITS[500:], names)
    ocdlib.save(few, tmp_path / "few")
    loaded = ocdlib.load(tmp_path / "few")
    np.testing.assert_array_equal(loaded.predict_proba(LOGITS), few.predict_proba(LOGITS))
    np.testing.assert_array_equal(loaded.predict(LOGITS), few.predict(LOGITS))
    assert (loaded.accuracy_.low, loaded.certificate(0.99)) == (few.accuracy_.low, few.certificate(0.99))
    with warnings.catch_warnings(action="error"):
        assert loaded.threshold(0.7) == few.threshold(0.7) < 1
    with pytest.raises(NotFittedError):
        clone(few).threshold()


@pytest.mark.parametrize("calibrator", [FewLabelCalibrator(), ocdlib.TemperatureScaling()])
def test_a_single_flat_row_is_named(calibrator):
    with pytest.raises(ValueError, match=r"For a single row, pass \[row\]"):
        calibrator.fit(LOGITS[:50], LABELS[:50]).predict_proba(LOGITS[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to fit on"),
        ({"logits": [], "y": []}, "nothing to fit on"),
        ({"unlabelled": []}, "nothing to fit on"),
        ({"logits": 1.5, "y": 1}, r"logits has shape \(\)"),
        ({"logits": LOGITS}, "as unlabelled="),
        ({"logits": LOGITS[:5], "y": LABELS[:4]}, "y has 4 rows where 5"),
        ({"logits": LOGITS[:5], "y": LABELS[:5], "unlabelled": LOGITS[:, :3]}, "unlabelled has 3 columns"),
        ({"logits": Outputs.from_probabilities([0], floor=0), "y": [1]}, "can give any probability"),
        ({"unlabelled": [[0, np.nan]]}, "unlabelled has NaN"),
        ({"unlabelled": LOGITS, "source": LOGITS}, "must be a pair"),
        ({"unlabelled": LOGITS, "source": ([], [])}, "must be a pair"),
        ({"unlabelled": LOGITS, "source": (LOGITS[:, :3], LABELS)}, "source has 3 columns"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        FewLabelCalibrator().fit(**arguments)
