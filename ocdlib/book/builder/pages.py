"""Turn a folder of executed notebooks and Markdown into pages, with Jupyter Book.

Prose cites in plain text, such as "Guo et al. (2017)", and uses the glossary's terms unmarked, so that it reads well in
JupyterLab. Their links are added to the finished pages.
"""

import json
import os
import re
import subprocess
import sys
from copy import deepcopy
from functools import cache
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
from docutils.nodes import make_id
from pybtex.database import parse_file
from pybtex.richtext import Text

from ocdlib.book.builder.contents import signposts
from ocdlib.book.builder.folds import fold_code
from ocdlib.book.builder.notebooks import detach_pictures, flatten_links, for_jupyterlab, is_solution
from ocdlib.book.exports import FOLDED, TABLE, exports_of
from ocdlib.core.files import shipped
from ocdlib.core.parts import TRAINING

# Sphinx keeps global state, so it gets its own process.
SPHINX = """
import gc, json, sys
gc.set_threshold(50_000)  # Searching the pages' many nodes for garbage is slow.
sys.modules["rfc3987_syntax"] = None  # jsonschema would spend two seconds on this optional grammar of addresses.
from jupyter_book.sphinx import build_sphinx
from sphinx.ext.autodoc.mock import _MockObject

# Without torch, autodoc imports a mock in its place, which has to stand in annotations such as `Tensor | None`.
_MockObject.__or__ = _MockObject.__ror__ = lambda self, other: self

source, config, strict, overrides = sys.argv[1:]
status = build_sphinx(
    source, f"{source}/_build/html", noconfig=True, path_config=config, quiet=True,
    confoverrides={"external_toc_path": f"{source}/_toc.yml", "latex_individualpages": False} | json.loads(overrides),
    warningiserror=strict == "True", keep_going=True,
)
sys.exit(bool(status))
"""
RECORDED = (
    "> This book was built without torch, so this page shows the chapter's last recorded execution. "
    "[With torch](running.md#install), the build executes it."
)
ON_BINDER = "chapters"  # The folder into which postBuild copies the notebooks.
DOWNLOADS = "data"  # The folder beside the pages that holds each page's tables and figures.

SURNAME = r"[A-ZÀ-Þ][\w-]+"
CITATION = re.compile(
    rf"\b(?P<authors>{SURNAME}(?:\s+et\s+al\.|\s+and\s+{SURNAME})?),?\s+"
    r"(?P<open>\()?(?P<year>(?:19|20)\d\d)\b(?(open)\))"
)
# Tags, and the elements whose text must not become a link.
NOT_PROSE = r"<(?P<tag>a|code|h\d|nav|pre|script|style|title)\b.*?</(?P=tag)>|<[^>]*>"
# An entry of glossary.md is a heading and a paragraph. The words in bold in it are the ones that get a link.
ENTRY = re.compile(r"^### (?P<heading>.+)\n\n(?P<text>(?:.+\n)+)", re.MULTILINE)
BOLD = re.compile(r"\*\*(.+?)\*\*", re.DOTALL)
# Tables, controls, signatures and formulas. A term is linked where a sentence has it.
NO_SENTENCE = r'<(?P<part>dt|label|summary|svg|table)\b.*?</(?P=part)>|<(?P<math>span|div) class="math.*?</(?P=math)>'
OTHER_MEANINGS = r"(?i:confidence\s+(?:interval|level)|public\s+domain|calibration\s+error)"


def render(source: Path, strict: bool) -> Path:
    """Build the pages that ``source/_toc.yml`` lists, and return their folder. If ``strict``, a warning is an error.

    The executed notebooks in ``source`` are rewritten on the way.
    """
    notebooks = {path: nbformat.read(path, as_version=4) for path in source.glob("*.ipynb")}
    endings = signposts(source)
    for path, notebook in notebooks.items():
        nbformat.write(_as_a_page(notebook, path, endings.get(path.stem, "")), path)
    is_book = (source / "glossary.md").exists()  # And not one page alone.
    overrides = {
        "html_theme_options": launch_button() if is_book else {},
        "autodoc_mock_imports": [name for name in TRAINING if not find_spec(name)],
    }
    command = [sys.executable, "-P", "-c", SPHINX, source, shipped("_config.yml"), strict, json.dumps(overrides)]
    built = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if built.returncode:
        raise ValueError(f"Jupyter Book could not build the pages:\n{built.stderr}")

    html = source / "_build" / "html"
    # A page's download button leads here. It gets the cells in the order in which they run, and no link to a neighbour.
    for path, notebook in notebooks.items():
        nbformat.write(for_jupyterlab(notebook, {}), html / "_sources" / path.name)
    for page in html.glob("*.html"):
        text = fold_code(page.read_text("utf-8"))
        page.write_text(_linked(text, page.stem) if is_book else text, "utf-8")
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


def link_citations(html: str) -> str:
    """A page in which each citation of a work in the bibliography leads to its entry."""

    def link(found: re.Match) -> str:
        key = found["authors"] and _citation_key(found)
        return f'<a class="cite" href="bibliography.html#cite-{key}">{found[0]}</a>' if key else found[0]

    return re.sub(f"{NOT_PROSE}|{CITATION.pattern}", link, html, flags=re.DOTALL)


def unknown_citations(text: str) -> list[str]:
    """What is plainly a citation, and has no entry in the bibliography."""
    plain = [found for found in CITATION.finditer(text) if found["open"] or found["authors"].endswith("al.")]
    return [found[0] for found in plain if not _citation_key(found)]


