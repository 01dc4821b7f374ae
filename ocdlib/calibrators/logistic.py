"""Logistic recalibration: an intercept and a slope on the log-odds, as risk models usually get in a new hospital.

Cox (1958), "Two Further Applications of a Model for Binary Regression", Biometrika.
"""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, log_softmax
from sklearn.exceptions import ConvergenceWarning

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import as_domains, domain_positions
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs

UNCHANGED = np.array([0.0, 1.0])  # A *line* is an intercept and a slope.
PRIOR_SD = np.array([0.5, 0.3])  # Of the change in the mean log-odds, and in the slope.
ENOUGH_EVENTS = 25


class LogisticUpdate(Calibrator):
    """Logistic recalibration (Cox 1958): the new log-odds are ``intercept + slope * log_odds``.

    With 25 events and 25 others whose scores overlap, the two numbers are those of a plain logistic regression. With
    fewer, a Gaussian prior shrinks them towards 0 and 1. Outliers are left out, as in `ocdlib.TemperatureScaling`. More
    than two classes are updated one against the rest. **It may change predictions.**

    Parameters
    ----------
    slope : bool, default=True
        ``False`` keeps the slope at 1, which only raises or lowers all risks: calibration-in-the-large.
    per_domain : bool, default=False
        Whether each domain gets its own line. That of a domain with few events is shrunk towards the pooled line,
        which a domain without labels gets.

    Attributes
    ----------
    lines_ : ndarray of shape (1, 2) for two classes, or else (n_classes, 2)
        The intercept and the slope, from all rows.
    domains_ : ndarray of shape (n_domains,)
        The domains, with ``per_domain``.
    domain_lines_ : ndarray of shape (n_domains, 1, 2) or (n_domains, n_classes, 2)
        The lines of each, with ``per_domain``.

    Examples
    --------
    >>> risk, y = [0.8] * 500 + [0.4] * 500, [1] * 200 + [0] * 300 + [1] * 50 + [0] * 450
    >>> LogisticUpdate().fit(Outputs.from_probabilities(risk), y).lines_.round(2)
    array([[-1.79,  1.  ]])
    """

    is_temperature = False
    is_exportable = False

    def __init__(self, slope: bool = True, per_domain: bool = False) -> None:
        self.slope = slope
        self.per_domain = per_domain

    def needs(self, fitting: bool) -> set[str]:
        return {"domains"} if self.per_domain else set()

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Its temperature is not used.
            base_fit = fit_guarded_temperature(outputs, labels, weights)
        log_odds = _log_odds(base_fit.outputs)
        events = (base_fit.labels[:, None] == np.arange(outputs.shape[1]))[:, -log_odds.shape[1] :]

        def fit_rows(rows: np.ndarray | slice, starts: np.ndarray) -> np.ndarray:
            columns = zip(log_odds[rows].T, events[rows].T, starts, strict=True)
            return np.array([_fit_line(x, y, base_fit.counts[rows], start, self.slope) for x, y, start in columns])

        self.lines_ = fit_rows(slice(None), np.tile(UNCHANGED, (log_odds.shape[1], 1)))
        if self.per_domain:
            self.domains_, numbers = np.unique(base_fit.outputs.require("domains"), return_inverse=True)
            each_domain = np.split(np.argsort(numbers), np.bincount(numbers).cumsum()[:-1])
            self.domain_lines_ = np.array([fit_rows(rows, self.lines_) for rows in each_domain])

    def lines_of(self, domains: np.ndarray) -> np.ndarray:
        """The intercepts and slopes that rows of some domains get.

        Parameters
        ----------
        domains : ndarray of shape (n_samples,)

        Returns
        -------
        lines : ndarray of shape (n_samples, 1, 2) or (n_samples, n_classes, 2)
        """
        if not self.per_domain:
            return np.broadcast_to(self.lines_, (len(domains), *self.lines_.shape))
        own_then_pooled = np.concatenate([self.domain_lines_, [self.lines_]])
        return own_then_pooled[domain_positions(as_domains(domains, len(domains)), self.domains_)]

    def predict_proba(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        outputs = self._checked(outputs)
        lines = self.lines_of(outputs.require("domains")) if self.per_domain else self.lines_
        log_odds = _log_odds(outputs)
        is_finite = np.isfinite(log_odds)  # An absent option stays absent.
        updated = np.where(is_finite, lines[..., 0] + lines[..., 1] * np.where(is_finite, log_odds, 0), log_odds)
        return expit(np.hstack([-updated, updated])) if outputs.shape[1] == 2 else softmax(log_expit(updated))


def _log_odds(outputs: Outputs) -> np.ndarray:
    """Of the second of two classes, (n, 1), or else of each against the rest, (n, K)."""
    if outputs.shape[1] == 2:
        return np.diff(outputs.floats("logits"))
    log_proba = log_softmax(outputs.floats("logits"), axis=1)
    return log_proba - np.log(np.maximum(-np.expm1(log_proba), np.finfo(float).eps))


def _fit_line(x: np.ndarray, y: np.ndarray, counts: np.ndarray, start: np.ndarray, slope: bool) -> np.ndarray:
    """The MAP line by Newton's method, written out since an audit of 500 domains calls it thousands of times."""
    is_finite = np.isfinite(x)
    if not is_finite.any():
        return start
    x, y, counts = x[is_finite], y[is_finite], counts[is_finite]
    n_informative = _overlap(x, y, counts) if slope else min(counts @ y, counts @ ~y)
    centre = counts @ x / counts.sum()
    offset = start[0] + start[1] * x
    design = np.array([np.ones(len(x)), x - centre if slope else np.zeros(len(x))])
    precision = max(1 - n_informative / ENOUGH_EVENTS, 1e-7) / PRIOR_SD**2  # Never 0: equal scores determine no slope.

    def loss(change: np.ndarray) -> float:
        return precision @ change**2 / 2 - counts @ log_expit((offset + change @ design) * (2 * y - 1))

    change = np.zeros(2)
    for _ in range(100):
        risk = expit(offset + change @ design)
        gradient = design @ (counts * (risk - y)) + precision * change
        step = np.linalg.solve(design * (counts * risk * (1 - risk)) @ design.T + np.diag(precision), gradient)
        while abs(step @ design).max() > 0.5 and loss(change - step) > loss(change):  # Only a long step overshoots.
            step /= 2
        change -= step
        if abs(step).max() < 1e-5:
            break
    return start + np.array([change[0] - centre * change[1], change[1]])


def _overlap(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> float:
    """The rows in the overlap of the two classes' scores, of the class that has fewer. 0 means separation."""

    def n_overlapping(own: np.ndarray) -> float:
        lowest, highest = x[~own].min(initial=np.inf), x[~own].max(initial=-np.inf)
        return min(counts @ (own & (x >= lowest)), counts @ (own & (x <= highest)))

    return min(n_overlapping(y), n_overlapping(~y))
