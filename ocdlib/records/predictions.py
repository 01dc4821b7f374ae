"""The record of predictions that a user brings: outputs in full precision, with no set of rows stored twice.

Its arrays form *blocks*: some rows' outputs and labels, under a hash of their content. The header lists the models,
and each names its blocks. A run has ``validation`` and ``test``. A model from a table of predictions has only ``rows``,
and gives a run for each domain in them.
"""

import hashlib
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ocdlib.core.files import digest
from ocdlib.core.outputs import Outputs
from ocdlib.reading.predictions import Predictions
from ocdlib.records import fine_tuned, frozen
from ocdlib.records.benchmarks import OUTPUTS, YOURS, benchmark
from ocdlib.records.run import KEYS, Run, as_runs
from ocdlib.records.store import (
    Arrays,
    Experiment,
    Header,
    Parameters,
    Record,
    Result,
    nest,
    to_arrays,
    to_outputs,
    under,
)

EXPERIMENT = Experiment("runs", 1)
PARTS = ("validation", "test", "extras", "rows")

Model = dict[str, Any]  # As the header lists it: a run's keys, and the name of each part's block.
Packed = tuple[Model, Arrays]


def pack_run(run: Run) -> Packed:
    keys = {key: value.item() if isinstance(value, np.generic) else value for key, value in run.keys().items()}
    blocks = {
        "validation": to_arrays(run.validation) | {"labels": run.validation_labels},
        "test": to_arrays(run.test) | {"labels": run.test_labels},
        "extras": {name: np.asarray(array) for name, array in run.extras.items()},
    }
    return _pack(keys | {"header": run.header}, blocks)


def pack_table(profile: str, outputs: Outputs, labels: np.ndarray, domain_names: list[str]) -> Packed:
    """One model's rows of all domains. ``outputs.domains`` are positions in ``domain_names``."""
    order = np.argsort(outputs.require("domains"), kind="stable")
    rows = to_arrays(outputs[order]) | {"labels": labels[order], "domain_names": np.array(domain_names)}
    return _pack({"profile": profile, "augmentation": "plain", "source": "", "seed": 0}, {"rows": rows})


def _pack(model: Model, blocks: dict[str, Arrays]) -> Packed:
    names = {part: _content_hash(block) for part, block in blocks.items()}
    arrays: Arrays = {}
    for part, block in blocks.items():
        arrays |= nest(names[part], block)
    return model | names, arrays


def _content_hash(block: Arrays) -> str:
    contents = {
        str(name): [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        for name, array in block.items()
    }
    return digest(contents)[:16]


def runs_of(record: Record, models: Sequence[Model]) -> list[Run]:
    """The runs of some of a record's models, each given with its benchmark.

    They share their arrays, which are therefore read-only.
    """
    header = record.header | {"details": {"input": "predictions"}}

    @cache
    def block(name: str) -> Arrays:
        return _read_only(under(name, record.arrays))

    runs = []
    for model in models:
        if "rows" in model:
            splits = list(_each_domain_left_out(block(model["rows"])))
        else:
            splits = [(model["target"], block(model["validation"]), block(model["test"]))]
        for target, validation, test in splits:
            keys: Model = {key: model.get(key) for key in KEYS} | {"target": target}
            run = Run(
                **keys,
                classes=record.header["details"]["classes"],
                validation=to_outputs(validation),
                validation_labels=validation["labels"],
                test=to_outputs(test),
                test_labels=test["labels"],
                extras=dict(block(model["extras"])) if "extras" in model else {},
                header=header | model.get("header", {}),
            )
            runs.append(run)
    return runs


def _each_domain_left_out(rows: Arrays) -> Iterator[tuple[str, Arrays, Arrays]]:
    """For each domain of rows that are sorted by domain: its name, all other rows, and its own.

    With the rows written twice in a row, all the others lie between a domain's end and its second start. A slice
    copies nothing, so 500 runs take no more memory than two.
    """
    by_row = {"logits": rows["logits"], "labels": rows["labels"], "domains": rows["domain_names"][rows["domains"]]}
    twice = _read_only({name: np.concatenate([array, array]) for name, array in by_row.items()})
    n_rows = len(rows["labels"])
    clipping = {"floor": rows["floor"]} if "floor" in rows else {}
    for domain, start, count in zip(*np.unique(rows["domains"], return_index=True, return_counts=True), strict=True):
        others = {name: array[start + count : start + n_rows] for name, array in twice.items()}
        unseen = {name: array[start : start + count] for name, array in twice.items()}
        yield str(rows["domain_names"][domain]), others | clipping, unseen | clipping


def _read_only(arrays: Arrays) -> Arrays:
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def record_runs(runs: Run | Iterable[Run]) -> None:
    """Keep your own runs, so that `load_runs` and the chapters find them under their ``benchmark``.

    Every array is kept exactly. A run's ``training`` is not, since a record holds no classifier, and a warning says so.
    A later call can add seeds, targets and profiles with the same classes. A run that is recorded already is skipped.
    If one differs from the recorded run of its name, the call is refused and writes nothing.

    Parameters
    ----------
    runs : Run or iterable of Run
        The runs of one benchmark, or of several.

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
        advice = "Give your predictions another name"
        if benchmark(name).data == OUTPUTS:
            advice += ", or replace its predictions with ocdlib record --redo"
        raise ValueError(f"{name!r} is one of the book's benchmarks. {advice}.")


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
    trained = [fine_tuned.EXPERIMENT, frozen.EXPERIMENT]
    if any(_users_headers(experiment, name) for experiment in trained):
        raise ValueError(f"{name!r} has records of ocdlib train. Give your predictions another name.")
    recorded = _users_headers(EXPERIMENT, name)
    advice = f"Give the new ones another name, or remove the old ones: {', '.join(map(str, recorded))}"
    if any(header["fingerprint"] != fingerprint for header in recorded.values()):
        raise ValueError(f"{name!r} already holds predictions of other data, or with other classes. {advice}")

    known = {_keys(model): model for header in recorded.values() for model in header["details"]["models"]}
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
    number = max((header["parameters"]["part"] + 1 for header in recorded.values()), default=0)
    task = {"benchmark": name, "part": number}
    return task, Result(arrays, fingerprint, {"classes": list(classes), "models": list(new.values())})


def _users_headers(experiment: Experiment, name: str) -> dict[Path, Header]:
    headers = experiment.headers("benchmark", benchmark=name)
    return {path: header for path, header in headers.items() if not experiment.is_shipped(path)}


def _keys(model: Model) -> tuple[Any, ...]:
    return tuple(model.get(key) for key in KEYS if key != "benchmark")


def _write(parts: list[tuple[Parameters, Result]]) -> None:
    """All of the records that hold anything, or none."""
    with ExitStack() as undo:
        for task, result in parts:
            if result.arrays:
                undo.callback(EXPERIMENT.write(task, result).unlink)
        undo.pop_all()
