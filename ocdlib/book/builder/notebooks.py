"""Find notebooks, read and set their parameters, and rewrite their links and pictures for where they end up.

A notebook has to read well in JupyterLab. So its links are paths to real files, and its pictures travel inside it.
"""

import base64
import mimetypes
import re
from collections.abc import Mapping
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import nbformat
from markdown_it import MarkdownIt
from nbformat import NotebookNode
from papermill.translators import PythonTranslator

from ocdlib.book.exports import SOLUTION, read_notebook
from ocdlib.core.checks import suggestion
from ocdlib.core.files import StrPath, atomic_write, digest, shipped
from ocdlib.core.parameters import assignments, defaults_of, typed

ANCHOR = r"(?:[^()\s]|\([^()\s]*\))*"
PAGE_LINK = re.compile(rf"\[(?P<text>[^\[\]]+)\]\((?P<file>[\w./-]+\.(?:ipynb|md))(?P<anchor>#{ANCHOR})?\)")
SECTION_LINK = re.compile(rf"\]\((?P<file>[\w./-]+\.ipynb)?#(?P<anchor>{ANCHOR})\)")
# The address in ![alt](address), in <img src="address">, or in the definition [label]: address.
PICTURE = re.compile(
    r"""(?P<before>!\[[^\]]*\]\(\s*|<img\b[^>]*?\bsrc=["']?|^\[[^\]]+\]:\s*)"""
    r"""(?P<address>(?<=["'])[^"']+|<[^>]+>|(?:[^\s()>]|\([^\s()]*\))+)""",
    re.MULTILINE,
)


def shipped_notebooks() -> dict[str, Path]:
    """The book's chapters, by name."""
    return {path.stem: path for path in sorted(shipped("notebooks").glob("*.ipynb"))}


def is_shipped(path: Path) -> bool:
    return path.resolve().is_relative_to(shipped("notebooks").resolve())


def find_notebook(name: StrPath) -> Path:
    """A notebook file, or one of the book's by name."""
    if Path(name).is_file():
        return Path(name)
    known = shipped_notebooks()
    stem = Path(name).name.removesuffix(".ipynb")
    if stem not in known:
        hint = suggestion(stem, known)
        raise FileNotFoundError(f"There is no notebook {str(name)!r}.{hint} The book has: {', '.join(known)}.")
    return known[stem]


def copy_notebooks(folder: Path) -> list[Path]:
    """Copy the book's notebooks into ``folder``, keeping any that are there. Return the new files."""
    folder.mkdir(parents=True, exist_ok=True)
    originals = {path.name: read_notebook(path) for path in shipped_notebooks().values()}
    copies = [folder / name for name in originals if not (folder / name).exists()]
    for copy in copies:
        with atomic_write(copy) as partial:
            nbformat.write(for_jupyterlab(originals[copy.name], originals), partial)
    return copies


def needs_torch(notebook: NotebookNode) -> bool:
    """Whether a cell imports torch unconditionally."""
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    return bool(re.search(r"^(import|from) torch\b", code, re.MULTILINE))


def tagged(notebook: NotebookNode, tag: str) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def is_solution(cell: NotebookNode) -> bool:
    return cell.cell_type == "code" and cell.source.startswith(SOLUTION)


def parameters_cell(notebook: NotebookNode) -> str:
    return next((cell.source for cell in tagged(notebook, "parameters")), "")


def describe_parameters(path: Path) -> list[tuple[str, Any, str]]:
    """Each parameter's name, default and comment."""
    source = parameters_cell(read_notebook(path))
    lines, defaults = source.splitlines(), defaults_of(source)
    return [
        (name, defaults[name], lines[(value.end_lineno or 0) - 1].partition("  # ")[2])
        for name, value in assignments(source).items()
    ]


