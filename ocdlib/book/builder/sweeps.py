"""Execute one notebook on a grid of parameters, and set the runs side by side."""

import json
import os
import re
import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import unescape
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from nbformat import NotebookNode

from ocdlib.book.builder import runs
from ocdlib.book.builder.notebooks import find_notebook, is_shipped, tagged
from ocdlib.book.exports import TABLE, Export, csv_bytes, exports_of, read_notebook
from ocdlib.book.show import title
from ocdlib.core.cache import code_version
from ocdlib.core.checks import check_count
from ocdlib.core.files import StrPath, atomic_write, digest, shipped
from ocdlib.core.parallel import run_tasks
from ocdlib.records.store import user_results

PAGE = "index.html"
STATE = ".ocdlib-sweep.json"


@dataclass
class GridPoint:
    """One run of a sweep: its swept values, its notebook's path, and then that notebook executed or why it failed."""

    values: dict[str, Any]
    path: Path
    executed: NotebookNode | None = None
    failure: str = ""

    @property
    def label(self) -> str:
        return ", ".join(f"{name} = {value}" for name, value in self.values.items())

    @property
    def tables(self) -> list[Export]:
        return [export for export in exports_of(self.executed) if export.kind == TABLE] if self.executed else []


class Sweep(NamedTuple):
    """What `run_sweep` found. ``failures`` names the runs that failed, and ``n_kept`` counts those of earlier calls."""

    tables: dict[str, pd.DataFrame]
    page: Path
    failures: str
    n_kept: int


def sweep(
    notebook: StrPath,
    grid: Mapping[str, Iterable[Any]],
    *,
    parameters: Mapping[str, Any] | None = None,
    output: StrPath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, pd.DataFrame]:
    """Execute a notebook with every combination of some parameters' values, and collect its tables.

    A sweep that was interrupted goes on where it was. A run that fails is named in a warning, and the others are kept.

    Parameters
    ----------
    notebook : str or path-like
        A chapter's name, such as ``"cts_tables"``, or a notebook file.
    grid : dict of str to list
        The values of each swept parameter, such as ``{"n_bins": [5, 10], "style_weight": [0.1, 1.0]}``.
    parameters : dict, default=None
        Values that all runs share.
    output : str or path-like, default=None
        The folder for the runs, the tables as CSV, and ``index.html``, which sets the verdicts side by side. By
        default, ``_build/sweeps/NOTEBOOK``.
    workers : int, default=None
        The number of runs at a time. By default, one for each core.
    scheduler : str, default=None
        The address of a Dask scheduler, whose workers then execute the runs.

    Returns
    -------
    dict of str to DataFrame
        For each table's name, the rows of all runs as `ocdlib.book.read_tables` gives them, after a column for each
        swept parameter. A table's own column of the same name gets the suffix ``_in_table``.

    Raises
    ------
    ValueError
        Before any work, for an unknown parameter or a value of the wrong type. Afterwards, if every run failed.
    """
    found = run_sweep(notebook, grid, parameters or {}, output, workers, scheduler)
    if found.failures:
        warnings.warn(found.failures, stacklevel=2)
    return found.tables


