"""What the thesis's experiments share: its seven classifiers, how they are scored, and how their data is named."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from ocdlib.core.files import digest
from ocdlib.metrics import auroc, positive_class_ece
from ocdlib.tabular.boosting import BoostedRegressions
from ocdlib.tabular.synthetic import SyntheticDomains

MIN_ROWS = 500  # A fifth of one domain has to feed five folds, each with a tenth held out for early stopping.
CLASSIFIERS = {
    "logistic": "Logistic regression",
    "svm": "Linear SVM",
    "tree": "Decision tree",
    "forest": "Random forest",
    "network": "Neural network",
    "adaboost": "AdaBoost",
    "bayes": "Naive Bayes",
}


def domain_scores(y: np.ndarray, scores: np.ndarray, domains: np.ndarray) -> dict[str, float]:
    """Accuracy, AUROC, positive-class ECE and binary Brier score, each averaged over the domains."""

    def one_domain(y: np.ndarray, scores: np.ndarray) -> list[float]:
        area = auroc(y, np.column_stack([1 - scores, scores]))
        return [np.mean((scores > 0.5) == y), area, positive_class_ece(y, scores), np.mean((scores - y) ** 2)]

    means = np.mean([one_domain(y[domains == d], scores[domains == d]) for d in np.unique(domains)], axis=0)
    return dict(zip(["accuracy", "auroc", "ece", "brier"], means, strict=True))


@contextmanager
def ignoring_convergence() -> Iterator[None]:
    """The thesis stops each solver at a fixed number of iterations, converged or not. So do we."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def fingerprint(data: SyntheticDomains) -> str:
    """Of the draws that involve no linear algebra, and so are the same on every machine."""
    return digest([data.y.tolist(), data.means.tolist()])[:16]


def seeded(classifier: Any, seed: int) -> Any:
    """An unfitted copy, with ``seed`` for each ``random_state`` that was left open."""
    settings = (copy := clone(classifier)).get_params()
    return copy.set_params(**{key: seed for key in settings if key.endswith("random_state") and settings[key] is None})


def own_settings(name: str, classifier: Any, shipped: Mapping[str, Any]) -> dict[str, str]:
    """The parameter that tells a reader's classifier's records from all others. One of ``shipped`` needs none."""

    def settings(classifier: Any) -> str:
        return repr([type(classifier), seeded(classifier, 0).get_params()])

    is_shipped = name in shipped and settings(classifier) == settings(shipped[name])
    return {} if is_shipped else {"settings": joblib.hash(clone(classifier))[:12]}


def with_ids(table: pd.DataFrame, **titles: Mapping[str, str]) -> pd.DataFrame:
    """Records of version 1 hold titles. Turn those of each named column into ids, given its titles by id."""
    return table.assign(
        **{column: table[column].map({title: key for key, title in names.items()}) for column, names in titles.items()}
    )


def thesis_classifiers(random_state: int = 0, tree_depth: int | None = None) -> dict[str, Any]:
    """The classifiers by id, unfitted, with the settings of the thesis's Experiment A."""
    return {
        "logistic": LogisticRegression(class_weight="balanced"),
        "svm": LinearSVC(class_weight="balanced", random_state=random_state),
        "tree": DecisionTreeClassifier(max_depth=tree_depth, random_state=random_state),
        "forest": RandomForestClassifier(10, max_depth=5, max_features=1, random_state=random_state),
        "network": MLPClassifier((100,), alpha=1, early_stopping=True, random_state=random_state),
        "adaboost": BoostedRegressions(),
        "bayes": GaussianNB(),
    }


def five_fold_refit(classifier: Any, X: np.ndarray, y: np.ndarray) -> CalibratedClassifierCV:
    """What the thesis's code calls calibration: five new models, each with an isotonic map from its held-out fold.

    Parameters
    ----------
    classifier : scikit-learn classifier
        It is cloned, so an earlier fit is not used.
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples,)

    Returns
    -------
    CalibratedClassifierCV
        Fitted.
    """
    return CalibratedClassifierCV(clone(classifier), method="isotonic", cv=5).fit(X, y)
