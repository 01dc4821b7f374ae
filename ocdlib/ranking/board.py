"""Rank methods by their scores on all cases, in which each benchmark counts once."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ocdlib.core.checks import as_list, check_choice
from ocdlib.core.exports import TextTable, latex_table
from ocdlib.core.markup import cell
from ocdlib.core.parts import RECORDS, require
from ocdlib.methods import FEW_LABELS, INFORMED, METHODS, NOTHING, ORACLE, UNLABELLED, Method, as_methods
from ocdlib.ranking import scores as store
from ocdlib.ranking.cases import MODELS, Case, Suite, suites
from ocdlib.records.benchmarks import DATA, ROLES
from ocdlib.records.store import Result
from ocdlib.stats import mean_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRACK_TITLES = {NOTHING: "Nothing", UNLABELLED: "Unlabelled rows", FEW_LABELS: "25 labels"}
#: The titles of the tracks in which methods are ranked.
TRACKS = tuple(TRACK_TITLES.values())
LIMITS = "Limits"  # In place of a track, for an oracle and for the floor.
FLOOR = "floor"
ALWAYS_SHOWN = ["none", "ts", "oracle"]
PROPER_SCORES = {"brier": "Brier", "nll": "NLL"}
#: A benchmark is harmed if a method's ECE on it exceeds that of TS by more than this.
HARM = 0.015
CASE = ["benchmark", "profile"]
Names = str | Sequence[str] | None


def leaderboard(
    methods: Any = None, benchmarks: Names = None, *, metric: str = "brier", workers: int | None = 1
) -> "Leaderboard":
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
    metric : {"brier", "nll"}, default="brier"
        The proper score to rank by.
    workers : int or None, default=1
        The number of processes, or None for one a core.

    Returns
    -------
    board : Leaderboard

    Examples
    --------
    >>> board = leaderboard(["cot", "ts_sample"], "heart_disease")
    >>> board.to_frame()["track"].to_dict()  # doctest: +NORMALIZE_WHITESPACE
    {'ts': 'Nothing', 'none': 'Nothing', 'cot': 'Unlabelled rows', 'ts_sample': '25 labels',
     'oracle': 'Limits', 'floor': 'Limits'}
    """
    check_choice(metric, "metric", PROPER_SCORES)
    rivals = {name: METHODS[name] for name in [*ALWAYS_SHOWN, *store.recorded_methods()]}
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
    found = {(suite, name): store.recorded(suite, name) for suite in chosen for name in ranked if name in METHODS}
    # A rival that lacks a record among the others is left so. But on runs without any records, all are scored.
    wanted = [
        (suite, name)
        for suite in chosen
        for name in ranked
        if not found.get((suite, name)) and (name in [*asked, *ALWAYS_SHOWN] or not found[suite, "ts"])
    ]
    found |= store.computed(wanted, ranked, workers)

    scores, gaps = _tables(found)
    for name, failed in gaps[gaps["status"] == store.FAILED].groupby("method"):
        if name in asked:
            warnings.warn(f"{name!r} failed on {len(failed)} cases. First: {failed['reason'].iloc[0]}", stacklevel=2)
    cases = TextTable([case for suite in chosen for case in suite.cases], columns=Case._fields)
    shown = list(ranked if methods is None else dict.fromkeys([*ALWAYS_SHOWN, *asked]))
    return Leaderboard(cases.merge(scores, on=CASE), cases.merge(gaps, on=CASE), ranked, shown, metric)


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


def _track_title(method: Method) -> str:
    return LIMITS if ORACLE in (method.track, method.selection) else TRACK_TITLES[method.track]


