"""Find the rows that nearly repeat each other, as the rows of one person do, where no one has named the groups.

A row's *twins* are its nearest rows, if a wide gap parts them from all others. Twins also arise by chance. They count
only if they share their labels clearly more often than the first rows beyond the gap do.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import _safe_indexing

from ocdlib.calibrators._classifiers.neighbours import Neighbours
from ocdlib.calibrators._classifiers.wrapped import features_of, opened

MOST_TWINS = 64
GAP = 1.4  # A ratio of distances.
N_PROBES, CLEAR = 400, 3  # So many rows are looked at, and must show it by so many standard errors.
LEAST_LEAK = 0.1  # Twins must remove this share of the doubt about a label.
FEW_VALUES, FEW_COLUMNS = 30, 50
PROBED_ROWS, MOST_LINKED_ROWS = 10_000, 100_000  # Linking the rows that repeat takes quadratic time.


def find_groups(model: Any, X: Any, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A group's number for each row of ``X``, as a fitted model sees it. Only the shuffled ``rows`` are searched."""

    def points(rows: np.ndarray) -> Any:
        return Neighbours().fit(features_of(*opened(model, _safe_indexing(X, rows))), labels[rows]).points()

    groups, probed = np.arange(len(labels)), rows[:PROBED_ROWS]
    if pair := first_repeat(points(probed), labels[probed]):
        if len(rows) > MOST_LINKED_ROWS:
            raise ValueError(
                f"Many rows nearly repeat, such as rows {probed[pair[0]]} and {probed[pair[1]]}. Say which belong "
                "together, as those of one person do: fit(X, y, groups=...)."
            )
        groups[rows] = len(groups) + repeat_groups(points(rows))
    return np.unique(groups, return_inverse=True)[1]


def first_repeat(points: Any, labels: np.ndarray) -> tuple[int, int] | None:
    """A row and its twin, if the rows repeat in a way that gives their labels away. They come in random order."""
    if len(labels) < 3 or _is_grid(points):
        return None
    nearest, n_twins = _twins(points, N_PROBES)
    rows = np.flatnonzero(n_twins)
    twin_differs, next_differs = (labels[nearest[rows, place]] != labels[rows] for place in (0, n_twins[rows]))
    noise = CLEAR * np.sqrt((twin_differs != next_differs).sum())
    strangers_differ = len(nearest) * (1 - np.sum((np.bincount(labels) / len(labels)) ** 2))
    if next_differs.sum() - twin_differs.sum() <= max(noise, LEAST_LEAK * strangers_differ):
        return None
    return int(rows[0]), int(nearest[rows[0], 0])


def repeat_groups(points: Any) -> np.ndarray:
    """A number for each row, which it shares with the rows that are its twins and have it as theirs."""
    nearest, n_twins = _twins(points, n_rows := points.shape[0])
    rows, places = np.nonzero(np.arange(nearest.shape[1]) < n_twins[:, None])
    links = sparse.csr_array((np.ones(len(rows)), (rows, nearest[rows, places])), shape=(n_rows, n_rows))
    return connected_components(links.multiply(links.T), directed=False)[1]


def _twins(points: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of the first rows, the other rows from the nearest on, and how many of those are its twins."""
    search = NearestNeighbors(n_neighbors=min(MOST_TWINS + 2, max(3, points.shape[0] // 10)), algorithm="brute")
    distances, nearest = search.fit(points).kneighbors(points[:n_rows])
    is_other = nearest != np.arange(len(nearest))[:, None]
    is_other[is_other.all(axis=1), -1] = False  # Among many copies, a row may not find itself.
    distances, nearest = (each[is_other].reshape(len(each), -1) for each in (distances, nearest))
    distances = distances + 0.1 * distances[:, -1:] + 1e-12  # So that gaps among the twins themselves are small.
    gaps = distances[:, 1:] / distances[:, :-1]
    return nearest, np.where(gaps.max(axis=1) > GAP, gaps.argmax(axis=1) + 1, 0)


def _is_grid(points: Any) -> bool:
    """Whether there are few columns, with few values each. Strangers then have equal rows, and so will new ones."""
    if points.shape[1] >= FEW_COLUMNS:
        return False
    columns = (points.toarray() if sparse.issparse(points) else points).T
    return all(len(np.unique(column)) <= FEW_VALUES for column in columns)
