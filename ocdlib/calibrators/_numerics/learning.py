"""What a few labels from the new domain teach: a temperature, offsets, and a correction of the rows near them."""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from ocdlib.calibrators._numerics import posterior
from ocdlib.calibrators._numerics.opinions import TINY, normalised, squared_distances
from ocdlib.calibrators._numerics.posterior import Fit, Prior, Sample
from ocdlib.calibrators._numerics.thresholds import Thresholds
from ocdlib.core.logits import MASKED, softmax

FIRST_ROWS = 8  # Up to so many labelled rows are judged by the prior's offsets, since no fit came before them.
MOST_ANCHORS = 300  # Labelled rows that correct those near them.
LOCALITY = 3  # The kernel of a labelled row falls to 1 / e at a third of the mean squared distance.


class Learning(Thresholds):
    """Mixin that lays what labels teach over a calibrator's settled logits.

    ``rows`` are standardised features. Without them, labels correct no single region.
    """

    has_labels_ = False
    has_anchors_ = False
    target_rows_: np.ndarray
    _set_by_learn = (
        *("has_labels_", "label_temperature_", "label_offsets_", "mixing_", "has_anchors_", "anchors_", "anchor_dual_"),
        *("confidence_", "correct_", "cautious_confidence_", "expected_errors_"),
    )

    def _target_rows(self, outputs: Any) -> Any:
        return None

    def _local_deviation(self) -> float:
        """The standard deviation, before any label, of the correction to a row's logits."""
        return 0.0

    def _fit_labels(
        self, sample: Sample, prior: Prior, keep_predictions: bool, rows: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """It returns the sample's probabilities, in sample and held out."""
        fit = posterior.fit(sample, prior, with_offsets=not keep_predictions)
        self.label_temperature_, self.mixing_, self.label_offsets_ = fit
        self.has_labels_ = True
        kernel = None
        if rows is not None and not keep_predictions and (deviation := self._local_deviation()):
            first = slice(MOST_ANCHORS)
            self.anchors_ = rows[first]
            self.has_anchors_ = True
            kernel = deviation**2 * self._nearness(np, rows)
            proba = posterior.calibrated(sample.centred[first], *fit)
            self.anchor_dual_ = deviation**2 * fit_residuals(proba, sample.labels[first], kernel[first])
        in_sample = softmax(self._with_labels(np, sample.centred, rows))
        return in_sample, in_sample if keep_predictions else held_out_proba(sample, prior, fit, kernel)

    def _with_labels(self, xp: Any, logits: Any, rows: Any) -> Any:
        logits = xp.where(logits > MASKED, logits / self.label_temperature_ + self.label_offsets_, -np.inf)
        logits = mixed_logits(xp, logits, self.mixing_)
        return logits + self._nearness(xp, rows) @ self.anchor_dual_ if self.has_anchors_ else logits

    def _nearness(self, xp: Any, rows: Any) -> Any:
        mean_distance = 2 * (self.target_rows_**2).sum(axis=1).mean() + TINY
        return xp.exp(-LOCALITY * squared_distances(xp, rows, self.anchors_) / mean_distance)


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
    proba = (1 - mixing) * normalised(xp, logits) + mixing / is_possible.sum(axis=1, keepdims=True)
    return xp.where(logits > MASKED, xp.log(proba), -np.inf)


def _log(proba: np.ndarray) -> np.ndarray:
    return np.log(proba, out=np.full_like(proba, MASKED), where=proba > 0)
