"""Platt scaling, isotonic regression and BBQ (Bayesian binning into quantiles), as calibrators.

Platt (1999), "Probabilistic Outputs for Support Vector Machines and Comparisons to Regularized Likelihood Methods".
Zadrozny and Elkan (2002), "Transforming Classifier Scores into Accurate Multiclass Probability Estimates", KDD.
Naeini et al. (2015), "Obtaining Well Calibrated Probabilities Using Bayesian Binning", AAAI.
Wald et al. (2021), "On Calibration and Out-of-domain Generalization", for robust isotonic regression.

`_numerics.curves` has their mathematics.
"""

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._numerics import curves
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_choice
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs


class ProbabilityMap(Calibrator):
    """A map from each class's probability to a calibrated one, as published. **It may change predictions.**

    These are the maps of `ocdlib.MultiDomainCalibrator`, on a model's outputs. More than two classes are mapped one
    against the rest, and then normalised. A map needs some hundreds of rows a class.

    Parameters
    ----------
    method : {"platt", "naive", "robust", "bbq"}, default="platt"
        Platt scaling; isotonic regression on the pooled rows; the isotonic regression that does best in its worst
        domain (Wald et al. 2021), which needs ``domains``; or Bayesian binning into quantiles (Naeini et al. 2015).

    Attributes
    ----------
    maps_ : list
        The arrays that describe each class's map. Two classes have one map.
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
