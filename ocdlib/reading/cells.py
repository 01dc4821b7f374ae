"""What a table's cells mean: names and numbers, as people write them."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null"}
UNMISTAKABLE = {"0", "1", "false", "true", "no", "yes"}  # These mean the same however they are spelled.
GROUPED = r"-?[1-9]\d{0,2}([ ,.']\d{3})+([.,]\d+)?"
NOT_A_NUMBER = "is not a plain number, with one decimal mark throughout and no grouping"


def plain(text: object) -> str:
    """One spelling for names that differ in letter case or spacing, and for the number 1 written as 1.0 or 1,00."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", _tidy(str(text))).casefold())


def refuse(column: pd.Series, bad: pd.Series | np.ndarray, problem: str) -> None:
    """Raise for the first row in which ``bad`` is true."""
    for row, value in column[bad].head(1).items():
        shown = "" if pd.isna(value) else f": {str(value)[:60]!r}"
        raise ValueError(f"Row {row}, column {column.name!r}{shown} {problem}" + "." * (problem[-1] != "?"))


def as_text(cells: pd.Series) -> pd.Series:
    """Text, with NaN for an empty cell."""
    text = cells.astype(str)
    return text.where(cells.notna() & (text.str.strip() != ""))


def as_names(text: pd.Series) -> pd.Series:
    """Categories. A rare spelling that differs from a common one only in case or spacing is a slip, and joins it."""
    codes, spellings = pd.factorize(text)
    tidy = pd.Index([unicodedata.normalize("NFC", _tidy(spelling)) for spelling in spellings])
    counts = pd.Series(np.bincount(codes[codes >= 0]), tidy).groupby(level=0).sum()
    commonest: dict[str, str] = {}
    for name, count in counts.sort_values(ascending=False, kind="stable").items():
        usual = commonest.setdefault(plain(name), name)
        if name != usual and _is_frequent(count, counts[usual]) and plain(name) not in UNMISTAKABLE:
            raise ValueError(
                f"The column {text.name!r} has {usual!r} in {counts[usual]:,} rows and {name!r} in {count:,}. "
                "If they are the same, write them alike. If not, give them names that differ by more."
            )
    names = pd.Categorical([commonest[plain(name)] for name in tidy])
    return pd.Series(names.take(codes, allow_fill=True), text.index, name=text.name)


def as_numbers(cells: pd.Series, grouping: str) -> tuple[pd.Series, str]:
    """Floats, with NaN for a missing value, and their decimal mark."""
    numbers, unread, mark = parse_numbers(cells, grouping)
    refuse(cells, unread, NOT_A_NUMBER)
    return numbers, mark


def parse_numbers(cells: pd.Series, grouping: str) -> tuple[pd.Series, np.ndarray, str]:
    """Floats, which cells are neither a number nor missing, and the decimal mark.

    ``grouping`` is the mark that would separate thousands in this kind of file.
    """
    if grouping != "." and not pd.api.types.is_numeric_dtype(cells):
        with suppress(pa.ArrowInvalid):  # Most columns are as programs write them, and this is ten times as fast.
            cells = pa.array(as_text(cells), from_pandas=True).cast(pa.float64()).to_pandas().set_axis(cells.index)
    if pd.api.types.is_numeric_dtype(cells):
        numbers = cells.astype(float)
        return numbers, np.zeros(len(cells), bool), "." if (numbers.round() - numbers).abs().max() > 0 else ""
    text = plain_cells(cells)
    digits = text.str.replace(r"^([-+]?)[$€£¥₹] ?| ?[%$€£¥₹]$", r"\1", regex=True)
    digits = digits.mask(digits == "true", "1").mask(digits == "false", "0")
    mark = next((mark for mark in ".," if digits.str.contains(mark, regex=False, na=False).any()), "")
    grouped = digits.str.fullmatch(GROUPED, na=False)
    if mark and mark == grouping and grouped[digits.str.contains(mark, regex=False, na=False)].all():
        digits = digits.mask(grouped, "?")  # 1,234 may be a thousand. One other value with that mark would settle it.
    numbers = pd.to_numeric(digits.str.replace(mark or ".", "."), errors="coerce").astype(float)
    unread = (numbers.isna() & text.notna()).to_numpy()
    return numbers / np.where(text.str.endswith("%", na=False), 100, 1), unread, mark


def plain_cells(cells: pd.Series) -> pd.Series:
    """Text in one spelling, with NaN for a missing value."""
    text = cells.astype(str).str.normalize("NFKC").str.strip().str.casefold().str.replace("−", "-")
    return text.mask(cells.isna() | text.isin(MISSING - {"-"} if (text == "+").any() else MISSING))


def _tidy(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", text).strip()


def _is_frequent(count: int, usual_count: int) -> bool:
    """Whether a second spelling has too many rows to be a slip."""
    return count >= min(max(2, usual_count / 10), 30)
