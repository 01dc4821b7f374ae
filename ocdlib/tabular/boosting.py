"""Real AdaBoost for two classes: the SAMME.R that the thesis ran, and that scikit-learn has since dropped.

Each round fits a weak learner to weighted rows. A row's weight is then multiplied by exp(-z / 2), where z is the
log-odds that the learner gives to the row's own class. The model's log-odds are the mean of the rounds'.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

EPSILON = np.finfo(float).eps


class Stump(NamedTuple):
    """A tree with one split, and the log-odds of its two leaves."""

    feature: int
    threshold: float
    below: float
    above: float

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return np.where(X[:, self.feature] <= self.threshold, self.below, self.above)


class _RealAdaBoost(ClassifierMixin, BaseEstimator, ABC):
    classes_: np.ndarray
    rounds_: list[Stump | LogisticRegression]

    @abstractmethod
    def fit(self, X: np.ndarray, y: np.ndarray) -> Self: ...

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return np.mean([learner.decision_function(X) for learner in self.rounds_], axis=0)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[(self.decision_function(X) > 0).astype(int)]


class BoostedRegressions(_RealAdaBoost):
    """Real AdaBoost with two rounds of logistic regression.

    Parameters
    ----------
    balanced : bool, default=False
        Whether each round weighs a class by the inverse of its count.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    rounds_ : list
        The fitted weak learners.
    """

    N_ROUNDS = 2

    def __init__(self, balanced: bool = False) -> None:
        self.balanced = balanced

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.classes_, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
        class_weight = dict(enumerate(counts.mean() / counts)) if self.balanced else None
        self.rounds_ = []
        weights = np.ones(len(labels))
        for _ in range(self.N_ROUNDS):
            learner = LogisticRegression(class_weight=class_weight).fit(X, labels, weights / weights.sum())
            self.rounds_.append(learner)
            weights = weights * np.exp((0.5 - labels) * learner.decision_function(X))
        return self


class BoostedStumps(_RealAdaBoost):
    """Real AdaBoost with up to 50 stumps, once scikit-learn's default. The rows are sorted once, for all rounds.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    rounds_ : list
        The fitted weak learners.
    """

    N_ROUNDS = 50

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.classes_, labels = np.unique(y, return_inverse=True)
        order = X.T.argsort(axis=1)
        sorted_X = np.take_along_axis(X.T, order, axis=1)
        sorted_labels = labels[order]
        self.rounds_ = []
        weights = np.ones(len(labels))
        for _ in range(self.N_ROUNDS):
            self.rounds_.append(stump := _best_stump(sorted_X, sorted_labels, weights[order]))
            log_odds = stump.decision_function(X)
            if np.array_equal(log_odds > 0, labels):
                break
            weights = weights * np.exp((0.5 - labels) * log_odds)
            weights = np.maximum(weights / weights.sum(), EPSILON)
        return self


def _best_stump(values: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> Stump:
    """The split with the lowest Gini impurity. Each array is (features, rows), in the order of each feature."""
    running = np.cumsum([weights * (1 - labels), weights * labels], axis=2)  # (classes, features, rows)
    below = running[..., :-1]
    above = running[..., -1:] - below
    impurity = sum(side[0] * side[1] / np.maximum(side[0] + side[1], EPSILON) for side in (below, above))
    splits_a_tie = values[:, :-1] == values[:, 1:]
    feature, row = np.unravel_index(np.where(splits_a_tie, np.inf, impurity).argmin(), splits_a_tie.shape)

    def log_odds(class_weights: np.ndarray) -> float:
        negative, positive = np.maximum(class_weights / max(class_weights.sum(), EPSILON), EPSILON)
        return np.log(positive / negative)

    threshold = values[feature, row : row + 2].mean()
    return Stump(int(feature), threshold, log_odds(below[:, feature, row]), log_odds(above[:, feature, row]))
