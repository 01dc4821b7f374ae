"""Checked probabilities and labels, the binary forecasts in them, and the bins that a calibration error sums over."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ocdlib.core.checks import (
    as_floats,
    as_labels,
    as_probabilities,
    as_weights,
    check_choice,
    check_count,
    rounding_error,
)


class Bins(NamedTuple):
    """For each bin that is not empty: its rows, the sum of their probabilities, and their number of events."""

    count: np.ndarray  # type: ignore[assignment]
    expected: np.ndarray
    observed: np.ndarray


@dataclass(frozen=True)
class Forecasts:
    """A probability for one event in each row, such as "the top class is right", and that event's binary ``outcome``.

    ``rounding`` is the relative error of the type in which the probabilities came.
    """

    probability: np.ndarray
    outcome: np.ndarray
    weights: np.ndarray | None
    rounding: float

    def bin_numbers(self, n_bins: int, binning: str) -> np.ndarray:
        """The bin of each row. Bins are (low, high], and the first also holds 0."""
        check_count(n_bins, "n_bins")
        check_choice(binning, "binning", ["width", "mass"])
        steps = np.arange(1, n_bins)
        if binning == "width":
            # In float32, 0.6 lies a hair above the edge at 0.6. The edges move up by that hair.
            edges = steps / n_bins * (1 + self.rounding)
        else:
            order = np.argsort(self.probability)
            rows_so_far = np.arange(1, len(order) + 1) if self.weights is None else np.cumsum(self.weights[order])
            edges = self.probability[order[np.searchsorted(rows_so_far * n_bins, steps * rows_so_far[-1])]]
        return np.searchsorted(edges, self.probability)

    def residuals_by_bin(self, n_bins: int, binning: str) -> sparse.csr_array:
        """Each row's probability minus its outcome, unweighted, in its bin: (n_bins, n_samples)."""
        n_rows = len(self.probability)
        places = self.bin_numbers(n_bins, binning), np.arange(n_rows)
        return sparse.csr_array((self.probability - self.outcome, places), shape=(n_bins, n_rows))

    def sums(self, groups: np.ndarray, values: np.ndarray, n_groups: int = 0) -> np.ndarray:
        """The weighted sum of ``values`` in each numbered group."""
        return np.bincount(groups, values if self.weights is None else self.weights * values, n_groups)

    def bins(self, n_bins: int, binning: str) -> Bins:
        return self.totals(self.bin_numbers(n_bins, binning))

    def totals(self, numbers: np.ndarray) -> Bins:
        """For any numbering of the rows into bins."""
        count = np.bincount(numbers, self.weights)
        used = count > 0
        return Bins(count[used], self.sums(numbers, self.probability)[used], self.sums(numbers, self.outcome)[used])

    def error(self, n_bins: int, binning: str = "width", norm: str = "l1") -> float:
        """The gap between the mean probability and the observed frequency, averaged over the bins."""
        check_choice(norm, "norm", ["l1", "rms"])
        bins = self.bins(n_bins, binning)
        gaps = abs(bins.expected - bins.observed) / bins.count
        power = 1 if norm == "l1" else 2
        return float(np.average(gaps**power, weights=bins.count) ** (1 / power))


class LabelledProbabilities:
    """Checked probabilities, (n_samples, n_classes), and each row's true column. One column p means [1 - p, p]."""

    def __init__(
        self, y: ArrayLike, proba: ArrayLike, classes: Any = None, sample_weight: ArrayLike | None = None
    ) -> None:
        self.rounding = rounding_error(proba)
        if is_one_column(proba):
            risk = as_probabilities(proba, ndim=1)
            proba = np.column_stack([1 - risk, risk])
        self.proba = as_probabilities(proba)
        self.labels = as_labels(y, self.proba.shape, classes)
        self.weights = None if sample_weight is None else as_weights(sample_weight, len(self.labels))

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def top_label(self) -> Forecasts:
        """The forecasts "the most probable class is the true one"."""
        top = self.proba.argmax(axis=1)
        return Forecasts(self._picked(top), top == self.labels, self.weights, self.rounding)

    def each_class(self) -> list[Forecasts]:
        """For each class, the forecasts "the row is of this class"."""
        return [
            Forecasts(column.astype(float), self.labels == number, self.weights, self.rounding)
            for number, column in enumerate(self.proba.T)
        ]

    def log_losses(self) -> np.ndarray:
        return -np.log(np.maximum(self._picked(self.labels), np.finfo(float).eps))

    def squared_errors(self) -> np.ndarray:
        """Summed over the classes. Of two, only the second counts, as is usual: the first's error is the same."""
        errors = np.einsum("nk,nk->n", self.proba, self.proba, dtype=float) - 2 * self._picked(self.labels) + 1
        return errors / 2 if self.proba.shape[1] == 2 else errors

    def _picked(self, columns: np.ndarray) -> np.ndarray:
        """One probability of each row, in float64."""
        return self.proba[np.arange(len(self.proba)), columns].astype(np.float64, copy=False)


def is_one_column(proba: ArrayLike) -> bool:
    return as_floats(proba, "proba", ndim=(1, 2)).shape[1:] in ((), (1,))


def positive_class(
    y: ArrayLike, proba: ArrayLike, classes: Any = None, sample_weight: ArrayLike | None = None
) -> Forecasts:
    """The forecasts "the row is of class 1", from a binary classifier's one column."""
    probability = as_probabilities(proba, ndim=1)
    labels = as_labels(y, (len(probability), 2), classes)
    weights = None if sample_weight is None else as_weights(sample_weight, len(labels))
    return Forecasts(probability, labels, weights, rounding_error(proba))


def as_forecasts(
    y: ArrayLike, proba: ArrayLike, classes: Any = None, sample_weight: ArrayLike | None = None
) -> Forecasts:
    """The forecasts of the positive class for one column of probabilities, and those of the top label for several."""
    if is_one_column(proba):
        return positive_class(y, proba, classes, sample_weight)
    return LabelledProbabilities(y, proba, classes, sample_weight).top_label()
