"""Verdicts from intervals, in the same words throughout the book, and the claims that they are passed on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.stats import Estimate

HOLDS, IN_PART, UNDECIDED, FAILS, NOT_RERUN = "holds", "holds in part", "undecided", "does not hold", "not rerun"
ADDITIONS = "Our additions, which the count leaves out"
UNKNOWN = Estimate(0, -np.inf, np.inf, 0)


def below_zero(change: Estimate) -> str:
    """On the claim that a quantity is below zero. Without an interval, it is undecided."""
    return HOLDS if change.high < 0 else FAILS if change.low >= 0 else UNDECIDED


def above_zero(change: Estimate) -> str:
    return HOLDS if change.low > 0 else FAILS if change.high <= 0 else UNDECIDED


def not_below_zero(change: Estimate) -> str:
    """On the claim that there is no clear loss."""
    return FAILS if change.high < 0 else HOLDS


def not_above_zero(change: Estimate) -> str:
    """On the claim that there is no clear gain."""
    return FAILS if change.low > 0 else HOLDS


def clearly(changes: Mapping[str, Estimate], sign: int) -> list[str]:
    """The names of the changes whose whole interval has the given sign."""
    rule = above_zero if sign > 0 else below_zero
    return [name for name, change in changes.items() if rule(change) == HOLDS]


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

    def judged(
        self,
        parts: Mapping[str, Estimate],
        rule: Callable[[Estimate], str],
        spec: str = "+.1f",
        unclear: Collection[str] = (),
    ) -> "Claim":
        """With a verdict from that of ``rule`` on each part. One with the worst verdict stands for all.

        The parts in ``unclear`` have failed a stricter test, and count as if their intervals included zero.
        """
        if not parts:
            return self
        verdicts = [rule(UNKNOWN if name in unclear else estimate) for name, estimate in parts.items()]
        worst = min(verdicts, key=[FAILS, UNDECIDED, HOLDS].index)
        means = {name: parts[name].mean for name, verdict in zip(parts, verdicts, strict=True) if verdict == worst}
        weakest = (max if rule in (below_zero, not_above_zero) else min)(means, key=means.__getitem__)
        ours = f"{parts[weakest]:{spec}}"
        if len(parts) > 1:
            ours = f"{verdicts.count(HOLDS)} of {len(parts)} hold. Weakest, {weakest}: {ours}"
        return self._replace(ours=ours, verdict=combined(verdicts))


def span(values: ArrayLike, spec: str = "+.1f") -> str:
    """One number, or the range of several."""
    return " to ".join(dict.fromkeys(f"{end:{spec}}" for end in (np.min(values), np.max(values))))
