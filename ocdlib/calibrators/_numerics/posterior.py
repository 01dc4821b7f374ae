"""What a few labels say about a calibration, given a prior that expects it to need little change.

The calibrated probabilities are ``(1 - mixing) * softmax(logits / T + offsets) + mixing / K``. A temperature T mends
a model that is a little too sure everywhere. The offsets mend one that names a class too often or too seldom. The
mixing mends one that is now and then wrong when it is surest.

The further the new domain lies from the source, the wider the prior.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit

from ocdlib.calibrators._numerics.offsets import DOMINANT_SHARE, is_imbalanced
from ocdlib.calibrators._numerics.solver import BOUNDS
from ocdlib.core.logits import MASKED, softmax

# Half of log T lies on each side of its median, in the shape of Student's t with these degrees of freedom. Softening
# has the heavy tail: a shift can call for any amount of it, while sharpening on a lucky run of right answers is costly.
SHARPENING = 20
SOFTENING = 2
# The least mixing is not 0: a sample may miss a rare row that is sure and wrong, whose loss would have no bound.
MIXING_PRIOR = {1e-4: 0.93} | dict.fromkeys([0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64], 0.01)

MIXINGS = np.array(list(MIXING_PRIOR))
FIRST_GRID = np.sinh(np.linspace(-4.5, 4.5, 44)) / 4  # Of log T about its median: fine near it, and far-reaching.
FINER_POINTS = 17

# The prior. Its constants were picked on the design benchmarks, checked by leaving one out at a time, and frozen
# before any other was scored.
BASE_WIDTH = 0.15  # Of log T and of each offset, where no shift shows.
WIDTH_PER_SHIFT = 0.7  # For each unit of shift, those widths grow by this much, and so does the log T that it suggests.
DEFAULT_SHIFT = 0.14  # It stands in where there is no source to compare with.
# The offsets may move together by about this many times the log ratio of predicted to expected class shares. The sign
# is left to the labels: either the shares moved, and the model follows too little, or they stayed, and it is biased.
FROM_SOURCE_SHARES = 1.5
FROM_EVEN_SHARES = 0.4
SOURCE_WIDTH = 0.5  # Of each offset at the source, whose many rows soon overrule it.
PSEUDO_COUNT = 10  # Added to both counts of a class, so that a rare class has no extreme ratio.


class Prior(NamedTuple):
    """What is expected before any label. Each part has a centre and a width, and a width of 0 holds it there."""

    log_temperature: float
    temperature_width: float
    offsets: np.ndarray
    offset_width: float
    direction: np.ndarray  # The offsets may also move together, by about this much, one way or the other.


class Fit(NamedTuple):
    temperature: float
    mixing: float
    offsets: np.ndarray


class Sample(NamedTuple):
    centred: np.ndarray  # Logits from `centre`.
    labels: np.ndarray
    counts: np.ndarray  # How many rows each row stands for.

    def rows(self, chosen: np.ndarray) -> "Sample":
        return Sample(*(part[chosen] for part in self))


def calibrated(logits: np.ndarray, temperature: float, mixing: float, offsets: np.ndarray) -> np.ndarray:
    """The probabilities, (n, K). A masked class stays at 0."""
    proba = softmax(logits / temperature + offsets)
    possible = logits > MASKED
    proba *= 1 - mixing
    return np.add(proba, mixing / possible.sum(axis=1, keepdims=True), out=proba, where=possible)


def prior_without_source(centred: np.ndarray, counts: np.ndarray, start: float = 1.0) -> Prior:
    """From rows of the new domain alone, whose logits are thought to need the temperature ``start``."""
    possible = centred > MASKED
    even = counts @ (possible / possible.sum(axis=1, keepdims=True))
    direction = FROM_EVEN_SHARES * _log_ratio(counts @ softmax(centred, start), even)
    return _prior(DEFAULT_SHIFT, np.log(start) + WIDTH_PER_SHIFT * DEFAULT_SHIFT, np.zeros(centred.shape[1]), direction)


def source_bias(source: Sample, temperature: float) -> np.ndarray:
    """What to add to each class's logit at the source, beside a temperature. A bare confidence needs this most."""
    # A model that lacks its bias can look useless, and the search would never leave the huge T that it then gets.
    spread = -source.centred.min(axis=1, where=source.centred > MASKED, initial=0).mean()
    first = Fit(min(temperature, spread or 1.0), MIXINGS[0], np.zeros(source.centred.shape[1]))
    vague = Prior(np.log(first.temperature), 1.0, first.offsets, SOURCE_WIDTH, first.offsets)
    found = posterior_mode(source, vague, first)
    return found.temperature * found.offsets


