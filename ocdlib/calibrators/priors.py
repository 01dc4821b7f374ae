"""What to expect of a new domain before any of its labels: the further it lies from the source, the less.

The constants were picked on the design benchmarks, checked by leaving one out at a time, and frozen before any other
was scored.
"""

import numpy as np

from ocdlib.calibrators import posterior
from ocdlib.calibrators.posterior import Fit, Prior, Sample
from ocdlib.calibrators.solver import MASKED, softmax

HOME_WIDTH = 0.15  # Of log T and of each offset, where no shift shows.
GROWTH = 0.7  # For each unit of shift, those widths grow by this much, and so does the log T that it suggests.
USUAL_SHIFT = 0.14  # It stands in where there is no source to compare with.
# The offsets may move together by about this many times the log ratio of predicted to expected class shares. The sign
# is left to the labels: either the shares moved, and the model follows too little, or they stayed, and it is biased.
FROM_SOURCE_SHARES, FROM_EVEN_SHARES = 1.5, 0.4
STEADYING_ROWS = 10  # Added to both counts of a class, so that a rare class has no wild ratio.


def without_source(centred: np.ndarray, counts: np.ndarray, start: float = 1.0) -> Prior:
    """From rows of the new domain alone, whose logits are thought to need the temperature ``start``."""
    possible = centred > MASKED
    even = counts @ (possible / possible.sum(axis=1, keepdims=True))
    direction = FROM_EVEN_SHARES * _log_ratio(counts @ softmax(centred, start), even)
    return _prior(USUAL_SHIFT, np.log(start) + GROWTH * USUAL_SHIFT, np.zeros(centred.shape[1]), direction)


def with_source(
    centred: np.ndarray, settled: float, source: Sample, source_temperature: float, with_offsets: bool
) -> Prior:
    """From rows of the new domain with the temperature ``settled`` on without labels, and the source's rows.

    The *shift* is the share of predicted probability that moved between classes, plus the estimated change in
    accuracy. The median of log T is halfway between what the shift suggests and the settled one.
    """
    here, there = softmax(centred, source_temperature), softmax(source.centred, source_temperature)
    moved = abs(here.mean(axis=0) - there.mean(axis=0)).sum() / 2
    by_chance = np.sqrt(there.var(axis=0) * (1 / len(here) + 1 / len(there)) * 2 / np.pi).sum() / 2
    drop = there.max(axis=1).mean() - softmax(centred, settled).max(axis=1).mean()
    shift = np.sqrt(max(moved**2 - by_chance**2, 0)) + abs(drop)
    softening = (np.log(settled / source_temperature) + GROWTH * shift) / 2
    direction = FROM_SOURCE_SHARES * _log_ratio(here.sum(axis=0), len(here) * there.mean(axis=0))

    home = Fit(source_temperature, posterior.MIXINGS[0], np.zeros(centred.shape[1]))
    if with_offsets:  # A bare confidence needs its offset at the source already. So many rows need no real prior.
        vague = Prior(np.log(home.temperature), 1.0, home.offsets, 0.5, np.zeros_like(direction))
        home = posterior.likeliest(source, vague, home)
    return _prior(shift, np.log(home.temperature) + softening, home.offsets, direction)


def _prior(shift: float, log_temperature: float, offsets: np.ndarray, direction: np.ndarray) -> Prior:
    width = HOME_WIDTH + GROWTH * shift
    return Prior(log_temperature, width, offsets, width, direction)


def _log_ratio(predicted: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.log((predicted + STEADYING_ROWS) / (expected + STEADYING_ROWS))
