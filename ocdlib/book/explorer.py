"""An interactive reliability diagram that needs no server.

The page holds no example. For each run, and each method and position of the slider, it holds the ECE and a histogram
of the confidences. The histogram's cells are so narrow that every number of bins on offer is a sum of whole cells.
"""

import base64
import gzip
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import jinja2
import numpy as np

from ocdlib import evaluation, metrics
from ocdlib.book.show import title
from ocdlib.core.checks import check_count
from ocdlib.core.logits import softmax
from ocdlib.evaluation import METHODS
from ocdlib.evaluation.fitting import draws
from ocdlib.evaluation.scoring import oracle_temperature
from ocdlib.methods import FEW_LABELS
from ocdlib.ranking.cases import TUNED, subsampled, tuned
from ocdlib.ranking.scores import recorded_refits
from ocdlib.records.benchmarks import is_frozen
from ocdlib.records.catalogue import load_runs, recorded_profiles, whole_seeds
from ocdlib.records.run import Run

__all__ = ["explorer_html", "load_models"]

TEMPERATURES = 2 ** (np.arange(-12, 25) / 6)
BIN_COUNTS = range(2, 21)
UNIT = 0.005  # The precision of a cell's mean confidence, which only places a point in the diagram.
DECIMALS = 7  # Enough that the page rounds a score, or a mean of scores, as the book's tables do.
OURS = ("auto", "auto_unlabelled", "cross_domain", "cross_domain_unlabelled")
# In the order of the menu, which opens on the first.
MODELS = {
    "paper": "ResNet-18, as in the CTS paper",
    "paper-short,epochs=20": "ResNet-18, 224 px, 20 epochs",
    "paper-short,epochs=10": "ResNet-18, 224 px, 10 epochs",
    "paper-short": "ResNet-18, 224 px, 5 epochs",
    "cpu": "ResNet-18, trained briefly",
    TUNED: "Linear, on fixed features",
}
# Ours, and those that the slider's picture of a temperature suits. On the book's runs, the unguarded TS is TS itself.
SHOWN = {name for name, method in METHODS.items() if not method.changes_predictions and method.track != FEW_LABELS}
SHOWN -= {"ts_published", *(name for name in METHODS if name.startswith("shift_aware"))}
SHOWN |= {name for name in OURS if not METHODS[name].refits}


def load_models(benchmarks: Sequence[str], profile: str = "", seed: int = 0) -> list[Run]:
    """One seed's runs of some benchmarks, in one profile or else in each that has that seed for all targets.

    They are the runs that the leaderboard scores.

    Parameters
    ----------
    benchmarks : sequence of str
    profile : str, default=""
    seed : int, default=0
    """
    runs = []
    for name in benchmarks:
        recorded = [profile] if profile else sorted(_profiles(name), key=_place_in_menu) or ["cpu"]
        whole = [each for each in recorded if is_frozen(each) or seed in whole_seeds(name, each)]
        # If none is whole, `load_runs` says what is missing.
        runs += [run for each in whole or recorded for run in subsampled(load_runs(name, each, seeds=seed))]
    return runs


def explorer_html(runs: Sequence[Run], n_bins: int = 10) -> str:
    """The explorer of some runs, one for each benchmark, profile and target, with every method that applies.

    A method that refits the model is there if the leaderboard has recorded it.
    Show it with `ocdlib.book.show.html`.

    Parameters
    ----------
    runs : sequence of Run
    n_bins : int, default=10
        The number of bins that it starts with.
    """
    check_count(n_bins, "n_bins")
    if len({(run.benchmark, run.profile, run.target) for run in runs}) < len(runs):
        raise ValueError("The explorer takes one run of each benchmark, profile and target. Give it a single seed.")
    bin_counts = sorted({*BIN_COUNTS, n_bins})
    edges = np.unique(np.concatenate([np.arange(count + 1) / count for count in bin_counts]))
    described = [_describe(run, bin_counts, edges) for run in runs]
    data = {
        "start": n_bins,
        "binCounts": bin_counts,
        "edges": edges.tolist(),
        "unit": UNIT,
        "temperatures": TEMPERATURES.tolist(),
        "methods": {
            name: {"title": method.title, "colour": method.colour, "access": method.access, "ours": name in OURS}
            for name, method in METHODS.items()
            if any(name in run["methods"] for run in described)
        },
        "runs": described,
    }
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), compresslevel=6, mtime=0)
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ocdlib", "book"), autoescape=True)
    return templates.get_template("explorer.html").render(packed=base64.b64encode(packed).decode())


def _profiles(benchmark: str) -> list[str]:
    """Of the heads on a frozen encoder, the linear one that the leaderboard has."""
    return [tuned(each, TUNED) if is_frozen(each) else each for each in recorded_profiles(benchmark)]


def _place_in_menu(profile: str) -> int:
    return [*MODELS, profile].index(profile)


def _describe(run: Run, bin_counts: Sequence[int], edges: np.ndarray) -> dict[str, Any]:
    measured = partial(_measure, bin_counts=bin_counts, edges=edges)
    refits = recorded_refits(run)
    methods = {}
    for name in evaluation.applicable(run):
        if name in refits:
            methods[name] = {"T": None} | measured(*refits[name])
        elif name in SHOWN:
            fitted, _, proba = next(draws(run, name))
            single = _single_temperature(fitted, run) if fitted.is_temperature else None
            methods[name] = {"T": single} | measured(*_top_label(run, proba))
    oracle_proba = softmax(run.test.logits, oracle_temperature(run))
    return {
        "benchmark": [run.benchmark, title(run.benchmark)],
        "model": [run.profile, MODELS.get(run.profile, run.profile or "Yours")],
        "target": [run.target, run.target],
        "floors": [round(metrics.ece_floor(oracle_proba, count), DECIMALS) for count in bin_counts],
        "steps": [measured(*_top_label(run, softmax(run.test.logits, T))) for T in TEMPERATURES],
        "methods": methods,
    }


def _single_temperature(fitted: Any, run: Run) -> float | None:
    temperatures = fitted.predict_temperature(run.test)
    return round(float(temperatures[0]), DECIMALS) if np.ptp(temperatures) == 0 else None


def _top_label(run: Run, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return proba.max(axis=1), proba.argmax(axis=1) == run.test_labels


def _measure(
    confidence: np.ndarray, correct: np.ndarray, bin_counts: Sequence[int], edges: np.ndarray
) -> dict[str, Any]:
    """The ECE at each number of bins, and for each cell its rows, its errors and its mean confidence.

    The last is counted from the cell's middle, in steps of `UNIT`. It is mostly 0, so it packs well.
    """
    # As in `ocdlib.metrics.ece`, a confidence that rounding put a hair above an edge lies on it.
    cells = np.searchsorted(edges[1:-1] * (1 + np.finfo(float).eps), confidence)
    middles = (edges[:-1] + edges[1:]) / 2
    rows, hits, expected = (np.bincount(cells, weights, len(middles)) for weights in (None, correct, confidence))
    gaps = [np.bincount((middles * count).astype(int), hits - expected) for count in bin_counts]
    above_middle = (expected - rows * middles) / np.maximum(rows, 1)
    return {
        "ece": [round(float(abs(by_bin).sum()) / len(confidence), DECIMALS) for by_bin in gaps],
        "cells": np.rint([rows, rows - hits, above_middle / UNIT]).astype(int).tolist(),
    }
