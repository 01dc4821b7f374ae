"""Nearest neighbours among a classifier's features: distances to a reference set, and groups of near-duplicate rows."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import _safe_indexing, gen_batches
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from ocdlib.calibrators._classifiers.wrapped import features_of
from ocdlib.calibrators.saving import SavedEstimator

N_NEIGHBOURS = 3
MAX_CATEGORIES = 30  # Of a column. The rarer ones are not told apart.
MAX_DEVIATIONS = 1e6  # So that an infinite value is very far, but its square is finite.
DISTANCE_OFFSET = 1e-3  # Of a row's mean squared norm. It is added to distances, so that a copy has a logarithm.
BATCH_DISTANCES = 2**18  # So many fit in a processor's cache.

MAX_DUPLICATES = 64  # Of one row.
MIN_GAP = 1.4  # The ratio of distances that parts a row's near-duplicates from all other rows.
N_PROBES = 400  # So many rows are tested for near-duplicates,
MAX_PROBED_ROWS = 100_000  # among at most so many others.
MIN_Z_SCORE = 3
MIN_LEAKAGE = 0.1  # Near-duplicates must remove this share of the labels' Gini impurity.
GRID_VALUES = 30
GRID_COLUMNS = 50
MAX_EXACT_ROWS = 10_000  # The exact search for every row's near-duplicates takes quadratic time.
N_TREES = 4
LEAF_SIZE = 1500


class Columns(SavedEstimator):
    """How the columns of a table become standardised numbers.

    A column that does not hold numbers becomes one column for each category, and a missing number becomes the
    column's mean. Named columns go by name. A sparse matrix is taken as it is, because scaling it would give
    rare words the most weight.
    """

    is_sparse_: bool

    def _fit_columns(self, X: Any) -> np.ndarray:
        """Learn the columns of a dense table, and return its numbers."""
        table = _as_table(X)
        is_named = hasattr(X, "columns") and table.columns.is_unique and table.columns.inferred_type == "string"
        self.columns_ = list(table.columns) if is_named else None
        self.categories_ = [
            None if pd.api.types.is_numeric_dtype(kind) else _categories(table.iloc[:, column])
            for column, kind in enumerate(table.dtypes)
        ]
        numbers: Any = self._numbers(table)
        known = numbers if np.isfinite(numbers).all() else np.ma.masked_invalid(numbers)
        self.mean_ = np.ma.filled(known.mean(axis=0), 0)
        spread = np.ma.filled(known.std(axis=0), 0)
        self.spread_ = np.where(spread > 1e-12 * abs(self.mean_), spread, np.inf)  # A constant column is ignored.
        return numbers

    def _transform(self, X: Any) -> Any:
        if self.is_sparse_:
            return sparse.csr_array(X, dtype=float)
        table = _as_table(X)
        return self._standardised(
            self._numbers(table[self.columns_] if self.columns_ and hasattr(X, "columns") else table)
        )

    def _standardised(self, numbers: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            deviations = np.subtract(numbers, self.mean_, order="C")  # Whole rows are gathered from it.
            deviations /= self.spread_
        deviations[np.isnan(deviations)] = 0
        return deviations.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS, out=deviations)

    def _numbers(self, table: pd.DataFrame) -> np.ndarray:
        is_numeric = [categories is None for categories in self.categories_]
        numbers = table.loc[:, is_numeric].to_numpy(float, na_value=np.nan)
        indicators = [
            _names(table.iloc[:, column])[:, None] == categories
            for column, categories in enumerate(self.categories_)
            if categories is not None
        ]
        return np.hstack([numbers, *indicators]) if indicators else numbers


class Neighbours(Columns):
    """A labelled reference set, with standardised columns."""

    def fit(self, X: Any, labels: np.ndarray) -> Self:
        self.labels_ = labels
        self.is_sparse_ = sparse.issparse(X)
        if self.is_sparse_:
            rows = sparse.csr_array(X, dtype=float)
            self.rows_: Any = [rows.data, rows.indices, rows.indptr, rows.shape[1]]
        else:
            self.rows_ = self._standardised(self._fit_columns(X)).astype(np.float32)
        return self

    def distances(self, X: Any, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean squared distance to its nearest rows of the predicted class, and to those of any other."""
        queries = self._transform(X)
        reference = self.points()
        own, other = np.empty((2, len(predicted)))
        for label in np.unique(predicted):
            rows = np.flatnonzero(predicted == label)
            own[rows] = _knn_distance(queries[rows], reference, self.labels_ == label)
            other[rows] = _knn_distance(queries[rows], reference, self.labels_ != label)
        offset = DISTANCE_OFFSET * (row_norms(reference, squared=True).mean() or 1)
        return own + offset, other + offset

    def points(self) -> Any:
        """The reference rows, as distances are measured on them."""
        if not self.is_sparse_:
            return np.asarray(self.rows_, float)
        *parts, n_columns = self.rows_
        return sparse.csr_array(tuple(parts), shape=(len(self.labels_), n_columns))


