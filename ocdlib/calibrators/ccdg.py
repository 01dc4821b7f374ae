"""CCDG, confidence calibration for domain generalisation: a temperature for each cluster of validation features.

Gong et al. (2021), "Confidence Calibration for Domain Generalization under Covariate Shift", ICCV.
"""

import numpy as np
from sklearn.cluster import KMeans

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.mdts import _GroupTemperatureScaling
from ocdlib.core.checks import check_choice, check_count
from ocdlib.core.outputs import Outputs


class ClusterTemperatureScaling(_GroupTemperatureScaling):
    """CCDG, confidence calibration for domain generalisation (Gong et al. 2021): a T for each k-means cluster.

    It fits on ``features``, and predicts from them. Every T stays within a factor of 4 of plain temperature scaling's.

    Parameters
    ----------
    rule : {"nearest", "regression", "ensemble"}, default="nearest"
        ``"nearest"`` (CCDG-NN) takes the T of the nearest centroid. ``"regression"`` (CCDG-Reg) regresses the
        clusters' T on their centroids. ``"ensemble"`` (CCDG-Ens) averages the logits as scaled by those two and by
        plain temperature scaling.
    n_clusters : int, default=8
        Fewer are used if the features have fewer distinct rows.
    random_state : int or None, default=0
        Seeds k-means. Weighted rows start it from other points than repeated rows do.

    Attributes
    ----------
    centroids_ : ndarray of shape (n_clusters, n_features)
        The centre of each cluster.
    temperatures_ : ndarray of shape (n_clusters,)
        The T of each cluster.
    """

    is_exportable = True

    def __init__(self, rule: str = "nearest", n_clusters: int = 8, random_state: int | None = 0) -> None:
        self.rule = rule
        self.n_clusters = n_clusters
        self.random_state = random_state

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_choice(self.rule, "rule", ["nearest", "regression", "ensemble"])
        check_count(self.n_clusters, "n_clusters")
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        features = base_fit.outputs.floats("features")
        n_clusters = min(self.n_clusters, len(np.unique(features, axis=0)))
        clusters = KMeans(n_clusters, n_init=1, random_state=self.random_state)
        clusters.fit(features, sample_weight=base_fit.weights)
        self.centroids_ = clusters.cluster_centers_[np.unique(clusters.labels_)]
        self._fit_groups(base_fit, clusters.labels_)
        self._fit_regression(self.centroids_, self.temperatures_)

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        regressed = self._regressed(outputs)
        # Squared distances, less the row's own squared length, which is the same for every centroid.
        distances = (self.centroids_**2).sum(axis=1) - 2 * outputs.floats("features") @ self.centroids_.T
        nearest = self.temperatures_[distances.argmin(axis=1)]
        harmonic_mean = 3 / (1 / self.pooled_temperature_ + 1 / nearest + 1 / regressed)
        return {"nearest": nearest, "regression": regressed, "ensemble": harmonic_mean}[self.rule]
