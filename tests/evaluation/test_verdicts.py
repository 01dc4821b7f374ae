import numpy as np
import pytest

from ocdlib.evaluation.verdicts import FAILS, HOLDS, UNDECIDED, Claim, above_zero, at_least, at_most, below_zero, within
from ocdlib.stats import Estimate

BELOW, AROUND, ABOVE = Estimate(-2, -3, -1, 5), Estimate(-1, -3, 1, 5), Estimate(2, 1, 3, 5)
ZERO, ALONE = Estimate(0, 0, 0, 5), Estimate(-2, np.nan, np.nan, 1)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (below_zero, [HOLDS, UNDECIDED, FAILS, FAILS, UNDECIDED]),
        (above_zero, [FAILS, UNDECIDED, HOLDS, FAILS, UNDECIDED]),
        (at_least(-0.5), [FAILS, UNDECIDED, HOLDS, HOLDS, UNDECIDED]),
        (at_most(1), [HOLDS, HOLDS, UNDECIDED, HOLDS, UNDECIDED]),
        (within(0.5), [FAILS, UNDECIDED, FAILS, HOLDS, UNDECIDED]),
    ],
)
def test_a_verdict_follows_the_interval(rule, expected):
    assert [rule(change) for change in (BELOW, AROUND, ABOVE, ZERO, ALONE)] == expected


@pytest.mark.parametrize(
    ("parts", "ours", "verdict", "of_every"),
    [
        ({}, "–", "not rerun", "not rerun"),
        ({"a": BELOW}, "-2.0 [-3.0, -1.0]", HOLDS, HOLDS),
        ({"a": BELOW, "b": BELOW}, "Holds for 2 of 2. The weakest case is a: -2.0 [-3.0, -1.0]", HOLDS, HOLDS),
        (
            {"a": BELOW, "b": ABOVE},
            "Holds for 1 of 2. The weakest case is b: +2.0 [+1.0, +3.0]",
            "holds in part",
            FAILS,
        ),
        (
            {"a": BELOW, "b": AROUND},
            "Holds for 1 of 2. The weakest case is b: -1.0 [-3.0, +1.0]",
            "holds in part",
            UNDECIDED,
        ),
        ({"a": AROUND, "b": ALONE}, "Holds for 0 of 2. The weakest case is a: -1.0 [-3.0, +1.0]", UNDECIDED, UNDECIDED),
        (
            {"a": Estimate(3, -1, 7, 5), "b": ABOVE},
            "Holds for 0 of 2. The weakest case is b: +2.0 [+1.0, +3.0]",
            FAILS,
            FAILS,
        ),
    ],
)
def test_a_claim_shows_its_weakest_part(parts, ours, verdict, of_every):
    claim = Claim("", "").judged(parts, below_zero)
    assert (claim.ours, claim.verdict) == (ours, verdict)
    assert Claim("", "").judged(parts, below_zero, every=True).verdict == of_every


def test_the_weakest_part_is_furthest_from_the_claim_and_is_scaled():
    assert (
        "weakest case is b: -10 [-30, +10]"
        in Claim("", "").judged({"a": ABOVE, "b": AROUND}, above_zero, "+.0f", scale=10).ours
    )


def test_a_part_that_failed_a_stricter_test_decides_nothing():
    assert Claim("", "").judged({"a": ABOVE, "b": ABOVE}, above_zero, unclear=["b"]).verdict == "holds in part"
