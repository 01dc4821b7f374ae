"""Fold the parts of a page's code that are no analysis: captions, sentences, checks and the styling of axes.

The text stays in the page, so the copy button still gives code that runs. ocdlib.js opens the folds.
"""

import ast
import re
from collections.abc import Iterator
from html import escape, unescape
from itertools import accumulate, pairwise
from typing import NamedTuple

CELL = re.compile(r'(?P<opening><div class="cell_input[^>]*>\s*(?:<div[^>]*>)*<pre>)(?P<code>.*?)(?=</pre>)', re.DOTALL)
TOKEN = re.compile(r'<span class="(?P<kind>[\w -]+)">(?P<text>[^<]*)</span>|<span></span>|(?P<bare>[^<]+)')
STYLING = re.compile(r"ax(es\[.*\])?\.set(_\w+)?|figures\.(legend_above|percent_axis)")


class Fold(NamedTuple):
    """The characters from ``start`` up to ``end``. A button shows the ``label``, unless that is empty."""

    start: int
    end: int
    label: str


def fold_code(html: str) -> str:
    """A page in which each highlighted code cell has its folds."""
    return CELL.sub(lambda cell: cell["opening"] + _folded(cell["code"]), html)


def folds_of(source: str) -> list[Fold]:
    """The folds in Python code, in their order. None lies inside another."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # A reader's cell may use IPython's magics.
        return []
    folds: list[Fold] = []
    for fold in sorted(_candidates(tree, source)):
        if folds and fold.start < folds[-1].end:
            continue
        if folds and fold.label == folds[-1].label and source[folds[-1].end : fold.start].isspace():
            fold = fold._replace(start=folds.pop().start)
        folds.append(fold)
    return folds


def _candidates(tree: ast.Module, source: str) -> Iterator[Fold]:
    lines = source.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]

    def place(line: int, column: int) -> int:
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode())  # Python counts columns in bytes.

    def span(node: ast.expr | ast.stmt) -> tuple[int, int]:
        return place(node.lineno, node.col_offset), place(node.end_lineno or 0, node.end_col_offset or 0)

    for node in ast.walk(tree):
        match node:
            case ast.If(body=[ast.Raise()], orelse=[]):
                yield Fold(*span(node), "check")
            case ast.Assign(targets=[ast.Name(id="caption")]):
                yield Fold(*span(node.value), "caption")
            case ast.Expr(value=ast.Call(func=function) as call):
                name = ast.unparse(function)
                opening, closing = span(function)[1] + 1, span(call)[1] - 1
                if STYLING.fullmatch(name):
                    yield Fold(*span(call), "styling")
                elif name == "show.say":
                    yield Fold(opening, closing, "sentence")
                elif name in ("show.table", "show.figure") and len(call.args) > 1:
                    start, end = span(call.args[0])
                    if source[opening:start].isspace() and "\n" not in source[start:end]:
                        yield Fold(opening, start, "")
                    yield Fold(end, closing, "caption")


def _folded(highlighted: str) -> str:
    tokens = [(token["kind"], unescape(token["text"] or token["bare"] or "")) for token in TOKEN.finditer(highlighted)]
    source = "".join(text for _, text in tokens)
    folds = folds_of(source)
    if not folds:
        return highlighted
    kinds = [kind for kind, text in tokens for _ in text]
    opened = {fold.start: fold.label for fold in folds}
    closed = {fold.end for fold in folds}
    parts = []
    for start, end in pairwise(sorted({0, *accumulate(len(text) for _, text in tokens), *opened, *closed})):
        if opened.get(start):
            parts.append(
                f'<button class="unfold" aria-label="Show the {opened[start]}" value="{opened[start]}"></button>'
            )
        if start in opened:
            parts.append('<span class="fold">')
        text = escape(source[start:end])
        parts.append(f'<span class="{kinds[start]}">{text}</span>' if kinds[start] else text)
        if end in closed:
            parts.append("</span>")
    return "".join(parts)
