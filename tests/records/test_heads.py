"""The tuning of heads, against brute force."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss

from ocdlib.records import frozen
from ocdlib.records.heads import INVERSE_PENALTIES, LEAVES, tune, unfitted

IS_HELD_OUT = np.arange(400) % 4 == 0


def rows(n_features, signal):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, n_features))
    return features, (signal * features[:, 0] > rng.logistic(size=400)).astype(int)


def held_out_loss(head, parameters, features, labels):
    fitted = unfitted(head, parameters).fit(features[~IS_HELD_OUT], labels[~IS_HELD_OUT])
    return log_loss(labels[IS_HELD_OUT], fitted.predict_proba(features[IS_HELD_OUT]))


@pytest.mark.parametrize(("n_features", "signal"), [(100, 1), (2, 8)])
def test_the_penalty_is_the_best_of_the_grid(n_features, signal):
    data = rows(n_features, signal)
    grid = [{"logisticregression__C": each} for each in INVERSE_PENALTIES]
    assert tune("tuned", *data, IS_HELD_OUT) == min(grid, key=lambda each: held_out_loss("tuned", each, *data))


def test_the_trees_stop_at_the_best_round_and_beat_the_untuned_ones_on_noise():
    data = rows(10, 1)
    chosen = held_out_loss("trees", tune("tuned_trees", *data, IS_HELD_OUT), *data)
    grid = [{"max_leaf_nodes": leaves, "max_iter": rounds} for leaves in LEAVES for rounds in range(1, 13)]
    assert chosen == pytest.approx(min(held_out_loss("trees", each, *data) for each in grid))
    assert chosen < held_out_loss("trees", {}, *data)


def test_an_untuned_head_and_a_class_that_is_only_held_out_are_left_alone():
    features, labels = rows(2, 1)
    assert tune("logistic", features, labels, IS_HELD_OUT) == tune("tuned", features, labels, labels == 1) == {}


@pytest.mark.parametrize("head", ["tuned", "tuned_trees"])
def test_neither_target_nor_validation_rows_reach_a_tuned_head(head):
    (record,) = frozen.EXPERIMENT.read([frozen.task("heart_disease", "frozen")])
    split = frozen._splits(record, seed=0)[0]
    features = np.where(split.training[:, None], record.arrays["features"], -record.arrays["features"])
    other = replace(record, header=record.header | {"seconds": -1}, arrays=record.arrays | {"features": features})
    same = replace(record, header=record.header | {"seconds": -2})
    first, second = (frozen.runs_of(each, f"frozen,head={head}")[0] for each in (same, other))
    assert repr(first.training.estimator) == repr(second.training.estimator) != repr(unfitted(head, {}))
    assert not np.array_equal(first.validation.logits, second.validation.logits)
