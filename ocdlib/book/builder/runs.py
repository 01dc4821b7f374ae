"""Execute one notebook or the whole book, and write what results."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from copy import deepcopy
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import nbformat
import papermill
import zmq
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from traitlets.config import Config

from ocdlib.book.builder.notebooks import (
    attach_pictures,
    find_notebook,
    for_jupyterlab,
    is_shipped,
    needs_torch,
    parameters_cell,
    set_parameters,
    shipped_notebooks,
    tagged,
)
from ocdlib.book.builder.pages import DOWNLOADS, render
from ocdlib.book.exports import exports_of, read_notebook
from ocdlib.core.files import StrPath, atomic_write, digest, shipped
from ocdlib.core.parallel import run_tasks
from ocdlib.core.parameters import defaults_of, typed
from ocdlib.core.parts import is_installed, require

# These start first, so that no core is left to finish a long one alone.
# Not the scorecard: once the chapters have run, it finds their comparisons in the cache.
SLOWEST = (
    "cts_sweep",
    "cts_checks",
    "cts_tables",
    "cts_walkthrough",
    "your_own_model",
    "explorer",
    "cts_ablations",
)
# By default, Python's search for garbage takes a third of the time in which a kernel imports the scientific stack.
RARER_COLLECTIONS = "--IPKernelApp.exec_lines=__import__('gc').set_threshold(50_000)"
MANIFEST = ".ocdlib-files.json"  # The files in a folder that ocdlib wrote, and so may replace.
SAVE_WEIGHTS = "import numpy; numpy.savez({!r}, **model.state_dict())"
LOAD_WEIGHTS = "import numpy; _ = model.load_state_dict({{k: torch.tensor(v) for k, v in numpy.load({!r}).items()}})"


class ExecutionError(ValueError):
    """A notebook stopped. ``notebook`` is as far as it came, with the traceback, and ``cause`` is one line."""

    def __init__(self, message: str, cause: str = "", notebook: NotebookNode | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.notebook = notebook


class PoliteKernelManager(AsyncKernelManager):
    """Asks a kernel to end without interrupting it first, which a kernel that is still replying logs as an error."""

    async def _async_interrupt_kernel(self) -> None:
        pass


def build_book(output: Path = Path("_build")) -> Path:
    """Execute every notebook and build the book. Return the path of its front page."""
    _check_pages(output)
    _resolve_variables()
    with TemporaryDirectory() as scratch:
        source = Path(scratch)
        for part in ("book", "notebooks"):
            shutil.copytree(shipped(part), source, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
        paths = sorted(source.glob("*.ipynb"), key=lambda path: ((*SLOWEST, path.stem).index(path.stem), path))
        list(run_tasks(_execute_in_place, paths, "notebooks", None, None))
        html = render(source, strict=True)
        if (output / "html").exists():
            shutil.rmtree(output / "html")
        shutil.move(html, output / "html")
    return output / "html" / "index.html"


def run_notebook(name: StrPath, given: Mapping[str, Any], output: Path | None = None) -> tuple[Path, Path]:
    """Execute one notebook with new parameters. Return the paths of the executed notebook and of its page.

    Nothing is replaced until the run has succeeded, and never a notebook that a reader has edited.
    """
    path = find_notebook(name)
    values = checked_values(path, given)
    output = output or Path("_build", "runs", path.stem)
    usual, page = output / path.name, output / "html" / f"{path.stem}.html"
    if usual.exists() and not page.exists():
        raise ValueError(f"The executed notebook would overwrite {usual}. Choose another --output folder.")
    _check_pages(output)

    notebook, folder = prepare(path, values)
    try:
        notebook = execute(notebook, path.name, folder)
    except ExecutionError as error:
        raise ValueError(f"{error}{keep_traceback(error, usual)}") from None

    with TemporaryDirectory() as scratch:
        source = Path(scratch)
        _sign(notebook)
        nbformat.write(notebook, source / path.name)
        shutil.copytree(shipped("book") / "_static", source / "_static")
        shutil.copy(shipped("book") / "references.bib", source)
        (source / "_toc.yml").write_text(f"format: jb-book\nroot: {path.stem!r}\n", encoding="utf-8")
        html = render(source, strict=False)
        executed = save_run(notebook, usual)
        shutil.rmtree(page.parent / DOWNLOADS / path.stem, ignore_errors=True)
        shutil.copytree(html, page.parent, dirs_exist_ok=True)
    return executed, page


def record_executions() -> list[Path]:
    """Execute the chapters that need torch, and keep their outputs for a build without it. Return the records."""
    require("Recording the chapters", "torch")
    paths = [path for path in shipped_notebooks().values() if needs_torch(read_notebook(path))]
    (shipped("book") / "recorded").mkdir(exist_ok=True)
    return sorted(run_tasks(_record, paths, "notebooks", None, None))


def recorded_execution(path: Path) -> NotebookNode:
    """A chapter with its prose of today, and the code and the outputs of its last recorded execution."""
    notebook = read_notebook(path)
    recorded = {cell["id"]: cell for cell in json.loads(_record_path(path).read_bytes())}
    if recorded.keys() != {cell.id for cell in notebook.cells if cell.cell_type == "code"}:
        raise ValueError(f"{path.name} has other cells than its record. With torch, run `ocdlib book --record`.")
    for cell in notebook.cells:
        cell.update(nbformat.from_dict(recorded.get(cell.id, {})))
    notebook.metadata["ocdlib"] = {"is_recorded": True}
    return notebook


def repeated_execution(path: Path) -> NotebookNode:
    """A chapter executed anew, which equals `recorded_execution` unless that is stale.

    Its training runs, but the recorded weights then replace the result. Training amplifies rounding errors, so another
    processor would give another model.
    """
    return _execute_with_weights(path, LOAD_WEIGHTS)


def checked_values(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values in the types of the notebook's parameters. What would stop its first cells is refused here."""
    notebook = read_notebook(path)
    values = typed(given, defaults_of(parameters_cell(notebook)), fractions=True)
    if needs_torch(notebook):
        require(path.name, "torch")
    return values


