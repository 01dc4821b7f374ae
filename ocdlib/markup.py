"""Tables and figures as self-contained HTML, in which a user's text stays text."""

import base64
import io
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import Any

import pandas as pd
from matplotlib.figure import Figure


@dataclass(frozen=True, order=True)
class Link:
    """A table's label that leads to a page of the book."""

    text: str
    page: str


def cell(value: Any, spec: str) -> str:
    """A number or an estimate in the format ``spec``, a dash for a missing value, and anything else as it is."""
    if value is pd.NA or value is None or value != value:
        return "–"
    if isinstance(value, float):
        return format(value, spec.replace(".", "z.")).replace("-", "−")  # "z" drops the sign of a rounded zero.
    if isinstance(value, tuple):  # An interval's end keeps that sign, on which a verdict may rest.
        return format(value, spec).replace("-", "−")
    return str(value)


def table_html(table: pd.DataFrame, caption: str, spec: str = ".1f") -> str:
    """A captioned table that scrolls sideways where the page is too narrow for it.

    With two levels of rows or of columns, the outer one becomes headings that span their group.
    """

    def tag(name: str, value: Any, attributes: str = "") -> str:
        if isinstance(value, Link):
            return f'<{name}{attributes}><a href="{escape(value.page)}.html">{escape(value.text)}</a></{name}>'
        return f"<{name}{attributes}>{escape(cell(value, spec))}</{name}>"

    head = [[tag("th", table.index.name or ""), *(tag("th", name) for name in table.columns.get_level_values(-1))]]
    if table.columns.nlevels > 1:
        groups = groupby(table.columns.get_level_values(0))
        head.insert(0, ["<th></th>", *(tag("th", name, f' colspan="{len(list(group))}"') for name, group in groups)])
    body = []
    for group, rows in groupby(table.itertuples(name=None), lambda row: row[0][0] if table.index.nlevels > 1 else None):
        if group is not None:
            body.append([tag("th", group, f' class="group" colspan="{table.shape[1] + 1}"')])
        for label, *values in rows:
            body.append([tag("th", label if group is None else label[1]), *(tag("td", value) for value in values)])
    thead, tbody = ("".join(f"<tr>{''.join(row)}</tr>" for row in part) for part in (head, body))
    return (
        f'<figure class="ocd"><figcaption>{escape(caption)}</figcaption><div tabindex="0" style="overflow-x:auto">'
        f"<table><thead>{thead}</thead><tbody>{tbody}</tbody></table></div></figure>"
    )


def figure_html(figure: Figure, caption: str, alt: str) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=140, bbox_inches="tight", facecolor="white")
    return (
        f'<figure class="ocd"><img src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}" '
        f'alt="{escape(alt)}" width="{figure.get_figwidth() * 100:.0f}" style="max-width:100%">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )
