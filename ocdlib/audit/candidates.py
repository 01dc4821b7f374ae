"""Which methods of the registry an audit tries, and how it fits one on a table's predictions."""

from typing import Any

import numpy as np
from sklearn.base import clone

from ocdlib.calibrators.method import CONFIDENCE, MANY_CLASSES, TWO_CLASSES
from ocdlib.calibrators.registry import METHODS
from ocdlib.core.outputs import Outputs
from ocdlib.reading.predictions import Predictions

CANDIDATES = {name: method.candidate for name, method in METHODS.items() if method.candidate}


def is_per_domain(method: str) -> bool:
    """Whether it treats each domain on its own, so that a new domain cannot use it."""
    return "domains" in METHODS[method].needs(fitting=False)


def applicable(predictions: Predictions, own_labels: bool) -> list[str]:
    """From the simplest on, the methods for these scores, in a domain that has labels of its own or has none."""
    task = CONFIDENCE if predictions.kind == "confidence" else TWO_CLASSES if predictions.is_binary else MANY_CLASSES

    def suits(method: str) -> bool:
        if is_per_domain(method):
            return own_labels
        return len(predictions.domain_names) > 1 or "domains" not in METHODS[method].needs(fitting=True)

    ordered = sorted(CANDIDATES, key=lambda method: CANDIDATES[method].flexibility)
    return [method for method in ordered if task in CANDIDATES[method].tasks and suits(method)]


def fit(method: str, rows: Predictions) -> Any:
    return clone(METHODS[method].calibrator).fit(rows.outputs, rows.labels)


def predict(method: str, fitted: Any, outputs: Outputs, proba: np.ndarray) -> np.ndarray:
    """Calibrated probabilities, (n, K). No calibration gives back the model's ``proba``, with its zeros."""
    return proba if method == "none" else fitted.predict_proba(outputs)
