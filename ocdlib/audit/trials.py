"""Score each calibrator on rows that it was not fitted on, and choose one."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ocdlib import metrics
from ocdlib.audit import candidates
from ocdlib.calibrators.registry import METHODS
from ocdlib.reading.predictions import Predictions
from ocdlib.stats import Z_95, Estimate

MAX_ROWS, MAX_SCORES = 40_000, 2_000_000
N_FOLDS = 5
SMALLEST_GAIN = 0.002  # Of the Brier score: about what closing a gap of two points brings.


@dataclass(frozen=True)
class Trial:
    """Calibrators, each scored on rows that it was not fitted on. Every score is a fraction.

    Attributes
    ----------
    choice : str
        The id of the method to use, which may be ``"none"``.
    summary : DataFrame
        A row for each method: its ``ece``, ``floor``, ``accuracy``, ``nll`` and ``brier``, in which each domain counts
        by its rows; the ``gain`` in Brier score over no calibration, with a 95% interval; the number of domains that it
        ``helps``; and the share of predictions that it ``changes``.
    by_domain : DataFrame
        The scores of each method in each domain.
    """

    choice: str
    summary: pd.DataFrame
    by_domain: pd.DataFrame
    notes: list[str]


class HeldOut(NamedTuple):
    """What one method did with each row."""

    losses: np.ndarray
    by_domain: pd.DataFrame
    complaints: list[str]


def sample(predictions: Predictions) -> Predictions:
    """All rows if they are within the limits. Otherwise the large domains are cut to one size, at random."""
    sizes, limit = np.bincount(predictions.domains), min(MAX_ROWS, MAX_SCORES // len(predictions.classes))
    if len(predictions) <= limit:
        return predictions
    cap = max(np.searchsorted(np.minimum.outer(sizes, np.arange(1, limit + 1)).sum(axis=0), limit, "right"), 1)
    return predictions[_shuffled_ranks(predictions.domains) < cap]


def on_known_domains(rows: Predictions, n_bins: int) -> Trial:
    """Cross-validation: a fifth of each domain's rows is held out in turn."""
    folds = (_shuffled_ranks(rows.domains) + rows.domains) % N_FOLDS
    return _trial(rows, folds, candidates.applicable(rows, own_labels=True), n_bins, most_domains=False)


def on_new_domains(rows: Predictions, n_bins: int) -> Trial:
    """Each domain is held out in turn. ATC is scored for comparison, but has nothing that could be saved."""
    methods = candidates.applicable(rows, own_labels=False) + ["atc"] * (rows.kind != "confidence")
    return _trial(rows, rows.domains, methods, n_bins, most_domains=True)


def _trial(rows: Predictions, folds: np.ndarray, methods: list[str], n_bins: int, most_domains: bool) -> Trial:
    """From the simplest method on, the next takes over only if it is clearly better than the choice so far."""
    results = {method: _held_out(method, rows, folds, n_bins) for method in methods}
    choice = "none"
    for method, result in results.items():
        gain, helps = _compare(results[choice], result)
        clear = gain.low > 0 and gain.mean > SMALLEST_GAIN * results[choice].losses.mean()
        widespread = helps > len(rows.domain_names) / 2 or not most_domains
        if clear and widespread and not result.complaints and method in candidates.CANDIDATES:
            choice = method
    summary = {
        method: {
            **result.by_domain.drop(columns="n").apply(np.average, weights=result.by_domain["n"]),
            **dict(zip(["gain", "helps"], _compare(results["none"], result), strict=True)),
        }
        for method, result in results.items()
    }
    by_domain = pd.concat({method: result.by_domain for method, result in results.items()}, names=["method", "domain"])
    notes = [note for result in results.values() for note in result.complaints]
    return Trial(choice, pd.DataFrame.from_dict(summary, orient="index").rename_axis("method"), by_domain, notes)


def _held_out(method: str, rows: Predictions, folds: np.ndarray, n_bins: int) -> HeldOut:
    proba = rows.proba.copy()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for fold in np.unique(folds):
            if (folds != fold).any():
                proba[folds == fold] = _fit_and_predict(method, rows[folds != fold], rows[folds == fold])
    scores = {
        name: _scores(rows[rows.domains == domain], proba[rows.domains == domain], n_bins)
        for domain, name in enumerate(rows.domain_names)
    }
    losses = metrics.forecasts.Predictions(rows.labels, proba).squared_errors()
    title = METHODS[method].title if method in candidates.CANDIDATES else None
    complaints = [f"{title} was ruled out. {warning.message}" for warning in caught[:1] if title]
    return HeldOut(losses, pd.DataFrame.from_dict(scores, orient="index"), complaints)


def _fit_and_predict(method: str, seen: Predictions, unseen: Predictions) -> np.ndarray:
    fitted = candidates.fit(method, seen)
    if METHODS[method].settles:
        fitted.settle(unseen.outputs)
    return candidates.predict(method, fitted, unseen.outputs, unseen.proba)


def _scores(rows: Predictions, proba: np.ndarray, n_bins: int) -> dict[str, float]:
    error = metrics.positive_class_ece if rows.is_binary else metrics.ece
    scores = {
        "n": len(rows),
        "ece": error(rows.labels, rows.judged(proba), n_bins),
        "floor": metrics.ece_floor(rows.judged(proba), n_bins),
        "accuracy": metrics.accuracy(rows.labels, proba),
        "nll": metrics.nll(rows.labels, proba),
        "brier": metrics.brier(rows.labels, proba),
        "changes": np.mean(proba.argmax(axis=1) != rows.proba.argmax(axis=1)),
    }
    # A confidence says nothing about the other classes, so no prediction can change.
    return scores | {"accuracy": rows.labels.mean(), "changes": 0.0} if rows.kind == "confidence" else scores


def _compare(before: HeldOut, after: HeldOut) -> tuple[Estimate, int]:
    """How much lower the Brier score is ``after``, and in how many domains."""
    gains = before.losses - after.losses
    n, mean = len(gains), float(gains.mean())
    # One imagined row with a large loss: a few rows with no error among them do not show that there is none.
    margin = Z_95 * float(np.sqrt(n * gains.var() + gains.any())) / n
    helps = after.by_domain["brier"] < before.by_domain["brier"]
    return Estimate(mean, mean - margin, mean + margin, n), int(helps.sum())


def _shuffled_ranks(domains: np.ndarray) -> np.ndarray:
    """Each row's place in a seeded shuffle of its domain."""
    order = np.random.default_rng(0).permutation(len(domains))
    ranks = np.empty_like(order)
    ranks[order] = pd.Series(domains[order]).groupby(domains[order]).cumcount()
    return ranks