def prepare(path: Path, values: Mapping[str, Any]) -> tuple[NotebookNode, Path]:
    """The notebook with these values and its pictures inside it, and the folder in which it has to run.

    As in JupyterLab, a reader's notebook runs beside its files. Paths that were typed elsewhere keep their meaning.
    """
    folder = Path.cwd() if is_shipped(path) else path.resolve().parent
    _resolve_variables()
    notebook = read_notebook(path)
    set_parameters(notebook, {name: _seen_from(folder, value) for name, value in values.items()})
    attach_pictures(notebook, path.parent)
    notebook.metadata.pop("ocdlib", None)
    return for_jupyterlab(notebook, {}), folder


def execute(notebook: NotebookNode, name: str, folder: Path | None = None, quiet: bool = False) -> NotebookNode:
    """A copy of the notebook, executed by papermill in ``folder``. An `ExecutionError` calls it ``name``.

    Progress goes to the terminal, unless ``quiet``. It and papermill's notes, which name local paths, stay out of the
    result.
    """
    encrypted = Config(KernelManager=Config(transport_encryption="auto" if zmq.has("curve") else "disabled"))
    with TemporaryDirectory() as scratch:
        partial = Path(scratch, "partial.ipynb")
        try:
            notebook = papermill.execute_notebook(
                deepcopy(notebook),
                partial,
                resources={"metadata": {"path": str(folder or "")}},  # papermill's `cwd` would move all our threads.
                kernel_name="python3",
                language="python",
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=None if quiet else sys.stderr,
                config=encrypted,
                extra_arguments=[RARER_COLLECTIONS],
                kernel_manager_class=PoliteKernelManager,
            )
        except papermill.PapermillExecutionError as error:
            cause = f"{error.ename}: {error.evalue}"
            message = f"{name} stopped at:\n\n{error.source}\n\n{cause}"
            raise ExecutionError(message, cause, read_notebook(partial)) from None
        except DeadKernelError:
            cause = f"Python died while it ran {name}. It may have run out of memory."
            raise ExecutionError(cause, cause) from None
    del notebook.metadata["papermill"]
    for cell in notebook.cells:
        for key in ("papermill", "execution"):
            cell.metadata.pop(key, None)
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_progress(output)]
    return notebook


def save_run(notebook: NotebookNode, usual: Path) -> Path:
    """Write the tables, the figures and lastly the executed notebook. Return the path that the notebook got.

    That is ``usual``, unless a reader has edited the notebook there. Then it is ``NAME-2.ipynb``, and so on.
    """
    write_files(usual.parent, {export.file: export.content() for export in exports_of(notebook)})
    path = own_path(usual)
    _sign(notebook)
    with atomic_write(path) as partial:
        nbformat.write(notebook, partial)
    usual.with_suffix(".failed.ipynb").unlink(missing_ok=True)
    return path


def own_path(usual: Path) -> Path:
    """The first of ``NAME.ipynb``, ``NAME-2.ipynb`` and so on that is free, or still has the cells that a run left."""
    paths = (usual.with_stem(f"{usual.stem}-{number}") if number > 1 else usual for number in count(1))
    return next(path for path in paths if not path.exists() or _is_unedited(path))


