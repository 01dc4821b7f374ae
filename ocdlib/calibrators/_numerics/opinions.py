"""The small models behind second opinions: kernel ridge regression, label propagation and a Gaussian mixture.

In the functions that take ``xp``, it is NumPy here, and torch in a calibrated model.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score
from sklearn.utils.extmath import randomized_svd

from ocdlib.core.logits import softmax

PRIOR_SHARE = 0.002  # Of every opinion, this much is the class prior, so that none can veto a class.
ABSENT = -1e4  # The score of a masked class.
TINY = 1e-30
MOST_DEVIATIONS = 6  # A feature is clipped at this many standard deviations.
RIDGE_PENALTIES = (0.1, 0.5, 2.5, 12.0)
N_NEIGHBOURS = 15
N_COMPONENTS = 32
N_STEPS = 5  # Of label propagation, and of EM.
ANCHOR = 0.3  # At each of those steps, a row keeps this much of the probabilities that it began with.
SHRINKAGE = 0.2  # Of a covariance, towards a multiple of the identity.
# The standard deviations of the priors in `stack`.
WEIGHT_SD = 0.3
OFFSET_SD = 0.1


class KernelRidge(NamedTuple):
    """A fit to centred one-hot labels. Its residuals with any rows left out have a closed form."""

    dual: np.ndarray
    inverse: np.ndarray  # Of the Gram matrix plus the penalty.

    @classmethod
    def fit(cls, gram: np.ndarray, targets: np.ndarray) -> "KernelRidge":
        """With the penalty whose leave-one-out error is least."""
        values, vectors = np.linalg.eigh(gram.astype(np.float32))
        vectors = vectors.astype(float)
        projected = vectors.T @ targets

        def leave_one_out_error(penalty: float) -> float:
            dual = vectors @ (projected / (values + penalty)[:, None])
            return float(((dual / (vectors**2 @ (1 / (values + penalty)))[:, None]) ** 2).sum())

        inverse = (vectors / (values + min(RIDGE_PENALTIES, key=leave_one_out_error))) @ vectors.T
        return cls(inverse @ targets, inverse)

    def row_residuals(self) -> np.ndarray:
        """Each row's target minus its prediction from all other rows."""
        return self.dual / self.inverse.diagonal()[:, None]

    def group_residuals(self, groups: np.ndarray) -> np.ndarray:
        """Each row's target minus its prediction from the rows of the other groups."""
        residuals = np.empty_like(self.dual)
        for group in np.unique(groups):
            rows = groups == group
            residuals[rows] = np.linalg.solve(self.inverse[np.ix_(rows, rows)], self.dual[rows])
        return residuals


def normalised(xp: Any, scores: Any) -> Any:
    """The softmax of each row."""
    odds = xp.exp(scores - xp.amax(scores, axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def as_opinion(xp: Any, scores: Any, prior: Any) -> Any:
    """Log-probabilities from scores, with a little of the class ``prior`` mixed in."""
    return xp.log((1 - PRIOR_SHARE) * normalised(xp, scores) + PRIOR_SHARE * prior + TINY)


def log_loss(opinion: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> float:
    return float(-np.average(opinion[np.arange(len(labels)), labels], weights=counts))


def opinion_temperature(
    scores: np.ndarray, mask: np.ndarray, prior: np.ndarray, labels: np.ndarray, counts: np.ndarray
) -> float:
    """The T that makes the best opinion of some scores. A weak prior keeps it finite if they make no error."""

    def loss(log_temperature: float) -> float:
        opinion = as_opinion(np, scores / np.exp(log_temperature) + mask, prior)
        return log_loss(opinion, labels, counts) + log_temperature**2 / 8 / counts.sum()

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 6), method="bounded", options={"xatol": 1e-4}).x))


