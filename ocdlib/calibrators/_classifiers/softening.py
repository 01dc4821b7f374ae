"""The rule behind `CrossDomainCalibrator`: log T is linear in three signals, and is fitted on trials.

A trial is a copy of the classifier, scored on held-out rows of the domains that it was fitted on (*home*) and on
domains that it never saw (*away*). The probabilities are softmax(logits / T + offsets). The offsets are 0, unless the
classifier expects other shares of the classes than there are at home, or nearly all rows are of one class.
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
MAX_REMOTENESS = 4  # Standard deviations. The trials say little about rows that are further away.
LEAST_SPREAD = 1e-3
LABEL_NOISE = 0.01  # So that one wild row at home cannot set the temperature of all.
LEAST_LOSS = 0.01  # So that a trial without errors does not outweigh all others.
PENALTY = 0.002  # On the squared coefficients.
FULL_TRIAL = 100  # A trial with fewer away rows counts for less.
SHRINKAGE = 0.9  # A trial's model saw fewer domains than the final one, and so fails a little more.
MAX_LOG_RATIO = 8


class Scored(NamedTuple):
    """What a model said about labelled rows: logits whose largest is 0, and the two `Neighbours.distances`."""

    logits: np.ndarray
    own: np.ndarray
    other: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class Trial(NamedTuple):
    home: Scored
    away: Scored
    classes: np.ndarray  # The numbers of those that its model saw.


class Home(NamedTuple):
    """What is usual for a model on its own domains: its temperature, its log distance, and each signal's mean."""

    temperature: float
    distance: float = 0.0
    spread: float = 1.0
    means: np.ndarray | float = 0.0

    @classmethod
    def of(cls, rows: Scored, offsets: np.ndarray) -> "Home":
        log_distance = np.log(rows.own)
        distance = np.average(log_distance, weights=rows.weights)
        spread = np.sqrt(np.average((log_distance - distance) ** 2, weights=rows.weights))
        home = cls(home_temperature(rows, offsets), float(distance), max(float(spread), LEAST_SPREAD))
        means = np.average(home.signals(rows.logits, rows.own, rows.other), axis=0, weights=rows.weights)
        return home._replace(means=np.append(0, means[1:]))

    def signals(self, logits: np.ndarray, own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The `SIGNALS` of each row, (n, 4). All but the constant average 0 at home."""
        remoteness = np.clip((np.log(own) - self.distance) / self.spread, 0, MAX_REMOTENESS)
        ambiguity = own / (own + other)
        margin = np.log1p(-logits.mean(axis=1) / self.temperature)
        return np.column_stack([np.ones(len(logits)), remoteness, ambiguity, margin]) - self.means


def home_temperature(rows: Scored, offsets: np.ndarray) -> float:
    """Temperature scaling that allows for a little `LABEL_NOISE`, and is cautious where it sees hardly any errors."""
    if offsets.any():
        return fit_offsets(rows.logits, rows.labels, rows.weights, offsets)[0]
    constant, shares = np.ones((len(rows.labels), 1)), rows.weights / rows.weights.sum()
    start = np.log(fit_temperature(rows.logits, rows.labels, weights=rows.weights))
    if start <= np.log(BOUNDS[0]):  # No error was seen.
        return expecting_errors(BOUNDS[0], rows.logits, rows.weights)
    arguments = rows.logits / np.exp(start), rows.labels, constant, shares, LABEL_NOISE
    change = minimize(_loss, [0], arguments, "L-BFGS-B", jac=True, bounds=[(-MAX_LOG_RATIO, MAX_LOG_RATIO)]).x[0]
    return expecting_errors(float(np.exp(start + change)), rows.logits, rows.weights)


def class_offsets(rows: Scored, totals: np.ndarray) -> np.ndarray:
    """What to add to each class's scaled logit, so that the classes are expected in the proportions of ``totals``.

    They are 0 unless a temperature alone clearly fails at that, as it does after class weights or resampling, or
    one class has nearly all rows.
    """
    no_offsets = np.zeros(len(totals))
    temperature = home_temperature(rows, no_offsets)
    if not is_imbalanced(totals) and not misses_class_counts(rows.logits, rows.labels, rows.weights, temperature):
        return no_offsets
    _, offsets = fit_offsets(rows.logits, rows.labels, with_class_totals(rows.labels, rows.weights, totals))
    return offsets


def fit_softening(trials: Sequence[Trial], offsets: np.ndarray) -> np.ndarray:
    """The coefficient of each signal in log(T / the temperature at home), from the (home, away) rows of each trial.

    Within a trial, home and away weigh half each. The trials are pooled by the geometric mean of their losses, so
    each counts by its relative gain, and one disastrous domain cannot decide for all.
    """
    problems = []
    for home_rows, away_rows, classes in trials:
        home, both = Home.of(home_rows, offsets[classes]), pooled([home_rows, away_rows])
        shares = np.concatenate([rows.weights / rows.weights.sum() / 2 for rows in (home_rows, away_rows)])
        signals = home.signals(both.logits, both.own, both.other)
        problems.append((both.logits / home.temperature, both.labels, signals, shares, 0, offsets[classes]))
    importance = np.array([min(len(trial.away.labels), FULL_TRIAL) for trial in trials], float)
    importance /= importance.sum()

    def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        results = [_loss(coefficients, *problem) for problem in problems]
        losses = np.array([loss for loss, _ in results]) + LEAST_LOSS
        mean = np.exp(importance @ np.log(losses))
        gradient = mean * (importance / losses) @ np.array([gradient for _, gradient in results])
        return mean + PENALTY * coefficients @ coefficients, gradient + 2 * PENALTY * coefficients

    return SHRINKAGE * minimize(objective, np.zeros(len(SIGNALS)), method="L-BFGS-B", jac=True).x


def ratio(signals: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Each row's T over the temperature at home."""
    return np.exp(np.clip(signals @ coefficients, -MAX_LOG_RATIO, MAX_LOG_RATIO))


def pooled(parts: Sequence[Scored]) -> Scored:
    return Scored(*map(np.concatenate, zip(*parts, strict=True)))


def _loss(
    coefficients: np.ndarray,
    logits: np.ndarray,
    labels: np.ndarray,
    signals: np.ndarray,
    shares: np.ndarray,
    noise: float = 0,
    offsets: np.ndarray | float = 0,
) -> tuple[float, np.ndarray]:
    """The negative log-likelihood and its gradient, if a share ``noise`` of the labels is drawn at random."""
    rows, scaled = np.arange(len(labels)), logits / ratio(signals, coefficients)[:, None]
    log_proba = log_softmax(scaled + offsets, axis=1)
    clean = np.log1p(-noise) + log_proba[rows, labels]
    likelihood = np.logaddexp(clean, np.log(noise / logits.shape[1])) if noise else clean
    slope = scaled[rows, labels] - (np.exp(log_proba) * scaled).sum(axis=1)
    return -shares @ likelihood, (shares * np.exp(clean - likelihood) * slope) @ signals
