"""Read a table's columns in the roles that a user gives them: as categories, numbers, texts or features."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from ocdlib.core.files import StrPath
from ocdlib.reading.cells import (
    NOT_A_NUMBER,
    SEVERAL_VALUES,
    as_categories,
    as_days,
    as_numbers,
    as_text,
    describe_rows,
    normalize_cells,
    normalize_name,
    parse_numbers,
    refuse,
)
from ocdlib.reading.formats import TableFile, open_file

MAX_DOMAINS = 50  # Of a table to train on.
MAX_OTHER_COLUMNS = 40
MAX_CATEGORIES = 20  # A column with more different numbers than this is not a column of names.
MAX_LEVELS = 10  # Of a scale such as 0, 1, 2+.
LONGEST_CYCLE = 60  # Minutes, hours and days of the month rise too, but start again.
QUANTITY = r"[<>~≤≥=]* ?\(?[-+]?[$€£¥₹]?[.,]?\d[\d.,' ]*([^-/:\d.,' ].*|-)?"  # 72, but also 72 kg, <5 and (1,200)
IDENTIFIER = r"(?i:(^|[\W_])(id|uuid|guid|mrn)([\W_]|$)|[\W_](no|nr|number|key)$|^(index|idx|level_0|row)$)|[a-z]I[Dd]$"

NO_ROWS = "The table has no rows below its header."

Source: TypeAlias = StrPath | pd.DataFrame


def read_table(
    source: Source | TableFile,
    categories: Sequence[str],
    numbers: Sequence[str] = (),
    *,
    texts: Sequence[str] = (),
    features: bool = False,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    allow_missing: bool = False,
) -> pd.DataFrame:
    """Read the named columns of a file or a DataFrame. Names match whatever their letter case and spacing.

    Parameters
    ----------
    source : path, DataFrame or TableFile
    categories, numbers, texts : sequence of str
        The columns to read as categories, as floats, and as they are written.
    features : bool, default=False
        Whether to add all other columns, as numbers, days or text. Identifiers and flawed numbers are refused.
    keep, drop : sequence of str, default=()
        The columns that are features whatever they look like, and those that are none.
    allow_missing : bool, default=False
        Whether a named column may have empty cells, which become NaN. If not, only wholly empty rows are left out.

    Returns
    -------
    table : DataFrame
        For a file, the index holds the row numbers that a spreadsheet would show. ``attrs["decimal"]`` is the
        decimal mark, and ``attrs["percent"]`` lists the ``numbers`` that are written with a % sign.
    """
    wanted = [*categories, *numbers, *texts]
    named = [*wanted, *keep, *drop]
    if isinstance(source, pd.DataFrame):
        matched = _match(list(map(str, source.columns)), named, features)
        table = source.iloc[:, list(matched)].reset_index(drop=True)
        thousands = ","
    else:
        file = source if isinstance(source, TableFile) else open_file(Path(source), named, features)
        matched = _match(file.names, named, features)
        table = file.read(list(matched), len(numbers))
        thousands = "." if file.separator == ";" else ","

    columns = {}
    decimal_marks = {}
    percent = []
    for name, cells in table.set_axis(list(matched.values()), axis=1).drop(columns=list(drop)).items():
        if cells.dtype == object and any(map(pd.api.types.is_list_like, cells.dropna().head(1))):
            refuse(cells, cells.map(pd.api.types.is_list_like), SEVERAL_VALUES)
        if name in categories:
            columns[name] = as_categories(as_text(cells))
        elif name in texts:
            columns[name] = as_text(cells)
        elif name in numbers:  # Between semicolons, a score of 1.234 is not taken for a thousand.
            columns[name], mark = as_numbers(cells, "," if thousands == "," else "")
            decimal_marks[mark] = name
            if (
                not pd.api.types.is_numeric_dtype(cells)
                and as_text(cells.head(1000)).str.contains("%", regex=False).any()
            ):
                percent.append(name)
        elif name in keep or not _is_saved_index(cells):
            columns[name], mark = _as_feature(cells, thousands, is_kept=name in keep)
            decimal_marks[mark] = name
    if "." in decimal_marks and "," in decimal_marks:
        raise ValueError(
            f"{decimal_marks[',']!r} has decimal commas, but {decimal_marks['.']!r} has points. Use one decimal mark."
        )

    table = pd.DataFrame(columns)
    if not allow_missing:
        table = without_empty_rows(table)
        if problem := describe_missing(table[wanted]):
            raise ValueError(problem)
    elif table.empty:
        raise ValueError(NO_ROWS)
    table.attrs["decimal"] = "," if "," in decimal_marks else "."
    table.attrs["percent"] = percent
    return table


def read_other_columns(
    source: pd.DataFrame | TableFile, used: Sequence[str], first: Callable[[str], bool]
) -> pd.DataFrame:
    """The raw cells of the columns that are not ``used``, with the index of `read_table`.

    Of very many, it takes those for whose name ``first`` is true, and then the leftmost.
    """
    if isinstance(source, TableFile):
        names = source.names
        used = [*used, *source.nested]
    else:
        names = list(map(str, source.columns))
    skipped = set(map(normalize_name, used))
    positions = [position for position, name in enumerate(names) if normalize_name(name) not in skipped]
    positions = sorted(positions, key=lambda position: not first(names[position]))[:MAX_OTHER_COLUMNS]
    if not positions:
        return pd.DataFrame()
    if isinstance(source, TableFile):
        table = source.read(positions, 0)
    else:
        table = source.iloc[:, positions].reset_index(drop=True)
    return table.set_axis([names[position] for position in positions], axis=1)


def column_names(source: Source | TableFile, wanted: Sequence[str]) -> list[str]:
    """The names of all columns. The ``wanted`` ones must be there, and are spelled as the caller spells them."""
    if isinstance(source, pd.DataFrame):
        names = list(map(str, source.columns))
    else:
        names = (source if isinstance(source, TableFile) else open_file(Path(source), wanted)).names
    return list(_match(names, wanted, others=True).values())


def without_empty_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that have no value at all, such as a spacer or a footnote in another column."""
    table = table.dropna(how="all")
    if table.empty:
        raise ValueError(NO_ROWS)
    return table


