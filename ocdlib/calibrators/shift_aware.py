"""A temperature for each image, which rises with the evidence that the image is far from home.

The functions that take ``xp`` are the whole of prediction. ``xp`` is NumPy here and torch in a calibrated model, so
they use only what both spell alike, and never branch on a value.
"""

import warnings
from math import log
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.solver import BOUNDS, MASKED, Weights, fit_temperature, softmax, warn_at_bound
from ocdlib.core.checks import check_choice
from ocdlib.core.outputs import Outputs

STYLE_VIEWS = {"clusters": "cluster_styles", "domains": "domain_styles"}
HOME_BUDGET = 0.02  # The most that the mean confidence on validation images may fall.
DOUBT_PER_ERROR = 2  # On validation images, views are trusted with this much doubt for each real error.
FEWEST_ERRORS = 3  # The rule of three: seeing no error in n rows shows only that the rate is below 3 / n.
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
    styles
        ``"clusters"`` takes the styles from k-means on the validation images, and ``"domains"`` from their domains.
    reference
        Whether d is measured to the ``"validation"`` images or to the ``"train"`` images.
    check_views
        ``False`` gives the method of release 0.1: ``trust`` is 1, h is the median, and d is measured in the logits
        alone (with two classes, at the last stage). It gains a little more under a severe shift, costs more at home,
        and fails where the views mislead.

    Attributes
    ----------
    source_temperature_ : float
        The T of plain temperature scaling. A validation set with hardly any errors cannot show how sure to be, so a T
        below 1 goes no lower than where the model expects three errors in it.
    trust_, home_distance_ : float
        ``trust`` and h above.
    checked_ : bool
        Whether the views were checked.
    """

    # The files of release 0.1 hold neither.
    trust_, checked_ = 1.0, False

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
        weights = np.ones(len(labels)) if weights is None else weights
        self.checked_ = bool(self.check_views) and any(name in outputs.views for name in self.needs(fitting=False))
        distance = pooled_distance(np, self._distances(outputs))
        temperature = warn_at_bound(fit_temperature(outputs.logits, labels, weights=weights))
        self.trust_, self.home_distance_ = 1.0, _median(distance, weights)
        if not self.checked_:
            if self.check_views:  # Release 0.1 was fitted without views, and such calls keep their results.
                message = "The validation outputs have no views to check, so this is the method of check_views=False."
                warnings.warn(message, stacklevel=3)
            # With no validation error, plain scaling would be sure of everything, and no softening could undo that.
            self.source_temperature_ = 1.0 if temperature == BOUNDS[0] else temperature
            return

        self.source_temperature_ = cautious_temperature(temperature, outputs.logits, weights)
        confidence, agreement = self._confidence_and_agreement(outputs)
        doubt = np.maximum(confidence - agreement, 0)
        errors = max(weights @ (outputs.logits.argmax(axis=1) != labels), FEWEST_ERRORS)
        self.trust_ = float(min(1, DOUBT_PER_ERROR * errors / max(weights @ doubt, TINY)))

        def overspend(log_home: float) -> float:
            fall = self.trust_ * remoteness(np, distance, np.exp(log_home)) * doubt
            return float(np.average(fall, weights=weights)) - HOME_BUDGET

        if overspend(lowest := log(self.home_distance_)) > 0:
            self.home_distance_ = float(np.exp(brentq(overspend, lowest, log(distance.max()))))

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        logits = outputs.logits.astype(float)
        return shift_aware_temperature(np, self, logits, self._views(outputs), self._distances(outputs))

    def _distances(self, outputs: Outputs) -> np.ndarray:
        distances = outputs.require(self.reference)
        return distances[:, distance_columns(distances.shape[1], outputs.shape[1], self.checked_)].astype(float)

    def _views(self, outputs: Outputs) -> np.ndarray:
        return np.concatenate([outputs.require(STYLE_VIEWS[self.styles]), outputs.require("moved")], dtype=float)

    def _confidence_and_agreement(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        logits = outputs.logits.astype(float)
        return confidence_and_agreement(np, logits, self._views(outputs), self.source_temperature_)

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self:
        return super()._restore(state | {"parameters": {"check_views": False} | state["parameters"]}, model)


def distance_columns(n_columns: int, n_classes: int, checked: bool) -> list[int]:
    """Which of the distances, one for each stage and then one for the logits, the method reads.

    Given only those columns, it picks them all again. Two logits have hardly any direction, so a binary model's
    distance is never that of its logits.
    """
    logits = n_columns - 1
    middle_stage, last_stage = logits // 2, max(logits - 1, 0)
    if n_classes == 2:
        return [middle_stage if checked else last_stage]
    return sorted({middle_stage, logits}) if checked else [logits]


def shift_aware_temperature(xp: Any, learned: Any, logits: Any, views: Any, distances: Any) -> Any:
    """The T of each image, (n,), from logits (n, K), views (draws, n, K), and the `distance_columns` (n, 1 or 2).

    ``learned`` has ``source_temperature_``, ``trust_`` and ``home_distance_``.
    """
    confidence, agreement = confidence_and_agreement(xp, logits, views, learned.source_temperature_)
    doubt = xp.clip(confidence - agreement, 0, None)
    fall = learned.trust_ * remoteness(xp, pooled_distance(xp, distances), learned.home_distance_) * doubt
    ratio = _softening(xp, _centred(xp, logits) / learned.source_temperature_, confidence - fall)
    return learned.source_temperature_ * xp.where(fall > 0, ratio, xp.ones_like(ratio))


def confidence_and_agreement(xp: Any, logits: Any, views: Any, temperature: Any) -> tuple[Any, Any]:
    """The probability of each image's predicted class, and the mean probability that its views give to that class."""
    centred = _centred(xp, logits)
    is_predicted = (centred == 0) & (xp.where(centred == 0, 1, 0).cumsum(-1) == 1)  # The first, as argmax breaks ties.
    odds = xp.exp(_centred(xp, views) / temperature)
    agreement = ((odds * is_predicted).sum(axis=-1) / odds.sum(axis=-1)).mean(axis=0)
    return 1 / xp.exp(centred / temperature).sum(axis=-1), agreement


