"""The classic maps from a probability to a calibrated one, as calibrators. `curves` has their mathematics."""

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._numerics import curves
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_choice
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs


class ProbabilityMap(Calibrator):
    """One of the maps of `ocdlib.MultiDomainCalibrator`, as published, on a model's outputs. It may change predictions.

    ``method`` is ``"platt"``, ``"naive"``, ``"robust"`` or ``"bbq"``. A map takes some hundreds of rows a class.
    """

    is_temperature = False
    is_exportable = False

    def __init__(self, method: str = "platt") -> None:
        self.method = method

    def needs(self, fitting: bool) -> set[str]:
        return {"domains"} if fitting and self.method == "robust" else set()

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_choice(self.method, "method", curves.FITS)
        domains = outputs.require("domains") if self.needs(fitting=True) else np.zeros(len(labels))
        self.maps_ = curves.fit_maps(self.method, softmax(outputs.logits), labels, domains, weights)

    def predict_proba(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        logits = self._checked(outputs).logits
        return curves.apply_maps(self.method, self.maps_, softmax(logits), possible=logits > -np.inf)
