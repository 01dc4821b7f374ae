"""From the frame of scores to a table with standard errors, for a page or for a paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocdlib.core.checks import as_list, check_choice
from ocdlib.core.exports import TextTable, latex_table
from ocdlib.methods import ACCESS, title
from ocdlib.records.benchmarks import TRAINING_VARIANTS, benchmark
from ocdlib.records.run import KEYS

FLOOR = "floor"
MEAN = "Mean"
FLOOR_ROW = ("chance alone", "Floor")
NOT_PERCENT = ("nll", "brier", "n")
KINDS_OF_MODEL = ["benchmark", "profile", "augmentation"]


@dataclass(frozen=True, eq=False)
class Summary:
    """A score of each method (the rows) in each column, then in the column ``"Mean"``. `summarise` makes it.

    Attributes
    ----------
    mean, se : DataFrame
        The mean and its standard error over seeds, as fractions, by method id. A summary of ECE ends in the row
        ``"floor"``. One seed has no standard error. The seeds share their test examples, so these errors leave out
        the luck of the examples: to tell whether two methods differ, use `compare`.
    access : Series
        What each method may see of the target.
    """

    metric: str
    mean: pd.DataFrame
    se: pd.DataFrame
    access: pd.Series

    def to_frame(self, decimals: int | None = None) -> pd.DataFrame:
        """The table for reading: titles in place of ids, and cells such as "6.1 ± 0.2".

        Parameters
        ----------
        decimals : int, optional
            By default 3 for NLL and Brier, and 1 for the other scores, which are in percent.
        """
        scale, usual_decimals = (1, 3) if self.metric in NOT_PERCENT else (100, 1)
        spec = f".{usual_decimals if decimals is None else decimals}f"

        def cell(mean: float, se: float) -> str:
            if np.isnan(mean):
                return "–"
            return f"{scale * mean:{spec}}" if np.isnan(se) else f"{scale * mean:{spec}} ± {scale * se:{spec}}"

        rows = [(self.access[name], title(name)) if name in self.access else FLOOR_ROW for name in self.mean.index]
        columns = self.mean
        for level, key in enumerate(self.mean.columns.names):
            columns = columns.rename(columns=lambda value, key=key: _heading(key, value), level=level)
        return TextTable(
            np.vectorize(cell, otypes=[object])(self.mean, self.se),
            pd.MultiIndex.from_tuples(rows, names=["Access", "Method"]),
            columns.columns.set_names([None] * columns.columns.nlevels),
        )

    def to_latex(self, caption: str | None = None, label: str | None = None, decimals: int | None = None) -> str:
        """`to_frame` as a table for the LaTeX package ``booktabs``.

        Parameters
        ----------
        caption, label : str, optional
            They are written as they are. The names in the table are escaped.
        decimals : int, optional
            As in `to_frame`.
        """
        return latex_table(self.to_frame(decimals), caption, label)

    def __repr__(self) -> str:
        return self.to_frame().to_string()

    def _repr_html_(self) -> str:
        return self.to_frame().to_html()


def summarise(scores: pd.DataFrame, metric: str = "ece", columns: str | Sequence[str] = "target") -> Summary:
    """A table of one score from `evaluate`: a row for each method, with standard errors over the seeds.

    Each target counts once in a column, however many seeds it has, and each column counts once in the mean.

    Parameters
    ----------
    scores : DataFrame
        From `evaluate`, with a row for each run and method.
    metric : str, default="ece"
        Any column of scores.
    columns : str or sequence of str, default="target"
        One column of ``scores`` or several, such as ``"target"`` or ``"benchmark"``. Different benchmarks, profiles
        and augmentations are never pooled under one of these: each that varies becomes a level of the headings.

    Returns
    -------
    summary : Summary
        Print it, or call its ``to_frame`` or ``to_latex``.

    Examples
    --------
    >>> scores = pd.DataFrame({"method": "ts", "target": ["art", "art", "photo", "photo"], "seed": [0, 1, 0, 1],
    ...                        "access": "source only", "ece": [0.10, 0.12, 0.03, 0.03]})
    >>> summarise(scores).to_frame().loc["source only"]  # doctest: +NORMALIZE_WHITESPACE
                   art      photo       Mean
    Method
    TS      11.0 ± 1.0  3.0 ± 0.0  7.0 ± 0.5
    """
    check_choice(metric, "metric", scores.select_dtypes("number").columns)
    columns = as_list(columns)
    for column in columns:
        check_choice(column, "columns", scores.columns.drop("method"))
    if set(columns) <= set(KEYS):
        varying = [key for key in KINDS_OF_MODEL if key in scores and scores[key].nunique() > 1]
        columns = [key for key in KEYS if key in varying + columns] if set(varying) - set(columns) else columns
    access = scores.groupby("method", sort=False)["access"].first().sort_values(key=_rank_of_access, kind="stable")
    rows = access.index.tolist()
    floor = _unused(FLOOR, access.index)
    if metric == "ece" and FLOOR in scores:
        one_a_run = scores.drop_duplicates([key for key in dict.fromkeys(KEYS + columns) if key in scores])
        scores = pd.concat([scores, one_a_run.assign(method=floor, ece=one_a_run[FLOOR])])
        rows.append(floor)

    target_keys = [key for key in KEYS if key in scores and key not in ("seed", *columns)]
    targets = scores.groupby(["method", *columns, *target_keys], sort=False)[metric].agg(["mean", "sem"])
    cells = targets.groupby(["method", *columns], sort=False).agg({"mean": "mean", "sem": _error_of_mean})
    order = scores.groupby(columns, sort=False).size().index
    mean, se = (cells[name].unstack(columns).reindex(index=rows, columns=order) for name in ("mean", "sem"))
    heading = _unused(MEAN, order.get_level_values(0))
    last = heading if len(columns) == 1 else (heading, *[""] * (len(columns) - 1))
    mean[last] = mean.mean(axis=1, skipna=False)
    se[last] = se.apply(_error_of_mean, axis=1)
    if floor in rows:
        se.loc[floor] = np.nan
    return Summary(metric, mean, se, access)


def _unused(name: str, taken: pd.Index) -> str:
    """``name``, or in brackets if a user's target or method is called so."""
    return _unused(f"({name})", taken) if name in taken else name


def _error_of_mean(errors: pd.Series) -> float:
    """The standard error of a mean of independent values, from theirs."""
    return float(np.linalg.norm(errors)) / len(errors)


def _rank_of_access(access: pd.Series) -> pd.Series:
    return access.map({name: place for place, name in enumerate(ACCESS.values())})


def _heading(key: str, value: object) -> str:
    if key == "benchmark":
        return benchmark(str(value)).title
    return TRAINING_VARIANTS.get(str(value), str(value)) if key == "augmentation" else str(value)
