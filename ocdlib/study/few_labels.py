"""How many labels does a new domain need? Draw some at random from each target, many times over, and score the fits."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from ocdlib import metrics
from ocdlib.calibrators._numerics.label_checks import skip_label_checks
from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.temperature import TemperatureScaling
from ocdlib.core.checks import as_list, check_count
from ocdlib.evaluation import predict
from ocdlib.records.benchmarks import FROZEN, benchmark
from ocdlib.records.catalogue import FineTunedEntry, fingerprint, load_runs, select
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Parameters, Record, Result, nest, seed_of, under

__all__ = ["Simulations", "simulations"]

EXPERIMENT = Experiment("few_labels", 4)
FINE_TUNED_BENCHMARKS = ("pacs", "office_caltech10")
FROZEN_BENCHMARKS = ("sentiment3", "gas_drift", "heart_disease")

CURVE_LABELS = (5, 10, 25, 50, 100, 200)
GUARANTEE_LABELS = (25, 100, 400, 1600)
PRECISIONS = (0.8, 0.9, 0.95)
N_UNLABELLED = 500

Row = dict[str, Any]


class Simulations(NamedTuple):
    """Two tables of means over the draws of labels, as fractions, for each ``benchmark``, ``profile`` and ``target``.

    In each, ``data`` names the benchmark with its model, and ``role`` is "Design", "Confirmation" or "Yours".

    Attributes
    ----------
    curves : DataFrame
        The ``ece`` and ``nll`` of a ``method`` with a number of ``labels``. Half of a target is scored, and the labels
        come from the other half, or are all of it if it has fewer. ``"few_labels"`` and ``"ts_sample"`` use them.
        ``"none"``, ``"ts"`` and ``"oracle"`` do not, and are there to compare with.
    guarantees : DataFrame
        For each number of ``labels`` and ``precision``. How often the interval ``covered`` the accuracy, its
        ``width``, and the ``error`` of its mean beside the ``counting_error`` of the labels alone. How often a
        threshold was ``certified``, and how often one was ``broken``; the share of rows ``accepted``. For the
        threshold that is not certified, the share ``expected_accepted`` and their true ``expected_precision``.
    """

    curves: pd.DataFrame
    guarantees: pd.DataFrame


def simulations(
    benchmarks: str | Sequence[str] = FINE_TUNED_BENCHMARKS,
    frozen_benchmarks: str | Sequence[str] = FROZEN_BENCHMARKS,
    profile: str = "",
    n_draws: int = 20,
) -> Simulations:
    """The simulations of the chapter "How many labels do I need?", on the models of the first seed.

    They come from records. Those that are missing are computed, in about ten seconds a target.

    Parameters
    ----------
    benchmarks : str or sequence of str, default=("pacs", "office_caltech10")
        Benchmarks of fine-tuned models, or of your own predictions.
    frozen_benchmarks : str or sequence of str, default=("sentiment3", "gas_drift", "heart_disease")
        Benchmarks of heads on frozen features.
    profile : str, default=""
        A profile of ``benchmarks``. If empty, the default of `ocdlib.load_runs`.
    n_draws : int, default=20
        How often the labels are drawn for each target.

    Returns
    -------
    Simulations
    """
    check_count(n_draws, "n_draws")
    pairs = [
        (name, profile or entry.keys["profile"])
        for name in as_list(benchmarks)
        for entry in select(name, profile or None)
    ]
    pairs += [(name, FROZEN) for name in as_list(frozen_benchmarks)]
    if not pairs:
        raise ValueError("benchmarks and frozen_benchmarks are both empty. Name at least one benchmark.")
    tasks = [task(name, its_profile, n_draws) for name, its_profile in dict.fromkeys(pairs)]
    records = EXPERIMENT.run(compute, tasks, workers=1)
    return Simulations(*(pd.concat([_table(part, each) for each in records], ignore_index=True) for part in PARTS))


def task(name: str, profile: str, n_draws: int) -> Parameters:
    """A record's parameters. They name the runs, so that a benchmark with other or further runs gets new records."""
    return {"benchmark": name, "profile": profile, "n_draws": n_draws, "data": fingerprint(name, profile)}


