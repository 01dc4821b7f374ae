"""A notebook as a reader gets it: a copy, a download or a rerun, to be opened in JupyterLab."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from nbformat import NotebookNode
from papermill.translators import PythonTranslator

from ocdlib.book.links import keep_links
from ocdlib.core.parameters import assignments, defaults_of, typed


def for_jupyterlab(notebook: NotebookNode, neighbours: Mapping[str, NotebookNode]) -> NotebookNode:
    """A copy whose solutions are folded, and whose links work in a folder with these other notebooks."""
    notebook = deepcopy(notebook)
    keep_links(notebook, neighbours)
    for cell in filter(is_solution, notebook.cells):
        cell.metadata["jupyter"] = {"source_hidden": True, "outputs_hidden": True}
    return notebook


def is_solution(cell: NotebookNode) -> bool:
    return cell.cell_type == "code" and cell.source.startswith("# Solution")


def set_parameters(notebook: NotebookNode, values: Mapping[str, Any]) -> None:
    """Write values into the notebook's parameters cell, beside their comments.

    Stock papermill adds a second cell, which would overrule the first. Its values move into the first too.
    """
    for cell in _tagged(notebook, "parameters")[:1]:
        for injected in _tagged(notebook, "injected-parameters"):
            values = typed(defaults_of(injected.source), defaults_of(cell.source)) | dict(values)
            notebook.cells.remove(injected)
        for name, value in values.items():
            old = assignments(cell.source)[name]
            lines = cell.source.encode().splitlines(keepends=True)  # Python counts its columns in bytes.
            first, last = old.lineno - 1, (old.end_lineno or 0) - 1
            new = PythonTranslator.translate(value).encode()
            lines[first : last + 1] = [lines[first][: old.col_offset] + new + lines[last][old.end_col_offset :]]
            cell.source = b"".join(lines).decode()


def _tagged(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]
