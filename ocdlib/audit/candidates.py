"""Which methods an audit tries, and how it fits one on a table's predictions."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.base import clone

from ocdlib.calibrators.method import CONFIDENCE, MANY_CLASSES, TWO_CLASSES, Method
from ocdlib.calibrators.registry import METHODS, as_methods
from ocdlib.core.checks import as_probabilities
from ocdlib.core.outputs import Outputs
from ocdlib.reading.predictions import Predictions

MAX_DOMAINS_TO_BALANCE = 20  # The search for a map that serves its worst domain slows with each further one.


def to_try(rows: Predictions, asked: Any = None) -> dict[str, Method]:
    """No calibration, and then the methods that were ``asked`` for, or else those that suit these rows."""
    methods = _suitable(rows) if asked is None else as_methods(asked)
    if methods.get("none", METHODS["none"]) is not METHODS["none"]:
        raise ValueError("The name 'none' stands for no calibration. Give your method another.")
    for name, method in methods.items():
        if method.fitted_on != "validation":
            does = "refits the model" if method.fitted_on == "training" else "is fitted on the rows that score it"
            raise ValueError(f"An audit cannot try {name!r}, which {does}.")
        if missing := sorted((method.needs(fitting=True) | method.needs(fitting=False)) - {"domains"}):
            raise ValueError(f"An audit cannot try {name!r}: it needs {missing[0]!r}, and a table has only scores.")
        if method.settles and (len(rows.domain_names) == 1 or is_per_domain(method)):
            raise ValueError(f"An audit can score {name!r} only on a domain that it leaves out, and it has none here.")
    return {"none": METHODS["none"]} | methods


def is_per_domain(method: Method) -> bool:
    """Whether it treats each domain on its own, so that a new domain cannot use it."""
    return "domains" in method.needs(fitting=False)


def fit(method: Method, rows: Predictions) -> Any:
    """A fitted copy. It gets copies too, since a user's method might write into them."""
    calibrator = clone(method.calibrator, safe=False)
    calibrator.fit(deepcopy(rows.outputs), rows.labels.copy())
    return calibrator


def predict(name: str, fitted: Any, outputs: Outputs, proba: np.ndarray) -> np.ndarray:
    """Calibrated probabilities, (n, K). No calibration gives back the model's ``proba``, digit for digit."""
    if name == "none":
        return proba
    calibrated = fitted.predict_proba(outputs)
    if np.shape(calibrated) != proba.shape:
        raise ValueError(f"predict_proba gave the shape {np.shape(calibrated)}, where {proba.shape} is expected.")
    return as_probabilities(calibrated, "The result of predict_proba")


def _suitable(rows: Predictions) -> dict[str, Method]:
    """From the simplest on. ATC comes last, for comparison."""
    task = CONFIDENCE if rows.kind == "confidence" else TWO_CLASSES if rows.is_binary else MANY_CLASSES
    n_domains, flexibility = len(rows.domain_names), {}
    for name, method in METHODS.items():
        if (candidate := method.candidate) is None or task not in candidate.tasks:
            continue
        most_domains = np.inf if is_per_domain(method) else MAX_DOMAINS_TO_BALANCE
        has_domains = "domains" not in method.needs(fitting=True) or 1 < n_domains <= most_domains
        if has_domains and len(rows) >= candidate.rows_a_class * len(rows.classes):
            flexibility[name] = candidate.flexibility
    names = sorted(flexibility, key=flexibility.__getitem__) + ["atc"] * (n_domains > 1 and task != CONFIDENCE)
    return {name: METHODS[name] for name in names}
