"""The book's answers on the two studies, in words that follow from their intervals."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ocdlib.book import show
from ocdlib.evaluation import evaluate
from ocdlib.evaluation.verdicts import FAILS, HOLDS, IN_PART, UNDECIDED
from ocdlib.methods import METHODS
from ocdlib.records.run import Run
from ocdlib.stats import Estimate
from ocdlib.study.cts import contests
from ocdlib.study.papers import THESIS_SELECTION

__all__ = ["agreement", "on_cts", "on_thesis", "side"]

OUTCOMES = {
    "better": "beat TS",
    "worse": "did worse than TS",
    "same": "did the same as TS",
    "unclear": "did not clearly differ from TS",
}
CONTROL = {
    "better": "did not do as well",
    "worse": "did better still",
    "same": "did as well",
    "unclear": "may do as well",
}
REPLIES = {HOLDS: "Yes", IN_PART: "In part", UNDECIDED: "We cannot tell", FAILS: "No"}


def on_cts(runs: Sequence[Run], n_bins: int = 10, weights: Mapping[str, float] | None = None) -> list[str]:
    """Say whether CTS works on some runs, with intervals and the worst domain.

    Parameters
    ----------
    runs : list of Run
        The runs of one benchmark.
    n_bins : int, default=10
        The bins of the ECE.
    weights : dict, default=None
        ``style_weight`` and ``content_weight``, if they are not the book's.

    Returns
    -------
    list of str
        Three paragraphs for `ocdlib.book.show.say`: on the printed loss, the reversed one, and the control.
    """
    readings = {name: METHODS[name].with_parameters(**weights or {}) for name in ["cts_printed", "cts"]}
    pairs = {name: (method, "ts") for name, method in readings.items()} | {"control": (readings["cts"], "ts_softened")}
    printed, reversed_, control = contests(runs, pairs, n_bins)["These domains"]
    scores = evaluate(runs, {name: name for name in ["none", "ts", "ts_softened"]} | readings, n_bins)
    by_target = scores.pivot_table("ece", "target", "method")
    ece = by_target.mean()
    return [
        f"**As printed, CTS {OUTCOMES[side(printed)]}.** Its calibration error was {ece['cts_printed']:.1%}, against "
        f"{ece['ts']:.1%} for plain temperature scaling (TS) and {ece['none']:.1%} without calibration. "
        "Before rounding, that is "
        f"{_amount(printed, ' than TS')}. {_worst_domain(by_target['cts_printed'] - by_target['ts'])}",
        f"**With one detail of its loss reversed, it {OUTCOMES[side(reversed_)]}**, with {ece['cts']:.1%}. That is "
        f"{_amount(reversed_, ' than TS')}. {_worst_domain(by_target['cts'] - by_target['ts'])}",
        f"**Simply raising the temperature of TS by a third {CONTROL[side(control)]}**, with {ece['ts_softened']:.1%}. "
        f"The reversed loss had {_amount(control)}. We chose both the reversal and this rise after seeing other "
        "models' scores in the same domains, so both may look too good.",
    ]


def on_thesis(effects: pd.Series | None = None) -> list[str]:
    """Give the verdict on each of the thesis's three claims, with intervals.

    Parameters
    ----------
    effects : Series of Estimate, default=None
        As for `ocdlib.study.thesis.main_claims`. By default, those of the book's records.

    Returns
    -------
    list of str
        Three paragraphs for `ocdlib.book.show.say`.
    """
    from ocdlib.study.thesis.findings import book_effects, main_claims  # Slow to load, and no use to a page on CTS.

    effects = book_effects() if effects is None else effects
    replies = {name: REPLIES[claim.verdict] for name, claim in main_claims(effects).items()}
    cause = ""
    if effects["control"].low > effects["frozen"].high:
        cause = "The gain that the thesis reports comes from refitting the model, which its code also does. "
    correlation, theirs = effects["correlation"], THESIS_SELECTION["error"]
    return [
        f"**Does calibration raise accuracy? {replies['calibration']}.** Calibration alone changed it by "
        f"{_change(effects['frozen'], '95% interval: ')}. {cause}Refitting alone changed it by "
        f"{_change(effects['control'])}.",
        f"**Do more training domains raise it? {replies['domains']}.** Twice the domains, with no more rows in all, "
        f"changed it by {_change(effects['domains'])}.",
        f"**Does a low calibration error mark the accurate model? {replies['selection']}.** Its correlation with "
        f"accuracy was {correlation.mean:+.2f} ({correlation.low:+.2f} to {correlation.high:+.2f}), where the thesis "
        f"has {theirs.min():+.2f} to {theirs.max():+.2f}. Picking a model by it "
        f"{_contest(effects['random'])} than picking one at random. It {_contest(effects['validation'])} than picking "
        "by validation accuracy.",
    ]


def agreement(scores: pd.DataFrame, method: str) -> str:
    """Say how many seeds put a method on the same side of TS as its mean ECE does.

    Parameters
    ----------
    scores : DataFrame
        From `ocdlib.evaluate`, with ``"ts"`` among its methods.
    method : str
        The id of another of them.

    Returns
    -------
    str
        One sentence.

    Examples
    --------
    >>> import ocdlib
    >>> agreement(evaluate(ocdlib.load_runs("pacs", seeds=[0, 1, 2]), ["ts", "cts"]), "cts")
    'It was better than TS in all 3 repeats of the training.'
    """
    by_seed = scores.pivot_table("ece", "seed", "method")
    gaps = by_seed[method] - by_seed["ts"]
    if len(gaps) == 1:
        return "That rests on one training for each domain."
    side, agreeing = ("better", (gaps < 0).sum()) if gaps.mean() < 0 else ("worse", (gaps > 0).sum())
    count = "all" if agreeing == len(gaps) else f"only {agreeing} of"
    return f"It was {side} than TS in {count} {len(gaps)} repeats of the training."


def side(difference: Estimate) -> str:
    """Say which way a difference in error goes.

    Parameters
    ----------
    difference : Estimate
        One method's error minus another's, as a fraction.

    Returns
    -------
    {"better", "worse", "same", "unclear"}
        How the first method does. "same" means that the difference prints as 0.0 points, with an interval within 0.1.

    Examples
    --------
    >>> [side(Estimate(mean, mean - half, mean + half, 4)) for mean, half in [(0, 0), (0, 0.01), (0.02, 0.01)]]
    ['same', 'unclear', 'worse']
    """
    if round(difference.mean, 3) == 0 and max(-difference.low, difference.high) < 0.001:
        return "same"
    if difference.high < 0:
        return "better"
    return "worse" if difference.low > 0 else "unclear"


def _amount(difference: Estimate, than: str = "") -> str:
    """Such as "3.3 points less (95% interval: 2.4 to 4.3)"."""
    word = "more" if difference.mean >= 0 else "less"
    size = difference if difference.mean >= 0 else difference.scaled(-1)
    ends = f"{show.points(size.low)} to {show.points(size.high)}"
    return f"{show.points(size.mean)} points {word}{than} (95% interval: {ends})"


def _change(change: Estimate, label: str = "") -> str:
    mean, low, high = (f"{100 * value:+.1f}" for value in (change.mean, change.low, change.high))
    return f"{mean} points ({label}{low} to {high})"


def _contest(gain: Estimate) -> str:
    if gain.low > 0:
        return "was better"
    return "was worse" if gain.high < 0 else "was not clearly better"


def _worst_domain(added: pd.Series) -> str:
    """From the error that a method adds to that of TS in each domain."""
    if round(added.max(), 3) <= 0:
        return "In no domain was it worse than TS."
    opening = "But in" if added.mean() < 0 else "In"
    name = show.plain(added.idxmax())
    return f"{opening} its worst domain, *{name}*, it had {show.points(added.max())} points more than TS."