def prior_with_source(
    new: np.ndarray, source: np.ndarray, settled: float, temperature: float, bias: np.ndarray
) -> Prior:
    """From logits of the new domain and the source, with the ``bias`` added, and the temperature that each is given.

    The *shift* is the share of predicted probability that moved between classes, plus the estimated change in
    accuracy. The median of log T is halfway between what the shift suggests and the ``settled`` one.
    """
    here, there = softmax(new, temperature), softmax(source, temperature)
    moved = abs(here.mean(axis=0) - there.mean(axis=0)).sum() / 2
    by_chance = np.sqrt(there.var(axis=0) * (1 / len(here) + 1 / len(there)) * 2 / np.pi).sum() / 2
    drop = there.max(axis=1).mean() - softmax(new, settled).max(axis=1).mean()
    shift = np.sqrt(max(moved**2 - by_chance**2, 0)) + abs(drop)
    median = (np.log(settled) + np.log(temperature) + WIDTH_PER_SHIFT * shift) / 2
    direction = FROM_SOURCE_SHARES * _log_ratio(here.sum(axis=0), len(here) * there.mean(axis=0))
    return _prior(shift, median, bias / np.exp(median), direction)


def prior_after_settling(proba: np.ndarray, usual_shares: np.ndarray, usual_confidence: float) -> Prior:
    """As `prior_with_source`, for the logits of ``proba``, which are settled on these rows of the new domain."""
    moved = abs(proba.mean(axis=0) - usual_shares).sum() / 2
    by_chance = np.sqrt(proba.var(axis=0) / len(proba) * 2 / np.pi).sum() / 2
    shift = np.sqrt(max(moved**2 - by_chance**2, 0)) + abs(usual_confidence - proba.max(axis=1).mean())
    direction = FROM_SOURCE_SHARES * _log_ratio(proba.sum(axis=0), len(proba) * usual_shares)
    prior = _prior(shift, WIDTH_PER_SHIFT * shift / 2, np.zeros(proba.shape[1]), direction)
    return for_rare_events(prior, usual_shares, log_temperature=0.0)


def for_rare_events(prior: Prior, shares: np.ndarray, log_temperature: float) -> Prior:
    """The prior about ``log_temperature``, narrowed if one class has nearly all of these ``shares``.

    A change of T moves a log-odds in proportion to its size. So what is a small step at even odds doubles a risk of
    1%. Narrowed, the prior moves the mean log-odds no further than it does where that class has `DOMINANT_SHARE`.
    """
    if not is_imbalanced(shares):
        return prior
    scale = logit(DOMINANT_SHARE) / logit(min(shares.max() / shares.sum(), 1 - MIXINGS[0]))
    median = log_temperature + scale * (prior.log_temperature - log_temperature)
    offsets = prior.offsets * np.exp(prior.log_temperature - median)
    return Prior(median, scale * prior.temperature_width, offsets, prior.offset_width, scale * prior.direction)


def _prior(shift: float, log_temperature: float, offsets: np.ndarray, direction: np.ndarray) -> Prior:
    width = BASE_WIDTH + WIDTH_PER_SHIFT * shift
    return Prior(log_temperature, width, offsets, width, direction)


