from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import ocdlib
from ocdlib.evaluation import predict


def width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize("metric", ["ece", "classwise_ece", "nll", "brier", "accuracy", "confidence"])
@pytest.mark.parametrize("binning", ["width", "mass"])
def test_the_difference_is_that_of_the_scores_and_each_target_counts_once(make_run, metric, binning):
    runs = [make_run(0, target="a"), make_run(0, sharpness=2, target="a", seed=1)]
    runs += [make_run(1, target="b"), make_run(2, n=50, target="c")]
    shuffler = type("Reversed", (), {"fit": lambda *_: None, "predict_proba": lambda _, x: predict_of(x)[:, ::-1]})()
    comparison = ocdlib.compare(runs, "ts", shuffler, metric, n_bins=7, binning=binning, n_resamples=20)
    scores = ocdlib.evaluate(runs, ["ts", shuffler], 7, binning).pivot_table(metric, "target", "method")
    np.testing.assert_allclose(comparison.by_target[["first", "second"]], scores[["ts", "Reversed"]])
    expected = stats.ttest_rel(scores["ts"], scores["Reversed"]).confidence_interval()
    assert comparison.over_domains[1:3] == pytest.approx(expected)
    assert comparison.wins == (0 if metric == "confidence" else 3)
    assert ("is lower on" if metric == "confidence" else "is better on") in repr(comparison)


def predict_of(outputs):
    return ocdlib.FixedTemperature(5).fit(outputs, np.zeros(len(outputs))).predict_proba(outputs)


def test_one_model_has_the_interval_of_a_plain_bootstrap(make_run):
    run = make_run()
    first, second, rng = predict(run, "ts"), predict(run, "none"), np.random.default_rng(1)
    differences = [
        ocdlib.metrics.ece(run.test_labels[rows], first[rows]) - ocdlib.metrics.ece(run.test_labels[rows], second[rows])
        for rows in rng.integers(300, size=(600, 300))
    ]
    comparison = ocdlib.compare(run, "ts", "none", n_resamples=2000)
    assert width(comparison.resampled) == pytest.approx(2 * 1.96 * np.std(differences), rel=0.1)
    assert np.isnan(comparison.over_domains.low)


def test_more_seeds_on_the_same_examples_leave_their_luck_in_the_interval(make_run):
    run = make_run()
    alone = ocdlib.compare(run, "ts", "none", "nll", n_resamples=2000).resampled
    shared = ocdlib.compare([replace(run, seed=seed) for seed in range(9)], "ts", "none", "nll", n_resamples=2000)
    fresh = ocdlib.compare([make_run(seed, seed=seed) for seed in range(9)], "ts", "none", "nll")
    assert width(shared.resampled) == pytest.approx(width(alone), rel=0.1)
    assert width(fresh.resampled) < 0.7 * width(alone)


def test_the_interval_covers_the_difference_over_new_examples_and_models(make_run):
    rng = np.random.default_rng(0)
    methods = ocdlib.FixedTemperature(2), ocdlib.FixedTemperature(3)

    def study(number):
        runs = [
            make_run(2 * number + target, n=150, sharpness=rng.uniform(0.8, 1.6), target=str(target), seed=seed)
            for target in range(2)
            for seed in range(3)
        ]
        return ocdlib.compare(runs, *methods, "brier", n_resamples=100).resampled

    estimates = [study(number) for number in range(40)]
    truth = np.mean([each.mean for each in estimates])
    assert np.mean([each.low < truth < each.high for each in estimates]) >= 0.87
    assert np.mean([width(each) for each in estimates]) < 1.8 * 2 * 1.96 * np.std([each.mean for each in estimates])


def test_where_only_the_models_vary_the_interval_is_students():
    runs = [
        ocdlib.Run(validation=[[2, 0]] * 4, validation_labels=[0, 0, 0, 1], test=[[z, 0]] * 5, test_labels=[0] * 5)
        for z in (2, 3, 5, 6)
    ]
    scores = ocdlib.evaluate(runs, ["ts", "none"]).groupby("method")["nll"].agg(list)
    expected = stats.ttest_rel(scores["ts"], scores["none"]).confidence_interval()
    resampled = ocdlib.compare(runs, "ts", "none", "nll", n_resamples=20_000).resampled
    assert width(resampled) == pytest.approx(width(expected), rel=0.03)


def test_a_method_does_not_differ_from_itself(make_run):
    comparison = ocdlib.compare([make_run(0, target="a"), make_run(1, target="b")], "ts", "ts")
    assert comparison.resampled[:3] == comparison.over_domains[:3] == (0, 0, 0)
    assert "better on 0 of 2 targets" in repr(comparison)


def test_a_function_gets_the_intervals_of_the_metric_that_it_equals(make_run):
    runs = [make_run(0, target="a"), make_run(0, sharpness=2, target="a", seed=1), make_run(1, target="b")]
    named = ocdlib.compare(runs, "ts", "none", "nll", n_resamples=30)

    def likelihood(y, proba):
        return np.log(proba[np.arange(len(y)), y]).mean()

    own = ocdlib.compare(runs, "none", "ts", likelihood, n_resamples=30)
    assert own.resampled == pytest.approx(named.resampled)
    assert (own.metric, own.wins, named.wins) == ("likelihood", 0, 2)
    assert ocdlib.compare(runs, "none", "ts", likelihood, greater_is_better=False, n_resamples=2).wins == 2


@pytest.mark.parametrize("metric", ["auroc", "density_ece", "positive_class_ece"])
def test_the_other_metrics_are_known_by_name_also_where_a_resample_has_one_class(metric):
    logits = np.column_stack([np.zeros(30), np.linspace(-3, 3, 30)])
    labels = (np.arange(30) == 25).astype(int)
    run = ocdlib.Run(validation=logits, validation_labels=np.arange(30) // 15, test=logits, test_labels=labels)
    reversed_ = type("Reversed", (), {"fit": lambda *_: None, "predict_proba": lambda _, x: predict_of(x)[:, ::-1]})()
    comparison = ocdlib.compare(run, "none", reversed_, metric, n_resamples=20)
    first, second = (getattr(ocdlib.metrics, metric)(labels, predict(run, each)[:, 1]) for each in ("none", reversed_))
    assert comparison.difference == pytest.approx(first - second)
    assert comparison.wins == (first > second if metric == "auroc" else first < second)
    assert width(comparison.resampled) > 0


def test_a_metric_that_has_no_value_is_refused(make_run):
    with pytest.raises(ValueError, match=r"'positive_class_ece' has no finite value .* 3 classes"):
        ocdlib.compare(make_run(), "ts", "none", "positive_class_ece")
