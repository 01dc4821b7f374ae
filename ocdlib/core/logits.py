"""From logits to probabilities, safely for huge values and for classes that are masked with ``-inf``."""

import numpy as np

MASKED = -1e30  # Stands in for -inf: its exponential is 0 at every allowed T, and 0 times it is not NaN.


def centre(logits: np.ndarray) -> np.ndarray:
    """A finite copy of ``logits`` in which each row's largest is 0."""
    top = np.take_along_axis(logits, logits.argmax(axis=-1)[..., None], axis=-1)
    centred = logits - top
    return np.maximum(centred, MASKED, out=centred)


def softmax(logits: np.ndarray, temperature: float | np.ndarray = 1.0) -> np.ndarray:
    """softmax(logits / T) in float64, with one T for all rows or one for each."""
    proba = centre(logits.astype(np.float64, copy=False))
    proba /= np.asarray(temperature)[..., None]
    np.exp(proba, out=proba)
    proba /= (proba @ np.ones(proba.shape[-1]))[..., None]
    return proba
