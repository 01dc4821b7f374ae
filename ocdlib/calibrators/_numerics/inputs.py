"""The space in which the simple rivals measure distances between rows."""

import numpy as np

from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs

MAX_ROWS = 1000  # The cost of a kernel or of a graph grows with the square of its rows, or faster.
LOWEST_PROBABILITY = 1e-4
LARGEST_SCORE = 6.0  # In standard deviations.


def coordinates(outputs: Outputs, temperature: float, n_features: int) -> np.ndarray:
    """The features, which must number ``n_features``. If that is 0, the log-probabilities at ``temperature``."""
    if n_features:
        return outputs.floats("features", n_features)
    return np.log(softmax(outputs.logits, temperature).clip(LOWEST_PROBABILITY))


def count_features(outputs: Outputs) -> int:
    return 0 if outputs.features is None else outputs.features.shape[1]


def mean_and_scale(rows: np.ndarray, counts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Of each column. A constant one has an infinite scale, and so counts for nothing."""
    mean = np.average(rows, axis=0, weights=counts)
    deviation = np.sqrt(np.average((rows - mean) ** 2, axis=0, weights=counts))
    return mean, np.where(np.ptp(rows, axis=0) > 0, deviation, np.inf)


def standardised(rows: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return ((rows - mean) / scale).clip(-LARGEST_SCORE, LARGEST_SCORE)


def sample(n_rows: int) -> np.ndarray:
    """The places of at most `MAX_ROWS` rows, which are the same on every call."""
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:MAX_ROWS])
