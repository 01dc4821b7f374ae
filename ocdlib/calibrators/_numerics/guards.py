"""The one fit of a temperature that the calibrators start from: the likeliest T, guarded against thin evidence.

The likeliest T fails in three ways, and each has a guard. None of them acts on 100 rows or more, among which are
several errors and no wild row. There the result is the likeliest T itself.

- One *wild* row, wrong by a huge margin, can flatten all others. It is left out.
- Rows with hardly any error drive T to 0. It goes no lower than where the model expects three errors.
- A handful of rows can point anywhere. T then leaves 1 only as far as they clearly call for.
"""

from math import log
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from ocdlib.calibrators._numerics.solver import BOUNDS, Weights, label_target, solve, warn_at_bound
from ocdlib.core.logits import MASKED, centre, softmax
from ocdlib.core.outputs import Outputs

CLEAR = 3  # Nats of log-likelihood. Chance gains that much for a wrong T less than twice in a hundred fits.
WILD_FACTOR = 20  # An error by this many times the usual margin may be wild.
FEWEST_ERRORS = 3  # The rule of three: seeing no error in n rows shows only that the rate is below 3 / n.
ENOUGH_ROWS, ENOUGH_ERRORS, ROWS_FOR_A_VALUE = 100, 5, 25


class Evidence(NamedTuple):
    """Validation rows without the wild ones, and their cautious ``temperature``. `weigh` makes it."""

    outputs: Outputs
    labels: np.ndarray
    weights: Weights
    counts: np.ndarray  # How many rows each row stands for.
    temperature: float

    def trust(self, n_values: int) -> float:
        """From 0 to 1, how far these rows can carry a method that learns this many values from their errors."""
        errors = self.counts @ (self.outputs.logits.argmax(axis=1) != self.labels)
        rows_needed = max(ENOUGH_ROWS, ROWS_FOR_A_VALUE * n_values)
        return float(min(1, self.counts.sum() / rows_needed, errors / ENOUGH_ERRORS))

    def guarded(self, proposed: float, bounds: tuple[float, float] = BOUNDS) -> float:
        """Another method's T for these rows, under the guards against few errors and few rows."""
        proposed = expecting_errors(proposed, self.outputs.logits, self.counts)
        share = self.counts.sum() / ENOUGH_ROWS
        return warn_at_bound(proposed if share >= 1 else self.temperature ** (1 - share) * proposed**share, bounds)


def weigh(outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> Evidence:
    centred = centre(outputs.logits)
    likeliest = solve(centred, label_target(centred, labels, weights), weights=weights)
    counts = np.ones(len(labels)) if weights is None else as_counts(weights)

    if (is_suspect := _far_wrong(centred, labels, counts)).any():
        rest = centred[~is_suspect], labels[~is_suspect], counts[~is_suspect]
        without = solve(rest[0], label_target(*rest), weights=rest[2])
        if _loss(*rest, likeliest) - _loss(*rest, without) > CLEAR * counts[is_suspect].sum():
            outputs, weights = outputs[~is_suspect], None if weights is None else weights[~is_suspect]
            (centred, labels, counts), likeliest = rest, without

    temperature = likeliest
    if counts @ (centred[np.arange(len(labels)), labels] < 0) < ENOUGH_ROWS:  # More errors settle it, at no cost.
        temperature = expecting_errors(likeliest, centred, counts)
    if (hurdle := CLEAR * (1 - counts.sum() / ENOUGH_ROWS)) > 0:
        gain = _loss(centred, labels, counts, 1) - _loss(centred, labels, counts, temperature)
        temperature **= 1 - hurdle / max(gain, hurdle)
    return Evidence(outputs, labels, weights, counts, warn_at_bound(float(temperature)))


def as_counts(weights: np.ndarray) -> np.ndarray:
    """How many rows each row stands for. Weights that were scaled down, as to a sum of 1, make the rows no fewer."""
    return weights / min(1, weights[weights > 0].mean())


def expecting_errors(temperature: float, logits: np.ndarray, counts: np.ndarray) -> float:
    """``temperature``, raised towards 1 if need be, until the model expects `FEWEST_ERRORS` in these rows."""

    def spare_errors(log_temperature: float) -> float:
        return float(counts @ (1 - softmax(logits, np.exp(log_temperature)).max(axis=1))) - FEWEST_ERRORS

    if temperature >= 1 or spare_errors(log(temperature)) >= 0:
        return temperature
    return float(np.exp(brentq(spare_errors, log(temperature), 0))) if spare_errors(0) > 0 else 1.0


def _far_wrong(centred: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The errors whose margin is far above the usual one: that of other errors, or that between any row's classes."""
    margins = -centred[np.arange(len(labels)), labels]
    if not (is_wrong := margins > 0).any():
        return is_wrong
    usual = _median(margins[is_wrong], counts[is_wrong])
    if counts[is_wrong].sum() < ENOUGH_ROWS:  # So few errors may mostly be wild.
        spreads = -centred.min(axis=1, where=centred > MASKED, initial=0)
        usual = min(usual, _median(spreads[spreads > 0], counts[spreads > 0]))
    return margins > WILD_FACTOR * usual


def _median(values: np.ndarray, counts: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=counts, method="inverted_cdf"))


def _loss(centred: np.ndarray, labels: np.ndarray, counts: np.ndarray, temperature: float) -> float:
    """The negative log-likelihood of all rows together."""
    scaled = centred.astype(float) / temperature
    return float(counts @ (np.log(np.exp(scaled).sum(axis=1)) - scaled[np.arange(len(labels)), labels]))
