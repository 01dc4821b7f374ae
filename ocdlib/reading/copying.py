"""Copy a user's file with further columns. What was there is passed through, and never parsed and written again."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from ocdlib.core.files import whole_or_nothing
from ocdlib.reading.formats import MAX_LINES, Header, csv_rows, find_header, format_of, parquet_parts, read_lines

NUMBER = "%.8g"
CHUNK = 10_000  # Rows that are Python floats at a time.


def check_output(output: Path, *others: Path | None) -> None:
    """Refuse to write over a folder, over one of the ``others``, or into one of them."""
    for other in filter(None, others):
        is_linked = output.exists() and other.exists() and output.samefile(other)
        if is_linked or output.resolve().is_relative_to(other.resolve()):
            raise ValueError(f"Writing {output} would overwrite {other}. Choose another path.")
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Give the path of a file.")


def check_copy(source: Path, output: Path) -> None:
    check_output(output, source)
    if format_of(output) != format_of(source) or output.suffix.lower() in {".xlsx", ".xls"}:
        raise ValueError(f"The copy keeps its format, {format_of(source)}, so it cannot be called {output.name}.")


def copy_with_columns(source: Path, output: Path, added: pd.DataFrame, known: Sequence[str], decimal: str) -> None:
    """``added`` has the row numbers of `read_table`, and NaN for an empty cell. ``known`` columns find the header."""
    with whole_or_nothing(output) as scratch:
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
