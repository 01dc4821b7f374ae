"""Find the rows that repeat one case, in a table that does not name its patients.

Thirty rows of one patient are not thirty patients. They show in that neighbouring rows, in the file or by score, change
their outcome far less often than independent rows with those scores would.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from ocdlib.metrics.forecasts import by_shape
from ocdlib.reading.predictions import Predictions

FEWEST_REPEATS = 1.5  # Rows a case, on average.
FEWEST_CASES = 10
CLEAR = 4  # Standard deviations.


def find_repeats(rows: Predictions) -> np.ndarray | None:
    """A number for each row's case, or None if the rows look independent."""
    forecasts = by_shape(rows.labels, rows.judged(rows.proba))
    score, outcome, domains = forecasts.probability, forecasts.outcome.astype(float), rows.domains
    by_score = np.lexsort([np.random.default_rng(0).permutation(len(rows)), score, domains])
    by_chance = sum(map(_changes_by_chance, np.split(outcome[by_score], np.bincount(domains).cumsum()[:-1])))

    def changes(order: np.ndarray) -> np.ndarray:
        return (np.diff(outcome[order]) != 0) & (np.diff(domains[order]) == 0)

    # A file that was sorted by its labels, as a whole or within each score, has long runs for no such reason.
    in_file = np.argsort(domains, kind="stable")
    steps = np.diff(score[in_file])[changes(in_file)]
    is_sorted = len(steps) < FEWEST_CASES + 2 * len(rows.domain_names) or np.mean(steps == 0) > 0.25
    order = min([by_score] if is_sorted else [by_score, in_file], key=lambda order: changes(order).sum())
    seen = changes(order).sum()
    if by_chance < FEWEST_REPEATS * seen or by_chance - seen <= CLEAR * np.sqrt(2 * by_chance):
        return None

    # The outcome can change only between cases, which tells how many there are. They part where the score jumps most.
    jumps = abs(np.diff(score[order]))
    starts = changes(order) | (np.diff(domains[order]) != 0) | (jumps > np.quantile(jumps, 1 - seen / by_chance))
    cases = np.empty(len(rows), int)
    cases[order] = np.r_[0, starts.cumsum()]
    return cases if starts.sum() >= FEWEST_CASES else None


def _changes_by_chance(outcome: np.ndarray) -> float:
    """Between independent rows in the order of their scores, however well or badly those are calibrated."""
    shares = (isotonic_regression(outcome, increasing=rising).x for rising in (True, False))
    return min(2 * share @ (1 - share) for share in shares)
