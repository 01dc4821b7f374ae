"""How many labels does a new domain need? Draw some at random from each target, many times over, and score the fits."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from ocdlib import metrics
from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.few_labels import FewLabelCalibrator
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.calibrators.solver import fit_temperature, softmax
from ocdlib.calibrators.temperature import TemperatureScaling
from ocdlib.calibrators.transductive import FEWEST_ROWS
from ocdlib.core.checks import as_list, check_count
from ocdlib.core.outputs import Outputs
from ocdlib.records.arrays import nest, under
from ocdlib.records.benchmarks import CONFIRMATION, FROZEN, UNSEEN, YOURS, benchmark
from ocdlib.records.catalogue import FINE_TUNED, OWN_RUNS, fingerprint, select
from ocdlib.records.loading import load_runs
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Parameters, Record, Result, seed_of

__all__ = ["Simulations", "aims", "simulations"]

EXPERIMENT = Experiment("few_labels", 1)
FINE_TUNED_BENCHMARKS = ("pacs", "digits4", "office_caltech10", "aerial5", "office31")
FROZEN_BENCHMARKS = ("pacs", "digits4", "office_caltech10", "aerial5", "sentiment3", "gas_drift", "office31", "fdu_mtl")
KINDS = {"sentiment3": "Text", "fdu_mtl": "Text", "gas_drift": "Sensors", "heart_disease": "Tables", "oulad": "Tables"}

CURVE_LABELS = (0, 5, 10, 25, 50, 100, 200, np.inf)
OPTION_LABELS = (0, 25, 100)
GUARANTEE_LABELS = (25, 100, 400, 1600)
PRECISIONS = (0.8, 0.9, 0.95)
N_UNLABELLED = 500
COSTLY = 4  # A fit with class_shift or source takes several times as long, and gets one draw in this many.

Row = dict[str, Any]


class Simulations(NamedTuple):
    """Four tables of means over the draws of labels, as fractions, for each ``benchmark``, ``profile`` and ``target``.

    In each, ``data`` names the benchmark with its model, ``kind`` is the kind of data and model, and ``role`` is
    "Design", "Confirmation" or "Yours".

    Attributes
    ----------
    curves
        The ``ece``, ``nll`` and ``floor`` after fitting a ``method`` on a number of ``labels``. Half of a target is
        scored, and the labels come from the other half. Infinity stands for all of that half. The methods are
        ``"few_labels"`` and ``"ts_on_labels"``, and with no label both are the source's TS.
    options
        The same, with ``accuracy`` and ``classwise_ece``, for each ``option`` of `ocdlib.FewLabelCalibrator`.
    guarantees
        For each number of ``labels``, ``class_shift`` and ``precision``. How often the interval ``covered`` the
        accuracy, its ``width``, and the ``error`` of its mean beside the ``counting_error`` of the labels alone. How
        often a threshold was ``certified``, and how often one was ``broken``; the share of rows ``accepted``. How
        often the fewest labels had ``foreseen`` that this many would do, and how often they had ``foreseen_rightly``.
    label_free
        The ``error`` of each ``estimate`` of accuracy that uses no label, as estimate minus truth.
    """

    curves: pd.DataFrame
    options: pd.DataFrame
    guarantees: pd.DataFrame
    label_free: pd.DataFrame


def simulations(
    benchmarks: str | Sequence[str] = FINE_TUNED_BENCHMARKS,
    frozen_benchmarks: str | Sequence[str] = FROZEN_BENCHMARKS,
    profile: str = "",
    n_draws: int = 40,
) -> Simulations:
    """The simulations of the chapter "How many labels do I need?", on the models of the first seed.

    They come from records. Those that are missing are computed, in a few seconds a target.

    Parameters
    ----------
    benchmarks, profile
        Benchmarks of fine-tuned models or of your own predictions, and a profile of theirs, as in `ocdlib.load_runs`.
    frozen_benchmarks
        Benchmarks of heads on frozen features.
    n_draws
        How often the labels are drawn for each target.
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


