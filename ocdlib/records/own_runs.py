"""The record of runs that a user brings: outputs in full precision, with no set of rows stored twice.

Its arrays form *blocks*: some rows' outputs and labels, under a hash of their content. The header lists the models,
and each names its blocks. A run has ``validation`` and ``test``. A model from a table of predictions has only ``rows``,
and gives a run for each domain in them.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from ocdlib.core.files import digest
from ocdlib.core.outputs import Outputs
from ocdlib.records.arrays import Arrays, nest, to_arrays, to_outputs, under
from ocdlib.records.run import KEYS, Run
from ocdlib.records.store import Experiment, Record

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
    n_rows, floor = len(rows["labels"]), {"floor": rows["floor"]} if "floor" in rows else {}
    for domain, start, count in zip(*np.unique(rows["domains"], return_index=True, return_counts=True), strict=True):
        others = {name: array[start + count : start + n_rows] for name, array in twice.items()}
        unseen = {name: array[start : start + count] for name, array in twice.items()}
        yield str(rows["domain_names"][domain]), others | floor, unseen | floor


def _read_only(arrays: Arrays) -> Arrays:
    for array in arrays.values():
        array.flags.writeable = False
    return arrays
