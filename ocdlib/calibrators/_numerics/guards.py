"""The fit of a temperature that the calibrators start from: maximum likelihood, with guards for small samples.

The maximum-likelihood T fails in three ways, and each has a guard. None of them acts on 100 rows or more, among which
are several errors and no outlier. There the result is the maximum-likelihood T itself.

- An *outlier*, a row that is wrong by a huge margin, can flatten all others. It is left out. So is a row whose label
  has a *fill value*, such as the -100 that stands for the options outside a top list.
- Rows with hardly any error drive T to 0. It goes no lower than where the model expects three errors.
- A handful of rows can point anywhere. T is then shrunk towards 1, unless the likelihood ratio is large.
"""

from math import log
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from ocdlib.calibrators._numerics.solver import BOUNDS, Weights, label_target, solve, warn_at_bound
from ocdlib.core.logits import MASKED, centre, softmax
from ocdlib.core.outputs import Outputs

SIGNIFICANT_GAIN = 3  # Nats of log-likelihood. Chance gains that much for a wrong T in under 2% of fits.
OUTLIER_FACTOR = 20  # An error by this many times the median margin may be an outlier.
LEAST_FILL_MARGIN = 30  # Nats. No model means a probability of under 1e-13 for a class that then comes true.
LEAST_FILLED_ROWS = 0.01  # A smaller share of extreme rows is a tail, and no fill.
MOST_FILLED_LABELS = 0.2  # Of the rows that have a fill. More of them true is evidence that the temperature must heed.
FEWEST_ERRORS = 3  # The rule of three: seeing no error in n rows shows only that the rate is below 3 / n.
ENOUGH_ROWS = 100
ENOUGH_ERRORS = 5
ROWS_PER_PARAMETER = 25


class GuardedFit(NamedTuple):
    """Validation rows without the outliers, and their guarded ``temperature``."""

    outputs: Outputs
    labels: np.ndarray
    weights: Weights
    counts: np.ndarray  # How many rows each row stands for.
    temperature: float

    def shrinkage_weight(self, n_parameters: int) -> float:
        """From 0 to 1, the weight against this fit of a method that learns so many parameters from these rows."""
        errors = self.counts @ (self.outputs.logits.argmax(axis=1) != self.labels)
        rows_needed = max(ENOUGH_ROWS, ROWS_PER_PARAMETER * n_parameters)
        return float(min(1, self.counts.sum() / rows_needed, errors / ENOUGH_ERRORS))

    def guard(self, proposed: float, bounds: tuple[float, float] = BOUNDS) -> float:
        """Another method's T for these rows, under the guards against few errors and few rows."""
        proposed = expecting_errors(proposed, self.outputs.logits, self.counts)
        share = self.counts.sum() / ENOUGH_ROWS
        return warn_at_bound(proposed if share >= 1 else self.temperature ** (1 - share) * proposed**share, bounds)


def fit_guarded_temperature(outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> GuardedFit:
    """Temperature scaling under the three guards."""
    centred = centre(outputs.logits)
    if (is_filled := _has_filled_label(centred, labels)).any():
        outputs, centred, labels = outputs[~is_filled], centred[~is_filled], labels[~is_filled]
        weights = None if weights is None else weights[~is_filled]
    temperature = solve(centred, label_target(centred, labels, weights), weights=weights)
    counts = np.ones(len(labels)) if weights is None else as_counts(weights)

    if (is_outlier := _has_huge_margin(centred, labels, counts)).any():
        rest = centred[~is_outlier], labels[~is_outlier], counts[~is_outlier]
        without = solve(rest[0], label_target(*rest), weights=rest[2])
        if _loss(*rest, temperature) - _loss(*rest, without) > SIGNIFICANT_GAIN * counts[is_outlier].sum():
            outputs = outputs[~is_outlier]
            weights = None if weights is None else weights[~is_outlier]
            centred, labels, counts = rest
            temperature = without

    if counts @ (centred[np.arange(len(labels)), labels] < 0) < ENOUGH_ROWS:  # With more errors it would not act.
        temperature = expecting_errors(temperature, centred, counts)
    if (hurdle := SIGNIFICANT_GAIN * (1 - counts.sum() / ENOUGH_ROWS)) > 0:
        gain = _loss(centred, labels, counts, 1) - _loss(centred, labels, counts, temperature)
        temperature **= 1 - hurdle / max(gain, hurdle)
    return GuardedFit(outputs, labels, weights, counts, warn_at_bound(float(temperature)))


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


def _has_filled_label(centred: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows whose label has a fill value: a cluster of the lowest logits, twice as far down as any other."""
    true = centred[np.arange(len(labels)), labels]
    none = np.zeros(len(labels), bool)
    if not MASKED < true.min() < -LEAST_FILL_MARGIN:
        return none
    is_finite = centred > MASKED
    is_fill = is_finite & (centred < centred.min(where=is_finite, initial=0) / 2)
    highest_fill = centred.max(where=is_fill, initial=-np.inf)
    lowest_other = centred.min(where=is_finite & ~is_fill, initial=0)
    is_apart = highest_fill < min(2 * lowest_other, -LEAST_FILL_MARGIN) and lowest_other < 0
    is_filled = is_fill[np.arange(len(labels)), labels]
    n_filled_rows = is_fill.any(axis=1).sum()
    is_common = n_filled_rows >= LEAST_FILLED_ROWS * len(labels)
    return is_filled if is_apart and is_common and is_filled.sum() <= MOST_FILLED_LABELS * n_filled_rows else none


def _has_huge_margin(centred: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The errors whose margin is far above the median: that of other errors, or that between any row's classes."""
    margins = -centred[np.arange(len(labels)), labels]
    if not (is_wrong := margins > 0).any():
        return is_wrong
    typical = _median(margins[is_wrong], counts[is_wrong])
    if counts[is_wrong].sum() < ENOUGH_ROWS:  # So few errors may mostly be outliers.
        spreads = -centred.min(axis=1, where=centred > MASKED, initial=0)
        typical = min(typical, _median(spreads[spreads > 0], counts[spreads > 0]))
    return margins > OUTLIER_FACTOR * typical


def _median(values: np.ndarray, counts: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=counts, method="inverted_cdf"))


def _loss(centred: np.ndarray, labels: np.ndarray, counts: np.ndarray, temperature: float) -> float:
    """The negative log-likelihood of all rows together."""
    scaled = centred.astype(float) / temperature
    return float(counts @ (np.log(np.exp(scaled).sum(axis=1)) - scaled[np.arange(len(labels)), labels]))
