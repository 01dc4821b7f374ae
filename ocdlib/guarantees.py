"""Finite-sample guarantees from a random sample of labelled predictions: selective classification, and the accuracy.

Geifman and El-Yaniv (2017), "Selective Classification for Deep Neural Networks", NeurIPS.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr as binomial_cdf

from ocdlib.core.checks import as_column, as_probabilities, check_number, refuse_rows
from ocdlib.stats import Estimate, proportion_interval

__all__ = ["Certificate", "certify"]

COVERAGES = np.arange(1, 11) / 10  # The most confident tenth of the rows, two tenths, and so on.
# The round numbers of labels that a forecast may name.
SAMPLE_SIZES = np.outer([1, 10, 100, 1000], [10, 12, 15, 20, 25, 30, 40, 50, 60, 80]).ravel()
MODEL_WEIGHT = 100  # In a forecast or an estimate, calibrated confidences count as much as this many labels.
ROUNDING = 1e-6  # Confidences this close may swap places when they are computed again, so a threshold never parts them.


class LabelledConfidences(NamedTuple):
    """Labelled predictions. Thresholds are placed by ``confidence``, and a row counts if ``cautious`` reaches one."""

    confidence: np.ndarray
    correct: np.ndarray
    cautious: np.ndarray  # If the labels shaped the confidences: lower for a right row, and higher for a wrong one.


class Certificate(NamedTuple):
    """Whether ``n`` labels certify a precision, and if not, how many might. Printed, it says so in a sentence.

    Attributes
    ----------
    threshold : float
        Accept a prediction whose confidence is at least this. It is infinite if nothing is certified.
    accepted : float
        The share of the labelled rows at or above the threshold.
    precision : float
        The precision that was asked for.
    level : float
        The confidence level that was asked for.
    n : int
        The number of labels.
    labels_needed : int or None
        A forecast, not a guarantee: the number of labels in all at which a certificate becomes as likely as not.
        It is ``n`` if these suffice, and None if even the most confident tenth looks less precise than was asked.
    """

    threshold: float
    accepted: float
    precision: float
    level: float
    n: int
    labels_needed: int | None

    @property
    def certified(self) -> bool:
        """Whether any threshold is certified."""
        return bool(np.isfinite(self.threshold))

    def __str__(self) -> str:
        goal = f"a precision of {100 * self.precision:g}% at the {100 * self.level:g}% level"
        labels = "1 label" if self.n == 1 else f"{self.n:,} labels"
        if self.certified:
            shown = np.ceil(self.threshold * 1e6) / 1e6  # Upwards, so that what is read accepts no more.
            rows = f"those with a confidence of {shown:g} or more, about {self.accepted:.0%}" if shown else "all"
            return f"{labels} certify {goal}. Of the predictions, accept {rows}."
        if self.labels_needed is None:
            return f"{labels} cannot certify {goal}. More may not help: even the surest predictions err too often."
        return f"{labels} cannot certify {goal}. About {self.labels_needed:,} in all might."


def certify(confidence: ArrayLike, correct: ArrayLike, precision: float = 0.95, level: float = 0.95) -> Certificate:
    """The lowest confidence threshold above which the labels show that a share ``precision`` of predictions is right.

    The candidates accept the most confident tenth of the rows, two tenths, and so on. Each gets an exact binomial test,
    with Bonferroni's correction. So at most a share ``1 - level`` of samples certify a threshold whose true precision
    is lower, however badly the confidences are calibrated.

    The rows must be drawn at random from the data that the threshold is for, and their labels must have had no part
    in ordering the confidences.

    Parameters
    ----------
    confidence : array-like of shape (n_samples,)
        Each prediction's confidence, from 0 to 1.
    correct : array-like of bool of shape (n_samples,)
        Whether each prediction was right.
    precision : float, default=0.95
        The share of the accepted predictions that must be right, strictly between 0 and 1.
    level : float, default=0.95
        The confidence level of the guarantee, strictly between 0 and 1.

    Returns
    -------
    certificate : Certificate

    Examples
    --------
    >>> print(certify([0.99] * 59, [True] * 59))
    59 labels certify a precision of 95% at the 95% level. Of the predictions, accept all.
    >>> certify([0.99] * 58, [True] * 58).certified
    False
    """
    confidence = as_probabilities(confidence, "confidence", ndim=1)
    correct = as_column(correct, "correct", len(confidence))
    refuse_rows(~np.isin(correct, [0, 1]), "correct", "is neither true nor false", correct)
    return certificate(
        LabelledConfidences(confidence, correct.astype(bool), confidence), expected_errors(confidence), precision, level
    )


def certificate(labelled: LabelledConfidences, expected: np.ndarray, precision: float, level: float) -> Certificate:
    """`certify`, for any number of checked rows. ``expected`` is from `expected_errors`, for the forecast alone."""
    for name, value in {"precision": precision, "level": level}.items():
        check_number(value, name, 0, 1)
        if value in (0, 1):
            raise ValueError(f"{name} is {value}, but must lie strictly between 0 and 1, such as 0.95.")
    confidence, correct, cautious = labelled
    n = len(correct)
    order = np.argsort(-confidence, kind="stable")
    candidates, alpha = _candidates(n, precision, level)
    for count in candidates[::-1]:
        # Given the first row left out, those above it are a random sample of their kind.
        threshold = _above(float(confidence[order[count]]), confidence) if count < n else 0.0
        counted = correct[cautious >= threshold]
        if binomial_cdf(np.sum(~counted), len(counted), 1 - precision) <= alpha:
            return Certificate(threshold, float(np.mean(confidence >= threshold)), precision, level, n, n)
    counts = _counts(n)
    errors = np.concatenate([[0], np.cumsum(~correct[order])])  # Among the k most confident rows, for each k.
    error_rates = (errors[counts] + MODEL_WEIGHT * COVERAGES * expected) / (counts + MODEL_WEIGHT * COVERAGES)
    return Certificate(np.inf, 0.0, precision, level, n, _labels_needed(n, error_rates, precision, level))


def expected_errors(confidence: np.ndarray) -> np.ndarray:
    """The error rate that the confidences themselves expect in each of the most confident `COVERAGES`."""
    counts = _counts(len(confidence))
    return np.cumsum(np.append(0, np.sort(1 - confidence)))[counts] / np.maximum(counts, 1)


def accuracy_estimate(confidence: np.ndarray, correct: np.ndarray, unlabelled: np.ndarray) -> Estimate:
    """The accuracy, from labelled rows and the confidences of ``unlabelled`` ones, which may be none.

    With labelled rows alone the interval is Clopper and Pearson's. With unlabelled rows, confidence is a control
    variate, as in prediction-powered inference. That removes the part of the variance that confidence explains, and the
    interval is Clopper and Pearson's at the larger effective sample size.

    While the labels are few, the point estimate is shrunk towards the mean calibrated confidence.
    """
    n = len(correct)
    all_confidence = np.concatenate([confidence, unlabelled])
    if not n:
        return Estimate(float(all_confidence.mean()) if len(all_confidence) else np.nan, 0.0, 1.0, 0)
    share = correct.mean()
    n_effective = float(n)
    if len(unlabelled) and correct.std() > 0 and confidence.std() > 0:
        slope = np.clip(np.cov(confidence, correct)[0, 1] / confidence.var(ddof=1), 0, 1)
        observed_r2 = 1 - (correct - slope * confidence).var() / correct.var()
        expected_r2 = all_confidence.var() / (all_confidence.mean() * (1 - all_confidence.mean()))
        share = np.clip(share + slope * (all_confidence.mean() - confidence.mean()), 0, 1)
        n_effective = n / (1 - min(observed_r2, expected_r2) * len(unlabelled) / len(all_confidence))
    low, high = proportion_interval(np.array(share * n_effective), np.array(n_effective))
    mean = all_confidence.mean() + (correct - confidence).sum() / (n + MODEL_WEIGHT)
    return Estimate(float(np.clip(mean, low, high)), float(low), float(high), n)


def _above(left_out: float, confidence: np.ndarray) -> float:
    """Halfway to the next confidence, so that rounding takes neither across."""
    higher = confidence[confidence > left_out + 2 * ROUNDING]
    return float((left_out + higher.min()) / 2) if len(higher) else np.inf


def _counts(n: int) -> np.ndarray:
    """The rows in each of the `COVERAGES` of ``n``, rounded up."""
    return -(-n * np.arange(1, len(COVERAGES) + 1) // len(COVERAGES))


def _candidates(n: int, precision: float, level: float) -> tuple[np.ndarray, float]:
    """The counts of rows to test, and each test's alpha. A count too small to pass even with no error is not tested."""
    counts = _counts(n)
    while len(counts) and precision ** counts[0] > (1 - level) / len(counts):
        counts = counts[1:]
    return counts, (1 - level) / max(len(counts), 1)


def _labels_needed(n: int, error_rates: np.ndarray, precision: float, level: float) -> int | None:
    """The first round number above ``n`` at which some test passes, if it meets its median number of errors."""
    if error_rates.min() >= 1 - precision:
        return None
    for size in SAMPLE_SIZES[n < SAMPLE_SIZES]:
        counts, alpha = _candidates(size, precision, level)
        errors = np.floor(counts * error_rates[len(COVERAGES) - len(counts) :] + 1 / 3)  # A binomial's median, nearly.
        if (binomial_cdf(errors, counts, 1 - precision) <= alpha).any():
            return int(size)
    return None
