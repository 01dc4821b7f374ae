"""One method's scores on one benchmark: from its record, or computed.

A record is of a method's id, and holds the fingerprint of the benchmark's runs. Other scores of a built-in method are
cached. A user's method is scored on every call.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ocdlib import metrics
from ocdlib.core.cache import cached
from ocdlib.core.checks import as_list
from ocdlib.core.parallel import run_tasks
from ocdlib.evaluation import fitting
from ocdlib.evaluation.scoring import chance_ece, score
from ocdlib.methods import METHODS, NOTHING, UNLABELLED, Method, as_method
from ocdlib.ranking.cases import Suite, runs_of, suites, with_views
from ocdlib.records.benchmarks import BENCHMARKS, FURTHER, YOURS
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Parameters, Result

EXPERIMENT = Experiment("leaderboard", 1)
# Raise an id's revision, which starts at 1, when its algorithm changes. Records of another revision are then ignored.
REVISIONS = {"atc": 2, "auto": 2, "auto_unlabelled": 2, "cross_domain_unlabelled": 2, "few_labels": 2}
CANNOT_RUN, FAILED, NOT_RECORDED = "cannot run", "failed", "not recorded"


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


def computed(
    wanted: Sequence[tuple[Suite, str]], methods: Mapping[str, Method], workers: int | None
) -> dict[tuple[Suite, str], Result]:
    """The scores of each pair of a benchmark and a method's name."""
    tasks = [(suite, name, methods[name]) for suite, name in wanted]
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
    result = _score_suite(chosen[task["benchmark"]], METHODS[task["method"]])
    return replace(result, details={**result.details, "revision": REVISIONS.get(task["method"], 1)})


def _score_pair(task: tuple[Suite, str, Method]) -> tuple[tuple[Suite, str], Result]:
    suite, name, method = task
    method = replace(method, title=name)  # So that an error calls it what the user did.
    return (suite, name), cached(_score_suite, suite, method) if method.is_builtin else _score_suite(suite, method)


def _score_suite(suite: Suite, method: Method) -> Result:
    """A case counts only if the method scores all its runs. Otherwise it is among the ``gaps``, with the reason."""
    rows, arrays, gaps = [], {}, {}
    for profile, runs in runs_of(suite).items():
        runs = with_views(runs, method.needs(fitting=True) | method.needs(fitting=False))
        if missing := sorted({name for run in runs for name in fitting.missing_inputs(run, method)}):
            gaps[profile] = CANNOT_RUN, f"It needs {', '.join(missing)}."
            continue
        try:
            results = [(run, *each) for run in runs for each in _score_draws(run, method)]
        except MemoryError:  # That is the machine's failure, and must not be kept as the method's.
            raise
        except Exception as error:  # Whatever else a method raises is its result on this case.
            gaps[profile] = FAILED, f"{type(error).__name__}: {error}"
            continue
        rows += [row for _, row, _ in results]
        if method.refits and suite.benchmark not in FURTHER:  # For the explorer. A wrong row's confidence is negative.
            for run, _, proba in results:
                sign = np.where(proba.argmax(axis=1) == run.test_labels, 1, -1)
                arrays[_confidence_key(run)] = (sign * proba.max(axis=1)).astype(np.float32)
    table = {"scores": _as_array(pd.DataFrame(rows))} if rows else {}
    return Result(table | arrays, suite.fingerprint, {"gaps": gaps})


def _score_draws(run: Run, method: Method) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """For each draw of labels, a row of scores and the probabilities behind it."""
    keys = {key: value if key == "seed" else str(value) for key, value in run.keys().items() if key != "benchmark"}
    source_accuracy = np.mean(run.validation.logits.argmax(axis=1) == run.validation_labels)
    shared = {"floor": chance_ece(run), "validation_accuracy": source_accuracy}
    for draw, (fitted, rows, proba) in enumerate(fitting.draws(run, method)):
        estimate = _estimated_accuracy(fitted)
        if draw == 0:
            shared["home_ece"] = _in_domain_ece(run, method, fitted)
        yield keys | {"draw": draw, "n": len(proba)} | score(run.test_labels[rows], proba) | estimate | shared, proba


def _estimated_accuracy(fitted: Any) -> dict[str, float]:
    """The accuracy that a fitted method expects, if it has ``accuracy_``: a number, or an `Estimate`."""
    accuracy: Any = getattr(fitted, "accuracy_", np.nan)
    values = (accuracy.mean, accuracy.low, accuracy.high) if hasattr(accuracy, "low") else (accuracy, np.nan, np.nan)
    return dict(zip(["estimate", "estimate_low", "estimate_high"], map(float, values), strict=True))


def _in_domain_ece(run: Run, method: Method, fitted: Any) -> float:
    """The ECE if the target domain turns out to be the validation rows themselves."""
    if method.track == UNLABELLED and method.is_builtin:  # Ours can be settled again, which spares a fit.
        fitting.settle(method, fitted, run.validation)
    elif method.track != NOTHING:
        unshifted = replace(run, test=run.validation, test_labels=run.validation_labels)
        if fitting.missing_inputs(unshifted, method):
            return np.nan
        _, rows, proba = next(fitting.draws(unshifted, method))
        return metrics.ece(run.validation_labels[rows], proba)
    return metrics.ece(run.validation_labels, fitting.probabilities(method, fitted, run.validation))


def _as_array(scores: pd.DataFrame) -> np.ndarray:
    """A table as one structured array, which is read much faster than one array for each column."""
    words = scores.select_dtypes(exclude="number")
    texts = {name: f"U{max(1, column.str.len().max())}" for name, column in words.items()}
    return scores.to_records(index=False, column_dtypes=texts | dict.fromkeys(scores.select_dtypes("float"), "f4"))


def _confidence_key(run: Run) -> str:
    return f"confidence/{run.profile}/{run.seed}/{run.target}"
