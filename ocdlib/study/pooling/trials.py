"""The trials that the pool's weights are fitted and scored on.

Many benchmarks keep their class shares by design, and all have a shift. Weights that saw only these would learn that
shares never change and that a model is never right. So most kinds of trial are made to teach when to stay put.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ocdlib.calibrators._numerics.pool import FEWEST_REFERENCES
from ocdlib.calibrators.temperature import TemperatureScaling
from ocdlib.core.outputs import Outputs
from ocdlib.ranking.cases import runs_of, suites
from ocdlib.records.run import Run
from ocdlib.records.store import seed_of

#: The kinds of trial, and how much each counts in a benchmark.
KINDS = {"target": 1.0, "resampled": 0.8, "home": 0.3, "home, resampled": 0.3, "exact": 3.0, "logits alone": 1.0}
RUNS_PER_BENCHMARK = 10
MOST_TARGET_ROWS = 800


class Trials(NamedTuple):
    """Validation rows to fit on once, and by kind the runs whose test rows are then met."""

    validation: Outputs
    labels: np.ndarray
    runs: dict[str, Run]


def trials_of(benchmark: str) -> Iterator[Trials]:
    """Those of some of a benchmark's runs, which are drawn by a seed that depends on its name alone."""
    rng = np.random.default_rng(seed_of({"benchmark": benchmark}))
    (suite,) = suites([benchmark])
    runs = [run for runs in runs_of(suite).values() for run in runs if run.seed == runs[0].seed]
    for number, place in enumerate(rng.permutation(len(runs))[:RUNS_PER_BENCHMARK]):
        run, home = _split(runs[place], rng, has_domains=number % 4 < 3)  # Many users know no domains.
        yield _trials(
            {"target": run, "resampled": _resampled(run, rng), "home": home, "home, resampled": _resampled(home, rng)}
        )
        if len(run.classes) == 2 and not run.test.views:
            yield _trials({"exact": _made_exact(run, rng)})
        if run.test.features is not None or run.test.views:
            bare = replace(run, validation=Outputs(run.validation.logits), test=Outputs(run.test.logits))
            yield _trials({"logits alone": bare})


def _trials(runs: dict[str, Run]) -> Trials:
    first = next(iter(runs.values()))
    met = {kind: _with_rows(run, slice(MOST_TARGET_ROWS)) for kind, run in runs.items()}
    large = {kind: run for kind, run in met.items() if len(run.test) >= FEWEST_REFERENCES}
    return Trials(first.validation, first.validation_labels, large)


def _split(run: Run, rng: np.random.Generator, has_domains: bool) -> tuple[Run, Run]:
    """The run without a quarter of its validation rows, and the run whose target is that quarter."""
    validation, labels = copy(run.validation), run.validation_labels
    validation.domains = validation.domains if has_domains else None
    held_out, kept = np.split(rng.permutation(len(labels)), [len(labels) // 4])
    run = replace(run, validation=validation[kept], validation_labels=labels[kept])
    home = replace(run, test=validation[held_out], test_labels=labels[held_out])
    return _with_rows(run, rng.permutation(len(run.test))), home


def _resampled(run: Run, rng: np.random.Generator) -> Run:
    """With other class shares: each class keeps a part of its rows, in proportions from a flat Dirichlet."""
    odds = rng.dirichlet(np.ones(len(run.classes)))[run.test_labels]
    return _with_rows(run, rng.random(len(odds)) * odds.max() < odds)


def _made_exact(run: Run, rng: np.random.Generator) -> Run:
    """With labels drawn from the model's own risks. It is then exact everywhere, and only the case mix changes."""
    ts = TemperatureScaling().fit(run.validation, run.validation_labels)
    validation, test = (rng.random(len(rows)) < ts.predict_proba(rows)[:, 1] for rows in (run.validation, run.test))
    return replace(run, validation_labels=validation, test_labels=test)


def _with_rows(run: Run, rows: slice | np.ndarray) -> Run:
    return replace(run, test=run.test[rows], test_labels=run.test_labels[rows])
