"""The loss that the weights of the steps ``fit`` and ``settle`` minimise.

For each trial it is the change in the Brier score from that of TS, relative to it, where a rise counts three times. To
that is added the gap between mean confidence and accuracy. Each benchmark counts once.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone

from ocdlib.calibrators._numerics.pool import shares_of_opinions
from ocdlib.calibrators.pooled import PooledCalibrator
from ocdlib.calibrators.temperature import TemperatureScaling
from ocdlib.core.logits import centre, softmax
from ocdlib.study.pooling.trials import KINDS, trials_of

RISE_FACTOR = 3
GAP_WEIGHT = 0.6
SMOOTHING = 0.01  # Both kinks of the loss are rounded over this width.
PENALTY = 1e-4  # On the squared weights.
SCORED_ROWS = 400


class Episode(NamedTuple):
    """A trial, reduced to what the weights act on."""

    benchmark: str
    kind: str
    opinions: dict[str, np.ndarray]
    signals: dict[str, dict[str, float]]  # By step.
    labels: np.ndarray
    ts_brier: float


def episodes_of(benchmark: str, calibrator: PooledCalibrator) -> Iterator[Episode]:
    for validation, labels, runs in trials_of(benchmark):
        pool = clone(calibrator).fit(validation, labels)
        ts = TemperatureScaling().fit(validation, labels)
        for kind, run in runs.items():
            settled, outputs = copy(pool), pool._checked(run.test)
            signals = {"fit": pool._source_signals(), "settle": settled._target_signals(outputs)}
            scored, truth = outputs[:SCORED_ROWS], run.test_labels[:SCORED_ROWS]
            if pool.is_pooled_:
                opinions = settled._opinions(scored)
            else:
                home = centre(pool._model_scores(scored)).clip(-100)
                opinions = {"home": home, "chance": np.zeros_like(home), "far": np.zeros((len(home), 1))}
            errors = ts.predict_proba(scored) - np.eye(outputs.shape[1])[truth]
            yield Episode(benchmark, kind, opinions, signals, truth, float((errors**2).sum(axis=1).mean()))


def fit_terms(episodes: Sequence[Episode], step: str, terms: Sequence[str]) -> dict[str, float]:
    """The weights of one step's ``terms``. None is negative, so the pool never moves away from an opinion."""
    counts = Counter((each.benchmark, each.kind) for each in episodes)
    typical = {
        name: np.mean([each.ts_brier for each in episodes if each.benchmark == name and each.kind == "target"])
        for name, _ in counts
    }
    n_benchmarks = len(typical)
    parts = [
        # A target on which TS is nearly perfect must not decide, so its scale is averaged with its benchmark's.
        (KINDS[each.kind] / counts[each.benchmark, each.kind] / n_benchmarks, loss)
        for each in episodes
        if (loss := _Loss(each, step, terms, (each.ts_brier + typical[each.benchmark]) / 2)).gates.any()
    ]

    def total(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = PENALTY * weights @ weights, 2 * PENALTY * weights
        for importance, loss in parts:
            of_episode, slope = loss(weights)
            value, gradient = value + importance * of_episode, gradient + importance * slope
        return 100 * value, 100 * gradient

    start = 0.1 * np.any([loss.active for _, loss in parts] or [np.zeros(len(terms), bool)], axis=0)
    best = minimize(total, start, jac=True, bounds=[(0, None)] * len(terms), options={"ftol": 1e-6})
    return dict(zip(terms, best.x.round(3).tolist(), strict=True))


class _Loss:
    """One episode's loss and its gradient, as a function of the weights. It pools as `pool.pooled` does."""

    def __init__(self, episode: Episode, step: str, terms: Sequence[str], scale: float) -> None:
        said = episode.opinions
        names = [term.split()[0] for term in terms]
        gates = np.zeros((len(terms), len(episode.labels)), np.float32)
        for place, (name, term) in enumerate(zip(names, terms, strict=True)):
            if name in said and (step == "settle" or name not in ("neighbours", "clusters")):
                constant, slope = shares_of_opinions({term: 1}, episode.signals[step])[name]
                gates[place] = constant + slope * said["far"][:, 0]
        self.active = np.asarray(gates.any(axis=1))
        self.gates = gates[self.active]
        moves = [said[name] - said["home"] for name, is_active in zip(names, self.active, strict=True) if is_active]
        self.moves = self.gates[..., None] * np.reshape(moves, (-1, *said["home"].shape)).astype(np.float32)
        self.episode = episode
        self.scale = scale

    def __call__(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        labels = self.episode.labels
        rows = np.arange(len(labels))
        active = weights[self.active].astype(np.float32)
        total = active @ self.gates
        divisor = total.clip(1)[:, None]
        move = np.tensordot(active, self.moves, 1) / divisor
        proba = softmax(self.episode.opinions["home"] + move)
        errors = proba.copy()
        errors[rows, labels] -= 1

        change = (np.vdot(errors, errors) / len(rows) - self.episode.ts_brier) / self.scale
        judged = proba.argmax(axis=1) if proba.shape[1] > 2 else 1  # As the leaderboard's ECE does.
        gap = errors[rows, judged].mean()
        size = np.hypot(gap, SMOOTHING)
        value = change + (RISE_FACTOR - 1) * SMOOTHING * np.logaddexp(0, change / SMOOTHING) + GAP_WEIGHT * size

        of_proba = (1 + (RISE_FACTOR - 1) * expit(change / SMOOTHING)) * 2 * errors / self.scale
        of_proba[rows, judged] += GAP_WEIGHT * gap / size
        of_move = proba * (of_proba - np.einsum("ik,ik->i", of_proba, proba)[:, None]) / divisor / len(rows)
        gradient = np.zeros(len(weights))
        gradient[self.active] = np.tensordot(self.moves, of_move.astype(np.float32), 2)
        gradient[self.active] -= self.gates @ (np.einsum("ik,ik->i", of_move, move) * (total > 1))
        return value, gradient
