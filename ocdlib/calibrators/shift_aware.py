"""A temperature for each image, which rises with the evidence that the image is out of domain.

In the functions that take ``xp``, it is NumPy here, and torch in a calibrated model.
"""

from math import log
from typing import Any

import numpy as np
from scipy.optimize import brentq

from ocdlib.calibrators._numerics.guards import FEWEST_ERRORS, GuardedFit, fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_choice
from ocdlib.core.logits import MASKED
from ocdlib.core.outputs import Outputs

STYLE_VIEWS = {"clusters": "cluster_styles", "domains": "domain_styles"}
IN_DOMAIN_BUDGET = 0.02  # The most that the mean confidence on validation images may fall.
DOUBT_PER_ERROR = 2  # On validation images, views are trusted with this much doubt for each real error.
# Agreement can fall below chance, which no temperature reaches. At this factor little is left to soften.
MAX_RATIO = 20
BISECTIONS = 30
TINY = 1e-30


class ShiftAwareTemperatureScaling(Calibrator):
    """Temperature scaling that softens an image's prediction when the image is unusual and its views disagree.

    Let c be an image's confidence under plain temperature scaling, and a the mean probability that four views of it
    (in three source styles, and flipped or shifted) give to the same class. Its *doubt* is ``max(0, c - a)``. Let d be
    its squared distance to the tenth nearest reference image: the geometric mean of that at the model's middle stage
    and that in the logits, or with two classes the former alone. Its T gives the confidence
    ``c - trust * max(0, 1 - h / d) * doubt``, and is at most 20 times that of plain scaling.

    Both numbers come from the validation images. ``trust`` is below 1 if the views doubt these images more than twice
    as much as the model errs on them, as happens where style is part of the class. h is their median d, raised if
    need be until their mean confidence falls by only 2 points.

    It needs no target data, and five forward passes an image. `ocdlib.calibrate` measures what it reads. It was
    designed while looking at the target domains of four benchmarks. It never gives more confidence than plain scaling,
    so where that is already too low it is worse.

    Parameters
    ----------
    styles : {"clusters", "domains"}, default="clusters"
        ``"clusters"`` takes the styles from k-means on the validation images, and ``"domains"`` from their domains.
    reference : {"validation", "train"}, default="validation"
        Whether d is measured to the ``"validation"`` images or to the ``"train"`` images.
    check_views : bool, default=True
        ``False`` gives the method's first form, which failed its blind test: ``trust`` is 1, h is the median,
        and d is measured in the logits alone (with two classes, at the last stage). It gains a little more under a
        severe shift, costs more in domain, and fails where the views mislead.

    Attributes
    ----------
    source_temperature_ : float
        The T of plain temperature scaling.
    trust_, home_distance_ : float
        ``trust`` and h above.
    checked_ : bool
        Whether the views were checked.
    """

    is_exportable = True

    def __init__(self, styles: str = "clusters", reference: str = "validation", check_views: bool = True) -> None:
        self.styles = styles
        self.reference = reference
        self.check_views = check_views

    def needs(self, fitting: bool) -> set[str]:
        check_choice(self.styles, "styles", STYLE_VIEWS)
        check_choice(self.reference, "reference", ["validation", "train"])
        check_choice(self.check_views, "check_views", [True, False])
        if fitting and not self.check_views:
            return {self.reference}
        return {self.reference, STYLE_VIEWS[self.styles], "moved"}

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        self.needs(fitting=True)
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        self.source_temperature_ = base_fit.temperature
        self._fit_views(base_fit)

    def _fit_views(self, base_fit: GuardedFit) -> None:
        """Learn ``trust_`` and ``home_distance_``, given ``source_temperature_``."""
        outputs, labels, weights = base_fit.outputs, base_fit.labels, base_fit.counts
        self.checked_ = bool(self.check_views)
        distance = self._distance(outputs)
        self.trust_ = 1.0
        self.home_distance_ = _median(distance, weights)
        if not self.checked_:
            return

        confidence, agreement = self._confidence_and_agreement(outputs)
        doubt = np.maximum(confidence - agreement, 0)
        errors = max(weights @ (outputs.logits.argmax(axis=1) != labels), FEWEST_ERRORS)
        self.trust_ = float(min(1, DOUBT_PER_ERROR * errors / max(weights @ doubt, TINY)))

        def excess_fall(log_distance: float) -> float:
            fall = self.trust_ * remoteness(np, distance, np.exp(log_distance)) * doubt
            return float(np.average(fall, weights=weights)) - IN_DOMAIN_BUDGET

        if excess_fall(lowest := log(self.home_distance_)) > 0:
            self.home_distance_ = float(np.exp(brentq(excess_fall, lowest, log(distance.max()))))

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        xp = outputs.xp
        confidence, agreement = self._confidence_and_agreement(outputs)
        doubt = xp.clip(confidence - agreement, 0, None)
        fall = self.trust_ * remoteness(xp, self._distance(outputs), self.home_distance_) * doubt
        ratio = _softening(xp, _centred(xp, outputs.floats("logits")) / self.source_temperature_, confidence - fall)
        return self.source_temperature_ * xp.where(fall > 0, ratio, xp.ones_like(ratio))

    def _distance(self, outputs: Outputs) -> np.ndarray:
        """The geometric mean of each image's `distance_columns`."""
        distances = outputs.floats(self.reference)
        columns = distance_columns(distances.shape[1], outputs.shape[1], self.checked_)
        product = outputs.xp.stack([distances[:, column] for column in columns]).prod(axis=0)
        return outputs.xp.clip(product ** (1 / len(columns)), TINY, None)

    def _confidence_and_agreement(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """The probability of each image's predicted class, and the mean probability that its views give to that."""
        xp = outputs.xp
        temperature = self.source_temperature_
        centred = _centred(xp, outputs.floats("logits"))
        views = xp.concatenate([outputs.floats(STYLE_VIEWS[self.styles]), outputs.floats("moved")])
        odds = xp.exp(_centred(xp, views) / temperature)
        agreement = ((odds * _is_predicted(xp, centred)).sum(axis=-1) / odds.sum(axis=-1)).mean(axis=0)
        return 1 / xp.exp(centred / temperature).sum(axis=-1), agreement


def distance_columns(n_columns: int, n_classes: int, checked: bool) -> list[int]:
    """Which of the distances, one for each stage and then one for the logits, the method reads.

    Given only those columns, it picks them all again. Two logits have hardly any direction, so a binary model's
    distance is never that of its logits.
    """
    logits = n_columns - 1
    middle_stage = logits // 2
    last_stage = max(logits - 1, 0)
    if n_classes == 2:
        return [middle_stage if checked else last_stage]
    return sorted({middle_stage, logits}) if checked else [logits]


def remoteness(xp: Any, distance: Any, typical_distance: Any) -> Any:
    """The share of each image's distance that is in excess of the typical one: 0 in domain, and near 1 far away."""
    return xp.clip(1 - typical_distance / distance, 0, None)


def _centred(xp: Any, logits: Any) -> Any:
    return xp.clip(logits - xp.amax(logits, axis=-1, keepdims=True), MASKED, None)


def temperature_for_confidence(xp: Any, logits: Any, proba: Any) -> Any:
    """For each row, the divisor of its ``logits`` at which their predicted class has the probability in ``proba``."""
    centred = _centred(xp, logits)
    return _softening(xp, centred, (proba * _is_predicted(xp, centred)).sum(axis=-1), least=1 / MAX_RATIO)


def _is_predicted(xp: Any, centred: Any) -> Any:
    return (centred == 0) & (xp.where(centred == 0, 1, 0).cumsum(-1) == 1)  # The first, as in argmax.


def _softening(xp: Any, centred: Any, confidence: Any, least: float = 1.0) -> Any:
    """For each row, the divisor from ``least`` to `MAX_RATIO` that brings its confidence to the one given."""
    log_ratio = xp.zeros_like(confidence) + log(least)
    step = log(MAX_RATIO / least)
    for _ in range(BISECTIONS):
        step /= 2
        is_too_sure = confidence * xp.exp(centred / xp.exp(log_ratio + step)[:, None]).sum(axis=-1) < 1
        log_ratio = xp.where(is_too_sure, log_ratio + step, log_ratio)
    return xp.exp(log_ratio)


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    """With whole weights, the ordinary median of the repeated values."""
    lower, upper = (sign * np.quantile(sign * values, 0.5, weights=weights, method="inverted_cdf") for sign in (1, -1))
    return float(lower + upper) / 2
