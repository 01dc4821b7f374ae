"""One method's scores on one benchmark: from its record, from the cache, or computed.

A record is of a method's id, and holds the fingerprint of the benchmark's runs. Whatever has no such record is kept in
the cache, under the `identity` of the method's code and parameters.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocdlib import metrics
from ocdlib.calibrators.method import Method
from ocdlib.calibrators.registry import METHODS, as_method
from ocdlib.core.cache import is_ours
from ocdlib.core.checks import as_list
from ocdlib.core.files import cache_folder
from ocdlib.evaluation.fitting import applies, fit_method, inputs, predicted, probabilities, refits, scored_rows
from ocdlib.evaluation.scoring import floor_of, score
from ocdlib.ranking.cases import Suite, runs_of, suites, with_views
from ocdlib.ranking.identity import identity
from ocdlib.records.benchmarks import BENCHMARKS, FURTHER, YOURS
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Parameters, Record, Result

CANNOT_RUN, FAILED, NOT_RECORDED = "cannot run", "failed", "not recorded"
N_ALONE = 5  # Rows that are also predicted apart from the others, to see that the batch does not matter.


class _Cache(Experiment):
    def folders(self) -> list[Path]:
        return [cache_folder() / f"{self.name}-v{self.version}"] * 2


EXPERIMENT, CACHE = Experiment("leaderboard", 1), _Cache("leaderboard", 1)


def scored_benchmarks() -> list[str]:
    """The book's benchmarks that have been entered in the leaderboard, which a record of TS on them shows."""
    books = [name for name, known in BENCHMARKS.items() if known.role != YOURS]
    return [name for name in books if EXPERIMENT.find({"benchmark": name, "method": "ts"})]


def recorded_methods() -> list[str]:
    """The ids that have a record on any of the book's benchmarks."""
    names = scored_benchmarks()
    return [each for each in METHODS if any(EXPERIMENT.find({"benchmark": name, "method": each}) for name in names)]


def recorded(suite: Suite, method: str) -> Record | None:
    """The record of an id's scores, unless it is of other runs than the benchmark now has."""
    found = EXPERIMENT.read([{"benchmark": suite.benchmark, "method": method}])
    return found[0] if found and found[0].header["fingerprint"] == suite.fingerprint else None


def record(
    methods: str | Sequence[str] | None = None,
    benchmarks: str | Sequence[str] | None = None,
    *,
    workers: int | None = None,
    redo: bool = False,
) -> None:
    """Score some ids on some benchmarks, and keep the scores among your records: ``ocdlib leaderboard --record``.

    By default they are the methods and the benchmarks that the leaderboard has. What has a record is skipped, except
    with ``redo``: pass that after you change a method. ``workers`` is the number of processes, by default one a core.
    """
    named = {name: as_method(name) for name in (recorded_methods() if methods is None else as_list(methods))}
    chosen = suites(scored_benchmarks() if benchmarks is None else as_list(benchmarks))
    tasks = [
        {"benchmark": suite.benchmark, "method": name}
        for suite in chosen
        for name in named
        if redo or not recorded(suite, name)
    ]
    EXPERIMENT.record(partial(_compute, chosen, named), tasks, workers=workers)


def computed(wanted: Sequence[tuple[Suite, str]], methods: Mapping[str, Method], workers: int | None) -> list[Record]:
    """The scores of each pair of a benchmark and a method's name, through the cache. What failed is tried again."""
    keys = {name: identity(replace(methods[name], title="")) for name in {name for _, name in wanted}}
    tasks = [{"benchmark": suite.benchmark, "runs": suite.fingerprint, "method": keys[name]} for suite, name in wanted]
    missing = [task for task in tasks if not any(map(_is_free_of_failures, CACHE.read([task])))]
    by_key = {key: replace(methods[name], title=name) for name, key in keys.items()}
    CACHE.record(partial(_compute, [suite for suite, _ in wanted], by_key), missing, workers=workers)
    return CACHE.read(tasks)


