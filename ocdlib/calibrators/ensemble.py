"""Deep ensemble: the mean probability of models that differ in their seed, each after its own temperature scaling.

Lakshminarayanan et al. (2017), "Simple and Scalable Predictive Uncertainty Estimation using Deep Ensembles", NeurIPS.
Roschewitz et al. (2025), "Where Are We with Calibration under Dataset Shift in Image Classification?".
"""

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs


class SeedEnsemble(Calibrator):
    """A deep ensemble (Lakshminarayanan et al. 2017) of models that differ in their seed, each with its own T.

    The view ``"seeds"`` holds the other models' logits for the same rows. **It may change predictions**, and it costs
    as many trainings and passes as it has members. Calibrating the members first follows Roschewitz et al. (2025).

    Attributes
    ----------
    temperatures_ : ndarray of shape (n_members,)
        The T of each member, the model itself first.

    Examples
    --------
    >>> agreeing = Outputs([[2, 0]] * 100, views={"seeds": [[[5, 0]] * 100]})
    >>> ensemble = SeedEnsemble().fit(agreeing, [0, 0, 0, 1] * 25)
    >>> ensemble.predict_proba(Outputs([[2, 0], [2, 0]], views={"seeds": [[[5, 0], [0, 5]]]})).round(2)
    array([[0.75, 0.25],
           [0.5 , 0.5 ]])
    """

    is_temperature = False
    is_exportable = False

    def needs(self, fitting: bool) -> set[str]:
        return {"seeds"}

    def predict_proba(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        members = _members(self._checked(outputs))
        if len(members) != len(self.temperatures_):
            raise ValueError(f"There are {len(members)} models, but there were {len(self.temperatures_)} in fit.")
        return np.mean([softmax(*each) for each in zip(members, self.temperatures_, strict=True)], axis=0)

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        fits = [fit_guarded_temperature(Outputs(logits), labels, weights) for logits in _members(outputs)]
        self.temperatures_ = np.array([fit.temperature for fit in fits])


def _members(outputs: Outputs) -> list[np.ndarray]:
    """Each model's logits. A class that the first one masks is masked in all."""
    return [outputs.logits, *np.where(np.isneginf(outputs.logits), -np.inf, outputs.require("seeds"))]
