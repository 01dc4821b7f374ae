"""Verdicts from intervals, in the same words throughout the book, and the claims that they are passed on."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.stats import Estimate

HOLDS, IN_PART, UNDECIDED, FAILS, NOT_RERUN = "holds", "holds in part", "undecided", "does not hold", "not rerun"


def below_zero(change: Estimate) -> str:
    """On the claim that a quantity is below zero. Without an interval, it is undecided."""
    return HOLDS if change.high < 0 else FAILS if change.low >= 0 else UNDECIDED


def above_zero(change: Estimate) -> str:
    return HOLDS if change.low > 0 else FAILS if change.high <= 0 else UNDECIDED


def not_below_zero(change: Estimate) -> str:
    """On the claim that there is no clear loss."""
    return FAILS if change.high < 0 else HOLDS


def combined(parts: Sequence[str]) -> str:
    """On a claim of several parts, from the verdict on each."""
    if HOLDS in parts:
        return HOLDS if set(parts) == {HOLDS} else IN_PART
    return FAILS if FAILS in parts else UNDECIDED


class Claim(NamedTuple):
    """A row of the scorecard. ``chapter`` is the page with the evidence, and ``paper`` the paper's own figure."""

    text: str
    chapter: str
    paper: str = "in words"
    ours: str = "–"
    verdict: str = NOT_RERUN

    def judged(self, parts: Mapping[str, Estimate], rule: Callable[[Estimate], str], spec: str = "+.1f") -> "Claim":
        """With a verdict from that of ``rule`` on each part. One with the worst verdict stands for all."""
        if not parts:
            return self
        verdicts = [rule(estimate) for estimate in parts.values()]
        worst = min(verdicts, key=[FAILS, UNDECIDED, HOLDS].index)
        means = {name: estimate.mean for name, estimate in parts.items() if rule(estimate) == worst}
        weakest = (max if rule is below_zero else min)(means, key=means.__getitem__)
        ours = f"{parts[weakest]:{spec}}"
        if len(parts) > 1:
            ours = f"{verdicts.count(HOLDS)} of {len(parts)} hold. Weakest, {weakest}: {ours}"
        return self._replace(ours=ours, verdict=combined(verdicts))


def span(values: ArrayLike, spec: str = "+.1f") -> str:
    """One number, or the range of several."""
    return " to ".join(dict.fromkeys(f"{end:{spec}}" for end in (np.min(values), np.max(values))))
