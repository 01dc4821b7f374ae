"""An offset for each class beside the temperature: bias-corrected temperature scaling (Alexandari et al. 2020).

The probabilities are softmax(logits / T + offsets). A model that was trained with class weights, or on resampled rows,
needs the offsets: it expects other class counts than there are, and no temperature mends that.

All functions take logits whose largest in each row is 0.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, ndtri

from ocdlib.core.logits import softmax

FALSE_ALARMS = 0.05  # At most this often, a model with the right class prior fails the test of the counts.
# By what share a class's expected count may be off: where the model's own is too, and where T alone is to blame.
OWN_TOLERANCE = 0.1
TEMPERED_TOLERANCE = 0.3
DOMINANT_SHARE = 0.8  # Where one class has more of the rows, any change of T moves the mean risk of the others.
OFFSET_PRIOR_SD = 10  # It keeps the offset of an absent class finite.


def is_imbalanced(totals: np.ndarray) -> bool:
    """Whether one class has over `DOMINANT_SHARE` of these counts or shares."""
    return bool(totals.max() > DOMINANT_SHARE * totals.sum())


def misses_class_counts(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, temperature: float) -> bool:
    """Whether, at its ``temperature``, the model expects a class clearly more or less often than it occurs."""
    n_classes = logits.shape[1]
    weights = weights / weights.mean()
    observed = np.bincount(labels, weights, n_classes)

    def misses(temperature: float, tolerance: float) -> bool:
        proba = softmax(logits, temperature)
        noise = -ndtri(FALSE_ALARMS / 2 / n_classes) * np.sqrt(weights**2 @ (proba * (1 - proba)) + 1)
        return bool((abs(observed - weights @ proba) > np.maximum(noise, tolerance * observed)).any())

    return misses(temperature, OWN_TOLERANCE if misses(1, OWN_TOLERANCE) else TEMPERED_TOLERANCE)


def with_class_totals(labels: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The ``weights`` of a sample of the rows, rescaled so that its classes have the proportions of ``totals``."""
    rescaled = weights * totals[labels] / np.bincount(labels, weights)[labels]
    return rescaled * weights.sum() / rescaled.sum()


def fit_offsets(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, fixed: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """T and the offsets by maximum likelihood, or T for ``fixed`` offsets. Labels are smoothed as Platt's are."""
    n_classes = logits.shape[1]
    weights = weights / weights.mean()
    is_label = labels[:, None] == np.arange(n_classes)
    smoothing = 1 / (np.bincount(labels)[labels, None] + 2)  # So a perfect split gives no certainty.
    soft = np.where(is_label, 1 - smoothing, smoothing / (n_classes - 1))
    unit = float(np.median(-logits.min(axis=1))) or 1.0
    logits = logits / unit

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        offsets = values[1:]
        log_proba = log_softmax(values[0] * logits + offsets, axis=1)
        excess = weights[:, None] * (np.exp(log_proba) - soft)
        value = offsets @ offsets / OFFSET_PRIOR_SD**2 / 2 - weights @ (soft * log_proba).sum(axis=1)
        return value, np.append((excess * logits).sum(), excess.sum(axis=0) + offsets / OFFSET_PRIOR_SD**2)

    limits = [(None, None)] * n_classes if fixed is None else [(each, each) for each in fixed]
    start = np.append(1, np.zeros(n_classes) if fixed is None else fixed)
    best = minimize(loss, start, method="L-BFGS-B", jac=True, bounds=[(1e-3, None), *limits]).x
    return float(unit / best[0]), best[1:]
