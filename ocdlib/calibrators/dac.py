"""A temperature that grows with the distance to the training images."""

import numpy as np
from scipy.optimize import minimize

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.logits import centre, softmax
from ocdlib.core.outputs import Outputs


class DensityAwareTemperatureScaling(Calibrator):
    """DAC (Tomani et al. 2023): T is a constant plus a non-negative weight on each layer's distance to training data.

    It reads the distances ``"train"``, and minimises the validation Brier score. The constant stays above a
    hundredth of plain temperature scaling's T. With few rows or few errors, it stays near that T.

    Attributes
    ----------
    intercept_ : float
    coef_ : array of shape (n_layers,)
    """

    is_exportable = True

    def needs(self, fitting: bool) -> set[str]:
        return {"train"}

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        logits = centre(base_fit.outputs.floats("logits"))
        labels = base_fit.labels
        shares = base_fit.counts / base_fit.counts.sum()
        design = np.column_stack([np.ones(len(labels)), base_fit.outputs.require("train")])
        # Each column is scaled to a mean of TS's T, so the search starts there and all steps are alike in size.
        scale = base_fit.temperature / np.maximum(shares @ design, 1e-12)
        design *= scale
        onehot = np.eye(logits.shape[1])[labels]

        def brier_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            temperature = design @ coefficients
            proba = softmax(logits, temperature)
            error = proba - onehot
            expected = (proba * logits).sum(axis=1, keepdims=True)
            slope = -2 * (error * proba * (logits - expected)).sum(axis=1) / temperature**2
            return shares @ (error**2).sum(axis=1), (shares * slope) @ design

        start = np.eye(len(scale))[0]
        bounds = [(0.01, None)] + [(0.0, None)] * (len(scale) - 1)
        best = minimize(brier_and_gradient, start, jac=True, bounds=bounds, tol=1e-13).x
        fitted = (start + base_fit.shrinkage_weight(len(start)) * (best - start)) * scale
        self.intercept_, self.coef_ = float(fitted[0]), fitted[1:]

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        return self.intercept_ + (outputs.floats("train", columns=len(self.coef_)) * self.coef_).sum(axis=1)
