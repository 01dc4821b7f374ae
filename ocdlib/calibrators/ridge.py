"""The plain baseline for a few labels: temperature scaling, then a ridge-penalised temperature and class offsets."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.log_linear import fit_log_linear, log_linear
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import as_labels, check_number
from ocdlib.core.outputs import Outputs


class RidgeUpdate(Calibrator):
    """Temperature scaling on the validation rows, which a few labels of the new domain then move.

    `learn` fits one scale of the logits and an offset for each class. A ridge penalty holds them near 1 and 0.
    **It may change predictions.**

    Parameters
    ----------
    penalty : float, default=2.0
        The L2 penalty, against the summed log-likelihood. 2 is a Gaussian prior with a standard deviation of 0.5.

    Attributes
    ----------
    source_temperature_ : float
        The T of plain temperature scaling.
    scale_ : float
        What the logits are multiplied by after that.
    offsets_ : ndarray of shape (n_classes,)

    Examples
    --------
    The model is right in 75% of the validation rows, and in 40% of 25 new ones.

    >>> ridge = RidgeUpdate().fit([[2, 0]] * 100, [0, 0, 0, 1] * 25)
    >>> ridge.learn([[2, 0]] * 25, [0] * 10 + [1] * 15).predict_proba([[2, 0]]).round(2)
    array([[0.46, 0.54]])
    """

    is_temperature = False
    is_exportable = False

    def __init__(self, penalty: float = 2.0) -> None:
        self.penalty = penalty

    def learn(self, outputs: Outputs | ArrayLike, y: ArrayLike) -> Self:
        """Fit the scale and the offsets, in place of any earlier `learn`.

        Parameters
        ----------
        outputs : Outputs or array-like of shape (n_samples, n_classes)
            Random rows of the new domain.
        y : array-like of shape (n_samples,)
            Their labels, of the kind that ``fit`` got.

        Returns
        -------
        self : object
        """
        outputs = self._checked(outputs)
        labels = as_labels(y, outputs.shape, self.classes_)
        scales, self.offsets_ = fit_log_linear(self._members(outputs), labels, np.ones(len(labels)), self.penalty)
        self.scale_ = float(scales[0])
        return self

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.penalty, "penalty")
        self.source_temperature_ = fit_guarded_temperature(outputs, labels, weights).temperature
        self.scale_, self.offsets_ = 1.0, np.zeros(outputs.shape[1])

    def _members(self, outputs: Outputs) -> np.ndarray:
        return log_softmax(outputs.floats("logits") / self.source_temperature_, axis=1)[None]

    def _logits(self, outputs: Outputs) -> np.ndarray:
        return log_linear(self._members(outputs), np.array([self.scale_]), self.offsets_)
