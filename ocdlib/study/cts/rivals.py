"""CTS's rivals whose predictions were made elsewhere, and are replayed here.

To stay small, a record keeps 32 principal components of the features, on which MDTS and CCDG can do worse than as
published. Many records also keep the temperatures that all features gave. A loss that calibrates has a model of its
own, whose logits stand beside those of the plain model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator

from ocdlib.core.outputs import Outputs
from ocdlib.evaluation import fit_method
from ocdlib.evaluation.verdicts import UNDECIDED, Rule, below_zero
from ocdlib.methods import METHODS, VIEWS, Method
from ocdlib.records.benchmarks import TRAINING_VARIANTS
from ocdlib.records.fine_tuned import ALL_FEATURES
from ocdlib.records.run import Run
from ocdlib.study.cts.comparisons import contests

FEATURE_METHODS = tuple(ALL_FEATURES)
JUDGED_ON = "Judged on"
CUT_DOWN = "32 components only"
ALONE = "Alone"
THEN_TS = "Followed by TS"


class Replayed(BaseEstimator):
    """Answers with the logits that `with_answers` has kept under the name ``view``."""

    def __init__(self, view: str) -> None:
        self.view = view

    def fit(self, outputs: Outputs, labels: np.ndarray) -> Self:
        return self

    def predict_proba(self, outputs: Outputs) -> np.ndarray:
        return softmax(outputs.views[self.view][0], axis=1)


def with_answers(run: Run, answers: Mapping[str, np.ndarray]) -> Run:
    """The run with further logits for its test rows, by name."""
    return replace(run, test=run.test.with_views({name: [logits] for name, logits in answers.items()}))


def published_rivals() -> dict[str, Method]:
    """MDTS and the three forms of CCDG on all features, by id. They apply to the runs of `with_all_features`.

    Returns
    -------
    dict of str to Method
    """
    return {name: replace(METHODS[name], calibrator=Replayed(name), inputs=VIEWS) for name in FEATURE_METHODS}


def with_all_features(runs: Sequence[Run]) -> list[Run]:
    """Those of the runs whose records say what MDTS and CCDG gave on all features, ready for `published_rivals`.

    Parameters
    ----------
    runs : sequence of Run

    Returns
    -------
    list of Run

    Examples
    --------
    >>> import ocdlib
    >>> {run.seed for run in with_all_features(ocdlib.load_runs("pacs", seeds=[0, 1]))}
    {0}
    """

    def replayable(run: Run) -> Run:
        temperatures = {name: run.extras[key] for name, key in ALL_FEATURES.items()}
        return with_answers(
            run, {name: run.test.logits / each.astype(float)[:, None] for name, each in temperatures.items()}
        )

    return [replayable(run) for run in runs if ALL_FEATURES["mdts"] in run.extras]


def as_published(runs: Sequence[Run], methods: Mapping[str, Any]) -> tuple[list[Run], dict[str, Any]]:
    """The runs and methods for `ocdlib.evaluate`, with MDTS and CCDG on all features if every run allows that.

    Parameters
    ----------
    runs : sequence of Run
    methods : mapping of str to method
        By id. Those other than MDTS and CCDG stay as they are.

    Returns
    -------
    runs : list of Run
    methods : dict
    """
    whole = with_all_features(runs)
    published = published_rivals()
    if len(whole) < len(runs):
        return list(runs), dict(methods)
    return whole, {name: published.get(name, method) for name, method in methods.items()}


def published_contests(
    runs: Sequence[Run], pairs: Mapping[str, tuple[Any, Any]], n_bins: int = 10, rule: Rule = below_zero
) -> pd.DataFrame:
    """`contests` in which the ids of MDTS and CCDG stand for the published methods.

    Both sides of such a pair are scored on the runs `with_all_features`. If there are none, the pair is scored on 32
    components and is undecided. The further column ``Judged on`` says which it was.

    Parameters
    ----------
    runs : sequence of Run
    pairs : mapping of str to tuple
        For each row's name, a first and a second method: ids, `Method` objects or calibrators.
    n_bins : int, default=10
        The bins of the ECE.
    rule : callable, default=below_zero
        The claim about the first's ECE minus the second's, from `ocdlib.evaluation.verdicts`. By default, that the
        first is better.

    Returns
    -------
    DataFrame
        The columns of `contests`, and ``Judged on``.
    """
    whole = with_all_features(runs)
    published = published_rivals()
    rows = []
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


def training_contests(runs: Sequence[Run], method: Any, n_bins: int = 10, rule: Rule = below_zero) -> pd.DataFrame:
    """`contests` of a method on the plain models of one benchmark, against each other training among the runs.

    The two sides are different models, scored on the same images. A model meets the plain one of its target and seed,
    and is left out if there is none.

    Parameters
    ----------
    runs : sequence of Run
        Plain models, and models of other training variants.
    method : str, Method or calibrator
        What calibrates the plain models.
    n_bins : int, default=10
        The bins of the ECE.
    rule : callable, default=below_zero
        The claim about the first's ECE minus the second's, from `ocdlib.evaluation.verdicts`. By default, that the
        first is better.

    Returns
    -------
    DataFrame
        The rows ``Alone`` leave the other models as they are, and ``Followed by TS`` calibrate them too.

    Examples
    --------
    >>> import ocdlib
    >>> training_contests(ocdlib.load_runs("pacs", "cpu", ["plain", "focal"], seeds=0), "cts").index.tolist()
    [('Alone', 'Focal loss'), ('Followed by TS', 'Focal loss')]
    """
    plain = {_place(run): run for run in runs if run.augmentation == "plain"}
    met: dict[str, list[Run]] = {}
    for run in runs:
        if run.augmentation != "plain" and _place(run) in plain:
            met.setdefault(training_title(run.augmentation), []).append(_beside(plain[_place(run)], run))
    if not met:
        raise ValueError("These runs hold no plain model with another of the same target and seed.")
    return pd.concat(
        {
            form: pd.concat(contests(met[title], {title: (method, Replayed(form))}, n_bins, rule) for title in met)
            for form in (ALONE, THEN_TS)
        }
    )


def training_title(augmentation: str) -> str:
    """How a table names a run's ``augmentation``. One that the book does not know keeps its name.

    Parameters
    ----------
    augmentation : str
        A training variant, such as ``"focal"``.

    Returns
    -------
    str
    """
    return TRAINING_VARIANTS.get(augmentation, augmentation)


def _place(run: Run) -> tuple[Any, ...]:
    return tuple(value for key, value in run.keys().items() if key != "augmentation")


def _beside(plain: Run, other: Run) -> Run:
    if not np.array_equal(plain.test_labels, other.test_labels):
        raise ValueError(f"The runs ({plain.name}) and ({other.name}) were tested on different images.")
    logits = other.test.logits
    return with_answers(plain, {ALONE: logits, THEN_TS: logits / fit_method(other, "ts").temperature_})
