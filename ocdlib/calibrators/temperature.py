"""One temperature for every example, from the validation logits."""

import numpy as np

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import BOUNDS, Weights, fit_temperature, label_target, solve, warn_at_bound
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_number
from ocdlib.core.logits import centre
from ocdlib.core.outputs import Outputs

PERTURBED_BOUNDS = (0.05, 5.0)


class FixedTemperature(Calibrator):
    """Divide the logits by a temperature that you give. The default, 1, is no calibration at all.

    Parameters
    ----------
    temperature : float, default=1.0
    """

    def __init__(self, temperature: float = 1.0) -> None:
        self.temperature = temperature

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.temperature, "temperature", *BOUNDS)
        self.temperature_ = float(self.temperature)


class TemperatureScaling(Calibrator):
    """Temperature scaling (Guo et al. 2017): the T that minimises the validation labels' negative log-likelihood.

    It suits data like the validation set. Under a domain shift it leaves the model over-confident.

    Three guards act where the labels cannot show that T. Outliers are left out: a few rows that are wrong by a huge
    margin, and those whose label has a fill value such as -100. With hardly any errors, T goes no lower than where the
    model expects three. With under 100 rows, T is shrunk towards 1. ocdlib's other temperature methods start from this
    same fit.

    No temperature mends a model that was trained with class weights: use `AutoCalibrator`.

    Parameters
    ----------
    published : bool, default=False
        ``True`` drops the guards, to reproduce a paper. Its id is ``"ts_published"``.

    Attributes
    ----------
    temperature_ : float
        At most 1e6, which a model no better than chance gets, with a warning.

    Examples
    --------
    >>> ts = TemperatureScaling().fit([[2, 0]] * 100, [0, 0, 0, 1] * 25)
    >>> round(ts.temperature_, 4), ts.predict_proba([[2, 0]]).round(2)
    (1.8205, array([[0.75, 0.25]]))
    >>> TemperatureScaling().fit([[2, 0]] * 4, [0, 0, 0, 1]).temperature_
    1.0
    """

    published = False  # For a subclass that has parameters of its own.

    def __init__(self, published: bool = False) -> None:
        self.published = published

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        if self.published:
            self.temperature_ = warn_at_bound(fit_temperature(outputs.logits, labels, weights=weights))
        else:
            self.temperature_ = fit_guarded_temperature(outputs, labels, weights).temperature


class SoftenedTemperatureScaling(Calibrator):
    """Temperature scaling's T times a fixed ``factor``: the plainest guess that a new domain will be harder.

    It is a control. A method that does no better has learned nothing about the shift. The default factor was picked
    after seeing target domains, and makes the model under-confident where the shift is mild.

    Parameters
    ----------
    factor : float, default=4/3
    """

    def __init__(self, factor: float = 4 / 3) -> None:
        self.factor = factor

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.factor, "factor", 0.01, 100)
        self.temperature_ = self.factor * fit_guarded_temperature(outputs, labels, weights).temperature


class PerturbedTemperatureScaling(Calibrator):
    """PerturbTS (Tomani et al. 2021): temperature scaling on the validation set pooled with noisy copies of it.

    It fits on the view ``"noise"``, one draw for each level of noise, and keeps T within [0.05, 5]. It prepares for
    a severe shift, and is under-confident without one.
    """

    def needs(self, fitting: bool) -> set[str]:
        return {"noise"} if fitting else set()

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        copies = [base_fit.outputs.logits, *base_fit.outputs.require("noise")]
        labels, counts = np.tile(base_fit.labels, len(copies)), np.tile(base_fit.counts, len(copies))
        temperature = fit_temperature(np.concatenate(copies), labels, PERTURBED_BOUNDS, counts)
        self.temperature_ = base_fit.guard(temperature, PERTURBED_BOUNDS)


class UnrelatedTemperatureScaling(Calibrator):
    """Temperature scaling on the validation set and a little unrelated data, on which every class is equally right.

    The idea is that of Roschewitz et al. (2025). It fits on the view ``"unrelated"``.

    Parameters
    ----------
    share : float, default=0.1
        The weight of all unrelated rows together, as a multiple of that of the validation rows.
    """

    def __init__(self, share: float = 0.1) -> None:
        self.share = share

    def needs(self, fitting: bool) -> set[str]:
        return {"unrelated"} if fitting else set()

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_number(self.share, "share")
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        outputs, labels, weights = base_fit.outputs, base_fit.labels, base_fit.counts
        own = centre(outputs.floats("logits"))
        draws = centre(outputs.floats("unrelated"))
        uniform_target = np.average(draws.mean(axis=(0, 2)), weights=weights)
        target = (label_target(own, labels, weights) + self.share * uniform_target) / (1 + self.share)
        all_weights = np.concatenate([weights, np.tile(self.share * weights / len(draws), len(draws))])
        self.temperature_ = base_fit.guard(solve(np.concatenate([own, *draws]), target, weights=all_weights))
