"""The thesis's seven classifiers, and the ways to read its "naive calibration"."""

from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier


def thesis_classifiers(random_state: int = 0, tree_depth: int | None = None) -> dict[str, Any]:
    """The classifiers by name, unfitted, with the settings of the thesis's code."""
    return {
        "Logistic regression": LogisticRegression(class_weight="balanced"),
        "Linear SVM": LinearSVC(class_weight="balanced", random_state=random_state),
        "Decision tree": DecisionTreeClassifier(max_depth=tree_depth, random_state=random_state),
        "Random forest": RandomForestClassifier(10, max_depth=5, max_features=1, random_state=random_state),
        "Neural network": MLPClassifier((100,), alpha=1, early_stopping=True, random_state=random_state),
        "AdaBoost": RealAdaBoost(),
        "Naive Bayes": GaussianNB(),
    }


def five_fold_refit(classifier: Any, X: np.ndarray, y: np.ndarray) -> CalibratedClassifierCV:
    """What the thesis's code calls calibration: five new models, each with an isotonic map from its held-out fold."""
    return CalibratedClassifierCV(clone(classifier), method="isotonic", cv=5).fit(X, y)


class RealAdaBoost(ClassifierMixin, BaseEstimator):
    """Real AdaBoost of logistic regressions: the SAMME.R that the thesis ran, and that scikit-learn has dropped."""

    N_ROUNDS = 2

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.rounds_: list[LogisticRegression] = []
        weights = np.ones(len(labels))
        for _ in range(self.N_ROUNDS):
            self.rounds_.append(LogisticRegression().fit(X, labels, sample_weight=weights / weights.sum()))
            weights = weights * np.exp((0.5 - labels) * self.rounds_[-1].decision_function(X))
        return self

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return np.mean([model.decision_function(X) for model in self.rounds_], axis=0)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[(self.decision_function(X) > 0).astype(int)]
