"""A chapter's tables and figures as data.

Each one travels inside the executed notebook, as one more MIME type of the output that shows it. So any tool that
executes a notebook keeps them.
"""

import base64
import io
import json
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ocdlib.core.exports import TextTable
from ocdlib.core.files import StrPath
from ocdlib.core.markup import Link

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from nbformat import NotebookNode

TABLE = "application/vnd.ocdlib.table+json"
FIGURE = "application/vnd.ocdlib.figure+json"
SOLUTION = "# Solution"  # The first line of a cell that solves an exercise.
FOLDED = '<details class="ocd-solution"><summary>Show the result</summary>{}</details>'


@dataclass(frozen=True)
class Export:
    """A table or a figure of an executed notebook, under a name that is unique in it."""

    kind: str
    name: str
    output: "NotebookNode"

    @property
    def payload(self) -> dict[str, Any]:
        return self.output.data[self.kind]

    @property
    def file(self) -> str:
        return f"tables/{self.name}.csv" if self.kind == TABLE else f"figures/{self.name}.pdf"

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(json.loads(self.payload["rows"]), columns=self.payload["columns"])

    def content(self) -> bytes:
        return csv_bytes(self.frame()) if self.kind == TABLE else base64.b64decode(self.payload["pdf"])


def read_tables(path: StrPath) -> dict[str, pd.DataFrame]:
    """Read the tables that an executed notebook shows with `ocdlib.book.show.table`.

    Parameters
    ----------
    path : str or path-like
        A notebook that `ocdlib run`, papermill or JupyterLab has executed and saved.

    Returns
    -------
    dict of str to DataFrame
        Each table under its name, in the notebook's order. Numbers are unrounded, and what the page shows in percent
        is a fraction. Row labels are columns. An estimate ``x`` has its interval in ``x_low`` and ``x_high``.
    """
    notebook = read_notebook(Path(path))
    if not any(cell.get("execution_count") or cell.get("outputs") for cell in notebook.cells):
        raise ValueError(f"{path} has not been executed, so it holds no tables. `ocdlib run {path}` executes it.")
    return {export.name: export.frame() for export in exports_of(notebook) if export.kind == TABLE}


def read_notebook(path: Path) -> "NotebookNode":
    import nbformat  # It takes over a second to load, which a chapter that only shows tables need not spend.

    content = path.read_bytes()
    try:
        return nbformat.reads(content.decode(), as_version=4)
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError) as error:
        raise ValueError(f"{path} is damaged, or is not a Jupyter notebook ({error}).") from error


def exports_of(notebook: "NotebookNode") -> Iterator[Export]:
    """The tables, and then the figures. One without a name is numbered by its place."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    for kind, word in [(TABLE, "table"), (FIGURE, "figure")]:
        of_kind = [output for output in outputs if kind in output.get("data", {})]
        given = [file_name(output.data[kind]["name"]) for output in of_kind]
        names = unique(name or f"{word}_{place}" for place, name in enumerate(given, 1))
        for name, output in zip(names, of_kind, strict=True):
            yield Export(kind, name, output)


def table_bundle(frame: pd.DataFrame, name: str, caption: str) -> dict[str, Any]:
    """What a table adds to its output. Its row labels come first, and each end of an interval gets a column."""
    labels = _label_columns(frame.index)
    columns = list(labels)
    for heading, column in frame.items():
        columns += _value_columns(_flat(heading), list(column))
    names = unique(heading for heading, _ in columns)
    rows = [list(map(_scalar, row)) for row in zip(*(values for _, values in columns), strict=True)]
    payload = {"name": name, "caption": caption, "columns": names, "labels": names[: len(labels)]}
    return {TABLE: payload | {"rows": json.dumps(rows)}}  # As a text, since a notebook's JSON has no NaN or infinity.


def figure_bundle(figure: "Figure", name: str) -> dict[str, Any]:
    """What a figure adds to its output. The PDF has no date, so that the same figure gives the same bytes."""
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", dpi=300, bbox_inches="tight", metadata={"CreationDate": None})
    return {FIGURE: {"name": name, "pdf": base64.b64encode(pdf.getvalue()).decode()}}


def csv_bytes(frame: pd.DataFrame) -> bytes:
    return str(TextTable(frame).to_csv(index=False, lineterminator="\n")).encode()


def file_name(text: str) -> str:
    """In lower case, with an underscore for each run of other signs than letters and digits."""
    return re.sub(r"\W+", "_", text.lower()).strip("_")[:60]


def unique(names: Iterable[str]) -> list[str]:
    """The names, of which a repeated one gets the suffix ``_2``, ``_3`` and so on."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" if number > 1 else name for number in count(1))
        found.append(next(each for each in numbered if each not in found))
    return found


def _label_columns(index: pd.Index) -> list[tuple[str, list]]:
    if isinstance(index, pd.RangeIndex) and index.name is None:
        return []
    fallbacks = ["group"] * (index.nlevels - 1) + ["row"]
    return [
        (str(name or fallback), list(index.get_level_values(level)))
        for level, (name, fallback) in enumerate(zip(index.names, fallbacks, strict=True))
    ]


def _value_columns(heading: str, values: list) -> list[tuple[str, list]]:
    if not any(hasattr(value, "low") for value in values):
        return [(heading, values)]
    return [
        (heading, [value.mean if hasattr(value, "low") else value for value in values]),
        (f"{heading}_low", [getattr(value, "low", None) for value in values]),
        (f"{heading}_high", [getattr(value, "high", None) for value in values]),
    ]


def _flat(heading: Hashable) -> str:
    levels = heading if isinstance(heading, tuple) else (heading,)
    return ", ".join(str(level) for level in levels if level != "") or "value"


def _scalar(value: Any) -> Any:
    """A cell as JSON can hold it."""
    if value is None or value is pd.NA or value is pd.NaT:
        return np.nan
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.item()
    if isinstance(value, Link):
        return value.text
    return value if isinstance(value, int | float) else str(value)
