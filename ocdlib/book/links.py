"""Links between pages, and from citations to the bibliography.

A notebook has to read well in JupyterLab. So its links are paths to real files, and its citations are plain text such
as "Guo et al. (2017)". What they become depends on where the notebook ends up.
"""

import re
from collections.abc import Mapping
from functools import cache
from itertools import pairwise

from markdown_it import MarkdownIt
from nbformat import NotebookNode
from pybtex.database import parse_file
from pybtex.richtext import Text

from ocdlib.core.files import shipped

ANCHOR = r"(?:[^()\s]|\([^()\s]*\))*"
PAGE_LINK = re.compile(rf"\[(?P<text>[^\[\]]+)\]\((?P<file>[\w./-]+\.(?:ipynb|md))(?P<anchor>#{ANCHOR})?\)")
SECTION_LINK = re.compile(rf"\]\((?P<file>[\w./-]+\.ipynb)?#(?P<anchor>{ANCHOR})\)")
SURNAME = r"[A-ZÀ-Þ][\w-]+"
CITATION = re.compile(
    rf"\b(?P<authors>{SURNAME}(?:\s+et\s+al\.|\s+and\s+{SURNAME})?),?\s+"
    r"(?P<open>\()?(?P<year>(?:19|20)\d\d)\b(?(open)\))"
)
# Tags, and the elements whose text must not become a link.
NOT_PROSE = r"<(?P<tag>a|code|h\d|nav|pre|script|style|title)\b.*?</(?P=tag)>|<[^>]*>"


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


def link_citations(html: str) -> str:
    """A page in which each citation of a work in the bibliography leads to its entry."""

    def link(found: re.Match) -> str:
        key = found["authors"] and _key(found)
        return f'<a class="cite" href="bibliography.html#cite-{key}">{found[0]}</a>' if key else found[0]

    return re.sub(f"{NOT_PROSE}|{CITATION.pattern}", link, html, flags=re.DOTALL)


def unknown_citations(text: str) -> list[str]:
    """What is plainly a citation, and has no entry in the bibliography."""
    plain = [found for found in CITATION.finditer(text) if found["open"] or found["authors"].endswith("al.")]
    return [found[0] for found in plain if not _key(found)]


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


def _key(citation: re.Match) -> str | None:
    return bibliography().get((" ".join(citation["authors"].split()), citation["year"]))


def _jupyterlab_anchors(notebook: NotebookNode) -> dict[str, str]:
    """JupyterLab's anchor for each heading, by the book's."""
    tokens = MarkdownIt().parse("\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown"))
    headings = [text for opening, text in pairwise(tokens) if opening.type == "heading_open"]
    titles = ["".join(part.content for part in heading.children or []) for heading in headings]
    return {_book_anchor(title): title.replace(" ", "-") for title in titles}


def _book_anchor(title: str) -> str:
    return re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))
