"""Labels find their columns of scores, or the reader asks."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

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
        (["class_1", "class_2"], {".pred_class_2": P, ".pred_class_1": 1 - P}),
        (["class_1", "class_2"], {".pred_class_1": 1 - P}),
        (["low risk", "high risk"], {"P(high risk)": P, "P(low risk)": 1 - P}),
        (["Class1", "Class2"], {"probClass2": P, "probClass1": 1 - P}),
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


def folded(mean, n=3000):
    """The labels of an exact model, its predicted classes, and their probabilities."""
    rng = np.random.default_rng(0)
    risks = expit(rng.normal(mean, 1.5, n))
    return (rng.random(n) < risks).astype(int), (risks > 0.5).astype(int), np.maximum(risks, 1 - risks)


@pytest.mark.parametrize("mean", [-2, 0, 2])
@pytest.mark.parametrize(("names", "classes"), [([0, 1], ()), (["cat", "dog"], ["cat", "dog"])])
def test_the_predicted_class_s_probability_is_sent_to_confidence(mean, names, classes):
    y, said, p = folded(mean)
    table = pd.DataFrame({"y": np.array(names)[y], "sex": [0, 1] * 1500, "said": np.array(names)[said], "p": p})
    with pytest.raises(ValueError, match="say --prediction said --confidence p"):
        read_predictions(table, "y", None, ["p"], "probabilities", classes)


@pytest.mark.parametrize("mean", [-2, 0])
@pytest.mark.parametrize("names", [[0, 1], ["cat", "dog"]])
def test_so_it_is_without_a_column_of_predictions(mean, names):
    y, _, p = folded(mean)
    with pytest.raises(ValueError, match="say --prediction COLUMN --confidence p"):
        read(np.array(names)[y], {"p": p})


@pytest.mark.parametrize("true_risk", [lambda p: p, lambda p: 0.7 * p, lambda p: 0.25 + p / 2])
def test_the_risks_of_a_high_risk_cohort_are_risks_however_far_off(true_risk):
    rng = np.random.default_rng(0)
    p = rng.uniform(0.5, 1, 2000)
    table = pd.DataFrame({"y": rng.random(2000) < true_risk(p), "p": p, "flagged": p > 0.8})
    np.testing.assert_array_equal(read_predictions(table, "y", None, ["p"], "probabilities").proba[:, 1], p)


def test_a_confidence_is_the_probability_of_being_correct_even_if_it_tells_nothing():
    table = pd.DataFrame({"is_correct": Y, "p": np.linspace(0.5, 1, len(Y))})
    assert read_predictions(table, "is_correct", None, ["p"], "probabilities").labels.tolist() == Y.tolist()
