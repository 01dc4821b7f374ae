"""SMS, structured matrix scaling: an affine map of the log-probabilities, regularised towards temperature scaling.

Berta et al. (2026), "Structured Matrix Scaling for Multi-Class Calibration", AISTATS.
"""

import numpy as np
from scipy.optimize import minimize

from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.logits import MASKED, softmax
from ocdlib.core.outputs import Outputs


class StructuredMatrixScaling(Calibrator):
    """SMS, structured matrix scaling (Berta et al. 2026), with the defaults of its authors' library, probmetrics.

    After temperature scaling, the probabilities are mixed with the uniform distribution, at the weight of one further
    row. Their logarithms x then become x + Wx + b. With K classes, the L2 penalty on b and on the diagonal of W is K,
    and that on the rest of W is K(K - 1), against the summed log-likelihood.

    **It may change predictions**, and it learns the validation set's class prior. Under 100 rows it is more cautious
    than the authors' version: it starts from the guarded T, and mixes no more than 100 rows would.

    Attributes
    ----------
    source_temperature_ : float
        The T of plain temperature scaling.
    mixing_ : float
        The weight of the uniform distribution.
    matrix_ : ndarray of shape (n_classes, n_classes)
        W.
    offsets_ : ndarray of shape (n_classes,)
        b.

    Examples
    --------
    A model that cannot tell three classes apart learns their shares.

    >>> fitted = StructuredMatrixScaling().fit([[3, 2, 2]] * 2000, [0] * 1200 + [1] * 600 + [2] * 200)
    >>> fitted.predict_proba([[3, 2, 2]]).round(2)
    array([[0.6, 0.3, 0.1]])
    """

    is_temperature = False
    is_exportable = False

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        labels, counts = base_fit.labels, base_fit.counts
        rows = np.arange(len(labels))
        total = counts.sum()
        width = outputs.shape[1]
        self.source_temperature_ = base_fit.temperature
        self.mixing_ = 1 / (max(total, ENOUGH_ROWS) + 1)
        # A class that is always masked does not count.
        self.is_offered_ = (base_fit.outputs.logits > MASKED).any(axis=0)
        start, inputs = self._start_and_inputs(base_fit.outputs)
        inputs = np.column_stack([inputs, np.ones(len(inputs))])

        n_classes = self.is_offered_.sum()
        penalties = np.full((width, width + 1), max(n_classes * (n_classes - 1.0), 1))
        penalties[:, -1] = penalties[np.diag_indices(width)] = n_classes

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = flat.reshape(penalties.shape)
            residual = softmax(start + inputs @ parameters.T)
            log_likelihood = counts @ np.log(residual[rows, labels].clip(np.finfo(float).tiny))
            residual[rows, labels] -= 1
            gradient = 2 * penalties * parameters + (counts[:, None] * residual).T @ inputs
            return (np.vdot(penalties * parameters, parameters) - log_likelihood) / total, gradient.ravel() / total

        result = minimize(loss_and_gradient, np.zeros(penalties.size), method="L-BFGS-B", jac=True, tol=1e-11)
        best = result.x.reshape(penalties.shape)
        self.matrix_, self.offsets_ = best[:, :-1], best[:, -1]

    def _logits(self, outputs: Outputs) -> np.ndarray:
        start, inputs = self._start_and_inputs(outputs)
        return start + inputs @ self.matrix_.T + self.offsets_

    def _start_and_inputs(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """The log-probabilities twice: with masked classes still masked, and finite for the matrix to read."""
        proba = softmax(outputs.logits, self.source_temperature_)
        log_proba = np.log((1 - self.mixing_) * proba + self.mixing_ / self.is_offered_.sum())
        return np.where(outputs.logits > MASKED, log_proba, -np.inf), log_proba * self.is_offered_
