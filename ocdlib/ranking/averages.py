"""Means in which each benchmark counts once, and within it each case, and within that each target.

The frames here have a column for each method, and a row for each target of each case, under the index `TARGET`.
"""

import numpy as np
import pandas as pd

from ocdlib.stats import Estimate, mean_interval

CASE = ["benchmark", "profile"]
TARGET = ["role", "model", "data", *CASE, "target"]


def by_case(by_target: pd.DataFrame) -> pd.DataFrame:
    return by_target.groupby(TARGET[:-1], sort=False).mean()


def by_benchmark(by_target: pd.DataFrame) -> pd.DataFrame:
    return _over_cases(by_case(by_target))


def minus(by_target: pd.DataFrame, rival: str) -> pd.DataFrame:
    return by_target.sub(by_target[rival], axis=0)


def where_scored(scores: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """``values`` in every column, in just those rows in which that column has a score."""
    return (0 * scores).add(values, axis=0)


def gains(losses: pd.DataFrame, rival: str, of_ts: pd.Series | None = None) -> pd.DataFrame:
    """On each benchmark, how far each method's mean loss lies below the rival's, as a share of the size of TS's.

    All three means are over the cases on which both the method and the rival have a score. ``of_ts`` replaces TS's
    losses as the scale.
    """
    lead = by_case(-minus(losses, rival))
    return _over_cases(lead) / _scale(lead, by_case(losses["ts"] if of_ts is None else of_ts))


def gain_samples(losses: pd.DataFrame, rival: str) -> pd.DataFrame:
    """The values whose mean is the gain, and over which its interval is taken.

    They are the `gains` or, if there is a single benchmark, its domains' differences on the same scale.
    """
    if len(losses.index.unique("benchmark")) > 1:
        return gains(losses, rival)
    lead = -minus(losses, rival)
    weights = lead.notna() / lead.groupby("profile").transform("count")  # The cases need not have the same targets.
    shares = (lead * weights / weights.sum()).groupby("target", sort=False).sum(min_count=1)
    return shares * shares.count() / _scale(by_case(lead), by_case(losses["ts"])).iloc[0]


def intervals(samples: pd.DataFrame) -> pd.DataFrame:
    """A row for each column: the ``mean`` of its ``n`` values, and the t interval from ``low`` to ``high``."""
    unknown = Estimate(np.nan, np.nan, np.nan, 0)
    rows = [mean_interval(column.dropna()) if column.notna().any() else unknown for _, column in samples.items()]
    return pd.DataFrame(rows, samples.columns, Estimate._fields)


def quantile_edges(values: pd.Series, n_bins: int) -> np.ndarray:
    """The edges of ranges of one value a target, in which the benchmarks weigh about equally. Tied ranges merge."""
    weights = 1 / values.groupby("benchmark").transform("size").to_numpy()
    order = np.argsort(values.to_numpy())
    shares = np.cumsum(weights[order]) / weights.sum()
    upper = values.to_numpy()[order][np.searchsorted(shares, np.arange(1, n_bins + 1) / n_bins - 1e-9)]
    return np.unique([values.min() - 1e-3, *upper])


def _over_cases(cases: pd.DataFrame) -> pd.DataFrame:
    return cases.groupby("benchmark", sort=False).mean()


def _scale(lead: pd.DataFrame, of_ts: pd.Series) -> pd.DataFrame:
    """From values for each case. A benchmark on which TS has a score of 0 has no scale, and so no gain."""
    size = _over_cases(where_scored(lead, of_ts)).abs()
    return size.where(size > 0)
