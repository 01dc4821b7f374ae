"""Record heart disease or OULAD as any table of features is recorded, so that `load_runs` can fit heads on it."""

from functools import partial

import numpy as np
import pandas as pd

from ocdlib.records import benchmarks, frozen
from ocdlib.records.catalogue import check_training_data
from ocdlib.records.store import Record, Result
from ocdlib.tabular.real import DomainTable


def record_real_table(name: str, table: DomainTable, profile: str = benchmarks.FROZEN, redo: bool = False) -> Record:
    """A seeded sample with one row of each person, so that nobody is on both sides of a split."""
    order = np.random.default_rng(0).permutation(len(table.y))
    rows = order[~pd.Series(table.groups[order]).duplicated().to_numpy()][
        : benchmarks.frozen_recipe(name, profile).rows
    ]
    features = pd.get_dummies(table.X).to_numpy(float)
    arrays = {"features": features[rows], "labels": table.y[rows], "domains": table.domains[rows]}
    details = {
        "input": "features",
        "encoder": "",
        "size": 0,
        "classes": ["negative", "positive"],
        "domains": np.unique(table.domains[rows]).tolist(),
        "n_examples": len(table.y),
    }
    result, task = Result(arrays, table.fingerprint(), details), frozen.task(name, profile)
    check = partial(check_training_data, frozen.EXPERIMENT, name, task["profile"], result.fingerprint, redo)
    return frozen.EXPERIMENT.run(lambda _: result, [task], workers=1, redo=redo, check=check)[0]
