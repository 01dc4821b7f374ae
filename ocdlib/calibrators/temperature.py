"""One temperature for every example, from the validation logits."""

import numpy as np

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.solver import BOUNDS, Weights, fit_temperature, warn_at_bound
from ocdlib.core.checks import check_number
from ocdlib.core.outputs import Outputs

PERTURBED_BOUNDS = (0.05, 5.0)


class FixedTemperature(Calibrator):
    """Divide the logits by a temperature that you give. The default, 1, is no calibration at all."""

    def __init__(self, temperature: float = 1.0) -> None:
        self.temperature = temperature

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.temperature, "temperature", *BOUNDS)
        self.temperature_ = float(self.temperature)


class TemperatureScaling(Calibrator):
    """Temperature scaling (Guo et al. 2017): the T that makes the validation labels likeliest.

    It suits data like the validation set. Under a domain shift it leaves the model over-confident. With few labels
    it overfits: see `ocdlib.FewLabelCalibrator`.

    Attributes
    ----------
    temperature_ : float
        Between 1e-4 and 1e6. A fit that ends at either bound warns.

    Examples
    --------
    >>> ts = TemperatureScaling().fit([[2, 0]] * 4, [0, 0, 0, 1])
    >>> round(ts.temperature_, 4), ts.predict_proba([[2, 0]]).round(2)
    (1.8205, array([[0.75, 0.25]]))
    """

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        self.temperature_ = warn_at_bound(fit_temperature(outputs.logits, labels, weights=weights))


class SoftenedTemperatureScaling(Calibrator):
    """Temperature scaling's T times a fixed ``factor``: the plainest guess that a new domain will be harder.

    It is a control. A method that does no better has learned nothing about the shift. The default factor was picked
    after seeing target domains, and makes the model under-confident where the shift is mild.
    """

    def __init__(self, factor: float = 4 / 3) -> None:
        self.factor = factor

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.factor, "factor", 0.01, 100)
        self.temperature_ = self.factor * warn_at_bound(fit_temperature(outputs.logits, labels, weights=weights))


class PerturbedTemperatureScaling(Calibrator):
    """PerturbTS (Tomani et al. 2021): temperature scaling on the validation set pooled with noisy copies of it.

    It fits on the view ``"noise"``, one draw for each level of noise, and keeps T within [0.05, 5]. It prepares for
    a severe shift, and is under-confident without one.
    """

    def needs(self, fitting: bool) -> set[str]:
        return {"noise"} if fitting else set()

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        copies = [outputs.logits, *outputs.require("noise")]
        weights = None if weights is None else np.tile(weights, len(copies))
        temperature = fit_temperature(np.concatenate(copies), np.tile(labels, len(copies)), PERTURBED_BOUNDS, weights)
        self.temperature_ = warn_at_bound(temperature, PERTURBED_BOUNDS)
