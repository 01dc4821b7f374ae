"""Read the cells of a CSV, JSON lines or Parquet file, and copy the file with further columns."""

import csv
import glob
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, dataset, parquet

from ocdlib.core.files import atomic_write, check_output
from ocdlib.reading.cells import normalize_name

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
NUMBER = "%.8g"
CHUNK = 10_000  # Rows that are Python floats at a time.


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
    keys, head, found = (
        set(map(normalize_name, wanted)),
        [line.decode("utf-8-sig") for line in lines[:HEADER_LINES]],
        [],
    )
    for separator in ",;\t|":
        reader, above = csv.reader(head or [""], delimiter=separator, skipinitialspace=True), 0
        for row, names in enumerate(reader, 1):
            found.append(Header(names, separator, row, above))
            above = reader.line_num
    return max(found, key=lambda header: (len(keys & set(map(normalize_name, header.names))), len(header.names)))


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


def check_copy(source: Path, output: Path) -> None:
    check_output(output, source)
    if format_of(output) != format_of(source) or output.suffix.lower() in {".xlsx", ".xls"}:
        raise ValueError(f"The copy keeps its format, {format_of(source)}, so it cannot be called {output.name}.")


def copy_with_columns(source: Path, output: Path, added: pd.DataFrame, known: Sequence[str], decimal: str) -> None:
    """``added`` has the row numbers of `read_table`, and NaN for an empty cell. ``known`` columns find the header."""
    with atomic_write(output) as scratch:
        if format_of(source) == "parquet":
            return _copy_parquet(source, scratch, added)
        lines = read_lines(source)
        if format_of(source) == "json":
            _extend_json(lines, added)
        else:
            _extend_csv(lines, added, find_header(lines, known), decimal)
        with pa.output_stream(scratch, "gzip" if output.suffix.lower() == ".gz" else None, buffer_size=2**20) as copy:
            copy.writelines(lines)


def _copy_parquet(source: Path, output: Path, added: pd.DataFrame) -> None:
    parts = parquet_parts(source)
    schema = pa.schema([*parts.schema, *(pa.field(name, pa.float64()) for name in added)], parts.schema.metadata)
    with parquet.ParquetWriter(output, schema) as writer:
        done = 0
        for batch in parts.to_batches():
            columns = [pa.array(column) for _, column in added.iloc[done : done + len(batch)].items()]
            writer.write_batch(pa.record_batch([*batch.columns, *columns], schema=schema))
            done += len(batch)


def _extend_json(lines: list[bytes], added: pd.DataFrame) -> None:
    names = [json.dumps(name, ensure_ascii=False).replace("%", "%%") for name in added]
    members = _formatted(added, "".join(f", {name}: {NUMBER}" for name in names), "")
    for number, new in zip(added.index, members, strict=True):
        start, brace, end = lines[number - 1].rpartition(b"}")
        lines[number - 1] = start + new.encode() + brace + end


def _extend_csv(lines: list[bytes], added: pd.DataFrame, header: Header, decimal: str) -> None:
    rows, separator = csv_rows(lines, header, MAX_LINES), header.separator
    number = f'"{NUMBER}"' if decimal == separator else NUMBER
    numbers = _formatted(
        added.reindex(rows.numbers[1:]), (separator + number) * added.shape[1], separator * added.shape[1]
    )
    names = "".join(separator + _quoted(name) for name in added)
    additions = chain([names], (new.replace(".", decimal) for new in numbers))
    # A row may stop short of the header's width, or end in one spare separator, which makes its shortfall -1.
    shortfalls = np.sum([column.is_null().to_numpy() for column in rows.cells.columns], axis=0) - 1
    for line, shortfall, new in zip(rows.last_lines.tolist(), shortfalls.tolist(), additions, strict=True):
        body = lines[line].rstrip(b"\r\n")
        ending = lines[line][len(body) :]
        body = body.rpartition(separator.encode())[0] if shortfall < 0 else body
        lines[line] = body + (separator * shortfall + new).encode() + ending


def _formatted(added: pd.DataFrame, template: str, empty: str) -> Iterator[str]:
    for chunk in np.array_split(added.to_numpy(), len(added) // CHUNK + 1):
        yield from (empty if row[0] != row[0] else template % tuple(row) for row in chunk.tolist())


def _quoted(name: str) -> str:
    """Quoted so that no spreadsheet splits it, at any separator. What followed could be a formula, such as =1+1."""
    return '"' + name.replace('"', '""') + '"' if re.search(r'[",;|\t\r\n=]', name) else name
