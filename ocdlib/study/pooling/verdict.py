"""Judge the pool: by the rule of the blind test, and against the aims that were set for it.

The rule was fixed with the pool's weights, before any confirmation benchmark was scored. The pool is the default if,
over those benchmarks and the three steps, its Brier score is lower than that of the methods recommended until then, and
its ECE is no higher.
"""

from collections.abc import Sequence

import pandas as pd

from ocdlib.ranking.cases import suites
from ocdlib.ranking.scores import recorded
from ocdlib.records.benchmarks import BENCHMARKS, CONFIRMATION
from ocdlib.stats import mean_interval
from ocdlib.study.pooling.experiment import held_out_scores

#: For each id of the pool, that of the method which it has to beat.
INCUMBENTS = {"pool": "auto", "pool_unlabelled": "auto_unlabelled", "pool_few_labels": "few_labels_logits"}
STEPS = list(INCUMBENTS)
#: For each aim, whether more is better, and its limit at each step.
AIMS: dict[str, tuple[bool, Sequence[float | None]]] = {
    "Gain, in percent of the oracle's": (True, [1, 2, 3]),
    "Way from TS's ECE to the oracle's": (True, [0.3, 0.5, 0.75]),
    "Gain on the worst benchmark": (True, [-0.03] * 3),
    "Targets that lose over 2 points of accuracy": (False, [0.03] * 3),
    "The same, with other class shares": (False, [0.08, 0.08, None]),
    "Gain at home": (True, [0, 0, None]),
    "Gain on exact risk models": (True, [-0.01, -0.01, None]),
    "Targets that the 90% interval covers": (True, [None, 0.85, None]),
}
LOST_ACCURACY = 0.02


def is_default(brier: pd.DataFrame, ece: pd.DataFrame) -> bool:
    """Whether the pool passes the blind test.

    Parameters
    ----------
    brier, ece : DataFrame
        From `by_benchmark`.
    """
    relative = brier.div(brier["ts"], axis=0)
    new, old = list(INCUMBENTS), list(INCUMBENTS.values())
    is_better = relative[new].to_numpy().mean() < relative[old].to_numpy().mean()
    return bool(is_better and ece[new].to_numpy().mean() <= ece[old].to_numpy().mean())


def blind_scores() -> pd.DataFrame:
    """`held_out_scores` of the confirmation benchmarks, but with all their targets as the leaderboard scored them."""
    names = [name for name, each in BENCHMARKS.items() if each.role == CONFIRMATION]
    parts = [held_out_scores(names).query("kind != 'target'")]
    for suite in suites(names):
        for method in ["none", "ts", "oracle", *INCUMBENTS, *INCUMBENTS.values(), "few_labels"]:
            if (record := recorded(suite, method)) is None:
                raise ValueError(f"{method!r} has no record on your copy of {suite.benchmark}, so it is no blind test.")
            rows = pd.DataFrame(record.arrays["scores"])
            rows["ece"] = rows["positive_class_ece"].fillna(rows["ece"])
            rows["covered"] = rows["accuracy"].between(rows["estimate_low"], rows["estimate_high"])
            means = rows.groupby(["profile", "target"])[["brier", "ece", "accuracy", "covered"]].mean().astype(float)
            parts.append(means.assign(benchmark=suite.benchmark, trial=range(len(means)), kind="target", method=method))
    return pd.concat(parts, ignore_index=True)


def by_benchmark(scores: pd.DataFrame, metric: str = "brier", kind: str = "target") -> pd.DataFrame:
    """The mean score of each method (the columns) on each benchmark.

    Parameters
    ----------
    scores : DataFrame
        From `fit_weights`, `held_out_scores` or `blind_scores`.
    metric : {"brier", "ece", "accuracy", "covered"}, default="brier"
    kind : str, default="target"
        One of `KINDS`.
    """
    return scores[scores["kind"] == kind].pivot_table(metric, "benchmark", "method")


def gains(scores: pd.DataFrame, kind: str = "target") -> pd.Series:
    """Each method's gain over TS, as an `Estimate` over the benchmarks.

    Parameters
    ----------
    scores, kind
        As in `by_benchmark`.
    """
    return pd.Series({name: mean_interval(column.dropna()) for name, column in _gains(scores, kind).items()})


def aims(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each of the `AIMS` and steps, with its ``value``, its ``limit``, and whether it is ``met``.

    Parameters
    ----------
    scores : DataFrame
        As in `by_benchmark`.
    """
    gain, ece = _gains(scores, "target"), by_benchmark(scores, "ece").mean()
    values = [
        gain.mean() / gain["oracle"].mean(),
        (ece["ts"] - ece) / (ece["ts"] - ece["oracle"]),
        gain.min(),
        _losing_share(scores, "target"),
        _losing_share(scores, "resampled"),
        _gains(scores, "home").mean(),
        _gains(scores, "exact").mean(),
        by_benchmark(scores, "covered").mean(),
    ]
    rows = [
        (aim, step, value[step], limit, value[step] >= limit if is_gain else value[step] <= limit)
        for (aim, (is_gain, limits)), value in zip(AIMS.items(), values, strict=True)
        for step, limit in zip(STEPS, limits, strict=True)
        if limit is not None and step in value
    ]
    return pd.DataFrame(rows, columns=["aim", "method", "value", "limit", "met"]).set_index(["aim", "method"])


def _gains(scores: pd.DataFrame, kind: str) -> pd.DataFrame:
    brier = by_benchmark(scores, "brier", kind)
    return brier if brier.empty else 1 - brier.div(brier["ts"], axis=0)


def _losing_share(scores: pd.DataFrame, kind: str) -> pd.Series:
    accuracy = scores[scores["kind"] == kind].pivot_table("accuracy", ["benchmark", "trial"], "method")
    return accuracy.lt(accuracy["ts"] - LOST_ACCURACY, axis=0).groupby("benchmark").mean().mean()
