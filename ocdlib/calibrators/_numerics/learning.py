"""What a few labels from the new domain teach, and what they prove: the accuracy, and a threshold of confidence."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.utils.validation import check_is_fitted

from ocdlib import guarantees
from ocdlib.calibrators._numerics import posterior
from ocdlib.calibrators._numerics.posterior import Fit, Prior, Sample
from ocdlib.core.checks import check_number
from ocdlib.core.logits import MASKED, softmax
from ocdlib.stats import Estimate

FIRST_ROWS = 8  # Up to so many labelled rows are judged by the prior's offsets, since no fit came before them.
MOST_CONFIDENCES = 1000  # That are kept, as quantiles, for the curve of precision against coverage.


class Thresholds:
    """Mixin for a calibrator that calls `_judge` once it has seen labels of the new domain."""

    def threshold(self, precision: float = 0.95, level: float = 0.95) -> float:
        """The confidence from which to accept a prediction unseen: ``predict_proba(rows).max(axis=1) >= threshold``.

        With probability ``level`` over the choice of rows to label, it is not a threshold above which less than
        ``precision`` of the predictions are right. See `certificate` for the terms of this guarantee.

        If the labels cannot certify that precision, it is infinite, so that nothing is accepted, and a warning says
        about how many labels might. The defaults need 59 labels at the very least, and often several hundred.
        `expected_threshold` needs none, and promises nothing.

        Parameters
        ----------
        precision : float, default=0.95
            The share of accepted predictions that must be right.
        level : float, default=0.95
            The probability with which that holds.

        Returns
        -------
        threshold : float
        """
        certificate = self.certificate(precision, level)
        if not certificate.certified:
            message = f"{certificate} The threshold is infinite, and accepts nothing."
            if hasattr(self, "confidences_") and np.isfinite(expected := self.expected_threshold(precision)):
                message += f" Not certified: expected_threshold gives {expected:.3f}."
            warnings.warn(message, stacklevel=2)
        return certificate.threshold

    def certificate(self, precision: float = 0.95, level: float = 0.95) -> guarantees.Certificate:
        """`threshold` with the share of rows that it accepts, or with the labels needed. It does not warn.

        It is `ocdlib.guarantees.certify` on the labelled rows. That is exact for two classes if predictions are kept.
        Otherwise the fit, which saw the same labels, reorders the confidences. A row then counts as right only if
        a fit that never saw it is right too, and the level rests on simulation. For an exact one, call ``certify``
        on fresh labels.

        Parameters
        ----------
        precision, level : float, default=0.95
            As in `threshold`.

        Returns
        -------
        certificate : ocdlib.guarantees.Certificate
        """
        check_is_fitted(self, "correct_", msg="This %(name)s has seen no labels of the new domain yet.")
        judged = guarantees.LabelledConfidences(self.confidence_, self.correct_, self.cautious_confidence_)
        return guarantees.certificate(judged, self.expected_errors_, precision, level)

    def expected_precision(self) -> pd.DataFrame:
        """Precision against coverage in the new domain, if the calibrated probabilities are true. **Not certified.**

        Returns
        -------
        curve : DataFrame
            For each ``threshold`` of confidence, from the highest down: the ``coverage``, which is the share of rows
            that reach it, and their mean confidence as the ``expected_precision``.
        """
        check_is_fitted(self, "confidences_", msg="This %(name)s holds no rows of the new domain. Give it some first.")
        thresholds, counts = (each[::-1] for each in np.unique(self.confidences_, return_counts=True))
        accepted = np.cumsum(counts)
        curve = {"coverage": accepted / counts.sum(), "expected_precision": np.cumsum(counts * thresholds) / accepted}
        return pd.DataFrame({"threshold": np.maximum(thresholds - guarantees.ROUNDING, 0)} | curve)

    def expected_threshold(self, precision: float = 0.95) -> float:
        """The lowest threshold at which `expected_precision` reaches ``precision``. **It is not certified.**

        It is only as good as the calibration. It is infinite if no row is that sure. For a guarantee, use `threshold`.

        Parameters
        ----------
        precision : float, default=0.95
            The share of accepted predictions that should be right.

        Returns
        -------
        threshold : float
        """
        check_number(precision, "precision", 0, 1)
        curve = self.expected_precision()
        return float(np.min(curve["threshold"].to_numpy()[curve["expected_precision"] >= precision], initial=np.inf))

    def _keep_confidences(self, confidence: np.ndarray) -> None:
        if len(confidence):
            count = min(len(confidence), MOST_CONFIDENCES)
            self.confidences_ = np.quantile(confidence, (np.arange(count) + 0.5) / count, method="inverted_cdf")

    def _judge(
        self, labels: np.ndarray, in_sample: np.ndarray, held_out: np.ndarray, other_confidence: np.ndarray
    ) -> Estimate:
        """Keep what the labels prove, and return the accuracy. A fit flatters the rows that it saw."""
        right, right_held_out = (proba.argmax(axis=1) == labels for proba in (in_sample, held_out))
        confidences = in_sample.max(axis=1), held_out.max(axis=1)
        self.confidence_ = confidences[0]
        self.correct_ = right & right_held_out
        self.cautious_confidence_ = np.where(self.correct_, np.minimum(*confidences), np.maximum(*confidences))
        all_confidence = np.concatenate([self.confidence_, other_confidence])
        self.expected_errors_ = guarantees.expected_errors(all_confidence)
        self._keep_confidences(all_confidence)
        upper, lower = (
            guarantees.accuracy_estimate(self.confidence_, each, other_confidence) for each in (right, right_held_out)
        )
        return upper._replace(low=min(lower.low, upper.low), high=max(lower.high, upper.high))


def held_out_proba(sample: Sample, prior: Prior, fit: Fit, kernel: np.ndarray | None = None) -> np.ndarray:
    """Each row's probabilities under a fit to earlier rows: the first half judges the second, and so on.

    Cross-validation would not do. Its folds share their luck, so near chance it finds skill too often. ``kernel`` is
    between all rows and the first few, for `fit_residuals`.
    """
    start = fit._replace(offsets=prior.offsets)
    held = prior._replace(log_temperature=np.log(fit.temperature), temperature_width=0.0)
    proba = np.empty_like(sample.centred)
    rows = np.random.default_rng(0).permutation(len(sample.labels))
    while len(rows) > FIRST_ROWS:
        rows, later = np.array_split(rows, 2)
        earlier_fit = posterior.posterior_mode(sample.rows(rows), held, start)
        proba[later] = posterior.calibrated(sample.centred[later], *earlier_fit)
        if kernel is not None and len(anchors := rows[rows < kernel.shape[1]]):
            of_anchors = posterior.calibrated(sample.centred[anchors], *earlier_fit)
            dual = fit_residuals(of_anchors, sample.labels[anchors], kernel[np.ix_(anchors, anchors)])
            proba[later] = softmax(_log(proba[later]) + kernel[np.ix_(later, anchors)] @ dual)
    proba[rows] = posterior.calibrated(sample.centred[rows], *start)
    return proba


def fit_residuals(proba: np.ndarray, labels: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Gaussian process classification about ``proba``: the mode adds ``kernel @ dual`` to its logarithm.

    So a label also corrects the rows near it. It returns ``dual``, of shape (n_samples, n_classes).
    """
    values, vectors = np.linalg.eigh(kernel)
    root = vectors * np.sqrt(values.clip(0))
    base = _log(proba)
    is_label = labels[:, None] == np.arange(proba.shape[1])

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = log_softmax(base + root @ steps.reshape(proba.shape), axis=1)
        gradient = root.T @ (np.exp(log_proba) - is_label)
        return steps @ steps / 2 - log_proba[is_label].sum(), steps + gradient.ravel()

    steps = minimize(loss, np.zeros(proba.size), jac=True, method="L-BFGS-B").x
    return is_label - softmax(base + root @ steps.reshape(proba.shape))


def mixed_logits(xp: Any, logits: Any, mixing: Any) -> Any:
    """The logarithm of `posterior.calibrated`, from ``logits`` that are already scaled, in NumPy or torch."""
    is_possible = xp.where(logits > MASKED, xp.ones_like(logits), 0)
    odds = xp.exp(logits - xp.amax(logits, axis=1, keepdims=True))
    proba = (1 - mixing) * odds / odds.sum(axis=1, keepdims=True) + mixing / is_possible.sum(axis=1, keepdims=True)
    return xp.where(logits > MASKED, xp.log(proba), -np.inf)


def _log(proba: np.ndarray) -> np.ndarray:
    return np.log(proba, out=np.full_like(proba, MASKED), where=proba > 0)
