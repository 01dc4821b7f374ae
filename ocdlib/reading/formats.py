"""Cut a file into cells: CSV and JSON lines with DuckDB, and Parquet with Arrow, which keeps its types for a copy."""

import csv
import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, dataset

from ocdlib.reading.cells import plain

MAX_BYTES = 500_000_000
MAX_LINES = 20_000_000
HEADER_LINES = 50  # The header may stand below this many lines of titles.
FORMATS = {".parquet": "parquet", ".pq": "parquet", ".jsonl": "json", ".ndjson": "json", ".json": "json"}
OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# DuckDB guesses nothing: its guesses can skip the header, or take apostrophes for quotes. Every cell is text, and only
# those that a short row lacks are null.
READ_CSV = """from read_csv($path, auto_detect = false, header = false, columns = $columns, delim = $separator,
    quote = $quote, escape = $escape, null_padding = true, nullstr = chr(1), parallel = false,
    max_line_size = 30000000, buffer_size = 32000000) limit $max_rows"""


class Header(NamedTuple):
    names: list[str]
    separator: str
    row: int  # As a spreadsheet counts.
    n_title_lines: int


class Rows(NamedTuple):
    """The rows of a CSV file, from its header on. Lines with nothing on them are no rows."""

    cells: pa.Table  # A spare last column takes a trailing separator, or a cell too many.
    numbers: np.ndarray  # As a spreadsheet counts.
    first_lines: np.ndarray
    last_lines: np.ndarray


def format_of(path: Path) -> str:
    return "parquet" if path.is_dir() else FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix, "csv")


def read_lines(path: Path) -> list[bytes]:
    """A text file's lines as they are, with their endings."""
    with pa.input_stream(path) as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES or content.count(b"\n") > MAX_LINES:
        raise ValueError(f"{path} unpacks to more than the limit of {MAX_BYTES // 10**6} MB or {MAX_LINES:,} lines.")
    content.decode()  # Raises unless it is UTF-8.
    return content.splitlines(keepends=True)


def find_header(lines: list[bytes], wanted: Sequence[str]) -> Header:
    """The row that names the most of the wanted columns, with the separator that stands between them."""
    csv.field_size_limit(MAX_BYTES)  # A cell may hold a whole document.
    keys, head, found = set(map(plain, wanted)), [line.decode("utf-8-sig") for line in lines[:HEADER_LINES]], []
    for separator in ",;\t|":
        reader, above = csv.reader(head or [""], delimiter=separator, skipinitialspace=True), 0
        for row, names in enumerate(reader, 1):
            found.append(Header(names, separator, row, above))
            above = reader.line_num
    return max(found, key=lambda header: (len(keys & set(map(plain, header.names))), len(header.names)))


def csv_rows(lines: list[bytes], header: Header, max_rows: int) -> Rows:
    """Every line from the header on belongs to exactly one row, or the file is refused."""
    body = lines[header.n_title_lines :]
    # DuckDB gets a copy: it needs one kind of line ending, and would take a user's path for a pattern or an address.
    with TemporaryDirectory() as folder:
        with open(copy := Path(folder, "table.csv"), "wb") as file:
            file.write(b"\n" * (header.row - 1))  # In place of titles, so that DuckDB's messages count as ours do.
            sizes = np.fromiter((file.write(line.rstrip(b"\r\n") + b"\n") for line in body), int)
            file.write(b'"end"\n')  # It turns a quote that is never closed into an error, where DuckDB would drop rows.
        cells = _csv_cells(copy, header, max_rows + 1)[:-1]
    filled, n_lines = header.n_title_lines + np.flatnonzero(sizes > 1), np.ones(len(cells), int)
    for column in cells.columns if len(cells) < len(filled) else []:
        n_lines += compute.count_substring_regex(column, "\n+").fill_null(0).to_numpy()
    first, last = filled[n_lines.cumsum() - n_lines], filled[n_lines.cumsum() - 1]
    return Rows(cells, header.row + np.append(0, first[1:] - last[:-1]).cumsum(), first, last)


def _csv_cells(path: Path, header: Header, max_rows: int) -> pa.Table:
    """A quote within quotes is doubled, or follows a backslash. Between tabs, a quote may also be mere text."""
    columns = {str(position): "varchar" for position in range(len(header.names) + 1)}
    given = {"path": glob.escape(str(path)), "columns": columns, "separator": header.separator, "max_rows": max_rows}
    errors = []
    for quote, escape in [('"', '"'), ('"', "\\"), *[("", "")] * (header.separator == "\t")]:
        try:
            return _query(READ_CSV, None, quote=quote, escape=escape, **given)
        except duckdb.InvalidInputException as error:
            errors.append(error)
    raise errors[0]


def json_objects(lines: list[bytes]) -> tuple[pd.Series, list[str]]:
    """The objects as text, by the number of their line, and their keys in the order in which they first occur."""
    objects = pd.Series(pa.array(lines, pa.large_string()).to_pandas()).str.strip("\ufeff \t\r\n")
    objects = objects.set_axis(objects.index + 1)[lambda text: text != ""]
    keys = _query("select if(json_valid(line) and line[1] = '{', json_keys(line), null) from lines", objects)[0]
    if keys.null_count:
        line = objects.index[keys.is_null().to_numpy().argmax()]
        raise ValueError(f"Line {line} is not a JSON object: {objects[line][:60]!r}. Write one object on each line.")
    return objects, compute.list_flatten(keys).unique().to_pylist()


def json_cells(objects: pd.Series, keys: list[str]) -> pd.DataFrame:
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
    values = _query("select json_extract_string(line, $pointers) from lines", objects, pointers=pointers)[0]
    columns = {key: compute.list_element(values, position) for position, key in enumerate(keys)}
    return pa.table(columns).to_pandas().set_axis(objects.index)


def parquet_parts(path: Path) -> dataset.Dataset:
    """A file or a folder, with the columns of every part. A folder such as ``site=01`` adds its column, as written."""
    parts = dataset.dataset(path, format="parquet")
    schemas = [part.physical_schema for part in parts.get_fragments()]
    schema = pa.unify_schemas(schemas or [parts.schema], promote_options="permissive")
    folders = "/".join(Path(file).relative_to(path).as_posix() for file in parts.files)
    pairs = [pair for pair in re.findall(r"([^/=]+)=([^/]*)/", folders) if pair[0] not in schema.names]
    as_text = {key for key, value in pairs if not re.fullmatch(r"0|[1-9]\d{0,8}", value)}
    keys = pa.schema({key: pa.string() if key in as_text else pa.int32() for key, _ in pairs})
    schema = pa.schema([*schema, *keys], schema.metadata)
    return dataset.dataset(path, schema, "parquet", partitioning=dataset.HivePartitioning(keys))


def _query(sql: str, lines: pd.Series | None = None, **values: Any) -> pa.Table:
    with duckdb.connect(config=OFFLINE) as database:
        with suppress(duckdb.InvalidInputException):  # A notebook without ipywidgets has no bar, and refuses this.
            database.execute("set enable_progress_bar = false")
        if lines is not None:
            database.register("lines", pa.table({"line": pa.array(lines, pa.large_string())}))
        return database.sql(sql, params=values).to_arrow_table()
