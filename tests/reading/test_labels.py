"""Labels find their columns of scores, or the reader asks."""

import numpy as np
import pandas as pd
import pytest

from ocdlib.reading.predictions import read_predictions

RNG = np.random.default_rng(0)
P = RNG.uniform(0.02, 0.98, 200)
Y = (RNG.random(200) < P).astype(int)


def read(labels, scores, classes=()):
    table = pd.DataFrame({"y": labels, **scores})
    return read_predictions(table, "y", None, list(scores), "probabilities", classes)


@pytest.mark.parametrize(
    ("names", "scores"),
    [
        (["No", "Yes"], {".pred_No": 1 - P}),
        (["No", "Yes"], {".pred_Yes": P}),
        (["No", "Yes"], {"probNo": 1 - P}),
        (["stay", "churn"], {"stay_prob": 1 - P}),
        ([0, 1], {"p_no": 1 - P}),
        ([0, 1], {"p_yes": P, "p_no": 1 - P}),
        ([False, True], {"positive": P, "negative": 1 - P}),
        (["no", "yes"], {"p1": P, "p0": 1 - P}),
        (["-", "+"], {"p": P}),
        (["-", "+"], {"p_+": P, "p_-": 1 - P}),
        ([-1, 1], {"p": P}),
    ],
)
def test_each_label_gets_the_probability_that_was_meant_for_it(names, scores):
    found = read(np.array(names)[Y], scores)
    np.testing.assert_allclose(found.proba[np.arange(len(Y)), found.labels], np.where(Y, P, 1 - P))


@pytest.mark.parametrize("scores", [{"survival": 1 - P}, {"ill": P, "well": 1 - P}])
def test_a_reading_that_is_worse_than_chance_needs_the_users_word(scores):
    with pytest.raises(ValueError, match=r"worse than chance \(AUROC 0\.[12].*--classes 0,1"):
        read(Y, scores)
    assert read(Y, scores, ["0", "1"]).labels.tolist() == Y.tolist()
    assert read(Y, scores, ["1", "0"]).labels.tolist() == (1 - Y).tolist()


def test_three_columns_in_another_order_than_their_labels_are_refused():
    labels = RNG.integers(3, size=200)
    proba = 0.1 + 0.7 * np.eye(3)[labels]
    with pytest.raises(ValueError, match="worse than chance"):
        read(labels, {"cat": proba[:, 0], "fox": proba[:, 2], "dog": proba[:, 1]})


def answers(truths, predictions):
    table = pd.DataFrame({"y": truths, "said": predictions, "p": 0.9})
    return read_predictions(table, "y", None, ["p"], "confidence", prediction="said").labels.tolist()


@pytest.mark.parametrize("gap", ["NA", "-100", "-100.0", "-1", "?", "None", "nan", "255"])
def test_a_missing_label_is_no_error_of_the_model(gap):
    with pytest.raises(ValueError, match=r"Row 2, column 'y'.* is no label"):
        answers(["0", "1", gap, "2"], ["0", "1", "1", "1"])


def test_such_a_label_is_a_class_if_the_model_predicts_it():
    assert answers(["EU", "NA", "NA"], ["EU", "NA", "EU"]) == [1, 1, 0]
    assert answers([-1, 1, -1], [-1, 1, 1]) == [1, 1, 0]


@pytest.mark.parametrize(("one", "other"), [("a", "A"), ("250.0", "250.00"), ("250", "250.0")])
def test_two_common_spellings_are_not_merged(one, other):
    with pytest.raises(ValueError, match=f"'({one}|{other})' in 20 rows and '({one}|{other})' in 20"):
        answers([one, other] * 20, [one] * 40)
    with pytest.raises(ValueError, match="'said' has"):
        answers([one] * 40, [one, other] * 20)
    assert answers([one] * 39 + [other], [one] * 40) == [1] * 40
