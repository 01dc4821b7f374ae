"""What a chapter shows: computed sentences, tables and figures that look the same in JupyterLab and in the book.

Scores stay fractions, and methods stay ids, until they pass through here.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from IPython import get_ipython
from IPython.display import display
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from ocdlib import methods as method_table
from ocdlib.book import screens
from ocdlib.book.exports import FOLDED, SOLUTION, figure_bundle, table_bundle
from ocdlib.core.checks import as_list
from ocdlib.core.markup import Spec, cell, image_source, names_of, picture_html, table_html
from ocdlib.core.parameters import check_parameters, typed
from ocdlib.core.parts import require
from ocdlib.evaluation import Summary
from ocdlib.records.benchmarks import benchmark

__all__ = ["begin", "cell", "figure", "html", "listed", "named", "plain", "points", "say", "table", "title"]

# Raw HTML, links and images are off, because a sentence may quote a name from a user's data.
MARKDOWN = MarkdownIt("commonmark", {"html": False}).disable(["image", "link", "autolink"])
LOOK = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
    "text.parse_math": False,
}
HEADINGS = {
    "benchmark": "Benchmark",
    "target": "Target",
    "seed": "Seed",
    "method": "Method",
    "access": "Access",
    "n": "Rows",
    "count": "Count",
    "accuracy": "Accuracy",
    "confidence": "Confidence",
    "ece": "ECE",
    "classwise_ece": "Class-wise ECE",
    "floor": "Floor",
    "nll": "NLL",
    "brier": "Brier",
}
# Other ids become words with a capital, unless they are symbols or may be a user's names.
ID = re.compile(r"[a-z]{2,}(_[a-z]+)*")
WORDS = {"auroc": "AUROC", "dataset": "Data set", "n_domains": "Domains", "n_rows": "Rows", "ocdlib": "ocdlib"}
USERS_NAMES = ("target", "source", "domain", "class", "column")  # Columns under such a level keep their names.
NO_FRACTIONS: dict[Hashable, str] = {"nll": ".3f", "brier": ".3f"}
TITLED = ("method", "benchmark")


def begin(namespace: dict[str, Any], *, lists: str | Sequence[str] = (), needs: str | Sequence[str] = ()) -> None:
    """Check a chapter's parameters, and set the book's look for its figures. Call it in the cell after the parameters.

    Parameters
    ----------
    namespace : dict
        The notebook's ``globals()``.
    lists : str or list of str, default=()
        The parameters, besides ``benchmarks``, that are lists of names. A text that is typed for one of them, such as
        ``"pacs, digits4"``, becomes a list.
    needs : str or list of str, default=()
        The extras that the chapter needs, such as ``"torch"``. If one is missing, the error says how to install it.
    """
    require("This chapter", *as_list(needs))
    check_parameters(namespace)
    for name in ["benchmarks", *as_list(lists)]:
        if isinstance(namespace.get(name), str):
            namespace |= typed({name: namespace[name]}, {name: []})
    sns.set_theme("paper", "ticks", "colorblind", font_scale=1.1, rc=LOOK)


def say(*paragraphs: str) -> None:
    """Show prose whose numbers and verdicts were computed.

    Parameters
    ----------
    *paragraphs : str
        In Markdown. Pass names through `named` or `plain`. A sweep's page quotes what the answer says in bold.
    """
    text = MARKDOWN.render(minus_signs("\n\n".join(paragraphs)))
    html(f'<div class="ocd mathjax_ignore tex2jax_ignore">{text}</div>')


def table(
    data: pd.DataFrame | pd.Series | Summary,
    caption: str,
    spec: Spec = ".1f",
    *,
    percent: bool | Sequence[Hashable] = False,
    answer: str | Sequence[str] | None = None,
    name: str = "",
    values: pd.DataFrame | None = None,
) -> None:
    """Show a table, and keep its unrounded numbers in the notebook for `ocdlib.book.read_tables`.

    Parameters
    ----------
    data : DataFrame, Series, or what `ocdlib.summarise` returns
        Ids in a column or level called ``method`` or ``benchmark`` appear as titles.
    caption : str
        Plain text.
    spec : str or dict, default=".1f"
        The format of the numbers, or a format for each column.
    percent : bool or list, default=False
        The columns whose fractions are shown in percent. True means all but ``nll`` and ``brier``.
    answer : str or list of str, default=None
        The columns that come first and in bold, so that a phone shows them. By default, Verdict and Mean.
    name : str, default=""
        The table's key in `read_tables`, and the name of its CSV file. It is put in lower case, with underscores
        between its words. Tables without a name are called ``table_1``, ``table_2`` and so on, by their place.
    values : DataFrame, default=None
        The numbers to keep, if ``data`` holds them as formatted text.
    """
    frame, spec, answer = _for_reading(data, spec, percent, answer)
    kept = _as_data(data, percent) if values is None else values
    _display(table_html(frame, caption, spec, answer), table_bundle(kept, name, caption))


def figure(drawing: Figure, caption: str, alt: str, *, name: str = "") -> None:
    """Show a figure above its caption, and keep it in the notebook as a PDF.

    A phone gets a narrow copy, with the panels one below the other. The book's dark mode inverts the lightness of all
    but photographs. So a caption should not say "left", "right", "black" or "white" of a panel or a line.

    Parameters
    ----------
    drawing : matplotlib.figure.Figure
        It is closed afterwards.
    caption : str
        Plain text.
    alt : str
        A description for a reader who cannot see the figure.
    name : str, default=""
        The name of its PDF file. Figures without one are called ``figure_1``, ``figure_2`` and so on.
    """
    kind = "photo" if screens.is_photographic(drawing) else "chart"
    if kind == "photo":
        screens.clear_background(drawing)
    wide, inches = image_source(drawing), drawing.get_figwidth()
    drawing.set_layout_engine("none")  # The PDF keeps the layout that was just solved.
    bundle = figure_bundle(drawing, name)
    narrow = ""
    if kind == "chart" and screens.can_stack(drawing):
        screens.stack(drawing)
        narrow = image_source(drawing, dpi=170)
    _display(picture_html(wide, inches, caption, alt, on_phones=narrow, kind=kind), bundle)
    plt.close(drawing)


def html(markup: str) -> None:
    """Show HTML.

    Parameters
    ----------
    markup : str
        Users' text in it must be escaped already.
    """
    _display(markup, {})


def title(name: Any) -> Any:
    """Give the title of a method or a benchmark.

    Parameters
    ----------
    name : str
        Its id.

    Returns
    -------
    str
        The title. Any other name stays as it is.
    """
    return benchmark(method_table.title(name)).title if isinstance(name, str) else name


def points(fraction: Any, spec: str = ".1f") -> str:
    """Format a fraction in percentage points.

    Parameters
    ----------
    fraction : float or Estimate
    spec : str, default=".1f"
        The format of the number.

    Returns
    -------
    str

    Examples
    --------
    >>> points(-0.042)
    '−4.2'
    """
    return cell(_in_percent(fraction), spec)


def plain(text: object) -> str:
    """Escape a name from a user's data, so that `say` shows it letter for letter.

    Parameters
    ----------
    text : object

    Returns
    -------
    str
    """
    words = " ".join(str(text).split())
    return re.sub(r"[\\`*_&]|^[#>+~=-]|(?<= )-|(?<=\d)[.)](?= |$)", r"\\\g<0>", words)


def named(ids: str | Iterable[str], nothing: str = "none") -> str:
    """List the titles of methods or benchmarks in English, for `say`.

    Parameters
    ----------
    ids : str or iterable of str
    nothing : str, default="none"
        What an empty list is called.

    Returns
    -------
    str

    Examples
    --------
    >>> named(["pacs", "digits4"])
    'PACS and Digits-4'
    """
    return listed((plain(title(each)) for each in ([ids] if isinstance(ids, str) else ids)), nothing)


def listed(names: Iterable[object], nothing: str = "none") -> str:
    """List names in English: "a, b and c".

    Parameters
    ----------
    names : iterable
    nothing : str, default="none"
        What an empty list is called.

    Returns
    -------
    str
    """
    *first, last = [str(name) for name in names] or [nothing]
    return f"{', '.join(first)} and {last}" if first else last


def minus_signs(text: str) -> str:
    """With a true minus before each negative number."""
    return re.sub(r"(?<![^ \[(])-(?=\d)", "−", text)


def _display(markup: str, more: Mapping[str, Any]) -> None:
    """JupyterLab opens the outputs of each cell that it runs, so those of a solution bring a fold of their own."""
    shell = get_ipython()
    if shell and shell.user_ns["In"][-1].startswith(SOLUTION):
        markup = FOLDED.format(markup)
    display({"text/html": markup, "text/plain": "<ocdlib output>", **more}, raw=True)


def _as_data(data: pd.DataFrame | pd.Series | Summary, percent: bool | Sequence[Hashable]) -> pd.DataFrame:
    """The table as it is kept. A summary has a row for each cell, and no heading calls a fraction a percentage."""
    if isinstance(data, Summary):
        mean, se = (frame.rename_axis(index="method").unstack() for frame in (data.mean, data.se))
        cells = pd.DataFrame({data.metric: mean, f"{data.metric}_se": se})
        return cells.assign(access=cells.index.get_level_values("method").map(data.access))
    frame = data.to_frame(data.name or "") if isinstance(data, pd.Series) else data
    scaled = [name for name in _scaled_columns(frame, percent) if isinstance(name, str)]
    return frame.rename(columns={name: name.removesuffix(" (%)") for name in scaled})


def _in_percent(value: Any) -> Any:
    """A float or an estimate times 100, and anything else, such as a count, as it is."""
    if hasattr(value, "low"):
        return value.scaled(100)
    return 100 * value if isinstance(value, float | np.floating) else value


def _for_reading(
    data: Any, spec: Spec, percent: bool | Sequence[Hashable], answer: str | Sequence[str] | None
) -> tuple[pd.DataFrame, Spec, list[str] | None]:
    """The table with titles, headings and percentages, then its formats and answers under those headings."""
    if isinstance(data, Summary):
        data, percent = data.to_frame(), False
        data = data.rename_axis(columns=data.columns.name or "target")
    frame = data.to_frame(data.name or "") if isinstance(data, pd.Series) else data
    scaled = _scaled_columns(frame, percent)
    default, given = (spec, {}) if isinstance(spec, str) else (".1f", spec)
    specs = {**(NO_FRACTIONS if default == ".1f" else {}), **given}

    def heading(name: Any) -> Any:
        has_unit = name in HEADINGS and any(name in names_of(column) for column in scaled)
        return f"{HEADINGS[name]} (%)" if has_unit else _in_words(name)

    columns = {}
    for number, (name, column) in enumerate(frame.items()):
        convert = title if name in TITLED else _in_percent if name in scaled else None
        columns[number] = [convert(value) if convert else value for value in column]
    shown = pd.DataFrame(columns, dtype=object).set_axis(frame.columns, axis=1).set_axis(frame.index)
    shown = _titled(_titled(shown, "index"), "columns")
    if frame.columns.names[-1] not in USERS_NAMES:
        shown = shown.rename(columns=heading)
    shown.index = shown.index.set_names(list(map(_in_words, frame.index.names)))

    renamed: dict[Hashable, Any] = {
        old: new
        for before, after in zip(frame.columns, shown.columns, strict=True)
        for old, new in zip(names_of(before), names_of(after), strict=True)
    }
    formats = {
        after: next((specs[key] for key in names_of(before) if key in specs), default)
        for before, after in zip(frame.columns, shown.columns, strict=True)
    }
    answers = [answer] if isinstance(answer, str) else answer
    return shown, formats, None if answers is None else [renamed.get(name, name) for name in answers]


def _in_words(name: Any) -> Any:
    """The heading for a column's name."""
    if name in HEADINGS or name in WORDS:
        return (HEADINGS | WORDS)[name]
    return name.replace("_", " ").capitalize() if isinstance(name, str) and ID.fullmatch(name) else name


def _scaled_columns(frame: pd.DataFrame, percent: bool | Sequence[Hashable]) -> list[Hashable]:
    """The columns that ``percent`` asks for, and that hold something to scale."""
    if percent is True:
        chosen = [column for column in frame if NO_FRACTIONS.keys().isdisjoint(names_of(column))]
    else:
        names = {percent} if isinstance(percent, str) else set(percent or ())
        if unknown := names - {name for column in frame for name in names_of(column)}:
            raise ValueError(f"percent names {sorted(map(str, unknown))}, but the columns are {list(frame)}.")
        chosen = [column for column in frame if not names.isdisjoint(names_of(column))]
    return [
        name
        for name, column in frame.items()
        if name in chosen and any(_in_percent(value) is not value for value in column)
    ]


def _titled(frame: pd.DataFrame, axis: str) -> pd.DataFrame:
    for level in set(TITLED) & set(getattr(frame, axis).names):
        frame = frame.rename(title, axis=axis, level=level)
    return frame
