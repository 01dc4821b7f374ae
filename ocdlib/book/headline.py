"""The book's answer to "Does CTS work?", in words that follow the verdicts and how far the seeds agree."""

from collections.abc import Sequence

import pandas as pd

from ocdlib.book import show
from ocdlib.evaluation import evaluate
from ocdlib.evaluation.verdicts import FAILS, HOLDS, UNDECIDED
from ocdlib.records.run import Run
from ocdlib.study.cts import contests

__all__ = ["agreement", "on_cts"]

OUTCOMES = {HOLDS: "worked for us", FAILS: "did not work for us", UNDECIDED: "neither clearly helped nor clearly hurt"}
CONTROL = {HOLDS: "which is worse", FAILS: "which is better still", UNDECIDED: "and we cannot tell which is better"}


def on_cts(runs: Sequence[Run], n_bins: int = 10) -> list[str]:
    """Two paragraphs for `show.say` about some runs of one benchmark: on the printed loss, and on the reversed one."""
    pairs = {"printed": ("cts_printed", "ts"), "reversed": ("cts", "ts"), "control": ("cts", "ts_softened")}
    verdicts = contests(runs, pairs, n_bins)["Verdict"]
    scores = evaluate(runs, ["none", "ts", "cts_printed", "cts", "ts_softened"], n_bins)
    by_target = scores.pivot_table("ece", "target", "method")
    ece, added = by_target.mean(), by_target["cts"] - by_target["ts"]
    harm = f" But in the domain *{show.plain(added.idxmax())}* it was {show.points(added.max())} points worse."
    return [
        f"**As printed, CTS {OUTCOMES[verdicts['printed']]}.** Without calibration the error was {ece['none']:.1%} "
        f"(lower is better). Plain temperature scaling (TS) had {ece['ts']:.1%}, and CTS {ece['cts_printed']:.1%}. "
        f"{agreement(scores, 'cts_printed')}",
        f"**With one detail of its loss reversed, it {OUTCOMES[verdicts['reversed']]}**, with {ece['cts']:.1%}. "
        f"{agreement(scores, 'cts')}{harm if added.max() > 0 else ''} Simply raising the temperature of TS by a "
        f"third gave {ece['ts_softened']:.1%}, {CONTROL[verdicts['control']]}. We chose both of these changes after "
        "seeing other models' scores in the same domains.",
    ]


def agreement(scores: pd.DataFrame, method: str) -> str:
    """A sentence on how many seeds put a method on the same side of TS as its mean ECE does, from `evaluate`'s frame.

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
