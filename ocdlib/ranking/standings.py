"""Each method's figures over the benchmarks, and its rank among those that may do as much."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from ocdlib.methods import FEATURES, FEW_LABELS, LOGITS, NOTHING, ORACLE, UNLABELLED, VIEWS, Method
from ocdlib.ranking import averages

TRACK_TITLES = {NOTHING: "Nothing", UNLABELLED: "Unlabelled rows", FEW_LABELS: "25 labels"}
#: The titles of the tracks in which methods are ranked.
TRACKS = tuple(TRACK_TITLES.values())
LIMITS = "Limits"  # In place of a track, for an oracle and for the floor.
FLOOR = "floor"
REFIT = "refit"
READS = (LOGITS, FEATURES, VIEWS, REFIT)
#: A benchmark is harmed if a method's ECE on it exceeds that of TS by more than this.
HARM = 0.015
TIE = 7  # The decimals to which two gains must agree to share a rank. Scores are kept in single precision.
COLUMNS = (
    *("track", "rank", "rivals", "gain", "gain_low", "gain_high", "ece", "worst_target", "home_gain"),
    *("accuracy_change", "reads", "changes_predictions", "cases", "failed", "change", "low", "high", "gap_closed"),
    *("wins", "harmed", "worst_benchmark", "home_cost"),
)

#: From the name of a score to its value for each method and target.
ByTarget = Callable[[str], pd.DataFrame]


def track_title(method: Method) -> str:
    return LIMITS if ORACLE in (method.track, method.selection) else TRACK_TITLES[method.track]


def group_title(method: Method) -> str:
    """Methods are ranked within such a group."""
    title = track_title(method)
    return f"{title}, with a refit" if method.refits and title != LIMITS else title


def group_place(method: Method) -> tuple[int, bool]:
    return [*TRACKS, LIMITS].index(track_title(method)), method.refits


def reads(method: Method) -> list[str]:
    """What it reads beyond the logits, or else those."""
    return [REFIT] if method.refits else [name for name in (FEATURES, VIEWS) if name in method.inputs] or [LOGITS]


def headlines(by_target: ByTarget, metric: str, sign: int) -> dict[str, pd.DataFrame]:
    """The figures that stand in every table, for each benchmark and method. ``sign`` turns the metric into a loss."""
    errors = by_target("ece")
    return {
        "gain": averages.gains(sign * by_target(metric), "ts"),
        "ece": averages.by_benchmark(errors),
        "worst_target": averages.minus(errors, "ts").groupby("benchmark", sort=False).max(),
        # At home TS's score can be near 0, so the scale stays its score under shift. The two gains then compare.
        "home_gain": averages.gains(sign * by_target(f"home_{metric}"), "ts", by_target(metric)["ts"]),
        "accuracy_change": averages.by_benchmark(averages.minus(by_target("accuracy"), "ts")),
        "cases": averages.by_case(errors).groupby("benchmark", sort=False).count(),
    }


def benchmark_rows(by_target: ByTarget, metric: str, sign: int) -> pd.DataFrame:
    """`Leaderboard.to_benchmark_frame` of all methods."""
    each = headlines(by_target, metric, sign)
    table = pd.concat({name: frame.stack(future_stack=True) for name, frame in each.items()}, axis=1)
    benchmarks = (sign * by_target(metric)).groupby("benchmark", sort=False)
    gain = pd.concat({name: averages.intervals(averages.gain_samples(losses, "ts")) for name, losses in benchmarks})
    gain = gain.drop(index="ts", level=1)
    table = table.assign(gain_low=gain["low"], gain_high=gain["high"]).rename_axis(["benchmark", "method"])
    return table.loc[table["cases"] > 0, [name for name in COLUMNS if name in table]]


def standings(
    by_target: ByTarget, methods: Mapping[str, Method], failed: pd.Series, metric: str, sign: int
) -> pd.DataFrame:
    """`Leaderboard.to_frame` of all methods. ``failed`` counts each one's failed cases."""
    each = headlines(by_target, metric, sign)
    scores, errors = by_target(metric), by_target("ece")
    cases = each["cases"].sum()
    is_complete = cases == cases.max()
    gain = averages.intervals(averages.gain_samples(sign * scores, "ts"))
    changes = averages.by_benchmark(averages.minus(scores, "ts"))
    change = averages.intervals(changes)
    excess = averages.by_benchmark(averages.minus(errors, "ts"))
    oracles_excess = averages.where_scored(errors, errors["oracle"] - errors["ts"])
    gap = averages.by_benchmark(oracles_excess).mean()
    columns = {
        "track": {name: track_title(method) for name, method in methods.items()},
        "reads": {name: ", ".join(reads(method)) for name, method in methods.items()},
        "changes_predictions": {name: method.changes_predictions for name, method in methods.items()},
        "cases": cases,
        "failed": failed.reindex(list(methods), fill_value=0),
        "gain": gain["mean"] + 0.0,  # TS's own would be -0.0.
        "gain_low": gain["low"],
        "gain_high": gain["high"],
        metric: averages.by_benchmark(scores).mean().where(is_complete),
        "ece": each["ece"].mean().where(is_complete),
        "worst_target": each["worst_target"].max(),
        "home_gain": each["home_gain"].mean(),
        "accuracy_change": each["accuracy_change"].mean(),
        "change": change["mean"],
        "low": change["low"],
        "high": change["high"],
        "gap_closed": excess.mean() / gap.where(gap < 0),
        "wins": (sign * changes < 0).sum() / changes.count(),
        "harmed": (excess > HARM).sum() / excess.count(),
        "worst_benchmark": excess.max(),
        "home_cost": averages.by_benchmark(averages.minus(by_target("home_ece"), "ts")).mean(),
    }
    table = pd.DataFrame(columns, list(methods))
    table.loc["ts", ["gain_low", "gain_high", "low", "high", "wins"]] = np.nan

    places = pd.Series({name: group_place(method) for name, method in methods.items()})
    in_group = table["gain"].round(TIE).where(is_complete & (table["track"] != LIMITS)).groupby(places)
    table = table.assign(rank=in_group.rank(method="min", ascending=False), rivals=in_group.transform("count"))
    table = table.assign(place=places).sort_values(["place", "rank", "gain"], ascending=[True, True, False])

    floor = averages.by_benchmark(by_target(FLOOR))["ts"].mean()
    last = pd.DataFrame({"track": LIMITS, "rivals": 0, "cases": cases.max(), "failed": 0, "ece": floor}, [FLOOR])
    table = pd.concat([table, last])[list(dict.fromkeys([*COLUMNS, metric]))].rename_axis("method")
    return table.astype({"rank": "Int64", "changes_predictions": "boolean"})
