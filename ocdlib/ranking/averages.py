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
    return by_case(by_target).groupby("benchmark", sort=False).mean()


def minus(by_target: pd.DataFrame, rival: str) -> pd.DataFrame:
    return by_target.sub(by_target[rival], axis=0)


def on_the_targets_of(by_target: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """``values`` in every column, on just those targets on which that column has a score."""
    return (0 * by_target).add(values, axis=0)


def gains(losses: pd.DataFrame, rival: str) -> pd.DataFrame:
    """On each benchmark, how far each method's mean loss lies below the rival's, as a share of the size of TS's.

    All three means are over the targets on which both the method and the rival have a score.
    """
    lead = -minus(losses, rival)
    return by_benchmark(lead) / _scale(lead, losses["ts"])


def gain_samples(losses: pd.DataFrame, rival: str) -> pd.DataFrame:
    """The values whose mean is the gain, and over which its interval is taken.

    They are the `gains` or, if there is a single benchmark, its domains' differences on the same scale.
    """
    if len(losses.index.unique("benchmark")) > 1:
        return gains(losses, rival)
    lead = -minus(losses, rival)
    weights = lead.notna() / lead.groupby("profile").transform("count")  # The cases need not have the same targets.
    shares = (lead * weights / weights.sum()).groupby("target", sort=False).sum(min_count=1)
    return shares * shares.count() / _scale(lead, losses["ts"]).iloc[0]


def intervals(samples: pd.DataFrame) -> pd.DataFrame:
    """A row for each column: the ``mean`` of its ``n`` values, and the t interval from ``low`` to ``high``."""
    unknown = Estimate(np.nan, np.nan, np.nan, 0)
    rows = [mean_interval(column.dropna()) if column.notna().any() else unknown for _, column in samples.items()]
    return pd.DataFrame(rows, samples.columns, Estimate._fields)


def _scale(lead: pd.DataFrame, of_ts: pd.Series) -> pd.DataFrame:
    """A benchmark on which TS has a score of 0 has no scale, and so no gain."""
    size = by_benchmark(on_the_targets_of(lead, of_ts)).abs()
    return size.where(size > 0)


def quantile_edges(values: pd.Series, n_bins: int) -> np.ndarray:
    """The edges of ranges of one value a target, in which the benchmarks weigh about equally. Tied ranges merge."""
    weights = 1 / values.groupby("benchmark").transform("size").to_numpy()
    order = np.argsort(values.to_numpy())
    shares = np.cumsum(weights[order]) / weights.sum()
    upper = values.to_numpy()[order][np.searchsorted(shares, np.arange(1, n_bins + 1) / n_bins - 1e-9)]
    return np.unique([values.min() - 1e-3, *upper])