def _as_table(X: Any) -> pd.DataFrame:
    if hasattr(X, "columns") and not isinstance(X, pd.DataFrame):  # Such as a polars frame.
        X = pd.DataFrame({name: np.asarray(X[name]) for name in X.columns})
    if not isinstance(X, pd.DataFrame):
        array = X.toarray() if sparse.issparse(X) else np.asarray(X)
        X = pd.DataFrame(array.reshape(len(array), -1), copy=False)
    return X.infer_objects()


def _categories(column: pd.Series) -> np.ndarray:
    """A column's commonest values."""
    return pd.Series(_names(column)).value_counts().index[:MAX_CATEGORIES].to_numpy(str)


def _names(column: pd.Series) -> np.ndarray:
    """As text, in which 1 and 1.0 are alike, and so are all ways to be missing."""
    codes, values = pd.factorize(column)
    names = [str(value).removesuffix(".0") for value in values]
    return np.array([*names, ""], object)[codes]  # The code of a missing value is -1.


def _knn_distance(queries: Any, reference: Any, is_candidate: np.ndarray) -> np.ndarray:
    """Each query's mean squared distance to its nearest candidates. The farthest row stands in for any that lack."""
    n_neighbours = min(N_NEIGHBOURS, len(is_candidate))
    n_found = min(n_neighbours, is_candidate.sum())
    total = _summed_distances(queries, reference[is_candidate], n_found)
    if n_found < n_neighbours:
        total += (n_neighbours - n_found) * _summed_distances(queries, reference, 1, farthest=True)
    return total / n_neighbours


