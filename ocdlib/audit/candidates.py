"""The calibrators that an audit tries. A fit is plain values and arrays, so that it can be saved."""

from typing import Any

import numpy as np

from ocdlib.calibrators import maps, posterior
from ocdlib.calibrators.solver import centre, fit_temperature, softmax, warn_at_bound
from ocdlib.reading.predictions import Predictions

MAX_OWN_ROWS = 2000  # Of one domain, for its own few numbers.
OWN = ("own_temperature", "own_offsets")  # These fit each domain on its own labels.
# From the simplest to the most flexible.
TITLES = {
    "none": "Uncalibrated",
    "ts": "TS",
    "platt": "Platt",
    "own_temperature": "Own temperature",
    "own_offsets": "Own offsets",
    "naive": "Naive isotonic",
    "robust": "Robust isotonic",
    "bbq": "BBQ",
}
MAPS = ("platt", "naive", "robust", "bbq")


def applicable(predictions: Predictions, own_labels: bool) -> list[str]:
    """The methods for these scores, in a domain that has labels of its own or in one that has none."""
    unfit = set() if predictions.is_binary else set(MAPS)
    unfit |= set() if own_labels else set(OWN)
    unfit |= set() if len(predictions.domain_names) > 1 else {"robust"}  # It would equal the naive fit.
    # A temperature pulls towards one half, which means nothing for the confidence in one of many classes.
    unfit |= {"ts", "own_temperature"} if predictions.kind == "confidence" else set()
    return [method for method in TITLES if method not in unfit]


def fit(method: str, rows: Predictions) -> Any:
    if method == "none":
        return None
    if method == "ts":
        return warn_at_bound(fit_temperature(rows.logits, rows.labels))
    if method in MAPS:
        return maps.fit_map(method, softmax(rows.logits)[:, 1], rows.labels, rows.domains)
    # Each domain starts from the temperature of all, and moves as far as its own labels warrant.
    start, _, _ = _fit_own(rows, np.arange(len(rows)), 1.0, with_offsets=False)
    return [
        _fit_own(rows, np.flatnonzero(rows.domains == domain), start, method == "own_offsets")
        for domain in range(len(rows.domain_names))
    ]


def predict(method: str, fitted: Any, logits: np.ndarray, proba: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Calibrated probabilities, (n, K), from the model's ``logits`` and ``proba``."""
    if method == "none":
        return proba
    if method == "ts":
        return softmax(logits, fitted)
    if method in MAPS:
        positive = maps.apply_map(method, fitted, softmax(logits)[:, 1])
        return np.column_stack([1 - positive, positive])
    calibrated = np.empty_like(proba)
    for domain in np.unique(domains):
        calibrated[domains == domain] = posterior.calibrated(centre(logits[domains == domain]), *fitted[domain])
    return calibrated


def _fit_own(rows: Predictions, chosen: np.ndarray, start: float, with_offsets: bool) -> tuple[float, float, Any]:
    """The temperature, mixing and offsets of `ocdlib.FewLabelCalibrator`, without the rows that it keeps."""
    chosen = np.random.default_rng(0).permutation(chosen)[:MAX_OWN_ROWS]
    centred, labels = centre(rows.logits[chosen]), rows.labels[chosen]
    offsets = posterior.fit_offsets(centred, labels, start) if with_offsets else np.zeros(len(rows.classes))
    return *posterior.fit_temperature_and_mixing(centred, labels, start, offsets), offsets
