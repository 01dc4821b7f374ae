"""The two sets of data, scaling and classifiers on which Experiment B is run.

The thesis's text gives neither the generator's settings nor the scaling. `STORED` is inferred from the data and results
in its repository. `SCRIPT` follows its published script, which did not write those results.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.datasets import make_classification
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC

from ocdlib.tabular.boosting import BoostedRegressions, BoostedStumps
from ocdlib.tabular.classifiers import thesis_classifiers
from ocdlib.tabular.synthetic import SyntheticDomains, add_spurious_features

N_SOURCES, N_UNSEEN, N_INVARIANT = 10, 5, 3
TREE_DEPTH = 5


@cache
def invariant_task() -> tuple[np.ndarray, np.ndarray]:
    """The one call whose rows, shuffled, are the invariant features of the thesis's stored data sets."""
    return make_classification(125_000, N_INVARIANT, n_informative=N_INVARIANT, n_redundant=0, random_state=42)


def draw_like_stored(n_rows: int, n_spurious: int, first: int, seed: int) -> SyntheticDomains:
    """New domains on `invariant_task`. The domain ``first`` is large enough to be the one-domain control."""
    sizes = np.full(N_SOURCES + N_UNSEEN, n_rows)
    sizes[first] *= N_SOURCES
    domains, rng = np.repeat(np.arange(len(sizes)), sizes), np.random.default_rng(seed)
    invariant, y = invariant_task()
    rows = rng.choice(len(y), len(domains), replace=len(domains) > len(y))
    return add_spurious_features(invariant[rows], y[rows], domains, n_spurious, 200, rng)


def classifiers_of_a(seed: int) -> dict[str, Any]:
    return thesis_classifiers(seed, TREE_DEPTH)


def classifiers_of_script(seed: int) -> dict[str, Any]:
    classifiers = classifiers_of_a(seed)
    classifiers["network"].set_params(max_iter=100)
    svm = SVC(kernel="linear", class_weight="balanced", max_iter=500)
    return classifiers | {"svm": svm, "adaboost": BoostedRegressions(balanced=True)}


def classifiers_of_stored(seed: int) -> dict[str, Any]:
    """The stored ECEs are those of an SVM that has converged, and of an AdaBoost that is certain on one domain."""
    return classifiers_of_script(seed) | {"svm": classifiers_of_a(seed)["svm"], "adaboost": BoostedStumps()}


class Settings(NamedTuple):
    draw: Callable[[int, int, int, int], SyntheticDomains]
    scaler: Callable[[], TransformerMixin]
    classifiers: Callable[[int], dict[str, Any]]


STORED = Settings(draw_like_stored, StandardScaler, classifiers_of_stored)
SCRIPT = Settings(draw_like_stored, Normalizer, classifiers_of_script)
