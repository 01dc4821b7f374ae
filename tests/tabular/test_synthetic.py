import numpy as np
import pytest

from ocdlib.tabular.synthetic import make_domains, split_rows


def test_spurious_features_have_each_domains_moments():
    data = make_domains(3, 20_000, 3, 4, mean_range=20, random_state=0)
    for domain, (mean, covariance) in enumerate(zip(data.means, data.covariances, strict=True)):
        spread = np.sqrt(covariance.diagonal())
        for label in (0, 1):
            rows = data.X[(data.domains == domain) & (data.y == label), 3:]
            np.testing.assert_allclose((rows.mean(axis=0) - (label - 0.5) * mean) / spread, 0, atol=0.05)
            np.testing.assert_allclose((np.cov(rows.T) - covariance) / np.outer(spread, spread), 0, atol=0.06)


def test_invariant_features_have_the_same_moments_everywhere():
    data = make_domains(2, 20_000, scale=1, random_state=1)
    for label in (0, 1):
        first, second = (data.invariant[(data.domains == domain) & (data.y == label)] for domain in (0, 1))
        np.testing.assert_allclose(first.mean(axis=0), second.mean(axis=0), atol=0.08)
        np.testing.assert_allclose(np.cov(first.T), np.cov(second.T), atol=0.2)
    assert data.y.mean() == pytest.approx(0.5, abs=0.01)


def test_a_seed_fixes_the_data_and_sizes_may_differ():
    first, second = (make_domains(2, [5, 9], random_state=3) for _ in range(2))
    np.testing.assert_array_equal(first.X, second.X)
    assert np.bincount(first.domains).tolist() == [5, 9]


def test_every_domain_splits_64_to_20():
    domains = np.repeat([0, 1, 2], 100)
    train, validation = split_rows(np.arange(200), domains, np.random.default_rng(0))
    assert np.bincount(domains[train]).tolist() == [64, 64]
    assert np.bincount(domains[validation]).tolist() == [20, 20]
    assert not set(train) & set(validation)
