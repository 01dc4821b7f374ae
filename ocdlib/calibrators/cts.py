"""CTS, consistency-guided temperature scaling, in the three readings of its divergence.

Choi et al. (2024), "Consistency-Guided Temperature Scaling Using Style and Content Information for Out-of-Domain
Calibration", AAAI.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.solver import BOUNDS, Weights, is_constant, label_target, solve
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import check_choice, check_number
from ocdlib.core.logits import centre, softmax
from ocdlib.core.outputs import Outputs

DIVERGENCES = ("printed", "reversed", "tempered")
GRID = np.geomspace(*BOUNDS, 61)


class ConsistencyTemperatureScaling(Calibrator):
    """CTS, consistency-guided temperature scaling (Choi et al. 2024): one T that also agrees with altered images.

    It minimises the validation NLL plus, for each view g, its weight times a mean divergence between
    p = softmax(logits / T) and g. Where that softens, it softens every prediction alike, and so is
    under-confident when the shift is mild.

    Parameters
    ----------
    style_weight, content_weight : float, default=0.3
        The weights of the views ``"style"`` and ``"content"``. A view of weight 0 need not be there.
        The paper does not give its weights; these defaults were chosen after seeing target domains.
    divergence : {"printed", "reversed", "tempered"}, default="reversed"
        ``"printed"`` is KL(p || softmax(g)), the paper's equations to the letter, which pulls T to 1 or below.
        ``"reversed"`` is KL(softmax(g) || p). ``"tempered"`` is KL(p || softmax(g / T)).
    partner_weight : float, default=0.0
        The weight of the view ``"partner"``, the logits of another image of the same class. On its own, it is the
        paper's class-wise variant.

    Attributes
    ----------
    temperature_ : float
        The T of all rows.

    Examples
    --------
    >>> from ocdlib import Outputs
    >>> unsure = [[[0.5, 0]] * 100]
    >>> outputs = Outputs([[2, 0]] * 100, views={"style": unsure, "content": unsure})
    >>> round(ConsistencyTemperatureScaling().fit(outputs, [0, 0, 0, 1] * 25).temperature_, 2)
    2.33
    """

    def __init__(
        self,
        style_weight: float = 0.3,
        content_weight: float = 0.3,
        divergence: str = "reversed",
        partner_weight: float = 0.0,
    ) -> None:
        self.style_weight = style_weight
        self.content_weight = content_weight
        self.divergence = divergence
        self.partner_weight = partner_weight

    def needs(self, fitting: bool) -> set[str]:
        return set(self._view_weights()) if fitting else set()

    def _view_weights(self) -> dict[str, float]:
        weights = {"style": self.style_weight, "content": self.content_weight, "partner": self.partner_weight}
        for view, weight in weights.items():
            check_number(weight, f"{view}_weight")
        return {view: weight for view, weight in weights.items() if weight}

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_choice(self.divergence, "divergence", DIVERGENCES)
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        outputs, labels, weights = base_fit.outputs, base_fit.labels, base_fit.weights
        logits = centre(outputs.logits.astype(float))
        views = [(weight, centre(outputs.require(view).astype(float))) for view, weight in self._view_weights().items()]
        target = label_target(logits, labels, weights)
        if is_constant(logits):
            temperature = base_fit.temperature
        elif self.divergence == "reversed":
            # This reading is temperature scaling on soft labels, so the targets average.
            target += sum(weight * view_target(logits, view, weights) for weight, view in views)
            temperature = solve(logits, target / (1 + sum(weight for weight, _ in views)), weights=weights)
        else:
            temperature = _search(_loss(logits, labels, views, weights, tempered=self.divergence == "tempered"))
        self.temperature_ = base_fit.guard(temperature)


def view_target(centred: np.ndarray, view: np.ndarray, weights: Weights = None) -> float:
    """The solver's target when the soft labels are a view's probabilities."""
    return float(np.average((softmax(view).mean(axis=0) * centred).sum(axis=-1), weights=weights))


def _loss(
    centred: np.ndarray, labels: np.ndarray, views: list[tuple[float, np.ndarray]], weights: Weights, tempered: bool
) -> Callable[[float], float]:
    """The loss of the printed or the tempered reading, as a function of T."""
    # With the classes first, a sum over a few classes adds long contiguous rows, which is several times faster.
    logits = centred.T.copy()
    views = [(weight, view.transpose(2, 0, 1).copy()) for weight, view in views]
    total_weight = sum(weight for weight, _ in views)

    def weighted_log_q(temperature: float) -> Any:
        return sum(weight * _log_softmax(view / temperature).mean(axis=1) for weight, view in views)

    untempered = weighted_log_q(1.0)

    def loss(temperature: float) -> float:
        log_p = _log_softmax(logits / temperature)
        log_q = weighted_log_q(temperature) if tempered else untempered
        divergence = (np.exp(log_p) * (total_weight * log_p - log_q)).sum(axis=0)
        return float(np.average(divergence - log_p[labels, np.arange(len(labels))], weights=weights))

    return loss


def _log_softmax(centred: np.ndarray) -> np.ndarray:
    """Over the first axis, along which the largest is already 0."""
    return centred - np.log(np.exp(centred).sum(axis=0))


def _search(loss: Callable[[float], float]) -> float:
    """Minimise a loss that need not be convex: a grid in log T, then a search between the best point's neighbours."""
    best = int(np.argmin([loss(temperature) for temperature in GRID]))
    lowest, highest = BOUNDS
    if best == 0:
        return lowest
    if best == len(GRID) - 1:
        return highest
    return float(minimize_scalar(loss, bounds=GRID[[best - 1, best + 1]], options={"xatol": GRID[best] * 1e-8}).x)
