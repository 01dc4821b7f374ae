"""The runs that users give, and the keys that tell their cases apart."""

from collections.abc import Sequence

import pandas as pd

from ocdlib.core.checks import as_list
from ocdlib.records.run import Run

Runs = Run | Sequence[Run]


def as_runs(runs: Runs) -> list[Run]:
    listed = as_list(runs)
    if not listed:
        raise ValueError("There are no runs.")
    for run in listed:
        if not isinstance(run, Run):
            raise TypeError(f"runs must hold ocdlib.Run objects, as ocdlib.load_runs gives, but holds {run!r:.60}.")
    return listed


def case_keys(runs: pd.DataFrame) -> list[str]:
    """Of a frame with the keys of runs, the columns that name a case: one kind of model on one benchmark.

    They are ``benchmark``, and ``profile`` or ``augmentation`` if a benchmark has several. Only the models of one case
    may be pooled, as its seeds.
    """
    kinds = [key for key in ("profile", "augmentation") if key in runs]
    return ["benchmark", *(key for key in kinds if runs.groupby("benchmark")[key].nunique().max() > 1)]
