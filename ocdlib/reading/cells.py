"""Parse a table's cells as names, numbers and dates, as people write them."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null"}
UNMISTAKABLE = {"0", "1", "false", "true", "no", "yes"}  # These mean the same however they are spelled.
GROUPED = r"-?[1-9]\d{0,2}([ ,.']\d{3})+([.,]\d+)?"
NOT_A_NUMBER = "is not a plain number, with one decimal mark throughout and no grouping"
SEVERAL_VALUES = (
    "holds a list, where one value belongs. Give each of its values a column or a key of its own. For a score of each "
    "class, such as log-likelihoods, then name them all: --logits a,b,c"
)
DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d")
MONTHS = ("%Y %m", "%m %Y", "%Y %b", "%b %Y", "%Y m %m")
# Only the order of quarters, halves and weeks matters, so their number is read as if it were a day of the year.
NUMBERED = tuple(
    form for unit in ("q", "h", "s", "w", "week") for form in (f"%Y {unit} %j", f"{unit} %j %Y", f"%j {unit} %Y")
)
YEARS = ("%Y", "%Y 0", "%Y s", "fy %Y")  # Also 2020.0 and 1990s
SHORT = ("%d %m %y", "%m %d %y", "%d %b %y", "%b %y", "q %j %y", "%j q %y", "h %j %y", "fy %y")  # Two-digit years
SPAN = r"^(\d{4}-\d\d-\d\d)/.*|^(\d{4})[-/–](?:\d\d|\d{4})$"  # A week as pandas writes it, or a season
WEEKDAY_OR_TIME = r"^(mon|tue|wed|thu|fri|sat|sun)([a-z]*day)?\b|[ t]\d\d?:\d\d.*"
MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)(?![a-z])"


def normalize_name(text: object) -> str:
    """One spelling for names that differ in letter case or spacing, and for the number 1 written as 1.0 or 1,00."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", _tidy(str(text))).casefold())


def describe_rows(column: pd.Series, bad: pd.Series | np.ndarray, problem: str) -> str:
    """A message that shows the first cell for which ``bad`` is true and counts the others, or an empty string."""
    cells = column[bad]
    if cells.empty:
        return ""
    message = f"Row {cells.index[0]}, column {column.name!r}"
    if pd.isna(cells.iloc[0]) is not True:  # Of a list, it gives an array.
        message += f": {str(cells.iloc[0])[:60]!r}"
    message += f" {problem}" if problem.endswith("?") else f" {problem}."
    if len(cells) > 1:
        rows = [*map(str, cells.index[:5]), "..."] if len(cells) > 5 else map(str, cells.index)
        message += f" This concerns {len(cells):,} rows: {', '.join(rows)}"
    return message


def refuse(column: pd.Series, bad: pd.Series | np.ndarray, problem: str) -> None:
    """Raise a ValueError if ``bad`` is true in any row."""
    if message := describe_rows(column, bad, problem):
        raise ValueError(message)


def as_text(cells: pd.Series) -> pd.Series:
    """Text, with NaN for an empty cell."""
    text = cells.astype(str)
    return text.where(cells.notna() & (text.str.strip() != ""))


def as_categories(text: pd.Series) -> pd.Series:
    """Categories. A rare spelling that differs from a common one only in case or spacing is a slip, and joins it."""
    codes, spellings = pd.factorize(text)
    tidy = pd.Index([unicodedata.normalize("NFC", _tidy(spelling)) for spelling in spellings])
    counts = pd.Series(np.bincount(codes[codes >= 0]), tidy).groupby(level=0).sum()
    commonest: dict[str, str] = {}
    for name, count in counts.sort_values(ascending=False, kind="stable").items():
        usual = commonest.setdefault(normalize_name(name), name)
        if name != usual and _is_frequent(count, counts[usual]) and normalize_name(name) not in UNMISTAKABLE:
            raise ValueError(
                f"The column {text.name!r} has {usual!r} in {counts[usual]:,} rows and {name!r} in {count:,}. "
                "If they are the same, write them alike. If not, give them names that differ by more."
            )
    names = pd.Categorical([commonest[normalize_name(name)] for name in tidy])
    return pd.Series(names.take(codes, allow_fill=True), text.index, name=text.name)


def as_numbers(cells: pd.Series, thousands: str) -> tuple[pd.Series, str]:
    """Floats, with NaN for a missing value, and their decimal mark."""
    numbers, unread, mark = parse_numbers(cells, thousands)
    if unread.any():
        is_list = cells.astype(str).str.match(r"\s*([\[{]|\(.*, )", na=False)
        refuse(cells, is_list, SEVERAL_VALUES)
        refuse(cells, unread, NOT_A_NUMBER)
    return numbers, mark


