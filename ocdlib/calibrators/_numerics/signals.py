"""What the logits of a new domain's rows signal to the pool, its fitted weights, and its estimate of the accuracy.

A change of case mix moves the mean confidence too, though a calibrated model stays calibrated under it. So a fall in
confidence is a signal only as far as it remains when the source's class shares are restored, and never with two
classes. Where one class dominates, no signal counts: any factor of temperature multiplies a rare risk.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS
from ocdlib.calibrators._numerics.offsets import is_imbalanced
from ocdlib.calibrators._numerics.settling import restoring_offsets, sampling_error
from ocdlib.core.logits import softmax

Weights = Mapping[str, Mapping[str, float]]
#: What `ocdlib.study.pooling` fitted across the design benchmarks, by step and term.
WEIGHTS: Weights = json.loads(files("ocdlib.calibrators").joinpath("pool_weights.json").read_text(encoding="utf-8"))
MOST_SOFTENING = 0.5  # The largest share that chance gets where it is the only other opinion.


class SourceStatistics(NamedTuple):
    """What the signals read on the source's validation rows. It is saved as the array ``source_``."""

    n_rows: float
    accuracy: float
    confidence: float
    disagreement: float


class Signals:
    """Mixin for a calibrator that calls `_record_statistics` in its fit, and `_record_estimate` in its ``settle``."""

    def _record_statistics(
        self, proba: np.ndarray, labels: np.ndarray, counts: np.ndarray, disagreement: float = 0.0
    ) -> None:
        """Keep the statistics of the validation rows' calibrated probabilities."""
        accuracy = np.average(proba.argmax(axis=1) == labels, weights=counts)
        confidence = np.average(proba.max(axis=1), weights=counts)
        self.source_ = np.array(SourceStatistics(counts.sum(), accuracy, confidence, disagreement))
        self.shares_ = counts @ proba / counts.sum()

    def _source(self) -> SourceStatistics:
        return SourceStatistics(*self.source_)

    def _task_signals(self) -> dict[str, float]:
        enough = 0.0 if is_imbalanced(self.shares_) else min(1, self._source().n_rows / ENOUGH_ROWS)
        return {"enough": enough, "several": float(np.count_nonzero(self.shares_) > 2)}

    def _logit_signals(self, logits: np.ndarray, disagreement: float = 0.0) -> dict[str, float]:
        """The signals of a new domain's calibrated ``logits``, and of their `mean_disagreement` with another model."""
        source = self._source()
        signals = self._task_signals()
        proba = softmax(logits)
        restored = softmax(logits + restoring_offsets(proba, self.shares_))
        fall = source.confidence - max(proba.max(axis=1).mean(), restored.max(axis=1).mean())
        return signals | {
            "enough": signals["enough"] * min(1, len(logits) / ENOUGH_ROWS),
            "fall": max(fall, 0),
            "disagreement": max(disagreement - source.disagreement, 0),
        }

    def _record_estimate(self, expected: np.ndarray, n_rows: int, weights: Weights) -> None:
        """``expected`` is the probability that each prediction is right, for a sample of the ``n_rows``."""
        accuracy = float(expected.mean())
        by_chance, terms = interval_terms(accuracy, len(expected), self._source())
        half = by_chance + sum(weight * terms[name] for name, weight in weights["interval"].items())
        self.estimate_ = np.array([accuracy, max(accuracy - half, 0), min(accuracy + half, 1), n_rows])


def interval_terms(accuracy: float, n_rows: int, source: SourceStatistics) -> tuple[float, dict[str, float]]:
    """Half the interval that chance in both sets of rows calls for, and the terms that widen it for a shift."""
    by_chance, spread = sampling_error(accuracy, n_rows, source.n_rows)
    return by_chance, {"spread": spread, "change": abs(accuracy - source.accuracy)}


def softening_factor(shares: Mapping[str, np.ndarray]) -> float:
    """The temperature that does what a pool of the model and chance alone would."""
    return 1 / (1 - min(shares["chance"][0] if "chance" in shares else 0, MOST_SOFTENING))


def mean_disagreement(proba: np.ndarray, other: np.ndarray, counts: np.ndarray | None = None) -> float:
    """By how much ``other`` gives less probability than ``proba`` to the class that ``proba`` predicts."""
    return float(np.average(proba.max(axis=1) - other[np.arange(len(proba)), proba.argmax(axis=1)], weights=counts))
