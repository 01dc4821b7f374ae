"""The classic maps from a probability to a calibrated one, as calibrators. `curves` has their mathematics."""

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators import curves
from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.method import BROWN, CONFIDENCE, SOURCE, TWO_CLASSES, Candidate, Method
from ocdlib.calibrators.solver import Weights, softmax
from ocdlib.core.checks import check_choice
from ocdlib.core.outputs import Outputs


class ProbabilityMap(Calibrator):
    """One of the maps of `ocdlib.MultiDomainCalibrator`, as published, on a model's outputs. It may change predictions.

    ``method`` is ``"platt"``, ``"naive"``, ``"robust"`` or ``"bbq"``. A map takes some hundreds of rows a class.
    """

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


def _method(name: str, title: str, flexibility: int, phrase: str, meaning: str) -> Method:
    candidate = Candidate(flexibility, (TWO_CLASSES, CONFIDENCE), phrase, meaning)
    return Method(ProbabilityMap(name), title, BROWN, SOURCE, candidate=candidate)


METHODS = {
    "naive": _method(
        "naive",
        "Naive isotonic",
        6,
        "isotonic regression",
        "A rising curve of any shape turns each score into a probability.",
    ),
    "robust": _method(
        "robust",
        "Robust isotonic",
        7,
        "robust isotonic regression",
        "It is the rising curve that does best in its worst domain.",
    ),
    "bbq": _method(
        "bbq",
        "BBQ",
        8,
        "Bayesian binning",
        "It puts scores into bins in several ways, and averages what came true in them.",
    ),
    "platt": Method(ProbabilityMap("platt"), "Platt", BROWN, SOURCE),
}
