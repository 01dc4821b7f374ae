"""Build one page, the whole book, or copies for JupyterLab."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import nbformat

from ocdlib.book.chapters import find_notebook, parameters_cell, shipped_notebooks
from ocdlib.book.execution import execute
from ocdlib.book.jupyterlab import for_jupyterlab
from ocdlib.book.pages import render
from ocdlib.book.pictures import attach_pictures
from ocdlib.core.files import atomic_write, shipped
from ocdlib.core.parallel import run_tasks
from ocdlib.core.parameters import defaults_of, typed

# These start first, so that no core is left to finish a long one alone.
# Not the scorecard: once the chapters have run, it finds their comparisons in the cache.
SLOWEST = ("cts_tables", "cts_walkthrough", "your_own_model", "explorer", "shift_aware", "cts_ablations")


def run_notebook(name: str, given: Mapping[str, str], output: Path | None = None) -> tuple[Path, Path]:
    """Execute one notebook with new parameters. Return the paths of the executed notebook and of its page.

    Both are replaced only once the run has succeeded.
    """
    path = find_notebook(name)
    parameters = typed(given, defaults_of(parameters_cell(path)))
    output = output or Path("_build", "runs", path.stem)
    executed, page = output / path.name, output / "html" / f"{path.stem}.html"
    if executed.resolve() == path.resolve() or (executed.exists() and not _is_earlier_run(executed, page)):
        raise ValueError(f"The executed notebook would overwrite {executed}. Choose another --output folder.")
    _check_output(output)

    # As in JupyterLab, a reader's notebook finds the files beside it.
    folder = Path.cwd() if path.resolve().is_relative_to(shipped("notebooks").resolve()) else path.resolve().parent
    for variable in {"OCDLIB_CACHE", "OCDLIB_RESULTS"} & {key for key, value in os.environ.items() if value}:
        os.environ[variable] = os.path.abspath(os.environ[variable])
    parameters = {key: _seen_from(folder, value) for key, value in parameters.items()}
    notebook = execute(path, parameters, folder, failed=executed.with_suffix(".failed.ipynb"))
    attach_pictures(notebook, path.parent)
    notebook = for_jupyterlab(notebook, {})

    with TemporaryDirectory() as scratch:
        source = Path(scratch)
        nbformat.write(notebook, source / path.name)
        shutil.copytree(shipped("book") / "_static", source / "_static")
        shutil.copy(shipped("book") / "references.bib", source)
        (source / "_toc.yml").write_text(f"format: jb-book\nroot: {path.stem!r}\n", encoding="utf-8")
        shutil.copytree(render(source, strict=False), page.parent, dirs_exist_ok=True)
    with atomic_write(executed) as partial:
        nbformat.write(notebook, partial)
    return executed, page


def build_book(output: Path = Path("_build")) -> Path:
    """Execute every notebook and build the book. Return the path of its front page."""
    _check_output(output)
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


def copy_notebooks(folder: Path) -> list[Path]:
    """Copy the book's notebooks into ``folder``, keeping any that are there. Return the new files."""
    folder.mkdir(parents=True, exist_ok=True)
    originals = {path.name: nbformat.read(path, as_version=4) for path in shipped_notebooks().values()}
    copies = [folder / name for name in originals if not (folder / name).exists()]
    for copy in copies:
        with atomic_write(copy) as partial:
            nbformat.write(for_jupyterlab(originals[copy.name], originals), partial)
    return copies


def _execute_in_place(path: Path) -> None:
    nbformat.write(execute(path, {}), path)


def _check_output(output: Path) -> None:
    """Refuse, before any work, a folder that cannot be written, or whose ``html`` is no earlier build."""
    html = output / "html"
    try:
        output.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=html if html.exists() else output).close()
    except OSError as error:
        raise ValueError(f"Cannot write to {output} ({error.strerror}). Choose another --output folder.") from error
    if any(html.glob("*")) and not (html / ".buildinfo").exists():
        raise ValueError(
            f"The pages would overwrite {html}, which is no earlier build. Choose another --output folder."
        )


def _is_earlier_run(executed: Path, page: Path) -> bool:
    """Whether a notebook is what `run_notebook` left: it has been executed, and it has a page."""
    return page.exists() and any(cell.get("execution_count") for cell in nbformat.read(executed, as_version=4).cells)


def _seen_from(folder: Path, value: Any) -> Any:
    """A parameter as a notebook in ``folder`` needs it: the relative path of a file was typed in the current folder."""
    is_relative_file = isinstance(value, str) and os.path.isfile(value) and not os.path.isabs(value)
    return os.path.relpath(value, folder) if is_relative_file else value
