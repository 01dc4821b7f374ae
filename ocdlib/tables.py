"""Read a user's CSV or Parquet file, as people and spreadsheets save them."""

import csv
import re
import unicodedata
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pandas.errors import ParserError, ParserWarning

from ocdlib.files import StrPath

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_DOMAINS = 50
HEADER_LINES = 50  # The header may stand below this many lines of titles.
SEPARATORS = ",;\t|"
MAX_CATEGORIES = 20  # A column with more different numbers than this is not a column of names.
MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null"}
DATE_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y")


def plain(text: object) -> str:
    """One spelling for names that differ in letter case or spacing."""
    return unicodedata.normalize("NFKC", _tidy(str(text))).casefold()


def read_table(path: StrPath, names: Sequence[str], numbers: Sequence[str] = (), others: bool = False) -> pd.DataFrame:
    """The columns ``names`` as categories and ``numbers`` as floats, none missing, and with ``others`` all the rest.

    The index holds the row numbers that a spreadsheet would show. Other columns become numbers where all their
    values are numbers or dates, and text otherwise.
    """
    path, wanted = Path(path), [*names, *numbers]
    if len(set(map(plain, wanted))) < len(wanted):
        raise ValueError(f"A column is named twice among {wanted}.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no file at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(
            f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB. Use a random sample of its rows."
        )
    if path.suffix.lower() in {".parquet", ".pq"}:
        table, decimal_comma = _read_parquet(path, wanted, others), False
    else:
        table, decimal_comma = _read_csv(path, wanted, names, others)
    _check_size(len(table), path)
    table = table[~table.apply(_is_blank).all(axis=1)]
    if table.columns.has_duplicates:
        raise ValueError(f"{path} has two columns named {table.columns[table.columns.duplicated()][0]!r}.")
    if table.empty:
        raise ValueError(f"{path} has no rows below its header.")
    with_points = [name for name, column in table.select_dtypes("float").items() if (column % 1 > 0).any()]
    as_text = table.select_dtypes(exclude=["number", "bool"])
    for column in table:
        if column in wanted:
            refuse(table[column], _is_blank(table[column]), "is empty")
        if column in names:
            table[column] = _as_names(table[column])
        else:
            table[column] = _as_numbers(table[column], decimal_comma, strict=column in numbers)
    for name in as_text.columns.intersection(table.select_dtypes("float").columns) if with_points else []:
        problem = (
            f"has a decimal comma, but the column {with_points[0]!r} has points. Use one decimal mark, and no grouping"
        )
        refuse(as_text[name], as_text[name].str.contains(",", na=False), problem)
    for name in table.select_dtypes(exclude=["number", "category"]):
        table[name] = _as_days(table[name])
    return table


def refuse(column: pd.Series, bad: pd.Series | np.ndarray, problem: str) -> None:
    """Raise for the first row in which ``bad`` is true."""
    if bad.any():
        row, value = next(iter(column[bad].items()))
        shown = "" if pd.isna(value) else f": {str(value)[:60]!r}"
        raise ValueError(f"Row {row}, column {column.name!r}{shown} {problem}.")


def _tidy(text: str) -> str:
    """Single spaces in place of any run of spaces and control characters."""
    return re.sub(r"[\s\x00-\x1f]+", " ", text).strip()


def _check_size(n_rows: int, path: Path) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Use a random sample of them.")


def _match(header: list[str], wanted: Sequence[str], path: Path) -> list[str]:
    """``header`` with the wanted columns spelled as the user named them."""
    spelled, found = {plain(name): name for name in wanted}, [plain(name) for name in header]
    for key, name in spelled.items():
        if found.count(key) != 1:
            problem = "two columns" if key in found else "no column"
            raise ValueError(f"{path} has {problem} named {name!r}. Its columns are {[h[:40] for h in header[:40]]}.")
    return [spelled.get(key, name) for key, name in zip(found, header, strict=True)]


def _read_parquet(path: Path, wanted: Sequence[str], others: bool) -> pd.DataFrame:
    try:
        metadata = pq.read_metadata(path)
    except ValueError as error:
        raise ValueError(f"{path} is not a whole Parquet file ({error}).") from error
    _check_size(metadata.num_rows, path)
    header = metadata.schema.to_arrow_schema().names
    kept = {old: new for old, new in zip(header, _match(header, wanted, path), strict=True) if others or new in wanted}
    table = pd.read_parquet(path, columns=list(kept), to_pandas_kwargs={"ignore_metadata": True})
    return table.rename(columns=kept).set_axis(pd.RangeIndex(1, len(table) + 1))


