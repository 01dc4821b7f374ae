"""The interval and the certificate, by simulation on populations whose truth is known."""

import numpy as np
import pytest
from scipy.stats import binomtest

from ocdlib.guarantees import accuracy_estimate, certify

# The chance of being right at a confidence from 0.5 to 1.
TRUTHS = {
    "calibrated": lambda confidence: confidence,
    "over-confident": lambda confidence: confidence - 0.2,
    "upside down": lambda confidence: 1.5 - confidence,
    "nearly always right": lambda confidence: 0.97 + 0 * confidence,
}


@pytest.mark.parametrize("n", [10, 100])
@pytest.mark.parametrize("truth", TRUTHS)
def test_the_interval_covers_however_wrong_the_confidences_are(truth, n):
    rng, accuracy, covered = np.random.default_rng(0), TRUTHS[truth](0.75), []
    for _ in range(400):
        confidence = rng.uniform(0.5, 1, n + 500)
        estimate = accuracy_estimate(confidence[:n], rng.random(n) < TRUTHS[truth](confidence[:n]), confidence[n:])
        covered.append(estimate.low <= accuracy <= estimate.high)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("n", [30, 100, 1000])
def test_a_precision_just_out_of_reach_is_certified_no_more_often_than_the_level_allows(n):
    rng = np.random.default_rng(0)
    wrongly = [certify(rng.uniform(0.5, 1, n), rng.random(n) < 0.899, 0.9, 0.8).certified for _ in range(500)]
    assert 0 < np.mean(wrongly) <= 0.2


def test_a_threshold_holds_and_accepts_about_half_of_what_it_could():
    # Above t, these confidences have a precision of (1 + t) / 2. So 0.8 is the lowest threshold for 90%.
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(200):
        confidence = rng.uniform(0.5, 1, 2000)
        thresholds.append(certify(confidence, rng.random(2000) < confidence, 0.9).threshold)
    assert np.mean(np.array(thresholds) < 0.8) <= 0.05
    assert np.median(thresholds) < 0.91


@pytest.mark.parametrize(("n", "errors"), [(58, 0), (59, 0), (64, 0), (64, 1)])
def test_one_try_is_scipys_exact_test(n, errors):
    passes = binomtest(errors, n, 0.05, alternative="less").pvalue <= 0.05
    assert certify([0.9] * n, np.arange(n) >= errors).certified == passes


def test_rows_of_equal_confidence_are_accepted_together():
    confidence, correct = np.repeat([1.0, 0.6], [550, 450]), np.arange(1000) < 700
    certificate = certify(confidence, correct)
    assert certificate.accepted == np.mean(confidence >= certificate.threshold) == 0.55
    assert "0.8 or more, about 55%" in str(certificate)


@pytest.mark.parametrize("noise", [0, 1e-7])
def test_a_threshold_never_parts_confidences_that_differ_by_rounding_alone(noise):
    # The lower value's right rows happen to be rounded up, so a threshold among them would look precise.
    confidence = np.repeat([0.99, 0.7 + noise, 0.7], [500, 350, 150])
    assert certify(confidence, np.arange(1000) < 850).threshold == pytest.approx(0.845)


def test_the_forecast_of_labels_certifies_about_half_of_the_time():
    rng = np.random.default_rng(0)

    def draw(n):
        confidence = rng.uniform(0.5, 1, n)
        return certify(confidence, rng.random(n) < confidence, 0.9)

    needed = int(np.median([draw(100).labels_needed or np.inf for _ in range(51)]))
    assert 0.3 < np.mean([draw(needed).certified for _ in range(200)]) < 0.8


def test_no_number_of_labels_is_promised_for_a_poor_model():
    certificate = certify([0.7] * 1000, np.arange(1000) % 10 < 7)
    assert (certificate.threshold, certificate.labels_needed) == (np.inf, None)
    assert "More may not help" in str(certificate)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.9], [True], 95), "precision is 95"),
        (([0.9], [True], 1), "strictly between"),
        (([0.9], [True], 0.9, 0), "level is 0"),
        (([90], [True]), "confidence is not a probability"),
        (([0.9], [2]), "neither true nor false"),
        (([0.9, 0.8], [True]), "correct has 1 rows"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        certify(*arguments)
