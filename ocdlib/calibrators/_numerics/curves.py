"""Curves that map a class's probability to a calibrated one.

Each ``fit_*`` takes scores, labels of 0 or 1, domain numbers and positive row weights, and returns the arrays that
describe its map. `fit_map` and `apply_map` choose by name, and `fit_maps` and `apply_maps` serve any number of classes.

A score is a probability. Where that has been rounded to 0 or 1, the score may run on past the end by the log-odds that
were lost, so that rows keep their order: see `unsaturated`.
"""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression, linprog, minimize
from scipy.special import betaln, expit, logit, softmax
from sklearn.exceptions import ConvergenceWarning

Map = list[np.ndarray]
DUALITY_GAP = 1e-5
MAX_STEPS = 500
PRIOR_STRENGTH = 2
EPSILON = 1e-15
MAX_LOG_ODDS = -logit(EPSILON)
MIN_VOTE = 1e-4
MAX_CLIP_LEVEL = 0.05
MAX_BBQ_ROWS = 1e9


def unsaturated(proba: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Scores that tell log-odds of 50 from 100, though both give a probability of 1. The others stay as they are."""
    limit = min(MAX_LOG_ODDS, -np.log(np.finfo(proba.dtype).eps))  # float32 rounds to 1 much sooner.
    lost = np.nan_to_num(log_odds - log_odds.clip(-limit, limit), posinf=MAX_LOG_ODDS, neginf=-MAX_LOG_ODDS)
    scores = proba.astype(float)
    return scores + np.select([scores <= EPSILON, scores >= 1 - EPSILON], [lost.clip(max=0), lost.clip(min=0)])


def fit_naive(scores: np.ndarray, y: np.ndarray, domains: np.ndarray, weights: np.ndarray) -> Map:
    """Isotonic regression on all domains pooled: robust calibration with a single domain."""
    return fit_robust(scores, y, np.zeros_like(domains), weights)


def fit_robust(scores: np.ndarray, y: np.ndarray, domains: np.ndarray, weights: np.ndarray) -> Map:
    """The non-decreasing map with the lowest squared error in its worst domain (Wald et al. 2021).

    For fixed domain weights the best map is a weighted isotonic fit, whose weighted error is a lower bound on the
    optimum. Any mixture of such fits is non-decreasing too, and gives an upper bound. The weights move towards the
    domains that the best mixture serves worst, until the two bounds meet.
    """
    knots, position = np.unique(scores, return_inverse=True)
    sizes = np.bincount(domains, weights)

    def fit(domain_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row_weights = weights * (domain_weights / sizes)[domains]
        mass = np.bincount(position, row_weights)
        values = isotonic_regression(np.bincount(position, row_weights * y) / mass, weights=mass).x
        return values, np.bincount(domains, weights * (values[position] - y) ** 2) / sizes

    tried = [np.full(len(sizes), 1 / len(sizes))]
    errors = np.empty((0, len(sizes)))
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


def fit_bbq(scores: np.ndarray, y: np.ndarray, domains: np.ndarray, weights: np.ndarray) -> Map:
    """Bayesian binning into quantiles (Naeini et al. 2015): equal-count binnings, averaged by their evidence."""
    distinct, position = np.unique(scores, return_inverse=True)  # Equal scores stay in one bin.
    rows_before, positives_before = (np.r_[0, np.bincount(position, w).cumsum()] for w in (weights, weights * y))
    if (n := rows_before[-1]) > MAX_BBQ_ROWS:
        raise ValueError(f"BBQ counts weights as rows, and takes {MAX_BBQ_ROWS:.0e} at most. These sum to {n:.3g}.")
    binnings, evidence = [], []
    for n_bins in range(max(1, int(np.cbrt(n) / 10)), int(np.ceil(min(n, 10 * np.cbrt(n)))) + 1):
        first_rows = np.arange(n_bins) * n // n_bins
        starts = np.unique(np.searchsorted(rows_before, first_rows, "right") - 1)
        edges = (distinct[starts[1:] - 1] + distinct[starts[1:]]) / 2
        count, positives = (np.diff(np.r_[sums[starts], sums[-1]]) for sums in (rows_before, positives_before))
        bounds = np.r_[0, edges.clip(0, 1), 1]
        midpoints = ((bounds[:-1] + bounds[1:]) / 2).clip(EPSILON, 1 - EPSILON)
        a, b = PRIOR_STRENGTH * midpoints, PRIOR_STRENGTH * (1 - midpoints)
        negatives = np.maximum(count - positives, 0)  # Rounding in fractional weights could take it below.
        evidence.append((betaln(a + positives, b + negatives) - betaln(a, b)).sum())
        binnings.append((edges, (a + positives) / (PRIOR_STRENGTH + count)))
    return _mean_of_steps(binnings, softmax(evidence))


def _mean_of_steps(functions: list[tuple[np.ndarray, np.ndarray]], shares: np.ndarray) -> Map:
    """The weighted mean of step functions. Adding up their jumps spares a table of every function at every edge."""
    kept = [(edges, share * values) for (edges, values), share in zip(functions, shares, strict=True) if share > 0]
    all_edges, position = np.unique(np.concatenate([edges for edges, _ in kept]), return_inverse=True)
    jumps = np.bincount(position, np.concatenate([np.diff(values) for _, values in kept]))
    start = sum(values[0] for _, values in kept)
    return [all_edges, np.cumsum(np.r_[start, jumps]).clip(0, 1)]


def fit_platt(scores: np.ndarray, y: np.ndarray, domains: np.ndarray, weights: np.ndarray) -> Map:
    """Platt scaling of the score's log-odds, with Platt's softened labels, which keep a perfect split finite."""
    positives, negatives = weights @ y, weights @ (1 - y)
    soft = np.where(y, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    clip_levels = np.array([vote_clip_level(scores), vote_clip_level(1 - scores)])
    log_odds = _log_odds(scores, clip_levels)
    shares = weights / weights.sum()
    units = np.array([max(1, abs(log_odds).max() / MAX_LOG_ODDS), 1])  # The search needs values of a modest size.
    design = np.vander(log_odds, 2) / units

    def loss_and_gradient(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = design @ line
        return shares @ (np.logaddexp(0, z) - soft * z), (shares * (expit(z) - soft)) @ design

    return [minimize(loss_and_gradient, np.zeros(2), jac=True, tol=1e-9).x / units, clip_levels]


def vote_clip_level(scores: np.ndarray) -> float:
    """What a score of exactly 0 counts as: half of the smallest other score.

    A forest's 0 says only that no tree voted for the class. Taken at its word, it would flatten the whole sigmoid.
    """
    smallest = scores.min(where=scores > 0, initial=1)
    counts_votes = scores.min() == 0 and smallest >= MIN_VOTE  # Otherwise a 0 is the end of a continuum.
    return float(min(smallest / 2, MAX_CLIP_LEVEL)) if counts_votes else EPSILON


def _log_odds(scores: np.ndarray, clip_levels: ArrayLike) -> np.ndarray:
    low, high = np.asarray(clip_levels)
    return logit(scores.clip(low, 1 - high)) + (scores - scores.clip(0, 1))


def apply_steps(scores: np.ndarray, edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values[np.searchsorted(edges, scores)]


def apply_sigmoid(scores: np.ndarray, line: np.ndarray, clip_levels: ArrayLike = (EPSILON, EPSILON)) -> np.ndarray:
    return expit(np.polyval(line, _log_odds(scores, clip_levels)))


def fit_map(
    method: str, scores: np.ndarray, y: np.ndarray, domains: np.ndarray, weights: np.ndarray | None = None
) -> Map:
    """A row of weight 3 counts as three rows, and one of weight 0 as none."""
    weights = np.ones(len(scores)) if weights is None else weights
    used = weights > 0
    domain_numbers = np.unique(domains[used], return_inverse=True)[1]
    return FITS[method](scores[used], y[used].astype(int), domain_numbers, weights[used])


def apply_map(method: str, fitted: Map, scores: np.ndarray) -> np.ndarray:
    if method == "bbq":
        return apply_steps(scores, *fitted)
    return apply_sigmoid(scores, *fitted) if method == "platt" else np.interp(scores, fitted[0], fitted[1])


def fit_maps(
    method: str, scores: np.ndarray, labels: np.ndarray, domains: np.ndarray, weights: np.ndarray | None
) -> list[Map]:
    """From scores of shape (n, K), one map for the second of two classes, or else one for each against the rest."""
    mapped = [1] if scores.shape[1] == 2 else range(scores.shape[1])
    return [fit_map(method, scores[:, k], labels == k, domains, weights) for k in mapped]


def apply_maps(method: str, maps: list[Map], scores: np.ndarray, possible: np.ndarray | bool = True) -> np.ndarray:
    """Probabilities of shape (n, K), which are 0 for the classes that are not ``possible``."""
    if len(maps) == 1:
        positive = apply_map(method, maps[0], scores[:, 1])
        mapped = np.column_stack([1 - positive, positive]) * possible
    else:
        mapped = np.column_stack([apply_map(method, *pair) for pair in zip(maps, scores.T, strict=True)]) * possible
    # Where every map says 0, they say nothing about the classes, and the model's own answer stands.
    mapped = np.where(mapped.any(axis=1, keepdims=True), mapped, scores.clip(0, 1))
    return mapped / mapped.sum(axis=1, keepdims=True)


FITS = {"naive": fit_naive, "robust": fit_robust, "bbq": fit_bbq, "platt": fit_platt}
