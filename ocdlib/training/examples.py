"""Read a user's table of texts or features, with a label and a domain in each row."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ocdlib.core.files import StrPath, digest
from ocdlib.reading.cells import normalize_name, refuse
from ocdlib.reading.labels import refuse_unlabelled
from ocdlib.reading.tables import column_names, read_table
from ocdlib.records.frozen import pack_features
from ocdlib.records.run import with_copies

MAX_VALUES = 100  # Of a feature that is not a number. Each value becomes a column.
MAX_NUMBER = 1e30  # Heads compute in float32.


@dataclass(frozen=True)
class Columns:
    """What a table's columns are called. If ``text`` is empty, a column called "text" is read where there is one."""

    label: str = "label"
    domain: str = "domain"
    text: str = ""
    group: str = ""  # If empty, each row is a group of its own.
    keep: Sequence[str] = ()  # Features, whatever they look like.
    drop: Sequence[str] = ()


@dataclass(frozen=True)
class Examples:
    """Labelled texts, or rows of features, of several domains."""

    inputs: list[str] | np.ndarray
    labels: np.ndarray  # positions in `classes`
    domains: np.ndarray  # names
    classes: list[str]
    columns: list[str]  # those that `inputs` come from
    groups: np.ndarray | None = None  # Rows of one patient, or of another group, have one number.

    @property
    def fingerprint(self) -> str:
        content: object = self.inputs
        if isinstance(self.inputs, np.ndarray):
            content = hashlib.sha256(pack_features(self.inputs)["features"].tobytes()).hexdigest()
        groups = [] if self.groups is None else [self.groups.tolist()]
        return digest([content, self.domains.tolist(), self.labels.tolist(), *groups])[:16]


def read_examples(path: StrPath, columns: Columns, left_out: Collection[str] = ()) -> Examples:
    """The texts of a table that has a column of them. In any other, the columns without another role are features."""
    names = [columns.label, columns.domain]
    text = columns.text or "text"
    has_texts = bool(columns.text) or text in set(map(normalize_name, column_names(path, names))) - set(
        map(normalize_name, columns.drop)
    )
    if has_texts and columns.keep:
        raise ValueError(f"The texts in {text!r} are the only input, so --keep can add no feature.")
    texts = [text] * has_texts + [columns.group] * bool(columns.group)
    table = read_table(path, names, features=not has_texts, texts=texts, keep=columns.keep, drop=columns.drop)
    table = table[~table[columns.domain].isin(left_out)]

    label_names, domain_names = (table.pop(name).astype(str) for name in names)
    refuse_unlabelled(label_names)
    classes, labels = np.unique(label_names.to_numpy(str), return_inverse=True)
    groups = pd.factorize(table.pop(columns.group).str.strip().str.casefold())[0] if columns.group else None
    if table.columns.empty:
        raise ValueError(f"{path} has no column of texts, and no columns left to use as features.")
    inputs = table[text].str.strip().tolist() if has_texts else _as_numbers(table)
    if groups is not None and has_texts:
        groups = with_copies(groups, np.array(inputs, object))
    return Examples(inputs, labels, domain_names.to_numpy(str), classes.tolist(), table.columns.tolist(), groups)


def _as_numbers(table: pd.DataFrame) -> np.ndarray:
    """Numbers as they are, NaN where missing, and a column of 0 and 1 for each value of any other feature."""
    for _, column in table.select_dtypes("number").items():
        refuse(column, column.abs() > MAX_NUMBER, "is infinite or too large. Leave a missing value empty")
    for name, column in table.select_dtypes(exclude="number").items():
        if column.nunique() > min(MAX_VALUES, len(column) / 2):
            raise ValueError(
                f"The column {name!r} has {column.nunique()} different texts, too many for a category. "
                "If it holds the texts to classify, name it with --text. Otherwise leave it out with --drop."
            )
    return pd.get_dummies(table).to_numpy(float)
