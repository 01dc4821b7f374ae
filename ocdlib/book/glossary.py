"""Link each term of the glossary where it first appears on a page.

An entry of ``glossary.md`` is a heading and a paragraph. The words in bold in it are the ones that get a link.
"""

import re
from functools import cache
from html import escape

from docutils.nodes import make_id

from ocdlib.book.links import NOT_PROSE
from ocdlib.core.files import shipped

ENTRY = re.compile(r"^### (?P<heading>.+)\n\n(?P<text>(?:.+\n)+)", re.MULTILINE)
BOLD = re.compile(r"\*\*(.+?)\*\*", re.DOTALL)
# Tables, controls, signatures and formulas. A term is linked where a sentence has it.
NO_SENTENCE = r'<(?P<part>dt|label|summary|svg|table)\b.*?</(?P=part)>|<(?P<math>span|div) class="math.*?</(?P=math)>'
OTHER_MEANINGS = r"(?i:confidence\s+(?:interval|level)|public\s+domain|calibration\s+error)"


def link_terms(html: str) -> str:
    """A page in whose article the first use of each term leads to its entry, and shows its meaning on hover."""
    before, tag, rest = html.partition("<article")
    article, end, after = (tag + rest).rpartition("</article>")
    words = "|".join(map(_pattern, sorted(terms(), key=len, reverse=True)))
    linked = set()

    def link(found: re.Match) -> str:
        if not found["term"]:
            return found[0]
        anchor, meaning = terms()[_key(found["term"])]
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
                found[_key(term)] = make_id(entry["heading"]), BOLD.sub(r"\1", sentence)
    return found


def _key(term: str) -> str:
    """In lower case, unless it is an abbreviation."""
    return term if term.isupper() else " ".join(term.lower().split())


def _pattern(key: str) -> str:
    return key if key.isupper() else "(?ai:{})".format(r"\s+".join(map(re.escape, key.split())))
