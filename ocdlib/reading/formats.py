"""Split a CSV, JSON lines or Parquet file into cells, and copy it with further columns.

A copy passes through what was there: nothing is parsed and written again.
"""

import codecs
import csv
import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, dataset, parquet
from pyarrow import csv as arrow_csv

from ocdlib.core.files import folder_names
from ocdlib.reading.cells import as_text, normalize_name, refuse
from ocdlib.reading.storage import (
    MAX_BYTES,
    Location,
    check_size,
    explain_errors,
    find_table,
    format_of,
    open_output,
    positions_of,
    read_member,
    read_text,
)

HEADER_LINES = 50  # The header stands in one of the first lines.
MAX_ROW_BYTES = 32_000_000
BATCH_BYTES = 2**16  # Of JSON that is parsed at a time.
BATCH_ROWS = 2_000  # That are written at a time.
NUMBER = "%.8g"


class TableFile:
    """An opened file. ``names`` are its columns, as they are spelled there."""

    location: Location
    names: list[str]
    separator = ""  # Of a CSV file.
    nested: Sequence[str] = ()  # The columns of a Parquet file that hold lists, structs or bytes, and may be large.

    def read(self, positions: list[int], n_score_columns: int) -> pd.DataFrame:
        """Some columns, by the row numbers that a spreadsheet would show: as text, or in Parquet's own types."""
        with explain_errors(self.location):
            return self._read(positions, n_score_columns)

    def copy(self, output: Path, added: pd.DataFrame, decimal: str = ".") -> None:
        """Write the file again with the columns ``added``, which have the index of `read`, and NaN where empty."""
        with open_output(output) as stream:
            self._write(stream, added, decimal)

    def _read(self, positions: list[int], n_score_columns: int) -> pd.DataFrame:
        raise NotImplementedError

    def _write(self, stream: IO[bytes], added: pd.DataFrame, decimal: str) -> None:
        raise NotImplementedError


def open_file(path: Path, wanted: Sequence[str], others: bool = False) -> TableFile:
    """Open a table in order to read the ``wanted`` columns, and with ``others`` the rest too."""
    location = find_table(path)
    with explain_errors(location):
        if format_of(location) == "Parquet":
            return ParquetFile(location)
        if format_of(location) == "JSON lines":
            return JsonLinesFile(location, wanted, others)
        return CsvFile(location, wanted)


class Header(NamedTuple):
    names: list[str]
    separator: str
    row: int  # As a spreadsheet counts.
    n_title_lines: int


