"""CPCS, calibrated prediction with covariate shift: temperature scaling on importance-weighted validation rows.

Park et al. (2020), "Calibrated Prediction with Covariate Shift via Unsupervised Domain Adaptation", AISTATS.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import BOUNDS, Weights
from ocdlib.calibrators._numerics.transductive import Transductive
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs

LARGEST_WEIGHT = 1000  # As in the authors' code.
MAX_RATIO = 20  # To plain temperature scaling's T.


class ImportanceWeightedTemperatureScaling(Transductive, Calibrator):
    """CPCS, calibrated prediction with covariate shift (Park et al. 2020): the T with the least weighted Brier score.

    `settle` trains a discriminator between the validation rows and unlabelled rows of the new domain. A validation
    row's importance weight is the density ratio that this estimates, plus one half. The authors learn features, and
    train and calibrate a small network. We use a regularised logistic regression, on the ``features`` if both sides
    have them, and else on the probabilities.

    It assumes that the validation set holds rows like the new ones, so it does little under a severe shift. A fitted
    object keeps the validation rows, **and so does its saved file**.

    Attributes
    ----------
    source_temperature_ : float
        The T of plain temperature scaling.
    temperature_ : float
        The T for the target domain, after `settle`.

    Examples
    --------
    The model is right in 90% of rows of one kind and in 60% of the other, which is all that the new domain has.

    >>> rows = Outputs([[2, 0]] * 1000, features=[[0]] * 500 + [[1]] * 500)
    >>> cpcs = ImportanceWeightedTemperatureScaling().fit(rows, ([0] * 9 + [1]) * 50 + ([0] * 6 + [1] * 4) * 50)
    >>> cpcs.settle(rows[500:]).predict_proba([[2, 0]]).round(2)
    array([[0.65, 0.35]])
    """

    is_exportable = True

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Set T for a target domain, in place of any earlier `settle`.

        Parameters
        ----------
        outputs : Outputs or array-like of shape (n_samples, n_classes)
            Unlabelled rows of the target domain. A few hundred are enough.

        Returns
        -------
        self : object
        """
        outputs = self._checked(outputs)
        weights = self.counts_ * self.importance(outputs)
        rows = np.arange(len(self.labels_))

        def weighted_brier(log_ratio: float) -> float:
            error = softmax(self.logits_, self.source_temperature_ * np.exp(log_ratio))
            error[rows, self.labels_] -= 1
            return float(weights @ np.einsum("ij,ij->i", error, error))

        limit = np.log(MAX_RATIO)
        log_ratio = minimize_scalar(weighted_brier, bounds=(-limit, limit), options={"xatol": 1e-6}).x
        shrinkage = min(self.trust_, len(outputs) / ENOUGH_ROWS)
        self.temperature_ = float(np.clip(self.source_temperature_ * np.exp(shrinkage * log_ratio), *BOUNDS))
        return self

    def importance(self, outputs: Outputs) -> np.ndarray:
        """The importance weight of each validation row, for a target domain.

        Parameters
        ----------
        outputs : Outputs
            Unlabelled rows of the target domain.

        Returns
        -------
        weights : ndarray of shape (n_validation,)
        """
        if self.features_ is None or outputs.features is None:
            source, target = (softmax(logits, self.source_temperature_) for logits in (self.logits_, outputs.logits))
        else:
            source = self.features_
            target = outputs.floats("features", self.features_.shape[1])
        is_new = np.repeat([False, True], [len(source), len(target)])
        n_each = min(self.counts_.sum(), len(target))  # Both sides weigh the same, so the odds are a density ratio.
        weights = n_each * np.concatenate([self.counts_ / self.counts_.sum(), np.full(len(target), 1 / len(target))])
        inputs = StandardScaler().fit_transform(np.concatenate([source, target]), sample_weight=weights)
        n_varying = np.maximum(1, np.count_nonzero(np.ptp(inputs, axis=0)))  # The prior expects log-odds near 1.
        # Dividing the weights multiplies the L2 penalty, whose parameter scikit-learn 1.10 renames.
        classifier = LogisticRegression(max_iter=1000).fit(inputs, is_new, weights / n_varying)
        return np.exp(classifier.decision_function(inputs[~is_new]).clip(max=np.log(LARGEST_WEIGHT))) + 0.5

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        self._forget_settle()
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        self.source_temperature_ = base_fit.temperature
        self.trust_ = base_fit.shrinkage_weight(n_parameters=1)
        self.logits_ = base_fit.outputs.logits
        self.features_ = base_fit.outputs.features
        self.labels_ = base_fit.labels
        self.counts_ = base_fit.counts

    def _temperature(self, outputs: Outputs) -> float:
        self._check_settled()
        return self.temperature_
