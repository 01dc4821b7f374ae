"""Dates and periods, as people write them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ocdlib.reading.cells import refuse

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


def as_days(text: pd.Series) -> pd.Series:
    """Whole days since 1970 for a column that mostly holds dates. Any other stays as it is."""
    readings = _readings(text, [*DAYS, *(spelling.replace("%Y", "%y") for spelling in DAYS)])
    if readings.notna().any(axis=1).sum() <= text.count() / 2:
        return text
    readings = readings[list(DAYS)]
    best = readings.loc[:, readings.count() == readings.count().max()]
    dates, advice = best.iloc[:, 0], "Write every date as in 2021-03-24"
    refuse(text, text.notna() & dates.isna(), f"is not a date with a four-digit year, spelled like the rest. {advice}")
    refuse(text, best.nunique(axis=1) > 1, f"may have the day or the month first. {advice}")
    return (dates - pd.Timestamp(0)).dt.days.astype(float)


def in_time_order(names: Sequence[str]) -> list[str] | None:
    """The names from the earliest to the latest, or None unless they are dates or periods whose order is certain.

    >>> in_time_order(["Q1 2022", "Q4 2021"]), in_time_order(["north", "south"])
    (['Q4 2021', 'Q1 2022'], None)
    """
    text = pd.Series(sorted(names))
    spaced = text.str.replace(r"^(\d{4})(\d\d)(\d\d)?$", r"\1 \2 \3", regex=True)  # 202103 and 20210324
    for periods in (spaced, text.str.replace(SPAN, r"\1\2", regex=True)):  # A span counts from its start.
        readings = _readings(periods, [*DAYS, *MONTHS, *NUMBERED, *YEARS, *SHORT])
        # A site that is numbered 1001 is no year.
        fitting = [dates for _, dates in readings.items() if dates.dt.year.between(1900, 2100).all()]
        if orders := {tuple(text[np.argsort(dates.to_numpy(), kind="stable")]) for dates in fitting}:
            break
    return list(orders.pop()) if len(orders) == 1 else None


def _readings(text: pd.Series, spellings: Sequence[str]) -> pd.DataFrame:
    """A column of dates for each spelling, with NaT where a cell is not spelled so. Times of day are ignored."""
    codes, cells = pd.factorize(text)
    cells = pd.Series(cells, dtype=object).str.casefold().str.replace(WEEKDAY_OR_TIME, "", regex=True)
    cells = cells.str.replace(MONTH_NAME, r"\1", regex=True).str.replace(r"(?<=\d)(st|nd|rd|th)\b", "", regex=True)
    words = cells.str.findall(r"\d+|[^-_./,'\s\d]+").str.join(" ")
    dates = pd.DataFrame({spelling: pd.to_datetime(words, format=spelling, errors="coerce") for spelling in spellings})
    return dates.reindex(codes).set_axis(text.index)
