"""VS, vector scaling: a scale and an offset for each class.

Guo et al. (2017), "On Calibration of Modern Neural Networks", ICML.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_number
from ocdlib.core.logits import MASKED
from ocdlib.core.outputs import Outputs


class VectorScaling(Calibrator):
    """Vector scaling (Guo et al. 2017): each class's log-probability gets its own scale and offset.

    **It may change predictions**, and it learns the validation set's class prior, so it is a poor choice under label
    shift. Guo et al. scale the logits. We scale the log-probabilities after temperature scaling, so that adding a
    number to a row's logits changes nothing.

    Parameters
    ----------
    penalty : float, default=5.0
        The L2 penalty on the logarithms of the scales and on the offsets, against the summed log-likelihood. It shrinks
        a class with few rows towards temperature scaling. 0 gives the maximum-likelihood fit.

    Attributes
    ----------
    source_temperature_ : float
        The T of plain temperature scaling.
    scales_ : ndarray of shape (n_classes,)
        The scale of each class.
    offsets_ : ndarray of shape (n_classes,)
        The offset of each class.

    Examples
    --------
    A model that cannot tell three classes apart learns their shares.

    >>> fitted = VectorScaling(penalty=0).fit([[3, 2, 2]] * 200, [0] * 120 + [1] * 60 + [2] * 20)
    >>> fitted.predict_proba([[3, 2, 2]]).round(2)
    array([[0.6, 0.3, 0.1]])
    """

    is_temperature = False
    is_exportable = True

    def __init__(self, penalty: float = 5.0) -> None:
        self.penalty = penalty

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.penalty, "penalty")
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        log_proba = log_softmax(base_fit.outputs.floats("logits") / base_fit.temperature, axis=1).clip(MASKED)
        labels, counts = base_fit.labels, base_fit.counts
        rows = np.arange(len(labels))
        total = counts.sum()

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            log_scales, offsets = parameters.reshape(2, -1)
            scaled = log_proba * np.exp(log_scales)
            calibrated = log_softmax(scaled + offsets, axis=1)
            residual = np.exp(calibrated)
            residual[rows, labels] -= 1
            loss = self.penalty * parameters @ parameters - counts @ calibrated[rows, labels]
            gradient = 2 * self.penalty * parameters + np.append(counts @ (residual * scaled), counts @ residual)
            return loss / total, gradient / total

        best = minimize(loss_and_gradient, np.zeros(2 * outputs.shape[1]), method="L-BFGS-B", jac=True, tol=1e-9).x
        log_scales, self.offsets_ = best.reshape(2, -1)
        self.scales_ = np.exp(log_scales)
        self.source_temperature_ = base_fit.temperature

    def _logits(self, outputs: Outputs) -> np.ndarray:
        xp = outputs.xp
        logits = outputs.floats("logits") / self.source_temperature_
        centred = logits - xp.amax(logits, axis=1, keepdims=True)
        return (centred - xp.log(xp.exp(centred).sum(axis=1, keepdims=True))) * self.scales_ + self.offsets_