def set_parameters(notebook: NotebookNode, values: Mapping[str, Any]) -> None:
    """Write values into the notebook's parameters cell, beside their comments.

    Stock papermill adds a second cell, which would overrule the first. Its values move into the first too.
    """
    for cell in tagged(notebook, "parameters")[:1]:
        for injected in tagged(notebook, "injected-parameters"):
            values = typed(defaults_of(injected.source), defaults_of(cell.source), fractions=True) | dict(values)
            notebook.cells.remove(injected)
        for name, value in values.items():
            old = assignments(cell.source)[name]
            lines = cell.source.encode().splitlines(keepends=True)  # Python counts its columns in bytes.
            first, last = old.lineno - 1, (old.end_lineno or 0) - 1
            new = PythonTranslator.translate(value).encode()
            lines[first : last + 1] = [lines[first][: old.col_offset] + new + lines[last][old.end_col_offset :]]
            cell.source = b"".join(lines).decode()


def for_jupyterlab(notebook: NotebookNode, neighbours: Mapping[str, NotebookNode]) -> NotebookNode:
    """A copy whose solutions are folded, and whose links work in a folder with these other notebooks."""
    notebook = deepcopy(notebook)
    keep_links(notebook, neighbours)
    for cell in filter(is_solution, notebook.cells):
        cell.metadata["jupyter"] = {"source_hidden": True, "outputs_hidden": True}
    return notebook


def keep_links(notebook: NotebookNode, neighbours: Mapping[str, NotebookNode]) -> None:
    """Leave the links that work in JupyterLab, in a folder with these notebooks. The others become plain text.

    A link to a section gets JupyterLab's anchor, which keeps the capitals and punctuation that the book's drops.
    """

    def to_section(link: re.Match) -> str:
        anchors = _jupyterlab_anchors(neighbours.get(link["file"], notebook))
        return f"]({link['file'] or ''}#{anchors.get(link['anchor'], link['anchor'])})"

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            kept = PAGE_LINK.sub(lambda link: link[0] if link["file"] in neighbours else link["text"], cell.source)
            cell.source = SECTION_LINK.sub(to_section, kept)


def flatten_links(notebook: NotebookNode) -> None:
    """Point the notebook's links at its own folder, where all of the book's pages are built, and at their anchors."""
    own = {theirs: ours for ours, theirs in _jupyterlab_anchors(notebook).items()}

    def to_section(link: re.Match) -> str:
        anchor = _book_anchor(link["anchor"]) if link["file"] else own.get(link["anchor"], link["anchor"])
        return f"]({link['file'] or ''}#{anchor})"

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            flat = PAGE_LINK.sub(lambda link: link[0].replace("](../book/", "]("), cell.source)
            cell.source = SECTION_LINK.sub(to_section, flat)


def attach_pictures(notebook: NotebookNode, folder: Path) -> None:
    """Put the pictures that the notebook shows from ``folder`` into it, as Jupyter does with one that is pasted."""

    def attach(found: re.Match) -> str:
        path = folder / unquote(found["address"].strip("<>"))
        kind = mimetypes.guess_type(path.name)[0] or ""
        if not kind.startswith("image/") or found["address"].startswith("data:") or not path.is_file():
            return found[0]
        data = base64.b64encode(path.read_bytes()).decode()
        name = digest(data)[:12] + path.suffix
        cell.setdefault("attachments", {})[name] = {kind: data}
        return f"{found['before']}attachment:{name}"

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = PICTURE.sub(attach, cell.source)


def detach_pictures(notebook: NotebookNode, source: Path) -> None:
    """Write the notebook's attachments among the static files of the pages in ``source``, and point its prose there."""

    def detach(found: re.Match) -> str:
        name = unquote(found["address"].strip("<>")).removeprefix("attachment:")
        if name not in cell.attachments:
            return found[0]
        kind, data = next(iter(cell.attachments[name].items()))
        address = f"_static/{digest(data)[:12]}{mimetypes.guess_extension(kind)}"
        (source / address).write_bytes(base64.b64decode(data))
        return found["before"] + address

    for cell in notebook.cells:
        if "attachments" in cell:
            cell.source = PICTURE.sub(detach, cell.source)


def _jupyterlab_anchors(notebook: NotebookNode) -> dict[str, str]:
    """JupyterLab's anchor for each heading, by the book's."""
    tokens = MarkdownIt().parse("\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown"))
    headings = [text for opening, text in pairwise(tokens) if opening.type == "heading_open"]
    titles = ["".join(part.content for part in heading.children or []) for heading in headings]
    return {_book_anchor(title): title.replace(" ", "-") for title in titles}


def _book_anchor(title: str) -> str:
    return re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))
