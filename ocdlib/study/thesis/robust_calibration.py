"""The thesis's future work: other calibration maps and CLOvE, on synthetic and real tables, one domain left out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ocdlib.calibrators._numerics.curves import FITS
from ocdlib.calibrators.multi_domain import MultiDomainCalibrator, positive_probability
from ocdlib.core.checks import as_list, check_count
from ocdlib.core.files import StrPath
from ocdlib.methods import title
from ocdlib.metrics import ece_floor
from ocdlib.reading.tables import MAX_CATEGORIES, MAX_DOMAINS
from ocdlib.records.store import Experiment, Parameters, Record, Result, records_table, seed_of
from ocdlib.study.thesis import common
from ocdlib.tabular.real import Columns, DomainTable, read_dataset
from ocdlib.tabular.synthetic import make_domains

EXPERIMENT = Experiment("robust_calibration", 1)
FLOORS = Experiment("table_floors", 1)
MODELS = {"logistic": "Logistic regression", "boosting": "Boosted trees", "bayes": "Naive Bayes", "network": "Network"}
METHODS = {name: title(name) for name in ["none", *FITS]} | {"clove_1": "CLOvE 1", "clove_10": "CLOvE 10"}
CLOVE_WEIGHTS = {"none": 0.0, "clove_1": 1.0, "clove_10": 10.0}
N_SYNTHETIC_DOMAINS = 5
VALIDATION_SHARE = 0.25
MIN_DOMAIN_ROWS = 10
N_NETWORKS = 4
STEPS = 800


def compute(table: DomainTable, task: Parameters) -> Result:
    """One random split, with each domain left out in turn."""
    rows = []
    for target, X, train, validation, seed in _folds(table, task):
        unseen = table.domains == target
        predictions = _maps(X, table, train, validation, seed) | _networks(X, table, train, seed)
        for (model, method), members in predictions.items():
            scores = [common.domain_scores(table.y[unseen], each[unseen], table.domains[unseen]) for each in members]
            names = {"target": str(target), "model": MODELS[model], "method": METHODS[method]}
            rows.append({**names, **pd.DataFrame(scores).mean()})
    return Result.from_rows(rows, table.fingerprint())


def compute_floors(table: DomainTable, task: Parameters) -> Result:
    """The ECE that logistic regression would score on each domain if its probabilities were exactly right."""
    rows = []
    for target, X, train, _, _ in _folds(table, task):
        model = LogisticRegression(max_iter=1000).fit(X[train], table.y[train])
        proba = positive_probability(model, X[table.domains == target])
        rows.append({"target": str(target), "n": len(proba), "floor": ece_floor(proba)})
    return Result.from_rows(rows, table.fingerprint())


def on_synthetic(function: Callable[[DomainTable, Parameters], Result], task: Parameters) -> Result:
    data = make_domains(N_SYNTHETIC_DOMAINS, task["n_rows"], random_state=seed_of(task))
    table = DomainTable(pd.DataFrame(data.X), data.y, data.domains)
    return Result(function(table, task).arrays, common.fingerprint(data))


def read_domain_table(
    path: StrPath,
    label: str,
    domain: str,
    positive: list[str] | None = None,
    group: str = "",
    *,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> DomainTable:
    """Read your table as a binary task. Every column but ``label``, ``domain`` and ``group`` is a feature.

    Parameters
    ----------
    path : str or Path
        A CSV, Parquet or JSON lines file.
    label, domain : str
        The columns of the class and of the domain. There must be 3 to 50 domains, each with 10 rows or more.
    positive : list of str, default=None
        The labels of class 1. Without it the label needs two values, and the later one is positive.
    group : str, default=""
        A column of people or other groups, whose rows stay on one side of every split.
    keep, drop : sequence of str, default=()
        Columns to use as features, and to leave out. One that looks like an identifier must be in either.

    Returns
    -------
    DomainTable
        For `maps_on_table`.
    """
    table = read_dataset(path, Columns(label, domain, group=group, keep=as_list(keep), drop=as_list(drop)))
    table = table.binary(positive)
    sizes = pd.Series(table.domains).value_counts()
    if not 3 <= len(sizes) <= MAX_DOMAINS:
        raise ValueError(f"{domain!r} has {len(sizes)} values, but leaving one out needs 3 to {MAX_DOMAINS} domains.")
    if sizes.min() < MIN_DOMAIN_ROWS:
        raise ValueError(f"The domain {sizes.idxmin()!r} has {sizes.min()} rows, but needs {MIN_DOMAIN_ROWS} or more.")
    return replace(table, X=table.X.replace([np.inf, -np.inf], np.nan).reset_index(drop=True))


def maps_on_synthetic(n_datasets: int = 10, n_rows: int = 2000, scheduler: str | None = None) -> pd.DataFrame:
    """`maps_on_table` on synthetic data sets of five domains of ``n_rows`` rows. Each data set is a ``seed``.

    Parameters
    ----------
    n_datasets : int, default=10
    n_rows : int, default=2000
        The size of a domain, at least 500.
    scheduler : str, default=None
        A Dask scheduler's address, on which to compute the records that are missing.

    Returns
    -------
    DataFrame
        With the columns of `maps_on_table`.
    """
    check_count(n_datasets, "n_datasets", 2)
    check_count(n_rows, "n_rows", common.MIN_ROWS)
    tasks = [{"table": "synthetic", "seed": number, "n_rows": n_rows} for number in range(n_datasets)]
    floors = records_table(FLOORS.run(partial(on_synthetic, compute_floors), tasks, scheduler=scheduler))
    scores = records_table(EXPERIMENT.run(partial(on_synthetic, compute), tasks, scheduler=scheduler))
    return common.with_ids(scores, model=MODELS, method=METHODS).merge(floors, "left")


def maps_on_table(
    name: str, table: DomainTable | None = None, n_splits: int = 5, scheduler: str | None = None, *, redo: bool = False
) -> pd.DataFrame:
    """Four maps on three classifiers, and CLOvE on a network, with each domain of a binary table left out in turn.

    Parameters
    ----------
    name : str
        A recorded table, such as ``"heart_disease"`` or ``"oulad"``, or your name for ``table``.
    table : DomainTable, default=None
        From `read_domain_table` or `load_real_table`. Without it, the records of ``name`` are read.
    n_splits : int, default=5
        The number of random splits of ``table`` into training and validation rows.
    scheduler : str, default=None
        A Dask scheduler's address, on which to compute the records that are missing.
    redo : bool, default=False
        Whether to compute records of your own where ocdlib ships some of the same ``table``.

    Returns
    -------
    DataFrame
        The ``accuracy``, ``auroc``, positive-class ``ece`` and ``brier`` score of each ``seed``, ``target``, ``model``
        and ``method``. ``n`` is the size of the target. ``floor`` is the ECE that logistic regression would score
        there if its probabilities were exactly right.
    """
    check_count(n_splits, "n_splits")
    records = _recorded(name) if table is None else _computed(name, table, n_splits, scheduler, redo)
    scores = common.with_ids(records_table(records), model=MODELS, method=METHODS)
    if not (floors := FLOORS.read([records[0].parameters | {"seed": 0}])):  # Release 0.1 recorded none.
        return scores.assign(n=np.nan, floor=np.nan)
    return scores.merge(pd.DataFrame(floors[0].arrays), "left")


def _computed(name: str, table: DomainTable, n_splits: int, scheduler: str | None, redo: bool) -> list[Record]:
    """The table's fingerprint is a parameter, so an edited file is never taken for the old one."""
    task = {"table": name, "seed": 0, "data": table.fingerprint()}
    FLOORS.run(partial(compute_floors, table), [task], scheduler=scheduler, redo=redo)
    tasks = [task | {"seed": seed} for seed in range(n_splits)]
    return EXPERIMENT.run(partial(compute, table), tasks, scheduler=scheduler, redo=redo)


