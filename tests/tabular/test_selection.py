import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression

from ocdlib import select_model
from ocdlib.tabular.classifiers import RealAdaBoost
from ocdlib.tabular.selection import MEASURES

# Two domains of ten rows. Each stub below answers 'yes' with one probability in each domain.
DOMAINS = np.repeat(["a", "b"], 10)
Y = np.array(["yes"] * 8 + ["no"] * 2 + ["yes"] * 4 + ["no"] * 6)


class Answers(BaseEstimator):
    def __init__(self, a, b):
        self.a, self.b, self.classes_ = a, b, np.array(["no", "yes"])

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        positive = np.where(X == "a", self.a, self.b)
        return np.column_stack([1 - positive, positive])


# Accuracy 0.7, 0.7, 0.7 and 0.6; calibration errors (0.2, 0.3), (0, 0.2), (0.15, 0.15) and (0, 0.11).
MODELS = [Answers(0.99, 0.1), Answers(0.8, 0.2), Answers(0.65, 0.25), Answers(0.8, 0.51)]


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    ("options", "expected"), [({}, 1), ({"rule": "worst"}, 2), ({"rule": "accuracy"}, 0), ({"min_accuracy": 0.5}, 3)]
)
def test_each_rule_picks_its_model(options, expected, measure):
    assert select_model(MODELS, DOMAINS, Y, DOMAINS, measure=measure, **options) == expected


def test_a_threshold_out_of_reach_names_the_best_accuracy():
    with pytest.raises(ValueError, match=r"the best has 0\.700"):
        select_model(MODELS, DOMAINS, Y, DOMAINS, min_accuracy=0.9)


def test_real_adaboost_follows_samme_r():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = (X[:, 0] + rng.normal(size=200) > 0).astype(int)
    first = LogisticRegression().fit(X, y, sample_weight=np.full(200, 1 / 200))
    coding = 2 * np.eye(2)[y] - 1
    weights = np.exp(-0.5 * (coding * first.predict_log_proba(X)).sum(axis=1))
    second = LogisticRegression().fit(X, y, sample_weight=weights / weights.sum())
    expected = np.sqrt(first.predict_proba(X) * second.predict_proba(X))
    np.testing.assert_allclose(
        RealAdaBoost().fit(X, y).predict_proba(X), expected / expected.sum(axis=1, keepdims=True)
    )
