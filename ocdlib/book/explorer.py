"""An interactive reliability diagram that needs no server.

The page holds no example. For each run, and each method and position of the slider, it holds a histogram of the
confidences. Its cells are so narrow that every number of bins on offer is a sum of whole cells.
"""

import base64
import gzip
import json
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np

from ocdlib import evaluation, metrics
from ocdlib.book.readable import title
from ocdlib.calibrators.solver import softmax
from ocdlib.core.checks import check_count
from ocdlib.evaluation import METHODS
from ocdlib.ranking.scores import recorded_refits
from ocdlib.records.benchmarks import is_frozen
from ocdlib.records.catalogue import recorded_profiles, whole_seeds
from ocdlib.records.loading import load_runs
from ocdlib.records.run import Run

__all__ = ["explorer_html", "load_models"]

TEMPERATURES = 2 ** (np.arange(-12, 25) / 6)
BIN_COUNTS = range(2, 21)
UNIT = 2e-5  # The page's ECE is within a few of these of the library's.
MODELS = {
    "cpu": "Fine-tuned ResNet-18",
    "paper-short": "ResNet-18, 224 px, 5 epochs",
    "paper-short,epochs=10": "ResNet-18, 224 px, 10 epochs",
    "paper-short,epochs=20": "ResNet-18, 224 px, 20 epochs",
    "frozen": "Linear, on fixed features",
}
# Those that the slider's picture of a temperature suits. On the book's runs, the unguarded TS is TS itself.
SHOWN = {name for name, method in METHODS.items() if getattr(method.calibrator, "is_temperature", False)}
SHOWN -= {"ts_published", *(name for name, method in METHODS.items() if method.fitted_on == "sample")}


def load_models(benchmarks: Sequence[str], profile: str = "", seed: int = 0) -> list[Run]:
    """One seed's runs of some benchmarks, in one profile or else in each that has that seed for all targets."""
    runs = []
    for name in benchmarks:
        recorded = [profile] if profile else recorded_profiles(name) or ["cpu"]
        whole = [each for each in recorded if is_frozen(each) or seed in whole_seeds(name, each)]
        # If none is whole, `load_runs` says what is missing.
        runs += [run for each in whole or recorded for run in load_runs(name, each, seeds=seed)]
    return runs


def explorer_html(runs: Sequence[Run], n_bins: int = 10) -> str:
    """The explorer of some runs, one for each benchmark, profile and target, with every method that applies.

    A method that refits the model is there if the leaderboard has recorded it. It starts at ``n_bins`` bins.
    Show it with `ocdlib.book.show.html`.
    """
    check_count(n_bins, "n_bins")
    if len({(run.benchmark, run.profile, run.target) for run in runs}) < len(runs):
        raise ValueError("The explorer takes one run of each benchmark, profile and target. Give it a single seed.")
    bin_counts = sorted({*BIN_COUNTS, n_bins})
    edges = np.unique(np.concatenate([np.arange(count + 1) / count for count in bin_counts]))
    data = {
        "start": n_bins,
        "binCounts": bin_counts,
        "edges": edges.tolist(),
        "unit": UNIT,
        "temperatures": TEMPERATURES.tolist(),
        "methods": {
            name: {"title": method.title, "colour": method.colour, "access": method.access}
            for name, method in METHODS.items()
        },
        "runs": [_describe(run, bin_counts, edges) for run in runs],
    }
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), compresslevel=6, mtime=0)
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ocdlib", "book"), autoescape=True)
    return templates.get_template("explorer.html").render(packed=base64.b64encode(packed).decode())


def _describe(run: Run, bin_counts: Sequence[int], edges: np.ndarray) -> dict[str, Any]:
    at_best = evaluation.predict(run, "oracle")
    methods = [name for name in evaluation.applicable(run) if name in SHOWN]
    refits = {name: {"T": None, "cells": _histogram(*said, edges)} for name, said in recorded_refits(run).items()}
    return {
        "benchmark": [run.benchmark, title(run.benchmark)],
        "model": [run.profile, MODELS.get(run.profile, run.profile or "Yours")],
        "target": [run.target, run.target],
        "floors": {count: round(metrics.ece_floor(at_best, count), 5) for count in bin_counts},
        "steps": [_histogram(*_top_label(run, T), edges) for T in TEMPERATURES],
        "methods": {name: _outcome(run, name, edges) for name in methods} | refits,
    }


def _outcome(run: Run, method: str, edges: np.ndarray) -> dict[str, Any]:
    """A method's histogram, and its temperature if it gives all examples the same one."""
    temperatures = evaluation.fit_method(run, method).predict_temperature(run.test)
    single = round(float(temperatures[0]), 3) if np.ptp(temperatures) == 0 else None
    return {"T": single, "cells": _histogram(*_top_label(run, temperatures), edges)}


def _top_label(run: Run, temperature: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    proba = softmax(run.test.logits, temperature)
    return proba.max(axis=1), proba.argmax(axis=1) == run.test_labels


def _histogram(confidence: np.ndarray, correct: np.ndarray, edges: np.ndarray) -> list[list[int]]:
    """For each cell: its rows, its errors, and how far its confidences lie above its middle.

    The last is their sum as a share of all rows, in steps of `UNIT`. It is mostly 0, so it packs well.
    """
    cells, middles = np.searchsorted(edges[1:-1], confidence), (edges[:-1] + edges[1:]) / 2
    rows, errors, excess = (
        np.bincount(cells, weights, len(middles)) for weights in (None, ~correct, confidence - middles[cells])
    )
    return np.rint([rows, errors, excess / len(confidence) / UNIT]).astype(int).tolist()