def _log_ratio(predicted: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.log((predicted + PSEUDO_COUNT) / (expected + PSEUDO_COUNT))


def fit(sample: Sample, prior: Prior, with_offsets: bool) -> Fit:
    """The offsets at the posterior's mode, and the posterior medians of T and the mixing given those."""
    if not with_offsets:
        return _medians(sample, prior, np.zeros_like(prior.offsets))
    # Without offsets, much mixing may stand in for them. Kept, it would leave them nothing to explain.
    first = _medians(sample, prior, prior.offsets)._replace(mixing=MIXINGS[0])
    offsets = posterior_mode(sample, prior, first).offsets
    return _medians(sample, prior, offsets - offsets.mean())


def posterior_mode(sample: Sample, prior: Prior, first: Fit) -> Fit:
    """The offsets and the T at the posterior's peak. The search begins at ``first``'s T, and keeps its mixing.

    It runs in units of the prior's widths. An offset's penalty grows as a normal prior's does near its centre, but
    only linearly far from it, so that a large change of class shares is not held back.
    """
    centred, labels, counts = sample
    rows = np.arange(len(labels))
    uniform = 1 / (centred > MASKED).sum(axis=1)

    def unpack(steps: np.ndarray) -> Fit:
        temperature = np.exp(prior.log_temperature + prior.temperature_width * steps[0])
        offsets = prior.offsets + prior.direction * steps[1] + prior.offset_width * steps[2:]
        return Fit(float(temperature), first.mixing, offsets)

    def loss_and_gradient(steps: np.ndarray) -> tuple[float, np.ndarray]:
        temperature, mixing, offsets = unpack(steps)
        error = softmax(centred / temperature + offsets)
        unmixed = (1 - mixing) * error[rows, labels]
        likelihood = unmixed + mixing * uniform
        error[rows, labels] -= 1
        pull = counts * unmixed / likelihood  # A row that only the mixing explains pulls at nothing.
        of_offsets = pull @ error
        of_log_t = -pull @ np.einsum("ik,ik->i", error, centred) / temperature
        penalty, slope = _temperature_penalty(steps[0])
        sizes = np.hypot(1, steps[1:])
        gradient = np.append(
            [prior.temperature_width * of_log_t, prior.direction @ of_offsets], prior.offset_width * of_offsets
        )
        loss = penalty + (sizes - 1).sum() - counts @ np.log(likelihood)
        return loss, gradient + np.append(slope, steps[1:] / sizes)

    steps = np.zeros(centred.shape[1] + 2)
    limits = np.tile([-np.inf, np.inf], (centred.shape[1] + 2, 1))
    if prior.temperature_width:
        steps[0] = (np.log(first.temperature) - prior.log_temperature) / prior.temperature_width
        limits[0] = (np.log(BOUNDS) - prior.log_temperature) / prior.temperature_width
    return unpack(minimize(loss_and_gradient, steps, jac=True, bounds=limits, options={"gtol": 1e-3}).x)


def _medians(sample: Sample, prior: Prior, offsets: np.ndarray) -> Fit:
    """The posterior median of the mixing, and that of T given this mixing."""
    grid = FIRST_GRID
    while True:
        log_density = _log_likelihood(sample, np.exp(prior.log_temperature + grid), offsets)
        log_density += np.log(list(MIXING_PRIOR.values()))[:, None]
        log_density -= _temperature_penalty(grid / prior.temperature_width)[0]
        mass = np.exp(log_density - log_density.max()) * np.gradient(grid)
        likely = np.flatnonzero(mass.sum(axis=0) > 1e-4 * mass.sum())
        if likely[-1] - likely[0] > FINER_POINTS / 3 or grid[-1] - grid[0] < 1e-3:
            break
        # Many labels make the posterior narrower than the grid can show.
        grid = np.linspace(grid[max(likely[0] - 1, 0)], grid[min(likely[-1] + 1, len(grid) - 1)], FINER_POINTS)
    chosen = np.searchsorted(np.cumsum(mass.sum(axis=1)), mass.sum() / 2)
    below = np.cumsum(mass[chosen]) - mass[chosen] / 2
    median = prior.log_temperature + np.interp(mass[chosen].sum() / 2, below, grid)
    return Fit(float(np.exp(median)), float(MIXINGS[chosen]), offsets)


def _temperature_penalty(steps: Any) -> tuple[Any, Any]:
    """Minus the log prior density of log T, so many widths from its median, and its slope."""
    freedom = np.where(steps < 0, SHARPENING, SOFTENING)
    return (freedom + 1) / 2 * np.log1p(steps**2 / freedom), (freedom + 1) * steps / (freedom + steps**2)


def _log_likelihood(sample: Sample, temperatures: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each mixing and each temperature."""
    centred, labels, counts = sample
    by_class = centred.T.copy()  # A sum over a few classes then adds long contiguous rows.
    true = by_class[labels, np.arange(len(labels))]
    uniform = 1 / (by_class > MASKED).sum(axis=0)
    totals = np.array([np.exp(offsets) @ np.exp(by_class / temperature) for temperature in temperatures])
    of_label = np.exp(true / temperatures[:, None] + offsets[labels]) / totals
    return np.array([np.log((1 - mixing) * of_label + mixing * uniform) @ counts for mixing in MIXINGS])
