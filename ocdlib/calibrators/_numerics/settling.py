"""Estimate the accuracy in a new domain from its unlabelled rows, and scale all rows until the confidence matches.

The estimate is the mean confidence there, plus a correction from three signals: the change in mean confidence, that in
ATC's estimate, and the crowding of predictions into a few classes. Their weights and the interval's width were fitted
on the design benchmarks, leaving one benchmark out at a time.

A change of case mix moves those signals too, though a calibrated model stays calibrated under it. So they count in full
only with evidence of a shift from outside the logits: from views, from features, or from a second model. Without it, a
task of two classes gets no correction, and any other only the part that remains when the source's class prior is
restored. Where one class dominates, nothing is ever corrected: sicker patients have unfamiliar features too, and any
factor of temperature multiplies a rare risk.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ocdlib.calibrators._numerics.guards import ENOUGH_ERRORS, ENOUGH_ROWS
from ocdlib.calibrators._numerics.offsets import is_imbalanced
from ocdlib.calibrators._numerics.transductive import Transductive, atc_threshold, matching_temperature
from ocdlib.core.logits import softmax
from ocdlib.stats import Estimate

CONFIDENCE_WEIGHT = 0.8
ATC_WEIGHT = 0.4
CROWDING_WEIGHT = 0.5
FULL_EVIDENCE = 0.05  # If views, features or a second model take this much off the mean confidence, a shift is certain.
DEFAULT_PRIOR_VARIATION = 0.1  # The design benchmarks' mean `class_prior_variation`, for where no domains are known.
# The largest correction, as a share of the way to certainty and to chance. Near either end the signals overshoot.
MOST_UP = 0.2
MOST_DOWN = 0.5
# Of the interval: its level, and the estimate's error in standard deviations of one row and for a unit of change.
LEVEL = 0.9
BASE_ERROR = 0.25
ERROR_PER_CHANGE = 0.1
# Further rows would not change the estimate.
MOST_ROWS = 50_000
MOST_LOGITS = 5_000_000
SINKHORN_STEPS = 100
TINY = 1e-12


@dataclass(frozen=True)
class ScaledLogits:
    """Some rows' logits: from the calibrator, from plain TS, and perhaps from a second model after its own TS."""

    calibrated: np.ndarray
    plain: np.ndarray
    second: np.ndarray | None = None

    @cached_property
    def proba(self) -> np.ndarray:
        return softmax(self.calibrated)

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.proba.max(axis=1)

    @cached_property
    def plain_confidence(self) -> np.ndarray:
        return self.confidence if self.plain is self.calibrated else self.support(self.plain)

    @cached_property
    def atc_score(self) -> np.ndarray:
        """What ATC's threshold is set on: the confidence of plain TS, averaged with the support of a second model."""
        if self.second is None:
            return self.plain_confidence
        return (self.plain_confidence + self.support(self.second)) / 2

    def support(self, logits: np.ndarray) -> np.ndarray:
        """The probability that ``logits`` give to each row's predicted class."""
        return softmax(logits)[np.arange(len(logits)), self.calibrated.argmax(axis=1)]

    def with_offsets(self, offsets: np.ndarray) -> "ScaledLogits":
        second = None if self.second is None else self.second + offsets
        return ScaledLogits(self.calibrated + offsets, self.plain + offsets, second)


class SourceStatistics(NamedTuple):
    """What the signals read on the source's validation rows. It is saved as the array ``usual_``."""

    n_rows: float
    accuracy: float
    confidence: float
    softening: float  # By how much the calibrator's confidence is below that of plain TS.
    threshold: float
    above: float  # The share of rows above the threshold.
    class_prior_variation: float
    disagreement: float = 0.0  # By how much a second model lowers ATC's score.


class Settling(Transductive):
    """The step ``settle``, for a calibrator that calls `_record_source` in its fit and divides by ``factor_``."""

    requires_settle = False
    _set_by_settle = ("factor_", "estimate_")
    factor_ = 1.0

    @property
    def accuracy_(self) -> Estimate:
        """The estimated accuracy in the domain that `settle` saw, with a 90% interval."""
        self._check_settled()
        mean, low, high, n_rows = self.estimate_.tolist()
        return Estimate(mean, low, high, round(n_rows))

    def _record_source(self, rows: ScaledLogits, labels: np.ndarray, counts: np.ndarray, variation: float) -> None:
        """Keep the statistics of the validation ``rows``. ``variation`` is their `class_prior_variation`."""
        self._forget_settle()
        correct = rows.calibrated.argmax(axis=1) == labels
        threshold = atc_threshold(rows.atc_score, correct, counts)
        source = SourceStatistics(
            n_rows=counts.sum(),
            accuracy=np.average(correct, weights=counts),
            confidence=np.average(rows.confidence, weights=counts),
            softening=np.average(rows.plain_confidence - rows.confidence, weights=counts),
            threshold=threshold,
            above=np.average(_is_above(rows.atc_score, threshold), weights=counts),
            class_prior_variation=variation,
            disagreement=np.average(rows.plain_confidence - rows.atc_score, weights=counts),
        )
        self.usual_ = np.array(source)
        self.shares_ = counts @ rows.proba / counts.sum()

    def _settle_on(self, new: ScaledLogits, n_rows: int) -> Self:
        """``new`` are the rows that `subsample_rows` picked among ``n_rows``."""
        if not hasattr(self, "usual_"):
            raise ValueError("This calibrator was saved before it could settle. Fit it again.")
        source = SourceStatistics(*self.usual_)
        confidence = new.confidence.mean()
        chance = np.mean(1 / np.isfinite(new.calibrated).sum(axis=1))
        correction = np.clip(
            _correction(new, source, self.shares_), -MOST_DOWN * (confidence - chance), MOST_UP * (1 - confidence)
        )
        errors = min(source.n_rows * (1 - source.accuracy), n_rows * (1 - confidence))
        shrinkage_weight = min(1, min(n_rows, source.n_rows) / ENOUGH_ROWS, errors / ENOUGH_ERRORS)
        accuracy = confidence + shrinkage_weight * correction
        self.estimate_ = np.array([accuracy, *_interval(accuracy, source, n_rows), n_rows])
        self.factor_ = 1.0 if accuracy == confidence else matching_temperature(new.calibrated, accuracy)
        return self


