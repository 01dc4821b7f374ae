"""Turn a column into a feature, unless it is an identifier or a column of numbers with a flaw."""

import re

import numpy as np
import pandas as pd

from ocdlib.reading.cells import NOT_A_NUMBER, as_days, as_text, normalize_cells, parse_numbers, refuse

MAX_CATEGORIES = 20  # A column with more different numbers than this is not a column of names.
MAX_LEVELS = 10  # Of a scale such as 0, 1, 2+.
LONGEST_CYCLE = 60  # Minutes, hours and days of the month rise too, but start again.
QUANTITY = r"[<>~≤≥=]* ?\(?[-+]?[$€£¥₹]?[.,]?\d[\d.,' ]*([^-/:\d.,' ].*|-)?"  # 72, but also 72 kg, <5 and (1,200)
IDENTIFIER = r"(?i:(^|[\W_])(id|uuid|guid|mrn)([\W_]|$)|[\W_](no|nr|number|key)$|^(index|idx|level_0|row)$)|[a-z]I[Dd]$"


def is_saved_index(cells: pd.Series) -> bool:
    """Whether a column is the nameless index that pandas and R save, or the empty one after a trailing separator."""
    if re.fullmatch(r"Unnamed: 0(\.\d+)*|__index_level_\d+__", str(cells.name)):
        return True
    return str(cells.name).startswith("Unnamed: ") and as_text(cells).isna().all()


def as_feature(cells: pd.Series, grouping: str, is_kept: bool) -> tuple[pd.Series, str]:
    """Numbers with their decimal mark, days for dates, and otherwise text."""
    values, unread, mark = parse_numbers(cells, grouping)
    if unread.any():
        values, mark = as_days(normalize_cells(cells)), ""
        if values.dtype == float:
            return values, mark
        if not is_kept and _are_meant_as_numbers(values, values[unread]):
            advice = f"Mend it, or leave it empty. If the column holds categories, say --keep {cells.name!r}"
            refuse(cells, unread, f"{NOT_A_NUMBER} or unit. {advice}")
    if not is_kept and _is_identifier(values.dropna(), str(cells.name)):
        raise ValueError(
            f"The column {cells.name!r} looks like an identifier, which can give the label away. Leave it out with "
            f"--drop {cells.name!r}, or use it as a feature with --keep {cells.name!r}. In Python, these are the "
            "arguments drop and keep."
        )
    return values, mark


def _are_meant_as_numbers(text: pd.Series, flawed: pd.Series) -> bool:
    """Whether most cells are quantities, and no scale of a few levels such as 0, 1, 2+ or normal, >200, >300."""
    counts, flaws = text.value_counts(), flawed.value_counts()
    is_quantity = np.array([bool(re.fullmatch(QUANTITY, value)) for value in counts.index])
    has_word_among_numbers = len(flaws) < len(counts) and not flaws.index.str.contains(r"\d").all()
    has_grouping = flaws.index.str.contains(r"\d[ ,.']\d{3}").any()
    is_scale = len(counts) <= MAX_LEVELS and flaws.min() > 1 and not (has_word_among_numbers or has_grouping)
    return not is_scale and max(is_quantity.mean(), np.average(is_quantity, weights=counts)) >= 0.5


def _is_identifier(values: pd.Series, name: str) -> bool:
    n_values = values.nunique()
    is_unique = n_values == len(values) > 2
    if re.search(IDENTIFIER, name) and (is_unique or n_values > MAX_CATEGORIES):
        return True
    if values.dtype != float:
        return is_unique and n_values > MAX_CATEGORIES and not values.str.contains(" ").any()
    if not (is_unique or n_values > LONGEST_CYCLE) or not np.isfinite(values).all() or (values % 1).any():
        return False
    steps, gaps = np.sign(np.diff(values)), np.diff(np.sort(values))
    is_sorted = abs(steps.sum()) >= 0.8 * abs(steps).sum()
    # Measurements that lie this close together would tie now and then. Only serial numbers never do.
    is_dense = is_unique and (gaps == gaps.min()).sum() > MAX_CATEGORIES
    return is_sorted or is_dense
