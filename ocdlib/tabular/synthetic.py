"""The linear-Gaussian domains of Wald et al. (2021), as the thesis draws them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.datasets import make_classification, make_spd_matrix

from ocdlib.core.checks import check_count

SCALES = (10, 50, 100, 150, 200, 250, 300, 350, 500, 600, 900, 1000, 1100, 2000, 3000, 4000)


@dataclass(frozen=True)
class SyntheticDomains:
    """One data set. The first ``n_invariant`` columns of ``X`` are invariant, and the others are spurious.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_invariant + n_spurious)
    y, domains : ndarray of shape (n_samples,)
    n_invariant : int
    invariant : ndarray of shape (n_samples, n_invariant)
        The invariant columns of ``X``.
    means : ndarray of shape (n_domains, n_spurious)
    covariances : ndarray of shape (n_domains, n_spurious, n_spurious)
        Of the spurious features, as in `make_domains`.
    """

    X: np.ndarray
    y: np.ndarray
    domains: np.ndarray
    n_invariant: int
    means: np.ndarray
    covariances: np.ndarray

    @property
    def invariant(self) -> np.ndarray:
        return self.X[:, : self.n_invariant]


def make_domains(
    n_domains: int = 8,
    n_rows: int | Sequence[int] = 6000,
    n_invariant: int = 4,
    n_spurious: int = 4,
    *,
    scale: float | None = None,
    mean_range: float = 500,
    random_state: int | None = None,
) -> SyntheticDomains:
    """Draw a binary task whose spurious features relate to the label in another way in each domain.

    The invariant features of all domains come from one call of `sklearn.datasets.make_classification`. In domain e
    the spurious ones are normal, with mean (y - 1/2) ``means[e]`` and covariance ``covariances[e]``.

    Parameters
    ----------
    n_domains : int, default=8
    n_rows : int or sequence of shape (n_domains,), default=6000
        The size of every domain, or of each.
    n_invariant, n_spurious : int, default=4
        The numbers of features.
    scale : float, default=None
        Multiplies the invariant features. By default it is drawn from 16 values between 10 and 4,000.
    mean_range : float, default=500
        Each coordinate of ``means`` is uniform between minus and plus this.
    random_state : int, default=None

    Returns
    -------
    SyntheticDomains
        With ``X``, ``y``, ``domains``, ``invariant``, ``means`` and ``covariances``.

    Examples
    --------
    >>> make_domains(3, 100, random_state=0).X.shape
    (300, 8)
    """
    check_count(n_domains, "n_domains")
    check_count(np.min(n_rows), "n_rows")
    check_count(n_invariant, "n_invariant", 2)
    check_count(n_spurious, "n_spurious")
    rng = np.random.default_rng(random_state)
    domains = np.repeat(np.arange(n_domains), n_rows)
    drawn_scale = rng.choice(SCALES)
    invariant, y = make_classification(
        len(domains),
        n_invariant,
        n_informative=n_invariant,
        n_redundant=0,
        flip_y=rng.uniform(0.01, 0.08),
        class_sep=rng.uniform(0.75, 1),
        scale=float(drawn_scale if scale is None else scale),
        random_state=rng.integers(2**32),
    )
    return add_spurious_features(invariant, y, domains, n_spurious, mean_range, rng)


def add_spurious_features(
    invariant: np.ndarray,
    y: np.ndarray,
    domains: np.ndarray,
    n_spurious: int,
    mean_range: float,
    rng: np.random.Generator,
) -> SyntheticDomains:
    """Complete a data set whose invariant features are given. ``domains`` counts from 0."""
    means = rng.uniform(-mean_range, mean_range, (domains.max() + 1, n_spurious))
    covariances = np.stack(
        [make_spd_matrix(n_spurious, random_state=rng.integers(2**32)) * rng.uniform(1, 100) for _ in means]
    )
    noise = np.einsum("nij,nj->ni", np.linalg.cholesky(covariances)[domains], rng.normal(size=(len(y), n_spurious)))
    spurious = (y[:, None] - 0.5) * means[domains] + noise
    return SyntheticDomains(np.hstack([invariant, spurious]), y, domains, invariant.shape[1], means, covariances)


def split_rows(rows: np.ndarray, domains: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation rows: 64% and 20% of each domain. The thesis sets the other 16% aside."""
    parts = [rng.permutation(rows[domains[rows] == domain]) for domain in np.unique(domains[rows])]
    train, validation, _ = zip(*(np.split(p, [len(p) * 64 // 100, len(p) * 84 // 100]) for p in parts), strict=True)
    return np.concatenate(train), np.concatenate(validation)
