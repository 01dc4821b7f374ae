"""The book's answer to "Does CTS work?", in words that follow the verdicts and how far the seeds agree."""

from collections.abc import Sequence

import pandas as pd

from ocdlib.book import show
from ocdlib.evaluation import evaluate
from ocdlib.evaluation.verdicts import FAILS, HOLDS, UNDECIDED
from ocdlib.records.run import Run
from ocdlib.stats import Estimate
from ocdlib.study.cts import contests

__all__ = ["agreement", "on_cts", "side"]

OUTCOMES = {HOLDS: "worked for us", FAILS: "did not work for us", UNDECIDED: "neither clearly helped nor clearly hurt"}
CONTROL = {HOLDS: "which is worse", FAILS: "which is better", UNDECIDED: "and we cannot tell which is better"}


def on_cts(runs: Sequence[Run], n_bins: int = 10) -> list[str]:
    """Say whether CTS works on some runs.

    Parameters
    ----------
    runs : list of Run
        The runs of one benchmark.
    n_bins : int, default=10
        The bins of the ECE.

    Returns
    -------
    list of str
        Two paragraphs for `ocdlib.book.show.say`: on the printed loss, and on the reversed one.
    """
    pairs = {"printed": ("cts_printed", "ts"), "reversed": ("cts", "ts"), "control": ("cts", "ts_softened")}
    verdicts = contests(runs, pairs, n_bins)["Verdict"]
    scores = evaluate(runs, ["none", "ts", "cts_printed", "cts", "ts_softened"], n_bins)
    by_target = scores.pivot_table("ece", "target", "method")
    ece, added = by_target.mean(), by_target["cts"] - by_target["ts"]
    harm = ""
    if round(added.max(), 3) > 0:
        opening = "But in" if added.mean() < 0 else "In"
        harm = f" {opening} the domain *{show.plain(added.idxmax())}* it was {show.points(added.max())} points worse."
    return [
        f"**As printed, CTS {OUTCOMES[verdicts['printed']]}.** Without calibration the error was {ece['none']:.1%} "
        f"(lower is better). Plain temperature scaling (TS) had {ece['ts']:.1%}, and CTS {ece['cts_printed']:.1%}. "
        f"{agreement(scores, 'cts_printed')}",
        f"**With one detail of its loss reversed, it {OUTCOMES[verdicts['reversed']]}**, with {ece['cts']:.1%}. "
        f"{agreement(scores, 'cts')}{harm} Simply raising the temperature of TS by a "
        f"third gave {ece['ts_softened']:.1%}, {CONTROL[verdicts['control']]}. We chose both of these changes after "
        "seeing other models' scores in the same domains.",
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
