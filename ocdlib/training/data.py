"""Find a benchmark's data: download it, tell images from a table, and say what it holds."""

import hashlib
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from huggingface_hub import snapshot_download

from ocdlib.core.files import digest, folder_names, open_zip, zip_members
from ocdlib.reading.cells import normalize_name, refuse
from ocdlib.reading.storage import TABLE_FILE
from ocdlib.reading.tables import column_names
from ocdlib.records.benchmarks import benchmark
from ocdlib.records.frozen import pack_features
from ocdlib.records.run import with_copies
from ocdlib.tabular.real import REAL_TABLES, Columns, DomainTable, load_real_table, read_dataset
from ocdlib.vision.layouts import IMAGE_FILE

ARCHIVE_FILE = re.compile(r"\.(zip|tar|tar\.gz|tgz|7z|rar)$", re.I)
MAX_CLASSES_SHOWN = 70
MAX_CATEGORIES = 100  # Of a feature that is not a number. Each becomes a column.
MAX_NUMBER = 1e30  # Heads compute in float32.


@dataclass(frozen=True)
class TableInputs:
    """A table as an encoder or a head takes it. Its other fields are those of `ImageDomains`."""

    inputs: list[str] | np.ndarray  # Texts, or features of shape (n_samples, n_features).
    columns: list[str]  # Those that `inputs` come from.
    labels: np.ndarray
    domains: np.ndarray
    classes: list[str]
    fingerprint: str
    groups: np.ndarray | None


def holds_images(name: str, path: Path) -> bool:
    """Whether to read ``path`` as images. What is neither goes to the reader that can best say what is wrong."""
    if not path.exists():
        raise FileNotFoundError(f"There is no folder or file at {path}.")
    if _holds_makers_files(name, path):
        return False
    names = _names(path)
    if any(map(IMAGE_FILE.search, names)):
        return True
    parts = [path / file for file in names] if path.is_dir() else [path]
    if part := next((part for part in parts if part.suffix.lower() == ".parquet"), None):
        return _has_images(part)
    return (path.is_dir() or bool(ARCHIVE_FILE.search(path.name))) and not any(map(TABLE_FILE.search, names))


def load_table(name: str, path: Path, columns: Columns) -> TableInputs:
    """The table of the benchmark ``name``. A column called "text" holds its inputs, unless it is dropped."""
    if columns == Columns() and _holds_makers_files(name, path):
        table = load_real_table(name, path)
        return replace(_as_inputs(table), fingerprint=table.fingerprint())  # As in the records that ship.
    if not columns.text:
        found = set(map(normalize_name, column_names(path, [columns.label, columns.domain])))
        if "text" in found - set(map(normalize_name, columns.drop)):
            columns = replace(columns, text="text")
    return _as_inputs(read_dataset(path, columns, benchmark(name).left_out))


def _as_inputs(table: DomainTable) -> TableInputs:
    groups = None if table.groups is None else pd.factorize(table.groups)[0]
    if table.holds_texts:
        inputs = content = table.X.squeeze(axis="columns").str.strip().tolist()
        if groups is not None:
            groups = with_copies(groups, np.array(inputs, object))
    else:
        inputs = _as_numbers(table.X)
        content = hashlib.sha256(pack_features(inputs)["features"].tobytes()).hexdigest()
    hashed = [content, table.domains.tolist(), table.y.tolist()]
    if groups is not None:
        hashed.append(groups.tolist())
    return TableInputs(inputs, list(table.X), table.y, table.domains, list(table.classes), digest(hashed)[:16], groups)


def _as_numbers(table: pd.DataFrame) -> np.ndarray:
    """Numbers as they are, NaN where missing, and a column of 0 and 1 for each value of any other feature."""
    for _, column in table.select_dtypes("number").items():
        refuse(column, column.abs() > MAX_NUMBER, "is infinite or too large. Leave a missing value empty")
    for name, column in table.select_dtypes(exclude="number").items():
        if column.nunique() > min(MAX_CATEGORIES, len(column) / 2):
            raise ValueError(
                f"The column {name!r} has {column.nunique()} different texts, too many for a category. "
                "If it holds the texts to classify, name it with --text. Otherwise leave it out with --drop."
            )
    return pd.get_dummies(table).to_numpy(float)


def _holds_makers_files(name: str, path: Path) -> bool:
    return name in REAL_TABLES and any(Path(file).name in REAL_TABLES[name].files for file in _names(path))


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


@dataclass(frozen=True)
class HostedData:
    """A data set's name on the hub, and the SHA-256 of those of its files for which it is known."""

    repository: str
    checksums: Mapping[str, str] = field(default_factory=dict)


HOSTED = {
    "pacs": HostedData(
        "flwrlabs/pacs",
        {"data/train-00000-of-00001.parquet": "4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5"},
    ),
    "office_home": HostedData("flwrlabs/office-home"),
}


def download_benchmark(name: str) -> Path:
    if name not in HOSTED:
        raise ValueError(f"Give the data of {name} with --data. Only {' and '.join(HOSTED)} can be downloaded.")
    return download(HOSTED[name])


def download(data: HostedData, endpoint: str | None = None) -> Path:
    """The folder of a data set's Parquet files."""
    try:
        folder = Path(
            snapshot_download(data.repository, repo_type="dataset", allow_patterns="*.parquet", endpoint=endpoint)
        )
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        expected = "".join(f" {name} has the SHA-256 {checksum}." for name, checksum in data.checksums.items())
        raise OSError(
            f"Downloading {data.repository} failed ({error}). Try again, or fetch it and pass --data.{expected}"
        ) from error
    for name, expected in data.checksums.items():
        with (folder / name).open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != expected:
            (folder / name).resolve().unlink()
            (folder / name).unlink(missing_ok=True)
            raise OSError(f"{folder / name} had the SHA-256 {found} instead of {expected}, and was removed. Try again.")
    return folder


def overview(name: str, noun: str, domains: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> str:
    """The number of examples of each class in each domain, as text. ``noun`` says what an example is."""
    counts = pd.crosstab(np.array(classes)[labels], domains).rename_axis(index=None, columns=None)
    counts = pd.concat([counts, counts.sum().to_frame("all classes").T])
    heading = f"{name}: {len(labels):,} {noun}, {counts.shape[1]} domains, {len(classes)} classes"
    return f"{heading}\n{counts.to_string(max_rows=MAX_CLASSES_SHOWN, line_width=120)}"
