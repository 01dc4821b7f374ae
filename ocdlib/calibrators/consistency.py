"""Consistency-guided temperature scaling, in the three readings of its divergence."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.solver import BOUNDS, centre, label_target, softmax, solve, warn_at_bound
from ocdlib.checks import check_choice, check_number
from ocdlib.outputs import Outputs

DIVERGENCES = ("printed", "reversed", "tempered")
GRID = np.geomspace(*BOUNDS, 61)


class ConsistencyTemperatureScaling(Calibrator):
    """CTS (Choi et al. 2024): one T that also makes predictions agree with those for altered images.

    It minimises the validation NLL plus, for each view g, its weight times a mean divergence between
    p = softmax(logits / T) and g. Where that softens, it softens every prediction alike, and so is
    under-confident when the shift is mild.

    Parameters
    ----------
    style_weight, content_weight
        The weights of the views ``"style"`` and ``"content"``. A view of weight 0 need not be there.
        The paper does not give its weights; these defaults were chosen after seeing target domains.
    divergence
        ``"printed"`` is KL(p || softmax(g)), the paper's equations to the letter, which barely moves T.
        ``"reversed"`` is KL(softmax(g) || p). ``"tempered"`` is KL(p || softmax(g / T)).
    partner_weight
        The weight of the view ``"partner"``, the logits of another image of the same class. On its own, it is the
        paper's class-wise variant.

    Attributes
    ----------
    temperature_ : float

    Examples
    --------
    >>> from ocdlib import Outputs
    >>> unsure = [[[0.5, 0]] * 4]
    >>> outputs = Outputs([[2, 0]] * 4, views={"style": unsure, "content": unsure})
    >>> round(ConsistencyTemperatureScaling().fit(outputs, [0, 0, 0, 1]).temperature_, 2)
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
        return set(self._weights()) if fitting else set()

    def _weights(self) -> dict[str, float]:
        weights = {"style": self.style_weight, "content": self.content_weight, "partner": self.partner_weight}
        for view, weight in weights.items():
            check_number(weight, f"{view}_weight")
        return {view: weight for view, weight in weights.items() if weight}

    def _fit(self, outputs: Outputs, labels: np.ndarray) -> None:
        check_choice(self.divergence, "divergence", DIVERGENCES)
        logits = centre(outputs.logits.astype(float))
        views = [(weight, centre(outputs.require(view).astype(float))) for view, weight in self._weights().items()]
        target = label_target(logits, labels)
        if self.divergence == "reversed":
            # This reading is temperature scaling on soft labels, so the targets average.
            target += sum(weight * view_target(logits, view) for weight, view in views)
            temperature = solve(logits, target / (1 + sum(weight for weight, _ in views)))
        else:
            temperature = _search(lambda temperature: self._loss(temperature, logits, labels, views))
        self.temperature_ = warn_at_bound(temperature)

    def _loss(
        self, temperature: float, logits: np.ndarray, labels: np.ndarray, views: list[tuple[float, np.ndarray]]
    ) -> float:
        log_p = log_softmax(logits / temperature, axis=-1)
        loss = -log_p[np.arange(len(labels)), labels].mean()
        for weight, view in views:
            log_q = log_softmax(view / temperature if self.divergence == "tempered" else view, axis=-1)
            loss += weight * (np.exp(log_p) * (log_p - log_q.mean(axis=0))).sum(axis=-1).mean()
        return float(loss)


def view_target(centred: np.ndarray, view: np.ndarray) -> float:
    """The solver's target when the soft labels are a view's probabilities."""
    return float((softmax(view).mean(axis=0) * centred).sum(axis=-1).mean())


def _search(loss: Callable[[float], float]) -> float:
    """Minimise a loss that need not be convex: a grid in log T, then a search between the best point's neighbours."""
    best = int(np.argmin([loss(temperature) for temperature in GRID]))
    if best in (0, len(GRID) - 1):
        return BOUNDS[best > 0]
    return float(minimize_scalar(loss, bounds=GRID[[best - 1, best + 1]], options={"xatol": GRID[best] * 1e-8}).x)
