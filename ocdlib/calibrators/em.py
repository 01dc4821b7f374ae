"""EM with BCTS: expectation-maximisation of the target's class prior, after bias-corrected temperature scaling.

Saerens et al. (2002), "Adjusting the Outputs of a Classifier to New a Priori Probabilities", Neural Computation.
Alexandari et al. (2020), "Maximum Likelihood with Bias-Corrected Calibration is Hard-To-Beat at Label Shift
Adaptation", ICML.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from ocdlib.calibrators._numerics.guards import ENOUGH_ROWS, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators._numerics.transductive import Transductive
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_number
from ocdlib.core.logits import centre, softmax
from ocdlib.core.outputs import Outputs

# As in the authors' code.
MAX_ITER = 100
TOLERANCE = 1e-6

TINY = float(np.finfo(float).tiny)


class ClassShareEM(Transductive, Calibrator):
    """EM for label shift, after bias-corrected temperature scaling (Alexandari et al. 2020).

    ``fit`` learns a temperature and an offset for each class. `settle` finds the maximum-likelihood class prior of the
    unlabelled rows, and multiplies each probability by its class's target prior over its source prior. The source prior
    is the mean prediction on the validation rows, so those rows themselves show no shift.

    **It may change predictions.** It is right under pure label shift, and it takes any other shift for one. With under
    100 rows on either side, the target prior is shrunk towards the source's.

    Parameters
    ----------
    penalty : float, default=5.0
        The L2 penalty on the offsets and on the change in log T, against the summed log-likelihood. It keeps the offset
        of a class without validation rows finite. The authors have none.

    Attributes
    ----------
    source_temperature_ : float
        The T of bias-corrected temperature scaling.
    offsets_ : ndarray of shape (n_classes,)
        Its biases.
    source_shares_ : ndarray of shape (n_classes,)
        The source's class prior.
    shares_ : ndarray of shape (n_classes,)
        The target's class prior, after `settle`.

    Examples
    --------
    >>> em = ClassShareEM().fit([[2, 0], [0, 2]] * 100, [0, 1] * 90 + [1, 0] * 10)
    >>> em.settle([[2, 0]] * 74 + [[0, 2]] * 26).shares_.round(2)
    array([0.8, 0.2])
    """

    is_temperature = False
    is_exportable = False
    _set_by_settle = ("shares_",)

    def __init__(self, penalty: float = 5.0) -> None:
        self.penalty = penalty

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Estimate the class prior of a target domain, in place of any earlier `settle`.

        Parameters
        ----------
        outputs : Outputs or array-like of shape (n_samples, n_classes)
            Unlabelled rows of the target domain. A few hundred are enough.

        Returns
        -------
        self : object
        """
        proba = softmax(self._source_logits(self._checked(outputs)))
        prior = self.source_shares_
        for _ in range(MAX_ITER):
            previous = prior
            ratios = prior / self.source_shares_
            prior = ratios * (1 / (proba @ ratios).clip(TINY) @ proba) / len(proba)  # The mean posterior.
            if abs(prior - previous).max() <= TOLERANCE:
                break
        weight = min(self.trust_, len(proba) / ENOUGH_ROWS)
        self.shares_ = (weight * prior + (1 - weight) * self.source_shares_).clip(TINY)
        return self

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.penalty, "penalty")
        self._forget_settle()
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        scaled = centre(base_fit.outputs.floats("logits")) / base_fit.temperature
        labels, counts = base_fit.labels, base_fit.counts
        rows = np.arange(len(labels))
        total = counts.sum()

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            log_scale, offsets = parameters[0], parameters[1:]
            rescaled = scaled * np.exp(log_scale)
            residual = softmax(rescaled + offsets)
            loss = self.penalty * parameters @ parameters - counts @ np.log(residual[rows, labels].clip(TINY))
            residual[rows, labels] -= 1
            gradient = np.append(counts @ (residual * rescaled).sum(axis=1), counts @ residual)
            return loss / total, (gradient + 2 * self.penalty * parameters) / total

        best = minimize(loss_and_gradient, np.zeros(1 + scaled.shape[1]), method="L-BFGS-B", jac=True, tol=1e-11).x
        self.source_temperature_ = base_fit.temperature / float(np.exp(best[0]))
        self.offsets_ = best[1:]
        self.source_shares_ = (counts @ softmax(self._source_logits(base_fit.outputs)) / total).clip(TINY)
        self.trust_ = base_fit.shrinkage_weight(n_parameters=1)

    def _source_logits(self, outputs: Outputs) -> np.ndarray:
        return outputs.floats("logits") / self.source_temperature_ + self.offsets_

    def _logits(self, outputs: Outputs) -> np.ndarray:
        self._check_settled()
        return self._source_logits(outputs) + np.log(self.shares_) - np.log(self.source_shares_)