def subsample_rows(n_rows: int, n_classes: int) -> np.ndarray:
    """The rows to take statistics on: all of them, or a seeded sample if they are very many."""
    enough = min(MOST_ROWS, MOST_LOGITS // n_classes)
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:enough])


def class_prior_variation(labels: np.ndarray, domains: np.ndarray | None, counts: np.ndarray) -> float:
    """The mean total variation distance between a source domain's class prior and that of all."""
    if domains is None:
        return DEFAULT_PRIOR_VARIATION
    names, numbers = np.unique(domains, return_inverse=True)
    if len(names) < 2:
        return DEFAULT_PRIOR_VARIATION
    table = np.zeros((len(names), labels.max() + 1))
    np.add.at(table, (numbers, labels), counts)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(abs(table - expected).sum() / table.sum() / 2)


def _correction(new: ScaledLogits, source: SourceStatistics, prior: np.ndarray) -> float:
    """The estimated accuracy minus the mean confidence. ``prior`` is the source's mean probability of each class."""
    softening = (new.plain_confidence - new.confidence).mean() - source.softening
    disagreement = (new.plain_confidence - new.atc_score).mean() - source.disagreement
    evidence = float(np.clip(max(softening, disagreement) / FULL_EVIDENCE, 0, 1))
    is_binary = np.count_nonzero(prior) <= 2
    if is_imbalanced(prior) or (is_binary and not evidence):
        return 0.0

    offsets = restoring_offsets(new.proba, prior)
    as_given = _signalled_gap(new, source)
    beyond_case_mix = 0.0
    if not is_binary:  # The smaller of the two, or 0 if they differ in sign.
        beyond_case_mix = np.median([0, as_given, _signalled_gap(new.with_offsets(offsets), source)])
    crowding = np.clip(softening / FULL_EVIDENCE, 0, 1) * _crowding(new, source, prior, offsets)
    return float(evidence * as_given + (1 - evidence) * beyond_case_mix + CROWDING_WEIGHT * crowding)


def _signalled_gap(rows: ScaledLogits, source: SourceStatistics) -> float:
    """The accuracy that the changes in confidence and in ATC's estimate point to, minus the mean confidence."""
    confidence = rows.confidence.mean()
    above = _is_above(rows.atc_score, source.threshold).mean()
    change = CONFIDENCE_WEIGHT * (confidence - source.confidence) + ATC_WEIGHT * (above - source.above)
    return (source.accuracy + source.confidence) / 2 + change - confidence


def _crowding(new: ScaledLogits, source: SourceStatistics, prior: np.ndarray, offsets: np.ndarray) -> float:
    """The change in confidence if the classes must have their source prior. A failing model crowds into a few.

    Priors also change for real, so it counts only as far as this one moved more than between the source domains.
    """
    moved = abs(new.proba.mean(axis=0) - prior).sum() / 2
    weight = max(0, 1 - source.class_prior_variation / (moved + TINY))
    return float(weight * (new.support(new.calibrated + offsets) - new.confidence).mean())


def restoring_offsets(proba: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """What to add to each class's logit so that the mean probabilities are ``prior``, by Sinkhorn's scaling."""
    scaling = np.ones(len(prior))
    for _ in range(SINKHORN_STEPS):
        previous = scaling
        scaling = (prior + TINY) / ((1 / (proba @ scaling)) @ proba / len(proba) + TINY)
        if np.allclose(scaling, previous, atol=0):
            break
    return np.log(scaling)


def _is_above(score: np.ndarray, threshold: float) -> np.ndarray:
    """A row at the threshold counts half, since stated confidences take few values."""
    return np.where(np.isclose(score, threshold, rtol=1e-6, atol=0), 0.5, score > threshold)


def sampling_error(accuracy: float, n_rows: int, n_source_rows: float) -> tuple[float, float]:
    """Half the interval that chance in both sets of rows calls for, and the standard deviation of one row."""
    fewest = min(n_rows, n_source_rows)
    adjusted = (accuracy * fewest + 2) / (fewest + 4)  # As in Agresti and Coull's interval, which never has no width.
    spread = np.sqrt(adjusted * (1 - adjusted))
    return ndtri((1 + LEVEL) / 2) * spread * np.sqrt(1 / n_rows + 1 / n_source_rows), spread


def _interval(accuracy: float, source: SourceStatistics, n_rows: int) -> np.ndarray:
    """It allows for chance in both sets of rows, and for as much as the signals missed on the design benchmarks."""
    chance, spread = sampling_error(accuracy, n_rows, source.n_rows)
    half = np.hypot(chance, BASE_ERROR * spread + ERROR_PER_CHANGE * abs(accuracy - source.accuracy))
    return np.clip([accuracy - half, accuracy + half], 0, 1)