def _read_csv(path: Path, wanted: Sequence[str], names: Sequence[str], others: bool) -> tuple[pd.DataFrame, bool]:
    """The table, and whether its separator is the one that goes with decimal commas."""
    try:
        with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings(action="error", category=ParserWarning):
            row, n_lines, separator, header = _find_header(list(islice(file, HEADER_LINES)), wanted)
            header = _match(header, wanted, path)
            file.seek(0)
            for _ in range(n_lines):
                file.readline()
            table = pd.read_csv(
                file,
                sep=separator,
                names=range(len(header) + 1),  # One spare column takes a trailing separator, or shows a longer row.
                dtype={header.index(name): str for name in names},
                index_col=False,
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                nrows=MAX_ROWS + 1,
            )
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet.") from error
    except (ParserError, ParserWarning, csv.Error) as error:
        raise ValueError(f"{path} is not a regular table below its header: {str(error).strip()}.") from error
    table.index += row + 1
    spare = table.pop(len(header)).rename("after the last")
    refuse(spare, ~_is_blank(spare), f"has no header. Is there a {separator!r} in a value without quotes?")
    table.columns = header
    return table.loc[:, [name in wanted or (others and name != "") for name in header]], separator == ";"


def _find_header(lines: list[str], wanted: Sequence[str]) -> tuple[int, int, str, list[str]]:
    """The reading that gives the most of the wanted columns: its row, the lines up to its end, separator and fields."""
    keys, readings = set(map(plain, wanted)), []
    for separator in SEPARATORS:
        reader = csv.reader(lines or [""], delimiter=separator, skipinitialspace=True)
        readings += [(row, reader.line_num, separator, fields) for row, fields in enumerate(reader, 1)]
    return max(readings, key=lambda reading: (len(keys & set(map(plain, reading[3]))), len(reading[3])))


def _is_blank(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column.isna()
    return column.isna() | (column.astype(str).str.strip() == "")


def _as_names(column: pd.Series) -> pd.Series:
    """Text in which spellings that differ only in case or spacing are one name, the commonest of them."""
    column = column.astype(str)
    counts = column.value_counts().sort_index().sort_values(kind="stable")
    commonest = {plain(name): _tidy(name) for name in counts.index}
    return column.map({name: commonest[plain(name)] for name in counts.index}).astype("category")


def _as_numbers(column: pd.Series, decimal_comma: bool, strict: bool) -> pd.Series:
    """Floats. A column with other values stays text, unless it is ``strict`` or plainly meant to hold numbers."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    text = column.astype(str).str.normalize("NFKC").str.strip().str.casefold().str.replace("−", "-")
    text = text.mask(column.isna() | text.isin(MISSING))
    digits = text.str.removesuffix("%").str.strip()
    if not digits.str.contains(".", regex=False).any():
        # Otherwise "1,234" may as well be a thousand. One other value with a comma settles it.
        commas = digits[digits.str.contains(",", regex=False, na=False)]
        if decimal_comma or not commas.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+").all():
            digits = digits.str.replace(",", ".")
    numbers = pd.to_numeric(digits, errors="coerce").astype(float) / np.where(text.str.endswith("%", na=False), 100, 1)
    unread = numbers.isna() & (strict | text.notna())
    numeric = text[text.str.fullmatch(r"-?\d{1,3}([ ,.']\d{3})+([.,]\d+)?", na=False) | numbers.notna()]
    if strict or (numeric.nunique() > MAX_CATEGORIES and len(numeric) > text.count() / 2):
        refuse(column, unread, "is not a plain number, with one decimal mark throughout and no grouping")
    return text if unread.any() else numbers


def _as_days(text: pd.Series) -> pd.Series:
    """Whole days since 1970 for a column that mostly holds dates. Any other stays as it is."""
    fields = text.str.replace(r"[ t]\d\d?:\d\d.*", "", regex=True).str.replace(r"[-./, ]+", " ", regex=True)
    fields = fields[fields.str.fullmatch(r"\w+ \w+ \d+", na=False)]
    orders = [*DATE_ORDERS, *(order.replace("%Y", "%y") for order in DATE_ORDERS)]
    readings = pd.DataFrame({order: pd.to_datetime(fields, format=order, errors="coerce") for order in orders})
    if readings.notna().any(axis=1).sum() <= text.count() / 2:
        return text
    readings = readings[list(DATE_ORDERS)].reindex(text.index)
    best = readings.loc[:, readings.count() == readings.count().max()]
    dates, advice = best.iloc[:, 0], "Write every date as in 2021-03-24"
    refuse(text, text.notna() & dates.isna(), f"is not a date with a four-digit year, spelled like the rest. {advice}")
    refuse(text, best.nunique(axis=1) > 1, f"may have the day or the month first. {advice}")
    return (dates - pd.Timestamp(0)).dt.days.astype(float)