def keep_traceback(error: ExecutionError, usual: Path) -> str:
    """Write the notebook that stopped beside the path that it would have had. Return the sentence that says so."""
    if error.notebook is None:
        return ""
    failed = usual.with_suffix(".failed.ipynb")
    with atomic_write(failed) as partial:
        nbformat.write(error.notebook, partial)
    return f"\n\nThe traceback is in {failed}."


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the files that an earlier call wrote in this folder, and touch no others."""
    earlier = check_folder(folder, files)
    with atomic_write(folder / MANIFEST) as partial:  # First, so that a kill leaves no file that is not listed.
        partial.write_text(json.dumps(sorted({*earlier, *files})), "utf-8")
    for name in earlier - files.keys():
        (folder / name).unlink(missing_ok=True)
    for name, content in files.items():
        with atomic_write(folder / name) as partial:
            partial.write_bytes(content)
    with atomic_write(folder / MANIFEST) as partial:
        partial.write_text(json.dumps(sorted(files)), "utf-8")


def check_folder(folder: Path, names: Iterable[str] = ()) -> set[str]:
    """Refuse a folder that cannot be written, or has a reader's file of one of these names. Return ocdlib's files."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"Cannot write to {folder} ({error.strerror}). Choose another --output folder.") from error
    listed = json.loads((folder / MANIFEST).read_bytes()) if (folder / MANIFEST).exists() else []
    ours = {name for name in listed if not Path(name).is_absolute() and ".." not in Path(name).parts}
    for name in names:
        if name not in ours and (folder / name).exists():
            raise ValueError(f"The run would overwrite {folder / name}. Choose another --output folder.")
    return ours


def _check_pages(output: Path) -> None:
    """Refuse, before any work, a folder that cannot be written, or whose ``html`` is no earlier build."""
    html = output / "html"
    check_folder(html if html.exists() else output)
    if any(html.glob("*")) and not (html / ".buildinfo").exists():
        raise ValueError(
            f"The pages would overwrite {html}, which is no earlier build. Choose another --output folder."
        )


def _resolve_variables() -> None:
    """Keep the folders that the environment names, wherever a kernel starts."""
    for variable in ("OCDLIB_CACHE", "OCDLIB_RESULTS"):
        if os.environ.get(variable):
            os.environ[variable] = os.path.abspath(os.environ[variable])


def _execute_in_place(path: Path) -> None:
    """In an empty folder, as a reader's download of the page would run."""
    notebook = read_notebook(path)
    if needs_torch(notebook) and not is_installed("torch"):
        nbformat.write(recorded_execution(path), path)
        return
    with TemporaryDirectory() as folder:
        nbformat.write(execute(notebook, path.name, Path(folder)), path)


def _execute_with_weights(path: Path, code: str) -> NotebookNode:
    """Execute a chapter, with ``code`` on the file of its weights after the cell that trains its ``model``."""
    notebook = read_notebook(path)
    (training,) = tagged(notebook, "trains-model")
    place = notebook.cells.index(training) + 1
    notebook.cells.insert(place, nbformat.v4.new_code_cell(code.format(str(_record_path(path).with_suffix(".npz")))))
    executed = execute(notebook, path.name)
    del executed.cells[place]
    return executed


def _record(path: Path) -> Path:
    cells = [cell for cell in _execute_with_weights(path, SAVE_WEIGHTS).cells if cell.cell_type == "code"]
    kept = [{key: cell[key] for key in ("id", "source", "execution_count", "outputs")} for cell in cells]
    with atomic_write(_record_path(path)) as partial:
        partial.write_text(json.dumps(kept, indent=1, ensure_ascii=False) + "\n", "utf-8")
    return _record_path(path)


def _record_path(chapter: Path) -> Path:
    return shipped("book") / "recorded" / f"{chapter.stem}.json"


def _sign(notebook: NotebookNode) -> None:
    """Note in a notebook what its cells are now, so that an edit will show."""
    notebook.metadata["ocdlib"] = {**notebook.metadata.get("ocdlib", {}), "cells": cells_digest(notebook)}


def _is_unedited(path: Path) -> bool:
    try:
        notebook = read_notebook(path)
    except ValueError:
        return False
    return notebook.metadata.get("ocdlib", {}).get("cells") == cells_digest(notebook)


def cells_digest(notebook: NotebookNode) -> str:
    return digest([cell.source for cell in notebook.cells])


def _is_progress(output: Mapping[str, Any]) -> bool:
    return output.get("name") == "stderr" and (output["text"].startswith("\r") or output["text"].isspace())


def _seen_from(folder: Path, value: Any) -> Any:
    """A parameter as a notebook in ``folder`` needs it: the relative path of a file was typed in the current folder."""
    is_relative_file = isinstance(value, str) and os.path.isfile(value) and not os.path.isabs(value)
    return os.path.relpath(value, folder) if is_relative_file else value
