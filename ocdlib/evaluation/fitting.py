"""Fit a method on a run, and predict its test rows. This alone decides what a method gets to see."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.registry import METHODS, Method
from ocdlib.calibrators.saving import load, save
from ocdlib.core.checks import as_probabilities
from ocdlib.core.files import cache_folder, digest
from ocdlib.core.outputs import Outputs
from ocdlib.evaluation.arguments import Runs, as_method, as_runs, name_of
from ocdlib.records.run import Run


def fit_method(run: Run, method: Any) -> Any:
    """A copy of a method's calibrator, fitted for one run. A search that ends at its bound gives no warning here.

    Examples
    --------
    >>> import ocdlib
    >>> run = ocdlib.Run(validation=[[2, 0]] * 4, validation_labels=[0, 0, 0, 1], test=[[3, 0]], test_labels=[0])
    >>> round(fit_method(run, "ts").temperature_, 2)
    1.82
    """
    with _naming(run, method), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        method = as_method(method)
        if method.fitted_on == "training":
            return _refit(run, method)
        data = (run.test, run.test_labels) if method.fitted_on == "target" else (run.validation, run.validation_labels)
        if _is_built_in(method.calibrator):
            return _fit_once(method.calibrator, *data)
        fitted = clone(method.calibrator, safe=False)
        fitted.fit(*deepcopy(data))  # It might write into what it is given.
        return fitted


def predict(run: Run, method: Any) -> np.ndarray:
    """A method's probabilities for a run's test rows, of shape (n, K)."""
    fitted = fit_method(run, method)
    with _naming(run, method):
        test = run.test.require("features") if as_method(method).fitted_on == "training" else run.test
        proba = fitted.predict_proba(test if _is_built_in(fitted) else deepcopy(test))
        if np.shape(proba) != run.test.shape:
            raise ValueError(f"predict_proba gave the shape {np.shape(proba)}, where {run.test.shape} is expected.")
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
    return [name for name, method in METHODS.items() if all(_applies(run, method) for run in runs)]


def _applies(run: Run, method: Method) -> bool:
    if method.fitted_on == "training":
        return run.training is not None and run.test.features is not None
    needs: Callable[..., set[str]] = getattr(method.calibrator, "needs", lambda fitting: set())
    fitted_on = run.test if method.fitted_on == "target" else run.validation
    return needs(fitting=True) <= fitted_on.fields().keys() and needs(fitting=False) <= run.test.fields().keys()


@contextmanager
def _naming(run: Run, method: Any) -> Iterator[None]:
    """Say which of many methods failed, and on which of many runs."""
    as_method(method)
    try:
        yield
    except ValueError as error:
        raise ValueError(f"The method {name_of(method)!r} failed on the run ({run.name}). {error}") from error


def _refit(run: Run, method: Method) -> Any:
    if run.training is None:
        raise ValueError("It refits the model, so it needs 'training', as the runs of the profile 'frozen' have.")
    estimator, features, labels, domains = deepcopy(run.training)
    return clone(method.calibrator).set_params(estimator=estimator).fit(features, labels, domains=domains)


def _is_built_in(calibrator: Any) -> bool:
    return isinstance(calibrator, Calibrator) and type(calibrator).__module__.startswith("ocdlib.calibrators.")


def _fit_once(calibrator: Calibrator, outputs: Outputs, labels: np.ndarray) -> Calibrator:
    """From the cache, whose key is all that a fit depends on: the code, the parameters and the arrays."""
    fitted = clone(calibrator)
    key = joblib.hash([_source_code(), fitted, outputs, labels], "sha1")
    if (path := cache_folder() / "calibrators" / f"{key}.npz").exists():
        return load(path)
    save(fitted.fit(outputs, labels), path)
    return fitted


@cache
def _source_code() -> str:
    package = Path(__file__).parents[1]
    return digest([path.read_text("utf-8") for path in sorted(package.glob("calibrators/*.py"))])
