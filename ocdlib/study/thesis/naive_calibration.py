"""Experiment A: does naive calibration raise accuracy on unseen domains?"""

import numpy as np
import pandas as pd
from sklearn.preprocessing import normalize

from ocdlib.calibrators.multi_domain import MultiDomainCalibrator, positive_probability
from ocdlib.core.checks import check_count
from ocdlib.records.store import Experiment, Parameters, Result, records_table, seed_of
from ocdlib.study.thesis import common
from ocdlib.tabular.classifiers import CLASSIFIERS, five_fold_refit, thesis_classifiers
from ocdlib.tabular.synthetic import make_domains, split_rows

EXPERIMENT = Experiment("naive_calibration", 1)
N_SOURCES = N_UNSEEN = 4


def compute(task: Parameters) -> Result:
    seed = seed_of(task)
    data = make_domains(N_SOURCES + N_UNSEEN, task["n_rows"], 4, 4, random_state=seed)
    X, y, unseen = normalize(data.X), data.y, data.domains >= N_SOURCES
    rng = np.random.default_rng(seed)
    train, validation = split_rows(np.flatnonzero(~unseen), data.domains, rng)
    validation = rng.permutation(validation)  # Folds are cut in order, and none should leave out a whole domain.
    rows = []
    for name, classifier in thesis_classifiers(seed).items():
        with common.converged_or_not():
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
            rows.append({"classifier": CLASSIFIERS[name], "arm": arm, **means})
    return Result.from_rows(rows, common.fingerprint(data))


def experiment_a(n_datasets: int = 200, n_rows: int = 6000, scheduler: str | None = None) -> pd.DataFrame:
    """Seven classifiers trained on four domains and scored on four others, before and after calibration.

    Parameters
    ----------
    n_datasets, n_rows
        The number of synthetic data sets, and the size of a domain, at least 500.
    scheduler
        A Dask scheduler's address, on which to compute the records that are missing.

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
    scores = records_table(EXPERIMENT.run(compute, tasks, scheduler=scheduler))
    return common.with_ids(scores, classifier=CLASSIFIERS)
