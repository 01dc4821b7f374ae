"""What a random sample of labelled predictions proves about the rest: their accuracy, and which to accept unseen."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr as binomial_cdf

from ocdlib.core.checks import as_column, as_probabilities, check_number, refuse_rows
from ocdlib.stats import Estimate, proportion_interval

__all__ = ["Certificate", "certify"]

SHARES = np.arange(1, 11) / 10  # The most confident tenth of the rows, two tenths, and so on.
FORECASTS = np.outer([1, 10, 100, 1000], [10, 12, 15, 20, 25, 30, 40, 50, 60, 80]).ravel()  # Round numbers of labels.
MODEL_WEIGHT = 100  # In a forecast or an estimate, calibrated confidences count as much as this many labels.
ROUNDING = 1e-6  # Confidences this close may swap places when they are computed again, so a threshold never parts them.


class Judged(NamedTuple):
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
    precision, level : float
        What was asked for.
    n : int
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
        return bool(np.isfinite(self.threshold))

    def __str__(self) -> str:
        goal = f"a precision of {100 * self.precision:g}% at the {100 * self.level:g}% level"
        labels = f"{self.n:,} label{'s' * (self.n != 1)}"
        if self.certified:
            shown = np.ceil(self.threshold * 1e6) / 1e6  # Upwards, so that what is read accepts no more.
            rows = f"those with a confidence of {shown:g} or more, about {self.accepted:.0%}" if shown else "all"
            return f"{labels} certify {goal}. Of the predictions, accept {rows}."
        if self.labels_needed is None:
            return f"{labels} cannot certify {goal}. More may not help: even the surest predictions err too often."
        return f"{labels} cannot certify {goal}. About {self.labels_needed:,} in all might."


def certify(confidence: ArrayLike, correct: ArrayLike, precision: float = 0.95, level: float = 0.95) -> Certificate:
    """The lowest confidence above which the labels show that a share ``precision`` of predictions is right.

    It tries accepting the most confident tenth of the rows, two tenths, and so on. Each try is an exact binomial
    test, and the tries share the risk ``1 - level`` equally (Bonferroni's rule). So at most that share of samples
    certify a threshold whose true precision is lower, however badly the confidences are calibrated.

    The rows must be drawn at random from the data that the threshold is for, and their labels must have had no part
    in ordering the confidences.

    Parameters
    ----------
    confidence : array of shape (n,)
    correct : array of shape (n,)
        Whether each prediction was right.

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
        Judged(confidence, correct.astype(bool), confidence), expected_errors(confidence), precision, level
    )


def certificate(judged: Judged, expected: np.ndarray, precision: float, level: float) -> Certificate:
    """`certify`, for any number of checked rows. ``expected`` is from `expected_errors`, for the forecast alone."""
    for name, value in {"precision": precision, "level": level}.items():
        check_number(value, name, 0, 1)
        if value in (0, 1):
            raise ValueError(f"{name} is {value}, but must lie strictly between 0 and 1, such as 0.95.")
    confidence, correct, cautious = judged
    n, order = len(correct), np.argsort(-confidence, kind="stable")
    tries, risk = _tries(n, precision, level)
    for count in tries[::-1]:
        # Given the first row left out, those above it are a random sample of their kind.
        threshold = _above(float(confidence[order[count]]), confidence) if count < n else 0.0
        counted = correct[cautious >= threshold]
        if binomial_cdf(np.sum(~counted), len(counted), 1 - precision) <= risk:
            return Certificate(threshold, float(np.mean(confidence >= threshold)), precision, level, n, n)
    counts = _counts(n)
    errors = np.concatenate([[0], np.cumsum(~correct[order])])  # Among the k most confident rows, for each k.
    error_rates = (errors[counts] + MODEL_WEIGHT * SHARES * expected) / (counts + MODEL_WEIGHT * SHARES)
    return Certificate(np.inf, 0.0, precision, level, n, _labels_needed(n, error_rates, precision, level))


def expected_errors(confidence: np.ndarray) -> np.ndarray:
    """The error rate that the confidences themselves expect in each of the most confident `SHARES`."""
    counts = _counts(len(confidence))
    return np.cumsum(np.append(0, np.sort(1 - confidence)))[counts] / np.maximum(counts, 1)


def accuracy_estimate(confidence: np.ndarray, correct: np.ndarray, unlabelled: np.ndarray) -> Estimate:
    """The accuracy, from labelled rows and the confidences of ``unlabelled`` ones, which may be none.

    With labelled rows alone the interval is Clopper and Pearson's. Unlabelled rows show whether the labelled ones
    happen to be unusually easy or hard. Correcting for that removes the part of the variance that confidence
    explains, which is worth some more labels. The interval is then theirs for that effective number.

    The mean leans on the calibrated confidences while the labels are few, which brings it nearer than their count.
    """
    n, everything = len(correct), np.concatenate([confidence, unlabelled])
    if not n:
        return Estimate(float(everything.mean()) if len(everything) else np.nan, 0.0, 1.0, 0)
    share, effective = correct.mean(), float(n)
    if len(unlabelled) and correct.std() > 0 and confidence.std() > 0:
        slope = np.clip(np.cov(confidence, correct)[0, 1] / confidence.var(ddof=1), 0, 1)
        seen = 1 - (correct - slope * confidence).var() / correct.var()
        foreseen = everything.var() / (everything.mean() * (1 - everything.mean()))
        share = np.clip(share + slope * (everything.mean() - confidence.mean()), 0, 1)
        effective = n / (1 - min(seen, foreseen) * len(unlabelled) / len(everything))
    low, high = proportion_interval(np.array(share * effective), np.array(effective))
    mean = everything.mean() + (correct - confidence).sum() / (n + MODEL_WEIGHT)
    return Estimate(float(np.clip(mean, low, high)), float(low), float(high), n)


def _above(left_out: float, confidence: np.ndarray) -> float:
    """Halfway to the next confidence, so that rounding takes neither across."""
    higher = confidence[confidence > left_out + 2 * ROUNDING]
    return float((left_out + higher.min()) / 2) if len(higher) else np.inf


def _counts(n: int) -> np.ndarray:
    """The rows in each of the `SHARES` of ``n``, rounded up."""
    return -(-n * np.arange(1, len(SHARES) + 1) // len(SHARES))


def _tries(n: int, precision: float, level: float) -> tuple[np.ndarray, float]:
    """The counts of rows to try, and each try's risk. A count too small to pass even with no error takes no risk."""
    counts = _counts(n)
    while len(counts) and precision ** counts[0] > (1 - level) / len(counts):
        counts = counts[1:]
    return counts, (1 - level) / max(len(counts), 1)


def _labels_needed(n: int, error_rates: np.ndarray, precision: float, level: float) -> int | None:
    """The first round number above ``n`` at which some try passes, if it meets its median number of errors."""
    if error_rates.min() >= 1 - precision:
        return None
    for size in FORECASTS[n < FORECASTS]:
        counts, risk = _tries(size, precision, level)
        errors = np.floor(counts * error_rates[len(SHARES) - len(counts) :] + 1 / 3)  # A binomial's median, nearly.
        if (binomial_cdf(errors, counts, 1 - precision) <= risk).any():
            return int(size)
    return None