def recorded_refits(run: Run) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each recorded method that refits the model: its confidence in each test row, and whether it is right."""
    if run.training is None or not run.header:
        return {}
    suite, key, found = suites([run.benchmark])[0], _key(run), {}
    for name in (name for name, method in METHODS.items() if refits(run, method)):
        if (scores := recorded(suite, name)) and key in scores.arrays:
            found[name] = abs(scores.arrays[key]).astype(float), scores.arrays[key] > 0
    return found


def _as_array(scores: pd.DataFrame) -> np.ndarray:
    """A table as one array, which is read much faster than one for each column."""
    words = scores.select_dtypes(exclude="number")
    texts = {name: f"U{max(1, column.str.len().max())}" for name, column in words.items()}
    return scores.to_records(index=False, column_dtypes=texts | dict.fromkeys(scores.select_dtypes("float"), "f4"))


def _is_free_of_failures(scores: Record) -> bool:
    return all(status != FAILED for status, _ in scores.header["details"]["gaps"].values())


def _key(run: Run) -> str:
    return f"confidence/{run.profile}/{run.seed}/{run.target}"


def _compute(chosen: Sequence[Suite], methods: Mapping[str, Method], task: Parameters) -> Result:
    """A case counts only if the method scores all its runs. Otherwise it is among the ``gaps``, with the reason."""
    suite, method = next(each for each in chosen if each.benchmark == task["benchmark"]), methods[task["method"]]
    rows, arrays, gaps = [], {}, {}
    for profile, runs in runs_of(suite).items():
        runs = with_views(runs, needed := method.needs(True) | method.needs(False))
        if not all(applies(run, method) for run in runs):
            wants = {"training": "the training rows", "sample": "50 rows of each target"}.get(method.fitted_on)
            gaps[profile] = CANNOT_RUN, f"It needs {', '.join(filter(None, [wants, *sorted(needed)]))}."
            continue
        try:
            results = [(run, *each) for run in runs for each in _draws(run, method)]
        except Exception as error:  # Whatever a method raises is its result on this case.
            gaps[profile] = FAILED, f"{type(error).__name__}: {error}"
            continue
        rows += [row for _, row, _ in results]
        if refits(runs[0], method) and suite.benchmark not in FURTHER:  # For the explorer. Errors are negative.
            for run, _, proba in results:
                sign = np.where(proba.argmax(axis=1) == run.test_labels, 1, -1)
                arrays[_key(run)] = (sign * proba.max(axis=1)).astype(np.float32)
    table = {"scores": _as_array(pd.DataFrame(rows))} if rows else {}
    return Result(table | arrays, suite.fingerprint, {"gaps": gaps})


def _draws(run: Run, method: Method) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """For each draw of labels, a row of scores and the probabilities behind it."""
    keys = {key: value if key == "seed" else str(value) for key, value in run.keys().items() if key != "benchmark"}
    accuracy_at_home = np.mean(run.validation.logits.argmax(axis=1) == run.validation_labels)
    shared = {"floor": floor_of(run), "validation_accuracy": accuracy_at_home}
    for draw, rows in enumerate(scored_rows(run, method)):
        fitted = fit_method(run, method, draw)
        proba, estimate = predicted(run, method, fitted, rows), _estimate(fitted)
        if draw == 0:
            _refuse_reading_the_batch(run, method, fitted, proba)
            shared["home_ece"] = _ece_at_home(run, method, fitted)
        yield keys | {"draw": draw, "n": len(proba)} | score(run.test_labels[rows], proba) | estimate | shared, proba


def _estimate(fitted: Any) -> dict[str, float]:
    """The accuracy that a fitted method expects, if it has ``accuracy_``: a number, or an `Estimate`."""
    accuracy: Any = getattr(fitted, "accuracy_", np.nan)
    values = (accuracy.mean, accuracy.low, accuracy.high) if hasattr(accuracy, "low") else (accuracy, np.nan, np.nan)
    return dict(zip(["estimate", "estimate_low", "estimate_high"], map(float, values), strict=True))


def _refuse_reading_the_batch(run: Run, method: Method, fitted: Any, proba: np.ndarray) -> None:
    """The rows that a method predicts are unlabelled rows of the new domain, which the first track does not allow."""
    if is_ours(method.calibrator) or method.settles or method.fitted_on in ("sample", "target"):
        return
    if not np.allclose(probabilities(method, fitted, run.test[:N_ALONE]), proba[:N_ALONE], atol=1e-3):
        raise ValueError(
            "Its result for a row depends on the other rows, or on chance. "
            "To learn from unlabelled rows of the new domain, give it a method settle(outputs)."
        )


def _ece_at_home(run: Run, method: Method, fitted: Any) -> float:
    """The ECE if the new domain turns out to be the validation rows themselves."""
    if method.fitted_on in ("sample", "target") or (method.settles and not is_ours(method.calibrator)):
        home = replace(run, test=run.validation, test_labels=run.validation_labels)
        if not applies(home, method):
            return np.nan
        rows = scored_rows(home, method)[0]
        return metrics.ece(home.test_labels[rows], predicted(home, method, fit_method(home, method), rows))
    if method.settles:  # Ours can be settled again, which spares a fit.
        fitted.settle(inputs(method, fitted, run.validation))
    return metrics.ece(run.validation_labels, probabilities(method, fitted, run.validation))
