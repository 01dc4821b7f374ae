"""What to expect of a new domain before any of its labels: the further it lies from the source, the less.

The constants were picked on the design benchmarks, checked by leaving one out at a time, and frozen before any other
was scored.
"""

import numpy as np

from ocdlib.calibrators import posterior
from ocdlib.calibrators._numerics.posterior import Fit, Prior, Sample
from ocdlib.core.logits import MASKED, softmax

HOME_WIDTH = 0.15  # Of log T and of each offset, where no shift shows.
GROWTH = 0.7  # For each unit of shift, those widths grow by this much, and so does the log T that it suggests.
USUAL_SHIFT = 0.14  # It stands in where there is no source to compare with.
# The offsets may move together by about this many times the log ratio of predicted to expected class shares. The sign
# is left to the labels: either the shares moved, and the model follows too little, or they stayed, and it is biased.
FROM_SOURCE_SHARES, FROM_EVEN_SHARES = 1.5, 0.4
SOURCE_WIDTH = 0.5  # Of each offset at the source, whose many rows soon overrule it.
STEADYING_ROWS = 10  # Added to both counts of a class, so that a rare class has no wild ratio.


def without_source(centred: np.ndarray, counts: np.ndarray, start: float = 1.0) -> Prior:
    """From rows of the new domain alone, whose logits are thought to need the temperature ``start``."""
    possible = centred > MASKED
    even = counts @ (possible / possible.sum(axis=1, keepdims=True))
    direction = FROM_EVEN_SHARES * _log_ratio(counts @ softmax(centred, start), even)
    return _prior(USUAL_SHIFT, np.log(start) + GROWTH * USUAL_SHIFT, np.zeros(centred.shape[1]), direction)


def source_bias(source: Sample, temperature: float) -> np.ndarray:
    """What to add to each class's logit at the source, beside a temperature. A bare confidence needs this most."""
    # A model that lacks its bias can look useless, and the search would never leave the huge T that it then gets.
    spread = -source.centred.min(axis=1, where=source.centred > MASKED, initial=0).mean()
    first = Fit(min(temperature, spread or 1.0), posterior.MIXINGS[0], np.zeros(source.centred.shape[1]))
    vague = Prior(np.log(first.temperature), 1.0, first.offsets, SOURCE_WIDTH, first.offsets)
    found = posterior.likeliest(source, vague, first)
    return found.temperature * found.offsets


def with_source(new: np.ndarray, home: np.ndarray, settled: float, temperature: float, bias: np.ndarray) -> Prior:
    """From logits of the new domain and the source, with the ``bias`` added, and the temperature that each is given.

    The *shift* is the share of predicted probability that moved between classes, plus the estimated change in
    accuracy. The median of log T is halfway between what the shift suggests and the ``settled`` one.
    """
    here, there = softmax(new, temperature), softmax(home, temperature)
    moved = abs(here.mean(axis=0) - there.mean(axis=0)).sum() / 2
    by_chance = np.sqrt(there.var(axis=0) * (1 / len(here) + 1 / len(there)) * 2 / np.pi).sum() / 2
    drop = there.max(axis=1).mean() - softmax(new, settled).max(axis=1).mean()
    shift = np.sqrt(max(moved**2 - by_chance**2, 0)) + abs(drop)
    median = (np.log(settled) + np.log(temperature) + GROWTH * shift) / 2
    direction = FROM_SOURCE_SHARES * _log_ratio(here.sum(axis=0), len(here) * there.mean(axis=0))
    return _prior(shift, median, bias / np.exp(median), direction)


def _prior(shift: float, log_temperature: float, offsets: np.ndarray, direction: np.ndarray) -> Prior:
    width = HOME_WIDTH + GROWTH * shift
    return Prior(log_temperature, width, offsets, width, direction)


def _log_ratio(predicted: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.log((predicted + STEADYING_ROWS) / (expected + STEADYING_ROWS))
