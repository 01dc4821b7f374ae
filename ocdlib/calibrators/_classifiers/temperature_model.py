"""The model behind `CrossDomainCalibrator`: log T is linear in three signals, and is fitted on left-out domains.

In each leave-one-domain-out fold, a copy of the classifier is scored on held-out rows of the domains that it was fitted
on (in-domain), and on the domains that it never saw (out-of-domain). The probabilities are
softmax(logits / T + offsets).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from ocdlib.calibrators._numerics.guards import expecting_errors
from ocdlib.calibrators._numerics.offsets import fit_offsets, is_imbalanced, misses_class_counts, with_class_totals
from ocdlib.calibrators._numerics.solver import BOUNDS, fit_temperature

SIGNALS = ("constant", "remoteness", "ambiguity", "margin")
MAX_REMOTENESS = 4  # Standard deviations. The folds say little about rows that are further away.
MIN_STD = 1e-3
LABEL_NOISE = 0.01  # So that one outlier cannot set the in-domain temperature.
LOSS_OFFSET = 0.01  # So that a fold without errors does not outweigh all others.
L2_PENALTY = 0.002
FULL_FOLD_ROWS = 100  # A fold with fewer out-of-domain rows counts for less.
SHRINKAGE = 0.9  # A fold's model saw fewer domains than the final one, and so fails a little more.
MAX_LOG_RATIO = 8


class HeldOut(NamedTuple):
    """A model's outputs on held-out rows: logits whose largest is 0, and the two `Neighbours.distances`."""

    logits: np.ndarray
    own_distance: np.ndarray
    other_distance: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class DomainFold(NamedTuple):
    """A leave-one-domain-out fold. ``classes`` are the numbers of those that its model saw."""

    in_domain: HeldOut
    out_of_domain: HeldOut
    classes: np.ndarray


class InDomainStatistics(NamedTuple):
    """A model's temperature on its own domains, and what standardises the signals there."""

    temperature: float
    log_distance_mean: float = 0.0
    log_distance_std: float = 1.0
    signal_means: np.ndarray | float = 0.0

    @classmethod
    def fit(cls, rows: HeldOut, offsets: np.ndarray) -> "InDomainStatistics":
        log_distance = np.log(rows.own_distance)
        mean = np.average(log_distance, weights=rows.weights)
        std = np.sqrt(np.average((log_distance - mean) ** 2, weights=rows.weights))
        uncentred = cls(in_domain_temperature(rows, offsets), float(mean), max(float(std), MIN_STD))
        signals = uncentred.signals(rows.logits, rows.own_distance, rows.other_distance)
        means = np.average(signals, axis=0, weights=rows.weights)
        return uncentred._replace(signal_means=np.append(0, means[1:]))

    def signals(self, logits: np.ndarray, own_distance: np.ndarray, other_distance: np.ndarray) -> np.ndarray:
        """The `SIGNALS` of each row, (n, 4). All but the constant average 0 in-domain."""
        remoteness = np.clip((np.log(own_distance) - self.log_distance_mean) / self.log_distance_std, 0, MAX_REMOTENESS)
        ambiguity = own_distance / (own_distance + other_distance)
        margin = np.log1p(-logits.mean(axis=1) / self.temperature)
        return np.column_stack([np.ones(len(logits)), remoteness, ambiguity, margin]) - self.signal_means


def in_domain_temperature(rows: HeldOut, offsets: np.ndarray) -> float:
    """Temperature scaling that allows for a little `LABEL_NOISE`, and is cautious where it sees hardly any errors."""
    if offsets.any():
        return fit_offsets(rows.logits, rows.labels, rows.weights, offsets)[0]
    start = np.log(fit_temperature(rows.logits, rows.labels, weights=rows.weights))
    if start <= np.log(BOUNDS[0]):  # No error was seen.
        return expecting_errors(BOUNDS[0], rows.logits, rows.weights)
    constant = np.ones((len(rows.labels), 1))
    arguments = rows.logits / np.exp(start), rows.labels, constant, rows.weights / rows.weights.sum(), LABEL_NOISE
    change = minimize(_loss, [0], arguments, "L-BFGS-B", jac=True, bounds=[(-MAX_LOG_RATIO, MAX_LOG_RATIO)]).x[0]
    return expecting_errors(float(np.exp(start + change)), rows.logits, rows.weights)


