"""The calibrator that an audit recommends."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ocdlib.audit import candidates
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.core.checks import as_column
from ocdlib.reading.cells import plain
from ocdlib.reading.predictions import Predictions
from ocdlib.reading.scores import as_table, read_scores
from ocdlib.reading.tables import read_table


class ScoreCalibrator(SavedEstimator):
    """What `audit` recommends, fitted: one method for the domains that it saw, and one for any other.

    It knows the names of its columns and whether they hold logits, so `apply` needs nothing more. `ocdlib.save` writes
    it, and the file holds none of the rows that it was fitted on.

    Attributes
    ----------
    known_method_, new_method_ : str
        The ids of the two methods. Either may be ``"none"``.
    classes_, columns_, domains_ : list of str
    """

    def predict_proba(self, scores: ArrayLike | pd.DataFrame, domains: ArrayLike | None = None) -> np.ndarray:
        """Calibrated probabilities: (n, K) for K columns of scores, and (n,) for one.

        ``scores`` are of the kind that was audited. A DataFrame is read by the names of its columns, and an array in
        their order. Without ``domains``, the rows count as those of a new domain, unless the audit saw only one.
        """
        table = scores if isinstance(scores, pd.DataFrame) else as_table(scores, self.columns_)
        table = read_table(table, [], self.columns_)
        names = [None] * len(table) if domains is None else as_column(domains, "domains", len(table))
        return self.calibrated(table[self.columns_], self.domain_numbers(pd.Series(names)))

    def domain_numbers(self, names: pd.Series) -> np.ndarray:
        """Each row's position in ``domains_``, or -1 in a new domain."""
        if self.domain_column_ is None:
            return np.zeros(len(names), int)
        codes, spellings = pd.factorize(names)
        positions = pd.Index(map(plain, self.domains_)).get_indexer([plain(name) for name in spellings])
        return np.append(positions, -1)[codes]  # A missing name has the code -1.

    def calibrated(self, scores: pd.DataFrame, domains: np.ndarray) -> np.ndarray:
        """`predict_proba`, for a table that is read and domains that are numbered."""
        outputs, proba = read_scores(scores, self.kind_, domains, self.floor_)
        for rows, method in ((domains >= 0, self.known_method_), (domains < 0, self.new_method_)):
            if rows.any():
                proba[rows] = candidates.predict(method, self.fits_[method], outputs[rows], proba[rows])
        return proba[:, 1] if len(self.columns_) == 1 else proba

    @property
    def needs_domains(self) -> bool:
        return self.domain_column_ is not None and self.known_method_ != self.new_method_

    def fit(self, rows: Predictions, known_method: str, new_method: str) -> Self:
        self.kind_, self.columns_, self.classes_ = rows.kind, rows.columns, rows.classes
        self.floor_ = rows.outputs.floor
        self.domain_column_ = rows.domain_column if len(rows.domain_names) > 1 else None
        self.domains_ = rows.domain_names
        self.known_method_, self.new_method_ = known_method, new_method
        self.fits_: dict[str, Any] = {method: candidates.fit(method, rows) for method in {known_method, new_method}}
        return self
