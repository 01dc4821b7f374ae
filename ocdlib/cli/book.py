"""The commands that execute and copy notebooks."""

import argparse
from pathlib import Path

from ocdlib.cli.commands import Add


def declare(add: Add) -> None:
    option = add(book).add_argument
    option("--output", type=Path, default=Path("_build"), help="the folder for html/ (default: _build)")
    option("--record", action="store_true", help="only record the chapters that need torch, for builds without it")

    option = add(run).add_argument
    option("notebook", help="a chapter's name, such as primer, or a notebook file")
    option("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a parameter; a list is a,b")
    option(
        "--sweep",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="a parameter and its values; repeat it to run every combination",
    )
    option("--workers", type=int, help="the runs of a sweep at a time (default: one for each core)")
    option("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers then execute a sweep's runs")
    option("--output", type=Path, help="the folder (default: _build/runs/NOTEBOOK, or _build/sweeps/NOTEBOOK)")

    add(notebooks).add_argument("folder", type=Path, nargs="?", default=Path("notebooks"), help="default: notebooks")


def book(options: argparse.Namespace) -> None:
    """Execute every notebook and build the book."""
    from ocdlib.book.builder.runs import build_book, record_executions

    if options.record:
        print("Recorded", *record_executions())
    else:
        print(f"The book is at {build_book(options.output)}")


def run(options: argparse.Namespace) -> None:
    """Execute one notebook with new parameters or on a grid of them, and write its page, tables and figures."""
    if options.sweep:
        return _sweep(options)
    if options.workers is not None or options.scheduler:
        raise ValueError("--workers and --scheduler share out the runs of a sweep, so they need --sweep.")
    from ocdlib.book.builder.runs import run_notebook

    notebook, page = run_notebook(options.notebook, dict(options.p), options.output)
    if notebook.stem != page.stem:
        print(f"{notebook.with_stem(page.stem)} may hold edits of yours, and stays as it is.")
    print(f"The executed notebook is at {notebook}, beside its tables/ and figures/\nIts page is at {page}")


def _sweep(options: argparse.Namespace) -> None:
    from ocdlib.book.builder.sweeps import run_sweep

    grid = {name: values for name, *values in options.sweep}
    if len(grid) < len(options.sweep):
        raise ValueError("Give all values of a parameter in one --sweep.")
    found = run_sweep(options.notebook, grid, dict(options.p), options.output, options.workers, options.scheduler)
    if found.n_kept:
        print(f"Runs that had finished earlier, and were kept: {found.n_kept}")
    print(f"The tables of all runs are in {found.page.with_name('tables')}\nThe verdicts are at {found.page}")
    if found.failures:
        raise ValueError(found.failures)


def notebooks(options: argparse.Namespace) -> None:
    """Copy the notebooks into a folder, for JupyterLab. Files that are there stay as they are."""
    from ocdlib.book.builder.notebooks import copy_notebooks

    print(f"Copied {len(copy_notebooks(options.folder))} notebooks. Open them with: jupyter lab {options.folder}")
