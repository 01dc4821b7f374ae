import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from statsmodels.stats.proportion import proportion_confint

from ocdlib import metrics


def sample(seed, n=200, k=4):
    rng = np.random.default_rng(seed)
    return rng.integers(k, size=n), rng.dirichlet(np.full(k, 0.4), n)


@given(st.integers(0, 999), st.integers(1, 20), st.sampled_from([("l1", 1), ("rms", 2)]))
def test_ece_equals_a_loop_over_bins(seed, n_bins, norm_and_power):
    name, power = norm_and_power
    y, proba = sample(seed)
    confidence, correct = proba.max(axis=1), proba.argmax(axis=1) == y
    total = 0
    for b in range(n_bins):
        if (inside := (confidence > b / n_bins) & (confidence <= (b + 1) / n_bins)).any():
            total += inside.mean() * abs(confidence[inside].mean() - correct[inside].mean()) ** power
    assert metrics.ece(y, proba, n_bins, norm=name) == pytest.approx(total ** (1 / power))


@given(st.integers(0, 999), st.sampled_from([1, 4, 10, 25]))
def test_equal_mass_bins_agree_with_scikit_learn(seed, n_bins):
    y, proba = sample(seed, k=2)
    observed, predicted = calibration_curve(y, proba[:, 1], n_bins=n_bins, strategy="quantile")
    assert metrics.positive_class_ece(y, proba[:, 1], n_bins, binning="mass") == pytest.approx(
        abs(observed - predicted).mean()
    )


@pytest.mark.parametrize(
    ("function", "y", "proba", "expected"),
    [
        (metrics.ece, [0, 1], [[0.96, 0.04], [1, 0]], 0.48),
        (metrics.positive_class_ece, [1, 1, 0], [0, 0.5, 0.5], 1 / 3),
        (metrics.ece, [1, 1], [[0.75, 0.25], [0.25, 0.75]], 0.25),
        (metrics.positive_class_ece, [1, 1], [0.25, 0.75], 0.5),
        (metrics.ece, [0, 0, 0, 1], [[0.98, 0.02]] * 3 + [[0.52, 0.48]], 0.145),
        (metrics.positive_class_ece, [1, 0], [0.7, 0.75], 0.525),
    ],
)
def test_known_values(function, y, proba, expected):
    assert function(y, proba) == pytest.approx(expected)


@given(st.permutations([0, 0, 1, 1]))
def test_ties_share_an_equal_mass_bin(y):
    assert metrics.ece(y, [[0.9, 0.1]] * 4, 2, binning="mass") == pytest.approx(0.4)


@given(st.integers(0, 999), st.integers(2, 5))
def test_scores_agree_with_scikit_learn(seed, k):
    y, proba = sample(seed, k=k)
    assert metrics.nll(y, proba) == pytest.approx(sk.log_loss(y, proba))
    assert metrics.brier(y, proba) == pytest.approx(sk.brier_score_loss(y, proba))
    assert metrics.accuracy(y, proba) == sk.accuracy_score(y, proba.argmax(axis=1))
    assert metrics.auroc(y, proba) == pytest.approx(
        sk.roc_auc_score(y, proba if k > 2 else proba[:, 1], multi_class="ovr")
    )


@pytest.mark.parametrize("function", [metrics.ece, metrics.nll, metrics.brier])
def test_float32_probabilities_are_summed_in_float64(function):
    y, proba = sample(0, n=5000)
    proba = proba.astype(np.float32)
    assert function(y, proba) == pytest.approx(function(y, proba.astype(float)), rel=1e-12)


def test_importing_the_metrics_loads_neither_statsmodels_nor_matplotlib():
    code = "import sys, ocdlib.metrics; assert not {'statsmodels', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_reliability_has_clopper_pearson_intervals():
    bins = metrics.reliability(*sample(0))
    low, high = proportion_confint((bins["accuracy"] * bins["count"]).round(), bins["count"], method="beta")
    np.testing.assert_allclose(bins[["low", "high"]], np.column_stack([low, high]))
    assert bins["count"].sum() == 200
    perfect = metrics.reliability([0] * 5, [[0.9, 0.1]] * 5)
    assert perfect[["low", "high"]].to_numpy()[0] == pytest.approx([0.478, 1], abs=5e-4)


