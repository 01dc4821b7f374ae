"""Make a benchmark of what a user's own models said: of their runs, or of a table of their predictions."""

import json
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ocdlib.core.files import digest
from ocdlib.reading.predictions import Predictions
from ocdlib.records import catalogue
from ocdlib.records.benchmarks import OUTPUTS, YOURS, benchmark
from ocdlib.records.own_runs import EXPERIMENT, PARTS, Model, Packed, pack_run, pack_table
from ocdlib.records.run import KEYS, Run, as_runs
from ocdlib.records.store import Parameters, Result


def record_runs(runs: Run | Iterable[Run]) -> None:
    """Keep your own runs, so that `load_runs` and the chapters find them under their ``benchmark``.

    Every array is kept exactly. A run's ``training`` is not, since a record holds no classifier, and a warning says so.
    A later call can add seeds, targets and profiles with the same classes. A run that is recorded already is skipped.
    If one differs from the recorded run of its name, the call is refused and writes nothing.

    Examples
    --------
    >>> import ocdlib
    >>> run = ocdlib.Run(validation=[[2, 0], [0, 3]], validation_labels=[0, 1], test=[[4, 0]], test_labels=[1],
    ...                  benchmark="pets", target="night")
    >>> record_runs([run])  # doctest: +SKIP
    >>> ocdlib.load_runs("pets")  # doctest: +SKIP
    [Run(pets, target night, seed 0: 2 validation rows, 1 test rows)]
    """
    runs = as_runs(list(runs) if isinstance(runs, Iterable) else runs)
    classes: dict[str, Sequence[str]] = {}
    packed: dict[str, list[Packed]] = {}
    for run in runs:
        _check_name(run.benchmark)
        if (first := classes.setdefault(run.benchmark, run.classes)) != run.classes:
            raise ValueError(f"The run ({run.name}) has the classes {run.classes}, but its benchmark has {first}.")
        packed.setdefault(run.benchmark, []).append(_storable(run))
    with EXPERIMENT.locked():
        # Runs come a few at a time, so their classes are all that tells one benchmark's data from another's.
        _write([_new_part(name, digest(classes[name])[:16], classes[name], packed[name]) for name in packed])
    if any(run.training is not None for run in runs):
        warnings.warn(
            "The runs are recorded without their `training`, so methods that refit the model will not apply to them. "
            "For those methods, record the table of features with ocdlib train.",
            stacklevel=2,
        )


def record_predictions(name: str, predictions: Predictions, redo: bool = False) -> None:
    """Keep a table of predictions as a benchmark, in which each domain of each model is the target in turn.

    With ``redo``, the name may be that of a shipped table of predictions, whose place the new record then takes.
    """
    if not redo or benchmark(name).data != OUTPUTS:
        _check_name(name)
    packed = []
    for number, model in enumerate(predictions.model_names or [""]):
        rows = predictions if predictions.models is None else predictions[predictions.models == number]
        if len(domains := np.unique(rows.domains)) < 2:
            raise ValueError(
                f"All rows{f' of the model {model!r}' if model else ''} are of the domain "
                f"{rows.domain_names[domains[0]]!r}. To leave one domain out, there must be two or more."
            )
        packed.append(pack_table(model, rows.outputs, rows.labels, rows.domain_names))
    fingerprint = digest([predictions.classes, [model for model, _ in packed]])[:16]
    with EXPERIMENT.locked():
        _write([_new_part(name, fingerprint, predictions.classes, packed)])


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"A benchmark's name must be some text, but is {name!r}.")
    if benchmark(name).role != YOURS:
        redo = ", or replace its predictions with ocdlib record --redo" * (benchmark(name).data == OUTPUTS)
        raise ValueError(f"{name!r} is one of the book's benchmarks. Give your predictions another name{redo}.")


def _storable(run: Run) -> Packed:
    model, arrays = pack_run(run)
    for key in KEYS:
        if not isinstance(model[key], str if key in ("profile", "augmentation") else str | int | float):
            raise ValueError(f"The run ({run.name}) has the {key} {model[key]!r}, which a record needs as text.")
    for name, array in run.extras.items():
        if np.asarray(array).dtype.hasobject:
            raise ValueError(f"In the run ({run.name}), extras[{name!r}] is no array of numbers or text.")
    try:
        json.dumps(run.header)
    except TypeError as error:
        raise ValueError(f"The header of the run ({run.name}) cannot be recorded: {error}.") from error
    return model, arrays


def _new_part(name: str, fingerprint: str, classes: Sequence[str], packed: list[Packed]) -> tuple[Parameters, Result]:
    """The next record of a benchmark, with those of the models that are not recorded yet."""
    recorded = [entry for entry in catalogue.entries(benchmark=name) if not EXPERIMENT.is_shipped(entry.path)]
    if any(entry.experiment != EXPERIMENT for entry in recorded):
        raise ValueError(f"{name!r} has records of ocdlib train. Give your predictions another name.")
    files = ", ".join(dict.fromkeys(str(entry.path) for entry in recorded))
    advice = f"Give the new ones another name, or remove the old ones: {files}"
    if any(entry.header["fingerprint"] != fingerprint for entry in recorded):
        raise ValueError(f"{name!r} already holds predictions of other data, or with other classes. {advice}")

    known = {_keys(entry.keys): entry.keys for entry in recorded}
    new: dict[tuple[Any, ...], Model] = {}
    arrays: dict[str, np.ndarray] = {}
    for model, its_arrays in packed:
        keys = _keys(model)
        if keys not in known:
            known[keys] = new[keys] = model
            arrays |= its_arrays
        elif any(known[keys].get(part) != model.get(part) for part in PARTS):
            run = f"target {model['target']!r} and seed {model['seed']!r}"
            if keys in new:
                raise ValueError(f"Two runs of {name!r} with {run} differ. Give each its own seed or profile.")
            raise ValueError(f"{name!r} already holds other predictions for {run}. {advice}")
    task = {"benchmark": name, "part": max((entry.keys["part"] + 1 for entry in recorded), default=0)}
    return task, Result(arrays, fingerprint, {"classes": list(classes), "models": list(new.values())})


def _keys(model: Model) -> tuple[Any, ...]:
    return tuple(model.get(key) for key in KEYS if key != "benchmark")


def _write(parts: list[tuple[Parameters, Result]]) -> None:
    """All of the records that hold anything, or none."""
    with ExitStack() as undo:
        for task, result in parts:
            if result.arrays:
                undo.callback(EXPERIMENT.write(task, result).unlink)
        undo.pop_all()
