"""Tell whether the path that a user gives holds images or a table, and find the table in a folder or a zip."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from ocdlib.core.files import folder_names, open_zip, zip_members
from ocdlib.reading.formats import MAX_BYTES
from ocdlib.vision.layouts import IMAGE_FILE

TABLE_FILE = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|pq)(\.gz)?$", re.I)
ARCHIVE_FILE = re.compile(r"\.(zip|tar|tar\.gz|tgz|7z|rar)$", re.I)


def holds_images(path: Path) -> bool:
    """Whether to read ``path`` as images. What is neither goes to the reader that can best say what is wrong."""
    if not path.exists():
        raise FileNotFoundError(f"There is no folder or file at {path}.")
    names = _names(path)
    if any(map(IMAGE_FILE.search, names)):
        return True
    parts = [path / name for name in names] if path.is_dir() else [path]
    if part := next((part for part in parts if part.suffix.lower() == ".parquet"), None):
        return _has_images(part)
    return (path.is_dir() or bool(ARCHIVE_FILE.search(path.name))) and not any(map(TABLE_FILE.search, names))


@contextmanager
def open_table(path: Path) -> Iterator[Path]:
    """The table itself, a folder of its Parquet parts, or the one table in a folder or a zip."""
    tables = list(filter(TABLE_FILE.search, _names(path)))
    if not tables or (path.is_dir() and all(name.endswith(".parquet") for name in tables)):
        yield path
    elif len(tables) > 1:
        raise ValueError(f"{path} holds several tables: {tables[:5]}. Join them in one, with a column for the domain.")
    elif path.is_dir():
        yield path / tables[0]
    else:
        with open_zip(path) as archive, TemporaryDirectory() as folder:
            member = zip_members(archive)[tables[0]]
            if member.file_size > MAX_BYTES:
                raise ValueError(f"{tables[0]} in {path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
            yield Path(archive.extract(member, folder))


def _names(path: Path) -> list[str]:
    """What a folder or a zip holds. Any other file holds nothing, and nor does a workbook, which is a zip inside."""
    if path.is_dir():
        return folder_names(path)
    if not zipfile.is_zipfile(path) or path.suffix.lower() in {".xlsx", ".ods"}:
        return []
    with open_zip(path) as archive:
        return list(zip_members(archive))


def _has_images(parquet: Path) -> bool:
    """Hugging Face stores an image as a pair of its bytes and its name."""
    try:
        schema = pq.read_schema(parquet)
    except ValueError as error:
        raise ValueError(f"{parquet} is not a whole Parquet file ({error}).") from error
    return "image" in schema.names and schema.field("image").type.num_fields > 0
