"""MDTS and CCDG as published, on all of a network's features.

To stay small, a record keeps 32 principal components of the features, on which these methods can do worse. The plain
models of seed 0 also keep the temperatures that all features gave, and those are replayed here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator

from ocdlib.calibrators.method import Method
from ocdlib.calibrators.registry import METHODS
from ocdlib.core.outputs import Outputs
from ocdlib.evaluation.verdicts import UNDECIDED, Rule, below_zero
from ocdlib.records.catalogue import whole_seeds
from ocdlib.records.loading import load_runs
from ocdlib.records.run import Run
from ocdlib.study.cts.comparisons import contests

FEATURE_METHODS = ("mdts", "ccdg_nn", "ccdg_reg", "ccdg_ens")
JUDGED_ON, CUT_DOWN = "Judged on", "32 components only"


class Replayed(BaseEstimator):
    """Answers with the calibrated logits that `with_all_features` has put in a view."""

    def __init__(self, view: str) -> None:
        self.view = view

    def fit(self, outputs: Outputs, labels: np.ndarray) -> Self:
        return self

    def predict_proba(self, outputs: Outputs) -> np.ndarray:
        return softmax(outputs.views[self.view][0], axis=1)


def published_rivals() -> dict[str, Method]:
    """MDTS and the three forms of CCDG on all features, by id. They apply to the runs of `with_all_features`."""
    return {name: replace(METHODS[name], calibrator=Replayed(name)) for name in FEATURE_METHODS}


def with_all_features(runs: Sequence[Run]) -> list[Run]:
    """Those of the runs whose records say what MDTS and CCDG gave on all features, ready for `published_rivals`.

    Examples
    --------
    >>> import ocdlib
    >>> {run.seed for run in with_all_features(ocdlib.load_runs("pacs", seeds=[0, 1]))}
    {0}
    """

    def replayable(run: Run) -> Run:
        test, views = run.test, {}
        for name in FEATURE_METHODS:
            temperatures = run.extras[f"all_features/{METHODS[name].title}"].astype(float)
            views[name] = [test.logits / temperatures[:, None]]
        return replace(run, test=Outputs(test.logits, test.domains, test.features, test.views | views, test.distances))

    return [replayable(run) for run in runs if "all_features/MDTS" in run.extras]


def published_contests(
    runs: Sequence[Run], pairs: Mapping[str, tuple[Any, Any]], n_bins: int = 10, rule: Rule = below_zero
) -> pd.DataFrame:
    """`contests` on one benchmark's plain models, in which the ids of MDTS and CCDG stand for the published methods.

    Both sides of such a pair are scored on the runs `with_all_features`. If none of ``runs`` is one, the profile
    ``cpu`` of their benchmark stands in. If that has none either, the pair is scored on 32 components and is undecided.
    The further column ``Judged on`` says which it was.
    """
    name, published = runs[0].benchmark, published_rivals()
    whole = with_all_features(runs)
    if not whole and 0 in whole_seeds(name, "cpu"):
        whole = with_all_features(load_runs(name, "cpu", seeds=0))

    rows = []
    for row, pair in pairs.items():
        needs_features = any(method in FEATURE_METHODS for method in pair)
        if needs_features and whole:
            first, second = (published[method] if method in FEATURE_METHODS else method for method in pair)
            table = contests(whole, {row: (first, second)}, n_bins, rule)
            table[JUDGED_ON] = f"{whole[0].profile}, seed {whole[0].seed}"
        else:
            table = contests(runs, {row: pair}, n_bins, rule)
            table[JUDGED_ON] = f"{runs[0].profile}, every seed"
            if needs_features:
                table[["Verdict", JUDGED_ON]] = UNDECIDED, CUT_DOWN
        rows.append(table)
    return pd.concat(rows)