def class_offsets(rows: HeldOut, totals: np.ndarray) -> np.ndarray:
    """What to add to each class's scaled logit, so that the classes are expected in the proportions of ``totals``.

    They are 0 unless a temperature alone clearly fails at that, as it does after class weights or resampling, or
    one class has nearly all rows.
    """
    no_offsets = np.zeros(len(totals))
    temperature = in_domain_temperature(rows, no_offsets)
    if not is_imbalanced(totals) and not misses_class_counts(rows.logits, rows.labels, rows.weights, temperature):
        return no_offsets
    _, offsets = fit_offsets(rows.logits, rows.labels, with_class_totals(rows.labels, rows.weights, totals))
    return offsets


def fit_coefficients(folds: Sequence[DomainFold], offsets: np.ndarray) -> np.ndarray:
    """The coefficient of each signal in log(T / the in-domain temperature), by penalised maximum likelihood.

    Within a fold, in-domain and out-of-domain rows weigh half each. The folds are pooled by the geometric mean of their
    losses, so each counts by its relative gain, and one disastrous domain cannot decide for all.
    """
    problems = []
    for in_domain, out_of_domain, classes in folds:
        statistics = InDomainStatistics.fit(in_domain, offsets[classes])
        both = concatenate([in_domain, out_of_domain])
        weights = np.concatenate([rows.weights / rows.weights.sum() / 2 for rows in (in_domain, out_of_domain)])
        signals = statistics.signals(both.logits, both.own_distance, both.other_distance)
        problems.append((both.logits / statistics.temperature, both.labels, signals, weights, 0, offsets[classes]))
    fold_weights = np.array([min(len(fold.out_of_domain.labels), FULL_FOLD_ROWS) for fold in folds], float)
    fold_weights /= fold_weights.sum()

    def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        results = [_loss(coefficients, *problem) for problem in problems]
        losses = np.array([loss for loss, _ in results]) + LOSS_OFFSET
        mean = np.exp(fold_weights @ np.log(losses))
        gradient = mean * (fold_weights / losses) @ np.array([gradient for _, gradient in results])
        return mean + L2_PENALTY * coefficients @ coefficients, gradient + 2 * L2_PENALTY * coefficients

    return SHRINKAGE * minimize(objective, np.zeros(len(SIGNALS)), method="L-BFGS-B", jac=True).x


def temperature_ratio(signals: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Each row's T over the in-domain temperature."""
    return np.exp(np.clip(signals @ coefficients, -MAX_LOG_RATIO, MAX_LOG_RATIO))


def concatenate(parts: Sequence[HeldOut]) -> HeldOut:
    return HeldOut(*map(np.concatenate, zip(*parts, strict=True)))


def _loss(
    coefficients: np.ndarray,
    logits: np.ndarray,
    labels: np.ndarray,
    signals: np.ndarray,
    weights: np.ndarray,
    noise: float = 0,
    offsets: np.ndarray | float = 0,
) -> tuple[float, np.ndarray]:
    """The negative log-likelihood and its gradient, if a share ``noise`` of the labels is drawn at random."""
    rows = np.arange(len(labels))
    scaled = logits / temperature_ratio(signals, coefficients)[:, None]
    log_proba = log_softmax(scaled + offsets, axis=1)
    clean = np.log1p(-noise) + log_proba[rows, labels]
    likelihood = np.logaddexp(clean, np.log(noise / logits.shape[1])) if noise else clean
    slope = scaled[rows, labels] - (np.exp(log_proba) * scaled).sum(axis=1)
    return -weights @ likelihood, (weights * np.exp(clean - likelihood) * slope) @ signals
