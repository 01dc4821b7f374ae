from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ocdlib
from ocdlib.records.fine_tuned import pack, unpack

LOGITS = [[2.0, 0.0], [0.0, 3.0]]


def make(**changes):
    arguments = {"validation": LOGITS, "validation_labels": [0, 1], "test": LOGITS, "test_labels": [1, 1]}
    return ocdlib.Run(**arguments | changes)


@pytest.mark.parametrize(
    ("classes", "labels"),
    [(["dog", "cat"], ["cat", "dog"]), (["dog", "cat"], [1, 0]), ([1, 0], [0, 1]), ([3, 7], pd.Series([7, 3]))],
)
def test_labels_become_column_numbers_once(classes, labels):
    run = replace(make(classes=np.array(classes), validation_labels=labels, test_labels=labels), seed=1)
    assert run.test_labels.tolist() == run.validation_labels.tolist() == [1, 0]
    assert run.classes == [str(name) for name in classes]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_labels": [0]}, "In test and test_labels: y has 1 rows where 2"),
        ({"validation_labels": ["a", "b"]}, "In validation and validation_labels: .*classes="),
        ({"test": np.zeros((2, 3))}, "test has 3 classes, but validation has 2"),
        ({"classes": ["a", "b", "c"]}, "each of the 2 columns"),
        ({"target": None}, "target is None"),
    ],
)
def test_a_bad_run_is_explained(changes, message):
    with pytest.raises(ValueError, match=message):
        make(**changes)


def test_a_name_is_one_benchmark_and_a_mistake_is_explained():
    assert {run.benchmark for run in ocdlib.load_runs("office_caltech10", seeds=[0, 1])} == {"office_caltech10"}
    with pytest.raises(ValueError, match=r"no records of \['pcas'\].*Did you mean 'pacs'.*ocdlib train"):
        ocdlib.load_runs("pcas")
    with pytest.raises(ValueError, match=r"and not \[9\]"):
        ocdlib.load_runs("office_caltech10", seeds=9)


def test_packing_keeps_outputs_to_its_precision(make_outputs):
    outputs, _ = make_outputs()
    outputs.distances["train"] *= 1e-8
    restored = unpack(pack(outputs))
    np.testing.assert_allclose(restored.features, outputs.features, atol=0.04)
    np.testing.assert_allclose(restored.views["style"], outputs.views["style"], rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(restored.distances["train"], outputs.distances["train"], rtol=1e-2)
