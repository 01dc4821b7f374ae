"""ATC, average thresholded confidence: an estimate of the target accuracy, and the temperature that matches it.

Garg et al. (2022), "Leveraging Unlabeled Data to Predict Out-of-Distribution Performance", ICLR.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators._numerics.transductive import (
    Transductive,
    atc_accuracy,
    atc_threshold,
    atc_tie_share,
    matching_temperature,
)
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs


class ATCTemperatureScaling(Transductive, Calibrator):
    """ATC, average thresholded confidence (Garg et al. 2022): the T at which mean confidence is its estimated accuracy.

    ``fit`` finds the confidence, after temperature scaling, below which lie as many validation examples as there are
    errors. The share of target examples above it estimates their accuracy. Solving for T is our addition.

    **It uses unlabelled target data**: give `settle` a few hundred rows of the new domain before you predict. It sets
    one T, within a factor of 100 of plain temperature scaling's. With under 100 rows on either side, T is shrunk
    towards that.

    Attributes
    ----------
    threshold_ : float
        The confidence from which a prediction counts as right.
    tie_share_ : float
        How much of a prediction exactly at the threshold counts as right. This is our addition, for scores with ties.
    source_temperature_ : float
        The T of plain temperature scaling.
    temperature_ : float
        The T for the target domain, after `settle`.

    Examples
    --------
    >>> atc = ATCTemperatureScaling().fit([[2, 0], [3, 0], [4, 0], [5, 0]] * 25, [0, 1, 0, 0] * 25)
    >>> target = [[2, 0]] * 40 + [[4, 0]] * 60
    >>> atc.estimate_accuracy(target)
    0.6
    >>> float(atc.settle(target).predict_proba(target).max(axis=1).mean().round(2))
    0.6
    """

    is_exportable = True
    tie_share_ = 1.0

    def estimate_accuracy(self, outputs: Outputs | ArrayLike) -> float:
        """ATC's estimate of the accuracy on these unlabelled rows. It has no guarantee, and tends to be too high.

        Parameters
        ----------
        outputs : Outputs or array-like of shape (n_samples, n_classes)
            Unlabelled rows of the target domain.

        Returns
        -------
        accuracy : float
        """
        confidence = softmax(self._checked(outputs).logits, self.source_temperature_).max(axis=1)
        return atc_accuracy(confidence, self.threshold_, self.tie_share_)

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
        confidence = softmax(outputs.logits, self.source_temperature_).max(axis=1).mean()
        weight = min(self.trust_, len(outputs) / ENOUGH_ROWS)
        accuracy = weight * self.estimate_accuracy(outputs) + (1 - weight) * confidence
        self.temperature_ = matching_temperature(outputs.logits, accuracy, self.source_temperature_)
        return self

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        self._forget_settle()
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        self.source_temperature_ = base_fit.temperature
        self.trust_ = base_fit.shrinkage_weight(n_parameters=1)
        confidence = softmax(outputs.logits, self.source_temperature_).max(axis=1)
        correct = outputs.logits.argmax(axis=1) == labels
        self.threshold_ = atc_threshold(confidence, correct, weights)
        self.tie_share_ = atc_tie_share(confidence, correct, self.threshold_, weights)

    def _temperature(self, outputs: Outputs) -> float:
        self._check_settled()
        return self.temperature_
