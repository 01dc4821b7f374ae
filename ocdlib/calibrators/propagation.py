"""Label propagation: the model's probabilities, smoothed over a graph of the new domain's nearest neighbours.

Zhou et al. (2004), "Learning with Local and Global Consistency", NeurIPS.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.neighbors import NearestNeighbors

from ocdlib.calibrators._numerics import inputs
from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators._numerics.transductive import Transductive
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_count, check_number
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs

TOLERANCE = 1e-8


class LabelPropagation(Transductive, Calibrator):
    """Label propagation (Zhou et al. 2004), seeded with the model's probabilities after temperature scaling.

    `settle` links each of up to 1,000 unlabelled rows to its nearest ones, of which it is one itself. Distances are
    between standardised ``features``, or log-probabilities if there are none. It solves ``F = (1 - alpha) P + alpha W
    F``, where P holds the seeds and W takes the mean over neighbours. Any row is then predicted by the same formula,
    from its nearest settled rows. The authors seed with labels, and normalise the graph symmetrically.

    **It may change predictions.** It gains where the classes form clusters, and elsewhere it blurs the probabilities.
    A settled object keeps those rows, **and so does its saved file**.

    Parameters
    ----------
    n_neighbors : int, default=10
    alpha : float, default=0.5
        The weight of the neighbours, below 1.

    Attributes
    ----------
    source_temperature_ : float
        The T of plain temperature scaling.
    propagated_ : ndarray of shape (n_settled, n_classes)
        F, after `settle`.

    Examples
    --------
    One row of a cluster disagrees with the others, and is drawn to them.

    >>> new = Outputs([[2, 0]] * 9 + [[0, 2]], features=[[0]] * 10)
    >>> fitted = LabelPropagation().fit(Outputs([[2, 0]] * 100, features=[[0]] * 100), [0, 0, 0, 1] * 25)
    >>> fitted.settle(new).predict_proba(new[9:]).round(3)
    array([[0.475, 0.525]])
    """

    is_temperature = False
    is_exportable = False
    _set_by_settle = ("mean_", "scale_", "points_", "propagated_")

    def __init__(self, n_neighbors: int = 10, alpha: float = 0.5) -> None:
        self.n_neighbors = n_neighbors
        self.alpha = alpha

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Propagate among the rows of a target domain, in place of any earlier `settle`.

        Parameters
        ----------
        outputs : Outputs or array-like of shape (n_samples, n_classes)
            Unlabelled rows of the target domain.

        Returns
        -------
        self : object
        """
        outputs = self._checked(outputs)
        outputs = outputs[inputs.sample(len(outputs))]
        points = inputs.coordinates(outputs, self.source_temperature_, self.n_features_)
        self.mean_, self.scale_ = inputs.mean_and_scale(points)
        self.points_ = inputs.standardised(points, self.mean_, self.scale_)
        neighbours = self._neighbours(outputs)
        seeds = softmax(outputs.logits, self.source_temperature_)
        self.propagated_, change = seeds, np.inf
        while change > TOLERANCE:  # Each step shrinks the change by the factor alpha.
            previous, self.propagated_ = self.propagated_, self._step(seeds, neighbours)
            change = abs(self.propagated_ - previous).max()
        return self

    def predict_proba(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        outputs = self._checked(outputs)
        self._check_settled()
        proba = self._step(softmax(outputs.logits, self.source_temperature_), self._neighbours(outputs))
        proba[np.isneginf(outputs.logits)] = 0
        return proba / proba.sum(axis=1, keepdims=True)

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_count(self.n_neighbors, "n_neighbors")
        check_number(self.alpha, "alpha", 0, 0.99)
        self._forget_settle()
        self.source_temperature_ = fit_guarded_temperature(outputs, labels, weights).temperature
        self.n_features_ = inputs.count_features(outputs)

    def _neighbours(self, outputs: Outputs) -> np.ndarray:
        points = inputs.coordinates(outputs, self.source_temperature_, self.n_features_)
        search = NearestNeighbors(n_neighbors=min(self.n_neighbors, len(self.points_))).fit(self.points_)
        return search.kneighbors(inputs.standardised(points, self.mean_, self.scale_), return_distance=False)

    def _step(self, seeds: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        return (1 - self.alpha) * seeds + self.alpha * self.propagated_[neighbours].mean(axis=1)
