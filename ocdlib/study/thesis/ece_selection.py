"""Experiment C: does the network with the lowest ECE on the source domains do best on unseen ones?"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ocdlib.core.checks import check_count
from ocdlib.metrics import density_ece
from ocdlib.records.store import Experiment, Parameters, Result, records_table, seed_of
from ocdlib.study.thesis import common
from ocdlib.tabular.selection import MEASURES, Measure, domain_errors
from ocdlib.tabular.synthetic import SyntheticDomains, make_domains, split_rows


class Shape(NamedTuple):
    n_sources: int
    n_unseen: int
    n_features: int  # Invariant ones, and as many spurious ones.
    hidden: tuple[int, int]


EXPERIMENT = Experiment("ece_selection", 1)
SHAPES = {"A": Shape(7, 8, 4, (2, 4)), "B": Shape(7, 8, 5, (2, 4)), "C": Shape(10, 10, 7, (2, 6))}
# "thesis" is measured on whole source domains, training rows included. The other three use validation rows.
ERRORS: dict[str, Measure] = {
    "thesis": MEASURES["rms"],
    "rms": MEASURES["rms"],
    "ece": MEASURES["ece"],
    "density": partial(density_ece, debias=False),  # As it was published, which is what the thesis proposes to try.
}
N_INVARIANT_ONLY = 10


def draw(shape: Shape, n_rows: int, seed: int) -> SyntheticDomains:
    size = shape.n_features
    return make_domains(
        shape.n_sources + shape.n_unseen, n_rows, size, size, scale=1, mean_range=200, random_state=seed
    )


def compute(task: Parameters) -> Result:
    from ocdlib.study.thesis.networks import NetworkRecipe, train_networks  # Reading records must not load torch.

    shape = SHAPES[task["shape"]]
    seed = seed_of({"shape": task["shape"], "dataset": task["dataset"]})
    data = draw(shape, task["n_rows"], seed)
    recipe = NetworkRecipe(shape.hidden)
    y = data.y
    domains = data.domains
    source = data.domains < shape.n_sources
    seeds = seed + 1 + np.arange(task["n_networks"])
    splits = [split_rows(np.flatnonzero(source), domains, np.random.default_rng(own)) for own in seeds]
    train = np.stack([rows for rows, _ in splits])
    predictions = train_networks(data.X, y, train, seeds, recipe, random_state=seed).predict(data.X)
    few = slice(N_INVARIANT_ONLY)
    invariant = train_networks(data.invariant, y, train[few], seeds[few], recipe, random_state=seed)
    reference = np.mean((invariant.predict(data.invariant[~source]) > 0.5) == y[~source])

    rows = []
    for scores, (_, validation) in zip(predictions, splits, strict=True):
        correct = (scores > 0.5) == y
        row = {"validation": correct[validation].mean(), "unseen": correct[~source].mean(), "invariant": reference}
        for name, measure in ERRORS.items():
            on = source if name == "thesis" else validation
            errors = domain_errors(y[on], scores[on], domains[on], measure)
            row |= {f"{name}_mean": np.mean(errors), f"{name}_worst": np.max(errors)}
        rows.append(row)
    return Result.from_rows(rows, common.fingerprint(data))


def experiment_c(n_networks: int = 400, n_rows: int = 5000, scheduler: str | None = None) -> pd.DataFrame:
    """Networks that differ only in their seed, on one data set of each of the thesis's three shapes.

    Parameters
    ----------
    n_networks : int, default=400
        The number of networks on each data set.
    n_rows : int, default=5000
        The size of a domain, at least 500.
    scheduler : str, default=None
        A Dask scheduler's address, on which to compute the records that are missing.

    Returns
    -------
    DataFrame
        A row for each network, with its ``shape`` and ``dataset``, and its accuracy on ``validation`` rows and on
        ``unseen`` domains. ``invariant`` is the unseen accuracy of networks that see no spurious feature. Each measure
        of calibration error (``thesis``, ``rms``, ``ece``, ``density``) has its mean over the training domains, as in
        ``ece_mean``, and its largest value, as in ``ece_worst``.
    """
    largest_first = [(shape, 0) for shape in reversed(SHAPES)]
    return _run(largest_first, n_networks, n_rows, scheduler).sort_values("shape", kind="stable")


def experiment_c_repeated(
    n_datasets: int = 30, n_networks: int = 100, n_rows: int = 5000, scheduler: str | None = None
) -> pd.DataFrame:
    """`experiment_c` on ``n_datasets`` further data sets, which take the three shapes in turn.

    Parameters
    ----------
    n_datasets : int, default=30
    n_networks : int, default=100
        The number of networks on each data set.
    n_rows : int, default=5000
        The size of a domain, at least 500.
    scheduler : str, default=None
        A Dask scheduler's address, on which to compute the records that are missing.

    Returns
    -------
    DataFrame
        With the columns of `experiment_c`.
    """
    check_count(n_datasets, "n_datasets", 2)
    return _run([("ABC"[number % 3], number + 1) for number in range(n_datasets)], n_networks, n_rows, scheduler)


def _run(datasets: list[tuple[str, int]], n_networks: int, n_rows: int, scheduler: str | None) -> pd.DataFrame:
    check_count(n_networks, "The number of networks", 5)
    check_count(n_rows, "n_rows", common.MIN_ROWS)
    tasks = [
        {"shape": shape, "dataset": number, "n_networks": n_networks, "n_rows": n_rows} for shape, number in datasets
    ]
    return records_table(EXPERIMENT.run(compute, tasks, scheduler=scheduler))
