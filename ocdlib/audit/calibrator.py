"""The calibrator that an audit recommends."""

import warnings
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ocdlib.audit import candidates, trials
from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.logistic import LogisticUpdate
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.calibrators.temperature import TemperatureScaling
from ocdlib.core.checks import as_column
from ocdlib.core.outputs import Outputs
from ocdlib.methods import Method
from ocdlib.reading.cells import normalize_name, refuse
from ocdlib.reading.predictions import Predictions, as_frame, as_table, read_scores
from ocdlib.reading.tables import Source, column_names, read_table
from ocdlib.stats import Estimate

NEW = -1  # The number of a domain that the audit never saw.


class ScoreCalibrator(SavedEstimator):
    """What `audit` recommends, fitted: one method for the domains that it saw, and one for any other.

    It knows the names of its columns and whether they hold logits, so `apply` needs nothing more. `ocdlib.save` writes
    it, and the file holds none of the rows that it was fitted on.

    Attributes
    ----------
    known_method_, new_method_ : str
        The ids of the two methods. Either may be ``"none"``.
    classes_, columns_, domains_ : list of str
    accuracy_ : Estimate
        After `settle`, the estimated accuracy in the new domain, with a 90% interval.
    """

    auto_: AutoCalibrator | None = None
    is_settled_ = False

    def predict_proba(self, scores: ArrayLike | pd.DataFrame, domains: ArrayLike | None = None) -> np.ndarray:
        """Calibrated probabilities: (n, K) for K columns of scores, and (n,) for one. A row with no scores gets NaN.

        ``scores`` are of the kind that was audited. A data frame is read by the names of its columns, and an array in
        their order. Without ``domains``, the rows count as those of a new domain. But if the audit saw only one, they
        count as its own, unless the frame's column of domains says otherwise.
        """
        table = self._table(scores)
        if domains is not None:
            numbers = self.domain_numbers(pd.Series(as_column(domains, "domains", len(table))))
        elif len(self.domains_) > 1 or self.is_settled_:
            numbers = np.full(len(table), NEW)
        elif self.domain_column_ is not None and has_column(table, self.domain_column_, self.columns_):
            numbers = self.domain_numbers(
                read_table(table, [self.domain_column_], allow_missing=True)[self.domain_column_]
            )
        else:
            numbers = np.zeros(len(table), int)
        return self.calibrated(read_table(table, [], self.columns_, allow_missing=True)[self.columns_], numbers)

    def settle(self, scores: ArrayLike | pd.DataFrame) -> Self:
        """Adapt to the unlabelled rows of one new domain, as `ocdlib.AutoCalibrator` does.

        From then on it takes every row that is of no audited domain for one of that domain.
        """
        if self.kind_ == "confidence":
            raise ValueError("To settle, the audit needs the scores of the classes. It had only a confidence.")
        if self.auto_ is None:
            raise ValueError("This calibrator was saved before it could settle. Run the audit again.")
        rows = read_table(self._table(scores), [], self.columns_, allow_missing=True)[self.columns_]
        rows = rows[scored_rows(rows)]
        self.auto_.settle(self._in_a_new_domain(*read_scores(rows, self.kind_, np.full(len(rows), NEW), self.floor_)))
        self.is_settled_ = True
        return self

    @property
    def accuracy_(self) -> Estimate:
        return (self.auto_ or AutoCalibrator()).accuracy_

    def formulas(self) -> dict[str | None, str]:
        """A logistic update as text to type into another system: for each domain, and under None for a new one.

        It is in terms of the column that was audited. A method that has no such formula has no entry.
        """
        lines = {}
        for number, name in [*enumerate(self.domains_), (NEW, None)]:
            method = self.new_method_ if number == NEW else self.known_method_
            if len(self.classes_) > 2 or method == "none" or (number == NEW and self.is_settled_):
                continue
            if type(fitted := self.fits_[method]) is LogisticUpdate:
                lines[name] = fitted.lines_of(np.array([number]))[0, 0]
            elif type(fitted) is TemperatureScaling:
                lines[name] = 0.0, 1 / fitted.temperature_
        first, last = self.columns_[0], self.columns_[-1]
        if self.kind_ == "logits":
            log_odds = last if first == last else f"({last} - {first})"
        else:
            log_odds = f"ln({last} / (1 - {last}))" if first == last else f"ln({last} / {first})"
        return {
            name: f"1 / (1 + exp(-({intercept:z.4f} {'+-'[int(slope < 0)]} {abs(slope):#.5g} * {log_odds})))"
            for name, (intercept, slope) in lines.items()
        }

    def domain_numbers(self, names: pd.Series) -> np.ndarray:
        """Each row's position in ``domains_``, or `NEW`."""
        if self.domain_column_ is None:
            return np.zeros(len(names), int)
        codes, spellings = pd.factorize(names)
        positions = pd.Index(map(normalize_name, self.domains_)).get_indexer(
            [normalize_name(name) for name in spellings]
        )
        return np.append(positions, NEW)[codes]  # A missing name has the code -1.

    def calibrated(self, scores: pd.DataFrame, domains: np.ndarray) -> np.ndarray:
        """`predict_proba`, for a table that is read and domains that are numbered."""
        result = np.full((len(scores), len(self.classes_)), np.nan)
        if (scored := scored_rows(scores)).any():
            outputs, proba = read_scores(scores[scored], self.kind_, domains[scored], self.floor_)
            is_new = domains[scored] == NEW
            for rows, method in ((~is_new, self.known_method_), (is_new, self.new_method_)):
                if rows.any():
                    proba[rows] = candidates.predict(method, self.fits_[method], outputs[rows], proba[rows])
            if self.auto_ and self.is_settled_ and is_new.any():
                proba[is_new] = self.auto_.predict_proba(Outputs.from_probabilities(proba[is_new]))
            result[scored] = proba
        return result[:, 1] if len(self.columns_) == 1 else result

    @property
    def needs_domains(self) -> bool:
        return self.domain_column_ is not None and (self.known_method_ != self.new_method_ or self.is_settled_)

    def fit(self, rows: Predictions, methods: dict[str, Method], known_method: str, new_method: str) -> Self:
        self.kind_, self.columns_, self.classes_ = rows.kind, rows.columns, rows.classes
        self.floor_, self.domain_column_, self.domains_ = rows.outputs.floor, rows.domain_column, rows.domain_names
        self.known_method_, self.new_method_ = known_method, new_method
        self.fits_: dict[str, Any] = {}
        for name in dict.fromkeys([known_method, new_method]):
            is_quick = rows.is_binary and isinstance(methods[name].calibrator, LogisticUpdate | TemperatureScaling)
            self.fits_[name] = candidates.fit(methods[name], rows if is_quick else trials.sample(rows))
        if rows.kind != "confidence":
            some = trials.sample(rows)
            outputs = self._in_a_new_domain(some.outputs, some.proba)
            outputs.domains = some.domains
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                self.auto_, self.is_settled_ = AutoCalibrator().fit(outputs, some.labels), False
        return self

    def _table(self, scores: ArrayLike | pd.DataFrame) -> pd.DataFrame:
        table = as_frame(scores)
        return table if isinstance(table, pd.DataFrame) else as_table(scores, self.columns_)

    def _in_a_new_domain(self, outputs: Outputs, proba: np.ndarray) -> Outputs:
        """What the method for new domains makes of some rows, whichever domain they are of."""
        outputs = copy(outputs)
        outputs.domains = np.full(len(outputs), NEW)
        return Outputs.from_probabilities(
            candidates.predict(self.new_method_, self.fits_[self.new_method_], outputs, proba)
        )


def has_column(table: Source, name: str, scores: list[str]) -> bool:
    return normalize_name(name) in map(normalize_name, column_names(table, scores))


def scored_rows(scores: pd.DataFrame) -> np.ndarray:
    """Which rows have scores. One that has only some is refused."""
    scored = scores.notna().any(axis=1).to_numpy()
    for _, column in scores.items():
        refuse(column, scored & column.isna(), "is empty, though its row has other scores")
    return scored
