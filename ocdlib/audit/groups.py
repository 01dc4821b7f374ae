"""Find the rows of one patient, where the user has named no column of groups.

Thirty rows of one patient are not thirty patients: taken as independent, their shared luck looks like an error of the
model. Nothing here depends on the order of the rows.
"""

import re

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from ocdlib.audit.verdicts import judged_forecasts
from ocdlib.reading.cells import MISSING
from ocdlib.reading.predictions import Predictions

PERSON = "patient|pat|pt|subject|subj|person|participant|individual|user|customer|client|member|stay|admission|hadm"
NUMBER = "id|uid|uuid|identifier|no|nr|num|number|key|code"
# The name of an identifier, without spaces or punctuation: patient, PatientID and icustay_id, but not patient_age.
IDENTIFIER = re.compile(rf".*({PERSON}|case|encounter|visit)({NUMBER})|{PERSON}|id|pid|mrn")
ANY_ID = re.compile(r"[\W_](id|Id|ID)$|[a-z]I[dD]$")  # As animal_id, but also ward_id.

MAX_ROWS = 50_000  # A sample of this size shows whether a column's rows are correlated.
MIN_GROUPS = 10
MIN_DESIGN_EFFECT = 1.2  # A smaller one hardly widens an interval.
MIN_CORRELATION = 0.3  # Within a patient. Rows of one age, date or ward have far less in common.
MIN_ROWS_PER_CASE = 1.5
MIN_Z = 4


def find_groups(rows: Predictions, other_columns: pd.DataFrame) -> tuple[str | None, np.ndarray | None]:
    """The name of the column that identifies the patients, if any, and each row's group, if the rows repeat."""
    if (position := _identifying_column(rows, other_columns)) is None:
        return None, _cases_by_score(rows)
    return str(other_columns.columns[position]), _group_numbers(other_columns.iloc[:, position])


def is_identifier(name: str) -> bool:
    return bool(IDENTIFIER.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


def _identifying_column(rows: Predictions, columns: pd.DataFrame) -> int | None:
    """The position of a column whose values are clusters of correlated residuals, and which looks like an identifier.

    It looks like one by its name, or because rows with one value share much of both their residual and their score.
    A column that gives the outcome away, such as a diagnosis, shares only the first.
    """
    if columns.empty:
        return None
    sample = np.random.default_rng(0).permutation(len(rows))[:MAX_ROWS]
    forecasts = judged_forecasts(rows)
    domains = rows.domains[sample]
    score = _centred(forecasts.probability[sample], domains)
    outcome = _centred(forecasts.outcome[sample], domains)
    residual = _regressed(outcome, score)  # What no recalibration would explain.
    score_given_outcome = _regressed(_centred(pd.Series(score).rank().to_numpy(), domains), outcome)

    found = {}
    for position, (name, cells) in enumerate(columns.iloc[sample].items()):
        groups = _group_numbers(cells)
        sizes = np.bincount(groups)
        correlation, z = _intraclass_correlation(residual, groups)
        if z < MIN_Z:
            continue
        mean_size = 1 + (sizes @ sizes / len(sample) - 1) * len(rows) / len(sample)
        if 1 + (mean_size - 1) * correlation < MIN_DESIGN_EFFECT:
            continue
        if is_identifier(str(name)):
            found[position] = (True, mean_size * correlation)
            continue
        score_correlation, _ = _intraclass_correlation(score_given_outcome, groups)
        least = MIN_CORRELATION / 3 if ANY_ID.search(str(name)) else MIN_CORRELATION
        if (sizes > 1).sum() >= MIN_GROUPS and correlation >= MIN_CORRELATION and score_correlation >= least:
            found[position] = (False, correlation)
    return max(found, key=found.__getitem__, default=None)


def _group_numbers(cells: pd.Series) -> np.ndarray:
    """A number for each value. An empty cell is a group of its own, and so is each cell of a column of lists."""
    if cells.dtype == object and any(map(pd.api.types.is_list_like, cells)):
        return np.arange(len(cells))
    codes, values = pd.factorize(cells)
    is_empty = codes < 0
    if not pd.api.types.is_numeric_dtype(values):
        is_empty |= np.isin(codes, np.flatnonzero(values.astype(str).str.strip().str.lower().isin(MISSING)))
    return pd.factorize(np.where(is_empty, -1 - np.arange(len(codes)), codes))[0]


def _centred(values: np.ndarray, domains: np.ndarray) -> np.ndarray:
    return values - (np.bincount(domains, values) / np.bincount(domains).clip(1))[domains]


def _regressed(values: np.ndarray, on: np.ndarray) -> np.ndarray:
    """The residuals of a least-squares line through the origin."""
    return values - on * (on @ values / (on @ on or 1))


def _intraclass_correlation(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The correlation of centred values within their groups, and its self-normalised z-score under independence."""
    sums, squares, fourth_powers = (np.bincount(groups, values**power) for power in (1, 2, 4))
    products = sums @ sums - squares.sum()  # Over all pairs of rows in one group.
    variance = 2 * (squares @ squares - fourth_powers.sum())
    if variance < 1e-9 * fourth_powers.sum() or not products > 0:
        return 0.0, 0.0
    return products / ((np.bincount(groups) - 1) @ squares), products / np.sqrt(variance)


def _cases_by_score(rows: Predictions) -> np.ndarray | None:
    """A number for each row's case, or None if the rows look independent.

    Copies of a case have all but equal scores. So in the order of the scores, the outcome changes far less often than
    it would between independent rows: a runs test.
    """
    forecasts = judged_forecasts(rows)
    shuffled = np.random.default_rng(0).permutation(len(rows))  # Ties must not keep the order of the file.
    order = shuffled[np.lexsort([forecasts.probability[shuffled], rows.domains[shuffled]])]
    outcome = forecasts.outcome[order].astype(float)
    is_new_domain = np.diff(rows.domains[order]) != 0
    is_change = (np.diff(outcome) != 0) & ~is_new_domain
    observed = is_change.sum()
    expected = sum(map(_expected_changes, np.split(outcome, 1 + np.flatnonzero(is_new_domain))))
    if expected < MIN_ROWS_PER_CASE * observed or expected - observed <= MIN_Z * np.sqrt(2 * expected):
        return None

    # The outcome can change only between cases, which tells how many there are. They part where the score jumps most.
    jumps = abs(np.diff(forecasts.probability[order]))
    is_start = is_change | is_new_domain | (jumps > np.quantile(jumps, 1 - observed / expected))
    cases = np.empty(len(rows), int)
    cases[order] = np.append(0, is_start.cumsum())
    return cases if is_start.sum() >= MIN_GROUPS else None


def _expected_changes(outcome: np.ndarray) -> float:
    """Between independent rows in the order of their scores, however well or badly those are calibrated."""
    rates = (isotonic_regression(outcome, increasing=rising).x for rising in (True, False))
    return min(2 * rate @ (1 - rate) for rate in rates)