def pooled_distance(xp: Any, distances: Any) -> Any:
    """The geometric mean of each row."""
    return xp.clip(distances.prod(axis=-1) ** (1 / distances.shape[1]), TINY, None)


def remoteness(xp: Any, distance: Any, home_distance: Any) -> Any:
    """The share of each image's distance that is in excess of the usual: 0 at home, and near 1 far away."""
    return xp.clip(1 - home_distance / distance, 0, None)


def cautious_temperature(temperature: float, logits: np.ndarray, weights: np.ndarray) -> float:
    """``temperature``, raised towards 1 if need be, until the model expects `FEWEST_ERRORS` in these rows."""

    def spare_errors(log_temperature: float) -> float:
        return float(weights @ (1 - softmax(logits, np.exp(log_temperature)).max(axis=1))) - FEWEST_ERRORS

    if temperature >= 1 or spare_errors(log(temperature)) >= 0:
        return temperature
    return float(np.exp(brentq(spare_errors, log(temperature), 0))) if spare_errors(0) > 0 else 1.0


def _centred(xp: Any, logits: Any) -> Any:
    return xp.clip(logits - xp.amax(logits, axis=-1, keepdims=True), MASKED, None)


def _softening(xp: Any, centred: Any, confidence: Any) -> Any:
    """For each row, the divisor from 1 to `MAX_RATIO` that brings its confidence down to the one given."""
    log_ratio, step = xp.zeros_like(confidence), log(MAX_RATIO)
    for _ in range(BISECTIONS):
        step /= 2
        is_too_sure = confidence * xp.exp(centred / xp.exp(log_ratio + step)[:, None]).sum(axis=-1) < 1
        log_ratio = xp.where(is_too_sure, log_ratio + step, log_ratio)
    return xp.exp(log_ratio)


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    """With whole weights, the ordinary median of the repeated values."""
    lower, upper = (sign * np.quantile(sign * values, 0.5, weights=weights, method="inverted_cdf") for sign in (1, -1))
    return float(lower + upper) / 2
