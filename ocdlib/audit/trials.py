"""Score each calibrator on rows that it was not fitted on, and choose one."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ocdlib.audit import candidates
from ocdlib.audit.verdicts import RARE
from ocdlib.evaluation import fitting
from ocdlib.methods import UNLABELLED, Method
from ocdlib.metrics import forecasts
from ocdlib.metrics.calibration import chance_gaps, design_effect
from ocdlib.reading.predictions import Predictions
from ocdlib.stats import Z_95, Estimate, random_effects

MAX_ROWS, MAX_BINARY_ROWS, MAX_SCORES = 20_000, 40_000, 2_000_000
N_FOLDS = 5
MANY_DOMAINS = 100  # Above it, there are two folds, since some methods are fitted to every domain in each.
MAX_LEFT_OUT = 10  # More domains are left out in this many batches.
SMALLEST_GAIN = 0.002  # Of the Brier score: about what closing a gap of two points brings.

Split = tuple[np.ndarray, np.ndarray]  # Masks of the rows to fit on, and of those to predict.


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
    said: np.ndarray  # The probability that the ECE judges.
    by_domain: pd.DataFrame
    complaints: list[str]


def sample(predictions: Predictions) -> Predictions:
    """All rows if they are within the limits. Otherwise the large domains are cut to one size, at random."""
    sizes = np.bincount(predictions.domains)
    limit = MAX_BINARY_ROWS if predictions.is_binary else min(MAX_ROWS, MAX_SCORES // len(predictions.classes))
    if len(predictions) <= limit:
        return predictions
    smaller = np.cumsum(np.r_[0, np.sort(sizes)[:-1]])
    cap = max(((limit - smaller) // np.arange(len(sizes), 0, -1)).max(), 1)
    return predictions[_shuffled_ranks(predictions.domains) < cap]


def on_known_domains(rows: Predictions, methods: dict[str, Method], n_bins: int) -> Trial:
    """Cross-validation: a part of each domain is held out in turn."""
    folds = _folds(rows, N_FOLDS if len(rows.domain_names) <= MANY_DOMAINS else 2)
    splits = [(folds != fold, folds == fold) for fold in np.unique(folds)]
    methods = {name: method for name, method in methods.items() if method.track != UNLABELLED}
    return _trial(rows, splits, methods, n_bins, is_new=False)


def on_new_domains(rows: Predictions, methods: dict[str, Method], n_bins: int) -> Trial:
    """Each domain is held out in turn. A method that settles on it is scored, but has nothing that could be saved."""
    folds = rows.domains % MAX_LEFT_OUT
    splits = [(folds != fold, folds == fold) for fold in np.unique(folds)]
    if rows.groups is not None and pd.Series(folds).groupby(rows.groups).nunique().max() > 1:
        first = _folds(rows, 2) == 0  # A patient of several domains is predicted by a fit on the other half of all.
        splits = [(seen & ~half, unseen & half) for seen, unseen in splits for half in (first, ~first)]
    methods = {name: method for name, method in methods.items() if not candidates.is_per_domain(method)}
    return _trial(rows, splits, methods, n_bins, is_new=True)


def _trial(rows: Predictions, splits: list[Split], methods: dict[str, Method], n_bins: int, is_new: bool) -> Trial:
    """From the first method on, the next takes over only if it is clearly better than the choice so far."""
    results = {name: _held_out(name, method, rows, splits, n_bins) for name, method in methods.items()}
    rate = results["none"].said.mean()
    smallest_gain = SMALLEST_GAIN * min(1, min(rate, 1 - rate) / RARE)  # A rare event's Brier score barely moves.
    choice, summary = "none", {}
    for name, result in results.items():
        gain, helps = _compare(rows, results["none"], result, is_new)
        scores = result.by_domain.drop(columns="n").apply(np.average, weights=result.by_domain["n"])
        summary[name] = {**scores, "gain": gain, "helps": helps}
        if choice != "none":
            gain, helps = _compare(rows, results[choice], result, is_new)
        is_clear = gain.low > 0 and gain.mean > smallest_gain * results[choice].losses.mean()
        is_widespread = helps > len(rows.domain_names) / 2 or not is_new
        if is_clear and is_widespread and not result.complaints and methods[name].track != UNLABELLED:
            choice = name
    by_domain = pd.concat({name: result.by_domain for name, result in results.items()}, names=["method", "domain"])
    notes = [note for result in results.values() for note in result.complaints]
    return Trial(choice, pd.DataFrame.from_dict(summary, orient="index").rename_axis("method"), by_domain, notes)


def _held_out(name: str, method: Method, rows: Predictions, splits: list[Split], n_bins: int) -> HeldOut:
    proba = rows.proba.copy()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for seen, unseen in splits:
            if seen.any() and unseen.any():
                proba[unseen] = _fit_and_predict(name, method, rows[seen], rows[unseen])
    complaints = [
        f"{method.title or name} was ruled out. {each.message}" for each in caught[:1] if method.track != UNLABELLED
    ]

    predictions = forecasts.LabelledProbabilities(rows.labels, proba)
    judged = forecasts.by_shape(rows.labels, rows.judged(proba))
    by_row = {
        "accuracy": predictions.top_label().outcome,
        "nll": predictions.log_losses(),
        "brier": predictions.squared_errors(),
        "changes": proba.argmax(axis=1) != rows.proba.argmax(axis=1),
    }
    if rows.kind == "confidence":  # It says nothing about the other classes, so no prediction can change.
        by_row |= {"accuracy": rows.labels, "changes": np.zeros(len(rows))}
    bins, keys = pd.factorize(rows.domains.astype(int) * n_bins + judged.bin_numbers(n_bins, "width"))
    totals, sizes = judged.totals(bins), np.bincount(rows.domains)
    by_bin = {"ece": abs(totals.expected - totals.observed), "floor": chance_gaps(judged.probability, bins)}
    sums = {score: np.bincount(keys // n_bins, values) for score, values in by_bin.items()}
    sums |= {score: np.bincount(rows.domains, values) for score, values in by_row.items()}
    scores = pd.DataFrame({"n": sizes} | {score: total / sizes for score, total in sums.items()}, rows.domain_names)
    return HeldOut(by_row["brier"], judged.probability, scores, complaints)


def _fit_and_predict(name: str, method: Method, seen: Predictions, unseen: Predictions) -> np.ndarray:
    try:
        fitted = candidates.fit(method, seen)
        if method.track != UNLABELLED:
            return candidates.predict(name, fitted, unseen.outputs, unseen.proba)
        for domain in np.unique(unseen.domains):
            own = unseen.domains == domain
            fitting.settle(method, fitted, unseen.outputs[own])
            unseen.proba[own] = candidates.predict(name, fitted, unseen.outputs[own], unseen.proba[own])
        return unseen.proba
    except ValueError as error:
        raise ValueError(f"The method {name!r} failed. {error}") from error


def _compare(rows: Predictions, before: HeldOut, after: HeldOut, is_new: bool) -> tuple[Estimate, int]:
    """How much lower the Brier score is ``after``, and in how many domains."""
    gains, by_domain = before.losses - after.losses, before.by_domain["brier"] - after.by_domain["brier"]
    n, mean, effect = len(gains), float(gains.mean()), design_effect(gains, rows.groups)
    # One imagined case with a large loss: a few rows with no error among them do not show that there is none.
    imagined = effect * min(1, 4 * abs(after.said - before.said).max())
    variance = (n * effect * gains.var() + imagined**2) / n**2
    margin = Z_95 * np.sqrt(variance)
    if is_new and variance > 0:  # The domains are a small sample too.
        shares = before.by_domain["n"].to_numpy() / n
        within = effect * np.mean((gains - by_domain.to_numpy()[rows.domains]) ** 2) or variance
        between = random_effects(by_domain.to_numpy(), within / (n * shares)).variance
        margin = np.hypot(margin, stats.t.ppf(0.975, len(shares) - 1) * np.sqrt(between * shares @ shares))
    return Estimate(mean, mean - float(margin), mean + float(margin), n), int((by_domain > 0).sum())


def _folds(rows: Predictions, n_folds: int) -> np.ndarray:
    """Each domain is dealt out evenly, and a group's rows stay together."""
    units = np.arange(len(rows)) if rows.groups is None else pd.factorize(rows.groups)[0]
    domains = np.zeros(units.max() + 1, int)
    domains[units] = rows.domains
    return ((_shuffled_ranks(domains) + domains) % n_folds)[units]


def _shuffled_ranks(domains: np.ndarray) -> np.ndarray:
    """Each row's place in a seeded shuffle of its domain."""
    order = np.random.default_rng(0).permutation(len(domains))
    ranks = np.empty_like(order)
    ranks[order] = pd.Series(domains[order]).groupby(domains[order]).cumcount()
    return ranks
