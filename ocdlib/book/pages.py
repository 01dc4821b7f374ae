"""Turn a folder of executed notebooks and Markdown into pages, with Jupyter Book."""

import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import nbformat

from ocdlib.book.links import flatten_links, keep_links, link_citations
from ocdlib.core.files import shipped

# Sphinx keeps global state, so it gets its own process.
SPHINX = """
import sys
sys.modules["rfc3987_syntax"] = None  # jsonschema would spend two seconds on this optional grammar of addresses.
from jupyter_book.sphinx import build_sphinx

source, config, strict = sys.argv[1:]
status = build_sphinx(
    source, f"{source}/_build/html", noconfig=True, path_config=config, quiet=True,
    confoverrides={"external_toc_path": f"{source}/_toc.yml", "latex_individualpages": False},
    warningiserror=strict == "True", keep_going=True,
)
sys.exit(bool(status))
"""
SOLUTION = {"code_prompt_show": "Show the solution", "code_prompt_hide": "Hide the solution"}


def render(source: Path, strict: bool) -> Path:
    """Build the pages that ``source/_toc.yml`` lists, and return their folder. If ``strict``, a warning is an error.

    The executed notebooks in ``source`` are rewritten on the way.
    """
    notebooks = {path: nbformat.read(path, as_version=4) for path in source.glob("*.ipynb")}
    for path, notebook in notebooks.items():
        nbformat.write(_in_reading_order(notebook), path)
    command = [sys.executable, "-P", "-c", SPHINX, source, shipped("_config.yml"), strict]
    built = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if built.returncode:
        raise ValueError(f"Jupyter Book could not build the pages:\n{built.stderr}")

    html = source / "_build" / "html"
    # A page's download button leads here. It gets the cells in the order in which they run, and no link to a neighbour.
    for path, notebook in notebooks.items():
        keep_links(notebook, [])
        nbformat.write(notebook, html / "_sources" / path.name)
    if (html / "bibliography.html").exists():
        for page in html.glob("*.html"):
            page.write_text(link_citations(page.read_text("utf-8")), "utf-8")
    return html


def _in_reading_order(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """A copy of an executed notebook as its page shows it. Cells tagged ``answer`` move up, under its opening."""
    notebook = deepcopy(notebook)
    flatten_links(notebook)
    notebook.cells[1:] = sorted(notebook.cells[1:], key=lambda cell: "answer" not in cell.metadata.get("tags", []))
    for cell in notebook.cells:
        if cell.source.startswith("# Solution"):
            cell.metadata["mystnb"] = SOLUTION
    return notebook
