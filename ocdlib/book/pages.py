"""Turn a folder of executed notebooks and Markdown into pages, with Jupyter Book."""

import json
import os
import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from typing import Any

import nbformat

from ocdlib.book.glossary import link_terms
from ocdlib.book.jupyterlab import for_jupyterlab, is_solution
from ocdlib.book.links import flatten_links, link_citations
from ocdlib.book.pictures import detach_pictures
from ocdlib.core.files import shipped

# Sphinx keeps global state, so it gets its own process.
SPHINX = """
import json, sys
sys.modules["rfc3987_syntax"] = None  # jsonschema would spend two seconds on this optional grammar of addresses.
from jupyter_book.sphinx import build_sphinx

source, config, strict, theme = sys.argv[1:]
status = build_sphinx(
    source, f"{source}/_build/html", noconfig=True, path_config=config, quiet=True,
    confoverrides={
        "external_toc_path": f"{source}/_toc.yml", "latex_individualpages": False,
        "html_theme_options": json.loads(theme),
    },
    warningiserror=strict == "True", keep_going=True,
)
sys.exit(bool(status))
"""
SOLUTION = {"code_prompt_show": "Show the solution", "code_prompt_hide": "Hide the solution"}
ON_BINDER = "chapters"  # The folder into which postBuild copies the notebooks.


def render(source: Path, strict: bool) -> Path:
    """Build the pages that ``source/_toc.yml`` lists, and return their folder. If ``strict``, a warning is an error.

    The executed notebooks in ``source`` are rewritten on the way.
    """
    notebooks = {path: nbformat.read(path, as_version=4) for path in source.glob("*.ipynb")}
    for path, notebook in notebooks.items():
        nbformat.write(_as_a_page(notebook, source), path)
    is_book = (source / "glossary.md").exists()  # And not one page alone.
    theme = json.dumps(launch_button() if is_book else {})
    command = [sys.executable, "-P", "-c", SPHINX, source, shipped("_config.yml"), strict, theme]
    built = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if built.returncode:
        raise ValueError(f"Jupyter Book could not build the pages:\n{built.stderr}")

    html = source / "_build" / "html"
    # A page's download button leads here. It gets the cells in the order in which they run, and no link to a neighbour.
    for path, notebook in notebooks.items():
        nbformat.write(for_jupyterlab(notebook, {}), html / "_sources" / path.name)
    for page in html.glob("*.html") if is_book else []:
        text = link_citations(page.read_text("utf-8"))
        if page.stem not in ("glossary", "bibliography"):
            text = link_terms(text)
        if (shipped("book") / f"{page.stem}.ipynb").exists():  # It is no chapter, so Binder opens their folder.
            text = text.replace(f"{ON_BINDER}/{page.stem}.ipynb", ON_BINDER)
        page.write_text(text, "utf-8")
    return html


def launch_button() -> dict[str, Any]:
    """The theme's options for a button to Binder. It needs the repository's address, which GitHub's workflow has."""
    if not (repository := os.environ.get("GITHUB_REPOSITORY")):
        return {}
    return {
        "launch_buttons": {"binderhub_url": "https://mybinder.org", "notebook_interface": "jupyterlab"},
        "repository_url": f"https://github.com/{repository}",
        "repository_branch": os.environ.get("GITHUB_SHA", "HEAD"),
        "path_to_docs": ON_BINDER,
    }


def _as_a_page(notebook: nbformat.NotebookNode, source: Path) -> nbformat.NotebookNode:
    """A copy of an executed notebook as its page shows it. Cells tagged ``answer`` move up, under its opening."""
    notebook = deepcopy(notebook)
    flatten_links(notebook)
    detach_pictures(notebook, source)
    notebook.cells[1:] = sorted(notebook.cells[1:], key=lambda cell: "answer" not in cell.metadata.get("tags", []))
    for cell in filter(is_solution, notebook.cells):
        cell.metadata["mystnb"] = SOLUTION
    return notebook
