"""A temperature from unlabelled target data."""

import numpy as np
from scipy.optimize import brentq

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.solver import BOUNDS, fit_temperature, softmax, warn_at_bound
from ocdlib.outputs import Outputs

MAX_RATIO = 100  # An estimated accuracy of 1, or of chance, is reached at no finite T.


class ATCTemperatureScaling(Calibrator):
    """The T at which mean confidence equals the accuracy that ATC (Garg et al. 2022) estimates.

    ``fit`` finds the confidence, after temperature scaling, below which lie as many validation examples as there are
    errors. The share of target examples above it estimates their accuracy. Solving for T is our addition.

    **It uses unlabelled target data**: the rows given to ``predict_proba`` are that data, and share one T, within a
    factor of 100 of plain temperature scaling's. Pass a whole domain at once, a few hundred rows or more.

    Attributes
    ----------
    threshold_, source_temperature_ : float
    """

    def _fit(self, outputs: Outputs, labels: np.ndarray) -> None:
        self.source_temperature_ = warn_at_bound(fit_temperature(outputs.logits, labels))
        confidence = np.sort(softmax(outputs.logits, self.source_temperature_).max(axis=1))
        errors = int((outputs.logits.argmax(axis=1) != labels).sum())
        self.threshold_ = float(confidence[min(errors, len(labels) - 1)])

    def _temperature(self, outputs: Outputs) -> float:
        def confidence(log_ratio: float) -> np.ndarray:
            return softmax(outputs.logits, self.source_temperature_ * np.exp(log_ratio)).max(axis=1)

        limit = np.log(MAX_RATIO)
        estimate = np.mean(confidence(0) >= self.threshold_)
        reachable = np.clip(estimate, confidence(limit).mean(), confidence(-limit).mean())
        log_ratio = brentq(lambda log_ratio: confidence(log_ratio).mean() - reachable, -limit, limit, xtol=1e-7)
        return float(np.clip(self.source_temperature_ * np.exp(log_ratio), *BOUNDS))
