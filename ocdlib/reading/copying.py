"""Copy a user's file with further columns. What was there is passed through, and never parsed and written again."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from io import TextIOWrapper
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from ocdlib.core.files import whole_or_nothing
from ocdlib.reading.tables import MAX_BYTES, find_header, format_of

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
    """``added`` has a row for each of the file's, and NaN for an empty cell. The ``known`` columns find the header."""
    with whole_or_nothing(output) as scratch:
        if format_of(source) == "parquet":
            return _copy_parquet(source, scratch, added)
        compression = "gzip" if output.suffix.lower() == ".gz" else None
        with (
            TextIOWrapper(pa.input_stream(source), "utf-8", newline="") as lines,
            TextIOWrapper(pa.output_stream(scratch, compression), "utf-8", newline="") as copy,
        ):
            if format_of(source) == "json":
                copy.writelines(_json_lines(lines, added))
            else:
                copy.writelines(_csv_lines(lines, added, *find_header(source, known), decimal))


def _copy_parquet(source: Path, output: Path, added: pd.DataFrame) -> None:
    parts = dataset.dataset(source, format="parquet", partitioning="hive")
    schema = pa.schema([*parts.schema, *(pa.field(name, pa.float64()) for name in added)], parts.schema.metadata)
    with parquet.ParquetWriter(output, schema) as writer:
        done = 0
        for batch in parts.to_batches():
            columns = [pa.array(column) for _, column in added.iloc[done : done + len(batch)].items()]
            writer.write_batch(pa.record_batch([*batch.columns, *columns], schema=schema))
            done += len(batch)


def _json_lines(lines: Iterable[str], added: pd.DataFrame) -> Iterator[str]:
    names = [json.dumps(name, ensure_ascii=False).replace("%", "%%") for name in added]
    cells = _formatted(added, "".join(f", {name}: {NUMBER}" for name in names), "")
    for line in lines:
        start, brace, end = line.rpartition("}")
        yield start + next(cells) + brace + end if brace else line
    if next(cells, None) is not None:
        raise ValueError("The file has several JSON objects on one line. Give each its own.")


def _csv_lines(
    lines: Iterable[str], added: pd.DataFrame, header_row: int, separator: str, header: list[str], decimal: str
) -> Iterator[str]:
    number = f'"{NUMBER}"' if decimal == separator else NUMBER
    cells = _formatted(added, (separator + number) * added.shape[1], separator * added.shape[1])
    for row, (text, n_fields) in enumerate(_records(lines, separator), 1):
        body = text.rstrip("\r\n")
        ending = text[len(body) :]
        if row < header_row:
            yield text
        elif row == header_row:
            yield body + "".join(separator + _quoted(name, separator) for name in added) + ending
        else:
            new = next(cells).replace(".", decimal)
            # A row may stop short of the header's width, or end in one spare separator.
            body, _, _ = body.rpartition(separator) if n_fields > len(header) else (body, "", "")
            yield body + separator * (len(header) - n_fields) + new + ending if n_fields else text


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[str, int]]:
    """The text of each row, which may span lines within quotes, and its number of fields."""
    taken: list[str] = []

    def watched() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line.removeprefix("\ufeff")

    csv.field_size_limit(MAX_BYTES)  # A cell may hold a whole document.
    for fields in csv.reader(watched(), delimiter=separator, skipinitialspace=True):
        yield "".join(taken), len(fields)
        taken.clear()


def _formatted(added: pd.DataFrame, template: str, empty: str) -> Iterator[str]:
    for chunk in np.array_split(added.to_numpy(), len(added) // CHUNK + 1):
        yield from (empty if row[0] != row[0] else template % tuple(row) for row in chunk.tolist())


def _quoted(name: str, separator: str) -> str:
    return '"' + name.replace('"', '""') + '"' if re.search(f'["{separator}]', name) else name
