"""Real tables with domains: the one way from a file to a data set, and the two tables that have files of their own."""

import zipfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ocdlib.core.checks import check_choice
from ocdlib.core.files import StrPath, digest, open_zip, zip_members
from ocdlib.reading.cells import normalize_name
from ocdlib.reading.labels import refuse_unlabelled
from ocdlib.reading.tables import read_table

HEART_COLUMNS = [
    "age",
    "sex",
    "cp",
    "trestbps",
    "chol",
    "fbs",
    "restecg",
    "thalach",
    "exang",
    "oldpeak",
    "slope",
    "ca",
    "thal",
    "disease",
]
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
HEART_FILES = tuple(f"processed.{hospital}.data" for hospital in HOSPITALS)
OULAD_FILES = ("studentInfo.csv", "student.csv")  # Copies have one name or the other.
BINARY = ("negative", "positive")


@dataclass(frozen=True)
class Columns:
    """What a table's columns are called."""

    label: str = "label"
    domain: str = "domain"
    text: str = ""  # If empty, the columns without another role are features.
    group: str = ""  # If empty, each row is a group of its own.
    keep: Sequence[str] = ()  # Features, whatever they look like.
    drop: Sequence[str] = ()


@dataclass(frozen=True)
class DomainTable:
    """Labelled rows of several domains. Rows of one group, such as one person, stay on one side of every split."""

    X: pd.DataFrame  # The features, or one column of texts.
    y: np.ndarray  # Positions in `classes`.
    domains: np.ndarray
    groups: np.ndarray | None = None
    classes: Sequence[str] = BINARY
    holds_texts: bool = False

    @property
    def row_groups(self) -> np.ndarray:
        """Each row's group. Without ``groups``, that is its own position."""
        return np.arange(len(self.y)) if self.groups is None else self.groups

    def fingerprint(self) -> str:
        cells = self.X.assign(_y=self.y, _domain=self.domains, _group=self.row_groups)
        return digest(pd.util.hash_pandas_object(cells, index=False).tolist())[:16]

    def binary(self, positive: Sequence[str] | None = None) -> Self:
        """The task of telling some classes from the others. By default there must be two, and the later is positive."""
        names = [normalize_name(name) for name in self.classes]
        values = sorted(set(names), key=lambda value: (value == "+", value))  # "+" would sort before "-".
        if not positive and len(values) != 2:
            raise ValueError(f"The label has the values {values[:10]}. List those of the positive class in `positive`.")
        chosen = {normalize_name(value) for value in positive or values[1:]}
        if not chosen < set(values):
            raise ValueError(f"`positive` must be some, but not all, of the label's values: {values[:10]}.")
        is_positive = np.array([name in chosen for name in names])
        return replace(self, y=is_positive[self.y].astype(int), classes=BINARY)


def read_dataset(path: StrPath, columns: Columns, left_out: Collection[str] = ()) -> DomainTable:
    """The texts or the features of a table, without the domains ``left_out``."""
    if columns.text and columns.keep:
        raise ValueError(f"The texts in {columns.text!r} are the only input, so --keep can add no feature.")
    table = read_table(
        path,
        [columns.label, columns.domain],
        features=not columns.text,
        texts=[name for name in (columns.text, columns.group) if name],
        keep=columns.keep,
        drop=columns.drop,
    )
    table = table[~table[columns.domain].isin(left_out)]
    labels = table.pop(columns.label).astype(str)
    refuse_unlabelled(labels)
    classes, y = np.unique(labels.to_numpy(str), return_inverse=True)
    domains = table.pop(columns.domain).to_numpy(str)
    groups = None
    if columns.group:  # Spellings that differ only in case are one group.
        spellings = table.pop(columns.group).str.strip()
        groups = spellings.groupby(spellings.str.casefold()).transform("first").to_numpy(str)
    if table.columns.empty:
        raise ValueError(f"{path} has no column of texts, and no columns left to use as features.")
    return DomainTable(table, y, domains, groups, classes.tolist(), holds_texts=bool(columns.text))


def heart_disease(folder: Path) -> DomainTable:
    """The UCI heart disease data: four hospitals, and whether the patient has the disease."""
    files = {  # In some copies a file starts with a header line in brackets.
        hospital: pd.read_csv(_find(folder, name), names=HEART_COLUMNS, na_values="?", comment="(")
        for hospital, name in zip(HOSPITALS, HEART_FILES, strict=True)
    }
    table = pd.concat(files, names=["hospital", "row"]).reset_index()
    table["chol"] = table["chol"].replace(0, np.nan)
    for coded in ("cp", "restecg", "slope", "thal"):
        table[coded] = table[coded].map("{:g}".format, na_action="ignore").astype(object)
    labels = (table["disease"] > 0).to_numpy(int)
    return DomainTable(table[HEART_COLUMNS[:-1]], labels, table["hospital"].to_numpy(str))


def oulad(folder: Path) -> DomainTable:
    """The Open University's enrolments: seven modules, and whether the student passed."""
    columns = Columns("final_result", "code_module", group="id_student")
    return read_dataset(_find(folder, *OULAD_FILES), columns).binary(["Pass", "Distinction"])


class Layout(NamedTuple):
    """The names of the files in which a table's makers publish it, and what reads a folder of them."""

    files: tuple[str, ...]
    read: Callable[[Path], DomainTable]


REAL_TABLES = {"heart_disease": Layout(HEART_FILES, heart_disease), "oulad": Layout(OULAD_FILES, oulad)}


def load_real_table(name: str, path: StrPath) -> DomainTable:
    """Read one of the book's two real tables from the files that its makers publish.

    Parameters
    ----------
    name : {"heart_disease", "oulad"}
    path : str or Path
        A folder or a zip that holds, at any depth, the four ``processed.*.data`` files of heart disease, or OULAD's
        ``studentInfo.csv`` or ``student.csv``.

    Returns
    -------
    DomainTable
        A binary task, for `maps_on_table`.
    """
    check_choice(name, "name", REAL_TABLES)
    layout = REAL_TABLES[name]
    if not zipfile.is_zipfile(path):
        return layout.read(Path(path))
    with open_zip(path) as archive, TemporaryDirectory() as folder:
        members = zip_members(archive)
        archive.extractall(folder, [member for file, member in members.items() if Path(file).name in layout.files])
        return layout.read(Path(folder))


def _find(folder: Path, *names: str) -> Path:
    for name in names:
        if found := sorted(folder.rglob(name)):
            return found[0]
    raise FileNotFoundError(f"The data must be a folder or a zip that holds a file named {names[0]}.")
