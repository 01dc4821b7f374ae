"""Three numbers that describe how a run's target differs from its validation rows. They use the target's labels."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import solve
from sklearn.metrics import roc_auc_score

from ocdlib.calibrators._numerics import inputs
from ocdlib.core.cache import cached
from ocdlib.ranking.cases import Suite, runs_of
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Parameters, Result

EXPERIMENT = Experiment("shifts", 1)
KEYS = ["benchmark", "profile", "target", "seed"]
#: The three numbers, with their titles.
SHIFTS = {"share_shift": "Shift of class shares", "accuracy_drop": "Drop in accuracy", "separability": "Separability"}
SHRINKAGE = 0.5  # Added to the diagonal of the standardised features' covariance.


def describe_shift(run: Run) -> dict[str, float]:
    """How a run's target differs from its validation rows.

    Parameters
    ----------
    run : Run

    Returns
    -------
    shift : dict of float
        ``share_shift`` is the total variation between their class shares: 0 if those are equal, and 1 if no class is
        in both. ``accuracy_drop`` is the model's accuracy on the validation rows minus that on the target.
        ``separability`` is the cross-validated AUC of a linear rule that tells the two apart, by the features or else
        by the log-probabilities: 0.5 if it cannot, and 1 if it always can.

    Examples
    --------
    >>> run = Run(validation=[[2, 0]] * 8, validation_labels=[0] * 8, test=[[1, 0]] * 8, test_labels=[0, 0, 0, 1] * 2)
    >>> describe_shift(run)
    {'share_shift': 0.25, 'accuracy_drop': 0.25, 'separability': 1.0}
    """
    parts = (run.validation, run.validation_labels), (run.test, run.test_labels)
    shares = [np.bincount(labels, minlength=len(run.classes)) / len(labels) for _, labels in parts]
    accuracies = [np.mean(outputs.logits.argmax(axis=1) == labels) for outputs, labels in parts]
    return {
        "share_shift": float(abs(shares[0] - shares[1]).sum() / 2),
        "accuracy_drop": float(accuracies[0] - accuracies[1]),
        "separability": _separability(run),
    }


def shifts(suites: Sequence[Suite]) -> pd.DataFrame:
    """`describe_shift` of each target and seed of some benchmarks' cases: from their records, or computed."""
    results = [_recorded(suite) or cached(_describe_suite, suite) for suite in suites]
    table = pd.concat([pd.DataFrame(each.arrays) for each in results], ignore_index=True)
    return table.groupby(KEYS, sort=False, as_index=False).mean()  # A user's case may have several runs of a target.


def record_shifts(suites: Sequence[Suite], workers: int | None, redo: bool) -> None:
    """Keep the shifts of some benchmarks among the user's records."""
    chosen = {suite.benchmark: suite for suite in suites if redo or not _recorded(suite)}
    EXPERIMENT.record(partial(_describe_for_record, chosen), [{"benchmark": name} for name in chosen], workers=workers)


def _recorded(suite: Suite) -> Result | None:
    for found in EXPERIMENT.read([{"benchmark": suite.benchmark}]):
        if found.header["fingerprint"] == suite.fingerprint:
            return Result(found.arrays, suite.fingerprint)
    return None


def _describe_for_record(chosen: Mapping[str, Suite], task: Parameters) -> Result:
    return _describe_suite(chosen[task["benchmark"]])


def _describe_suite(suite: Suite) -> Result:
    rows = [
        dict(zip(KEYS, [suite.benchmark, profile, str(run.target), run.seed], strict=True)) | describe_shift(run)
        for profile, runs in runs_of(suite).items()
        for run in runs
    ]
    return Result.from_rows(rows, suite.fingerprint)


def _separability(run: Run) -> float:
    """Fisher's linear discriminant is fitted on a random half of each side and scores the other, both ways round."""
    if min(len(run.validation), len(run.test)) < 2:
        return np.nan
    n_features = min(inputs.count_features(run.validation), inputs.count_features(run.test))
    rng = np.random.default_rng(0)
    sides = [outputs[rng.permutation(len(outputs))[: inputs.MAX_ROWS]] for outputs in (run.validation, run.test)]
    points = np.concatenate([inputs.coordinates(side, 1.0, n_features) for side in sides])
    points = inputs.standardised(points, *inputs.mean_and_scale(points))
    is_target = np.arange(len(points)) >= len(sides[0])
    is_even = np.arange(len(points)) % 2 == 0
    areas = []
    for is_fitted in (is_even, ~is_even):
        centred = points[is_fitted] - points[is_fitted].mean(axis=0)
        covariance = centred.T @ centred / len(centred) + SHRINKAGE * np.eye(points.shape[1])
        difference = points[is_fitted & is_target].mean(axis=0) - points[is_fitted & ~is_target].mean(axis=0)
        scores = points[~is_fitted] @ solve(covariance, difference, assume_a="pos")
        areas.append(roc_auc_score(is_target[~is_fitted], scores))
    return float(np.mean(areas))