def run_sweep(
    name: StrPath,
    grid: Mapping[str, Iterable[Any]],
    shared: Mapping[str, Any],
    output: StrPath | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Sweep:
    """Do the work of `sweep`."""
    path = find_notebook(name)
    shared = runs.checked_values(path, shared)
    combinations = _combinations(path, grid, shared)
    if workers is not None:
        check_count(workers, "workers")
    output = Path(output or Path("_build", "sweeps", path.stem))
    runs.check_folder(output, [PAGE])
    attempt = _begin_attempt(output, path)

    points, tasks = [], []
    for number, values in enumerate(combinations):
        notebook, folder = runs.prepare(path, shared | values)
        key = digest([attempt, runs.cells_digest(notebook), code_version(), _inputs(path, shared | values)])
        notebook.metadata["ocdlib"] = {"key": key}
        swept = {name: _as_cell(value) for name, value in values.items()}
        point = GridPoint(swept, output / "runs" / _folder_name(swept, shared | values) / path.name)
        points.append(point)
        if (earlier := runs.own_path(point.path)).exists() and read_notebook(earlier).metadata.ocdlib.get("key") == key:
            point.path, point.executed = earlier, read_notebook(earlier)
        else:
            tasks.append((number, notebook, path.name, folder))

    for number, result in run_tasks(_execute, tasks, path.stem, workers, scheduler):
        point = points[number]
        if isinstance(result, runs.ExecutionError):
            runs.keep_traceback(result, point.path)
            point.failure = result.cause
        else:
            point.path, point.executed = runs.save_run(result, point.path), result

    tables = _collect(points)
    files = {f"tables/{name}.csv": csv_bytes(frame) for name, frame in tables.items()}
    runs.write_files(output, files | {PAGE: _page(path.stem, points, shared, list(files), output).encode()})
    failures = _failures(points, output)
    if all(point.failure for point in points):
        raise ValueError(failures)
    if not failures:
        _write_state(output, attempt, _records())
    return Sweep(tables, output / PAGE, failures, len(points) - len(tasks))


def _combinations(path: Path, grid: Mapping[str, Iterable[Any]], shared: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The swept values of each run, checked and in their parameters' types."""
    if not isinstance(grid, Mapping) or not grid:
        raise ValueError(f"grid is {grid!r}, but must map parameters to their values, as in {{'n_bins': [5, 10]}}.")
    axes = {}
    for name, given in grid.items():
        if name in shared:
            raise ValueError(f"{name} is swept, so it cannot also have one value for all runs.")
        is_collection = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
        axes[name] = [runs.checked_values(path, {name: value})[name] for value in given] if is_collection else []
        if not axes[name]:
            raise ValueError(f"The values of {name} are {given!r}, but must be a list of one or more.")
        if repeated := [value for place, value in enumerate(axes[name]) if value in axes[name][:place]]:
            raise ValueError(f"{name} has the value {repeated[0]!r} twice.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _begin_attempt(output: Path, path: Path) -> str:
    """The mark of the runs that may be kept: those of an unfinished sweep, and of a chapter on the same records.

    A finished sweep of a reader's notebook starts afresh, since no key can follow what that imports or reads.
    """
    state = json.loads((output / STATE).read_bytes()) if (output / STATE).exists() else {}
    goes_on = bool(state) and (state["records"] is None or (is_shipped(path) and state["records"] == _records()))
    attempt = state["attempt"] if goes_on else uuid.uuid4().hex
    _write_state(output, attempt, None)
    return attempt


def _write_state(output: Path, attempt: str, records: str | None) -> None:
    """``records`` is None until the sweep has finished, because its own runs may add some."""
    with atomic_write(output / STATE) as partial:
        partial.write_text(json.dumps({"attempt": attempt, "records": records}), "utf-8")


def _records() -> str:
    return _files_digest(path for root in (user_results(), shipped("results")) for path in root.rglob("*.npz"))


def _inputs(path: Path, values: Mapping[str, Any]) -> str:
    """A digest of the files that the values name, and of the modules beside the notebook."""
    named = [Path(value) for value in values.values() if isinstance(value, str) and os.path.isfile(value)]
    return _files_digest([*named, *path.parent.glob("*.py")])


def _files_digest(paths: Iterable[Path]) -> str:
    return digest(sorted((str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths))


def _as_cell(value: Any) -> Any:
    """A value as one cell of a frame. A list is written as on the command line."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return value if isinstance(value, int | float | str) else str(value)


def _folder_name(swept: Mapping[str, Any], values: Mapping[str, Any]) -> str:
    """Readable, and unique by a digest of all values."""
    words = ",".join(f"{name}={value}" for name, value in swept.items())
    return re.sub(r"[^A-Za-z0-9_=,.+-]", "_", words)[:100] + "-" + digest(repr(sorted(values.items())))[:6]


def _execute(task: tuple[int, NotebookNode, str, Path]) -> tuple[int, NotebookNode | runs.ExecutionError]:
    """On a worker. Notebooks travel both ways, so that a cluster needs no shared folder."""
    number, notebook, name, folder = task
    try:
        return number, runs.execute(notebook, name, folder if folder.is_dir() else None, quiet=True)
    except runs.ExecutionError as error:
        return number, error


def _collect(points: Sequence[GridPoint]) -> dict[str, pd.DataFrame]:
    parts: dict[str, list[pd.DataFrame]] = {}
    for point in points:
        for table in point.tables:
            frame = table.frame().rename(columns={name: f"{name}_in_table" for name in point.values})
            parts.setdefault(table.name, []).append(pd.DataFrame(point.values, frame.index).join(frame))
    return {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}


def _failures(points: Sequence[GridPoint], output: Path) -> str:
    lines = [f"  {point.label}: {point.failure}" for point in points if point.failure]
    if not lines:
        return ""
    return "\n".join([f"{len(lines)} of {len(points)} runs failed. Their tracebacks are in {output / 'runs'}.", *lines])


def _page(name: str, points: Sequence[GridPoint], shared: Mapping[str, Any], files: list[str], output: Path) -> str:
    finished = [point for point in points if point.executed]
    answers: dict[str, list[GridPoint]] = {}
    for point in finished:
        if point.executed and (answer := _answer(point.executed)):
            answers.setdefault(answer, []).append(point)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(Path(__file__).with_name("sweep.html").read_text("utf-8")).render(
        name=name,
        shared={key: _as_cell(value) for key, value in shared.items()},
        finished=finished,
        failed=[point for point in points if point.failure],
        answers=answers,
        claims=_claims(finished),
        files=files,
        address=lambda point: point.path.relative_to(output).as_posix(),
    )


def _answer(executed: NotebookNode) -> str:
    """What a run's answer says in bold."""
    outputs = [output for cell in tagged(executed, "answer") for output in cell.get("outputs", [])]
    markup = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    bold = " ".join(re.findall(r"<strong>(.*?)</strong>", markup, re.DOTALL))
    return unescape(re.sub(r"<[^>]*>", "", bold))


def _claims(points: Sequence[GridPoint]) -> list[dict[str, Any]]:
    """Each row of a table with a column Verdict, and its verdict in each run, or None where a run lacks it."""
    claims: dict[tuple, dict[str, Any]] = {}
    for number, point in enumerate(points):
        for table in point.tables:
            frame, labels = table.frame(), table.payload["labels"]
            repeats = frame.groupby(labels, dropna=False).cumcount() if labels else frame.index
            for column in frame.filter(regex=r"(^|, )Verdict$"):
                for (place, row), repeat in zip(frame.iterrows(), repeats, strict=True):
                    words = [str(title(row[label])) for label in labels] or [f"Row {place}"]
                    text = ", ".join([*words, *column.split(", ")[:-1]])
                    new = {"table": table.name, "caption": table.payload["caption"], "text": text}
                    claim = claims.setdefault((table.name, text, repeat), new | {"verdicts": [None] * len(points)})
                    claim["verdicts"][number] = str(row[column])
    tables = list(dict.fromkeys(claim["table"] for claim in claims.values()))
    ordered = sorted(claims.values(), key=lambda claim: tables.index(claim["table"]))
    return [claim | {"changes": len(set(claim["verdicts"]) - {None}) > 1} for claim in ordered]
