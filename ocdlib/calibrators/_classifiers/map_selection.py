"""The default of `MultiDomainCalibrator`: the most flexible map that its rows pay for.

The candidates are no map, a temperature, Platt's sigmoids, and isotonic maps blended with those sigmoids. Each is
charged `PRICE` for every value that it learns. None of them gives a class a probability of 0.
"""

import numpy as np

from ocdlib.calibrators._numerics.curves import EPSILON, Map, apply_maps, fit_maps, vote_floor
from ocdlib.calibrators._numerics.guards import expecting_errors
from ocdlib.calibrators._numerics.solver import fit_temperature
from ocdlib.core.logits import softmax

PRICE = 2  # Nats of log-likelihood. A needless value gains 0.5 on average.
ISOTONIC_SHARE = 0.95


def choose_maps(scores: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> tuple[str, list[Map]]:
    """The chosen candidate's name and arrays, from rows that stand for ``counts`` independent ones."""
    scores, labels, counts = (each[counts > 0] for each in (scores, labels, counts))
    floor = np.array(min(vote_floor(scores), 1 / (counts.sum() + 2)) / (scores.shape[1] - 1))
    logits = _logits(scores, floor)
    temperature = expecting_errors(fit_temperature(logits, labels, weights=counts), logits, counts)
    platt, isotonic = (fit_maps(name, scores, labels, np.zeros(len(labels)), counts) for name in ("platt", "naive"))
    candidates = {
        "none": ([[np.array(1.0), floor]], 0),
        "ts": ([[np.array(temperature), floor]], 1),
        "platt": (platt, 2 * len(platt)),
        "blend": (
            [steps + sigmoid for steps, sigmoid in zip(isotonic, platt, strict=True)],
            sum(2 + len(np.unique(values)) for _, values in isotonic),
        ),
    }

    def cost(name: str) -> float:
        maps, n_values = candidates[name]
        likelihoods = apply_chosen(name, maps, scores)[np.arange(len(labels)), labels]
        return PRICE * n_values - counts @ np.log(likelihoods.clip(min=EPSILON))

    best = min(candidates, key=cost)
    return best, candidates[best][0]


def apply_chosen(name: str, maps: list[Map], scores: np.ndarray) -> np.ndarray:
    """Probabilities, (n, K), from a candidate or from one of the published maps."""
    if name in ("none", "ts"):
        temperature, floor = maps[0]
        return softmax(_logits(scores, floor), temperature)
    if name == "blend":
        isotonic = apply_maps("naive", [each[:2] for each in maps], scores)
        return ISOTONIC_SHARE * isotonic + (1 - ISOTONIC_SHARE) * apply_maps(
            "platt", [each[2:] for each in maps], scores
        )
    return apply_maps(name, maps, scores)


def _logits(scores: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return np.log(scores.clip(floor, 1)) + scores.clip(max=0)
