"""The book's answer to "Does CTS work?", in words that follow the verdicts and how far the seeds agree."""

from collections.abc import Sequence

import numpy as np

from ocdlib.evaluation import evaluate
from ocdlib.evaluation.verdicts import FAILS, HOLDS, UNDECIDED
from ocdlib.records.run import Run
from ocdlib.study.cts.comparisons import contests

OUTCOMES = {HOLDS: "worked for us", FAILS: "did not work for us", UNDECIDED: "neither clearly helped nor clearly hurt"}
AGAINST_CONTROL = {HOLDS: "did worse", FAILS: "did better still", UNDECIDED: "did about as well"}


def answer(runs: Sequence[Run], n_bins: int = 10) -> list[str]:
    """Two paragraphs of Markdown about some runs of one benchmark: on the printed loss, and on the reversed one."""
    pairs = {"printed": ("cts_printed", "ts"), "reversed": ("cts", "ts"), "control": ("cts", "ts_softened")}
    verdicts = contests(runs, pairs, n_bins)["Verdict"]
    scores = evaluate(runs, ["none", "ts", "cts_printed", "cts", "ts_softened"], n_bins)
    by_target = scores.pivot_table("ece", "target", "method")
    ece, worst = by_target.mean(), (by_target["cts"] - by_target["ts"]).max()
    harm = f" In one domain it added {100 * worst:.1f} points to the error of plain scaling." if worst > 0 else ""
    return [
        f"**As printed, CTS {OUTCOMES[verdicts['printed']]}.** Its calibration error was {ece['cts_printed']:.1%} "
        f"(lower is better). Plain temperature scaling had {ece['ts']:.1%}, and no calibration {ece['none']:.1%}. "
        f"{agreement(runs, *pairs['printed'], n_bins)}",
        f"**With one detail of its loss reversed, it {OUTCOMES[verdicts['reversed']]}**, with {ece['cts']:.1%}. "
        f"{agreement(runs, *pairs['reversed'], n_bins)}{harm} Simply raising the plain temperature by a third "
        f"{AGAINST_CONTROL[verdicts['control']]}, with {ece['ts_softened']:.1%}. We chose both of these changes after "
        "seeing other models' scores in the same domains.",
    ]


def agreement(runs: Sequence[Run], first: str, second: str, n_bins: int = 10) -> str:
    """A sentence on how many seeds put two methods in the same order as their mean ECE does.

    Examples
    --------
    >>> import ocdlib
    >>> agreement(ocdlib.load_runs("pacs", seeds=[0, 1, 2]), "cts", "ts")
    'All 3 repeats of the training agree.'
    """
    by_seed = evaluate(runs, [first, second], n_bins).pivot_table("ece", "seed", "method")
    gaps = by_seed[first] - by_seed[second]
    agreeing = (np.sign(gaps) == np.sign(gaps.mean())).sum()
    if len(gaps) == 1:
        return "That rests on one training for each domain."
    if agreeing == len(gaps):
        return f"All {len(gaps)} repeats of the training agree."
    return f"That order holds in only {agreeing} of the {len(gaps)} repeats of the training."
