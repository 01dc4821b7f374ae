"""Experiment B: do more training domains raise accuracy on unseen ones?"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ocdlib.calibrators.multi_domain import positive_probability
from ocdlib.core.checks import check_choice, check_count
from ocdlib.records.store import Experiment, Parameters, Result, records_table, seed_of
from ocdlib.study.thesis import common
from ocdlib.study.thesis.settings import N_INVARIANT, N_SOURCES, SCRIPT, STORED, Settings
from ocdlib.tabular.classifiers import CLASSIFIERS, five_fold_refit
from ocdlib.tabular.synthetic import split_rows

EXPERIMENT = Experiment("domain_count", 2)
N_SPURIOUS, OTHER_SPURIOUS = 4, (2, 7)
STEPS = range(1, N_SOURCES + 1)
# With k as the step: how many domains each design takes, and how many domains' worth of rows in all.
DESIGNS = {"growing": lambda k: (k, k), "one_domain": lambda k: (1, k), "fixed_total": lambda k: (k, 1)}
Rows = list[dict[str, Any]]


class Trial:
    """One data set with its source domains in one order. Classifiers are fitted on the first few of these."""

    def __init__(self, task: Parameters, settings: Settings, classifiers: Iterable[str], own: Any = None) -> None:
        draw = {name: task[name] for name in ("dataset", "order", "n_rows", "n_spurious")}
        seed = seed_of({"dataset": task["dataset"], "n_spurious": task["n_spurious"]})
        self.rng = np.random.default_rng(seed_of(draw))  # Every classifier meets the same order and splits.
        self.order = self.rng.permutation(N_SOURCES)
        self.n_rows, self.scaler = task["n_rows"], settings.scaler
        self.data = settings.draw(self.n_rows, task["n_spurious"], self.order[0], seed)
        self.classifiers = {
            name: settings.classifiers(seed)[name] if own is None else common.seeded(own, seed) for name in classifiers
        }

    def curves(self, designs: Iterable[str]) -> Rows:
        """Every step of these designs. A fit that two designs share is made once."""
        steps = {(design, k): DESIGNS[design](k) for design, k in product(designs, STEPS)}
        fits = {cell: self.fit(*cell) for cell in sorted(set(steps.values()))}
        return [{"design": design, "k": k} | row for (design, k), cell in steps.items() for row in fits[cell]]

    def step(self, design: str, k: int, columns: slice = slice(None)) -> Rows:
        """k whole domains, under the name ``design``."""
        return [{"design": design, "k": k} | row for row in self.fit(k, k, columns)]

    def invariant_only(self) -> Rows:
        return self.step("invariant", N_SOURCES, slice(N_INVARIANT))

    def fit(self, n_domains: int, size: int, columns: slice = slice(None)) -> Rows:
        """Each classifier's accuracy on the unseen domains, from ``size`` domains' worth of rows."""
        X, y, domains = self.data.X[:, columns], self.data.y, self.data.domains
        each = self.n_rows * size // n_domains
        chosen = np.concatenate([np.flatnonzero(domains == domain)[:each] for domain in self.order[:n_domains]])
        train, validation = split_rows(chosen, domains, self.rng)
        validation, unseen = self.rng.permutation(validation), domains >= N_SOURCES
        scaler = self.scaler().fit(X[train])
        X_validation, X_unseen = scaler.transform(X[validation]), scaler.transform(X[unseen])
        rows = []
        for name, classifier in self.classifiers.items():
            with common.converged_or_not():
                refit = five_fold_refit(classifier, X_validation, y[validation])
            accuracy = np.mean((positive_probability(refit, X_unseen) > 0.5) == y[unseen])
            rows.append({"n_domains": n_domains, "size": size, "classifier": name, "accuracy": accuracy})
        return rows


def compute(task: Parameters, own: Any = None) -> Result:
    """One data set in one order, with the classifier that the task names or with the reader's ``own``."""
    trial = Trial(task, STORED, [task["classifier"]], own)
    if task["n_spurious"] != N_SPURIOUS:  # These runs serve only to look for a threshold.
        return Result.from_rows(trial.curves(["fixed_total"]), common.fingerprint(trial.data))
    script = Trial(task, SCRIPT, [task["classifier"]], own)
    rows = trial.curves(DESIGNS) + trial.invariant_only() + script.step("script", 1) + script.step("script", N_SOURCES)
    return Result.from_rows(rows, common.fingerprint(trial.data))


def experiment_b(
    n_datasets: int = 10,
    n_orders: int = 1,
    n_rows: int = 5000,
    classifiers: Sequence[str] | Mapping[str, Any] = tuple(CLASSIFIERS),
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Accuracy on five unseen domains, as ten training domains are added one by one.

    Parameters
    ----------
    n_datasets, n_orders
        The number of synthetic data sets, and of random orders in which each one's domains are added.
    n_rows
        The size of a domain, at least 500.
    classifiers
        Ids from `CLASSIFIERS`, or any scikit-learn classifiers by name. One that is not the thesis's is run on the same
        data sets and splits, and recorded under its name and settings.
    scheduler
        A Dask scheduler's address, on which to compute the records that are missing.

    Returns
    -------
    DataFrame
        The ``accuracy`` of each ``dataset``, ``order``, ``classifier``, ``design`` and step ``k``. The fit used
        ``n_domains`` domains, and ``size`` domains' worth of rows in all. The designs are ``"growing"`` (k whole
        domains), ``"one_domain"`` (k times the rows of the first) and ``"fixed_total"`` (one domain's worth of rows
        from k domains). ``"invariant"`` is the last step of ``"growing"`` without the spurious features, and
        ``"script"`` its first and last step with the settings of the thesis's published script.

        ``n_spurious`` is 4. Logistic regression also has ``"fixed_total"`` with 2 and 7 spurious features.
    """
    check_count(n_datasets, "n_datasets", 2)
    check_count(n_orders, "n_orders")
    check_count(n_rows, "n_rows", common.MIN_ROWS)
    check_count(len(classifiers), "The number of classifiers")
    shipped, frames = STORED.classifiers(0), []
    if not isinstance(classifiers, Mapping):
        for name in classifiers:
            check_choice(name, "A classifier", CLASSIFIERS)
        classifiers = {name: shipped[name] for name in classifiers}
    for name, classifier in classifiers.items():
        settings = common.own_settings(name, classifier, shipped)
        counts = [N_SPURIOUS, *OTHER_SPURIOUS] if name == "logistic" else [N_SPURIOUS]
        tasks = [
            {"classifier": name, "dataset": dataset, "order": order, "n_rows": n_rows, "n_spurious": count} | settings
            for count, dataset, order in product(counts, range(n_datasets), range(n_orders))
        ]
        records = EXPERIMENT.run(partial(compute, own=classifier if settings else None), tasks, scheduler=scheduler)
        frames.append(records_table(records).drop(columns=list(settings)))
    return pd.concat(frames, ignore_index=True)
