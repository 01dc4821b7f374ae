"""An offset for each class beside the temperature: bias-corrected temperature scaling (Alexandari et al. 2020).

The probabilities are softmax(logits / T + offsets). A model that was trained with class weights, or on resampled rows,
needs the offsets: it expects other class counts than there are, and no temperature mends that.

The functions that take ``logits`` need those whose largest in each row is 0. With ``are_counts``, a weight of 3 stands
for three rows. Otherwise the weights say only how much each row matters.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri, log_softmax, ndtri

from ocdlib.calibrators._numerics.guards import GuardedFit
from ocdlib.core.logits import centre, softmax

FALSE_ALARMS = 0.05  # At most this often, a model with the right class prior fails the test of the counts.
# By what share a class's expected count may be off: where the model's own is too, and where T alone is to blame.
OWN_TOLERANCE = 0.1
TEMPERED_TOLERANCE = 0.3
DOMINANT_SHARE = 0.8  # Where one class has more of the rows, any change of T moves the mean risk of the others.
OFFSET_PRIOR_SD = 10  # It keeps the offset of an absent class finite.
RATIO_TEST_LEVEL = 1e-3  # Strict, since needless offsets from a few dozen events can be far off for other patients.
LEAST_SCALED_LOGIT = -30  # Smoothed labels give every class some mass, so a masked one needs a finite loss.


def correct_class_prior(base_fit: GuardedFit, rows: np.ndarray) -> tuple[float, np.ndarray]:
    """T and the offsets, from some ``rows`` of a fit. They are that fit's T and 0, unless the labels reject those.

    Offsets are tried if the model misses the class counts, or if one class dominates, where a wrong T can meet the
    counts by chance. They are kept if they pass a likelihood-ratio test.
    """
    n_classes = base_fit.outputs.shape[1]
    temperature = base_fit.temperature
    no_offsets = np.zeros(n_classes)
    logits = centre(base_fit.outputs.logits[rows]).clip(LEAST_SCALED_LOGIT * max(temperature, 1))
    labels, weights = base_fit.labels[rows], base_fit.counts[rows]
    totals = np.bincount(base_fit.labels, base_fit.counts, n_classes)
    is_suspect = is_imbalanced(totals) or (
        misses_class_counts(logits, labels, weights, temperature, are_counts=True)
        and _fails_chi_squared_test(softmax(logits, temperature), labels, weights)
    )
    if not is_suspect or np.count_nonzero(totals) < 2:
        return temperature, no_offsets

    weights = with_class_totals(labels, weights, totals)

    def log_likelihood(temperature: float, offsets: np.ndarray) -> float:
        log_proba = log_softmax(logits / temperature + offsets, axis=1)
        return weights @ log_proba[np.arange(len(labels)), labels]

    corrected = fit_offsets(logits.astype(float), labels, weights, are_counts=True)
    gain = log_likelihood(*corrected) - log_likelihood(temperature, no_offsets)
    return corrected if 2 * gain > chdtri(n_classes - 1, RATIO_TEST_LEVEL) else (temperature, no_offsets)


def is_imbalanced(totals: np.ndarray) -> bool:
    """Whether one class has over `DOMINANT_SHARE` of these counts or shares."""
    return bool(totals.max() > DOMINANT_SHARE * totals.sum())


def misses_class_counts(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, temperature: float, are_counts: bool = False
) -> bool:
    """Whether, at its ``temperature``, the model expects a class clearly more or less often than it occurs."""
    n_classes = logits.shape[1]
    weights = weights if are_counts else weights / weights.mean()
    variance_weights = weights if are_counts else weights**2
    observed = np.bincount(labels, weights, n_classes)

    def misses(temperature: float, tolerance: float) -> bool:
        proba = softmax(logits, temperature)
        noise = -ndtri(FALSE_ALARMS / 2 / n_classes) * np.sqrt(variance_weights @ (proba * (1 - proba)) + 1)
        return bool((abs(observed - weights @ proba) > np.maximum(noise, tolerance * observed)).any())

    return misses(temperature, OWN_TOLERANCE if misses(1, OWN_TOLERANCE) else TEMPERED_TOLERANCE)


def _fails_chi_squared_test(proba: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> bool:
    """Among hundreds of classes, one count is often off by chance. This test of all together spares a slow fit."""
    n_classes = proba.shape[1]
    misses = np.bincount(labels, counts, n_classes) - counts @ proba
    return bool((misses**2 / (counts @ (proba * (1 - proba)) + 1)).sum() > chdtri(n_classes - 1, FALSE_ALARMS))


def with_class_totals(labels: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The ``weights`` of a sample of the rows, rescaled so that its classes have the proportions of ``totals``."""
    rescaled = weights * totals[labels] / np.bincount(labels, weights)[labels]
    return rescaled * weights.sum() / rescaled.sum()


def fit_offsets(
    logits: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    fixed: np.ndarray | None = None,
    are_counts: bool = False,
) -> tuple[float, np.ndarray]:
    """T and the offsets by maximum likelihood, or T for ``fixed`` offsets. Labels are smoothed as Platt's are."""
    n_classes = logits.shape[1]
    class_sizes = np.bincount(labels, weights if are_counts else None)
    weights = weights if are_counts else weights / weights.mean()
    is_label = labels[:, None] == np.arange(n_classes)
    smoothing = 1 / (class_sizes[labels, None] + 2)  # So a perfect split gives no certainty.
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
