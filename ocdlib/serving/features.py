"""From whatever a scikit-learn classifier reads to a dense matrix of bounded width, in which distances make sense."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, gen_batches, murmurhash3_32
from sklearn.utils.validation import _num_samples

from ocdlib.calibrators._classifiers.neighbours import Columns

MAX_WIDTH = 512
BATCH_VALUES = 2**22  # Of a dense table, so many are converted at once.


class Features(Columns):
    """Standardised `Columns`, or sparse ones as they are. Over `MAX_WIDTH` of them are reduced by a `count_sketch`.

    The sketch learns nothing from the validation rows. Principal components would fit those better than any later
    rows, which would all look like a new domain.
    """

    def fit(self, X: Any) -> Self:
        self.is_sparse_ = sparse.issparse(X)
        if not self.is_sparse_:
            n_rows = _num_samples(X)
            n_read = min(n_rows, max(100, BATCH_VALUES // _width(X)))
            self._fit_columns(_safe_indexing(X, np.random.default_rng(0).permutation(n_rows)[:n_read]))
        return self

    def transform(self, X: Any) -> np.ndarray:
        if self.is_sparse_:
            rows = sparse.csr_array(X, dtype=np.float32)
            rows.data = np.nan_to_num(rows.data, posinf=0, neginf=0)
            return count_sketch(rows)
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        batches = gen_batches(_num_samples(X), max(1, BATCH_VALUES // len(self.mean_)))
        return np.concatenate([count_sketch(self._transform(_safe_indexing(X, batch))) for batch in batches])


def count_sketch(rows: Any) -> np.ndarray:
    """The rows in float32. If they are too wide, each column is added to one of `MAX_WIDTH`, with a random sign.

    That keeps squared distances in expectation. A hash picks the column and the sign, so nothing has to be stored.
    """
    if rows.shape[1] <= MAX_WIDTH:
        return (rows.toarray() if sparse.issparse(rows) else rows).astype(np.float32, copy=False)
    if sparse.issparse(rows):
        columns, signs = _hashed(rows.indices)
        return sparse.csr_array((signs * rows.data, columns, rows.indptr), (rows.shape[0], MAX_WIDTH)).toarray()
    columns, signs = _hashed(places := np.arange(rows.shape[1]))
    return (rows @ sparse.csr_array((signs, (places, columns)), (len(places), MAX_WIDTH))).astype(np.float32)


def _hashed(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hashes = murmurhash3_32(columns.astype(np.int32))
    return hashes % MAX_WIDTH, np.where(hashes < 0, np.float32(-1), np.float32(1))


def _width(X: Any) -> int:
    return max(1, int(np.prod(np.shape(X)[1:])))