def test_density_ece_equals_explicit_mirrored_kernels():
    rng = np.random.default_rng(0)
    score = rng.beta(0.7, 0.9, 400)
    y = (rng.random(400) < score**2).astype(int)
    grid, width = np.linspace(0, 1, 2001)[:, None], 1.06 * score.std() * 400**-0.2
    kernels = sum(norm.pdf(grid, centre, width) for centre in (score, -score, 2 - score))
    expected = np.trapezoid(abs((kernels * (y - grid)).mean(axis=1)), grid[:, 0])
    assert metrics.density_ece(y, score, debias=False) == pytest.approx(expected, abs=1e-3)


def test_domain_table_weighs_domains_alike_and_finds_the_worst():
    y, proba = sample(1)
    domains = np.repeat(["big", "small"], [150, 50])
    table = metrics.domain_table(y, proba, domains)
    each = [metrics.ece(y[domains == name], proba[domains == name]) for name in ("big", "small")]
    assert table["ece"].tolist() == pytest.approx([*each, np.mean(each), max(each)])
    assert table["accuracy"]["(worst)"] == table["accuracy"][:2].min()


def test_a_domain_with_one_class_has_no_auroc():
    assert np.isnan(metrics.auroc([1, 1], [[0.2, 0.8], [0.4, 0.6]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0], [[2, 0]]), "proba is not a probability.* row 0"),
        (([0, 0], [[0.5, 0.5], [0.5, 0.2]]), "proba does not sum to 1 in row 1"),
        (([0, 0], [[0.5, 0.5], [np.nan, 0.5]]), "row 1"),
        (([0, 2], [[0.5, 0.5]] * 2), "y is not a class from 0 to 1 in row 1"),
        ((["cat"], [[0.5, 0.5]]), "classes="),
        (([0], [[0.5, 0.5]], 0), "n_bins"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        metrics.ece(*arguments)


@pytest.mark.parametrize(("y", "classes"), [([True, False], [0, 1]), ([1, 0], [False, True])])
def test_true_is_the_class_1(y, classes):
    assert metrics.accuracy(y, [[0.2, 0.8], [0.9, 0.1]], classes=classes) == 1


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, lambda values: np.float32(values).astype(float)])
def test_a_probability_on_an_edge_keeps_its_bin_in_every_type(kind):
    p, y = np.repeat([0.6, 0.7], 10), np.repeat([1, 0, 1, 0], [9, 1, 4, 6])
    assert metrics.ece(y, kind(np.column_stack([1 - p, p]))) == pytest.approx(0.3, abs=1e-3)
    assert metrics.positive_class_ece(y, kind(p)) == pytest.approx(0.3, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("binning", ["width", "mass"])
def test_whole_weights_equal_repeated_rows(seed, binning):
    y, proba = sample(seed, n=60)
    weights = np.random.default_rng(seed).integers(4, size=60)
    rows, domains = np.repeat(np.arange(60), weights), np.arange(60) % 2
    for function in (metrics.accuracy, metrics.nll, metrics.brier, metrics.auroc, metrics.scores):
        assert function(y, proba, sample_weight=weights) == pytest.approx(function(y[rows], proba[rows]))
    for function in (metrics.ece, metrics.classwise_ece, metrics.reliability):
        weighted = function(y, proba, binning=binning, sample_weight=weights)
        np.testing.assert_allclose(weighted, function(y[rows], proba[rows], binning=binning))
    for function in (metrics.positive_class_ece, metrics.density_ece):
        weighted = function(y == 1, proba[:, 1], sample_weight=weights)
        assert weighted == pytest.approx(function(y[rows] == 1, proba[rows, 1]))
    weighted = metrics.class_table(y, proba, sample_weight=weights)
    np.testing.assert_allclose(weighted, metrics.class_table(y[rows], proba[rows]), atol=1e-12)
    weighted = metrics.domain_table(y, proba, domains, sample_weight=weights).drop(columns="n")
    np.testing.assert_allclose(weighted, metrics.domain_table(y[rows], proba[rows], domains[rows]).drop(columns="n"))


def test_classwise_errors_agree_with_scikit_learn():
    y, proba = sample(0)
    table = metrics.class_table(y, proba)
    for k in range(4):
        observed, predicted = calibration_curve(y == k, proba[:, k], n_bins=10, strategy="uniform")
        count = np.histogram(proba[:, k], 10, (0, 1))[0]
        assert table["ece"][k] == pytest.approx(np.average(abs(observed - predicted), weights=count[count > 0]))
    assert metrics.classwise_ece(y, proba) == pytest.approx(table["ece"].mean())
    np.testing.assert_allclose(table["accuracy"], sk.precision_score(y, proba.argmax(axis=1), average=None))


def test_a_class_that_is_never_predicted_has_no_accuracy():
    row = metrics.class_table([0, 1], [[0.8, 0.2]] * 2).loc[1]
    assert row.isna().tolist() == [False, True, True, True, True, True, False]


@pytest.mark.parametrize(("n", "n_bins", "binning"), [(8, 10, "width"), (200, 1, "width"), (500, 15, "mass")])
def test_the_floor_is_the_mean_ece_of_labels_drawn_from_the_model(n, n_bins, binning):
    rng = np.random.default_rng(0)
    p = rng.beta(4, 0.4, n)
    drawn = [metrics.positive_class_ece(rng.random(n) < p, p, n_bins, binning=binning) for _ in range(1000)]
    assert metrics.ece_floor(p, n_bins, binning=binning) == pytest.approx(np.mean(drawn), rel=0.07)


def test_the_floor_of_known_cases():
    assert metrics.ece_floor([[0.9, 0.1]]) == pytest.approx(2 * 0.9 * 0.1)
    assert metrics.ece_floor([[1, 0], [0, 1]]) == metrics.ece_floor([0, 0, 1]) == 0


@pytest.mark.parametrize("n", [6, 100, 2000])
@pytest.mark.parametrize("power", [1, 1.3, 3])
def test_the_interval_covers_the_true_ece(n, power):
    rng = np.random.default_rng(0)
    many = rng.beta(3, 0.7, 200_000)
    truth = np.mean(many - many**power)  # Every bin is off to the same side, so the bins do not matter.
    intervals = [metrics.ece_interval(rng.random(n) < p**power, p) for p in rng.choice(many, (200, n))]
    assert np.mean([each.low <= truth <= each.high for each in intervals]) >= 0.93
    if n == 2000 and power > 1:
        assert np.mean([each.low > 0 for each in intervals]) > 0.9


def test_density_ece_finds_no_error_in_a_perfect_classifier_and_the_true_one_in_many_rows():
    rng = np.random.default_rng(0)
    y, p = rng.integers(2, size=200), rng.random(100_000)
    assert metrics.density_ece(y, y) == 0
    assert metrics.density_ece(rng.random(len(p)) < p**2, p) == pytest.approx(1 / 6, abs=0.005)


def test_one_hot_labels_get_their_remedy():
    with pytest.raises(ValueError, match="argmax"):
        metrics.ece(np.eye(2), [[0.2, 0.8]] * 2)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_column_of_risks_is_enough(shape):
    y, proba = sample(0, k=2)
    risk = proba[:, 1].reshape(shape)
    for function in (metrics.accuracy, metrics.nll, metrics.brier, metrics.auroc, metrics.classwise_ece):
        assert function(y, risk) == pytest.approx(function(y, proba))
    assert metrics.brier(y, risk) == pytest.approx(np.mean((proba[:, 1] - y) ** 2))
    assert metrics.ece(y, risk) == metrics.scores(y, risk)["ece"] == metrics.positive_class_ece(y, risk)
    np.testing.assert_allclose(metrics.class_table(y, risk), metrics.class_table(y, proba))


def test_with_two_classes_the_worst_domain_is_the_one_whose_risks_are_furthest_off():
    # The first gets 20 points more events than it says at either risk, which cancels in the top label's ECE.
    risk = np.repeat([0.3, 0.7, 0.3, 0.7], 10)
    y = np.repeat([1, 0] * 4, [5, 5, 9, 1, 4, 6, 6, 4])
    for proba in (risk, np.column_stack([1 - risk, risk])):
        table = metrics.domain_table(y, proba, np.repeat(["worst", "better"], 20))
        assert table["ece"][["worst", "better", "(worst)"]].tolist() == pytest.approx([0.2, 0.1, 0.2])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_auroc_equals_scikit_learns_with_ties_and_weights(n_classes):
    rng = np.random.default_rng(0)
    counts, y, weights = rng.integers(1, 4, (80, n_classes)), rng.integers(n_classes, size=80), rng.integers(3, size=80)
    proba = counts / counts.sum(axis=1, keepdims=True)
    expected = sk.roc_auc_score(y, proba[:, 1] if n_classes == 2 else proba, sample_weight=weights, multi_class="ovr")
    assert metrics.auroc(y, proba, sample_weight=weights) == pytest.approx(expected)


def test_the_reliability_of_one_column_is_that_of_the_positive_class():
    bins = metrics.reliability([0, 0, 0, 1, 1], [0.15, 0.15, 0.15, 0.15, 0.75])
    np.testing.assert_allclose(bins[["count", "confidence", "accuracy"]], [[4, 0.15, 0.25], [1, 0.75, 1]])
