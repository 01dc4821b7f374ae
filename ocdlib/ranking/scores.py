"""One method's scores on one benchmark: from its record, or computed.

A record is of a method's id, and holds the fingerprint of the benchmark's runs. Other scores of a built-in method are
cached. A user's method is scored on every call.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ocdlib import metrics
from ocdlib.core.cache import cached
from ocdlib.core.checks import as_list
from ocdlib.core.logits import softmax
from ocdlib.core.parallel import run_tasks
from ocdlib.evaluation import fitting
from ocdlib.evaluation.scoring import oracle_temperature, score
from ocdlib.methods import METHODS, UNLABELLED, Method, as_method
from ocdlib.ranking.cases import Suite, at_home, runs_of, suites, with_views
from ocdlib.ranking.shifts import record_shifts
from ocdlib.records.benchmarks import BENCHMARKS, FURTHER, YOURS
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Parameters, Result

EXPERIMENT = Experiment("leaderboard", 2)
# Raise an id's revision, which starts at 1, when its algorithm changes. Records of another revision are then ignored.
REVISIONS: dict[str, int] = {}
CANNOT_RUN, FAILED, NOT_RECORDED = "cannot run", "failed", "not recorded"
N_HOME_RUNS = 3  # The first runs of a case, on which a method is also scored at home.
HOME_METRICS = ("brier", "ece", "nll")

#: Functions ``(y, proba)`` that give a number, by the name of their column.
Metrics = Mapping[str, Callable[[np.ndarray, np.ndarray], float]]


class Prediction(NamedTuple):
    """What a method said of the rows that it is scored on, and the accuracy that it expects."""

    labels: np.ndarray
    proba: np.ndarray
    estimate: dict[str, float]


def scored_benchmarks() -> list[str]:
    """The book's benchmarks that have been entered in the leaderboard, which a record of TS on them shows."""
    books = [name for name, known in BENCHMARKS.items() if known.role != YOURS]
    return [name for name in books if EXPERIMENT.find({"benchmark": name, "method": "ts"})]


def recorded_methods() -> list[str]:
    """The ids that have a record on any of the book's benchmarks."""
    names = scored_benchmarks()
    return [each for each in METHODS if any(EXPERIMENT.find({"benchmark": name, "method": each}) for name in names)]


def recorded(suite: Suite, method: str) -> Result | None:
    """An id's recorded scores, unless they are of other runs or of another revision than there are now."""
    for found in EXPERIMENT.read([{"benchmark": suite.benchmark, "method": method}]):
        fingerprint, details = found.header["fingerprint"], found.header["details"]
        if fingerprint == suite.fingerprint and details.get("revision", 1) == REVISIONS.get(method, 1):
            return Result(found.arrays, fingerprint, details)
    return None


def record(
    methods: str | Sequence[str] | None = None,
    benchmarks: str | Sequence[str] | None = None,
    *,
    workers: int | None = None,
    redo: bool = False,
) -> None:
    """Score some ids on some benchmarks, and keep the scores among your records: ``ocdlib leaderboard --record``.

    Parameters
    ----------
    methods : str or sequence of str, optional
        Ids. By default, those that the leaderboard has.
    benchmarks : str or sequence of str, optional
        By default, those that the leaderboard has.
    workers : int, optional
        The number of processes. By default, one a core.
    redo : bool, default=False
        Whether to score again what already has a record.
    """
    named = {name: as_method(name) for name in (recorded_methods() if methods is None else as_list(methods))}
    names = scored_benchmarks() if benchmarks is None else as_list(benchmarks)
    chosen = {suite.benchmark: suite for suite in suites(names)}
    tasks = [
        {"benchmark": benchmark, "method": name}
        for benchmark, suite in chosen.items()
        for name in named
        if redo or not recorded(suite, name)
    ]
    EXPERIMENT.record(partial(_score_for_record, chosen), tasks, workers=workers)
    record_shifts(list(chosen.values()), workers, redo)


def computed(
    wanted: Sequence[tuple[Suite, str]],
    methods: Mapping[str, Method],
    workers: int | None,
    extra_metrics: Metrics | None = None,
) -> dict[tuple[Suite, str], Result]:
    """The scores of each pair of a benchmark and a method's name.

    Each of ``extra_metrics`` adds the columns ``NAME`` and ``home_NAME``.
    """
    tasks = [(suite, name, methods[name], extra_metrics or {}) for suite, name in wanted]
    return dict(run_tasks(_score_pair, tasks, "leaderboard", workers, None))


