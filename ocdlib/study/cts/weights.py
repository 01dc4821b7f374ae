"""CTS's two weights: a grid of them scored on the target, and a choice among them that sees source data alone."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.special import log_softmax
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut

from ocdlib.calibrators._numerics.solver import label_target, solve
from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.cts import ConsistencyTemperatureScaling, view_target
from ocdlib.core.checks import check_choice, check_number
from ocdlib.core.logits import centre
from ocdlib.core.outputs import Outputs
from ocdlib.methods import ORACLE, Method
from ocdlib.metrics import ece, positive_class_ece
from ocdlib.records.run import Run

PAIR = ["style_weight", "content_weight"]
VIEWS = ["style", "content"]
# From none at all to so large that the labels no longer count.
ANY_WEIGHT = (0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000)
# The printed loss is computed at the coarse temperatures, and interpolated to the fine ones, which are 1% apart.
COARSE = np.geomspace(0.01, 1000, 47)
FINE = np.geomspace(0.01, 1000, 1151)

Pairs = Sequence[tuple[float, float]]


def weight_grid(
    runs: Sequence[Run], divergence: str = "reversed", weights: Sequence[float] = ANY_WEIGHT, n_bins: int = 10
) -> pd.DataFrame:
    """Score CTS on each run at every pair of weights, far faster than a fit for each pair.

    A pair that is picked by ``ece`` has seen the target's labels, so its score is an oracle's.

    Parameters
    ----------
    runs : sequence of Run
        With the validation views ``"style"`` and ``"content"``.
    divergence : {"reversed", "printed"}, default="reversed"
        The printed T is found to within 1%, between 0.01 and 1,000.
    weights : sequence of float, default=(0, 0.01, 0.03, ..., 1000)
        The values that each of the two weights takes.
    n_bins : int, default=10
        The bins of the ECE.

    Returns
    -------
    DataFrame
        A row for each run and pair: ``benchmark``, ``source``, ``target``, ``seed``, ``style_weight``,
        ``content_weight``, ``temperature``, the target's ``ece``, and ``validation_nll``.
    """
    check_choice(divergence, "divergence", ["reversed", "printed"])
    for weight in weights:
        check_number(weight, "A weight")
    pairs = list(product(weights, weights))
    temperatures = _reversed_temperatures if divergence == "reversed" else _printed_temperatures
    parts = []
    for run in runs:
        keys = {"benchmark": run.benchmark, "source": run.source, "target": run.target, "seed": run.seed}
        part = pd.DataFrame([keys | dict(zip(PAIR, pair, strict=True)) for pair in pairs])
        part["temperature"] = temperatures(run, pairs)
        parts.append(part.join(_scores(run, part["temperature"].unique(), n_bins), on="temperature"))
    return pd.concat(parts, ignore_index=True)


def best_pair(grid: pd.DataFrame, divergence: str) -> Method:
    """CTS at the pair of a `weight_grid` with the lowest mean ECE on the targets: an oracle.

    Parameters
    ----------
    grid : DataFrame
        From `weight_grid`.
    divergence : {"reversed", "printed"}
        That of the grid.

    Returns
    -------
    Method
    """
    style_weight, content_weight = grid.groupby(PAIR)["ece"].mean().idxmin()
    calibrator = ConsistencyTemperatureScaling(float(style_weight), float(content_weight), divergence)
    return Method(calibrator, f"CTS {divergence}, best weights", selection=ORACLE)


class ValidatedCTS(Calibrator):
    """CTS reversed, with weights that are chosen on the validation data alone.

    The paper says that its weights can be chosen so, but not how. This is our reading: each validation domain is left
    out in turn, and the weight with the lowest mean ECE on the left-out domains is given to both terms. With one
    validation domain, a random fifth of its rows is left out in turn.

    Parameters
    ----------
    weights : tuple of float, default=(0, 0.1, 0.3, 1)
        The candidates.

    Attributes
    ----------
    weight_, temperature_ : float
    """

    def __init__(self, weights: tuple[float, ...] = (0, 0.1, 0.3, 1)) -> None:
        self.weights = weights

    def needs(self, fitting: bool) -> set[str]:
        return {"domains", *VIEWS} if fitting else set()

    def _fit(self, outputs: Outputs, labels: np.ndarray) -> None:
        candidates = [{name: [weight] for name in PAIR} for weight in self.weights]
        domains = outputs.require("domains")
        if len(np.unique(domains)) > 1:
            folds = LeaveOneGroupOut().split(labels, groups=domains)
        else:
            folds = KFold(5, shuffle=True, random_state=0).split(labels)
        search = GridSearchCV(
            ConsistencyTemperatureScaling(),
            candidates,
            scoring=_negated_ece,
            cv=list(folds),
            error_score="raise",
        )
        best = search.fit(outputs, labels).best_estimator_
        self.weight_, self.temperature_ = best.style_weight, best.temperature_


def _negated_ece(calibrator: Calibrator, outputs: Outputs, labels: np.ndarray) -> float:
    return -ece(labels, calibrator.predict_proba(outputs))


def _reversed_temperatures(run: Run, pairs: Pairs) -> list[float]:
    """The weights enter the solver through one number, so the views are read once for all pairs."""
    logits = centre(run.validation.logits)
    labels = label_target(logits, run.validation_labels)
    style, content = (view_target(logits, run.validation.require(view)) for view in VIEWS)
    return [solve(logits, (labels + a * style + b * content) / (1 + a + b)) for a, b in pairs]


def _printed_temperatures(run: Run, pairs: Pairs) -> np.ndarray:
    """The loss is a weighted sum of three curves over T, so each curve is computed once for all pairs."""
    logits = centre(run.validation.logits.astype(float))
    labels = label_target(logits, run.validation_labels)
    columns = logits.T.copy()  # NumPy sums over a few classes much faster when they are the first axis.
    views = [log_softmax(centre(run.validation.require(view).astype(float)), axis=-1).mean(axis=0).T for view in VIEWS]
    terms = []
    for temperature in COARSE:
        log_total = np.log(np.exp(columns / temperature).sum(axis=0))
        log_p = columns / temperature - log_total
        divergences = [(np.exp(log_p) * (log_p - log_q)).sum(axis=0).mean() for log_q in views]
        terms.append([log_total.mean() - labels / temperature, *divergences])
    curves = CubicSpline(np.log(COARSE), terms)(np.log(FINE))
    losses = curves @ np.array([(1, a, b) for a, b in pairs]).T
    return FINE[losses.argmin(axis=0)]


def _scores(run: Run, temperatures: np.ndarray, n_bins: int) -> pd.DataFrame:
    validation = centre(run.validation.logits)
    labels = label_target(validation, run.validation_labels)
    correct = (run.test.logits.argmax(axis=1) == run.test_labels).astype(int)
    validation_columns = validation.T.copy()
    test_columns = centre(run.test.logits).T.copy()
    rows = []
    for temperature in temperatures:
        confidence = 1 / np.exp(test_columns / temperature).sum(axis=0)
        nll = np.log(np.exp(validation_columns / temperature).sum(axis=0)).mean() - labels / temperature
        rows.append({"ece": positive_class_ece(correct, confidence, n_bins), "validation_nll": nll})
    return pd.DataFrame(rows, temperatures)
