"""Two ways to join a model with a second one that is fitted on its validation rows: their mean, and stacking.

Wolpert (1992), "Stacked Generalization", Neural Networks.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri
from scipy.special import log_softmax
from sklearn.metrics.pairwise import rbf_kernel

from ocdlib.calibrators._numerics import inputs
from ocdlib.calibrators._numerics.guards import GuardedFit, fit_guarded_temperature
from ocdlib.calibrators._numerics.log_linear import fit_log_linear, log_linear
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_number
from ocdlib.core.outputs import Outputs

RIDGE = 1.0
LOWEST_SCORE = 0.005  # A regression may predict a probability below 0.
BATCH_ROWS = 4096


class _WithSecondModel(Calibrator):
    """Fits kernel ridge regression of the labels' indicators, whose leave-one-out predictions have a closed form."""

    is_temperature = False
    is_exportable = False

    def _fit_members(self, base_fit: GuardedFit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Both models' log-probabilities for the rows in use, each left out of the second, with labels and counts."""
        rows = inputs.sample(len(base_fit.labels))
        outputs, labels, counts = base_fit.outputs[rows], base_fit.labels[rows], base_fit.counts[rows]
        self.source_temperature_ = base_fit.temperature
        self.n_features_ = inputs.count_features(outputs)
        points = inputs.coordinates(outputs, self.source_temperature_, self.n_features_)
        self.mean_, self.scale_ = inputs.mean_and_scale(points, counts)
        self.points_ = inputs.standardised(points, self.mean_, self.scale_)

        indicators = np.eye(outputs.shape[1])[labels]
        self.shares_ = np.average(indicators, axis=0, weights=counts)
        root = cholesky(self._kernel(self.points_) + np.diag(RIDGE / counts), lower=True)
        inverse_root = dtrtri(root, lower=True)[0]
        self.dual_ = inverse_root.T @ (inverse_root @ (indicators - self.shares_))
        # A row that counts several times is left out only once.
        leverage = (1 - RIDGE * (inverse_root**2).sum(axis=0) / counts) / np.maximum(counts, 1)
        left_out = _as_logits(indicators - self.dual_ * (RIDGE / counts / (1 - leverage))[:, None], outputs)
        self.second_temperature_ = fit_guarded_temperature(Outputs(left_out), labels, counts).temperature
        return self._log_probabilities(outputs, left_out), labels, counts

    def _members(self, outputs: Outputs) -> np.ndarray:
        """Both models' log-probabilities, of shape (2, n_samples, n_classes)."""
        points = inputs.coordinates(outputs, self.source_temperature_, self.n_features_)
        batches = np.split(
            inputs.standardised(points, self.mean_, self.scale_), range(BATCH_ROWS, len(points), BATCH_ROWS)
        )
        scores = np.concatenate([self._kernel(batch) @ self.dual_ for batch in batches]) + self.shares_
        return self._log_probabilities(outputs, _as_logits(scores, outputs))

    def _kernel(self, points: np.ndarray) -> np.ndarray:
        """Its width is the mean squared distance between two standardised rows."""
        return rbf_kernel(points, self.points_, gamma=1 / (2 * max(1, np.isfinite(self.scale_).sum())))

    def _log_probabilities(self, outputs: Outputs, second: np.ndarray) -> np.ndarray:
        logits = [outputs.floats("logits") / self.source_temperature_, second / self.second_temperature_]
        return log_softmax(logits, axis=2)


class SecondModelMean(_WithSecondModel):
    """The plain mean of the model's probabilities and a second model's, each after its own temperature scaling.

    The second model is kernel ridge regression, with an RBF kernel and no tuning, on up to 1,000 validation rows. It
    reads their ``features``, or their log-probabilities if there are none. Its temperature is fitted on leave-one-out
    predictions.

    **It may change predictions**, and it loses where the second model is much the weaker, as on few rows. A fitted
    object keeps the validation rows, **and so does its saved file**.

    Attributes
    ----------
    source_temperature_, second_temperature_ : float
        The T of each model.

    Examples
    --------
    The model says 75% of every row, but the feature tells the class.

    >>> rows = Outputs([[2, 0]] * 200, features=[[0], [0], [0], [1]] * 50)
    >>> SecondModelMean().fit(rows, [0, 0, 0, 1] * 50).predict(rows[:4])
    array([0, 0, 0, 1])
    """

    def predict_proba(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        return np.exp(self._members(self._checked(outputs))).mean(axis=0)

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        self._fit_members(fit_guarded_temperature(outputs, labels, weights))


class Stacking(_WithSecondModel):
    """Stacking at home (Wolpert 1992): the validation rows weigh the model and a second model, and fit class offsets.

    The second model is that of `SecondModelMean`. The result is the softmax of a weighted sum of both models'
    log-probabilities, fitted on the second one's leave-one-out predictions.

    **It may change predictions.** Its weights suit the source domains, and do not move under shift. A fitted object
    keeps the validation rows, **and so does its saved file**.

    Parameters
    ----------
    penalty : float, default=5.0
        The L2 penalty on the distance of weights and offsets from temperature scaling, against the summed
        log-likelihood.

    Attributes
    ----------
    weights_ : ndarray of shape (2,)
        Those of the model and of the second model.
    offsets_ : ndarray of shape (n_classes,)

    Examples
    --------
    >>> rows = Outputs([[2, 0]] * 200, features=[[0], [0], [0], [1]] * 50)
    >>> Stacking().fit(rows, [0, 0, 0, 1] * 50).predict(rows[:4])
    array([0, 0, 0, 1])
    """

    def __init__(self, penalty: float = 5.0) -> None:
        self.penalty = penalty

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.penalty, "penalty")
        members, labels, counts = self._fit_members(fit_guarded_temperature(outputs, labels, weights))
        self.weights_, self.offsets_ = fit_log_linear(members, labels, counts, self.penalty)

    def _logits(self, outputs: Outputs) -> np.ndarray:
        return log_linear(self._members(outputs), self.weights_, self.offsets_)


def _as_logits(scores: np.ndarray, outputs: Outputs) -> np.ndarray:
    """A class that the model masks is masked for the second model too."""
    return np.where(np.isneginf(outputs.logits), -np.inf, np.log(scores.clip(LOWEST_SCORE)))
