"""A linear map of all the log-probabilities, held near temperature scaling."""

import numpy as np
from scipy.optimize import minimize

from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.logits import MASKED, softmax
from ocdlib.core.outputs import Outputs


class StructuredMatrixScaling(Calibrator):
    """Structured matrix scaling (Berta et al. 2026), with the defaults of its authors' library, probmetrics.

    After temperature scaling, a little probability is spread evenly, as one further row would. The log-probabilities x
    then become x + Wx + b. The penalty on b and on the diagonal of W is K times their squares, and that on the rest of
    W is K(K - 1) times theirs, against the summed log-likelihood. So it uses as many of its values as the rows carry.

    **It may change predictions**, and it learns the validation set's shares of the classes. Under 100 rows it is
    more cautious than the authors' version: it starts from the guarded T, and spreads no more than 100 rows would.

    Attributes
    ----------
    source_temperature_, mixing_ : float
    matrix_ : array of shape (K, K)
    offsets_ : array of shape (K,)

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
        rows, total, width = np.arange(len(base_fit.labels)), base_fit.counts.sum(), outputs.shape[1]
        self.source_temperature_, self.mixing_ = base_fit.temperature, 1 / (max(total, ENOUGH_ROWS) + 1)
        # A class that is always masked does not count.
        self.is_offered_ = (base_fit.outputs.logits > MASKED).any(axis=0)
        start, inputs = self._start_and_inputs(base_fit.outputs)
        inputs = np.column_stack([inputs, np.ones(len(inputs))])

        n_classes = self.is_offered_.sum()
        penalties = np.full((width, width + 1), max(n_classes * (n_classes - 1.0), 1))
        penalties[:, -1] = penalties[np.diag_indices(width)] = n_classes

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            values = flat.reshape(penalties.shape)
            error = softmax(start + inputs @ values.T)
            log_likelihood = base_fit.counts @ np.log(error[rows, base_fit.labels].clip(np.finfo(float).tiny))
            error[rows, base_fit.labels] -= 1
            gradient = 2 * penalties * values + (base_fit.counts[:, None] * error).T @ inputs
            return (np.vdot(penalties * values, values) - log_likelihood) / total, gradient.ravel() / total

        found = minimize(loss_and_gradient, np.zeros(penalties.size), method="L-BFGS-B", jac=True, tol=1e-11)
        values = found.x.reshape(penalties.shape)
        self.matrix_, self.offsets_ = values[:, :-1], values[:, -1]

    def _logits(self, outputs: Outputs) -> np.ndarray:
        start, inputs = self._start_and_inputs(outputs)
        return start + inputs @ self.matrix_.T + self.offsets_

    def _start_and_inputs(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """The log-probabilities twice: with masked classes still masked, and finite for the matrix to read."""
        proba = softmax(outputs.logits, self.source_temperature_)
        log_proba = np.log((1 - self.mixing_) * proba + self.mixing_ / self.is_offered_.sum())
        return np.where(outputs.logits > MASKED, log_proba, -np.inf), log_proba * self.is_offered_
