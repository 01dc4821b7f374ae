"""Read the columns that a user names, from a file or a DataFrame."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import duckdb
import numpy as np
import pandas as pd
from pyarrow import ArrowException

from ocdlib.core.files import StrPath
from ocdlib.reading import formats
from ocdlib.reading.cells import as_categories, as_numbers, as_text, normalize_name, refuse
from ocdlib.reading.features import as_feature, is_saved_index

MAX_ROWS = 2_000_000
MAX_SCORES = 20_000_000
MAX_VALUES = 100_000_000
MAX_DOMAINS = 50  # Of a table to train on.
EXPECTED = {"csv": "a regular table below its header", "json": "JSON lines, one object a line", "parquet": "Parquet"}
Source: TypeAlias = StrPath | pd.DataFrame
Names = Sequence[str]


def read_table(
    source: Source,
    names: Names,
    numbers: Names = (),
    features: bool = False,
    texts: Names = (),
    allow_missing: bool = False,
    keep: Names = (),
    drop: Names = (),
) -> pd.DataFrame:
    """The columns ``names`` as categories, ``numbers`` as floats and ``texts`` as written, with no empty cell.

    The index holds the row numbers that a spreadsheet would show. ``allow_missing`` keeps empty cells, as NaN.
    ``features`` adds
    the other columns as features, but for those to ``drop``. Those to ``keep`` are features whatever they look like.
    """
    wanted, columns, marks = [*names, *numbers, *texts], {}, {}
    if isinstance(source, pd.DataFrame):
        kept = _match(list(map(str, source.columns)), [*wanted, *keep, *drop], features)
        table = source.iloc[:, list(kept)].set_axis(list(kept.values()), axis=1).reset_index(drop=True)
    else:
        table = _read_file(Path(source), [*wanted, *keep, *drop], len(numbers), features)
    grouping = "." if table.attrs.get("separator") == ";" else ","
    for name, cells in table.drop(columns=list(drop)).items():
        if cells.dtype == object and any(map(pd.api.types.is_list_like, cells.dropna().head(1))):
            raise ValueError(f"The column {name!r} holds lists. Give each of their values a column of its own.")
        if name in names or name in texts:
            columns[name] = as_categories(as_text(cells)) if name in names else as_text(cells)
        elif name in numbers:
            columns[name], mark = as_numbers(cells, grouping="," if grouping == "," else "")
            marks[mark] = name
        elif name in keep or not is_saved_index(cells):
            columns[name], mark = as_feature(cells, grouping, is_kept=name in keep)
            marks[mark] = name
    if {".", ","} <= set(marks):
        raise ValueError(f"{marks[',']!r} has decimal commas, but {marks['.']!r} has points. Use one decimal mark.")
    table = (
        pd.DataFrame(columns) if allow_missing else pd.DataFrame(columns).dropna(how="all")
    )  # A footnote, or an empty row.
    if table.empty:
        raise ValueError("The table has no rows below its header.")
    for name in [] if allow_missing else wanted:
        refuse(table[name], table[name].isna(), "is empty, or marked as missing")
    table.attrs["decimal"] = "," if "," in marks else "."
    return table


def column_names(source: Source, wanted: Names) -> list[str]:
    """The names of the columns, with the ``wanted`` ones spelled as they are there."""
    if isinstance(source, pd.DataFrame):
        fields = list(map(str, source.columns))
    else:
        with _reading(path := Path(source)) as format:
            if format == "csv":
                fields = formats.find_header(formats.read_lines(path), wanted).names
            elif format == "json":
                _, fields = formats.json_objects(formats.read_lines(path))
            else:
                fields = formats.parquet_parts(path).schema.names
    return list(_match(fields, wanted, features=True).values())


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    """Yield the file's format, and say in one message what the libraries find wrong with it."""
    if path.stat().st_size > formats.MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {formats.MAX_BYTES // 10**6} MB. Use fewer rows.")
    try:
        yield formats.format_of(path)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet.") from error
    except (duckdb.Error, ArrowException, OSError) as error:
        lines = str(error).partition("Possible ")[0].removeprefix("Invalid Input Error: ").strip().splitlines()
        cause = " | ".join(line[:120] for line in [*lines[:2], *lines[2:][-1:]])  # Between them stand a cell's lines.
        raise ValueError(f"{path} cannot be read, or is not {EXPECTED[formats.format_of(path)]}: {cause}") from error


def _read_file(path: Path, wanted: Names, n_scores: int, features: bool) -> pd.DataFrame:
    """The cells by row number: as text, or in the types of a Parquet file."""
    with _reading(path) as format:
        if format == "csv":
            return _read_csv(formats.read_lines(path), wanted, n_scores, features)
        if format == "json":
            objects, fields = formats.json_objects(formats.read_lines(path))
            kept = _match(fields, wanted, features)
            _row_limit(len(kept), n_scores, len(objects))
            table = formats.json_cells(objects, [fields[position] for position in kept])
        else:
            parts = formats.parquet_parts(path)
            kept = _match(parts.schema.names, wanted, features)
            _row_limit(len(kept), n_scores, parts.count_rows())
            table = parts.to_table([parts.schema.names[position] for position in kept]).to_pandas(ignore_metadata=True)
            table.index += 1
    return table.set_axis(list(kept.values()), axis=1)


def _read_csv(lines: list[bytes], wanted: Names, n_scores: int, features: bool) -> pd.DataFrame:
    found = formats.find_header(lines, wanted)
    kept, width, separator = _match(found.names, wanted, features), len(found.names), found.separator
    rows = formats.csv_rows(lines, found, max_rows=_row_limit(width, n_scores) + 2)
    _row_limit(width, n_scores, len(rows.cells) - 1)
    table = rows.cells.select([*kept, width]).to_pandas().set_axis([*kept.values(), "after the last"], axis=1)
    table = table.set_axis(rows.numbers)
    spare = as_text(table.pop("after the last")[1:])
    cause = (
        "Does the header lack a name, as where R's write.table adds row names? Or is" if spare.notna().all() else "Is"
    )
    refuse(spare, spare.notna(), f"has no header. {cause} there a {separator!r} in an unquoted value?")
    _refuse_merged(lines, rows, found, table[wanted[0]], list(kept)[list(table).index(wanted[0])])
    table = table[1:]
    table.attrs["separator"] = separator
    return table


def _refuse_merged(lines: list[bytes], rows: formats.Rows, found: formats.Header, column: pd.Series, at: int) -> None:
    """Two stray quotes make one cell of the rows between them. It shows in that each of its lines would be a row."""
    spanning = np.flatnonzero(rows.first_lines < rows.last_lines)
    known = set(column.dropna().str.strip()) if spanning.size else set()

    def is_row(line: bytes) -> bool:
        cells = [cell.strip() for cell in line.decode().split(found.separator)]
        return len(cells) == len(found.names) and (cells[at] in known or bool(re.fullmatch(r"[-\d.,e%]+", cells[at])))

    for row in spanning:
        if all(is_row(line) for line in lines[rows.first_lines[row] : rows.last_lines[row] + 1] if line.strip()):
            raise ValueError(
                f'Row {rows.numbers[row]} opens a quote (") that swallows the rows below it. Remove that quote, or put '
                "the whole cell in quotes and double those within it."
            )


def _row_limit(n_columns: int, n_scores: int, n_rows: int = 0) -> int:
    if n_rows > (limit := min(MAX_ROWS, MAX_VALUES // max(n_columns, 1), MAX_SCORES // max(n_scores, 1))):
        raise ValueError(f"The table is past the limit of {limit:,} rows of this width. Use fewer rows at a time.")
    return limit


def _match(fields: list[str], wanted: Names, features: bool) -> dict[int, str]:
    """The columns to read, by position, with the wanted ones spelled as the user named them."""
    if len(spelled := {normalize_name(name): name for name in wanted}) < len(wanted):
        raise ValueError(f"A column is named twice among {list(wanted)}.")
    names = [
        spelled.get(normalize_name(field), field or f"Unnamed: {position}") for position, field in enumerate(fields)
    ]
    counts = Counter(names)
    for name in [*wanted, *(names if features else [])]:
        if counts[name] != 1:
            problem, shown = "two columns" if counts[name] else "no column", [field[:40] for field in fields[:40]]
            advice = " Spaces, as from R's write.table, separate no columns: use commas or tabs, as write.csv does."
            is_spaced = len(fields) == 1 and normalize_name(name) in normalize_name(fields[0]).replace('"', "").split()
            raise ValueError(f"The table has {problem} named {name!r}. Its columns are {shown}.{advice * is_spaced}")
    return {position: name for position, name in enumerate(names) if features or name in wanted}