def parse_numbers(cells: pd.Series, thousands: str) -> tuple[pd.Series, np.ndarray, str]:
    """Floats, which cells are neither a number nor missing, and the decimal mark.

    ``thousands`` is the mark that would separate thousands in this kind of file.
    """
    if thousands != "." and not pd.api.types.is_numeric_dtype(cells):
        with suppress(pa.ArrowInvalid):  # Most columns are as programs write them, and this is ten times as fast.
            cells = pa.array(as_text(cells), from_pandas=True).cast(pa.float64()).to_pandas().set_axis(cells.index)
    if pd.api.types.is_numeric_dtype(cells):
        numbers = cells.astype(float)
        return numbers, np.zeros(len(cells), bool), "." if (numbers.round() - numbers).abs().max() > 0 else ""
    text = normalize_cells(cells)
    digits = text.str.replace(r"^([-+]?)[$€£¥₹] ?| ?[%$€£¥₹]$", r"\1", regex=True)
    digits = digits.mask(digits == "true", "1").mask(digits == "false", "0")
    mark = next((mark for mark in ".," if digits.str.contains(mark, regex=False, na=False).any()), "")
    grouped = digits.str.fullmatch(GROUPED, na=False)
    if mark and mark == thousands and grouped[digits.str.contains(mark, regex=False, na=False)].all():
        digits = digits.mask(grouped, "?")  # 1,234 may be a thousand. One other value with that mark would settle it.
    numbers = pd.to_numeric(digits.str.replace(mark or ".", "."), errors="coerce").astype(float)
    unread = (numbers.isna() & text.notna()).to_numpy()
    return numbers / np.where(text.str.endswith("%", na=False), 100, 1), unread, mark


def normalize_cells(cells: pd.Series) -> pd.Series:
    """Text in one spelling, with NaN for a missing value."""
    text = cells.astype(str).str.normalize("NFKC").str.strip().str.casefold().str.replace("−", "-")
    return text.mask(cells.isna() | text.isin(MISSING - {"-"} if (text == "+").any() else MISSING))


def _tidy(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", text).strip()


def _is_frequent(count: int, usual_count: int) -> bool:
    """Whether a second spelling has too many rows to be a slip."""
    return count >= min(max(2, usual_count / 10), 30)


def as_days(text: pd.Series) -> pd.Series:
    """Whole days since 1970 for a column that mostly holds dates. Any other stays as it is."""
    parsed = _parse_dates(text, [*DAYS, *(spelling.replace("%Y", "%y") for spelling in DAYS)])
    if parsed.notna().any(axis=1).sum() <= text.count() / 2:
        return text
    parsed = parsed[list(DAYS)]
    best = parsed.loc[:, parsed.count() == parsed.count().max()]
    dates = best.iloc[:, 0]
    advice = "Write every date as in 2021-03-24"
    refuse(text, text.notna() & dates.isna(), f"is not a date with a four-digit year, spelled like the rest. {advice}")
    refuse(text, best.nunique(axis=1) > 1, f"may have the day or the month first. {advice}")
    days = dates.to_numpy("datetime64[D]") - np.datetime64(0, "D")  # In nanoseconds, 9999-12-31 would overflow.
    return pd.Series(days / np.timedelta64(1, "D"), text.index, name=text.name)


def in_time_order(names: Sequence[str]) -> list[str] | None:
    """The names from the earliest to the latest, or None unless they are dates or periods whose order is certain.

    >>> in_time_order(["Q1 2022", "Q4 2021"]), in_time_order(["north", "south"])
    (['Q4 2021', 'Q1 2022'], None)
    """
    if not all(len(name) > 3 and re.search(r"\d\d", name) for name in names):  # No year, so no spelling need be tried.
        return None
    text = pd.Series(sorted(names))
    spaced = text.str.replace(r"^(\d{4})(\d\d)(\d\d)?$", r"\1 \2 \3", regex=True)  # 202103 and 20210324
    for periods in (spaced, text.str.replace(SPAN, r"\1\2", regex=True)):  # A span counts from its start.
        parsed = _parse_dates(periods, [*DAYS, *MONTHS, *NUMBERED, *YEARS, *SHORT])
        # A site that is numbered 1001 is no year.
        fitting = [dates for _, dates in parsed.items() if dates.dt.year.between(1900, 2100).all()]
        if orders := {tuple(text[np.argsort(dates.to_numpy(), kind="stable")]) for dates in fitting}:
            break
    return list(orders.pop()) if len(orders) == 1 else None


def _parse_dates(text: pd.Series, spellings: Sequence[str]) -> pd.DataFrame:
    """A column of dates for each spelling, with NaT where a cell is not spelled so. Times of day are ignored."""
    codes, cells = pd.factorize(text)
    cells = pd.Series(cells, dtype=object).str.casefold().str.replace(WEEKDAY_OR_TIME, "", regex=True)
    cells = cells.str.replace(MONTH_NAME, r"\1", regex=True).str.replace(r"(?<=\d)(st|nd|rd|th)\b", "", regex=True)
    words = cells.str.findall(r"\d+|[^-_./,'\s\d]+").str.join(" ")
    dates = pd.DataFrame({spelling: pd.to_datetime(words, format=spelling, errors="coerce") for spelling in spellings})
    return dates.reindex(codes).set_axis(text.index)
