"""A temperature from the validation rows that look most like the new domain's."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import BOUNDS, Weights
from ocdlib.calibrators.atc import NOT_SETTLED
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs

LARGEST_WEIGHT = 1000  # As in the authors' code.
MAX_RATIO = 20  # To plain temperature scaling's T.


class ImportanceWeightedTemperatureScaling(Calibrator):
    """CPCS (Park et al. 2020), without its learning of features: the T with the least weighted Brier score.

    `settle` trains a classifier to tell validation rows from unlabelled rows of the new domain. A validation row's
    weight is its odds of being new, plus one half. The authors train and calibrate a small network. We use a
    regularised logistic regression, on the ``features`` if both sides have them, and else on the probabilities.

    It assumes that the validation set holds rows like the new ones, so it does little under a severe shift. A fitted
    object keeps the validation rows, **and so does its saved file**.

    Attributes
    ----------
    source_temperature_ : float
    temperature_ : float
        Only after `settle`.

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
        """Set T from unlabelled rows of the new domain."""
        outputs = self._checked(outputs)
        weights, rows = self.counts_ * self.importance(outputs), np.arange(len(self.labels_))

        def weighted_brier(log_ratio: float) -> float:
            error = softmax(self.logits_, self.source_temperature_ * np.exp(log_ratio))
            error[rows, self.labels_] -= 1
            return float(weights @ np.einsum("ij,ij->i", error, error))

        limit = np.log(MAX_RATIO)
        log_ratio = minimize_scalar(weighted_brier, bounds=(-limit, limit), options={"xatol": 1e-6}).x
        weight = min(self.trust_, len(outputs) / ENOUGH_ROWS)
        self.temperature_ = float(np.clip(self.source_temperature_ * np.exp(weight * log_ratio), *BOUNDS))
        return self

    def importance(self, outputs: Outputs) -> np.ndarray:
        """The weight of each validation row, for the domain of these unlabelled rows."""
        if self.features_ is None or outputs.features is None:
            old, new = (softmax(logits, self.source_temperature_) for logits in (self.logits_, outputs.logits))
        else:
            old, new = self.features_, outputs.floats("features", self.features_.shape[1])
        is_new = np.repeat([False, True], [len(old), len(new)])
        n_each = min(self.counts_.sum(), len(new))  # Both sides weigh the same, so that the odds are a density ratio.
        weights = n_each * np.concatenate([self.counts_ / self.counts_.sum(), np.full(len(new), 1 / len(new))])
        inputs = StandardScaler().fit_transform(np.concatenate([old, new]), sample_weight=weights)
        n_varying = np.maximum(1, np.count_nonzero(np.ptp(inputs, axis=0)))  # The prior expects log-odds near 1.
        classifier = LogisticRegression(C=1 / n_varying, max_iter=1000).fit(inputs, is_new, weights)
        return np.exp(classifier.decision_function(inputs[~is_new]).clip(max=np.log(LARGEST_WEIGHT))) + 0.5

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        self.__dict__.pop("temperature_", None)  # What was settled belongs to the earlier fit.
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        self.source_temperature_, self.trust_ = base_fit.temperature, base_fit.shrinkage_weight(n_parameters=1)
        self.logits_, self.features_ = base_fit.outputs.logits, base_fit.outputs.features
        self.labels_, self.counts_ = base_fit.labels, base_fit.counts

    def _temperature(self, outputs: Outputs) -> float:
        if not hasattr(self, "temperature_"):
            raise NotFittedError(NOT_SETTLED)
        return self.temperature_
