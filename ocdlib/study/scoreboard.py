"""Every benchmark and kind of model under the same methods, and the aims that the recommended ones were held to.

Some methods refit the model many times, so the scores are kept as records.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from ocdlib import metrics
from ocdlib.core.checks import as_list
from ocdlib.core.outputs import Outputs
from ocdlib.evaluation import METHODS, applicable, fit_method
from ocdlib.evaluation.fitting import probabilities
from ocdlib.evaluation.scoring import floor_of, score
from ocdlib.records import catalogue, loading
from ocdlib.records.benchmarks import ROLES, benchmark, is_frozen
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Parameters, Record, Result

__all__ = ["RECOMMENDED", "aims", "by_case", "by_target", "load_scores", "record_scores"]

EXPERIMENT = Experiment("scoreboard", 1)
FINE_TUNED, HEAD, TABLE = "Fine-tuned network", "Head on a frozen encoder", "Model of a table"
TREES = "frozen,head=trees"

#: The id of the method that the book recommends for each kind of model, without target data.
RECOMMENDED = {FINE_TUNED: "shift_aware", HEAD: "cross_domain", TABLE: "cross_domain"}
SCORED = [
    *("none", "ts", "ts_softened", "ts_unrelated", "sklearn_random", "sklearn_grouped", "cts"),
    *("shift_aware_released", "shift_aware_train", "shift_aware", "cross_domain", "atc", "oracle"),
]
LEAST_SHARE_OF_GAP, MOST_EXCESS = 0.5, 0.01


class Case(NamedTuple):
    """One kind of model on one benchmark."""

    benchmark: str
    profile: str
    title: str


CASES = [
    Case("pacs", "cpu", "PACS, ResNet-18"),
    Case("digits4", "cpu", "Digits-4, ResNet-18"),
    Case("office_caltech10", "cpu", "Office-Caltech-10, ResNet-18"),
    Case("aerial5", "cpu", "Aerial-5, ResNet-18"),
    Case("pacs", "frozen", "PACS, DINOv2"),
    Case("digits4", "frozen", "Digits-4, DINOv2"),
    Case("office_caltech10", "frozen", "Office-Caltech-10, DINOv2"),
    Case("aerial5", "frozen", "Aerial-5, DINOv2"),
    Case("sentiment3", "frozen", "Sentiment-3, MiniLM"),
    Case("gas_drift", "frozen", "Gas drift, logistic"),
    Case("gas_drift", TREES, "Gas drift, trees"),
    Case("heart_disease", "frozen", "Heart disease, logistic"),
    Case("heart_disease", TREES, "Heart disease, trees"),
    Case("oulad", "frozen", "OULAD, logistic"),
    Case("oulad", TREES, "OULAD, trees"),
    Case("office31", "cpu", "Office-31, ResNet-18"),
    Case("office31", "frozen", "Office-31, DINOv2"),
    Case("fdu_mtl", "frozen", "FDU-MTL, MiniLM"),
]


def load_scores(names: str | Sequence[str] | None = None) -> pd.DataFrame:
    """The recorded scores of the book's benchmarks, or of those in ``names``, with ECE in 10 bins.

    A benchmark of your own is scored on first use, with each profile that it has records of, and again when it has
    more runs. Logits alone cannot be scored, since no `RECOMMENDED` method works on them.

    Returns
    -------
    DataFrame
        That of `ocdlib.evaluate`, with more columns. ``case`` names the benchmark and its model. ``model`` is a key of
        `RECOMMENDED`, and ``data`` is ``"images"``, ``"text"`` or ``"features"``. ``role`` is ``"design"`` if the
        methods were designed on the benchmark, ``"confirmation"`` if it was scored only after they were frozen, or
        ``"yours"``. ``validation_accuracy`` and ``home_ece`` are measured on the source domains' validation rows.
    """
    cases = CASES if names is None else [case for name in dict.fromkeys(as_list(names)) for case in _cases_of(name)]
    tables = []
    for case in cases:
        task = _task(case.benchmark, case.profile)
        record = (EXPERIMENT.read([task]) or [record_scores(case.benchmark, case.profile)])[0]
        columns = {name: values for name, values in record.arrays.items() if "/" not in name}
        role = benchmark(case.benchmark).role
        tables.append(pd.DataFrame(columns).assign(case=case.title, **record.header["details"], role=role))
    tables.sort(key=lambda table: (ROLES.index(table["role"][0]), list(RECOMMENDED).index(table["model"][0])))
    return pd.concat(tables, ignore_index=True)


def by_target(scores: pd.DataFrame, metric: str = "ece") -> pd.DataFrame:
    """From `load_scores`, one row for each target domain, with its mean score over the seeds under each method's id.

    The column ``ours`` repeats the `RECOMMENDED` method's. ``shift`` is the validation accuracy minus the target's.
    """
    keys = ["role", "model", "data", "case", "target"]
    plain = scores[scores["method"] == "ts"]
    runs = plain.assign(shift=plain["validation_accuracy"] - plain["accuracy"])
    ours = scores[scores["method"] == scores["model"].map(RECOMMENDED)].assign(method="ours")
    both = pd.concat([scores, ours])
    means = both.pivot_table(metric, keys, "method").reindex(columns=both["method"].unique())
    return runs.groupby(keys, sort=False)[["shift", "floor"]].mean().join(means).reset_index()


def by_case(scores: pd.DataFrame, metric: str = "ece") -> pd.DataFrame:
    """The means of `by_target` over each case's targets."""
    return by_target(scores, metric).groupby(["role", "model", "case"], sort=False).mean(numeric_only=True)


