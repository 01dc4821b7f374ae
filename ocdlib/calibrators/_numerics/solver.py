"""The temperature solver that every calibrator shares.

The cross-entropy between soft labels t and softmax(f / T) is convex in 1 / T, and lowest where the mean logit that
the model expects equals the mean logit that t expects. So the labels enter as that one number, the *target*.
"""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ocdlib.core.checks import refuse_rows
from ocdlib.core.logits import MASKED, centre

BOUNDS = (1e-4, 1e6)
CHUNK = 2**15  # Logits at a time, so that a pass works inside the processor's cache.
TOLERANCE = 1e-4  # On a Newton step in log T. The error left after such a step is about its square.

Weights = np.ndarray | None  # One for each row, or None for equal weights.


def label_target(centred: np.ndarray, labels: np.ndarray, weights: Weights = None) -> float:
    """The target of hard labels: the mean centred logit of the true class."""
    true = centred[np.arange(len(labels)), labels]
    check_possible(true, labels)
    return float(true.mean(dtype=np.float64) if weights is None else np.average(true, weights=weights))


def check_possible(true_logits: np.ndarray, labels: np.ndarray) -> None:
    """Refuse a label whose class is masked, as it stays under ``Outputs.from_probabilities(proba, floor=0)``."""
    refuse_rows(true_logits <= MASKED, "y", "is a class that no temperature can give any probability", labels)


def is_constant(centred: np.ndarray) -> bool:
    """Whether each row gives all its unmasked classes one logit, so that no temperature changes anything."""
    return not ((centred < 0) & (centred > MASKED)).any()


def fit_temperature(
    logits: np.ndarray, labels: np.ndarray, bounds: tuple[float, float] = BOUNDS, weights: Weights = None
) -> float:
    """The T within ``bounds`` that maximises the likelihood of ``labels``."""
    centred = centre(logits)
    return solve(centred, label_target(centred, labels, weights), bounds, weights)


def solve(centred: np.ndarray, target: float, bounds: tuple[float, float] = BOUNDS, weights: Weights = None) -> float:
    """The T within ``bounds`` at which the model's mean expected logit equals ``target``.

    Newton's method runs on log(-expected logit) against log T, which is close to a straight line. A step that leaves
    the bracket around the root gives way to bisection.
    """
    if target >= 0 and is_constant(centred):
        cause = "The logits are constant: within each row all classes have the same, so they say nothing"
        warnings.warn(f"{cause} about the temperature. It is left as it was.", ConvergenceWarning, stacklevel=5)
        return float(np.clip(1.0, *bounds))
    if target >= 0:
        return bounds[0]
    low, high = np.log(bounds)
    current = min(max(0.0, low), high)
    while high - low > TOLERANCE**2:
        temperature = np.exp(current)
        mean, variance = _moments(centred, temperature, weights)
        low, high = (current, high) if mean > target else (low, current)
        step = np.log(mean / target) * mean * temperature / variance if mean < 0 < variance else np.inf
        if abs(step) < TOLERANCE:
            return float(np.clip(np.exp(current + step), *bounds))
        current = current + step if low < current + step < high else (low + high) / 2
    return next((bound for bound in bounds if np.isclose(np.exp(current), bound, atol=0)), float(np.exp(current)))


def warn_at_bound(temperature: float, bounds: tuple[float, float] = BOUNDS) -> float:
    """Return ``temperature``, with a warning if the search for it ended at a bound."""
    if temperature in bounds:
        cause = "the model makes too few errors" if temperature == bounds[0] else "the logits say too little"
        message = f"The search for a temperature ended at its bound, T = {temperature:g}: {cause} on these rows."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return temperature


def _moments(centred: np.ndarray, temperature: float, weights: Weights) -> tuple[float, float]:
    """The mean over rows of the logit's expectation, and of its variance, under softmax(centred / T)."""
    n_rows, n_classes = centred.shape
    rows = max(1, min(CHUNK // n_classes, n_rows // 3 + 1))  # At most a third, so that a pass adds little memory.
    ones = np.ones(n_classes, centred.dtype)
    scratch = np.empty((rows, n_classes), centred.dtype)
    mean = variance = 0.0
    for start in range(0, n_rows, rows):
        chunk = centred[start : start + rows]
        terms = np.multiply(chunk, float(1 / temperature), out=scratch[: len(chunk)])
        total = (np.exp(terms, out=terms) @ ones).astype(np.float64)
        first = np.multiply(terms, chunk, out=terms) @ ones / total
        second = np.multiply(terms, chunk, out=terms) @ ones / total
        if weights is None:
            mean += float(first.sum())
            variance += float(second.sum() - first @ first)
        else:
            mean += float(weights[start : start + rows] @ first)
            variance += float(weights[start : start + rows] @ (second - first**2))
    total_weight = n_rows if weights is None else weights.sum()
    return mean / total_weight, variance / total_weight
