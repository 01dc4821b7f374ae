"""A weighted sum of log-probabilities with class offsets, fitted by ridge-penalised likelihood."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

LOWEST_LOG_PROBABILITY = -30.0


def log_linear(members: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The logits of the sum. ``members`` has the shape (n_members, n_samples, n_classes).

    A class that the first member masks stays masked.
    """
    logits = np.tensordot(weights, members.clip(LOWEST_LOG_PROBABILITY), axes=1) + offsets
    return np.where(np.isneginf(members[0]), -np.inf, logits)


def fit_log_linear(
    members: np.ndarray, labels: np.ndarray, counts: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and offsets. The penalty is on their squared distance from the first member alone."""
    is_possible = np.isfinite(members[0, np.arange(len(labels)), labels])
    members, labels, counts = members[:, is_possible], labels[is_possible], counts[is_possible]
    n_members, n_rows, n_classes = members.shape
    clipped = members.clip(LOWEST_LOG_PROBABILITY)
    rows = np.arange(n_rows)
    start = np.eye(n_members + n_classes)[0]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = log_softmax(log_linear(members, parameters[:n_members], parameters[n_members:]), axis=1)
        residual = np.exp(log_proba)
        residual[rows, labels] -= 1
        residual *= counts[:, None]
        change = parameters - start
        loss = penalty * change @ change - counts @ log_proba[rows, labels]
        return loss, 2 * penalty * change + np.append(np.tensordot(clipped, residual, axes=2), residual.sum(axis=0))

    best = (
        minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options={"ftol": 1e-12}).x if n_rows else start
    )
    return best[:n_members], best[n_members:]
