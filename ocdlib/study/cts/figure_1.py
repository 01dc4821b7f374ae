"""The CTS paper's Figure 1: are the images whose logits vary most the worst calibrated?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ocdlib.core.checks import check_count, check_number
from ocdlib.core.logits import softmax
from ocdlib.evaluation.verdicts import above_zero
from ocdlib.metrics import positive_class_ece
from ocdlib.metrics.forecasts import Forecasts
from ocdlib.records.catalogue import load_runs
from ocdlib.records.run import Run
from ocdlib.stats import Z_95, Estimate, mean_interval
from ocdlib.study.cts.comparisons import OTHERS, THESE
from ocdlib.study.cts.runs import closest_profile

KINDS = ("style", "content")
STEADIEST = "steadiest"
LEAST_STEADY = "least steady"
RISE = "ECE rises with the variance"
EXCESS = "The least steady are more over-confident"
N_RESAMPLES = 300


def closest_measured() -> list[Run]:
    """The runs of PACS that hold the variances: those with the paper's training, or else the small models.

    Returns
    -------
    list of Run
    """
    return _measured(load_runs("pacs", closest_profile())) or load_runs("pacs", "cpu", seeds=0)


def steadiness(runs: Sequence[Run], n_groups: int = 8, tail: float = 0.05) -> pd.DataFrame:
    """Rank each target's images by how much their logits vary, as for the CTS paper's Figure 1.

    Parameters
    ----------
    runs : sequence of Run
        Those whose ``extras`` hold the variances are used. Training measures them for seed 0.
    n_groups : int, default=8
        The number of equal groups that a target's images are cut into.
    tail : float, default=0.05
        The share of a target's images at each end of the ranking.

    Returns
    -------
    DataFrame
        A row for each image and ``kind`` of change, ``"style"`` or ``"content"``: its ``benchmark``, ``target`` and
        ``variance``, its ``group`` from 1 (the steadiest), its ``end`` (``"steadiest"``, ``"least steady"`` or
        empty), and the uncalibrated model's ``confidence`` and whether it is ``correct`` (1 or 0).
    """
    check_count(n_groups, "n_groups", 2)
    check_number(tail, "tail", 0.001, 0.5)
    measured = _measured(runs)
    if not measured:
        raise ValueError(
            "No run holds the variances of Figure 1. They are among the extras that training measures for seed 0 of "
            "plain models: ocdlib train BENCHMARK --data PATH --seeds 0"
        )
    return pd.concat([_ranked(run, kind, n_groups, tail) for run in measured for kind in KINDS], ignore_index=True)


def group_errors(images: pd.DataFrame, n_bins: int = 10) -> pd.DataFrame:
    """The ECE of each group of images that `steadiness` makes.

    Parameters
    ----------
    images : DataFrame
        From `steadiness`.
    n_bins : int, default=10
        The bins of the ECE.

    Returns
    -------
    DataFrame
        A row for each ``benchmark``, ``target``, ``kind`` and ``group``, with its mean ``variance`` and its ``ece``.
    """
    keys = ["benchmark", "target", "kind", "group"]
    return pd.DataFrame(
        dict(zip(keys, key, strict=True))
        | {"variance": rows["variance"].mean(), "ece": positive_class_ece(rows["correct"], rows["confidence"], n_bins)}
        for key, rows in images.groupby(keys, sort=False)
    )


def steadiness_verdicts(images: pd.DataFrame, n_bins: int = 10) -> pd.DataFrame:
    """Judge the two claims of the CTS paper's Figure 1 on the frame that `steadiness` gives.

    The first is measured by how far a straight line through the groups' ECE climbs from the first group to the last.
    The second is the over-confidence, mean confidence minus accuracy, of the least steady end minus the steadiest's.

    Parameters
    ----------
    images : DataFrame
        From `steadiness`.
    n_bins : int, default=10
        The bins of the ECE.

    Returns
    -------
    DataFrame
        A row for each ``benchmark``, ``claim`` and ``kind``, with a mean over the targets. ``These domains`` has the
        interval for other images of the same targets, and ``Verdict`` says whether that lies above 0. ``Other
        domains`` has Student's t interval over the targets.
    """
    rows = {}
    for name, of_benchmark in images.groupby("benchmark", sort=False):
        for claim in (RISE, EXCESS):
            for kind, ranked in of_benchmark.groupby("kind", sort=False):
                targets = [of_target for _, of_target in ranked.groupby("target")]
                values, errors = np.transpose([_rise(t, n_bins) if claim == RISE else _excess(t) for t in targets])
                mean = values.mean()
                half_width = Z_95 * np.linalg.norm(errors) / len(errors)
                these = Estimate(float(mean), float(mean - half_width), float(mean + half_width), len(ranked))
                rows[name, claim, kind] = {"Verdict": above_zero(these), THESE: these, OTHERS: mean_interval(values)}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["benchmark", "claim", "kind"])


def rise_weights(n_groups: int) -> np.ndarray:
    """The weights of the groups' values in the climb of their least-squares line, from the first group to the last."""
    places = np.linspace(-0.5, 0.5, n_groups)
    return places / (places @ places)


def _measured(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if "style_variance" in run.extras]


def _ranked(run: Run, kind: str, n_groups: int, tail: float) -> pd.DataFrame:
    variance = run.extras[f"{kind}_variance"].astype(float)
    order = variance.argsort(kind="stable")
    proba = softmax(run.test.logits[order])
    group_sizes = [len(rows) for rows in np.array_split(order, n_groups)]
    at_each_end = min(int(np.ceil(tail * len(order))), len(order) // 2)
    end_sizes = [at_each_end, len(order) - 2 * at_each_end, at_each_end]
    return pd.DataFrame(
        {
            "benchmark": run.benchmark,
            "target": run.target,
            "kind": kind,
            "variance": variance[order],
            "group": np.repeat(np.arange(1, n_groups + 1), group_sizes),
            "end": np.repeat([STEADIEST, "", LEAST_STEADY], end_sizes),
            "confidence": proba.max(axis=1),
            "correct": (proba.argmax(axis=1) == run.test_labels[order]).astype(int),
        }
    )


def _rise(images: pd.DataFrame, n_bins: int) -> tuple[float, float]:
    """One target's climb, and its standard error when the images of each group are drawn again."""
    rng = np.random.default_rng(0)
    values = []
    errors = []
    for _, group in images.groupby("group"):
        confidence = group["confidence"].to_numpy()
        correct = group["correct"].to_numpy()
        n_images = len(group)
        gaps = Forecasts(confidence, correct, None, 0.0).residuals_by_bin(n_bins, "width").toarray().T / n_images
        times_drawn = rng.multinomial(n_images, np.full(n_images, 1 / n_images), N_RESAMPLES)
        values.append(abs(gaps.sum(axis=0)).sum())
        errors.append(abs(times_drawn @ gaps).sum(axis=1).std(ddof=1) if n_images > 1 else np.nan)
    weights = rise_weights(len(values))
    return float(weights @ values), float(np.linalg.norm(weights * errors))


def _excess(images: pd.DataFrame) -> tuple[float, float]:
    """One target's difference in over-confidence between the ends, and its standard error."""
    ends = (images["confidence"] - images["correct"]).groupby(images["end"]).agg(["mean", "sem"])
    least_steady, steadiest = ends.loc[LEAST_STEADY], ends.loc[STEADIEST]
    return least_steady["mean"] - steadiest["mean"], np.hypot(least_steady["sem"], steadiest["sem"])
