"""Gather the scores of a leaderboard: from records where there are any, and by scoring where there are none."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ocdlib.core.checks import as_list
from ocdlib.core.exports import TextTable
from ocdlib.core.parts import RECORDS, require
from ocdlib.evaluation.metric import Function, as_metric
from ocdlib.methods import METHODS, as_methods
from ocdlib.ranking import scores as store
from ocdlib.ranking.averages import CASE
from ocdlib.ranking.board import ALWAYS_SHOWN, Leaderboard, Names
from ocdlib.ranking.cases import Case, Suite, suites
from ocdlib.ranking.shifts import SHIFTS
from ocdlib.ranking.standings import COLUMNS, FLOOR
from ocdlib.records.store import Result

RECORDED_METRICS = ("brier", "nll", "ece", "classwise_ece", "positive_class_ece", "accuracy")
EXTRA = "metric"  # The column of any other metric, until it gets its name.


def leaderboard(
    methods: Any = None,
    benchmarks: Names = None,
    *,
    metric: str | Function = "brier",
    greater_is_better: bool | None = None,
    workers: int | None = 1,
) -> Leaderboard:
    """Score methods on every recorded case, and rank each among all the recorded methods of its track.

    A method is fitted as in `evaluate`, and its `ocdlib.evaluation.Method` names its track. The book's methods are read
    from records. Yours are scored on every call.

    Parameters
    ----------
    methods : str, object, list or dict, optional
        Those to show: ids, and objects with ``fit`` and ``predict_proba``. The keys of a dict name them. By default,
        all that have records. No calibration, TS, the oracle and the floor are always shown.
    benchmarks : str or sequence of str, optional
        By default, all of the book's that have recorded scores. On one of your own, the rivals are scored too.
    metric : str or callable, default="brier"
        What to rank by: a score of `ocdlib.metrics` by name, or a function ``(y, proba)`` of class numbers and of
        probabilities of shape (n_samples, n_classes). Targets on which it is NaN for TS are left out. The records lack
        ``"auroc"``, ``"density_ece"`` and your function. For those, only the methods that you name and those that are
        always shown are ranked, and all of them are scored anew.
    greater_is_better : bool, optional
        By default, the better side is the one on which the metric puts right predictions.
    workers : int or None, default=1
        The number of processes, or None for one a core.

    Returns
    -------
    board : Leaderboard

    Examples
    --------
    >>> board = leaderboard(["cot", "ts_sample"], "heart_disease")
    >>> board.to_frame()["track"].sort_index().to_dict()  # doctest: +NORMALIZE_WHITESPACE
    {'cot': 'Unlabelled rows', 'floor': 'Limits', 'none': 'Nothing', 'oracle': 'Limits', 'ts': 'Nothing',
     'ts_sample': '25 labels'}
    """
    chosen_metric = as_metric(metric)
    is_recorded = chosen_metric.is_builtin and chosen_metric.name in RECORDED_METRICS
    rivals = {name: METHODS[name] for name in [*ALWAYS_SHOWN, *(store.recorded_methods() if is_recorded else [])]}
    asked = {} if methods is None else as_methods(methods)
    for name in asked:
        if name == FLOOR or asked[name] is not METHODS.get(name, asked[name]):
            raise ValueError(f"{name!r} is the id of one of the leaderboard's rows. Give your method another name.")
    names = store.scored_benchmarks() if benchmarks is None else list(dict.fromkeys(as_list(benchmarks)))
    if not names:
        require("The leaderboard", RECORDS)
        raise ValueError("There are no benchmarks.")
    chosen = suites(names)

    ranked = rivals | asked
    with_records = [name for name in ranked if name in METHODS and is_recorded]
    found = {(suite, name): store.recorded(suite, name) for suite in chosen for name in with_records}
    # A rival that lacks a record among the others is left so. But on runs without any records, all are scored.
    wanted = [
        (suite, name)
        for suite in chosen
        for name in ranked
        if not found.get((suite, name)) and (name in [*asked, *ALWAYS_SHOWN] or not found[suite, "ts"])
    ]
    found |= store.computed(wanted, ranked, workers, None if is_recorded else {EXTRA: chosen_metric.function})

    scores, gaps = _tables(found)
    _warn_of_failures(gaps[gaps["method"].isin(list(asked))])
    cases = TextTable([case for suite in chosen for case in suite.cases], columns=Case._fields)
    scores = cases.merge(_with_positive_class_ece(scores), on=CASE)
    column = chosen_metric.name
    if not is_recorded:
        is_taken = column != EXTRA and column in [*scores, *COLUMNS, *SHIFTS]
        column = f"own_{column}" if is_taken else column
        scores = scores.rename(columns={EXTRA: column, f"home_{EXTRA}": f"home_{column}"})
    scores = _where_defined(scores, column)
    if greater_is_better is None:
        greater_is_better = chosen_metric.greater_is_better(int(scores["n_classes"].iloc[0]))
    gaps = cases.merge(gaps, on=CASE).merge(scores[CASE].drop_duplicates())
    shown = list(ranked if methods is None else dict.fromkeys([*ALWAYS_SHOWN, *asked]))
    return Leaderboard(scores, gaps, ranked, shown, column, greater_is_better)


def _tables(found: dict[tuple[Suite, str], Result | None]) -> tuple[pd.DataFrame, pd.DataFrame]:
    scores = []
    gaps: list[tuple[str, ...]] = []
    for (suite, name), record in found.items():
        if record is None:
            reason = "Name it in methods to have it scored."
            gaps += [(suite.benchmark, case.profile, name, store.NOT_RECORDED, reason) for case in suite.cases]
            continue
        gaps += [(suite.benchmark, profile, name, *gap) for profile, gap in record.details["gaps"].items()]
        if "scores" in record.arrays:
            scores.append((suite.benchmark, name, record.arrays["scores"]))
    if not scores:
        raise ValueError(f"No method could be scored on any case. The first reason: {gaps[0][-1]}")
    benchmarks, names, arrays = zip(*scores, strict=True)
    columns = {"benchmark": benchmarks, "method": names}
    table = pd.DataFrame(
        {key: np.repeat(values, list(map(len, arrays))) for key, values in columns.items()}
        | {key: np.concatenate([array[key] for array in arrays]) for key in arrays[0].dtype.names or ()}
    )
    table = table.astype(dict.fromkeys(table.select_dtypes("float32"), float))
    return table, pd.DataFrame(gaps, columns=[*CASE, "method", "status", "reason"])


def _warn_of_failures(gaps: pd.DataFrame) -> None:
    for name, failed in gaps[gaps["status"] == store.FAILED].groupby("method"):
        first = failed.iloc[0]
        lacks_features = "NoneType" in first["reason"] or "'features'" in first["reason"]
        hint = ' Some cases have no features. To pass over those, give Method(yours, inputs="features").'
        warnings.warn(
            f"{name!r} failed on {len(failed)} cases, which board.gaps lists. "
            f"First, on {first['benchmark']}: {first['reason']}{hint if lacks_features else ''}",
            stacklevel=3,
        )


def _with_positive_class_ece(scores: pd.DataFrame) -> pd.DataFrame:
    """With two classes, errors on the two sides of one half cancel in the top label's ECE."""
    return scores.assign(top_label_ece=scores["ece"], ece=scores["positive_class_ece"].fillna(scores["ece"]))


def _where_defined(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Without the targets on which TS has no value of the metric."""
    keys = [*CASE, "target"]
    defined = scores.loc[(scores["method"] == "ts") & scores[metric].notna(), keys].drop_duplicates()
    if defined.empty:
        raise ValueError(f"The metric {metric!r} is NaN on every target. Does it need two classes?")
    scores = scores.merge(defined)
    if len(infinite := scores[np.isinf(scores[metric])]):
        method, benchmark = infinite.iloc[0][["method", "benchmark"]]
        raise ValueError(f"The metric {metric!r} is infinite for {method!r} on {benchmark}, so it has no mean.")
    return scores
