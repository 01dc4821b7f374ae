"""What a table's cells mean: names, numbers and dates, as people write them."""

import re
import unicodedata

import numpy as np
import pandas as pd

MAX_CATEGORIES = 20  # A column with more different numbers than this is not a column of names.
MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null"}


def plain(text: object) -> str:
    """One spelling for names that differ in letter case or spacing, and for the number 1 written as 1.0 or 1,00."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", _tidy(str(text))).casefold())


def refuse(column: pd.Series, bad: pd.Series | np.ndarray, problem: str) -> None:
    """Raise for the first row in which ``bad`` is true."""
    for row, value in column[bad].head(1).items():
        shown = "" if pd.isna(value) else f": {str(value)[:60]!r}"
        raise ValueError(f"Row {row}, column {column.name!r}{shown} {problem}.")


def _tidy(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", text).strip()


def counts_rows(values: pd.Series) -> bool:
    return values.dtype == float and values.count() > 2 and set(np.diff(values.dropna())) == {1}


def as_names(text: pd.Series) -> pd.Series:
    """Categories, in which spellings that differ only in case or spacing are one name, the commonest of them."""
    spellings = text.value_counts().sort_index(ascending=False).sort_values(kind="stable").index
    commonest = {plain(name): _tidy(name) for name in spellings}
    return text.map({name: commonest[plain(name)] for name in spellings}).astype("category")


def as_numbers(column: pd.Series, grouping: str, strict: bool) -> tuple[pd.Series, str]:
    """Floats, and their decimal mark. Other values stay text, unless ``strict`` or plainly meant to be numbers.

    ``grouping`` is the mark that would separate thousands in this kind of file.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float), "." if column.dtype.kind == "f" and (column % 1 > 0).any() else ""
    text = column.astype(str).str.normalize("NFKC").str.strip().str.casefold().str.replace("−", "-")
    text = text.mask(column.isna() | text.isin(MISSING))
    digits = text.str.strip("%$€£¥₹ ")
    mark = next((mark for mark in ".," if digits.str.contains(mark, regex=False, na=False).any()), "")
    grouped = digits.str.fullmatch(r"-?[1-9]\d{0,2}([ ,.']\d{3})+([.,]\d+)?", na=False)
    if mark == grouping and grouped[digits.str.contains(mark, regex=False, na=False)].all():
        digits = digits.mask(grouped, "?")  # 1,234 may be a thousand. One other value with that mark would settle it.
    numbers = pd.to_numeric(digits.str.replace(mark or ".", "."), errors="coerce").astype(float)
    unread, numeric = numbers.isna() & text.notna(), text[grouped | numbers.notna()]
    if strict or len(numeric) >= text.count() * (0.5 if numeric.nunique() > MAX_CATEGORIES else 1):
        refuse(column, unread, "is not a plain number, with one decimal mark throughout and no grouping")
    return (text, "") if unread.any() else (numbers / np.where(text.str.endswith("%", na=False), 100, 1), mark)