@cache
def bibliography() -> dict[tuple[str, str], str]:
    """The key of each entry, by the authors and the year with which it is cited."""
    keys: dict[tuple[str, str], str] = {}
    for key, entry in parse_file(shipped("book") / "references.bib").entries.items():
        names = [str(Text.from_latex(" ".join(person.last_names))) for person in entry.persons["author"]]
        authors = " and ".join(names) if len(names) < 3 else f"{names[0]} et al."
        if (other := keys.setdefault((authors, entry.fields["year"]), key)) != key:
            raise ValueError(f"The entries {other} and {key} would both be cited as {authors} {entry.fields['year']}.")
    return keys


def link_terms(html: str) -> str:
    """A page in whose article the first use of each term leads to its entry, and shows its meaning on hover."""
    before, tag, rest = html.partition("<article")
    article, end, after = (tag + rest).rpartition("</article>")
    words = "|".join(map(_term_pattern, sorted(terms(), key=len, reverse=True)))
    linked = set()

    def link(found: re.Match) -> str:
        if not found["term"]:
            return found[0]
        anchor, meaning = terms()[_term_key(found["term"])]
        if anchor in linked:
            return found[0]
        linked.add(anchor)
        return f'<a class="term" href="glossary.html#{anchor}" title="{escape(meaning)}">{found[0]}</a>'

    pattern = rf"{NO_SENTENCE}|{NOT_PROSE}|{OTHER_MEANINGS}|(?<![\w-])(?P<term>{words})s?(?![\w-])"
    return before + re.sub(pattern, link, article, flags=re.DOTALL) + end + after


@cache
def terms() -> dict[str, tuple[str, str]]:
    """For each term, the anchor of its entry and the sentence that explains it."""
    found = {}
    for entry in ENTRY.finditer((shipped("book") / "glossary.md").read_text("utf-8")):
        for sentence in re.split(r"(?<=\.) ", " ".join(entry["text"].split())):
            for term in BOLD.findall(sentence):
                found[_term_key(term)] = make_id(entry["heading"]), BOLD.sub(r"\1", sentence)
    return found


def _linked(html: str, name: str) -> str:
    """A page of the book, with its links to the bibliography, the glossary and Binder."""
    html = link_citations(html)
    if name not in ("glossary", "bibliography"):
        html = link_terms(html)
    if (shipped("book") / f"{name}.ipynb").exists():  # It is no chapter, so Binder opens their folder.
        html = html.replace(f"{ON_BINDER}/{name}.ipynb", ON_BINDER)
    return html


def _as_a_page(notebook: nbformat.NotebookNode, path: Path, ending: str) -> nbformat.NotebookNode:
    """A copy of the executed notebook at ``path`` as its page shows it. Cells tagged ``answer`` move to the top."""
    notebook = deepcopy(notebook)
    flatten_links(notebook)
    detach_pictures(notebook, path.parent)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            _fold_cell(cell)
    _offer_downloads(notebook, path)
    notebook.cells[1:] = sorted(notebook.cells[1:], key=lambda cell: "answer" not in cell.metadata.get("tags", []))
    if notebook.metadata.get("ocdlib", {}).get("is_recorded"):
        notebook.cells[0].source += f"\n\n{RECORDED}"
    if ending:
        notebook.cells.append(nbformat.v4.new_markdown_cell(ending))
    return notebook


def _fold_cell(cell: nbformat.NotebookNode) -> None:
    """Fold a solution, and the code of the set-up and of the answer. Each fold says what it holds."""
    tags = cell.metadata.setdefault("tags", [])
    is_set_up = "show.begin(" in cell.source
    if (is_set_up or "answer" in tags) and not {"remove-input", "hide-input"} & set(tags):
        tags.append("hide-input")
    content = "imports and checks" if is_set_up else "code"
    if is_solution(cell):
        content = "solution"
        _unfold_outputs(cell)
    prompts = {"code_prompt_show": f"Show the {content}", "code_prompt_hide": f"Hide the {content}"}
    cell.metadata.setdefault("mystnb", prompts)


def _unfold_outputs(cell: nbformat.NotebookNode) -> None:
    """The page folds the whole cell."""
    opening, closing = FOLDED.split("{}")
    for bundle in (output.get("data", {}) for output in cell.outputs):
        if bundle.get("text/html", "").startswith(opening):
            bundle["text/html"] = bundle["text/html"].removeprefix(opening).removesuffix(closing)


def _offer_downloads(notebook: nbformat.NotebookNode, path: Path) -> None:
    """Write each table and figure beside the pages, and link to it from where it is shown."""
    for export in list(exports_of(notebook)):
        address = f"{DOWNLOADS}/{path.stem}/{export.file}"
        file = path.parent / "_build" / "html" / address
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(export.content())
        hint = "Download the unrounded numbers" if export.kind == TABLE else "Download the figure"
        link = f'<a class="download-data" href="{quote(address)}" title="{hint}" download>{file.name}</a>'
        markup = export.output.data["text/html"].removesuffix("</figure>")
        export.output.data = {"text/html": f"{markup}{link}</figure>"}


def _citation_key(citation: re.Match) -> str | None:
    return bibliography().get((" ".join(citation["authors"].split()), citation["year"]))


def _term_key(term: str) -> str:
    """In lower case, unless it is an abbreviation."""
    return term if term.isupper() else " ".join(term.lower().split())


def _term_pattern(key: str) -> str:
    return key if key.isupper() else "(?ai:{})".format(r"\s+".join(map(re.escape, key.split())))
