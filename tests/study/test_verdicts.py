import numpy as np
import pytest

from ocdlib.stats import Estimate
from ocdlib.study.verdicts import Claim, above_zero, below_zero, clearly, not_above_zero, not_below_zero, span

BELOW, AROUND, ABOVE = Estimate(-2, -3, -1, 5), Estimate(-1, -3, 1, 5), Estimate(2, 1, 3, 5)
ZERO, ALONE = Estimate(0, 0, 0, 5), Estimate(-2, np.nan, np.nan, 1)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (below_zero, ["holds", "undecided", "does not hold", "does not hold", "undecided"]),
        (above_zero, ["does not hold", "undecided", "holds", "does not hold", "undecided"]),
        (not_below_zero, ["does not hold", "holds", "holds", "holds", "holds"]),
        (not_above_zero, ["holds", "holds", "does not hold", "holds", "holds"]),
    ],
)
def test_a_verdict_follows_the_interval(rule, expected):
    assert [rule(change) for change in (BELOW, AROUND, ABOVE, ZERO, ALONE)] == expected


@pytest.mark.parametrize(
    ("parts", "ours", "verdict"),
    [
        ({}, "–", "not rerun"),
        ({"a": BELOW}, "-2.0 [-3.0, -1.0]", "holds"),
        ({"a": BELOW, "b": BELOW}, "2 of 2 hold. Weakest, a: -2.0 [-3.0, -1.0]", "holds"),
        ({"a": BELOW, "b": ABOVE}, "1 of 2 hold. Weakest, b: +2.0 [+1.0, +3.0]", "holds in part"),
        ({"a": AROUND, "b": ABOVE}, "0 of 2 hold. Weakest, b: +2.0 [+1.0, +3.0]", "does not hold"),
        ({"a": AROUND, "b": ALONE}, "0 of 2 hold. Weakest, a: -1.0 [-3.0, +1.0]", "undecided"),
        ({"a": Estimate(3, -1, 7, 5), "b": ABOVE}, "0 of 2 hold. Weakest, b: +2.0 [+1.0, +3.0]", "does not hold"),
    ],
)
def test_a_claim_shows_its_weakest_part(parts, ours, verdict):
    claim = Claim("", "").judged(parts, below_zero)
    assert (claim.ours, claim.verdict) == (ours, verdict)


def test_the_weakest_gain_is_the_smallest():
    assert "Weakest, b" in Claim("", "").judged({"a": ABOVE, "b": AROUND}, above_zero).ours


def test_a_part_that_failed_a_stricter_test_decides_nothing():
    assert Claim("", "").judged({"a": ABOVE, "b": ABOVE}, above_zero, unclear=["b"]).verdict == "holds in part"
    assert Claim("", "").judged({"a": BELOW}, not_below_zero, unclear=["a"]).verdict == "holds"


def test_clear_changes_are_named_by_their_sign():
    changes = {"a": BELOW, "b": AROUND, "c": ABOVE, "d": ALONE}
    assert (clearly(changes, -1), clearly(changes, 1)) == (["a"], ["c"])


def test_a_span_is_one_number_or_a_range():
    assert [span(values) for values in (1, [1, 1.01], [2, -1, 0])] == ["+1.0", "+1.0", "-1.0 to +2.0"]
