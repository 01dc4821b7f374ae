"""Fit a method on a run, and predict its test rows. This alone decides what a method gets to see."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ocdlib.calibrators.method import Method
from ocdlib.calibrators.registry import METHODS, as_method, name_of
from ocdlib.core.cache import is_ours, remembered
from ocdlib.core.checks import as_probabilities
from ocdlib.core.files import digest
from ocdlib.core.outputs import Outputs
from ocdlib.evaluation.cases import Runs, as_runs
from ocdlib.records.run import Run

N_LABELS, N_DRAWS = 25, 5  # For a method that is fitted on a sample of the target.


def fit_method(run: Run, method: Any, draw: int = 0) -> Any:
    """A copy of a method's calibrator, fitted for one run. One that `Method.settles` is settled on the test rows.

    ``draw`` numbers the sample of labels, for a method that is fitted on one: see `scored_rows`.
    A search that ends at its bound, as for a model no better than chance, gives no warning here.

    Examples
    --------
    >>> import ocdlib
    >>> run = ocdlib.Run(validation=[[2, 0]] * 100, validation_labels=[0, 0, 0, 1] * 25, test=[[3, 0]], test_labels=[0])
    >>> round(fit_method(run, "ts").temperature_, 2)
    1.82
    """
    with _naming(run, method), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        method = as_method(method)
        if refits(run, method):
            fitted = _refit(run, method.refitting or method)
        elif method.fitted_on == "target":
            fitted = _fit(method.calibrator, run.test, run.test_labels)
        elif method.fitted_on == "sample":
            fitted = _fit_on_sample(run, method, ~scored_rows(run, method)[draw])
        else:
            fitted = _fit(method.calibrator, run.validation, run.validation_labels)
        if method.settles:
            fitted.settle(inputs(method, fitted, run.test))
        return fitted


def predict(run: Run, method: Any) -> np.ndarray:
    """A method's probabilities for a run's test rows, of shape (n, K).

    A method that is fitted on a sample of these rows predicts those from a second sample, so no row's label helps it.
    """
    first, *others = scored_rows(run, method)
    proba = np.empty(run.test.shape)
    proba[first] = predicted(run, method, fit_method(run, method), first)
    if others:
        proba[~first] = predicted(run, method, fit_method(run, method, draw=1), ~first)
    return proba


def scored_rows(run: Run, method: Any) -> list[np.ndarray]:
    """For each draw, the mask of the test rows that a method is scored on. It may see the labels of the others.

    Most methods have one draw, of all rows. The samples depend on the run alone, and the first two share no row.
    """
    n_rows = len(run.test)
    with _naming(run, method):
        if as_method(method).fitted_on != "sample":
            return [np.ones(n_rows, bool)]
        if n_rows < 2 * N_LABELS:
            raise ValueError(f"It takes {N_LABELS} labels from the test rows, so it needs {2 * N_LABELS} of them.")
    places = np.random.default_rng(int(digest(run.name)[:8], 16)).permutation(n_rows)
    return [(places - draw * N_LABELS) % n_rows >= N_LABELS for draw in range(N_DRAWS)]


def predicted(run: Run, method: Any, fitted: Any, rows: np.ndarray) -> np.ndarray:
    """What the result of `fit_method` says about the test rows in a mask."""
    with _naming(run, method):
        return probabilities(as_method(method), fitted, run.test if rows.all() else run.test[rows])


def probabilities(method: Method, fitted: Any, outputs: Outputs) -> np.ndarray:
    """What the result of `fit_method` says about some rows."""
    proba = fitted.predict_proba(inputs(method, fitted, outputs))
    if np.shape(proba) != outputs.shape:
        raise ValueError(f"predict_proba gave the shape {np.shape(proba)}, where {outputs.shape} is expected.")
    return as_probabilities(proba, "The result of predict_proba")


def applicable(runs: Runs) -> list[str]:
    """The ids of the methods that find all they need in every one of these runs.

    Examples
    --------
    >>> import ocdlib
    >>> only_logits = ocdlib.Run(validation=[[2, 0]], validation_labels=[0], test=[[3, 0]], test_labels=[0])
    >>> "ts" in applicable(only_logits), "cts" in applicable(only_logits)
    (True, False)
    """
    runs = as_runs(runs)
    return [name for name, method in METHODS.items() if all(applies(run, method) for run in runs)]


def applies(run: Run, method: Method) -> bool:
    if method.fitted_on == "training":
        return run.training is not None and run.test.features is not None
    if method.fitted_on == "sample" and len(run.test) < 2 * N_LABELS:
        return False
    fitted_on = run.test if method.fitted_on in ("target", "sample") else run.validation
    return method.needs(True) <= fitted_on.fields().keys() and method.needs(False) <= run.test.fields().keys()


def refits(run: Run, method: Method) -> bool:
    """Whether a method trains this run's model again."""
    return applies(run, method.refitting) if method.refitting else method.fitted_on == "training"


@contextmanager
def _naming(run: Run, method: Any) -> Iterator[None]:
    """Say which of many methods failed, and on which of many runs."""
    as_method(method)
    try:
        yield
    except ValueError as error:
        raise ValueError(f"The method {name_of(method)!r} failed on the run ({run.name}). {error}") from error


def inputs(method: Method, fitted: Any, outputs: Outputs) -> Any:
    """What a fitted method reads of some rows. A user's method gets a copy, since it might write into it."""
    if method.refitting and isinstance(fitted, type(method.refitting.calibrator)):
        method = method.refitting
    read = outputs.require("features") if method.fitted_on == "training" else outputs
    return read if is_ours(method.calibrator) else deepcopy(read)


def _refit(run: Run, method: Method) -> Any:
    if run.training is None:
        raise ValueError("It refits the model, so it needs 'training', as the runs of the profile 'frozen' have.")
    estimator, features, labels, domains = deepcopy(run.training)
    return clone(method.calibrator).set_params(estimator=estimator).fit(features, labels, domains=domains)


def _fit_on_sample(run: Run, method: Method, is_labelled: np.ndarray) -> Any:
    calibrator = clone(method.calibrator, safe=False)
    offered = {
        "unlabelled": run.test[~is_labelled],
        "source": (inputs(method, calibrator, run.validation), run.validation_labels.copy()),
    }
    taken = {name: value for name, value in offered.items() if name in signature(calibrator.fit).parameters}
    calibrator.fit(run.test[is_labelled], run.test_labels[is_labelled], **taken)
    return calibrator


def _fit(calibrator: Any, outputs: Outputs, labels: np.ndarray) -> Any:
    if is_ours(calibrator):
        return remembered(_fitted, clone(calibrator), outputs, labels)
    return _fitted(clone(calibrator, safe=False), deepcopy(outputs), labels.copy())


def _fitted(calibrator: Any, outputs: Outputs, labels: np.ndarray) -> Any:
    calibrator.fit(outputs, labels)
    return calibrator
