"""The calibrator that an audit recommends."""

import re
import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from ocdlib.audit import trials
from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.logistic import LogisticUpdate
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.calibrators.temperature import TemperatureScaling
from ocdlib.core.checks import as_column
from ocdlib.core.outputs import Outputs
from ocdlib.evaluation import fitting
from ocdlib.methods import METHODS, Method
from ocdlib.reading.cells import normalize_name, refuse
from ocdlib.reading.predictions import Predictions, as_frame, as_table, read_scores
from ocdlib.reading.tables import read_table
from ocdlib.stats import Estimate

NEW = -1  # The number of a domain that the audit never saw.


class ScoreCalibrator(SavedEstimator):
    """What `audit` recommends, fitted: one method for the domains that it saw, and one for any other.

    It knows the names of its columns and whether they hold logits, so `apply` needs nothing more. `ocdlib.save` writes
    it, and the file holds none of the rows that it was fitted on. After `settle` it holds the scores of up to 1,000
    new rows.

    Attributes
    ----------
    known_method_, new_method_ : str
        The ids of the two methods. Either may be ``"none"``.
    domains_ : list of str
        The audited domains.
    unchanged_domains_ : list of str
        Those of them that do not get ``known_method_``, since their own rows do not support it.
    classes_ : list of str
    columns_ : list of str
        The names of the columns of scores.
    accuracy_ : Estimate
        After `settle`, the estimated accuracy in the new domain, with a 90% interval.
    """

    auto_: AutoCalibrator | None = None
    is_settled_ = False
    unchanged_domains_: Sequence[str] = ()
    percent_columns_: Sequence[str] = ()

    def predict_proba(self, scores: ArrayLike | pd.DataFrame, domains: ArrayLike | None = None) -> np.ndarray:
        """Calibrate some rows.

        Parameters
        ----------
        scores : DataFrame, or array-like of shape (n_samples,) or (n_samples, n_classes)
            Of the kind that was audited. A data frame is read by the names of its columns, and an array in their order.
        domains : array-like of shape (n_samples,), default=None
            The name of each row's domain. By default it is read from the data frame's column of domains. With no such
            column, the rows count as those of a new domain or, if the audit saw only one, of that one.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes), or (n_samples,) for one column of scores
            A row with no scores gets NaN.
        """
        table = self._table(scores)
        column = self.domain_column_
        if domains is not None:
            numbers = self.domain_numbers(pd.Series(as_column(domains, "domains", len(table))))
        elif column and self.needs_domains and normalize_name(column) in map(normalize_name, table.columns):
            numbers = self.domain_numbers(read_table(table, [column], allow_missing=True)[column])
        else:
            numbers = np.full(len(table), NEW if len(self.domains_) > 1 or self.is_settled_ else 0)
        return self.calibrated(read_table(table, [], self.columns_, allow_missing=True)[self.columns_], numbers)

    def settle(self, scores: ArrayLike | pd.DataFrame) -> Self:
        """Adapt to the unlabelled rows of one new domain, as `ocdlib.AutoCalibrator` does.

        From then on it takes every row that is of no audited domain for one of that domain.

        Parameters
        ----------
        scores : DataFrame, or array-like of shape (n_samples,) or (n_samples, n_classes)
            As in `predict_proba`.

        Returns
        -------
        self : ScoreCalibrator
        """
        if self.kind_ == "confidence":
            raise ValueError("To settle, the audit needs the scores of the classes. It had only a confidence.")
        if self.auto_ is None:
            raise ValueError("This calibrator was saved before it could settle. Run the audit again.")
        rows = read_table(self._table(scores), [], self.columns_, allow_missing=True)[self.columns_]
        outputs, proba = read_scores(rows[scored_rows(rows)], self.kind_, None, self.floor_)
        fitting.settle(METHODS["auto_unlabelled"], self.auto_, self._as_new_domain(outputs, proba))
        self.is_settled_ = True
        return self

    @property
    def accuracy_(self) -> Estimate:
        return (self.auto_ or AutoCalibrator()).accuracy_

    def formulas(self) -> dict[str | None, str]:
        """An intercept, a temperature or a logistic update of two classes, as text to type into another system.

        Returns
        -------
        formulas : dict
            The new probability in terms of the audited columns: by domain, and under None for a new one. A domain
            that is left as it is, or whose method has no such formula, has no entry.
        """
        names = [*self.domains_, None]
        numbers = np.append(np.arange(len(self.domains_)), NEW)
        formulas = {}
        for name, number, method in zip(names, numbers, self._method_ids(), strict=True):
            if len(self.classes_) > 2 or method == "none" or (number == NEW and self.is_settled_):
                continue
            if type(fitted := self.fits_[method]) is LogisticUpdate:
                intercept, slope = fitted.lines_of(np.array([number]))[0, 0]
            elif type(fitted) is TemperatureScaling:
                intercept = 0.0
                slope = 1 / fitted.temperature_
            else:
                continue
            sign = "-" if slope < 0 else "+"
            formulas[name] = f"1 / (1 + exp(-({intercept:z.4f} {sign} {abs(slope):#.5g} * {self._log_odds_text()})))"
        return formulas

    def fit(self, rows: Predictions, methods: dict[str, Method], known_method: str, new_method: str) -> Self:
        """Fit the two ``methods`` of these ids. `audit` calls this."""
        self.kind_ = rows.kind
        self.columns_ = rows.columns
        self.percent_columns_ = list(rows.percent_columns)
        self.classes_ = rows.classes
        self.floor_ = rows.outputs.floor
        self.domain_column_ = rows.domain_column
        self.domains_ = rows.domain_names
        self.unchanged_domains_ = []
        self.known_method_ = known_method
        self.new_method_ = new_method
        sample = trials.sample(rows)
        self.fits_: dict[str, Any] = {}
        for name in dict.fromkeys([known_method, new_method]):
            has_formula = rows.is_binary and isinstance(methods[name].calibrator, LogisticUpdate | TemperatureScaling)
            self.fits_[name] = fitting.fit_calibrator(trials.as_run(rows if has_formula else sample), methods[name])
        if rows.kind != "confidence":
            outputs = self._as_new_domain(sample.outputs, sample.proba)
            outputs.domains = sample.domains
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                self.auto_ = fitting.fit_calibrator(trials.as_run(replace(sample, outputs=outputs)), METHODS["auto"])
        return self

    @property
    def needs_domains(self) -> bool:
        """Whether a row's result depends on its domain."""
        return self.domain_column_ is not None and (len(set(self._method_ids())) > 1 or self.is_settled_)

    def domain_numbers(self, names: pd.Series) -> np.ndarray:
        """Each row's position in ``domains_``, or `NEW`."""
        if self.domain_column_ is None:
            return np.zeros(len(names), int)
        codes, spellings = pd.factorize(names)
        known = pd.Index(map(normalize_name, self.domains_))
        positions = known.get_indexer([normalize_name(name) for name in spellings])
        return np.append(positions, NEW)[codes]  # A missing name has the code -1.

    def changes(self, domains: np.ndarray) -> np.ndarray:
        """Whether the rows of these numbered domains get any calibration."""
        return (self._method_ids() != "none")[domains] | (self.is_settled_ & (domains == NEW))

    def calibrated(self, scores: pd.DataFrame, domains: np.ndarray) -> np.ndarray:
        """`predict_proba`, for a table that is read and domains that are numbered."""
        result = np.full((len(scores), len(self.classes_)), np.nan)
        if (scored := scored_rows(scores)).any():
            outputs, proba = read_scores(scores[scored], self.kind_, domains[scored], self.floor_)
            proba = self.by_domain(outputs, proba)
            is_new = domains[scored] == NEW
            if self.is_settled_ and is_new.any():
                new = Outputs.from_probabilities(proba[is_new])
                proba[is_new] = fitting.probabilities(METHODS["auto_unlabelled"], self.auto_, new)
            result[scored] = proba
        return result[:, 1] if len(self.columns_) == 1 else result

    def by_domain(self, outputs: Outputs, proba: np.ndarray) -> np.ndarray:
        """Each row's probabilities by the method of its domain. With none, they stay ``proba``, digit for digit."""
        proba = proba.copy()
        for name, fitted in self.fits_.items():
            rows = (self._method_ids() == name)[outputs.require("domains")]
            if name != "none" and rows.any():
                # A saved file holds calibrators and no `Method`. Any method may read all that a table holds.
                proba[rows] = fitting.probabilities(Method(fitted), fitted, outputs[rows])
        return proba

    def _method_ids(self) -> np.ndarray:
        """That of each audited domain, and last, where `NEW` points, that of a new one."""
        known = np.where(np.isin(self.domains_, self.unchanged_domains_), "none", self.known_method_)
        return np.append(known, self.new_method_)

    def _as_new_domain(self, outputs: Outputs, proba: np.ndarray) -> Outputs:
        """What the method for new domains makes of some rows, whichever domain they are of."""
        outputs = copy(outputs)
        outputs.domains = np.full(len(outputs), NEW)
        return Outputs.from_probabilities(self.by_domain(outputs, proba))

    def _table(self, scores: ArrayLike | pd.DataFrame) -> pd.DataFrame:
        table = as_frame(scores)
        return table if isinstance(table, pd.DataFrame) else as_table(scores, self.columns_)

    def _log_odds_text(self) -> str:
        """The log-odds of the second class, in terms of the columns as they are written."""
        terms = []
        for column in self.columns_:
            term = column if re.fullmatch(r"[^\W\d]\w*", column) else f"[{column}]"  # "p-1" is no subtraction.
            terms.append(f"({term} / 100)" if column in self.percent_columns_ else term)
        if len(terms) == 1:
            return terms[0] if self.kind_ == "logits" else f"ln({terms[0]} / (1 - {terms[0]}))"
        return f"({terms[1]} - {terms[0]})" if self.kind_ == "logits" else f"ln({terms[1]} / {terms[0]})"


def scored_rows(scores: pd.DataFrame) -> np.ndarray:
    """Which rows have scores. One that has only some is refused."""
    scored = scores.notna().any(axis=1).to_numpy()
    for _, column in scores.items():
        refuse(column, scored & column.isna(), "is empty, though its row has other scores")
    return scored
