"""Estimate the accuracy in a new domain from its unlabelled rows, and soften all rows until the confidence matches.

The estimate starts from the accuracy at home, and adds three signs of change. Their weights and the interval's width
were fitted on the design benchmarks, leaving one benchmark out at a time.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.stats import norm

from ocdlib.calibrators._numerics.guards import ENOUGH_ERRORS, ENOUGH_ROWS
from ocdlib.calibrators.atc import atc_threshold, matching_temperature
from ocdlib.calibrators.base import Transductive
from ocdlib.core.logits import softmax
from ocdlib.stats import Estimate

CONFIDENCE_WEIGHT, THRESHOLD_WEIGHT, CROWDING_WEIGHT = 0.8, 0.4, 0.5
CLEAR_SOFTENING = 0.05  # If unusual rows lower the mean confidence by this much, the shift is beyond doubt.
LEVEL, USUAL_MISS, MISS_PER_CHANGE = 0.9, 0.25, 0.1  # Of the interval.
USUAL_WOBBLE = 0.1  # The design benchmarks' mean `class_prior_variation`, rounded, for where no domains are known.
# How far the estimate may lie from the calibrator's own confidence, as a share of the way to certainty and to chance.
# Near either end the signs overshoot, and a rare risk would be far off.
MOST_UP, MOST_DOWN = 0.2, 0.5
MOST_ROWS, MOST_LOGITS = 50_000, 5_000_000  # Further rows would not change the estimate.
BALANCING_STEPS = 100
TINY = 1e-12


@dataclass(frozen=True)
class ScaledLogits:
    """What is said about some rows, as logits: by the calibrator, by plain TS, and perhaps by a second model."""

    calibrated: np.ndarray
    plain: np.ndarray
    second: np.ndarray | None = None

    def support(self, logits: np.ndarray) -> np.ndarray:
        """The probability that ``logits`` give to each row's predicted class."""
        return softmax(logits)[np.arange(len(logits)), self.calibrated.argmax(axis=1)]

    def score(self) -> np.ndarray:
        """What the threshold is set on: the support of plain TS, averaged with that of a second model."""
        return np.mean([self.support(logits) for logits in (self.plain, self.second) if logits is not None], axis=0)


class SourceStatistics(NamedTuple):
    """What the signs read at home."""

    n_rows: float
    accuracy: float
    confidence: float
    softening: float  # By how much the calibrator's confidence is below that of plain TS.
    threshold: float
    above: float  # The share of rows above the threshold.
    class_prior_variation: float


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

    def _record_source(
        self, home: ScaledLogits, labels: np.ndarray, counts: np.ndarray, class_prior_variation: float
    ) -> None:
        self._forget_settle()
        correct, score = home.calibrated.argmax(axis=1) == labels, home.score()
        confidence, threshold = home.support(home.calibrated), atc_threshold(score, correct, counts)
        usual = SourceStatistics(
            n_rows=counts.sum(),
            accuracy=np.average(correct, weights=counts),
            confidence=np.average(confidence, weights=counts),
            softening=np.average(home.support(home.plain) - confidence, weights=counts),
            threshold=threshold,
            above=np.average(_is_above(score, threshold), weights=counts),
            class_prior_variation=class_prior_variation,
        )
        self.usual_, self.shares_ = np.array(usual), counts @ softmax(home.calibrated) / counts.sum()

    def _settle_on(self, new: ScaledLogits, n_rows: int) -> Self:
        """``new`` are the scaled on the rows that `subsample_rows` picked among ``n_rows``."""
        if not hasattr(self, "usual_"):
            raise ValueError("This calibrator was saved before it could settle. Fit it again.")
        usual = SourceStatistics(*self.usual_)
        confidence = new.support(new.calibrated).mean()
        change = (
            CONFIDENCE_WEIGHT * (confidence - usual.confidence)
            + THRESHOLD_WEIGHT * (_is_above(new.score(), usual.threshold).mean() - usual.above)
            + CROWDING_WEIGHT * _crowding(new, usual, self.shares_)
        )
        chance = np.mean(1 / np.isfinite(new.calibrated).sum(axis=1))
        signalled = np.clip(
            (usual.accuracy + usual.confidence) / 2 + change,
            confidence - MOST_DOWN * (confidence - chance),
            confidence + MOST_UP * (1 - confidence),
        )
        errors = min(usual.n_rows * (1 - usual.accuracy), n_rows * (1 - confidence))
        trust = min(1, min(n_rows, usual.n_rows) / ENOUGH_ROWS, errors / ENOUGH_ERRORS)
        accuracy = trust * signalled + (1 - trust) * confidence
        self.estimate_ = np.array([accuracy, *_interval(accuracy, usual, n_rows), n_rows])
        self.factor_ = matching_temperature(new.calibrated, accuracy)
        return self


def subsample_rows(n_rows: int, n_classes: int) -> np.ndarray:
    """The rows to settle on: all of them, or a seeded sample if they are very many."""
    enough = min(MOST_ROWS, MOST_LOGITS // n_classes)
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:enough])


def _is_above(score: np.ndarray, threshold: float) -> np.ndarray:
    """A row at the threshold counts half, since stated confidences take few values."""
    return np.where(np.isclose(score, threshold, rtol=1e-6, atol=0), 0.5, score > threshold)


def class_prior_variation(labels: np.ndarray, domains: np.ndarray | None, counts: np.ndarray) -> float:
    """How far the class shares of a source domain usually are from those of all, as a total variation distance."""
    if domains is None or len(pd.unique(domains)) < 2:
        return USUAL_WOBBLE
    table = pd.crosstab(domains, labels, counts, aggfunc="sum").fillna(0).to_numpy()
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(abs(table - expected).sum() / table.sum() / 2)


def _crowding(new: ScaledLogits, usual: SourceStatistics, shares: np.ndarray) -> float:
    """The change in confidence if the classes must have their usual shares. A failing model crowds into a few.

    But shares also change for real. So this counts only as far as the rows are unusual, which new shares do not make
    them, and only as far as the shares moved more than they do between the source domains.
    """
    proba, confidence = softmax(new.calibrated), new.support(new.calibrated)
    unusual = np.clip(((new.support(new.plain) - confidence).mean() - usual.softening) / CLEAR_SOFTENING, 0, 1)
    moved = abs(proba.mean(axis=0) - shares).sum() / 2
    weight = unusual * max(0, 1 - usual.class_prior_variation / (moved + TINY))
    if not weight:
        return 0.0
    boost = np.ones(len(shares))
    for _ in range(BALANCING_STEPS):  # Sinkhorn's scaling.
        boost = (shares + TINY) / ((1 / (proba @ boost)) @ proba / len(proba) + TINY)
    return float(weight * (new.support(new.calibrated + np.log(boost)) - confidence).mean())


def _interval(accuracy: float, usual: SourceStatistics, n_rows: int) -> np.ndarray:
    """It allows for chance in both sets of rows, and for as much as the signs missed on the design benchmarks."""
    seen = min(n_rows, usual.n_rows)
    careful = (accuracy * seen + 2) / (seen + 4)  # As in Agresti and Coull's interval, which never has no width.
    spread = np.sqrt(careful * (1 - careful))
    chance = norm.ppf((1 + LEVEL) / 2) * spread * np.sqrt(1 / n_rows + 1 / usual.n_rows)
    half = np.hypot(chance, USUAL_MISS * spread + MISS_PER_CHANGE * abs(accuracy - usual.accuracy))
    return np.clip([accuracy - half, accuracy + half], 0, 1)
