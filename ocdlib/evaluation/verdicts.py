"""Verdicts from intervals, in the same words throughout the book, and the claims that they are passed on.

A claim holds if its whole interval agrees with it, and does not hold if none of the interval does. Otherwise, and
without an interval, it is undecided. So "there is no difference" needs a margin: see `within`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ocdlib.stats import Estimate

__all__ = [
    "FAILS",
    "HOLDS",
    "IN_PART",
    "NOT_RERUN",
    "UNDECIDED",
    "Claim",
    "above_zero",
    "at_least",
    "at_most",
    "below_zero",
    "combined",
    "within",
]

HOLDS = "holds"
IN_PART = "holds in part"
UNDECIDED = "undecided"
FAILS = "does not hold"
NOT_RERUN = "not rerun"


@dataclass(frozen=True)
class Rule:
    """The claim that a quantity lies between ``low`` and ``high``. Call it with an estimate for the verdict."""

    low: float = -np.inf
    high: float = np.inf

    def __call__(self, estimate: Estimate) -> str:
        if self.low <= estimate.low and estimate.high <= self.high:
            return HOLDS
        return FAILS if estimate.high < self.low or self.high < estimate.low else UNDECIDED

    def slack(self, estimate: Estimate) -> float:
        """How far inside the claim the estimate's mean lies. Outside, it is negative."""
        return min(estimate.mean - self.low, self.high - estimate.mean)


def at_least(bound: float) -> Rule:
    """The rule for "it is ``bound`` or more".

    Parameters
    ----------
    bound : float
    """
    return Rule(low=bound)


def at_most(bound: float) -> Rule:
    """The rule for "it is ``bound`` or less".

    Parameters
    ----------
    bound : float
    """
    return Rule(high=bound)


def within(margin: float) -> Rule:
    """The rule for "it makes no difference", meaning none larger than ``margin``.

    Parameters
    ----------
    margin : float

    Examples
    --------
    >>> [within(1)(Estimate(0, -half, half, 5)) for half in (0.5, 3)], within(1)(Estimate(3, 2, 4, 5))
    (['holds', 'undecided'], 'does not hold')
    """
    return Rule(-margin, margin)


below_zero = at_most(-float(np.finfo(float).tiny))
above_zero = at_least(float(np.finfo(float).tiny))


def combined(parts: Sequence[str], every: bool = False) -> str:
    """The verdict on a claim of several parts.

    Parameters
    ----------
    parts : sequence of str
        The verdict on each part.
    every : bool, default=False
        Whether one part that fails refutes the claim.

    Examples
    --------
    >>> combined([HOLDS, FAILS]), combined([HOLDS, FAILS], every=True), combined([HOLDS, UNDECIDED], every=True)
    ('holds in part', 'does not hold', 'undecided')
    """
    if set(parts) == {HOLDS}:
        return HOLDS
    if not every and (HOLDS in parts or IN_PART in parts):
        return IN_PART
    return FAILS if FAILS in parts else UNDECIDED


class Claim(NamedTuple):
    """A row of the scorecard.

    Parameters
    ----------
    text : str
        The claim.
    chapter : str
        The page with the evidence.
    paper : str, default="no number"
        The paper's own figure.
    ours : str, default="–"
        Our figure.
    verdict : str, default="not rerun"
    """

    text: str
    chapter: str
    paper: str = "no number"
    ours: str = "–"
    verdict: str = NOT_RERUN
    estimate: Estimate | None = None  # What ``ours`` shows, unscaled and unrounded.

    def judged(
        self,
        parts: Mapping[str, Estimate],
        rule: Rule,
        spec: str = "+.1f",
        unclear: Collection[str] = (),
        *,
        every: bool = False,
        scale: float = 1,
    ) -> "Claim":
        """The claim with its verdict, which is `combined` from that of ``rule`` on each part.

        Parameters
        ----------
        parts : dict of str to Estimate
        rule : Rule
            From `at_least`, `at_most` or `within`.
        spec : str, default="+.1f"
            The format in which ``ours`` shows the weakest part.
        unclear : collection of str, default=()
            The parts that failed a stricter test, such as one that allows for many comparisons. They are undecided.
        every : bool, default=False
            As in `combined`.
        scale : float, default=1
            What the weakest part is multiplied by, to be shown.
        """
        if not parts:
            return self
        verdicts = {name: UNDECIDED if name in unclear else rule(estimate) for name, estimate in parts.items()}
        worst_first = [FAILS, UNDECIDED, HOLDS]
        weakest = min(parts, key=lambda name: (worst_first.index(verdicts[name]), rule.slack(parts[name])))
        ours = f"{parts[weakest].scaled(scale):{spec}}"
        if len(parts) > 1:
            n_holding = list(verdicts.values()).count(HOLDS)
            ours = f"Holds for {n_holding} of {len(parts)}. The weakest case is {weakest}: {ours}"
        return self._replace(ours=ours, verdict=combined(list(verdicts.values()), every), estimate=parts[weakest])