def aims(scores: pd.DataFrame) -> pd.DataFrame:
    """For each role and kind of model, the three aims of its `RECOMMENDED` method. Each case counts once in a mean.

    ``gap_closed`` is its gain over TS in mean ECE, as a share of the oracle's: at least a half. ``worst_excess`` is the
    most by which its ECE exceeds TS's in a case: at most 0.01. ``nll_change`` is its mean NLL minus TS's: at most 0.
    The columns that end in ``_met`` say whether each holds.
    """
    groups = ["role", "model"]
    errors, losses = by_case(scores), by_case(scores, "nll")
    mean = errors.groupby(groups, sort=False).mean()
    table = pd.DataFrame(
        {
            "gap_closed": (mean["ts"] - mean["ours"]) / (mean["ts"] - mean["oracle"]),
            "worst_excess": (errors["ours"] - errors["ts"]).groupby(groups, sort=False).max(),
            "nll_change": (losses["ours"] - losses["ts"]).groupby(groups, sort=False).mean(),
        }
    )
    return table.assign(
        gap_met=mean["ts"] - mean["ours"] >= LEAST_SHARE_OF_GAP * (mean["ts"] - mean["oracle"]),
        excess_met=table["worst_excess"] <= MOST_EXCESS,
        nll_met=table["nll_change"] <= 0,
    )


def record_scores(name: str, profile: str) -> Record:
    """Score all methods on one benchmark and profile anew, and record it among your results."""
    runs = loading.load_runs(name, profile, "plain")
    if RECOMMENDED[HEAD if is_frozen(profile) else FINE_TUNED] not in applicable(runs):
        raise ValueError(
            f"{name!r} holds too little for our methods, which refit a model or read its views of altered images. "
            "The chapters your_own_method, few_labels and explorer need only logits."
        )
    EXPERIMENT.record(lambda task: _score(runs), [task := _task(name, profile)], workers=1)
    return EXPERIMENT.read([task])[0]


def recorded_refits(run: Run) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each recorded method that refits the model: its confidence in each test row, and whether it is right."""
    if run.training is None or not run.header:
        return {}
    found = {}
    for record in EXPERIMENT.read([_task(run.benchmark, run.profile)]):
        for method in SCORED:
            key = f"{method}/{run.seed}/{run.target}"
            if f"confidence/{key}" in record.arrays:
                found[method] = record.arrays[f"confidence/{key}"].astype(float), record.arrays[f"correct/{key}"]
    return found


def _cases_of(name: str) -> list[Case]:
    if known := [case for case in CASES if case.benchmark == name]:
        return known
    profiles = catalogue.recorded_profiles(name) or ["cpu"]  # Without records, reading them raises the usual error.
    return [Case(name, profile, f"{benchmark(name).title}, {profile}") for profile in profiles]


def _task(name: str, profile: str) -> Parameters:
    return {"benchmark": name, "profile": profile, "data": catalogue.fingerprint(name, profile)}


def _score(runs: Sequence[Run]) -> Result:
    rows, arrays = [], {}
    for run in map(_with_unrelated_data, runs):
        at_home = np.mean(run.validation.logits.argmax(axis=1) == run.validation_labels)
        shared = {"floor": floor_of(run), "validation_accuracy": at_home}
        for name in [name for name in SCORED if name in applicable(run)]:
            method, fitted = METHODS[name], fit_method(run, name)
            away = probabilities(method, fitted, run.test)
            home = probabilities(method, fitted.settle(run.validation) if method.settles else fitted, run.validation)
            home_ece = metrics.ece(run.validation_labels, home)
            rows.append(
                run.keys()
                | {"method": name, "access": method.access, "n": len(away)}
                | score(run.test_labels, away)
                | shared
                | {"home_ece": home_ece}
            )
            if method.fitted_on == "training":
                arrays[f"confidence/{name}/{run.seed}/{run.target}"] = away.max(axis=1).astype(np.float32)
                arrays[f"correct/{name}/{run.seed}/{run.target}"] = away.argmax(axis=1) == run.test_labels
    kind = _input_of(runs[0])
    model = FINE_TUNED if not is_frozen(runs[0].profile) else TABLE if kind == "features" else HEAD
    table = Result.from_rows(rows, runs[0].header["fingerprint"], model=model, data=kind)
    return replace(table, arrays={**table.arrays, **arrays})


def _input_of(run: Run) -> str:
    return run.header["details"].get("input", "images")


def _with_unrelated_data(run: Run) -> Run:
    """The run with the view "unrelated", from the nearest thing to unrelated data that the records hold.

    That is validation images under the strongest noise for a fine-tuned network, another benchmark's images for a head
    on the book's image encoder, and otherwise validation rows in which each feature is shuffled on its own.
    """
    validation, rng = run.validation, np.random.default_rng(0)
    if run.training is None:
        if "noise" not in validation.views:
            return run
        logits = validation.views["noise"][-1]
    else:
        other = loading.load_runs("pacs" if run.benchmark == "aerial5" else "aerial5", "frozen")[0]
        if other.header["details"]["encoder"] == run.header["details"]["encoder"]:
            features = rng.choice(other.validation.require("features"), len(validation))
        else:
            features = rng.permuted(validation.require("features"), axis=0)
        head = clone(run.training.estimator).fit(run.training.features, run.training.labels)
        logits = Outputs(head.decision_function(features)).logits
    views = validation.views | {"unrelated": logits[None]}
    outputs = Outputs(validation.logits, validation.domains, validation.features, views, validation.distances)
    return replace(run, validation=outputs)
