"""Tables as CSV and as LaTeX, in which a user's text stays text."""

import re
from typing import Any

import pandas as pd

FORMULA = re.compile(r"\s*(?![+-]?[\d.]+$)[=+@-]")  # What a spreadsheet would run. A signed number is not.
LATEX = {
    **{sign: rf"\{sign}" for sign in "&%$#_{}"},
    **{sign: f"${sign}$" for sign in "<>|"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # At the start of a row, they would be read as options of the last.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "−": "$-$",
}


class TextTable(pd.DataFrame):
    """A frame whose CSV a spreadsheet opens as text: a label or a cell such as ``=1+1`` gets an apostrophe in front."""

    @property
    def _constructor(self) -> type["TextTable"]:
        return TextTable

    def to_csv(self, *args: Any, **options: Any) -> str | None:
        table = pd.DataFrame(self).apply(lambda column: column if column.dtype.kind in "biuf" else column.map(_as_text))
        return table.rename(index=_as_text, columns=_as_text).to_csv(*args, **options)


def latex_table(text: pd.DataFrame, caption: str | None, label: str | None, *, compact: bool = False) -> str:
    """A table of text, whose rows have two names each, for the LaTeX package ``booktabs``.

    If ``compact``, the letters are small and the first name stands above its rows, so that a wide table fits a page.
    """
    table = text.map(as_latex).rename(index=as_latex, columns=as_latex).rename_axis([None, None])
    if compact:
        parts = []
        for group, rows in table.groupby(level=0, sort=False):
            parts += [pd.DataFrame("", [rf"\rlap{{\emph{{{group}}}}}"], table.columns), rows.droplevel(0)]
        table = pd.concat(parts)
    latex = table.style.to_latex(
        column_format="l" * table.index.nlevels + "r" * table.shape[1],
        caption=caption,
        label=label,
        hrules=True,
        multirow_align="naive",
        multicol_align="c",
    )
    if compact:
        latex = latex.replace(r"\begin{tabular}", "{\\scriptsize\\setlength{\\tabcolsep}{2.5pt}\n\\begin{tabular}")
        latex = latex.replace(r"\end{tabular}", r"\end{tabular}}")
    return latex


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def as_latex(text: str) -> str:
    """pandas' own escaping leaves <, >, | and brackets, which LaTeX prints as other signs or takes for options."""
    return re.sub(r"\s+", " ", text).translate(str.maketrans(LATEX))
