"""What the thesis's experiments share: how they score, and how they name their data."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ocdlib.core.files import digest
from ocdlib.metrics import auroc, positive_class_ece
from ocdlib.tabular.synthetic import SyntheticDomains

MIN_ROWS = 500  # A fifth of one domain has to feed five folds, each with a tenth held out for early stopping.


def domain_scores(y: np.ndarray, scores: np.ndarray, domains: np.ndarray) -> dict[str, float]:
    """Accuracy, AUROC, positive-class ECE and binary Brier score, each averaged over the domains."""

    def one_domain(y: np.ndarray, scores: np.ndarray) -> list[float]:
        area = auroc(y, np.column_stack([1 - scores, scores]))
        return [np.mean((scores > 0.5) == y), area, positive_class_ece(y, scores), np.mean((scores - y) ** 2)]

    means = np.mean([one_domain(y[domains == d], scores[domains == d]) for d in np.unique(domains)], axis=0)
    return dict(zip(["accuracy", "auroc", "ece", "brier"], means, strict=True))


@contextmanager
def converged_or_not() -> Iterator[None]:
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
