"""Experiment A: does naive calibration raise accuracy on unseen domains?"""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from ocdlib.calibrators.multi_domain import MultiDomainCalibrator, positive_probability
from ocdlib.core.checks import check_count
from ocdlib.records.store import Experiment, Parameters, Result, records_table, seed_of
from ocdlib.study.thesis import common
from ocdlib.study.thesis.common import CLASSIFIERS, five_fold_refit, thesis_classifiers
from ocdlib.tabular.synthetic import make_domains, split_rows

EXPERIMENT = Experiment("naive_calibration", 1)
N_SOURCES = N_UNSEEN = 4


def compute(task: Parameters, own: Any = None) -> Result:
    """One data set, with the thesis's classifiers or with the reader's ``own``."""
    seed = seed_of({name: task[name] for name in ("dataset", "n_rows")})
    classifiers = {CLASSIFIERS[name]: classifier for name, classifier in thesis_classifiers(seed).items()}
    classifiers = classifiers if own is None else {task["classifier"]: common.seeded(own, seed)}
    data = make_domains(N_SOURCES + N_UNSEEN, task["n_rows"], 4, 4, random_state=seed)
    X = normalize(data.X)
    y = data.y
    unseen = data.domains >= N_SOURCES
    rng = np.random.default_rng(seed)
    train, validation = split_rows(np.flatnonzero(~unseen), data.domains, rng)
    validation = rng.permutation(validation)  # Folds are cut in order, and none should leave out a whole domain.
    rows = []
    for name, classifier in classifiers.items():
        with common.ignoring_convergence():
            classifier.fit(X[train], y[train])
            refit = five_fold_refit(classifier, X[validation], y[validation])
        frozen = MultiDomainCalibrator(classifier, "naive").fit(X[validation], y[validation])
        folds = [positive_probability(fold.estimator, X[unseen]) for fold in refit.calibrated_classifiers_]
        arms = {
            "before": positive_probability(classifier, X[unseen]),
            "frozen": positive_probability(frozen, X[unseen]),
            "single": folds[0],
            "control": np.mean(folds, axis=0),
            "refit": positive_probability(refit, X[unseen]),
        }
        for arm, scores in arms.items():
            means = common.domain_scores(y[unseen], scores, data.domains[unseen])
            rows.append({"classifier": name, "arm": arm, **means})
    return Result.from_rows(rows, common.fingerprint(data))


def experiment_a(
    n_datasets: int = 200,
    n_rows: int = 6000,
    scheduler: str | None = None,
    classifiers: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Classifiers trained on four domains and scored on four others, before and after calibration.

    Parameters
    ----------
    n_datasets : int, default=200
        The number of synthetic data sets.
    n_rows : int, default=6000
        The size of a domain, at least 500.
    scheduler : str, default=None
        A Dask scheduler's address, on which to compute the records that are missing.
    classifiers : mapping of str to classifier, default=None
        Any scikit-learn classifiers by name, by default the thesis's seven. Those seven have shipped records. Any other
        is run on the same data sets and splits, and recorded under its name and settings.

    Returns
    -------
    DataFrame
        The ``accuracy``, ``auroc``, positive-class ``ece`` and ``brier`` score of each ``dataset``, ``classifier`` and
        ``arm``, averaged over the unseen domains. The arm ``"before"`` is the trained model, and ``"frozen"`` that
        model under an isotonic map. ``"refit"`` is `five_fold_refit`, ``"control"`` the mean of its five models
        without their maps, and ``"single"`` the first of them.
    """
    check_count(n_datasets, "n_datasets", 2)
    check_count(n_rows, "n_rows", common.MIN_ROWS)
    tasks = [{"dataset": number, "n_rows": n_rows} for number in range(n_datasets)]
    shipped = thesis_classifiers()
    frames = []

    @cache
    def recorded() -> pd.DataFrame:
        return common.with_ids(
            records_table(EXPERIMENT.run(compute, tasks, scheduler=scheduler)), classifier=CLASSIFIERS
        )

    if classifiers is None:
        return recorded()
    check_count(len(classifiers), "The number of classifiers")
    for name, classifier in classifiers.items():
        if settings := common.own_settings(name, classifier, shipped):
            own = [task | {"classifier": name} | settings for task in tasks]
            records = EXPERIMENT.run(partial(compute, own=classifier), own, scheduler=scheduler)
            frames.append(records_table(records).drop(columns="settings"))
        else:
            frames.append(recorded()[recorded()["classifier"] == name])
    return pd.concat(frames, ignore_index=True)