def _summed_distances(queries: Any, points: Any, k: int, farthest: bool = False) -> np.ndarray:
    """The sum of each query's squared distances to its ``k`` nearest ``points``.

    They are found in float32, which is twice as quick. Its last digits depend on the batch, so they are then measured
    in float64.
    """
    sign = -1 if farthest else 1
    coefficients = -2 * sign * points.T.astype(np.float32)
    norms = sign * row_norms(points, squared=True).astype(np.float32)
    nearest = np.empty((k, queries.shape[0]), int)
    for batch in gen_batches(queries.shape[0], max(64, BATCH_DISTANCES // max(1, len(norms)))):
        # Squared distances, less the query's own squared norm, which is the same for all points.
        keys = safe_sparse_dot(queries[batch].astype(np.float32), coefficients, dense_output=True)
        keys += norms
        for rank in range(k):  # For so few, this is quicker than a partition.
            nearest[rank, batch] = keys.argmin(axis=1)
            keys[np.arange(len(keys)), nearest[rank, batch]] = np.inf
    total = np.zeros(queries.shape[0])
    for rows in nearest:
        total += row_norms(queries - points[rows], squared=True)
    return total


def infer_groups(model: Any, X: Any, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A group's number for each row of ``X``, where no one has named the groups. Only the shuffled ``rows`` are read.

    A row's near-duplicates are its nearest rows, if a wide gap parts them from all others, as with the rows of one
    person. They also arise by chance, so they form groups only if they leak labels. Else each row is its own group.
    """

    def points(rows: np.ndarray) -> Any:
        return Neighbours().fit(features_of(model, _safe_indexing(X, rows)), labels[rows]).points()

    groups = np.arange(len(labels))
    probed = rows[:MAX_PROBED_ROWS]
    if duplicates_leak_labels(points(probed), labels[probed]):
        groups[rows] = len(groups) + duplicate_groups(points(rows))
    return np.unique(groups, return_inverse=True)[1]


def duplicates_leak_labels(points: Any, labels: np.ndarray) -> bool:
    """McNemar's test of whether a near-duplicate shares a row's label more often than the first row past the gap."""
    if len(labels) < 3 or _is_grid(points):
        return False
    nearest, n_duplicates = _near_duplicates(points, N_PROBES)
    rows = np.flatnonzero(n_duplicates)
    duplicate_differs = labels[nearest[rows, 0]] != labels[rows]
    next_differs = labels[nearest[rows, n_duplicates[rows]]] != labels[rows]
    standard_error = np.sqrt((duplicate_differs != next_differs).sum())
    impurity = 1 - np.sum((np.bincount(labels) / len(labels)) ** 2)
    leakage = next_differs.sum() - duplicate_differs.sum()
    return bool(leakage > max(MIN_Z_SCORE * standard_error, MIN_LEAKAGE * len(nearest) * impurity))


def duplicate_groups(points: Any) -> np.ndarray:
    """The connected components of the graph that links the rows which are near-duplicates of each other."""
    n_rows = points.shape[0]
    edges = []
    for block in [np.arange(n_rows)] if n_rows <= MAX_EXACT_ROWS else _leaves(points):
        nearest, n_duplicates = _near_duplicates(points[block], len(block))
        rows, ranks = np.nonzero(np.arange(nearest.shape[1]) < n_duplicates[:, None])
        graph = sparse.csr_array((np.ones(len(rows)), (rows, nearest[rows, ranks])), shape=(len(block), len(block)))
        edges.append(block[np.stack(graph.multiply(graph.T).nonzero())])
    starts, ends = np.hstack(edges)
    graph = sparse.csr_array((np.ones(len(starts)), (starts, ends)), shape=(n_rows, n_rows))
    return connected_components(graph, directed=False)[1]


def _leaves(points: Any) -> Iterator[np.ndarray]:
    """The rows in each leaf of some random projection trees. Near rows most likely share a leaf in one of them."""
    rng = np.random.default_rng(0)
    for _ in range(N_TREES):
        nodes = [np.arange(points.shape[0])]
        while len(nodes[0]) > LEAF_SIZE:
            projection = points @ rng.normal(size=points.shape[1])
            nodes = [half for node in nodes for half in np.array_split(node[projection[node].argsort()], 2)]
        yield from nodes


def _near_duplicates(points: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of the first rows, the other rows from the nearest on, and how many of those are its near-duplicates."""
    search = NearestNeighbors(n_neighbors=min(MAX_DUPLICATES + 2, max(3, points.shape[0] // 10)), algorithm="brute")
    distances, nearest = search.fit(points).kneighbors(points[:n_rows])
    is_other = nearest != np.arange(len(nearest))[:, None]
    is_other[is_other.all(axis=1), -1] = False  # Among many copies, a row may not find itself.
    distances, nearest = (each[is_other].reshape(len(each), -1) for each in (distances, nearest))
    distances = distances + 0.1 * distances[:, -1:] + 1e-12  # So that gaps among the duplicates themselves are small.
    gaps = distances[:, 1:] / distances[:, :-1]
    return nearest, np.where(gaps.max(axis=1) > MIN_GAP, gaps.argmax(axis=1) + 1, 0)


def _is_grid(points: Any) -> bool:
    """Whether there are few columns, with few values each. Unrelated rows are then equal, and new ones will be."""
    if points.shape[1] >= GRID_COLUMNS:
        return False
    columns = (points.toarray() if sparse.issparse(points) else points).T
    return all(len(np.unique(column)) <= GRID_VALUES for column in columns)
