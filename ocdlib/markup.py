"""Tables and figures as self-contained HTML, in which a user's text stays text."""

import base64
import io
from html import escape
from typing import Any

import pandas as pd
from matplotlib.figure import Figure


def cell(value: Any, spec: str) -> str:
    """A number or an estimate in the format ``spec``, a dash for a missing value, and anything else as it is."""
    if value is pd.NA or value is None or value != value:
        return "–"
    if isinstance(value, float | tuple):
        return format(value, spec).replace("-", "−")
    return str(value)


def table_html(table: pd.DataFrame, caption: str, spec: str = ".1f") -> str:
    """A captioned table that scrolls sideways where the page is too narrow for it."""
    body = table.astype(object).map(cell, spec=spec).rename_axis(columns=[None] * table.columns.nlevels)
    if table.index.nlevels == 1:  # Its name then goes in the corner, where it takes no row of its own.
        body = body.rename_axis(index=None, columns=[*body.columns.names[:-1], table.index.name])
    else:
        body = body.rename_axis(index=[None] * table.index.nlevels)
    with pd.option_context("display.max_colwidth", None):
        html = body.to_html(border=0, escape=True)
    return (
        f'<figure class="ocd"><figcaption>{escape(caption)}</figcaption>'
        f'<div class="ocd-scroll" tabindex="0" style="overflow-x:auto">{html}</div></figure>'
    )


def figure_html(figure: Figure, caption: str, alt: str) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=140, bbox_inches="tight", facecolor="white")
    return (
        f'<figure class="ocd"><img src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}" '
        f'alt="{escape(alt)}" width="{figure.get_figwidth() * 100:.0f}" style="max-width:100%">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )
