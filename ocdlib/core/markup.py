"""Tables and figures as self-contained HTML, in which a user's text stays text."""

import base64
import io
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLASSES = "ocd mathjax_ignore tex2jax_ignore"  # Dollar signs in a name are no formula.
ANSWERS = ("Verdict", "Mean")
# It travels with each table, so that the table looks the same in the book, in JupyterLab and in a report.
TABLE_STYLE = " ".join(Path(__file__).with_name("table.css").read_text("utf-8").split())
SHORT = 24  # Characters. A longer text in a cell is a sentence, which wraps and is aligned left.
LONG = 44  # Characters. On a phone, a longer name of a row gets a line of its own.
MAX_STACKED = 4  # The columns that fit under such a name.
# table.css gives each verdict of `ocdlib.evaluation.verdicts` a colour and an icon.
VERDICTS = {"holds": "holds", "holds in part": "in-part", "undecided": "undecided", "does not hold": "fails"}

Spec = str | Mapping[Hashable, str]


@dataclass(frozen=True, order=True)
class Link:
    """A table's label or cell that leads to ``page`` or ``page#anchor`` of the book."""

    text: str
    page: str

    @property
    def href(self) -> str:
        page, sign, anchor = self.page.partition("#")
        return f"{page}.html{sign}{anchor}"


def english_list(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def cell(value: Any, spec: str) -> str:
    """Format a table's cell.

    Parameters
    ----------
    value : object
        A float or an `Estimate` is formatted, a missing value becomes a dash, and anything else stays as it is.
    spec : str
        The format, such as ``".1f"``.

    Returns
    -------
    str
    """
    if value is pd.NA or value is None or value != value:
        return "–"
    if isinstance(value, float | np.floating):
        return format(float(value), spec.replace(".", "z.")).replace("-", "−")  # "z" drops a rounded zero's sign.
    if hasattr(value, "low"):  # An interval's end keeps that sign, on which a verdict may rest.
        return format(value, spec).replace("-", "−")
    return str(value)


def table_html(table: pd.DataFrame, caption: str, spec: Spec = ".1f", answer: str | Sequence[str] | None = None) -> str:
    """A captioned table. Where the page is too narrow, it scrolls sideways under its row names.

    ``spec`` formats the numbers, or maps columns to their formats. The columns ``answer``, by default those called
    Verdict and Mean, come first and in bold, so that a phone shows them. With several levels of rows or of columns, the
    outer ones become headings of their groups.
    """
    outer = table.columns.get_level_values(0)
    answers = [answer] if isinstance(answer, str) else list(ANSWERS if answer is None else answer)
    if answer is not None and (unknown := [name for name in answers if name not in outer]):
        raise ValueError(f"The answer {unknown} is not among the table's columns, {list(outer.unique())}.")
    table = table.iloc[:, np.argsort(~outer.isin(answers), kind="stable")]

    default, specs = (spec, {}) if isinstance(spec, str) else (".1f", spec)
    columns = []
    for name, column in table.items():
        column_spec = next((specs[key] for key in names_of(name) if key in specs), default)
        kind = "answer" if names_of(name)[0] in answers else "value"
        columns.append([_value_html(value, column_spec, kind) for value in column])

    labels, rows = [], []
    group: list[Hashable] = []
    for label, *row in zip(table.index, *columns, strict=True):
        *groups, name = label if table.index.nlevels > 1 else (label,)
        if groups and groups != group:
            group = groups
            labels.append(f'<span class="group">{", ".join(map(_label_html, groups))}</span>')
            rows.append([""] * len(columns))
        labels.append(_label_html(name))
        rows.append(row)

    text = pd.DataFrame(rows, labels, table.columns).rename(columns=_label_html)
    corner = [None] * (table.columns.nlevels - 1) + [_label_html(table.index.names[-1] or "")]
    text.columns = text.columns.set_names(corner)
    markup = text.style.to_html(exclude_styles=True, sparse_index=False)
    markup = re.sub(r">\s*\n\s*<", "><", markup)
    names = [name.text if isinstance(name, Link) else str(name) for name in table.index.get_level_values(-1)]
    has_long_names = max(map(len, names), default=0) > LONG
    is_stacked = has_long_names and table.columns.nlevels == 1 and table.shape[1] <= MAX_STACKED
    return (
        f'<figure class="{CLASSES}"><style>{TABLE_STYLE}</style><figcaption>{escape(caption)}</figcaption>'
        f'<div class="{"scroll stacked" if is_stacked else "scroll"}" tabindex="0">{markup}</div></figure>'
    )


def names_of(column: Hashable) -> tuple[Hashable, ...]:
    """The names by which an option may mean a column: each of its levels, outermost first, or all of them."""
    return (*column, column) if isinstance(column, tuple) else (column,)


def figure_html(figure: "Figure", caption: str, alt: str, format: str = "png") -> str:
    """A captioned image. In the ``format`` "svg", its text stays text, which a browser can draw in any script."""
    return picture_html(image_source(figure, format), figure.get_figwidth(), caption, alt)


def picture_html(
    source: str, inches: float, caption: str, alt: str, *, on_phones: str = "", kind: str = "chart"
) -> str:
    """A captioned image from `image_source`, which a phone may replace. The book's dark mode inverts a "chart"."""
    narrow = f'<source media="(max-width: 500px)" srcset="{on_phones}">' if on_phones else ""
    return (
        f'<figure class="{CLASSES}"><picture>{narrow}<img src="{source}" class="dark-light {kind}" '
        f'alt="{escape(alt)}" width="{inches * 100:.0f}" style="max-width:100%"></picture>'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def image_source(figure: "Figure", format: str = "png", dpi: int = 140) -> str:
    """The figure as a data URL."""
    from matplotlib import rc_context

    image = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ocdlib"}):
        metadata = {"Date": None} if format == "svg" else None
        figure.savefig(image, format=format, dpi=dpi, bbox_inches="tight", metadata=metadata)
    return f"data:image/{'svg+xml' if format == 'svg' else format};base64,{base64.b64encode(image.getvalue()).decode()}"


def _label_html(label: Any) -> str:
    if isinstance(label, Link):
        return f'<a href="{escape(label.href)}">{escape(label.text)}</a>'
    return escape(cell(label, "g"))


def _value_html(value: Any, spec: str, kind: str) -> str:
    """A cell whose line may break before an interval, but not inside it."""
    if isinstance(value, Link):
        return _label_html(value)
    text = cell(value, spec)
    is_sentence = not hasattr(value, "low") and len(text) > SHORT
    markup = re.sub(r"\[[^\]]{1,24}\]$|± ?\S+$", r'<span class="interval">\g<0></span>', escape(text))
    classes = f"{kind} sentence" if is_sentence else kind
    if text in VERDICTS:
        classes += f" verdict {VERDICTS[text]}"
    return f'<span class="{classes}">{markup}</span>'
