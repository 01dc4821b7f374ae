"""Fit all of the pool's weights, and score the calibrator with whole benchmarks left out."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import QuantileRegressor

from ocdlib import metrics
from ocdlib.calibrators._numerics.label_checks import skip_label_checks
from ocdlib.calibrators._numerics.settling import LEVEL
from ocdlib.calibrators._numerics.signals import WEIGHTS, Weights, interval_terms
from ocdlib.calibrators.pooled import PooledCalibrator, check_terms
from ocdlib.calibrators.temperature import TemperatureScaling
from ocdlib.core.checks import as_list
from ocdlib.core.files import digest
from ocdlib.core.logits import softmax
from ocdlib.evaluation.fitting import N_LABELS
from ocdlib.evaluation.scoring import oracle_temperature
from ocdlib.ranking.cases import suites
from ocdlib.records.benchmarks import BENCHMARKS, DESIGN
from ocdlib.records.run import Run
from ocdlib.records.store import Experiment, Parameters, Result
from ocdlib.study.pooling.objective import episodes_of, fit_terms
from ocdlib.study.pooling.trials import trials_of

EXPERIMENT = Experiment("pooling", 1)
N_FOLDS = 4
NEARBY = (0.0, 2.5, 5.0, 10.0)  # The choices for the one weight of ``learn``.
INTERVAL_TERMS = list(WEIGHTS["interval"])

Terms = Mapping[str, Sequence[str]]


class Fitted(NamedTuple):
    """What `fit_weights` returns.

    Attributes
    ----------
    weights : dict
        By step and term, fitted on all the benchmarks. Pass it as ``PooledCalibrator(weights=...)``.
    scores : DataFrame
        As from `held_out_scores`. Each benchmark is scored with weights that were fitted without it.
    """

    weights: Weights
    scores: pd.DataFrame


def fit_weights(
    benchmarks: str | Sequence[str] = (), terms: Terms | None = None, calibrator: PooledCalibrator | None = None
) -> Fitted:
    """Fit the weights of `ocdlib.PooledCalibrator`, on all the benchmarks and without each quarter of them.

    The result is kept among your records. Computing it takes about ten seconds a benchmark.

    Parameters
    ----------
    benchmarks : str or sequence of str, default=()
        Two or more that have records. By default, the book's design benchmarks.
    terms : dict, default=None
        For ``"fit"`` or ``"settle"``, a list of terms in place of the book's. A term names an opinion and then any
        signals, as in ``"neighbours clustered apart"``.
    calibrator : PooledCalibrator, default=None
        An object of your subclass, whose ``_opinions`` adds an opinion for the terms to name. No record is then kept.

    Returns
    -------
    Fitted
    """
    names = list(dict.fromkeys(as_list(benchmarks))) or [name for name in BENCHMARKS if BENCHMARKS[name].role == DESIGN]
    if len(names) < 2:
        raise ValueError("To leave a benchmark out, the weights need two or more.")
    chosen = {step: list(WEIGHTS[step]) for step in ("fit", "settle")}
    if unknown := set(terms or {}) - chosen.keys():
        raise ValueError(f"terms has the keys {sorted(unknown)}, but only 'fit' and 'settle' have terms.")
    chosen |= {step: as_list(each) for step, each in (terms or {}).items() if each}
    check_terms(calibrator or PooledCalibrator(), chosen)
    compute = partial(_fit, names, chosen, calibrator or PooledCalibrator())
    task = {"result": "weights", "data": _fingerprint(names), "terms": digest(chosen)[:12]}
    if calibrator is not None:
        result = compute(task)
        return Fitted(result.details["weights"], pd.DataFrame(result.arrays))
    (record,) = EXPERIMENT.run(compute, [task], workers=1)
    return Fitted(record.header["details"]["weights"], pd.DataFrame(record.arrays))


def held_out_scores(benchmarks: str | Sequence[str], weights: Weights = WEIGHTS) -> pd.DataFrame:
    """Score the pool on the trials of benchmarks that its weights were not fitted on. The result is kept as a record.

    Parameters
    ----------
    benchmarks : str or sequence of str
    weights : dict
        By default, the book's.

    Returns
    -------
    scores : DataFrame
        A row for each ``benchmark``, ``trial`` and ``method``, with the trial's ``kind`` and its ``brier``, ``ece`` and
        ``accuracy``. For ``"pool_unlabelled"``, ``covered`` says whether the interval of ``accuracy_`` held the truth.
    """
    names = as_list(benchmarks)

    def compute(task: Parameters) -> Result:
        choices = [weights["learn"]["nearby"]]
        scores = pd.DataFrame(
            [row for name in names for row in _score(name, PooledCalibrator(weights=weights), choices)]
        )
        return _as_result(_with_choices(scores, weights), task)

    task = {"result": "scores", "data": _fingerprint(names), "weights": digest(weights)[:12]}
    return pd.DataFrame(EXPERIMENT.run(compute, [task], workers=1)[0].arrays)


@skip_label_checks()
def _fit(names: list[str], terms: Terms, calibrator: PooledCalibrator, task: Parameters) -> Result:
    episodes = [episode for name in names for episode in episodes_of(name, calibrator)]

    def fitted_without(fold: Sequence[str]) -> dict[str, Any]:
        seen = [each for each in episodes if each.benchmark not in fold]
        return dict(WEIGHTS) | {step: fit_terms(seen, step, its_terms) for step, its_terms in terms.items()}

    # The weights of learn and of the interval are fitted on these scores, so on benchmarks that are new to the others.
    folds = [names[start::N_FOLDS] for start in range(min(N_FOLDS, len(names)))]
    rows = []
    for fold in folds:
        pool = clone(calibrator).set_params(weights=fitted_without(fold))
        rows += [row for name in fold for row in _score(name, pool, NEARBY)]
    scores = pd.DataFrame(rows)
    in_folds = [scores["benchmark"].isin(fold) for fold in folds]
    left_out = pd.concat([_with_choices(scores[rows], _choose(scores[~rows])) for rows in in_folds])
    return _as_result(left_out, task, weights=fitted_without([]) | _choose(scores))


@skip_label_checks()
def _score(benchmark: str, calibrator: PooledCalibrator, choices: Sequence[float]) -> Iterator[dict[str, Any]]:
    """On each target as it is, ``learn`` is tried with each of the ``choices`` of its weight."""
    for number, (validation, labels, runs) in enumerate(trials_of(benchmark)):
        pool = clone(calibrator).fit(validation, labels)
        ts = TemperatureScaling().fit(validation, labels)
        for kind, run in runs.items():
            keys = {"benchmark": benchmark, "trial": number, "kind": kind}
            settled = copy(pool).settle(run.test)
            said = {
                "none": softmax(run.test.logits),
                "ts": ts.predict_proba(run.test),
                "oracle": softmax(run.test.logits, oracle_temperature(run)),
                "pool": pool.predict_proba(run.test),
            }
            yield from (keys | {"method": name} | _measure(run, proba) for name, proba in said.items())

            scores = _measure(run, settled.predict_proba(run.test))
            by_chance, terms = interval_terms(settled.accuracy_.mean, len(run.test), settled._source())
            miss = abs(settled.accuracy_.mean - scores["accuracy"]) - by_chance
            yield keys | {"method": "pool_unlabelled", "miss": miss} | terms | scores
            if kind == "target" and len(run.test) >= 2 * N_LABELS:
                for nearby in choices:
                    settled.weights = dict(settled._weights) | {"learn": {"nearby": nearby}}
                    yield keys | {"method": "pool_few_labels", "nearby": nearby} | _measure(run, _learned(settled, run))


def _learned(settled: PooledCalibrator, run: Run) -> np.ndarray:
    """Each half of the rows, as predicted with labels from the other half."""
    proba = np.empty(run.test.shape)
    halves = np.array_split(np.arange(len(proba)), 2)
    for scored, others in (halves, halves[::-1]):
        labelled = others[:N_LABELS]
        proba[scored] = settled.learn(run.test[labelled], run.test_labels[labelled]).predict_proba(run.test[scored])
    return proba


def _measure(run: Run, proba: np.ndarray) -> dict[str, float]:
    labels = run.test_labels
    ece = metrics.positive_class_ece(labels, proba[:, 1]) if proba.shape[1] == 2 else metrics.ece(labels, proba)
    return {"brier": metrics.brier(labels, proba), "ece": ece, "accuracy": metrics.accuracy(labels, proba)}


def _choose(scores: pd.DataFrame) -> dict[str, dict[str, float]]:
    """The weight of ``learn`` with the highest mean gain, and the interval that covers `LEVEL` of the targets."""
    targets = scores[scores["kind"] == "target"]
    ts = targets[targets["method"] == "ts"].groupby("benchmark")["brier"].mean()
    learned = targets.pivot_table("brier", "benchmark", "nearby")
    settled = targets[targets["method"] == "pool_unlabelled"]
    importance = 1 / settled.groupby("benchmark")["miss"].transform("count")
    widths = QuantileRegressor(quantile=LEVEL, alpha=0, fit_intercept=False)
    widths.fit(settled[INTERVAL_TERMS], settled["miss"], sample_weight=importance)
    return {
        "learn": {"nearby": float(learned.div(ts, axis=0).mean().idxmin())},
        "interval": dict(zip(INTERVAL_TERMS, widths.coef_.clip(0).round(3).tolist(), strict=True)),
    }


def _with_choices(scores: pd.DataFrame, weights: Weights) -> pd.DataFrame:
    """The scores that these weights of ``learn`` and of the interval give."""
    scores = scores[scores["nearby"].isna() | (scores["nearby"] == weights["learn"]["nearby"])]
    allowance = scores[INTERVAL_TERMS] @ pd.Series(weights["interval"])
    covered = (scores["miss"] <= allowance).astype(float).where(scores["miss"].notna())
    return scores.drop(columns=["nearby", "miss", *INTERVAL_TERMS]).assign(covered=covered)


def _as_result(scores: pd.DataFrame, task: Parameters, **details: Any) -> Result:
    return Result.from_rows(scores.round(5).to_dict("records"), task["data"], **details)


def _fingerprint(names: Sequence[str]) -> str:
    return digest({suite.benchmark: suite.fingerprint for suite in suites(names)})[:16]
