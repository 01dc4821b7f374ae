"""The commands that execute and copy notebooks."""

import argparse
from pathlib import Path

from ocdlib.cli.commands import Add


def declare(add: Add) -> None:
    add(book).add_argument("--output", type=Path, default=Path("_build"), help="the folder for html/ (default: _build)")

    option = add(run).add_argument
    option("notebook", help="a chapter's name, such as cts_tables, or a notebook file")
    option("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a parameter; a list is a,b")
    option("--output", type=Path, help="the folder for the notebook and its page (default: _build/runs/NOTEBOOK)")

    add(notebooks).add_argument("folder", type=Path, nargs="?", default=Path("notebooks"), help="default: notebooks")


def book(options: argparse.Namespace) -> None:
    """Execute every notebook and build the book."""
    from ocdlib.book.build import build_book

    print(f"The book is at {build_book(options.output)}")


def run(options: argparse.Namespace) -> None:
    """Execute one notebook with new parameters, and make its page."""
    from ocdlib.book.build import run_notebook

    notebook, page = run_notebook(options.notebook, dict(options.p), options.output)
    print(f"The executed notebook is at {notebook}\nIts page is at {page}")


def notebooks(options: argparse.Namespace) -> None:
    """Copy the notebooks into a folder, for JupyterLab. Files that are there stay as they are."""
    from ocdlib.book.build import copy_notebooks

    print(f"Copied {len(copy_notebooks(options.folder))} notebooks. Open them with: jupyter lab {options.folder}")
