"""Read a user's table, as people and spreadsheets save them."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from pandas.errors import ParserError, ParserWarning
from pyarrow import ArrowException, dataset, input_stream

from ocdlib.core.files import StrPath
from ocdlib.reading.cells import MAX_CATEGORIES, MISSING, as_names, as_numbers, counts_rows, plain, refuse
from ocdlib.reading.dates import as_days

__all__ = ["MAX_CATEGORIES", "MISSING", "header", "plain", "read_table", "refuse"]

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_SCORES = 20_000_000
MAX_VALUES = 100_000_000
MAX_DOMAINS = 50
HEADER_LINES = 50  # The header may stand below this many lines of titles.
FORMATS = {".parquet": "parquet", ".pq": "parquet", ".jsonl": "json", ".ndjson": "json", ".json": "json"}
EXPECTED = {"csv": "a regular table below its header", "json": "JSON lines, one object a line", "parquet": "Parquet"}
INDEX = r"Unnamed: [\d.]+|index|level_0|__index_level_\d+__"  # The names that pandas gives to an index.
Source: TypeAlias = StrPath | pd.DataFrame
Names = Sequence[str]


def read_table(
    source: Source, names: Names, numbers: Names = (), others: bool = False, texts: Names = (), gaps: bool = False
) -> pd.DataFrame:
    """The columns ``names`` as categories, ``numbers`` as floats and ``texts`` as written, with no empty cell.

    The index holds the row numbers that a spreadsheet would show. ``others`` adds the other columns as features:
    numbers where they hold numbers or dates, and text otherwise. ``gaps`` keeps empty cells and rows, as NaN.
    """
    wanted, columns, marks = [*names, *numbers, *texts], {}, {}
    table = _read(source, wanted, numbers, others)
    grouping = "." if table.attrs.get("separator") == ";" else ","
    for name, cells in table.items():
        if cells.dtype == object and any(map(pd.api.types.is_list_like, cells.dropna().head(1))):
            raise ValueError(f"The column {name!r} holds lists. Give each of their values a column of its own.")
        if name in names or name in texts:
            text = cells.astype(str).where(cells.notna() & (cells.astype(str).str.strip() != ""))
            columns[name] = as_names(text) if name in names else text
            continue
        values, mark = as_numbers(cells, grouping, strict=name in numbers)
        named_as_index = re.fullmatch(INDEX, name) or name in table.attrs.get("index", [])
        if name not in numbers and (named_as_index or counts_rows(values)):
            warnings.warn(f"The column {name!r} is an index of the rows, so it is not a feature.", stacklevel=2)
        else:
            columns[name], marks[mark] = values if values.dtype == float else as_days(values), name
    if {".", ","} <= set(marks):
        raise ValueError(f"{marks[',']!r} has decimal commas, but {marks['.']!r} has points. Use one decimal mark.")
    table = pd.DataFrame(columns) if gaps else pd.DataFrame(columns).dropna(how="all")
    if table.empty:
        raise ValueError("The table has no rows below its header.")
    for name in [] if gaps else wanted:
        refuse(table[name], table[name].isna(), "is empty, or marked as missing")
    table.attrs["decimal"] = "," if "," in marks else "."
    return table


def header(source: Source, wanted: Names) -> list[str]:
    """The names of the columns, with the ``wanted`` ones spelled as they are there."""
    return list(_read(source, wanted, [], others=True, only_header=True))


def format_of(path: Path) -> str:
    return "parquet" if path.is_dir() else FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix, "csv")


def find_header(path: Path, wanted: Names) -> tuple[int, str, list[str]]:
    """The reading of a CSV file that gives the most of the wanted columns: its row, its separator and its fields."""
    with TextIOWrapper(input_stream(path), "utf-8-sig") as file:
        keys, lines = set(map(plain, wanted)), list(islice(file, HEADER_LINES)) or [""]
    rows = {separator: csv.reader(lines, delimiter=separator, skipinitialspace=True) for separator in ",;\t|"}
    readings = [(row, separator, fields) for separator in rows for row, fields in enumerate(rows[separator], 1)]
    return max(readings, key=lambda reading: (len(keys & set(map(plain, reading[2]))), len(reading[2])))


def _read(source: Source, wanted: Names, numbers: Names, others: bool, only_header: bool = False) -> pd.DataFrame:
    """The cells as the library reads them. ``attrs`` has a CSV file's separator, or the index that Parquet saved."""
    if isinstance(source, pd.DataFrame):
        kept = _match(list(map(str, source.columns)), wanted, others)
        return pd.DataFrame({name: source.iloc[:, position].array for position, name in kept.items()})
    path, format = Path(source), format_of(Path(source))
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB. Use fewer rows at a time.")
    try:
        if format == "csv":
            return _read_csv(path, wanted, numbers, others, only_header)
        parts = dataset.dataset(path, format=format, partitioning="hive")
        kept = _match(parts.schema.names, wanted, others)
        n_rows = 0 if only_header else parts.count_rows()
        _row_limit(len(kept), len(numbers), n_rows)
        table = parts.head(n_rows, [parts.schema.names[position] for position in kept]).to_pandas(ignore_metadata=True)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet.") from error
    except (ParserError, ParserWarning, csv.Error, ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read, or is not {EXPECTED[format]}: {str(error).strip()}") from error
    table.columns, table.index = list(kept.values()), table.index + 1
    table.attrs["index"] = (parts.schema.pandas_metadata or {}).get("index_columns", [])
    return table


def _read_csv(path: Path, wanted: Names, numbers: Names, others: bool, only_header: bool) -> pd.DataFrame:
    row, separator, fields = find_header(path, wanted)
    kept = _match(fields, wanted, others)
    # Beside semicolons, features are text at first too: 76.705 may be a thousand there, and 76.7 is not.
    as_text = [at for at, name in kept.items() if name not in numbers and (name in wanted or separator == ";")]
    options = {"index_col": False, "keep_default_na": False, "na_values": [""], "skip_blank_lines": False}
    options |= {"sep": separator, "skipinitialspace": True, "dtype": dict.fromkeys(as_text, str), "low_memory": False}
    options["nrows"] = 0 if only_header else _row_limit(len(fields), len(numbers)) + 1
    with TextIOWrapper(input_stream(path), "utf-8-sig") as file:
        list(islice(csv.reader(file, delimiter=separator, skipinitialspace=True), row))
        with warnings.catch_warnings(action="error", category=ParserWarning):
            table = pd.read_csv(file, names=range(len(fields) + 1), **options)
    _row_limit(len(fields), len(numbers), len(table))
    table.index += row + 1
    spare = table[len(fields)].dropna().rename("after the last")  # It takes a trailing separator, or a longer row.
    refuse(spare, spare.astype(str).str.strip() != "", f"has no header. Is there a {separator!r} in an unquoted value?")
    table.attrs["separator"] = separator
    return table[list(kept)].rename(columns=kept)


def _row_limit(n_columns: int, n_scores: int, n_rows: int = 0) -> int:
    if n_rows > (limit := min(MAX_ROWS, MAX_VALUES // max(n_columns, 1), MAX_SCORES // max(n_scores, 1))):
        raise ValueError(f"The table is past the limit of {limit:,} rows of this width. Use fewer rows at a time.")
    return limit


def _match(fields: list[str], wanted: Names, others: bool) -> dict[int, str]:
    """The columns to read, by position, with the wanted ones spelled as the user named them."""
    if len(spelled := {plain(name): name for name in wanted}) < len(wanted):
        raise ValueError(f"A column is named twice among {list(wanted)}.")
    names = [spelled.get(plain(field), field or f"Unnamed: {position}") for position, field in enumerate(fields)]
    counts = Counter(names)
    for name in [*wanted, *(names if others else [])]:
        if counts[name] != 1:
            problem, shown = "two columns" if counts[name] else "no column", [field[:40] for field in fields[:40]]
            raise ValueError(f"The table has {problem} named {name!r}. Its columns are {shown}.")
    return {position: name for position, name in enumerate(names) if others or name in wanted}
