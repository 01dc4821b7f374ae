"""How far a row lies from the training rows of its predicted class, and from those of the other classes."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import gen_batches
from sklearn.utils.extmath import safe_sparse_dot

from ocdlib.calibrators.saving import SavedEstimator

N_NEIGHBOURS = 3
MAX_CATEGORIES = 30  # Of a column. The rarer ones are not told apart.
MAX_DEVIATIONS = 1e6  # So that an infinite value is very far, but its square is finite.
NEARLY_ZERO = 1e-3  # Of the mean squared length of a row. It is added to distances, so that a copy has a logarithm.
BATCH = 256


class Neighbours(SavedEstimator):
    """A labelled reference set, in which every column has the same spread.

    A column that does not hold numbers becomes one column for each category, and a missing number becomes the
    column's mean. Named columns go by name. A sparse matrix is taken as it is, because scaling it would give
    rare words the most weight.
    """

    def fit(self, X: Any, labels: np.ndarray) -> Self:
        self.labels_, self.is_sparse_ = labels, sparse.issparse(X)
        if self.is_sparse_:
            rows = sparse.csr_array(X, dtype=float)
            self.rows_: Any = [rows.data, rows.indices, rows.indptr, rows.shape[1]]
        else:
            table = _as_table(X)
            is_named = hasattr(X, "columns") and table.columns.is_unique and table.columns.inferred_type == "string"
            self.columns_ = list(table.columns) if is_named else None
            self.categories_ = [
                None if pd.api.types.is_numeric_dtype(kind) else _categories(table.iloc[:, column])
                for column, kind in enumerate(table.dtypes)
            ]
            numbers: Any = self._numbers(table)
            known = numbers if np.isfinite(numbers).all() else np.ma.masked_invalid(numbers)
            self.mean_, spread = np.ma.filled(known.mean(axis=0), 0), np.ma.filled(known.std(axis=0), 0)
            self.spread_ = np.where(spread > 1e-12 * abs(self.mean_), spread, np.inf)  # A constant column is ignored.
            self.rows_ = self._scaled(numbers).astype(np.float32)
        return self

    def distances(self, X: Any, predicted: np.ndarray, precision: type = float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's mean squared distance to its nearest rows of the predicted class, and to those of any other.

        A ``precision`` of float32 is quicker, but its last digits depend on the batch.
        """
        rows, reference = self._place(X), self.points()
        own, other = np.empty((2, len(predicted)))
        lengths = (reference * reference).sum(axis=1)
        in_order, doubled = np.argsort(predicted), -2 * reference.T.astype(precision)
        for batch in (in_order[part] for part in gen_batches(len(predicted), BATCH)):
            # Squared distances, less the row's own squared length, which is the same for all of the reference.
            squared = safe_sparse_dot(rows[batch].astype(precision), doubled, dense_output=True)
            squared += lengths.astype(precision)
            for label in np.unique(predicted[batch]):
                start, stop = np.searchsorted(predicted[batch], [label, label + 1])
                own[batch[start:stop]], other[batch[start:stop]] = _nearest(squared[start:stop], self.labels_ == label)
        own, other = np.maximum(np.stack([own, other]) + (rows * rows).sum(axis=1), 0)
        least = NEARLY_ZERO * (lengths.mean() or 1)
        return own + least, other + least

    def points(self) -> Any:
        """The reference rows, as distances are measured on them."""
        if not self.is_sparse_:
            return np.asarray(self.rows_, float)
        *parts, n_columns = self.rows_
        return sparse.csr_array(tuple(parts), shape=(len(self.labels_), n_columns))

    def _place(self, X: Any) -> Any:
        if self.is_sparse_:
            return sparse.csr_array(X, dtype=float)
        table = _as_table(X)
        return self._scaled(self._numbers(table[self.columns_] if self.columns_ and hasattr(X, "columns") else table))

    def _scaled(self, numbers: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            deviations = (numbers - self.mean_) / self.spread_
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
        return np.hstack([numbers, *indicators])


def _as_table(X: Any) -> pd.DataFrame:
    if hasattr(X, "columns") and not isinstance(X, pd.DataFrame):  # Such as a polars frame.
        X = pd.DataFrame({name: np.asarray(X[name]) for name in X.columns})
    if not isinstance(X, pd.DataFrame):
        array = X.toarray() if sparse.issparse(X) else np.asarray(X)
        X = pd.DataFrame(array.reshape(len(array), -1))
    return X.infer_objects()


def _categories(column: pd.Series) -> np.ndarray:
    """A column's commonest values."""
    return pd.Series(_names(column)).value_counts().index[:MAX_CATEGORIES].to_numpy(str)


def _names(column: pd.Series) -> np.ndarray:
    """As text, in which 1 and 1.0 are alike, and so are all ways to be missing."""
    codes, values = pd.factorize(column)
    names = [str(value).removesuffix(".0") for value in values]
    return np.array([*names, ""], object)[codes]  # The code of a missing value is -1.


def _nearest(squared: np.ndarray, is_own: np.ndarray) -> list[np.ndarray]:
    """Each row's mean of its smallest values in the columns ``is_own``, and in the others. ``squared`` is spoiled.

    Where there are too few such columns, the row's largest value stands in.
    """
    rows, furthest, own = np.arange(len(squared)), squared.max(axis=1), squared.compress(is_own, axis=1)
    squared += np.where(is_own, np.inf, 0).astype(squared.dtype)
    means = []
    for values in (own if is_own.any() else furthest[:, None].copy(), squared):
        smallest = []
        for _ in range(min(N_NEIGHBOURS, len(is_own))):  # For so few, this is quicker than a partition.
            columns = values.argmin(axis=1)
            smallest.append(np.minimum(values[rows, columns], furthest))
            values[rows, columns] = np.inf
        means.append(np.mean(smallest, axis=0))
    return means