def aims(found: Simulations) -> pd.DataFrame:
    """The aims that were set for `ocdlib.FewLabelCalibrator` beforehand, and how it fares on each role's benchmarks.

    Returns
    -------
    DataFrame
        By ``role`` and ``aim``: the ``measured`` value, the ``limit`` that it must not exceed, and whether it is
        ``met``. The largest values are those of the worst benchmark, and the others are means over benchmarks.
        The last two aims take the worse of ``class_shift`` on and off.
    """
    tables = {}
    for role, curves in found.curves.groupby("role", sort=False):
        means = curves.pivot_table(["ece", "nll"], "data", ["method", "labels"])
        ece, nll = means["ece"].mean(), means["nll"]["few_labels"]
        rise = nll.drop(columns=0).sub(nll[0], axis="index")
        guarantees = found.guarantees[found.guarantees["role"] == role]
        covered = guarantees.groupby(["class_shift", "data"])["covered"].mean().groupby("class_shift").mean()
        broken = guarantees.groupby(["data", "class_shift", "precision"])["broken"].mean()
        rows = {
            "ECE with 25 labels, against plain TS with 50": (ece["few_labels", 25], ece["ts_on_labels", 50]),
            "ECE with 25 labels, against 3/4 of source TS": (ece["few_labels", 25], 0.75 * ece["few_labels", 0]),
            "Largest rise in NLL, with any number of labels": (rise.max(axis=None), 0.01),
            "Share of intervals that miss the accuracy": (1 - covered.min(), 0.07),
            "Largest share of thresholds that fall short": (broken.max(), 0.05),
        }
        tables[role] = pd.DataFrame.from_dict(rows, "index", columns=["measured", "limit"])
    table = pd.concat(tables, names=["role", "aim"])
    return table.assign(met=table["measured"] <= table["limit"])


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


def simulate(part: str, run: Run, n_draws: int) -> pd.DataFrame:
    """One of the `Simulations` on one run, averaged over its draws."""
    draw_rows, keys = PARTS[part]
    rng = np.random.default_rng(seed_of({"part": part, "benchmark": run.benchmark, "target": run.target}))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # A fit at its bound is a result here.
        draws = pd.DataFrame(draw_rows(run, n_draws, rng))
    return draws.groupby(keys, sort=False).mean().reset_index().assign(target=run.target)


def _curves(run: Run, n_draws: int, rng: np.random.Generator) -> Iterator[Row]:
    logits, y = _after(TemperatureScaling(), run)[0], run.test_labels
    floor = _floor(logits, y)
    for _ in range(n_draws):
        scored, pool = np.array_split(rng.permutation(len(y)), 2)
        for count in CURVE_LABELS:
            chosen = pool[: int(min(count, len(pool)))]
            plain = softmax(logits[scored], fit_temperature(logits[chosen], y[chosen]) if count else 1.0)
            few = FewLabelCalibrator().fit(logits[chosen], y[chosen]).predict_proba(logits[scored])
            for method, proba in {"ts_on_labels": plain, "few_labels": few}.items():
                yield {"method": method, "labels": float(count), "floor": floor} | _scores(y[scored], proba)