@dataclass(frozen=True, eq=False, repr=False)
class Leaderboard:
    """What `leaderboard` returns. Print it, or show it in a notebook, to read the table.

    Attributes
    ----------
    scores : DataFrame
        A row for each run, method and ``draw`` of labels, with the scores of `evaluate`. A case has its ``model``,
        ``data`` and ``role``. ``validation_accuracy`` and ``home_ece`` are measured on the validation rows.
        ``estimate``, ``estimate_low`` and ``estimate_high`` are the ``accuracy_`` of a fitted method that has one.
    gaps : DataFrame
        The cases on which a method has no score, with a ``status`` and the ``reason``.
    methods : dict
        All that are ranked, by name. The tables and the figure hold those in ``shown``.
    """

    scores: pd.DataFrame
    gaps: pd.DataFrame
    methods: dict[str, Method]
    shown: list[str]
    metric: str

    def filter(
        self, *, model: Names = None, data: Names = None, role: Names = None, benchmark: Names = None, ran: Names = None
    ) -> "Leaderboard":
        """The leaderboard of some of the cases, ranked anew. Each argument takes one value or a list.

        Parameters
        ----------
        model : {"network", "head", "table", "outputs"}, optional
            A fine-tuned network, a head on a frozen encoder, a model of a table, or recorded outputs.
        data : {"images", "text", "table", "outputs of others"}, optional
        role : {"design", "confirmation", "yours"}, optional
        benchmark : str, optional
        ran : str, optional
            Only the cases on which these methods have scores, so that they get a rank.

        Returns
        -------
        board : Leaderboard
        """
        scores = self.scores
        known = {"model": MODELS, "data": DATA, "role": ROLES, "benchmark": self.scores["benchmark"].unique()}
        for column, wanted in {"model": model, "data": data, "role": role, "benchmark": benchmark}.items():
            if wanted is not None:
                for value in as_list(wanted):
                    check_choice(value, column, known[column])
                scores = scores[scores[column].isin(as_list(wanted))]
        for name in [] if ran is None else as_list(ran):
            check_choice(name, "ran", self.methods)
            scores = scores.merge(scores.loc[scores["method"] == name, CASE].drop_duplicates())
        if scores.empty:
            raise ValueError("No case is left after this filter.")
        return replace(self, scores=scores, gaps=self.gaps.merge(scores[CASE].drop_duplicates()))

    def by_target(self, metric: str = "ece") -> pd.DataFrame:
        """One score of each method (the columns) in each case's targets, as the mean over seeds and draws.

        Parameters
        ----------
        metric : str, default="ece"
            A column of ``scores``.
        """
        check_choice(metric, "metric", self.scores.select_dtypes("float").columns)
        keys = ["role", "model", "data", *CASE, "target"]
        means = self.scores.groupby([*keys, "method"], sort=False)[metric].mean().unstack()
        return means.reindex(self.scores.groupby(keys, sort=False).size().index, columns=list(self.methods))

    def by_case(self, metric: str = "ece") -> pd.DataFrame:
        """The means of `by_target` over each case's targets.

        Parameters
        ----------
        metric : str, default="ece"
            A column of ``scores``.
        """
        return _by_case(self.by_target(metric))

    def by_benchmark(self, metric: str = "ece") -> pd.DataFrame:
        """The means of `by_case` over each benchmark's cases. A method that lacks any of them has no value.

        Parameters
        ----------
        metric : str, default="ece"
            A column of ``scores``.
        """
        cases = self.by_case(metric)
        is_complete = cases.notna().groupby("benchmark", sort=False).all()
        return cases.groupby("benchmark", sort=False).mean().where(is_complete)

    def changes(self, metric: str = "ece") -> pd.DataFrame:
        """For each benchmark, each method's score minus that of TS, on the cases on which the method has scores.

        Parameters
        ----------
        metric : str, default="ece"
            A column of ``scores``.
        """
        return _by_benchmark(_minus_ts(self.by_target(metric)))

    def to_frame(self) -> pd.DataFrame:
        """A row for each method, by track and rank. Scores are fractions, and each benchmark counts once in a mean.

        ``rank`` is among the ``rivals`` methods of the track that have scores on all cases. Any other method has no
        rank and no mean score, and its other columns compare it with TS on the ``cases`` that it has.

        ============================== ================================================================================
        ``brier`` or ``nll``, ``ece``  the mean scores
        ``change``, ``low``, ``high``  the proper score minus that of TS, with a 95% interval over the benchmarks
        ``gap_closed``                 its gain over TS in mean ECE, as a share of the oracle's
        ``wins``                       the share of benchmarks on which its proper score is below that of TS
        ``harmed``                     the share of benchmarks on which its ECE is over 1.5 points above that of TS
        ``worst_benchmark``            the most by which its ECE exceeds that of TS on one benchmark
        ``worst_target``               the same on one target of one case
        ``home_cost``                  its ECE minus that of TS, if the new domain is the validation rows themselves
        ``failed``                     the number of cases on which it raised an error
        ============================== ================================================================================
        """
        table = self._ranking
        return TextTable(table[table.index.isin([*self.shown, FLOOR])], copy=True)

    def to_text(self) -> pd.DataFrame:
        """`to_frame` for reading: titles in place of ids, and all scores times 100."""
        table = self.to_frame()
        score = PROPER_SCORES[self.metric]
        n_cases = len(self.scores[CASE].drop_duplicates())

        def cells(column: str, spec: str, unit: str = "") -> list[str]:
            return ["–" if np.isnan(value) else cell(100 * value, spec) + unit for value in table[column]]

        def rank(row: Any) -> str:
            if row.track == LIMITS:
                return "–"
            if row.cases == n_cases:
                return f"{row.rank} of {row.rivals}"
            return f"ran on {row.cases} of {n_cases}" + (f", failed on {row.failed}" if row.failed else "")

        intervals = zip(cells("change", "+.2f"), cells("low", "+.2f"), cells("high", "+.2f"), strict=True)
        columns = {
            "Rank": [rank(row) for row in table.itertuples()],
            score: cells(self.metric, ".2f"),
            f"{score} minus TS": [mean if low == "–" else f"{mean} [{low}, {high}]" for mean, low, high in intervals],
            "ECE": cells("ece", ".1f"),
            "Gap closed": cells("gap_closed", ".0f", "%"),
            "Wins": cells("wins", ".0f", "%"),
            "Harmed": cells("harmed", ".0f", "%"),
            "Worst target": cells("worst_target", "+.1f"),
            "Cost at home": cells("home_cost", "+.1f"),
        }
        rows = pd.MultiIndex.from_arrays(
            [table["track"], list(map(self.title, table.index))], names=["Track", "Method"]
        )
        return TextTable(columns, rows)

    def to_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """`to_text` as a table for the LaTeX package ``booktabs``.

        Parameters
        ----------
        caption, label : str, optional
            They are written as they are. The names in the table are escaped.
        """
        return latex_table(self.to_text(), caption, label)

    def plot(self) -> "Figure":
        """Who wins where: each method's proper score minus that of TS, on each benchmark and on average."""
        from ocdlib.ranking.figure import plot_leaderboard

        return plot_leaderboard(self)

    def title(self, name: str) -> str:
        """How a method is shown. A star marks one that was designed while looking at design benchmarks' targets.

        Parameters
        ----------
        name : str
            A key of ``methods``.
        """
        if name not in METHODS:
            return "Floor (chance alone)" if name == FLOOR else str(name)
        method = METHODS[name]
        return f"{method.title}*" if method.selection == INFORMED else method.title

    @cached_property
    def _ranking(self) -> pd.DataFrame:
        """`to_frame`, also with the methods that are ranked but not shown."""
        errors = self.by_target("ece")
        changes = self.changes(self.metric)
        excess = self.changes("ece")
        has_score = _by_case(errors).notna()
        is_complete = has_score.all()
        # What the oracle gains, on just those targets on which each method has a score.
        oracles_excess = _by_benchmark(errors.notna().where(errors.notna()).mul(_minus_ts(errors)["oracle"], axis=0))
        gap = oracles_excess.astype(float).mean()
        intervals = {name: mean_interval(column.dropna()) for name, column in changes.items() if column.notna().any()}
        failed = self.gaps.loc[self.gaps["status"] == store.FAILED, "method"].value_counts()
        table = pd.DataFrame(
            {
                "track": {name: _track_title(method) for name, method in self.methods.items()},
                "cases": has_score.sum(),
                "failed": failed.reindex(list(self.methods), fill_value=0),
                self.metric: self.by_benchmark(self.metric).mean().where(is_complete),
                "change": changes.mean(),
                "low": {name: interval.low for name, interval in intervals.items()},
                "high": {name: interval.high for name, interval in intervals.items()},
                "ece": _by_benchmark(errors).mean().where(is_complete),
                "gap_closed": excess.mean() / gap.where(gap < 0),
                "wins": (changes < 0).sum() / changes.count(),
                "harmed": (excess > HARM).sum() / excess.count(),
                "worst_benchmark": excess.max(),
                "worst_target": _minus_ts(errors).max(),
                "home_cost": self.changes("home_ece").mean(),
            },
            index=pd.Index(list(self.methods), name="method"),
        )
        table.loc["ts", ["low", "high", "wins"]] = np.nan
        floor = self.by_benchmark(FLOOR)["ts"].mean()
        table.loc[FLOOR] = pd.Series({"track": LIMITS, "cases": len(has_score), "failed": 0, "ece": floor})
        table = table.astype(dict.fromkeys(table.columns[1:], float) | {"cases": int, "failed": int})

        in_track = table[self.metric].round(7).where(table["track"] != LIMITS).groupby(table["track"])
        table.insert(1, "rank", in_track.rank(method="min").astype("Int64"))
        table.insert(2, "rivals", in_track.transform("count"))
        place = table["track"].map([*TRACKS, LIMITS].index)
        return table.assign(place=place).sort_values(["place", "rank", "change"]).drop(columns="place")

    def __repr__(self) -> str:
        return self.to_text().to_string()

    def _repr_html_(self) -> str:
        return self.to_text().to_html()


def _minus_ts(by_target: pd.DataFrame) -> pd.DataFrame:
    return by_target.sub(by_target["ts"], axis=0)


def _by_case(by_target: pd.DataFrame) -> pd.DataFrame:
    return by_target.groupby(by_target.index.names[:-1], sort=False).mean()


def _by_benchmark(by_target: pd.DataFrame) -> pd.DataFrame:
    return _by_case(by_target).groupby("benchmark", sort=False).mean()