def recorded_refits(run: Run) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each recorded method that refits the model: its confidence in each test row, and whether it is right."""
    if run.training is None or not run.header:
        return {}
    (suite,) = suites([run.benchmark])
    found = {}
    for name in (name for name, method in METHODS.items() if method.refits):
        if (scores := recorded(suite, name)) and (signed := scores.arrays.get(_confidence_key(run))) is not None:
            found[name] = abs(signed).astype(float), signed > 0
    return found


def _score_for_record(chosen: Mapping[str, Suite], task: Parameters) -> Result:
    result = _score_suite(chosen[task["benchmark"]], METHODS[task["method"]], {})
    return replace(result, details={**result.details, "revision": REVISIONS.get(task["method"], 1)})


def _score_pair(task: tuple[Suite, str, Method, Metrics]) -> tuple[tuple[Suite, str], Result]:
    suite, name, method, extra_metrics = task
    arguments = suite, replace(method, title=name), extra_metrics  # So that an error calls it what the user did.
    is_builtin = method.is_builtin and all(map(_is_builtin_metric, extra_metrics.values()))
    return (suite, name), cached(_score_suite, *arguments) if is_builtin else _score_suite(*arguments)


def _is_builtin_metric(function: Any) -> bool:
    return function is getattr(metrics, getattr(function, "__name__", ""), None)


def _score_suite(suite: Suite, method: Method, extra_metrics: Metrics) -> Result:
    """A case counts only if the method scores all its runs. Otherwise it is among the ``gaps``, with the reason."""
    rows, arrays, gaps = [], {}, {}
    for profile, runs in runs_of(suite).items():
        runs = with_views(runs, method.needs(fitting=True) | method.needs(fitting=False))
        if missing := sorted({name for run in runs for name in fitting.missing_inputs(run, method)}):
            gaps[profile] = CANNOT_RUN, f"It needs {', '.join(missing)}."
            continue
        try:
            predicted = [_predict(run, method, number < N_HOME_RUNS) for number, run in enumerate(runs)]
        except MemoryError:  # That is the machine's failure, and must not be kept as the method's.
            raise
        except Exception as error:  # Whatever else a method raises is its result on this case.
            gaps[profile] = FAILED, f"{type(error).__name__}: {error}"
            continue
        for run, (draws, home) in zip(runs, predicted, strict=True):
            rows += _rows(run, draws, home, extra_metrics)
            if method.refits and suite.benchmark not in FURTHER:  # For the explorer.
                arrays[_confidence_key(run)] = _signed_confidence(draws[0])
    table = {"scores": _as_array(pd.DataFrame(rows))} if rows else {}
    return Result(table | arrays, suite.fingerprint, {"gaps": gaps})


def _predict(run: Run, method: Method, also_at_home: bool) -> tuple[list[Prediction], Prediction | None]:
    """For each draw of labels in the target domain, and once at home."""
    run = replace(run, header={})  # Only fits on recorded runs are cached, and here the scores are kept instead.
    draws = []
    for fitted, rows, proba in fitting.draws(run, method):
        draws.append(Prediction(run.test_labels[rows], proba, _estimated_accuracy(fitted)))
    return draws, _predict_at_home(run, method, fitted) if also_at_home else None


def _predict_at_home(run: Run, method: Method, fitted: Any) -> Prediction | None:
    """None, if there are too few validation rows for it."""
    try:
        home = at_home(run)
        if method.refits and (method.is_builtin or method.track != UNLABELLED):
            # A refit has seen no validation row, and ours can be settled again. That spares a second refit.
            if method.track == UNLABELLED:
                fitting.settle(method, fitted, home.test)
            return Prediction(home.test_labels, fitting.probabilities(method, fitted, home.test), {})
        _, rows, proba = next(fitting.draws(home, method))
    except ValueError:
        return None
    return Prediction(home.test_labels[rows], proba, {})


def _rows(run: Run, draws: list[Prediction], home: Prediction | None, extra_metrics: Metrics) -> list[dict[str, Any]]:
    """A row of scores for each draw."""
    keys = {key: value if key == "seed" else str(value) for key, value in run.keys().items() if key != "benchmark"}
    is_binary = len(run.classes) == 2  # The floor and the ECE at home are then those of the positive class.
    oracle_proba = softmax(run.test.logits, oracle_temperature(run))
    home_scores = {} if home is None else _scores(home, extra_metrics)
    if is_binary and home_scores:
        home_scores["ece"] = home_scores["positive_class_ece"]
    shared = {
        "n_classes": len(run.classes),
        "floor": metrics.ece_floor(oracle_proba[:, 1] if is_binary else oracle_proba),
        "validation_accuracy": np.mean(run.validation.logits.argmax(axis=1) == run.validation_labels),
    }
    shared |= {f"home_{name}": home_scores.get(name, np.nan) for name in [*HOME_METRICS, *extra_metrics]}
    return [
        keys | {"draw": draw, "n": len(each.labels)} | _scores(each, extra_metrics) | each.estimate | shared
        for draw, each in enumerate(draws)
    ]


def _scores(prediction: Prediction, extra_metrics: Metrics) -> dict[str, float]:
    labels, proba, _ = prediction
    positive = metrics.positive_class_ece(labels, proba[:, 1]) if proba.shape[1] == 2 else np.nan
    extra = {name: float(function(labels.copy(), proba.copy())) for name, function in extra_metrics.items()}
    return score(labels, proba) | {"positive_class_ece": positive} | extra


def _signed_confidence(prediction: Prediction) -> np.ndarray:
    """Each row's confidence, which is negative if the row is wrong."""
    sign = np.where(prediction.proba.argmax(axis=1) == prediction.labels, 1, -1)
    return (sign * prediction.proba.max(axis=1)).astype(np.float32)


def _estimated_accuracy(fitted: Any) -> dict[str, float]:
    """The accuracy that a fitted method expects, if it has ``accuracy_``: a number, or an `Estimate`."""
    accuracy: Any = getattr(fitted, "accuracy_", np.nan)
    values = (accuracy.mean, accuracy.low, accuracy.high) if hasattr(accuracy, "low") else (accuracy, np.nan, np.nan)
    return dict(zip(["estimate", "estimate_low", "estimate_high"], map(float, values), strict=True))


def _as_array(scores: pd.DataFrame) -> np.ndarray:
    """A table as one structured array, which is read much faster than one array for each column."""
    words = scores.select_dtypes(exclude="number")
    texts = {name: f"U{max(1, column.str.len().max())}" for name, column in words.items()}
    return scores.to_records(index=False, column_dtypes=texts | dict.fromkeys(scores.select_dtypes("float"), "f4"))


def _confidence_key(run: Run) -> str:
    return f"confidence/{run.profile}/{run.seed}/{run.target}"