class CsvFile(TableFile):
    """Delimited text. Empty lines are no rows, a short row is padded, and a row may end in spare separators."""

    def __init__(self, location: Location, wanted: Sequence[str]) -> None:
        self.location = location
        self._content = read_text(location)
        self._header = _find_header(self._content, wanted)
        self._first_wanted = normalize_name(wanted[0])
        self.names = self._header.names
        self.separator = self._header.separator

    def _read(self, positions: list[int], n_score_columns: int) -> pd.DataFrame:
        text = _with_line_feeds(self._content).split(b"\n", self._header.n_title_lines)[-1]
        cells, self._widths = _split_cells(text, self._header, n_score_columns)

        line_ends = positions_of("\n", text)
        first_lines, last_lines = _lines_of_rows(cells, line_ends)
        self._row_numbers = self._header.row + np.append(0, first_lines[1:] - last_lines[:-1]).cumsum()
        self._last_lines = self._header.n_title_lines + last_lines

        if cells.num_columns > len(self.names):
            self._refuse_surplus(cells.columns[len(self.names) :])
        line_starts = np.append(0, line_ends + 1)
        spanning = np.flatnonzero(first_lines < last_lines).tolist()
        self._refuse_merged_rows(
            ((row, text[line_starts[first_lines[row]] : line_ends[last_lines[row]]].decode()) for row in spanning),
            cells,
        )
        return cells.select(positions)[1:].to_pandas().set_axis(self._row_numbers[1:])

    def _refuse_surplus(self, columns: list[pa.ChunkedArray]) -> None:
        """Refuse any value in the ``columns`` to the right of the header."""
        surplus = compute.binary_join_element_wise(*columns, "").to_pandas().set_axis(self._row_numbers)
        is_filled = as_text(surplus).notna()
        cause = f"Is there a {self.separator!r} in an unquoted value?"
        if is_filled.sum() == len(self._row_numbers) - 1:
            cause += " Or does the header lack a name, as where R's write.table adds row names?"
        refuse(surplus.rename("after the last"), is_filled, f"has no header. {cause}")

    def _refuse_merged_rows(self, spanning: Iterator[tuple[int, str]], cells: pa.Table) -> None:
        """Two stray quotes make one cell of the rows between them. Each line of that row then looks like a row."""
        position = [normalize_name(name) for name in self.names].index(self._first_wanted)
        values: set[str] = set()

        def is_row(line: str) -> bool:
            parts = [part.strip() for part in line.split(self.separator)]
            if len(parts) != len(self.names):
                return False
            return parts[position] in values or bool(re.fullmatch(r"[-\d.,e%]+", parts[position]))

        for row, text in spanning:
            values = values or {value.strip() for value in cells[position].unique().to_pylist()}
            if all(is_row(line) for line in text.split("\n") if line.strip()):
                raise ValueError(
                    f'Row {self._row_numbers[row]} opens a quote (") that swallows the rows below it. Remove that '
                    "quote, or put the whole cell in quotes and double those within it."
                )

    def _write(self, stream: IO[bytes], added: pd.DataFrame, decimal: str) -> None:
        separator = self.separator
        number = f'"{NUMBER}"' if decimal == separator else NUMBER
        names = "".join(separator + _quoted(name) for name in added)
        numbers = _formatted(
            added.reindex(self._row_numbers[1:]), (separator + number) * added.shape[1], separator * added.shape[1]
        )
        additions = chain([names], (new.replace(".", decimal) for new in numbers))
        lines = self._content.splitlines(keepends=True)
        shortfalls = len(self.names) - self._widths
        for line, shortfall, new in zip(self._last_lines.tolist(), shortfalls.tolist(), additions, strict=True):
            body = lines[line].rstrip(b"\r\n")
            ending = lines[line][len(body) :]
            if shortfall < 0:
                body = body.rsplit(separator.encode(), -shortfall)[0]
            lines[line] = body + (separator * shortfall + new).encode() + ending
        _write_lines(stream, lines)