def _options(run: Run, n_draws: int, rng: np.random.Generator) -> Iterator[Row]:
    (logits, source), y = _after(TemperatureScaling(), run), run.test_labels
    options: dict[str, tuple[np.ndarray, Any]] = {"default": (logits, None), "class_shift": (logits, None)}
    if len(y) >= FEWEST_ROWS:
        options["source"] = logits, source
    if len(y) >= FEWEST_ROWS and _has_views(run):
        options["shift_aware_source"] = _after(ShiftAwareTemperatureScaling(), run)
    floor = _floor(logits, y)
    for _ in range(-(-n_draws // COSTLY)):
        scored, pool = np.array_split(rng.permutation(len(y)), 2)
        for count in OPTION_LABELS:
            chosen = pool[:count]
            for option, (start, its_source) in options.items():
                few = FewLabelCalibrator(class_shift=option == "class_shift")
                few.fit(start[chosen], y[chosen], np.delete(start, chosen, axis=0), source=its_source)
                proba, truth = few.predict_proba(start[scored]), y[scored]
                more = {
                    "accuracy": metrics.accuracy(truth, proba),
                    "classwise_ece": metrics.classwise_ece(truth, proba),
                }
                yield {"option": option, "labels": count, "floor": floor} | _scores(truth, proba) | more


def _guarantees(run: Run, n_draws: int, rng: np.random.Generator) -> Iterator[Row]:
    """The target stands for the whole population: rows are drawn with replacement, and so the truth is known."""
    logits, y = _after(TemperatureScaling(), run)[0], run.test_labels
    for draw in range(n_draws):
        for class_shift in [False] if draw % COSTLY else [False, True]:
            forecasts: dict[float, float] = {}
            for count in GUARANTEE_LABELS:
                chosen, others = rng.integers(len(y), size=count), rng.integers(len(y), size=N_UNLABELLED)
                few = FewLabelCalibrator(class_shift).fit(logits[chosen], y[chosen], logits[others])
                confidence, correct = few.predict_proba(logits).max(axis=1), few.predict(logits) == y
                interval = {
                    "covered": few.accuracy_.low <= correct.mean() <= few.accuracy_.high,
                    "width": few.accuracy_.high - few.accuracy_.low,
                    "error": abs(few.accuracy_.mean - correct.mean()),
                    "counting_error": abs(few.correct_.mean() - correct.mean()),
                }
                for precision in PRECISIONS:
                    certificate = few.certificate(precision)
                    accepted = confidence >= certificate.threshold
                    foreseen = forecasts.setdefault(precision, certificate.labels_needed or np.inf) <= count
                    yield (
                        {"class_shift": class_shift, "labels": count, "precision": precision}
                        | interval
                        | {
                            "certified": certificate.certified,
                            "broken": bool(accepted.any() and correct[accepted].mean() < precision),
                            "accepted": accepted.mean(),
                            "foreseen": foreseen,
                            "foreseen_rightly": foreseen and certificate.certified,
                        }
                    )


def _label_free(run: Run, n_draws: int, rng: np.random.Generator) -> Iterator[Row]:
    def estimates(calibrator: Calibrator) -> dict[str, float]:
        logits, source = _after(calibrator, run)
        enough = len(logits) >= FEWEST_ROWS
        return FewLabelCalibrator().fit(unlabelled=logits, source=source if enough else None).label_free_accuracy_

    found = {"source_accuracy": np.mean(run.validation.logits.argmax(axis=1) == run.validation_labels)}
    found |= estimates(TemperatureScaling())
    if _has_views(run):
        found |= {f"shift_aware_{name}": value for name, value in estimates(ShiftAwareTemperatureScaling()).items()}
    accuracy = np.mean(run.test.logits.argmax(axis=1) == run.test_labels)
    yield from ({"estimate": name, "error": value - accuracy} for name, value in found.items())


# For each of the `Simulations`: what yields its rows, and the columns that tell its rows apart.
PARTS: dict[str, tuple[Callable[[Run, int, np.random.Generator], Iterator[Row]], list[str]]] = {
    "curves": (_curves, ["method", "labels"]),
    "options": (_options, ["option", "labels"]),
    "guarantees": (_guarantees, ["class_shift", "labels", "precision"]),
    "label_free": (_label_free, ["estimate"]),
}


def _after(calibrator: Calibrator, run: Run) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """After calibrating at the source: the target's logits, and the source's with their labels."""

    def scaled(outputs: Outputs) -> np.ndarray:
        return outputs.logits / calibrator.predict_temperature(outputs)[:, None]

    calibrator.fit(run.validation, run.validation_labels)
    return scaled(run.test), (scaled(run.validation), run.validation_labels)


def _has_views(run: Run) -> bool:
    needed = ShiftAwareTemperatureScaling().needs(fitting=False)
    return needed <= run.validation.fields().keys() & run.test.fields().keys()


def _floor(logits: np.ndarray, y: np.ndarray) -> float:
    """On half of a target, at the confidences that all of its labels would give."""
    return metrics.ece_floor(FewLabelCalibrator().fit(logits, y).predict_proba(logits[::2]))


def _scores(y: np.ndarray, proba: np.ndarray) -> Row:
    return {"ece": metrics.ece(y, proba), "nll": metrics.nll(y, proba)}


def _table(part: str, record: Record) -> pd.DataFrame:
    name, profile = record.parameters["benchmark"], record.parameters["profile"]
    role = CONFIRMATION if name in UNSEEN else benchmark(name).role  # As it was when the method was frozen.
    experiment = select(name, profile)[0].experiment
    if experiment == FINE_TUNED:
        kind, model = "Images, fine-tuned", "fine-tuned"
    elif experiment == OWN_RUNS:
        kind, model = "Your predictions", profile or "your model"
    else:
        kind, model = KINDS.get(name, "Frozen features" if role == YOURS else "Images, frozen"), profile
    table, role = pd.DataFrame(under(part, record.arrays)), role.capitalize()
    return table.assign(benchmark=name, profile=profile, data=f"{benchmark(name).title}, {model}", kind=kind, role=role)
