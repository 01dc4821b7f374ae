"""MDTS, multi-domain temperature scaling: a temperature for each source domain, regressed on the features.

Yu et al. (2022), "Robust Calibration with Multi-domain Temperature Scaling", NeurIPS.
"""

import numpy as np
from scipy.linalg import lstsq

from ocdlib.calibrators._numerics.guards import GuardedFit, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights, fit_temperature
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.outputs import Outputs

# A group without an error would drive its T to 0, and a regression can go negative. So every T stays within this
# factor of the T of the pooled validation set. With few rows or few errors, each is shrunk towards it.
MAX_RATIO = 4


class _GroupTemperatureScaling(Calibrator):
    """What MDTS and CCDG share: a T for each group of rows, and a linear regression from features to T."""

    def needs(self, fitting: bool) -> set[str]:
        return {"features"}

    def _fit_groups(self, base_fit: GuardedFit, groups: np.ndarray) -> None:
        logits = base_fit.outputs.logits
        labels = base_fit.labels
        counts = base_fit.counts

        def fit_group(rows: np.ndarray) -> float:
            return fit_temperature(logits[rows], labels[rows], self._bounds(), counts[rows])

        self.pooled_temperature_ = base_fit.temperature
        ratios = np.array([fit_group(groups == group) for group in np.unique(groups)]) / base_fit.temperature
        self.temperatures_ = base_fit.temperature * ratios ** base_fit.shrinkage_weight(len(ratios))

    def _fit_regression(self, features: np.ndarray, temperatures: np.ndarray, weights: Weights = None) -> None:
        features = features.astype(float)
        root = np.ones(len(features)) if weights is None else np.sqrt(weights)
        centre, mean = (np.average(each, axis=0, weights=weights) for each in (features, temperatures))
        # LinearRegression's cutoff differs between versions of scikit-learn, and unscaled features feel that.
        self.coef_ = lstsq(root[:, None] * (features - centre), root * (temperatures - mean), cond=1e-6)[0]
        self.intercept_ = float(mean - centre @ self.coef_)

    def _regressed(self, outputs: Outputs) -> np.ndarray:
        features = outputs.floats("features", columns=len(self.coef_))
        return outputs.xp.clip((features * self.coef_).sum(axis=1) + self.intercept_, *self._bounds())

    def _bounds(self) -> tuple[float, float]:
        return self.pooled_temperature_ / MAX_RATIO, self.pooled_temperature_ * MAX_RATIO


class MultiDomainTemperatureScaling(_GroupTemperatureScaling):
    """MDTS, multi-domain temperature scaling (Yu et al. 2022): a T for each source domain, regressed on the features.

    It fits on ``domains`` and ``features``, and predicts from ``features``. Every T stays within a factor of 4 of
    plain temperature scaling's. It can only interpolate: a target harder than every source stays over-confident.

    Attributes
    ----------
    domains_ : ndarray of shape (n_domains,)
        The source domains, sorted.
    temperatures_ : ndarray of shape (n_domains,)
        The T of each.
    coef_ : ndarray of shape (n_features,)
        The least-squares coefficients, from a row's features to its domain's T.
    intercept_ : float
        That regression's intercept.
    """

    is_exportable = True

    def needs(self, fitting: bool) -> set[str]:
        return {"features", "domains"} if fitting else {"features"}

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        features = base_fit.outputs.require("features")
        self.domains_, groups = np.unique(base_fit.outputs.require("domains"), return_inverse=True)
        self._fit_groups(base_fit, groups)
        self._fit_regression(features, self.temperatures_[groups], base_fit.weights)

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        return self._regressed(outputs)
