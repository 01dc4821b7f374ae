"""Records, and the grids of tasks that make them.

An experiment is a grid of independent tasks. A task's record is found by the experiment's name and version and by
the task's parameters: first among the user's records, then among those that ship with ocdlib.
"""

import os
import platform
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import platformdirs
from filelock import FileLock

from ocdlib.core.files import check_writable, digest, read_archive, shipped, write_archive
from ocdlib.core.outputs import Outputs
from ocdlib.core.parallel import run_tasks

Arrays = dict[str, np.ndarray]  # Their names are paths, such as 0/test/views/noise.
Parameters = dict[str, Any]
Header = dict[str, Any]
Check = Callable[[], None]
KIND = "record"
LIBRARIES = ["ocdlib", "numpy", "sklearn", "torch", "timm", "transformers", "probmetrics", "torchmetrics"]


@dataclass(frozen=True)
class Result:
    """What a task computed: its arrays, a fingerprint of its data, and anything else that JSON can hold."""

    arrays: Mapping[str, np.ndarray]
    fingerprint: str
    details: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_rows(cls, rows: Sequence[dict[str, Any]], fingerprint: str, **details: Any) -> "Result":
        """A table, as one array for each column."""
        return cls(
            {name: np.array(column.tolist()) for name, column in pd.DataFrame(rows).items()}, fingerprint, details
        )


@dataclass(frozen=True)
class Record:
    """A stored result. ``header`` has its parameters, fingerprint, details, libraries, hardware and seconds."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @classmethod
    def read(cls, path: Path) -> "Record":
        return cls(*read_archive(path, KIND))

    @property
    def parameters(self) -> Parameters:
        return self.header["parameters"]


def records_table(records: Sequence[Record]) -> pd.DataFrame:
    """The tables of several records in one, with each record's parameters as further columns."""
    return pd.concat([pd.DataFrame(record.arrays).assign(**record.parameters) for record in records], ignore_index=True)


def user_results() -> Path:
    """The folder that new records go to."""
    return Path(os.environ.get("OCDLIB_RESULTS") or platformdirs.user_data_path("ocdlib") / "results").absolute()


def loaded_libraries() -> dict[str, str]:
    """The versions of the libraries that this process has used, and that could change a result."""
    names = [module.replace("sklearn", "scikit-learn") for module in LIBRARIES if module in sys.modules]
    return {name: version(name) for name in names}


def seed_of(parameters: Parameters) -> int:
    """A seed that depends on a task's own parameters alone, so neither order nor worker count changes a result."""
    return int(digest(parameters)[:8], 16)


