import numpy as np
import pytest
from scipy import stats as scipy_stats

from ocdlib import stats

X, Y, Z = np.random.default_rng(0).multivariate_normal([0.3, 0, 0], np.eye(3) + 0.5, 60).T


def test_intervals_agree_with_scipy():
    assert stats.mean_interval(X)[1:3] == pytest.approx(scipy_stats.ttest_1samp(X, 0).confidence_interval())
    assert stats.paired_interval(X, Y)[1:3] == pytest.approx(scipy_stats.ttest_rel(X, Y).confidence_interval())


def test_one_seed_has_no_interval():
    estimate = stats.mean_interval([4.0])
    assert np.isnan([estimate.low, estimate.high]).all()
    assert f"{estimate:.1f}" == "4.0"


def test_missing_or_unpaired_values_are_refused():
    with pytest.raises(ValueError, match="not finite in row 1"):
        stats.mean_interval([1, np.nan])
    with pytest.raises(ValueError, match="second has 1 rows"):
        stats.paired_interval([1, 2], [1])


def test_the_bootstrap_is_two_sided_and_close_to_the_t_test():
    estimate, p = stats.bootstrap_mean(X)
    assert estimate[1:3] == pytest.approx(stats.mean_interval(X)[1:3], abs=0.03)
    assert p == pytest.approx(scipy_stats.ttest_1samp(X, 0).pvalue, abs=0.02)
    assert stats.bootstrap_mean(-X)[1] == p
    assert stats.bootstrap_mean(np.zeros(9))[1] == 1


def test_partial_correlation_equals_its_closed_form():
    precision = np.linalg.inv(np.corrcoef([X, Y, Z]))
    assert stats.partial_correlation(X, Y, Z) == pytest.approx(
        -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    )


def test_no_interval_of_a_correlation_passes_one():
    z = np.arctanh(np.corrcoef(X, Y)[0, 1]) + np.array([-1, 1]) * 1.959964 / np.sqrt(len(X) - 3)
    assert stats.correlation_interval(X, Y)[1:3] == pytest.approx(np.tanh(z))
    assert stats.mean_interval([0.7, 0.9, 0.99]).high > 1 > stats.mean_correlation([0.7, 0.9, 0.99]).high
    assert f"{stats.correlation_interval([1, 1, 1, 1], [1, 2, 3, 4]):+.2f}" == "undefined"
    assert stats.mean_correlation([1, 1]).mean == pytest.approx(1)


def test_a_proportions_interval_is_scipys_exact_one():
    for hits in (0, 3, 7):
        assert stats.proportion_interval(hits, 7) == pytest.approx(scipy_stats.binomtest(hits, 7).proportion_ci())