def _recorded(name: str) -> list[Record]:
    if not (records := EXPERIMENT.search("table", table=name)):
        raise ValueError(f"There are no records of the table {name!r}. To make them, pass it as `table`.")
    if len({record.header["fingerprint"] for record in records}) > 1:
        raise ValueError(
            f"Your records of {name!r} in {EXPERIMENT.folders()[0]} come from several versions of that table. "
            "Keep those of one: their files' names start alike."
        )
    return records


def _folds(table: DomainTable, task: Parameters) -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray, int]]:
    """For each domain left out: its name, the encoded features, the training and validation rows, and a seed."""
    for target in np.unique(table.domains):
        seed = seed_of(task | {"target": str(target)})
        train, validation = _split(table, table.domains != target, np.random.default_rng(seed))
        if len(np.unique(table.y[train])) < 2:
            raise ValueError(f"Without the domain {str(target)!r}, the training rows hold a single class.")
        yield target, _encode(table.X, train), train, validation, seed


def _split(table: DomainTable, source: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation rows. No group has rows in both, or in either and the domain left out."""
    shared = np.isin(table.row_groups, table.row_groups[~source])
    groups = rng.permutation(np.unique(table.row_groups[source & ~shared]))
    if len(groups) < 1 / VALIDATION_SHARE:
        raise ValueError("Nearly every group has rows in the domain left out, so none are left to train on.")
    held_out = np.isin(table.row_groups, groups[: int(VALIDATION_SHARE * len(groups))])
    return np.flatnonzero(source & ~shared & ~held_out), np.flatnonzero(source & held_out)


def _encode(X: pd.DataFrame, train: np.ndarray) -> np.ndarray:
    """Numbers with the median for missing values, and text as indicators, all learned on the training rows."""
    numbers = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler())
    text = OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES, sparse_output=False)
    encoder = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), (text, make_column_selector(dtype_exclude="number"))
    )
    X = X.rename(columns=str)
    return encoder.fit(X.iloc[train]).transform(X)


def _maps(
    X: np.ndarray, table: DomainTable, train: np.ndarray, validation: np.ndarray, seed: int
) -> dict[tuple[str, str], np.ndarray]:
    models = {
        "logistic": LogisticRegression(max_iter=1000),
        "boosting": HistGradientBoostingClassifier(early_stopping=False, random_state=seed),
        "bayes": GaussianNB(),
    }
    predictions = {}
    for name, model in models.items():
        predictions[name, "none"] = positive_probability(model.fit(X[train], table.y[train]), X)[None]
        for method in FITS:
            calibrated = MultiDomainCalibrator(model, method)
            calibrated.fit(X[validation], table.y[validation], table.domains[validation])
            predictions[name, method] = positive_probability(calibrated, X)[None]
    return predictions


def _networks(X: np.ndarray, table: DomainTable, train: np.ndarray, seed: int) -> dict[tuple[str, str], np.ndarray]:
    """The same few networks at each weight of CLOvE. Tables differ in size, so training is counted in steps."""
    from ocdlib.study.thesis.networks import NetworkRecipe, train_networks  # Reading records must not load torch.

    epochs = int(np.ceil(STEPS / np.ceil(len(train) / NetworkRecipe.batch_size)))
    recipe = NetworkRecipe(hidden=(8, 8), epochs=epochs, patience=epochs)
    rows = np.tile(train, (N_NETWORKS, 1))
    seeds = seed + np.arange(N_NETWORKS)
    return {
        ("network", method): train_networks(
            X, table.y, rows, seeds, recipe, domains=table.domains, clove=weight, random_state=seed
        ).predict(X)
        for method, weight in CLOVE_WEIGHTS.items()
    }
