"""A calibrator on a plain model, against other models that were trained with a loss that calibrates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ocdlib.evaluation import fit_method
from ocdlib.evaluation.verdicts import Rule, below_zero
from ocdlib.records.benchmarks import AUGMENTATIONS
from ocdlib.records.run import Run
from ocdlib.study.cts.comparisons import contests
from ocdlib.study.cts.replay import Replayed, with_answers

ALONE, THEN_TS = "Alone", "Followed by TS"


def training_contests(runs: Sequence[Run], method: Any, n_bins: int = 10, rule: Rule = below_zero) -> pd.DataFrame:
    """`contests` of a method on the plain models of one benchmark, against each other training among the runs.

    The two sides are different models, scored on the same images. A model meets the plain one of its target and seed,
    and is left out if there is none.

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
    """How a table names a run's ``augmentation``. One that the book does not know keeps its name."""
    return AUGMENTATIONS.get(augmentation, augmentation)


def _place(run: Run) -> tuple[Any, ...]:
    return tuple(value for key, value in run.keys().items() if key != "augmentation")


def _beside(plain: Run, other: Run) -> Run:
    if not np.array_equal(plain.test_labels, other.test_labels):
        raise ValueError(f"The runs ({plain.name}) and ({other.name}) were tested on different images.")
    logits = other.test.logits
    return with_answers(plain, {ALONE: logits, THEN_TS: logits / fit_method(other, "ts").temperature_})