def _find_header(content: bytes, wanted: Sequence[str]) -> Header:
    """The row that names the most of the wanted columns, with the separator that stands between them."""
    csv.field_size_limit(MAX_BYTES)  # A cell may hold a whole document.
    head = list(islice(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig"), HEADER_LINES))
    candidates = []
    for separator in ",;\t|":
        reader = csv.reader(head or [""], delimiter=separator, skipinitialspace=True)
        lines_above = 0
        for row, names in enumerate(reader, 1):
            candidates.append(Header(names, separator, row, lines_above))
            lines_above = reader.line_num
    keys = set(map(normalize_name, wanted))
    return max(candidates, key=lambda header: (len(keys & set(map(normalize_name, header.names))), len(header.names)))


def _split_cells(text: bytes, header: Header, n_score_columns: int) -> tuple[pa.Table, np.ndarray]:
    """The cells of the header and of the rows, padded to the longest row, and how many cells each row has."""
    text, quote = _standardize_quotes(text, header)
    ragged = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    def parse(text: bytes, n_columns: int) -> pa.Table:
        names = [str(position) for position in range(n_columns)]
        return arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=MAX_ROW_BYTES),
            arrow_csv.ParseOptions(
                delimiter=header.separator, quote_char=quote, newlines_in_values=True, invalid_row_handler=set_aside
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )

    # Arrow reads rows of one width only. That of the first row below the header is likely to be the commonest.
    first_rows = filter(None, csv.reader(io.TextIOWrapper(io.BytesIO(text), "utf-8"), delimiter=header.separator))
    common_width = len(list(islice(first_rows, 2))[-1])
    cells = parse(text, common_width)
    widths = np.full(len(cells) + len(ragged), common_width)
    check_size(len(widths) - 1, len(header.names), n_score_columns)
    if not ragged:
        return cells, widths

    rows = [row.number - 1 for row in ragged]
    widths[rows] = [row.actual_columns for row in ragged]
    widest = widths.max()
    check_size(len(widths) - 1, widest)
    lines = "".join(row.text + header.separator * (widest - row.actual_columns) + "\n" for row in ragged)
    padded = parse(lines.encode(), widest)
    cells = pa.table(cells.columns + [pa.repeat("", len(cells))] * (widest - common_width), padded.column_names)
    order = np.argsort(np.append(np.flatnonzero(widths == common_width), rows), kind="stable")
    return pa.concat_tables([cells, padded]).take(order), widths


def _standardize_quotes(text: bytes, header: Header) -> tuple[bytes, str | bool]:
    """The text with its quoted cells as RFC 4180 has them, and Arrow's ``quote_char`` for it.

    Arrow would read on from a quote that is never closed, and lose rows. Such a quote is refused, except between
    tabs: a tab-separated file need not quote at all, and one with such a quote plainly does not.
    """
    if b'"' not in text:
        return text, False
    end = re.escape(header.separator) + r"\n"
    quoted = r'"[^"]*+(?:""[^"]*+)*"'
    backslashed = r'"[^"\\]*+(?:\\.[^"\\]*+)*"'
    pattern = rf"""
        (?P<standard>(?: [^"]*[{end}]                  # cells with no quote,
                       | {quoted}[{end}]               # a quoted cell,
                       | (?![ ]*")[^{end}]*+[{end}]    # or a quote within an unquoted cell, as in 5" screen
                     ){{1,100}})                       # The bound keeps the matcher's stack small.
        | [ ]* (?P<padded>{quoted}) [ ]* (?=[{end}])
        | [ ]* (?P<escaped>{backslashed}) [ ]* (?=[{end}])
        | (?P<stray>.)"""
    pieces = []
    for match in re.finditer(pattern.encode(), text, re.VERBOSE | re.DOTALL):
        if match["stray"] and header.separator == "\t":
            return text, False
        if match["stray"]:
            line = header.n_title_lines + text.count(b"\n", 0, match.end()) + 1
            raise ValueError(
                f'Line {line} opens a quote (") that does not close at the end of a cell. Remove that quote, or put '
                "the whole cell in quotes and double those within it."
            )
        if match["escaped"]:  # Spark and R's write.table put a backslash before a quote within quotes.
            pieces.append(b'"' + match["escaped"][1:-1].replace(b'\\"', b'""') + b'"')
        else:
            pieces.append(match["standard"] or match["padded"])
    return b"".join(pieces), '"'


def _lines_of_rows(cells: pa.Table, line_ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last line of each row. Every line that is not empty belongs to exactly one row."""
    filled = np.flatnonzero(np.diff(line_ends, prepend=-1) > 1)
    n_lines = np.ones(len(cells), int)
    if len(cells) < len(filled):
        for column in cells.columns:
            n_lines += compute.count_substring_regex(column, "\n+").to_numpy()
    return filled[n_lines.cumsum() - n_lines], filled[n_lines.cumsum() - 1]


def _quoted(name: str) -> str:
    """Quoted so that no spreadsheet splits it, at any separator. What followed could be a formula, such as =1+1."""
    return '"' + name.replace('"', '""') + '"' if re.search(r'[",;|\t\r\n=]', name) else name


class JsonLinesFile(TableFile):
    """An object on each line. Its keys are known only once every line is parsed, so the cells are kept right then.

    Arrow's reader refuses a key whose values differ in type, such as 0.5 and "n/a", so Python's is used.
    """

    def __init__(self, location: Location, wanted: Sequence[str], others: bool) -> None:
        self.location = location
        self.names = []
        self._content = read_text(location)
        self._batches: list[pa.StructArray] = []
        self._line_numbers: list[np.ndarray] = []
        wanted_keys = set(map(normalize_name, wanted))
        kept = pa.struct([])
        n_lines = n_rows = 0
        stream = io.BytesIO(_with_line_feeds(self._content))
        while batch := stream.readlines(BATCH_BYTES):
            lines = list(filterfalse(bytes.isspace, batch))
            numbers = n_lines + 1 + np.flatnonzero(~np.fromiter(map(bytes.isspace, batch), bool))
            objects = _json_objects(lines, numbers) if lines else []
            if set().union(*objects).difference(self.names):
                self.names = list(dict.fromkeys(chain(self.names, *objects)))
                kept = pa.struct(
                    {key: pa.string() for key in self.names if others or normalize_name(key) in wanted_keys}
                )
            n_lines += len(batch)
            n_rows += len(lines)
            check_size(n_rows, len(kept))
            self._batches.append(_json_cells(objects, kept, lines))
            self._line_numbers.append(numbers)

    def _read(self, positions: list[int], n_score_columns: int) -> pd.DataFrame:
        numbers = np.concatenate(self._line_numbers)
        check_size(len(numbers), len(positions), n_score_columns)
        columns = {}
        for key in (self.names[position] for position in positions):
            columns[key] = pa.chunked_array(
                batch.field(key) if batch.type.get_field_index(key) >= 0 else pa.nulls(len(batch), pa.string())
                for batch in self._batches
            ).combine_chunks()
        return pa.table(columns).to_pandas().set_axis(numbers)

    def _write(self, stream: IO[bytes], added: pd.DataFrame, decimal: str) -> None:
        names = [json.dumps(name, ensure_ascii=False).replace("%", "%%") for name in added]
        members = _formatted(added, "".join(f", {name}: {NUMBER}" for name in names), "")
        lines = self._content.splitlines(keepends=True)
        for number, new in zip(added.index, members, strict=True):
            start, brace, end = lines[number - 1].rpartition(b"}")
            if start.rstrip().endswith(b","):
                new = new.removeprefix(",")
            lines[number - 1] = start + new.encode() + brace + end
        _write_lines(stream, lines)


def _json_objects(lines: list[bytes], line_numbers: np.ndarray) -> list[dict[str, Any]]:
    """The object on each line, with its numbers as they are written. All lines at once are twice as fast."""
    as_written: dict[str, Any] = {"parse_float": str, "parse_int": str, "parse_constant": str}
    with suppress(json.JSONDecodeError):
        objects = json.loads(b"[" + b",".join(lines) + b"]", **as_written)
        if len(objects) == len(lines) and set(map(type, objects)) == {dict}:
            return objects
    return [_json_object(line, number, **as_written) for line, number in zip(lines, line_numbers, strict=True)]


def _json_object(line: bytes, number: int, **options: Any) -> dict[str, Any]:
    """One line, which may have a byte-order mark, as where files were joined, or a comma after its last value."""
    text = line.decode("utf-8-sig").strip()
    with suppress(json.JSONDecodeError):
        if isinstance(parsed := json.loads(re.sub(r",\s*}$", "}", text), **options), dict):
            return parsed
    raise ValueError(f"Line {number} is not a JSON object: {text[:60]!r}. Write one object on each line.")


def _json_cells(objects: list[dict[str, Any]], keys: pa.StructType, lines: list[bytes]) -> pa.StructArray:
    """The values of some keys, as text."""
    with suppress(pa.ArrowTypeError):
        return pa.array(objects, keys)
    for key in (field.name for field in keys):
        for each, line in zip(objects, lines, strict=True):
            if isinstance(value := each.get(key), bool):
                each[key] = str(value).lower()
            elif isinstance(value, list | dict):  # Parsed anew, since the numbers within it have become text.
                each[key] = json.dumps(_json_object(line, 0)[key], ensure_ascii=False, separators=(",", ":"))
    return pa.array(objects, keys)


class ParquetFile(TableFile):
    """One file, or a folder of parts with the columns of them all. A folder such as ``site=01`` adds its column."""

    def __init__(self, location: Location) -> None:
        self.location = location
        pa.array(pd.PeriodIndex([], freq="M").array)  # Only then does Arrow know pandas' periods from integers.
        # Spark's timestamps would overflow in nanoseconds, at a date such as 9999-12-31.
        format = dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")
        if isinstance(location, zipfile.Path):
            part = format.make_fragment(pa.py_buffer(read_member(location)))
            self._parts = dataset.FileSystemDataset([part], part.physical_schema, format)
        else:
            _refuse_versioned(location)
            self._parts = _parquet_parts(location, format)
        self.names = self._parts.schema.names
        self.nested = [
            field.name for field in self._parts.schema if pa.types.is_nested(field.type) or "binary" in str(field.type)
        ]

    def _read(self, positions: list[int], n_score_columns: int) -> pd.DataFrame:
        check_size(self._parts.count_rows(), len(positions), n_score_columns)
        table = self._parts.to_table([self.names[position] for position in positions]).to_pandas(ignore_metadata=True)
        return table.set_axis(table.index + 1)

    def _write(self, stream: IO[bytes], added: pd.DataFrame, decimal: str) -> None:
        schema = self._parts.schema
        schema = pa.schema([*schema, *(pa.field(name, pa.float64()) for name in added)], schema.metadata)
        with parquet.ParquetWriter(stream, schema) as writer:
            done = 0
            for batch in self._parts.to_batches():
                columns = [pa.array(column) for _, column in added.iloc[done : done + len(batch)].items()]
                writer.write_batch(pa.record_batch([*batch.columns, *columns], schema=schema))
                done += len(batch)


def _parquet_parts(path: Path, format: dataset.ParquetFileFormat) -> dataset.Dataset:
    """The values in the folders' names stay as they are written: ``site=01`` is not ``site=1``."""
    parts = dataset.dataset(path, format=format)
    schemas = [part.physical_schema for part in parts.get_fragments()]
    schema = pa.unify_schemas(schemas or [parts.schema], promote_options="permissive")
    folders = "/".join(Path(file).relative_to(path).as_posix() for file in parts.files)
    pairs = [pair for pair in re.findall(r"([^/=]+)=([^/]*)/", folders) if pair[0] not in schema.names]
    text_keys = {key for key, value in pairs if not re.fullmatch(r"0|[1-9]\d{0,8}", value)}
    keys = pa.schema({key: pa.string() if key in text_keys else pa.int32() for key, _ in pairs})
    schema = pa.schema([*schema, *keys], schema.metadata)
    return dataset.dataset(path, schema, format, partitioning=dataset.HivePartitioning(keys))


def _refuse_versioned(path: Path) -> None:
    """Delta Lake, Iceberg and Hudi keep deleted rows on the disk, and only their logs say which parts count.

    A Delta table is read if its log has added every part and removed none.
    """
    if not path.is_dir():
        return
    parts = [path.resolve() / name for name in folder_names(path) if name.endswith(".parquet")]
    for folder in {folder for part in parts for folder in part.parents}:
        if (folder / "_delta_log").is_dir():
            log = "".join(commit.read_text("utf-8") for commit in folder.glob("_delta_log/*.json"))
            logged = set(re.findall(r'[^"/]+\.parquet(?=")', log))
            if '"remove"' not in log and logged == {part.name for part in folder.rglob("*.parquet")}:
                continue
            kind = "Delta Lake"
        elif (folder / ".hoodie").is_dir():
            kind = "Hudi"
        elif any(folder.glob("metadata/*.metadata.json")):
            kind = "Iceberg"
        else:
            continue
        raise ValueError(
            f"{folder} is a table of {kind}, whose files may hold rows that were deleted or overwritten. Read its "
            f"current version with {kind}, and save that as plain Parquet."
        )


def _with_line_feeds(content: bytes) -> bytes:
    """The same lines without a byte-order mark, each ending in a line feed."""
    text = content.removeprefix(codecs.BOM_UTF8)
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"


def _formatted(added: pd.DataFrame, template: str, empty: str) -> Iterator[str]:
    """The text of each row of new numbers, or ``empty`` for a row that has none."""
    for batch in np.array_split(added.to_numpy(), len(added) // BATCH_ROWS + 1):
        rows = zip(batch.tolist(), np.isnan(batch[:, 0]).tolist(), strict=True)
        yield from (empty if is_empty else template % tuple(row) for row, is_empty in rows)


def _write_lines(stream: IO[bytes], lines: list[bytes]) -> None:
    for start in range(0, len(lines), BATCH_ROWS):
        stream.write(b"".join(lines[start : start + BATCH_ROWS]))