def describe_missing(table: pd.DataFrame) -> str:
    """A message on the empty cells of the first column that has any, or an empty string."""
    problem = "is empty, or marked as missing. Fill in or remove such rows"
    return next(filter(None, (describe_rows(column, column.isna(), problem) for _, column in table.items())), "")


def _match(header: list[str], wanted: Sequence[str], others: bool) -> dict[int, str]:
    """The columns to read, by position, with the wanted ones spelled as the user named them."""
    spelled = {normalize_name(name): name for name in wanted}
    if len(spelled) < len(wanted):
        raise ValueError(f"A column is named twice among {list(wanted)}.")
    names = [spelled.get(normalize_name(name), name or f"Unnamed: {position}") for position, name in enumerate(header)]
    counts = Counter(names)
    for name in [*wanted, *names] if others else wanted:
        if counts[name] == 1:
            continue
        problem = "two columns" if counts[name] else "no column"
        message = f"The table has {problem} named {name!r}. Its columns are {[each[:40] for each in header[:40]]}."
        if len(header) == 1 and normalize_name(name) in normalize_name(header[0]).replace('"', "").split():
            message += " Spaces, as from R's write.table, separate no columns: use commas or tabs, as write.csv does."
        raise ValueError(message)
    return {position: name for position, name in enumerate(names) if others or name in wanted}


def _is_saved_index(cells: pd.Series) -> bool:
    """Whether a column is the nameless index that pandas and R save, or the empty one after a trailing separator."""
    if re.fullmatch(r"Unnamed: 0(\.\d+)*|__index_level_\d+__", str(cells.name)):
        return True
    return str(cells.name).startswith("Unnamed: ") and as_text(cells).isna().all()


def _as_feature(cells: pd.Series, thousands: str, is_kept: bool) -> tuple[pd.Series, str]:
    """Numbers with their decimal mark, days for dates, and otherwise text."""
    values, unread, mark = parse_numbers(cells, thousands)
    if unread.any():
        values = as_days(normalize_cells(cells))
        mark = ""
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
    counts = text.value_counts()
    flaws = flawed.value_counts()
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
    steps = np.sign(np.diff(values))
    gaps = np.diff(np.sort(values))
    is_sorted = abs(steps.sum()) >= 0.8 * abs(steps).sum()
    # Measurements that lie this close together would tie now and then. Only serial numbers never do.
    is_dense = is_unique and (gaps == gaps.min()).sum() > MAX_CATEGORIES
    return is_sorted or is_dense
