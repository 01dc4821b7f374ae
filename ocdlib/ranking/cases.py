"""The leaderboard's cases, and their runs. A case is one kind of model on one benchmark."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from ocdlib.core.files import digest
from ocdlib.core.outputs import Outputs
from ocdlib.records import benchmarks, catalogue, frozen
from ocdlib.records.catalogue import Entry, load_runs
from ocdlib.records.run import Run

#: The kinds of model, with their titles.
MODELS = {
    "network": "Fine-tuned network",
    "head": "Head on a frozen encoder",
    "table": "Model of a table",
    "outputs": "Recorded outputs",
}
DATA_OF_INPUT = {"images": benchmarks.IMAGES, "text": benchmarks.TEXT, "features": benchmarks.TABLE}
TUNED, TUNED_TREES = "frozen,head=tuned", "frozen,head=tuned_trees"
# In a file of predictions, all other domains are each target's validation rows, so the work would grow as rows times
# domains. The book's files give each run `BASE_ROWS` of them. A user's file may give more, until each of its rows is
# used in about `USES_OF_A_ROW` runs.
BASE_ROWS = 3000
USES_OF_A_ROW = 5


class Case(NamedTuple):
    benchmark: str
    profile: str
    model: str  # A key of `MODELS`.
    data: str  # One of `benchmarks.DATA`.
    role: str


class Suite(NamedTuple):
    """The cases of one benchmark, and a hash that changes whenever their runs would."""

    benchmark: str
    cases: tuple[Case, ...]
    fingerprint: str


def suites(names: Sequence[str]) -> list[Suite]:
    """Those of some benchmarks. Only the headers of records are read."""
    return [_suite(name) for name in names]


def tuned(profile: str, head: str) -> str:
    """The profile of a frozen encoder's record, with the head `TUNED` or `TUNED_TREES`."""
    return head + profile.removeprefix(benchmarks.FROZEN)


def _profile(entry: Entry) -> str:
    return entry.keys["profile"]


def _suite(name: str) -> Suite:
    found = catalogue.entries(benchmark=name)
    entries = [entry for entry in found if entry.is_asked_for(_profile(entry), None, single_source=False)]
    if not entries:
        catalogue.select(name)  # This raises the usual error.
    role = benchmarks.benchmark(name).role
    cases = {}
    for entry in entries:
        profile = _profile(entry)
        data = DATA_OF_INPUT[entry.header["details"].get("input", "images")]
        if isinstance(entry, catalogue.PredictionsEntry):
            cases[profile] = Case(name, profile, "outputs", benchmarks.OUTPUTS, role)
        elif isinstance(entry, catalogue.FineTunedEntry):
            cases[profile] = Case(name, profile, "network", data, role)
        else:
            model, heads = ("table", [TUNED, TUNED_TREES]) if data == benchmarks.TABLE else ("head", [TUNED])
            cases |= {tuned(profile, head): Case(name, tuned(profile, head), model, data, role) for head in heads}
    headers = {entry.path.name: entry.header for entry in entries}
    identity = [headers, list(cases), frozen.HEAD_EXPERIMENT.version]
    if role == benchmarks.YOURS and isinstance(entries[0], catalogue.PredictionsEntry):
        identity.append(USES_OF_A_ROW)
    return Suite(name, tuple(cases.values()), digest(identity)[:16])


@lru_cache(maxsize=1)
def runs_of(suite: Suite) -> dict[str, list[Run]]:
    """By profile. The last benchmark stays in memory, for the next method."""
    return {case.profile: subsampled(load_runs(case.benchmark, case.profile)) for case in suite.cases}


def subsampled(runs: Sequence[Run]) -> list[Run]:
    """The runs of one case as the leaderboard scores them: recorded predictions keep a sample of validation rows."""
    if runs[0].header.get("experiment") != catalogue.PredictionsEntry.experiment.name:
        return list(runs)
    uses = USES_OF_A_ROW if benchmarks.benchmark(runs[0].benchmark).role == benchmarks.YOURS else 0
    n_targets = len({run.target for run in runs})
    return [_sample(run, max(BASE_ROWS, uses * (len(run.validation) + len(run.test)) // n_targets)) for run in runs]


def with_views(runs: Sequence[Run], needed: set[str]) -> list[Run]:
    """The runs of one case, with those of the views "seeds" and "unrelated" that are needed and can be made."""
    if "seeds" in needed:
        runs = [_with_other_seeds(run, runs) for run in runs]
    return [_with_unrelated_data(run) if "unrelated" in needed else run for run in runs]


def at_home(run: Run) -> Run:
    """The run without its shift: two thirds of the validation rows stay so, and the other third is the target.

    That third keeps only the views that the real target has, since some views of validation rows depend on labels.
    """
    is_target = np.random.default_rng(0).permutation(len(run.validation)) % 3 == 0
    test = run.validation[is_target]
    test.views = {name: view for name, view in test.views.items() if name in run.test.views}
    return replace(
        run,
        validation=run.validation[~is_target],
        validation_labels=run.validation_labels[~is_target],
        test=test,
        test_labels=run.validation_labels[is_target],
    )


def _sample(run: Run, n_rows: int) -> Run:
    rows = np.sort(np.random.default_rng(0).permutation(len(run.validation))[:n_rows])
    return replace(run, validation=run.validation[rows], validation_labels=run.validation_labels[rows])


def _with_other_seeds(run: Run, runs: Sequence[Run]) -> Run:
    others = [
        other
        for other in runs
        if other is not run
        and other.keys() | {"seed": run.seed} == run.keys()
        and np.array_equal(other.validation_labels, run.validation_labels)
        and np.array_equal(other.test_labels, run.test_labels)
    ]
    if not others:
        return run
    validation = run.validation.with_views({"seeds": [other.validation.logits for other in others]})
    test = run.test.with_views({"seeds": [other.test.logits for other in others]})
    return replace(run, validation=validation, test=test)


def _with_unrelated_data(run: Run) -> Run:
    """The run with the view "unrelated", from the nearest thing to unrelated data that the records hold.

    That is validation images under the strongest noise for a fine-tuned network, another benchmark's images for a head
    on the book's image encoder, and otherwise validation rows in which each feature is shuffled on its own.
    """
    validation = run.validation
    rng = np.random.default_rng(0)
    if run.training is None:
        if "noise" not in validation.views:
            return run
        logits = validation.views["noise"][-1]
    else:
        other = load_runs("pacs" if run.benchmark == "aerial5" else "aerial5", "frozen")[0]
        if other.header["details"]["encoder"] == run.header.get("details", {}).get("encoder"):
            features = rng.choice(other.validation.require("features"), len(validation))
        else:
            features = rng.permuted(validation.require("features"), axis=0)
        head = clone(run.training.estimator).fit(run.training.features, run.training.labels)
        logits = Outputs(head.decision_function(features)).logits
    return replace(run, validation=validation.with_views({"unrelated": [logits]}))
