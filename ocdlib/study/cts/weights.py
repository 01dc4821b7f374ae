"""CTS `reversed` over a grid of its two weights."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from ocdlib.calibrators.consistency import view_target
from ocdlib.calibrators.solver import centre, label_target, solve
from ocdlib.metrics import positive_class_ece
from ocdlib.study.cts.runs import Run

WEIGHTS = np.arange(21) / 10


def sweep(runs: Sequence[Run], weights: Sequence[float] | np.ndarray = WEIGHTS, n_bins: int = 10) -> pd.DataFrame:
    """For each pair of weights, the means over ``runs`` of the target's ECE and of the validation NLL.

    The weights enter the solver through one number, so a run's views are read once for the whole grid.
    """
    pairs = list(product(weights, weights))
    index = pd.MultiIndex.from_tuples(pairs, names=["style_weight", "content_weight"])
    return pd.DataFrame(np.mean([_sweep(run, pairs, n_bins) for run in runs], axis=0), index, ["ece", "validation_nll"])


def best_weights(grid: pd.DataFrame, by: str = "ece") -> dict[str, float]:
    """The pair that minimises a column of `sweep`. By ECE, it has seen the target's labels: it is an oracle."""
    return {name: float(weight) for name, weight in zip(grid.index.names, grid[by].idxmin(), strict=True)}


def _sweep(run: Run, pairs: list[tuple[float, float]], n_bins: int) -> list[tuple[float, float]]:
    validation = centre(run.validation.logits)
    hard = label_target(validation, run.validation_labels)
    style, content = (view_target(validation, run.validation.require(view)) for view in ("style", "content"))
    correct = (run.test.logits.argmax(axis=1) == run.test_labels).astype(int)
    validation_columns, test_columns = validation.T.copy(), centre(run.test.logits).T.copy()
    rows = []
    for a, b in pairs:
        temperature = solve(validation, (hard + a * style + b * content) / (1 + a + b))
        confidence = 1 / np.exp(test_columns / temperature).sum(axis=0)
        nll = np.log(np.exp(validation_columns / temperature).sum(axis=0)).mean() - hard / temperature
        rows.append((positive_class_ece(correct, confidence, n_bins), nll))
    return rows
