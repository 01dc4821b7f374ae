"""Experiment B: do more training domains raise accuracy on unseen ones?

The thesis's text gives neither the generator's settings nor the scaling. `STORED` is inferred from the data and results
in its repository. `SCRIPT` follows its published script, which did not write those results.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.datasets import make_classification
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC

from ocdlib.calibrators.multi_domain import positive_probability
from ocdlib.core.checks import check_choice, check_count
from ocdlib.records.store import Experiment, Parameters, Result, records_table, seed_of
from ocdlib.study.thesis import common
from ocdlib.study.thesis.common import CLASSIFIERS, five_fold_refit, thesis_classifiers
from ocdlib.tabular.boosting import BoostedRegressions, BoostedStumps
from ocdlib.tabular.synthetic import SyntheticDomains, add_spurious_features, split_rows

N_SOURCES = 10
N_UNSEEN = 5
N_INVARIANT = 3
TREE_DEPTH = 5
EXPERIMENT = Experiment("domain_count", 2)
N_SPURIOUS = 4
OTHER_SPURIOUS = (2, 7)
STEPS = range(1, N_SOURCES + 1)
# With k as the step: how many domains each design takes, and how many domains' worth of rows in all.
DESIGNS = {"growing": lambda k: (k, k), "one_domain": lambda k: (1, k), "fixed_total": lambda k: (k, 1)}
Rows = list[dict[str, Any]]


@cache
def invariant_task() -> tuple[np.ndarray, np.ndarray]:
    """The one call whose rows, shuffled, are the invariant features of the thesis's stored data sets."""
    return make_classification(125_000, N_INVARIANT, n_informative=N_INVARIANT, n_redundant=0, random_state=42)


def draw_like_stored(n_rows: int, n_spurious: int, first: int, seed: int) -> SyntheticDomains:
    """New domains on `invariant_task`. The domain ``first`` is large enough to be the one-domain control."""
    sizes = np.full(N_SOURCES + N_UNSEEN, n_rows)
    sizes[first] *= N_SOURCES
    domains = np.repeat(np.arange(len(sizes)), sizes)
    rng = np.random.default_rng(seed)
    invariant, y = invariant_task()
    rows = rng.choice(len(y), len(domains), replace=len(domains) > len(y))
    return add_spurious_features(invariant[rows], y[rows], domains, n_spurious, 200, rng)


def classifiers_of_a(seed: int) -> dict[str, Any]:
    return thesis_classifiers(seed, TREE_DEPTH)


def classifiers_of_script(seed: int) -> dict[str, Any]:
    classifiers = classifiers_of_a(seed)
    classifiers["network"].set_params(max_iter=100)
    svm = SVC(kernel="linear", class_weight="balanced", max_iter=500)
    return classifiers | {"svm": svm, "adaboost": BoostedRegressions(balanced=True)}


def classifiers_of_stored(seed: int) -> dict[str, Any]:
    """The stored ECEs are those of an SVM that has converged, and of an AdaBoost that is certain on one domain."""
    return classifiers_of_script(seed) | {"svm": classifiers_of_a(seed)["svm"], "adaboost": BoostedStumps()}


class Settings(NamedTuple):
    draw: Callable[[int, int, int, int], SyntheticDomains]
    scaler: Callable[[], TransformerMixin]
    classifiers: Callable[[int], dict[str, Any]]


STORED = Settings(draw_like_stored, StandardScaler, classifiers_of_stored)
SCRIPT = Settings(draw_like_stored, Normalizer, classifiers_of_script)


class OrderedDomains:
    """One data set with its source domains in one order. Classifiers are fitted on the first few of these."""

    def __init__(self, task: Parameters, settings: Settings, classifiers: Iterable[str], own: Any = None) -> None:
        draw = {name: task[name] for name in ("dataset", "order", "n_rows", "n_spurious")}
        seed = seed_of({"dataset": task["dataset"], "n_spurious": task["n_spurious"]})
        self.rng = np.random.default_rng(seed_of(draw))  # Every classifier meets the same order and splits.
        self.order = self.rng.permutation(N_SOURCES)
        self.n_rows = task["n_rows"]
        self.scaler = settings.scaler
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
        X = self.data.X[:, columns]
        y = self.data.y
        domains = self.data.domains
        each = self.n_rows * size // n_domains
        chosen = np.concatenate([np.flatnonzero(domains == domain)[:each] for domain in self.order[:n_domains]])
        train, validation = split_rows(chosen, domains, self.rng)
        validation = self.rng.permutation(validation)
        unseen = domains >= N_SOURCES
        scaler = self.scaler().fit(X[train])
        X_validation = scaler.transform(X[validation])
        X_unseen = scaler.transform(X[unseen])
        rows = []
        for name, classifier in self.classifiers.items():
            with common.ignoring_convergence():
                refit = five_fold_refit(classifier, X_validation, y[validation])
            accuracy = np.mean((positive_probability(refit, X_unseen) > 0.5) == y[unseen])
            rows.append({"n_domains": n_domains, "size": size, "classifier": name, "accuracy": accuracy})
        return rows


def compute(task: Parameters, own: Any = None) -> Result:
    """One data set in one order, with the classifier that the task names or with the reader's ``own``."""
    stored = OrderedDomains(task, STORED, [task["classifier"]], own)
    if task["n_spurious"] != N_SPURIOUS:  # These runs serve only to look for a threshold.
        return Result.from_rows(stored.curves(["fixed_total"]), common.fingerprint(stored.data))
    script = OrderedDomains(task, SCRIPT, [task["classifier"]], own)
    rows = (
        stored.curves(DESIGNS) + stored.invariant_only() + script.step("script", 1) + script.step("script", N_SOURCES)
    )
    return Result.from_rows(rows, common.fingerprint(stored.data))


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
    n_datasets : int, default=10
        The number of synthetic data sets.
    n_orders : int, default=1
        The number of random orders in which each one's domains are added.
    n_rows : int, default=5000
        The size of a domain, at least 500.
    classifiers : sequence of str, or mapping of str to classifier, default=all of CLASSIFIERS
        Ids from `CLASSIFIERS`, or any scikit-learn classifiers by name. One that is not the thesis's is run on the same
        data sets and splits, and recorded under its name and settings.
    scheduler : str, default=None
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
    shipped = STORED.classifiers(0)
    frames = []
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
