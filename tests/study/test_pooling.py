"""The fit of the pool's weights."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

from ocdlib import PooledCalibrator, metrics
from ocdlib.calibrators._numerics.signals import WEIGHTS
from ocdlib.records.store import user_results
from ocdlib.study import pooling
from ocdlib.study.pooling import objective, trials, verdict


@pytest.fixture
def few_runs(monkeypatch):
    monkeypatch.setattr(trials, "RUNS_PER_BENCHMARK", 1)
    monkeypatch.setattr(trials, "MOST_TARGET_ROWS", 200)


def test_the_pools_weights_are_the_recorded_fit_on_the_design_benchmarks():
    assert pooling.fit_weights().weights == WEIGHTS
    assert not user_results().exists()


@pytest.mark.parametrize("step", ["fit", "settle"])
@pytest.mark.parametrize("size", [0.1, 3])
def test_the_loss_is_of_the_calibrator_itself_and_its_gradient_is_right(step, size, few_runs, monkeypatch):
    validation, labels, runs = next(trials.trials_of("spoken_digits"))
    episode = next(objective.episodes_of("spoken_digits", PooledCalibrator()))
    monkeypatch.setattr(objective, "GAP_WEIGHT", 0)  # The gap jumps where a prediction changes.
    terms = list(WEIGHTS[step])
    weights = size * np.random.default_rng(0).random(len(terms))
    loss = objective._Loss(episode, step, terms, scale=1.0)
    np.testing.assert_allclose(loss(weights)[1], approx_fprime(weights, lambda at: loss(at)[0], 1e-3), atol=2e-3)

    monkeypatch.setattr(objective, "RISE_FACTOR", 1)
    pool = PooledCalibrator(weights=WEIGHTS | {step: dict(zip(terms, weights, strict=True))}).fit(validation, labels)
    run = runs["target"]
    proba = (pool.settle(run.test) if step == "settle" else pool).predict_proba(run.test)
    assert loss(weights)[0] == pytest.approx(metrics.brier(run.test_labels, proba) - episode.ts_brier, abs=1e-5)


class WithAnOpinion(PooledCalibrator):
    def _opinions(self, outputs):
        said = super()._opinions(outputs)
        return said | {"reversed": said["home"][:, ::-1]}


def test_an_opinion_of_your_own_that_is_useless_gets_no_weight(few_runs):
    terms = {"settle": ["reversed", "neighbours clustered"]}
    weights, scores = pooling.fit_weights(["spoken_digits", "emg_gestures"], terms, WithAnOpinion())
    assert weights["settle"]["reversed"] < 0.05 < weights["settle"]["neighbours clustered"]
    assert set(scores["method"]) == {"none", "ts", "oracle", "pool", "pool_unlabelled", "pool_few_labels"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"benchmarks": "pacs"}, "two or more"),
        ({"terms": {"learn": ["kernel"]}}, "only 'fit' and 'settle'"),
        ({"terms": {"fit": ["kernel fra"]}}, "far"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        pooling.fit_weights(**arguments)


@pytest.mark.parametrize(("brier", "ece", "passes"), [(0.9, 0.1, True), (1.0, 0.05, False), (0.5, 0.11, False)])
def test_the_pool_is_the_default_only_with_a_better_brier_score_and_no_worse_ece(brier, ece, passes):
    def scores(new, old):
        return pd.DataFrame(
            [dict.fromkeys(verdict.INCUMBENTS, new) | dict.fromkeys([*verdict.INCUMBENTS.values(), "ts"], old)]
        )

    assert verdict.is_default(scores(brier, 1.0), scores(ece, 0.1)) is passes
