"""Find a table in a file, a folder or a zip, and read and write its bytes. Nothing is unpacked to the disk."""

import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePath
from typing import IO, Any, TypeAlias

import numpy as np
import pyarrow as pa

from ocdlib.core.files import atomic_write, check_output, folder_names, open_zip, zip_members

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_SCORES = 20_000_000
MAX_VALUES = 100_000_000
BLOCK_BYTES = 2**22

FORMATS = {".parquet": "Parquet", ".pq": "Parquet"} | dict.fromkeys([".jsonl", ".ndjson", ".json"], "JSON lines")
CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".lz4": "lz4"}
TABLE_FILE = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|pq)(\.(gz|bz2|xz|zst|lz4))?$", re.IGNORECASE)
# Suffixes that promise a kind of file that ocdlib does not write.
FOREIGN_FILE = re.compile(r"\.(xls[xmb]?|ods|feather|arrow|zip|7z|rar|tar|tgz|gzip|bz|zstd|br|lzma|z|snappy)$")
# zipfile raises a RuntimeError for a member that needs a password.
READ_ERRORS = (pa.ArrowException, OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)

Location: TypeAlias = Path | zipfile.Path


def find_table(path: Path) -> Location:
    """The file itself, the one table in a folder or a zip, or a folder of Parquet parts."""
    if path.is_dir():
        tables = [name for name in folder_names(path) if TABLE_FILE.search(name) and not name.startswith("_")]
        if all(format_of(path / name) == "Parquet" for name in tables):
            return path
        return path / _only_table(tables, path)
    if path.stat().st_size > MAX_BYTES:
        raise _too_large(path)
    if path.suffix.lower() != ".zip":
        return path
    with open_zip(path) as archive:
        members = zip_members(archive)
    return zipfile.Path(path, members[_only_table(list(filter(TABLE_FILE.search, members)), path)].filename)


def format_of(location: Location) -> str:
    """CSV, JSON lines or Parquet, by the name alone."""
    return "Parquet" if location.is_dir() else FORMATS.get(_suffix_under_compression(location), "CSV")


def read_text(location: Location) -> bytes:
    """The content of a UTF-8 file, decompressed. Reading stops as soon as the file is plainly past a limit."""
    content = io.BytesIO()
    n_lines = n_rows = n_quotes = 0
    is_csv = format_of(location) == "CSV"  # Only there can quotes hold a line break.
    with location.open("rb") as file, _with_codec(file, location, "rb") as stream:
        while block := stream.read(BLOCK_BYTES):
            content.write(block)
            line_ends = positions_of("\n" if b"\n" in block else "\r", block)
            quotes = positions_of('"', block if is_csv else b"")
            n_lines += len(line_ends)
            is_outside_quotes = (n_quotes + np.searchsorted(quotes, line_ends)) % 2 == 0
            n_rows += int(is_outside_quotes.sum())
            n_quotes += len(quotes)
            if content.tell() > MAX_BYTES:
                raise _too_large(location)
            if n_rows > 2 * MAX_ROWS or n_lines > 10 * MAX_ROWS:  # Twice, as an empty line may follow each row.
                raise _too_many_rows(MAX_ROWS)
    content.getvalue().decode()  # Raises unless it is UTF-8.
    return content.getvalue()


def read_member(member: zipfile.Path) -> bytes:
    """The bytes of a file in a zip."""
    with member.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise _too_large(member)
    return content


def positions_of(character: str, text: bytes) -> np.ndarray:
    """Where an ASCII character occurs."""
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord(character))


def check_size(n_rows: int, n_columns: int, n_score_columns: int = 0) -> None:
    """Refuse a table with too many rows, values or scores."""
    limit = min(MAX_ROWS, MAX_VALUES // max(n_columns, 1), MAX_SCORES // max(n_score_columns, 1))
    if n_rows > limit:
        raise _too_many_rows(limit)


@contextmanager
def explain_errors(location: Location) -> Iterator[None]:
    """Turn what the libraries find wrong with a file into one message."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"{location} is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet.") from error
    except READ_ERRORS as error:
        cause = str(error).partition("\n")[0][:300]
        raise ValueError(f"{location} is damaged, or cannot be read as {format_of(location)}: {cause}") from error


def check_copy(source: Path, output: Path) -> None:
    """Refuse an ``output`` that would overwrite the table, or whose name promises another format than it has."""
    check_output(output, source)
    format = format_of(find_table(source))
    is_foreign = FOREIGN_FILE.search(_suffix_under_compression(output))
    if format_of(output) != format or is_foreign or (format == "Parquet" and _codec(output)):
        compression = "" if format == "Parquet" else f" It can be compressed as {', '.join(CODECS)}."
        raise ValueError(f"The copy keeps its format, {format}, so it cannot be called {output.name}.{compression}")


@contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """A stream that is compressed as its name says, and becomes the file only if the block finishes."""
    with atomic_write(path) as scratch, scratch.open("wb") as file, _with_codec(file, path, "wb") as stream:
        yield stream


def _with_codec(file: IO[bytes], location: Location, mode: str) -> Any:
    codec = _codec(location)
    if codec is None:
        return nullcontext(file)
    if codec == "xz":  # Arrow has all the others.
        return lzma.open(file, mode)
    return pa.CompressedInputStream(file, codec) if mode == "rb" else pa.output_stream(file, codec)


def _codec(location: Location) -> str | None:
    return CODECS.get(location.suffix.lower())


def _suffix_under_compression(location: Location) -> str:
    return PurePath(location.stem if _codec(location) else location.name).suffix.lower()


def _only_table(names: list[str], path: Path) -> str:
    if not names:
        raise ValueError(f"{path} holds no CSV, JSON lines or Parquet file.")
    if len(names) > 1:
        raise ValueError(f"{path} holds several tables: {names[:5]}. Join them in one, with a column for the domain.")
    return names[0]


def _too_large(location: Location) -> ValueError:
    return ValueError(f"{location} is larger than the limit of {MAX_BYTES // 10**6} MB, unpacked. Use fewer rows.")


def _too_many_rows(limit: int) -> ValueError:
    return ValueError(f"The table is past the limit of {limit:,} rows of this width. Use fewer rows at a time.")
