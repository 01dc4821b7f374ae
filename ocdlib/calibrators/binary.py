"""Maps from a binary classifier's probability to a calibrated one.

Each ``fit_*`` takes scores in [0, 1], labels of 0 or 1 and domain numbers, and returns the arrays that describe its
map. `fit_map` and `apply_map` choose by name.
"""

import warnings

import numpy as np
from scipy.optimize import isotonic_regression, linprog, minimize
from scipy.special import betaln, expit, logit, softmax
from sklearn.exceptions import ConvergenceWarning

Map = list[np.ndarray]
DUALITY_GAP = 1e-5
MAX_STEPS = 500
PRIOR_STRENGTH = 2
EPSILON = 1e-15


def fit_naive(scores: np.ndarray, y: np.ndarray, domains: np.ndarray) -> Map:
    """Isotonic regression on all domains pooled: robust calibration with a single domain."""
    return fit_robust(scores, y, np.zeros_like(domains))


def fit_robust(scores: np.ndarray, y: np.ndarray, domains: np.ndarray) -> Map:
    """The non-decreasing map with the lowest squared error in its worst domain (Wald et al. 2021).

    For fixed domain weights the best map is a weighted isotonic fit, whose weighted error is a lower bound on the
    optimum. Any mixture of such fits is non-decreasing too, and gives an upper bound. The weights move towards the
    domains that the best mixture serves worst, until the two bounds meet.
    """
    knots, position = np.unique(scores, return_inverse=True)
    sizes = np.bincount(domains)

    def fit(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row_weights = (weights / sizes)[domains]
        mass = np.bincount(position, row_weights)
        values = isotonic_regression(np.bincount(position, row_weights * y) / mass, weights=mass).x
        return values, np.bincount(domains, (values[position] - y) ** 2) / sizes

    tried, errors = [np.full(len(sizes), 1 / len(sizes))], np.empty((0, len(sizes)))
    for _ in range(MAX_STEPS):
        errors = np.vstack([errors, fit(tried[-1])[1]])
        lower_bounds = (errors * tried).sum(axis=1)
        shares, hardest = _best_mixture(errors)
        if (gap := (shares @ errors).max() - lower_bounds.max()) < DUALITY_GAP:
            break
        # Going only part of the way from the best weights so far steadies the climb, and leaves no domain out.
        tried.append(np.maximum(0.7 * tried[lower_bounds.argmax()] + 0.3 * hardest, 1e-12))
    else:
        warnings.warn(f"Robust calibration stopped up to {gap:.1g} from its optimum.", ConvergenceWarning, stacklevel=3)
    values = np.sum([shares[step] * fit(tried[step])[0] for step in np.flatnonzero(shares > 0)], axis=0)
    corners = (np.diff(values, prepend=-1) != 0) | (np.diff(values, append=2) != 0)
    return [knots[corners], values[corners].clip(0, 1)]


def _best_mixture(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve the game ``errors`` (fits, domains): the fits' shares with the lowest worst error, and the domain weights
    against which no fit does better.
    """
    game = linprog(-np.ones(len(errors)), A_ub=errors.T + 1, b_ub=np.ones(errors.shape[1]))
    return game.x / game.x.sum(), game.ineqlin.marginals / game.ineqlin.marginals.sum()


def fit_bbq(scores: np.ndarray, y: np.ndarray, domains: np.ndarray) -> Map:
    """Bayesian binning into quantiles (Naeini et al. 2015): equal-count binnings, averaged by their evidence."""
    n = len(scores)
    order = np.argsort(scores)
    ordered, positives_before = scores[order], np.r_[0, np.cumsum(y[order])]
    binnings, evidence = [], []
    for n_bins in range(max(1, int(np.cbrt(n) / 10)), min(n, int(np.ceil(10 * np.cbrt(n)))) + 1):
        cuts = np.unique(np.searchsorted(ordered, ordered[np.arange(n_bins) * n // n_bins]))[1:]  # Ties stay together.
        edges = (ordered[cuts - 1] + ordered[cuts]) / 2
        count, positives = np.diff(np.r_[0, cuts, n]), np.diff(positives_before[np.r_[0, cuts, n]])
        midpoints = ((np.r_[0, edges] + np.r_[edges, 1]) / 2).clip(EPSILON, 1 - EPSILON)
        a, b = PRIOR_STRENGTH * midpoints, PRIOR_STRENGTH * (1 - midpoints)
        evidence.append((betaln(a + positives, b + (count - positives)) - betaln(a, b)).sum())
        binnings.append((edges, (a + positives) / (PRIOR_STRENGTH + count)))
    all_edges = np.unique(np.concatenate([edges for edges, _ in binnings]))
    steps = [apply_steps(np.r_[all_edges, np.inf], *binning) for binning in binnings]
    return [all_edges, (softmax(evidence) @ np.array(steps)).clip(0, 1)]


def fit_platt(scores: np.ndarray, y: np.ndarray, domains: np.ndarray) -> Map:
    """Platt scaling of the score's log-odds, with Platt's softened labels, which keep a perfect split finite."""
    positives = y.sum()
    soft = np.where(y, (positives + 1) / (positives + 2), 1 / (len(y) - positives + 2))
    design = np.vander(_log_odds(scores), 2)

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = design @ line
        return (np.logaddexp(0, z) - soft * z).mean(), (expit(z) - soft) @ design / len(y)

    return [minimize(loss_and_gradient, np.zeros(2), jac=True, tol=1e-9).x]


def apply_steps(scores: np.ndarray, edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values[np.searchsorted(edges, scores)]


def apply_sigmoid(scores: np.ndarray, line: np.ndarray) -> np.ndarray:
    return expit(np.polyval(line, _log_odds(scores)))


def _log_odds(scores: np.ndarray) -> np.ndarray:
    return logit(scores.clip(EPSILON, 1 - EPSILON))


def fit_map(method: str, scores: np.ndarray, y: np.ndarray, domains: np.ndarray) -> Map:
    return METHODS[method](scores, y, np.unique(domains, return_inverse=True)[1])


def apply_map(method: str, fitted: Map, scores: np.ndarray) -> np.ndarray:
    if method == "bbq":
        return apply_steps(scores, *fitted)
    return apply_sigmoid(scores, *fitted) if method == "platt" else np.interp(scores, fitted[0], fitted[1])


METHODS = {"naive": fit_naive, "robust": fit_robust, "bbq": fit_bbq, "platt": fit_platt}
TITLES = {"naive": "Naive isotonic", "robust": "Robust isotonic", "bbq": "BBQ", "platt": "Platt"}