def compute(task: Parameters) -> Result:
    runs = load_runs(task["benchmark"], task["profile"])
    runs = [run for run in runs if run.seed == runs[0].seed]
    arrays: dict[str, np.ndarray] = {}
    for part in PARTS:
        rows = [row for run in runs for row in simulate(part, run, task["n_draws"]).to_dict("records")]
        arrays |= nest(part, Result.from_rows(rows, task["data"]).arrays)
    return Result(arrays, task["data"])


@skip_label_checks()
def simulate(part: str, run: Run, n_draws: int) -> pd.DataFrame:
    """One of the `Simulations` on one run, averaged over its draws."""
    draw_rows, keys = PARTS[part]
    rng = np.random.default_rng(seed_of({"part": part, "benchmark": run.benchmark, "target": run.target}))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # A fit at its bound is a result here.
        draws = pd.DataFrame(draw_rows(run, n_draws, rng))
    return draws.groupby(keys, sort=False).mean().reset_index().assign(target=run.target)


def _curves(run: Run, n_draws: int, rng: np.random.Generator) -> Iterator[Row]:
    test = run.test
    y = run.test_labels
    auto = AutoCalibrator().fit(run.validation, run.validation_labels).settle(test)
    fixed = {method: predict(run, method) for method in ("none", "ts", "oracle")}
    for _ in range(n_draws):
        scored, pool = np.array_split(rng.permutation(len(y)), 2)
        for count in CURVE_LABELS:
            chosen = pool[:count]
            fitted = {
                "ts_sample": TemperatureScaling(published=True).fit(test[chosen], y[chosen]),
                "few_labels": auto.learn(test[chosen], y[chosen]),
            }
            learned = {name: each.predict_proba(test[scored]) for name, each in fitted.items()}
            for method, proba in ({name: each[scored] for name, each in fixed.items()} | learned).items():
                given = y[scored], proba
                yield {"method": method, "labels": count, "ece": metrics.ece(*given), "nll": metrics.nll(*given)}


def _guarantees(run: Run, n_draws: int, rng: np.random.Generator) -> Iterator[Row]:
    """The target stands for the whole population: rows are drawn with replacement, and so the truth is known."""
    test = run.test
    y = run.test_labels
    auto = AutoCalibrator().fit(run.validation, run.validation_labels)
    for _ in range(n_draws):
        auto.settle(test[rng.integers(len(y), size=N_UNLABELLED)])
        for count in GUARANTEE_LABELS:
            chosen = rng.integers(len(y), size=count)
            proba = auto.learn(test[chosen], y[chosen]).predict_proba(test)
            confidence = proba.max(axis=1)
            correct = proba.argmax(axis=1) == y
            interval = {
                "covered": auto.accuracy_.low <= correct.mean() <= auto.accuracy_.high,
                "width": auto.accuracy_.high - auto.accuracy_.low,
                "error": abs(auto.accuracy_.mean - correct.mean()),
                "counting_error": abs(correct[chosen].mean() - correct.mean()),
            }
            for precision in PRECISIONS:
                certificate = auto.certificate(precision)
                accepted = confidence >= certificate.threshold
                expected = confidence >= auto.expected_threshold(precision)
                threshold = {
                    "certified": certificate.certified,
                    "broken": bool(accepted.any() and correct[accepted].mean() < precision),
                    "accepted": accepted.mean(),
                    "expected_accepted": expected.mean(),
                    "expected_precision": correct[expected].mean() if expected.any() else np.nan,
                }
                yield {"labels": count, "precision": precision} | interval | threshold


# For each of the `Simulations`: what yields its rows, and the columns that tell its rows apart.
PARTS: dict[str, tuple[Callable[[Run, int, np.random.Generator], Iterator[Row]], list[str]]] = {
    "curves": (_curves, ["method", "labels"]),
    "guarantees": (_guarantees, ["labels", "precision"]),
}


def _table(part: str, record: Record) -> pd.DataFrame:
    name, profile = record.parameters["benchmark"], record.parameters["profile"]
    model = "fine-tuned" if isinstance(select(name, profile)[0], FineTunedEntry) else profile or "your model"
    table = pd.DataFrame(under(part, record.arrays))
    role = benchmark(name).role.capitalize()
    return table.assign(benchmark=name, profile=profile, data=f"{benchmark(name).title}, {model}", role=role)
