"""Real tables with domains: the two of the book, and a user's own."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from ocdlib.core.checks import as_list
from ocdlib.core.files import StrPath, digest, open_zip
from ocdlib.reading.cells import normalize_name
from ocdlib.reading.labels import refuse_unlabelled
from ocdlib.reading.tables import MAX_DOMAINS, read_table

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
MIN_ROWS = 10


@dataclass(frozen=True)
class DomainTable:
    """A binary task. Rows of one group, such as one person, stay on one side of every split."""

    X: pd.DataFrame
    y: np.ndarray
    domains: np.ndarray
    groups: np.ndarray

    def fingerprint(self) -> str:
        rows = pd.util.hash_pandas_object(self.X.assign(_y=self.y, _domain=self.domains, _group=self.groups), False)
        return digest(rows.tolist())[:16]


def read_domain_table(
    path: StrPath,
    label: str,
    domain: str,
    positive: list[str] | None = None,
    group: str = "",
    *,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> DomainTable:
    """A user's table. Every column but ``label``, ``domain`` and ``group`` is a feature.

    ``positive`` lists the labels of class 1. Without it the label needs two values, and the later one is positive.
    A column that looks like an identifier is refused, unless it is among those to ``keep`` or to ``drop``.
    """
    table = read_table(
        path, [label, domain, *([group] if group else [])], features=True, keep=as_list(keep), drop=as_list(drop)
    )
    refuse_unlabelled(table[label])
    labels, domains = table.pop(label).astype(str).map(normalize_name), table.pop(domain).to_numpy(str)
    groups = table.pop(group).to_numpy(str) if group else np.arange(len(table))
    values = sorted(labels.unique(), key=lambda value: (value == "+", value))  # "+" would sort before "-".
    if not positive and len(values) != 2:
        raise ValueError(f"{label!r} has the values {values[:10]}. List those of the positive class in `positive`.")
    chosen = {normalize_name(value) for value in positive or values[1:]}
    if not chosen < set(values):
        raise ValueError(f"`positive` must be some, but not all, of the values of {label!r}: {values[:10]}.")
    sizes = pd.Series(domains).value_counts()
    if not 3 <= len(sizes) <= MAX_DOMAINS:
        raise ValueError(f"{domain!r} has {len(sizes)} values, but leaving one out needs 3 to {MAX_DOMAINS} domains.")
    if sizes.min() < MIN_ROWS:
        raise ValueError(f"The domain {sizes.idxmin()!r} has {sizes.min()} rows, but needs {MIN_ROWS} or more.")
    if table.columns.empty:
        raise ValueError(f"{path} has no columns left to use as features.")
    features = table.replace([np.inf, -np.inf], np.nan).reset_index(drop=True)
    return DomainTable(features, labels.isin(chosen).to_numpy(int), domains, groups)


def heart_disease(folder: Path) -> DomainTable:
    """The UCI heart disease data: four hospitals, and whether the patient has the disease."""
    files = {
        name: pd.read_csv(_find(folder, f"processed.{name}.data"), names=HEART_COLUMNS, na_values="?", comment="(")
        for name in HOSPITALS  # In some copies a file starts with a header line in brackets.
    }
    table = pd.concat(files, names=["hospital", "row"]).reset_index()
    table["chol"] = table["chol"].replace(0, np.nan)
    for coded in ("cp", "restecg", "slope", "thal"):
        table[coded] = table[coded].map("{:g}".format, na_action="ignore").astype(object)
    labels = (table["disease"] > 0).to_numpy(int)
    return DomainTable(table[HEART_COLUMNS[:-1]], labels, table["hospital"].to_numpy(str), np.arange(len(table)))


def oulad(folder: Path) -> DomainTable:
    """The Open University's enrolments: seven modules, and whether the student passed."""
    path = _find(folder, "studentInfo.csv", "student.csv")
    return read_domain_table(path, "final_result", "code_module", ["Pass", "Distinction"], "id_student")


REAL_TABLES = {"heart_disease": heart_disease, "oulad": oulad}


def load_real_table(name: str, path: StrPath) -> DomainTable:
    """One of `REAL_TABLES`, from a folder or a zip that holds its files at any depth."""
    if not zipfile.is_zipfile(path):
        return REAL_TABLES[name](Path(path))
    with open_zip(path) as archive, TemporaryDirectory() as folder:
        archive.extractall(folder)
        return REAL_TABLES[name](Path(folder))


def _find(folder: Path, *names: str) -> Path:
    for name in names:
        if found := sorted(folder.rglob(name)):
            return found[0]
    raise FileNotFoundError(f"The data must be a folder or a zip that holds a file named {names[0]}.")
