"""A temperature for each group of validation examples, carried to new examples by their features."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression
from sklearn.metrics import pairwise_distances_argmin

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.solver import Weights, fit_temperature, warn_at_bound
from ocdlib.core.checks import check_choice, check_count
from ocdlib.core.outputs import Outputs

# A group without an error would drive its T to 0, and a regression can go negative. So every T stays within this
# factor of the T of the pooled validation set.
MAX_RATIO = 4


class _GroupTemperatureScaling(Calibrator):
    def needs(self, fitting: bool) -> set[str]:
        return {"features"}

    def _fit_groups(self, logits: np.ndarray, labels: np.ndarray, groups: np.ndarray, weights: Weights) -> None:
        def fit_group(rows: np.ndarray) -> float:
            return fit_temperature(
                logits[rows], labels[rows], self._bounds(), None if weights is None else weights[rows]
            )

        self.pooled_temperature_ = warn_at_bound(fit_temperature(logits, labels, weights=weights))
        self.temperatures_ = np.array([fit_group(groups == group) for group in np.unique(groups)])

    def _fit_regression(self, features: np.ndarray, temperatures: np.ndarray, weights: Weights = None) -> None:
        regression = LinearRegression().fit(features.astype(float), temperatures, weights)
        self.coef_, self.intercept_ = regression.coef_, float(regression.intercept_)

    def _features(self, outputs: Outputs) -> np.ndarray:
        return outputs.require("features", columns=len(self.coef_)).astype(float)

    def _regressed(self, features: np.ndarray) -> np.ndarray:
        return np.clip(features @ self.coef_ + self.intercept_, *self._bounds())

    def _bounds(self) -> tuple[float, float]:
        return self.pooled_temperature_ / MAX_RATIO, self.pooled_temperature_ * MAX_RATIO


class MultiDomainTemperatureScaling(_GroupTemperatureScaling):
    """MDTS (Yu et al. 2022): a T for each source domain, then least squares from features to their domain's T.

    It fits on ``domains`` and ``features``, and predicts from ``features``. Every T stays within a factor of 4 of
    plain temperature scaling's. It can only interpolate: a target harder than every source stays over-confident.

    Attributes
    ----------
    domains_, temperatures_ : arrays of shape (n_domains,)
    """

    def needs(self, fitting: bool) -> set[str]:
        return {"features", "domains"} if fitting else {"features"}

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        features = outputs.require("features")
        self.domains_, groups = np.unique(outputs.require("domains"), return_inverse=True)
        self._fit_groups(outputs.logits, labels, groups, weights)
        self._fit_regression(features, self.temperatures_[groups], weights)

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        return self._regressed(self._features(outputs))


class ClusterTemperatureScaling(_GroupTemperatureScaling):
    """CCDG (Gong et al. 2021): k-means on ``features``, and a T for each cluster.

    Every T stays within a factor of 4 of plain temperature scaling's.

    Parameters
    ----------
    rule
        ``"nearest"`` (CCDG-NN) takes the T of the nearest centroid. ``"regression"`` (CCDG-Reg) regresses the
        clusters' T on their centroids. ``"ensemble"`` (CCDG-Ens) averages the logits as scaled by those two and by
        plain temperature scaling.
    n_clusters
        Fewer are used if the features have fewer distinct rows.
    random_state
        Seeds k-means. Weighted rows start it from other points than repeated rows do.

    Attributes
    ----------
    centroids_ : array of shape (n_clusters, d)
    temperatures_ : array of shape (n_clusters,)
    """

    def __init__(self, rule: str = "nearest", n_clusters: int = 8, random_state: int | None = 0) -> None:
        self.rule = rule
        self.n_clusters = n_clusters
        self.random_state = random_state

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_choice(self.rule, "rule", ["nearest", "regression", "ensemble"])
        check_count(self.n_clusters, "n_clusters")
        features = outputs.require("features").astype(float)
        n_clusters = min(self.n_clusters, len(np.unique(features, axis=0)))
        clusters = KMeans(n_clusters, n_init=1, random_state=self.random_state).fit(features, sample_weight=weights)
        self.centroids_ = clusters.cluster_centers_[np.unique(clusters.labels_)]
        self._fit_groups(outputs.logits, labels, clusters.labels_, weights)
        self._fit_regression(self.centroids_, self.temperatures_)

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        features = self._features(outputs)
        nearest = self.temperatures_[pairwise_distances_argmin(features, self.centroids_)]
        regressed = self._regressed(features)
        harmonic_mean = 3 / (1 / self.pooled_temperature_ + 1 / nearest + 1 / regressed)
        return {"nearest": nearest, "regression": regressed, "ensemble": harmonic_mean}[self.rule]
