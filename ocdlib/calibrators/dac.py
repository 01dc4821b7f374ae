"""DAC, density-aware calibration: a temperature that grows with the k-NN distance to the training images.

Tomani et al. (2023), "Beyond In-Domain Scenarios: Robust Density-Aware Calibration", ICML.
"""

import numpy as np
from scipy.optimize import minimize

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.logits import centre, softmax
from ocdlib.core.outputs import Outputs


class DensityAwareTemperatureScaling(Calibrator):
    """DAC, density-aware calibration (Tomani et al. 2023): T is linear in each layer's distance to the training data.

    It reads the distances ``"train"``, and minimises the validation Brier score with non-negative coefficients. The
    intercept stays above a hundredth of plain temperature scaling's T. With few rows or few errors, the fit is shrunk
    towards that T.

    Attributes
    ----------
    intercept_ : float
        The T at a distance of 0.
    coef_ : ndarray of shape (n_layers,)
        The weight of each layer's distance.
    """

    is_exportable = True

    def needs(self, fitting: bool) -> set[str]:
        return {"train"}

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        logits = centre(base_fit.outputs.floats("logits"))
        labels = base_fit.labels
        row_weights = base_fit.counts / base_fit.counts.sum()
        design = np.column_stack([np.ones(len(labels)), base_fit.outputs.require("train")])
        # Each column is scaled to a mean of TS's T, so the search starts there and all steps are alike in size.
        scale = base_fit.temperature / np.maximum(row_weights @ design, 1e-12)
        design *= scale
        onehot = np.eye(logits.shape[1])[labels]

        def brier_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            temperature = design @ coefficients
            proba = softmax(logits, temperature)
            residual = proba - onehot
            mean_logit = (proba * logits).sum(axis=1, keepdims=True)
            slope = -2 * (residual * proba * (logits - mean_logit)).sum(axis=1) / temperature**2
            return row_weights @ (residual**2).sum(axis=1), (row_weights * slope) @ design

        start = np.eye(len(scale))[0]
        bounds = [(0.01, None)] + [(0.0, None)] * (len(scale) - 1)
        best = minimize(brier_and_gradient, start, jac=True, bounds=bounds, tol=1e-13).x
        fitted = (start + base_fit.shrinkage_weight(len(start)) * (best - start)) * scale
        self.intercept_ = float(fitted[0])
        self.coef_ = fitted[1:]

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        return self.intercept_ + (outputs.floats("train", columns=len(self.coef_)) * self.coef_).sum(axis=1)
