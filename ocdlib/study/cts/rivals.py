"""MDTS and CCDG as published, on all of a network's features.

To stay small, a record keeps 32 principal components of the features, on which these methods can do worse. Many records
also keep the temperatures that all features gave, and those are replayed here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ocdlib.evaluation.verdicts import UNDECIDED, Rule, below_zero
from ocdlib.methods import METHODS, VIEWS, Method
from ocdlib.records.run import Run
from ocdlib.study.cts.comparisons import contests
from ocdlib.study.cts.replay import Replayed, with_answers

FEATURE_METHODS = ("mdts", "ccdg_nn", "ccdg_reg", "ccdg_ens")
JUDGED_ON, CUT_DOWN = "Judged on", "32 components only"


def published_rivals() -> dict[str, Method]:
    """MDTS and the three forms of CCDG on all features, by id. They apply to the runs of `with_all_features`."""
    return {name: replace(METHODS[name], calibrator=Replayed(name), inputs=VIEWS) for name in FEATURE_METHODS}


def with_all_features(runs: Sequence[Run]) -> list[Run]:
    """Those of the runs whose records say what MDTS and CCDG gave on all features, ready for `published_rivals`.

    Examples
    --------
    >>> import ocdlib
    >>> {run.seed for run in with_all_features(ocdlib.load_runs("pacs", seeds=[0, 1]))}
    {0}
    """

    def replayable(run: Run) -> Run:
        temperatures = {name: run.extras[f"all_features/{METHODS[name].title}"] for name in FEATURE_METHODS}
        return with_answers(
            run, {name: run.test.logits / each.astype(float)[:, None] for name, each in temperatures.items()}
        )

    return [replayable(run) for run in runs if "all_features/MDTS" in run.extras]


def as_published(runs: Sequence[Run], methods: Mapping[str, Any]) -> tuple[list[Run], dict[str, Any]]:
    """The runs and methods for `ocdlib.evaluate`, with MDTS and CCDG on all features if every run allows that."""
    whole, published = with_all_features(runs), published_rivals()
    if len(whole) < len(runs):
        return list(runs), dict(methods)
    return whole, {name: published.get(name, method) for name, method in methods.items()}


def published_contests(
    runs: Sequence[Run], pairs: Mapping[str, tuple[Any, Any]], n_bins: int = 10, rule: Rule = below_zero
) -> pd.DataFrame:
    """`contests` in which the ids of MDTS and CCDG stand for the published methods.

    Both sides of such a pair are scored on the runs `with_all_features`. If there are none, the pair is scored on 32
    components and is undecided. The further column ``Judged on`` says which it was.
    """
    whole, published, rows = with_all_features(runs), published_rivals(), []
    for name, pair in pairs.items():
        needs_features = any(method in FEATURE_METHODS for method in pair)
        judged_on = whole if needs_features and whole else runs
        first, second = (published[method] if whole and method in FEATURE_METHODS else method for method in pair)
        row = contests(judged_on, {name: (first, second)}, n_bins, rule)
        n_seeds = len({run.seed for run in judged_on})
        row[JUDGED_ON] = "1 seed" if n_seeds == 1 else f"{n_seeds} seeds"
        if needs_features and not whole:
            row[["Verdict", JUDGED_ON]] = UNDECIDED, CUT_DOWN
        rows.append(row)
    return pd.concat(rows)