@dataclass(frozen=True)
class Experiment:
    """A family of tasks. Raise ``version`` when a change to the code would change what a task computes."""

    name: str
    version: int

    def find(self, parameters: Parameters) -> Path | None:
        return next((path for folder in self.folders() if (path := folder / _file_name(parameters)).exists()), None)

    def search(self, data: str, **fixed: Any) -> list[Record]:
        """The records that `headers` finds."""
        return [Record.read(path) for path in self.headers(data, **fixed)]

    def headers(self, *data: str, **fixed: Any) -> dict[Path, Header]:
        """The header of every record whose parameters include ``fixed``. No array is read.

        The parameters ``data`` name a record's data. Where the user has records of other data under the same name,
        the shipped ones are left out, so that the two never mix.
        """

        def data_name(header: Header) -> tuple[Any, ...]:
            return tuple(header["parameters"][key] for key in data)

        own, others = (_matching(folder, fixed) for folder in self.folders())
        own_names = {path.name for path in own}
        own_data = {data_name(header): header["fingerprint"] for header in own.values()}
        found = own | {
            path: header
            for path, header in others.items()
            if path.name not in own_names and own_data.get(data_name(header)) in (None, header["fingerprint"])
        }
        return {path: found[path] for path in sorted(found, key=lambda path: path.name)}

    def check_data(self, fingerprint: str, redo: bool, **fixed: Any) -> None:
        """Refuse to add to records that were computed from other data."""
        own, others = (_matching(folder, fixed).values() for folder in self.folders())
        if any(header["fingerprint"] != fingerprint for header in own):
            raise ValueError(
                f"Your records of {fixed} in {self.folders()[0]} come from other data. "
                "Give this data another name, or remove those records."
            )
        if not redo and any(header["fingerprint"] != fingerprint for header in others):
            raise ValueError(
                f"This data differs from that behind the shipped records of {fixed}, so their runs cannot be mixed. "
                "Pass --redo to train all runs on your data. Your records are then used in place of the shipped ones."
            )

    def run(
        self,
        compute: Callable[[Parameters], Result],
        tasks: Sequence[Parameters],
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        redo: bool = False,
        check: Check = lambda: None,
    ) -> list[Record]:
        """The record of each task, computing those that are missing.

        With ``redo``, shipped records do not count: the user gets their own, beside the shipped ones. ``check`` may
        refuse the work. It is called again before each record is written, since another command may be at work too.
        """
        own = self.folders()[0]
        missing = [task for task in tasks if not ((own / _file_name(task)).exists() if redo else self.find(task))]
        check()  # Only now, so that it covers every record that was found.
        self.record(compute, missing, workers=workers, scheduler=scheduler, check=check)
        return self.read(tasks)

    def record(
        self,
        compute: Callable[[Parameters], Result],
        tasks: Sequence[Parameters],
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        check: Check = lambda: None,
    ) -> None:
        """Compute every task, and write it into the user's folder as soon as it is ready."""
        if tasks:
            check_writable(self.folders()[0], "OCDLIB_RESULTS")
        for task, result, provenance in run_tasks(partial(_timed, compute), tasks, self.name, workers, scheduler):
            with self.locked():
                check()
                self.write(task, result, **provenance)

    def locked(self) -> FileLock:
        """A lock on the user's records, so that no other command writes between a check of them and a new record."""
        check_writable(root := self.folders()[0].parent, "OCDLIB_RESULTS")
        return FileLock(root / ".lock")

    def write(self, task: Parameters, result: Result, **provenance: Any) -> Path:
        """Put one record into the user's folder."""
        header = {"experiment": self.name, "version": self.version, "parameters": task}
        header |= {"fingerprint": result.fingerprint, "details": result.details, **provenance}
        write_archive(path := self.folders()[0] / _file_name(task), KIND, header, result.arrays)
        return path

    def read(self, tasks: Sequence[Parameters]) -> list[Record]:
        """The records of those tasks that have one."""
        return [Record.read(path) for task in tasks if (path := self.find(task))]

    def folders(self) -> list[Path]:
        """That of the user's records, and that of the shipped ones."""
        return [root / f"{self.name}-v{self.version}" for root in (user_results(), shipped("results"))]

    def is_shipped(self, path: Path) -> bool:
        return path.parent == self.folders()[1]


def _timed(compute: Callable[[Parameters], Result], task: Parameters) -> tuple[Parameters, Result, dict[str, Any]]:
    """Run a task where the worker is, and note what it ran on."""
    start = time.perf_counter()
    result = compute(task)
    provenance = {
        "libraries": loaded_libraries(),
        "hardware": {"system": platform.system(), "machine": platform.machine(), "cores": os.cpu_count()},
        "seconds": round(time.perf_counter() - start, 2),
    }
    return task, result, provenance


def _matching(folder: Path, fixed: Parameters) -> dict[Path, Header]:
    likely = [path for path in folder.glob("*.npz") if all(_slug(value) in path.name for value in fixed.values())]
    headers = {path: read_archive(path, KIND, only_header=True)[0] for path in likely}
    return {path: header for path, header in headers.items() if fixed.items() <= header["parameters"].items()}


def _slug(value: Any) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "_", str(value))[:24]


def _file_name(parameters: Parameters) -> str:
    """The parameters' values for people to read, then a hash that tells apart what those cannot."""
    return "-".join([*(_slug(parameters[name]) for name in sorted(parameters)), digest(parameters)[:8]]) + ".npz"


def nest(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The arrays with ``prefix/`` before each name."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The inverse of `nest`."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def to_arrays(outputs: Outputs) -> Arrays:
    """`Outputs` as the flat arrays of a record."""
    fields = {"logits": outputs.logits, "domains": outputs.domains, "features": outputs.features}
    fields["floor"] = np.array(outputs.floor) if outputs.floor else None
    arrays = {name: array for name, array in fields.items() if array is not None}
    return arrays | nest("views", outputs.views) | nest("distances", outputs.distances)


def to_outputs(arrays: Mapping[str, np.ndarray]) -> Outputs:
    views = under("views", arrays)
    distances = under("distances", arrays)
    outputs = Outputs(arrays["logits"], arrays.get("domains"), arrays.get("features"), views, distances)
    if "floor" in arrays:
        outputs.floor = float(arrays["floor"])
    return outputs