def stack(
    opinions: np.ndarray, base: np.ndarray, labels: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights for ``opinions`` of shape (n_opinions, n_samples, n_classes), and class offsets, to add to ``base``.

    Both are shrunk to 0 in the manner of James and Stein, and are exactly 0 if they gain no more than chance would.
    """
    n_opinions, n_rows, n_classes = opinions.shape
    precision = 1 / np.repeat([WEIGHT_SD, OFFSET_SD], [n_opinions, n_classes]) ** 2

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = log_softmax(base + np.tensordot(values[:n_opinions], opinions, 1) + values[n_opinions:], axis=1)
        excess = np.exp(log_proba)
        excess[np.arange(n_rows), labels] -= 1
        excess *= counts[:, None]
        gradient = np.append(np.tensordot(opinions, excess, 2), excess.sum(axis=0))
        value = counts.sum() * log_loss(log_proba, labels, counts) + precision @ values**2 / 2
        return value, gradient + precision * values

    start = np.zeros(n_opinions + n_classes)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12})
    gain = loss(start)[0] - best.fun
    values = best.x * (1 - n_opinions / max(gain, n_opinions))
    return values[:n_opinions], values[n_opinions:]


def scaling(features: np.ndarray) -> np.ndarray:
    """The mean and the scale of each feature, as two rows.

    Where all features share a unit, as in an embedding, one that hardly varies is not blown up.
    """
    deviation = features.std(axis=0)
    typical = np.median(deviation[deviation > 0]) if deviation.any() else 1.0
    least = typical / 10 if deviation.max() < 30 * typical else 1e-9
    return np.array([features.mean(axis=0), np.maximum(deviation, least)])


def standardised(xp: Any, features: Any, mean_and_scale: Any) -> Any:
    return xp.clip((features - mean_and_scale[0]) / mean_and_scale[1], -MOST_DEVIATIONS, MOST_DEVIATIONS)


def squared_distances(xp: Any, rows: Any, others: Any) -> Any:
    distances = rows @ (-2 * others.T)
    distances += (rows**2).sum(axis=1)[:, None]
    distances += (others**2).sum(axis=1)
    return xp.clip(distances, 0, None)


def neighbour_weights(xp: Any, distances: Any) -> Any:
    """For each row, weights that sum to 1 on its nearest columns. They fade out, so that rounding decides nothing."""
    if xp is np:
        nearest = np.sort(np.partition(distances, N_NEIGHBOURS, axis=1)[:, : N_NEIGHBOURS + 1], axis=1)
    else:
        nearest = distances.topk(N_NEIGHBOURS + 1, largest=False).values
    full, none = nearest[:, N_NEIGHBOURS // 3, None], nearest[:, -1, None] * 1.0001 + 1e-3
    weights = xp.clip((none - distances) / (none - full), 0, 1)
    return weights / weights.sum(axis=1, keepdims=True)


def neighbour_graph(distances: np.ndarray) -> np.ndarray:
    """`neighbour_weights` of some rows among themselves, where none is its own neighbour."""
    return neighbour_weights(np, distances + np.diag(np.full(len(distances), np.inf)))


def propagate(proba: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """Label propagation: again and again, each row moves towards the mean of its neighbours."""
    spread = proba
    for _ in range(N_STEPS):
        spread = ANCHOR * proba + (1 - ANCHOR) * graph @ spread
    return spread


def purity(proba: np.ndarray, graph: np.ndarray) -> float:
    """How often a row and its neighbour are put in the same class."""
    classes = proba.argmax(axis=1)
    return float(graph[classes[:, None] == classes].sum() / len(classes))


def principal_axes(rows: np.ndarray) -> np.ndarray:
    """Those of centred ``rows``, of shape (n_features, n_components)."""
    if rows.shape[1] <= N_COMPONENTS:
        return np.eye(rows.shape[1])
    return randomized_svd(rows, N_COMPONENTS, n_iter=3, random_state=0)[2].T


def fit_mixture(rows: np.ndarray, proba: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A Gaussian for each class, with one covariance, by EM from ``proba``.

    It returns the slopes of the classes' log-densities, of shape (n_features, n_classes), their intercepts, and the
    logarithms of the classes' shares.
    """
    axes = principal_axes(rows)
    components = rows @ axes
    scatter = components.T @ components / len(rows)
    responsibilities = proba
    for _ in range(N_STEPS):
        sizes = responsibilities.sum(axis=0)
        means = components.T @ responsibilities / (sizes + 2)
        covariance = _shrunk(scatter - (means * sizes / len(rows)) @ means.T)
        slopes = np.linalg.solve(covariance, means)
        intercepts = -(means * slopes).sum(axis=0) / 2
        log_shares = np.log((sizes + 1) / len(rows))
        posterior = softmax(components @ slopes + intercepts + log_shares + mask)
        responsibilities = ANCHOR * proba + (1 - ANCHOR) * posterior
    return axes @ slopes, intercepts, log_shares


def separability(source: np.ndarray, weights: np.ndarray, target: np.ndarray) -> float:
    """From 0 to 1, how well a linear rule tells target rows from weighted source rows: 2 AUC - 1, on held-out rows."""
    both = np.concatenate([source, target])
    both -= both.mean(axis=0)
    components = both @ principal_axes(both)
    is_target = np.arange(len(both)) >= len(source)
    weights = np.append(weights, np.ones(len(target)))
    is_scored = np.arange(len(both)) % 2 == 1
    source_mean, target_mean = (
        np.average(components, axis=0, weights=weights * side * ~is_scored) for side in (~is_target, is_target)
    )
    rule = np.linalg.solve(_shrunk(components.T @ components / len(both)), target_mean - source_mean)
    auc = roc_auc_score(is_target[is_scored], components[is_scored] @ rule, sample_weight=weights[is_scored])
    return max(2 * float(auc) - 1, 0)


def _shrunk(covariance: np.ndarray) -> np.ndarray:
    size = len(covariance)
    return (1 - SHRINKAGE) * covariance + SHRINKAGE * (np.trace(covariance) / size + 1e-3) * np.eye(size)
