"""What labels of the new domain prove, and what the probabilities expect: the accuracy, and what to accept unseen."""

import warnings

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ocdlib import guarantees
from ocdlib.core.checks import check_number
from ocdlib.stats import Estimate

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
