"""What a chapter shows: computed sentences, tables and figures that look the same in JupyterLab and in the book.

Scores stay fractions, and methods stay ids, until they pass through here.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import seaborn as sns
from IPython.display import HTML, display
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from ocdlib.book.chapters import list_parameters
from ocdlib.book.readable import for_reading, in_percent, title
from ocdlib.core.markup import Spec, cell, figure_html, table_html
from ocdlib.core.parameters import check_parameters, typed
from ocdlib.records.catalogue import recorded_profiles

__all__ = ["begin", "cell", "figure", "html", "listed", "named", "plain", "points", "say", "table", "title"]

# Raw HTML, links and images are off, because a sentence may quote a name from a user's data.
MARKDOWN = MarkdownIt("commonmark", {"html": False}).disable(["image", "link", "autolink"])


def begin(namespace: dict[str, Any]) -> None:
    """Check a chapter's parameters, and set the book's look for its figures.

    Call it with ``globals()``, in the cell after the parameters. In a copy of one of the book's chapters, a text that
    you type where the original has a list becomes a list. In a chapter of your own, texts stay as they are, except
    for a ``benchmarks`` that names recorded benchmarks, such as ``benchmarks = "pacs"``.
    """
    check_parameters(namespace)
    lists = list_parameters(namespace.keys())
    if _names_benchmarks(namespace.get("benchmarks")):
        lists["benchmarks"] = []
    namespace |= typed({name: namespace[name] for name in lists if isinstance(namespace.get(name), str)}, lists)
    looks = {"axes.spines.top": False, "axes.spines.right": False, "figure.constrained_layout.use": True}
    sns.set_theme("paper", "ticks", "colorblind", font_scale=1.1, rc=looks | {"text.parse_math": False})


def _names_benchmarks(value: Any) -> bool:
    return isinstance(value, str) and all(recorded_profiles(name.strip()) for name in value.split(","))


def say(*paragraphs: str) -> None:
    """Show prose, in Markdown, whose numbers and verdicts were computed. Pass names through `named` or `plain`."""
    text = MARKDOWN.render(minus_signs("\n\n".join(paragraphs)))
    html(f'<div class="ocd mathjax_ignore tex2jax_ignore">{text}</div>')


def table(
    data: Any,
    caption: str,
    spec: Spec = ".1f",
    *,
    percent: bool | Sequence[Hashable] = False,
    answer: str | Sequence[str] | None = None,
) -> None:
    """Show a table. Ids in a column or level called ``method`` or ``benchmark`` appear as titles.

    Parameters
    ----------
    data : DataFrame, Series, or what `ocdlib.summarise` returns
    caption
        Plain text.
    spec
        The format of the numbers, or a dict of formats by column.
    percent
        The columns whose fractions are shown in percent. True means all but ``nll`` and ``brier``.
    answer
        The columns that come first and in bold, so that a phone shows them. By default, Verdict and Mean.
    """
    frame, spec, answer = for_reading(data, spec, percent, answer)
    html(table_html(frame, caption, spec, answer))


def figure(drawing: Figure, caption: str, alt: str) -> None:
    """Show a figure above its caption. ``alt`` describes it to a reader who cannot see it."""
    html(figure_html(drawing, caption, alt))
    plt.close(drawing)


def html(markup: str) -> None:
    """Show markup in which users' text is already escaped."""
    display(HTML(markup))


def points(fraction: Any, spec: str = ".1f") -> str:
    """A fraction, or an `Estimate` of one, in percentage points.

    Examples
    --------
    >>> points(-0.042)
    '−4.2'
    """
    return cell(in_percent(fraction), spec)


def plain(text: object) -> str:
    """A name from a user's data, escaped so that `say` shows it letter for letter."""
    words = " ".join(str(text).split())
    return re.sub(r"[\\`*_&]|^[#>+~=-]|(?<= )-|(?<=\d)[.)](?= |$)", r"\\\g<0>", words)


def named(ids: str | Iterable[str], nothing: str = "none") -> str:
    """The titles of one or several methods or benchmarks, as an English list for `say`.

    Examples
    --------
    >>> named(["pacs", "digits4"])
    'PACS and Digits-4'
    """
    return listed((plain(title(each)) for each in ([ids] if isinstance(ids, str) else ids)), nothing)


def listed(names: Iterable[object], nothing: str = "none") -> str:
    """Names as an English list: "a, b and c"."""
    *first, last = [str(name) for name in names] or [nothing]
    return f"{', '.join(first)} and {last}" if first else last


def minus_signs(text: str) -> str:
    """With a true minus before each negative number."""
    return re.sub(r"(?<![^ \[(])-(?=\d)", "−", text)
