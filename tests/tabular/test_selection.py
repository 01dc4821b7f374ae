import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from ocdlib import select_model
from ocdlib.tabular.selection import MEASURES, RULES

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


class Scaled(BaseEstimator):
    """Takes its input for logits, times a factor."""

    def __init__(self, factor, n_classes):
        self.factor, self.n_classes, self.classes_ = factor, n_classes, np.array(list("abcd"[:n_classes]))

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return softmax(self.factor * X, axis=1)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("spread", [1.5, 12])
def test_the_true_probabilities_are_picked_however_sharp_they_are(measure, n_classes, spread):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, spread, (4000, n_classes))
    y = np.array(list("abcd"))[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    models = [Scaled(factor, n_classes) for factor in (0.3, 1, 4)]
    assert select_model(models, logits, y, np.arange(4000) % 2, measure=measure) == 1


def test_the_density_measure_prefers_a_perfect_classifier_to_a_timid_one():
    y = np.array(["yes", "no"] * 100)
    models = [Answers(0.9, 0.1), Answers(1, 0)]
    assert select_model(models, np.where(y == "yes", "a", "b"), y, np.zeros(200), measure="density") == 1


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("share", "class_weight"), [(0.5, None), (0.95, None), (0.95, "balanced")])
def test_a_model_without_skill_is_never_picked(rule, share, class_weight):
    X, y = make_classification(2000, weights=[share], flip_y=0.1, random_state=0)
    guessing = DummyClassifier(strategy="stratified", random_state=0)
    nearly_constant = GaussianNB(var_smoothing=1e6)
    models = [DummyClassifier(), guessing, nearly_constant, LogisticRegression(class_weight=class_weight)]
    models, validation = [model.fit(X[::2], y[::2]) for model in models], (X[1::2], y[1::2], np.arange(1000) % 2)
    assert select_model(models, *validation, rule=rule) == 3
    with pytest.raises(ValueError, match="no classifier is clearly better than guessing"):
        select_model(models[:3], *validation, rule=rule)
