"""The leaderboard as a user holds it: its scores, and the ways to filter, table and draw them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ocdlib.core.checks import as_list, check_choice, check_count, suggestion
from ocdlib.core.exports import TextTable
from ocdlib.evaluation.metric import TITLES
from ocdlib.methods import LOGITS, METHODS, Method
from ocdlib.methods import title as plain_title
from ocdlib.ranking import averages, paired, standings, tables
from ocdlib.ranking.averages import CASE, TARGET
from ocdlib.ranking.cases import MODELS, suites
from ocdlib.ranking.scores import FAILED
from ocdlib.ranking.shifts import SHIFTS, shifts
from ocdlib.ranking.standings import FLOOR, LIMITS
from ocdlib.records.benchmarks import DATA, ROLES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ALWAYS_SHOWN = ["none", "ts", "oracle"]
Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False, repr=False)
class Leaderboard:
    """What `leaderboard` returns. Print it, or show it in a notebook, to read the table.

    Methods are ranked by their *gain* over TS. On one benchmark that is ``1 - mean Brier / TS's mean Brier``, and
    likewise for another metric, so that above 0 is always better. The gain on several is the mean of theirs. Its 95%
    interval is Student's, over the benchmarks. A leaderboard of a single benchmark takes it over the target domains.

    Attributes
    ----------
    scores : DataFrame
        A row for each run, method and ``draw`` of labels, with the scores of `evaluate`. But with two classes, ``ece``
        is that of the positive class, and ``top_label_ece`` the other. A case has its ``model``, ``data`` and ``role``.
        ``home_brier``, ``home_ece`` and ``home_nll`` are measured on held-out validation rows of a case's first runs.
        ``estimate``, ``estimate_low`` and ``estimate_high`` are the ``accuracy_`` of a fitted method that has one.
    gaps : DataFrame
        The cases on which a method has no score, with a ``status`` and the ``reason``.
    methods : dict
        All that are ranked, by name. The tables and the figures hold those in ``shown``.
    metric : str
        The column of ``scores`` that ranks.
    version : str
        The leaderboard's version, to cite with any of its numbers.
    """

    scores: pd.DataFrame
    gaps: pd.DataFrame
    methods: dict[str, Method]
    shown: list[str]
    metric: str
    greater_is_better: bool = False
    version = tables.VERSION

    def filter(
        self,
        *,
        model: Names = None,
        data: Names = None,
        role: Names = None,
        benchmark: Names = None,
        ran: Names = None,
        shift: str | None = None,
        reads: Names = None,
        changes_predictions: bool | None = None,
    ) -> "Leaderboard":
        """The leaderboard of some of the cases or methods, ranked anew. A name can also be a list of names.

        No calibration, TS and the oracle always stay.

        Parameters
        ----------
        model : {"network", "head", "table", "outputs"}, optional
            A fine-tuned network, a head on a frozen encoder, a model of a table, or recorded outputs.
        data : {"images", "text", "table", "outputs of others"}, optional
        role : {"design", "confirmation", "yours"}, optional
        benchmark : str, optional
        ran : str, optional
            Only the cases on which these methods have scores, so that they get a rank.
        shift : str, optional
            Only the targets whose `shifts` meet a condition of `pandas.DataFrame.eval`, as ``"accuracy_drop > 0.1"``.
        reads : {"logits", "features", "views", "refit"}, optional
            Only the methods that read nothing but this and the logits.
        changes_predictions : bool, optional
            Only the methods that can change a predicted class, or only those that cannot.

        Returns
        -------
        board : Leaderboard
        """
        scores = self.scores if shift is None else self._with_shifts[self._meets(shift)]
        known = {"model": MODELS, "data": DATA, "role": ROLES, "benchmark": self.scores["benchmark"].unique()}
        for column, wanted in {"model": model, "data": data, "role": role, "benchmark": benchmark}.items():
            if wanted is not None:
                scores = scores[scores[column].isin(_checked(wanted, column, known[column]))]
        for name in [] if ran is None else _checked(ran, "ran", self.methods):
            scores = scores.merge(scores.loc[scores["method"] == name, CASE].drop_duplicates())
        if scores.empty:
            raise ValueError("No case is left after this filter.")

        allowed = {LOGITS, *(standings.READS if reads is None else _checked(reads, "reads", standings.READS))}
        check_choice(changes_predictions, "changes_predictions", [None, True, False])
        methods = {
            name: method
            for name, method in self.methods.items()
            if name in ALWAYS_SHOWN
            or (
                allowed.issuperset(standings.reads(method))
                and changes_predictions in (None, method.changes_predictions)
            )
        }
        scores = scores[scores["method"].isin(list(methods))]
        gaps = self.gaps[self.gaps["method"].isin(list(methods))].merge(scores[CASE].drop_duplicates())
        shown = [name for name in self.shown if name in methods]
        return replace(self, scores=scores, gaps=gaps, methods=methods, shown=shown)

    def to_frame(self) -> pd.DataFrame:
        """A row for each method, by track and rank. Scores are fractions, and each benchmark counts once in a mean.

        ``rank`` is among the ``rivals`` methods of the track that have scores on all cases. Those that refit the model
        are ranked apart. A method that lacks a case has no rank and no mean score, and its other columns compare it
        with TS on the ``cases`` that it has.

        ===================================== =========================================================================
        ``gain``, ``gain_low``, ``gain_high`` the gain over TS, with its 95% interval
        ``ece``, and the metric's name        the mean scores
        ``worst_target``                      the most by which its ECE exceeds that of TS on one target of one case
        ``worst_benchmark``                   the same on one benchmark
        ``home_gain``                         its lead on held-out validation rows, on the scale of ``gain``
        ``home_cost``                         its ECE minus that of TS there
        ``accuracy_change``                   its accuracy minus that of TS, which is the model's
        ``reads``, ``changes_predictions``    its `Method`'s inputs, and whether it can change a predicted class
        ``change``, ``low``, ``high``         the metric minus that of TS, with a 95% interval over the benchmarks
        ``gap_closed``                        its lead over TS in mean ECE, as a share of the oracle's
        ``wins``                              the share of benchmarks on which it beats TS
        ``harmed``                            the share on which its ECE is over 1.5 points above that of TS
        ``failed``                            the number of cases on which it raised an error
        ===================================== =========================================================================
        """
        table = self._standings
        return TextTable(table[table.index.isin([*self.shown, FLOOR])], copy=True)

    def to_benchmark_frame(self) -> pd.DataFrame:
        """The main columns of `to_frame` for each benchmark and method, with intervals over the target domains.

        Every number is on the ``cases`` that the method has there.
        """
        table = standings.benchmark_rows(self._score, self.metric, self._sign)
        return TextTable(table[table.index.isin(self.shown, level="method")])

    def to_text(self) -> pd.DataFrame:
        """The main columns of `to_frame` for reading: titles in place of ids, and percentages."""
        table = self.to_frame()
        return tables.ranking_text(table, self._groups(table.index), table["cases"].max())

    def to_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """`to_text` as a table for the LaTeX package ``booktabs``. Its caption ends in the leaderboard's version.

        Parameters
        ----------
        caption, label : str, optional
            They are written as they are. By default, the caption explains the table.
        """
        explanation = (
            f"Gain is how far the {self._metric_title} improves on that of temperature scaling (TS), in percent, with "
            f"a 95% interval over {self._units}. Home is the lead without a shift, on the same scale. ECE is in "
            "percent. Worst is the most ECE that a method adds to that of TS in one domain, and Acc. its change of "
            "accuracy, both in points. Flips says whether it can change a predicted class. A method that did not run "
            "on all cases has their count in place of a rank."
        )
        return tables.to_latex(tables.narrowed(self.to_text()), caption, label, explanation)

    def against(self, rival: str, methods: Names = None, *, test: str = "t") -> paired.PairedTable:
        """Compare methods with one rival, benchmark by benchmark, on the cases on which both have scores.

        Parameters
        ----------
        rival : str
            A key of ``methods``, such as ``"auto"``. It need not be shown.
        methods : str or sequence of str, optional
            By default, those that are shown, but for the oracle.
        test : {"t", "wilcoxon"}, default="t"
            The paired t test, which agrees with the interval, or the signed-rank test, which one benchmark sways less.

        Returns
        -------
        table : DataFrame
            A row for each method. ``difference`` is its gain minus the rival's, so above 0 is better, with the 95%
            interval ``low`` to ``high``. Of ``n`` benchmarks it ``wins`` and ``losses`` some, and ``worst`` is its
            lowest difference. ``p_value`` is two-sided, and ``p_holm`` is adjusted for the table's number of tests by
            Holm's method. With a single benchmark, its target domains take the place of benchmarks.
            ``table.to_latex()`` writes it for a paper, and ``table.to_text()`` for reading.

        Examples
        --------
        >>> import ocdlib
        >>> table = ocdlib.leaderboard("cot", ["heart_disease", "oulad"]).against("ts")
        >>> table["n"].to_dict()
        {'none': 2, 'cot': 2}
        """
        check_choice(test, "test", paired.TESTS)
        names = self._compared(methods, rival)
        if methods is None:
            names = [name for name in names if standings.track_title(self.methods[name]) != LIMITS]
        names.sort(key=lambda name: standings.group_place(self.methods[name]))
        samples = self._samples(names, rival)
        n_tests = (samples.count() > 1).sum()
        caption = (
            f"Each method against {plain_title(rival)}, on the cases on which both ran. The difference is in the "
            f"{self._metric_title}, as a share of that of temperature scaling (TS), and above 0 the method is better. "
            f"The 95% intervals, the counts and the {paired.TESTS[test]}s are over {self._units}, or those of them "
            f"that both ran on. Holm's adjustment is for {n_tests} {'test' if n_tests == 1 else 'tests'}."
        )
        return paired.paired_table(samples, self._groups(names), test, caption)

    def gains(self, against: str = "ts") -> pd.DataFrame:
        """For each benchmark, the gain of each method (the columns), on the cases on which it has scores.

        Parameters
        ----------
        against : str, default="ts"
            Another rival gives the method's gain minus the rival's.
        """
        self._check_rival(against)
        return TextTable(averages.gains(self._losses, against))

    def by_target(self, metric: str = "ece") -> pd.DataFrame:
        """One score of each method (the columns) in each case's targets, as the mean over seeds and draws.

        Parameters
        ----------
        metric : str, default="ece"
            A column of ``scores``.
        """
        check_choice(metric, "metric", self._means.columns.unique(0))
        return TextTable(self._score(metric))

    def by_case(self, metric: str = "ece") -> pd.DataFrame:
        """The means of `by_target` over each case's targets.

        Parameters
        ----------
        metric : str, default="ece"
            A column of ``scores``.
        """
        return averages.by_case(self.by_target(metric))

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
        return averages.by_benchmark(averages.minus(self.by_target(metric), "ts"))

    def shifts(self) -> pd.DataFrame:
        """Three numbers for each target of each case, which say how it differs from the sources.

        They use the target's labels, so they explain a method's results, and no method may read them.

        ================= ==============================================================================================
        ``share_shift``   how far the class shares moved: the total variation distance, from 0 to 1
        ``accuracy_drop`` the model's accuracy on the validation rows minus that on the target
        ``separability``  how well the features tell the target's rows from the validation rows, as an AUROC
        ================= ==============================================================================================
        """
        return TextTable(self._with_shifts.groupby(TARGET, sort=False)[list(SHIFTS)].first())

    def by_shift(
        self, shift: str, methods: Names = None, *, bins: int | Sequence[float] = 3, against: str = "ts"
    ) -> pd.DataFrame:
        """Each method's gain on the targets with little, with some and with much of one kind of shift.

        Parameters
        ----------
        shift : {"share_shift", "accuracy_drop", "separability"}
            One of the `shifts`.
        methods : str or sequence of str, optional
            By default, those that are shown.
        bins : int or sequence of float, default=3
            The number of ranges, in which the benchmarks weigh about equally, or else their edges.
        against : str, default="ts"
            Another rival gives the method's gain minus the rival's.

        Returns
        -------
        table : DataFrame
            A row for each method and range of the shift. It has the ``gain`` on the targets in that range, with the
            95% interval ``low`` to ``high`` over the ``n`` benchmarks that have any, and the targets' ``median`` shift.
        """
        check_choice(shift, "shift", SHIFTS)
        names = self._compared(methods, against)
        values = self.shifts()[shift].dropna()
        if values.empty:
            raise ValueError(f"No target has a {shift}.")
        edges = bins
        if not isinstance(bins, Iterable):
            check_count(bins, "bins")
            edges = averages.quantile_edges(values, bins).tolist()
        parts = {}
        for span, within in values.groupby(pd.cut(values, edges, include_lowest=True), observed=True):
            gains = averages.gains(self._losses.loc[within.index], against)[names]
            parts[span] = averages.intervals(gains).rename(columns={"mean": "gain"}).assign(median=within.median())
        if not parts:
            raise ValueError(f"No target lies within the bins: {shift} runs from {values.min():g} to {values.max():g}.")
        return TextTable(pd.concat(parts, names=[shift, "method"]).swaplevel().loc[names])

    def plot(
        self,
        methods: Names = None,
        *,
        kind: str = "benchmarks",
        against: str = "ts",
        ax: "Axes | None" = None,
        figsize: tuple[float, float] | None = None,
        title: str | None = None,
    ) -> "Figure":
        """Draw the gains.

        Parameters
        ----------
        methods : str or sequence of str, optional
            By default, those that are shown.
        kind : {"benchmarks", "means"}, default="benchmarks"
            Who wins where, with a row for each benchmark: as dots for up to five methods, and as coloured squares for
            more. Or a row for each method, with its mean and interval.
        against : str, default="ts"
            Another rival gives the method's gain minus the rival's.
        ax : Axes, optional
            Where to draw. By default, in a new figure.
        figsize : (float, float), optional
            The size of a new figure, in inches. By default, it grows with the rows.
        title : str, optional

        Returns
        -------
        figure : Figure
        """
        from ocdlib.ranking import figures  # matplotlib is slow to import.

        check_choice(kind, "kind", ["benchmarks", "means"])
        names = self._compared(methods, against)
        means = averages.intervals(self._samples(names, against)).assign(group=self._groups(names))
        means["is_complete"] = self._standings["ece"].notna()
        canvas = figures.Canvas(ax, figsize, title, self._axis_title(against))
        if kind == "means":
            return figures.plot_means(means, canvas)
        return figures.plot_benchmarks(self.gains(against)[names], means, canvas)

    def plot_shifts(
        self,
        methods: Names = None,
        shifts: Names = None,
        *,
        bins: int | Sequence[float] = 3,
        against: str = "ts",
        ax: "Axes | Sequence[Axes] | None" = None,
        figsize: tuple[float, float] | None = None,
        title: str | None = None,
    ) -> "Figure":
        """Draw `by_shift`: the gain and its interval against the size of the shift, in a panel for each kind of shift.

        Parameters
        ----------
        methods, bins, against
            As in `by_shift`.
        shifts : str or sequence of str, optional
            By default, all three.
        ax : Axes or sequence of Axes, optional
            One for each of ``shifts``.
        figsize, title
            As in `plot`.

        Returns
        -------
        figure : Figure
        """
        from ocdlib.ranking import figures  # matplotlib is slow to import.

        kinds = (
            self.shifts().dropna(axis=1, how="all").columns if shifts is None else _checked(shifts, "shifts", SHIFTS)
        )
        panels = {kind: self.by_shift(kind, methods, bins=bins, against=against) for kind in kinds}
        return figures.plot_shifts(panels, figures.Canvas(ax, figsize, title, self._axis_title(against)))

    def title(self, name: str) -> str:
        """How a method is shown. A star marks one that was designed while looking at design benchmarks' targets.

        Parameters
        ----------
        name : str
            A key of ``methods``.
        """
        return tables.title(name)

    def __repr__(self) -> str:
        return self.to_text().to_string()

    def _repr_html_(self) -> str:
        return self.to_text().to_html()

    @cached_property
    def _means(self) -> pd.DataFrame:
        """`by_target` of every score, whose name is the columns' outer level."""
        scores = pd.DataFrame(self.scores)
        means = scores.groupby([*TARGET, "method"], sort=False)[list(scores.select_dtypes("float"))].mean().unstack()
        return means.reindex(pd.MultiIndex.from_frame(scores[TARGET].drop_duplicates()))

    def _score(self, name: str) -> pd.DataFrame:
        """`by_target`, which is all NaN for a score that was not recorded."""
        means = self._means[name] if name in self._means else np.nan * self._means["ece"]
        return means.reindex(columns=list(self.methods))

    @property
    def _sign(self) -> int:
        return -1 if self.greater_is_better else 1

    @cached_property
    def _losses(self) -> pd.DataFrame:
        return self._sign * self._score(self.metric)

    def _samples(self, names: list[str], rival: str) -> pd.DataFrame:
        return averages.gain_samples(self._losses[list({"ts", rival, *names})], rival)[names]

    @cached_property
    def _standings(self) -> pd.DataFrame:
        failed = self.gaps.loc[self.gaps["status"] == FAILED, "method"].value_counts()
        return standings.standings(self._score, self.methods, failed, self.metric, self._sign)

    @cached_property
    def _with_shifts(self) -> pd.DataFrame:
        """``scores`` with the columns `SHIFTS`. They are read on first use, and a filtered board inherits them."""
        if SHIFTS.keys() <= set(self.scores):
            return self.scores
        described = shifts(suites(list(self.scores["benchmark"].unique())))
        return self.scores.join(described.groupby([*CASE, "target"])[list(SHIFTS)].mean(), on=[*CASE, "target"])

    def _meets(self, condition: str) -> pd.Series:
        try:
            meets = self._with_shifts[list(SHIFTS)].eval(condition)
        except (NameError, SyntaxError, TypeError) as error:
            raise ValueError(f"shift is {condition!r}, but must be a condition on {', '.join(SHIFTS)}.") from error
        if not (isinstance(meets, pd.Series) and meets.dtype.kind == "b"):
            raise ValueError(f"shift is {condition!r}, but must be a condition, such as 'accuracy_drop > 0.1'.")
        return meets

    def _check_rival(self, rival: str) -> None:
        if not isinstance(rival, str):
            raise TypeError(f"The rival must be the name of one of the board's methods, but is {rival!r}.")
        if rival in self.methods:
            return
        if rival in METHODS:
            raise ValueError(f"This board has no scores of {rival!r}. Name it among the methods of ocdlib.leaderboard.")
        raise ValueError(f"No method is called {rival!r}.{suggestion(rival.lower(), [*self.methods, *METHODS])}")

    def _compared(self, methods: Names, rival: str) -> list[str]:
        """The methods to set against a rival. By default those that are shown, by track and rank."""
        self._check_rival(rival)
        if methods is None:
            return list(self.to_frame().index.drop([FLOOR, rival], errors="ignore"))
        if not (names := list(dict.fromkeys(_checked(methods, "A method", self.methods)))):
            raise ValueError("There are no methods.")
        return names

    def _groups(self, names: Sequence[str]) -> list[str]:
        return [LIMITS if name == FLOOR else standings.group_title(self.methods[name]) for name in names]

    @property
    def _metric_title(self) -> str:
        return TITLES.get(self.metric, self.metric)

    @property
    def _units(self) -> str:
        """What the intervals are over."""
        benchmarks = self._means.index.unique("benchmark")
        if len(benchmarks) > 1:
            return f"{len(benchmarks)} benchmarks"
        return f"the {len(self._means.index.unique('target'))} domains of {benchmarks[0]}"

    def _axis_title(self, rival: str) -> str:
        return f"Gain in {self._metric_title} over {plain_title(rival)} (%)"


def _checked(wanted: Names, name: str, known: Sequence[str] | dict) -> list[str]:
    for value in as_list(wanted):
        check_choice(value, name, known)
    return as_list(wanted)
