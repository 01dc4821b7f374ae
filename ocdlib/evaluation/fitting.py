"""Fit a method on a run, and predict its test rows. This alone decides what a method sees of a run.

`fit_calibrator` gives a method the rows of its track, and `visible_inputs` cuts them down to its inputs. `evaluate`,
`compare`, the leaderboard, the explorer, the book's verdicts and the audit all go through them.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ocdlib.calibrators._numerics.label_checks import skip_label_checks
from ocdlib.core.cache import cached
from ocdlib.core.checks import as_probabilities
from ocdlib.core.files import digest
from ocdlib.core.outputs import Outputs
from ocdlib.methods import FEATURES, FEW_LABELS, METHODS, NOTHING, ORACLE, UNLABELLED, VIEWS, Method, as_method, name_of
from ocdlib.records.run import Run, Runs, as_runs

N_LABELS = 25  # What a method of the track "few_labels" gets.
N_DRAWS = 5  # Of those labels.
N_ALONE = 5  # Rows that are also predicted apart from the others, to see that the batch does not matter.


def fit_calibrator(run: Run, method: Method, draw: int = 0) -> Any:
    """A copy of a method's calibrator, fitted on what its track allows it to see of a run.

    A model may be worse than chance on a target, and is scored all the same.
    """
    return _fit_draw(_fit_shared(run, method), run, method, draw)


def visible_inputs(method: Method, outputs: Outputs) -> Any:
    """What a method's inputs allow it to read of some rows. A user's method gets a copy, since it might write to it."""
    if method.refits:
        return outputs.require("features").copy()
    visible = copy(outputs)
    if FEATURES not in method.inputs:
        visible.features = None
    if VIEWS not in method.inputs:
        visible.views = {}
        visible.distances = {}
    return visible if method.is_builtin else deepcopy(visible)


def settle(method: Method, fitted: Any, outputs: Outputs) -> None:
    """Adapt a fitted calibrator of the track "unlabelled" to the rows of a target domain."""
    fitted.settle(visible_inputs(method, outputs))


def probabilities(method: Method, fitted: Any, outputs: Outputs) -> np.ndarray:
    """A fitted calibrator's checked probabilities for some rows, of shape (n_samples, n_classes)."""
    proba = fitted.predict_proba(visible_inputs(method, outputs))
    if np.shape(proba) != outputs.shape:
        raise ValueError(f"predict_proba gave the shape {np.shape(proba)}, where {outputs.shape} is expected.")
    return as_probabilities(proba, "The result of predict_proba")


def scored_rows(run: Run, method: Method) -> list[np.ndarray]:
    """For each draw, the mask of the test rows that a method is scored on. It may see the labels of the others.

    Most methods have one draw, of all rows. The draws depend on the run alone, and the first two share no label.
    """
    n_rows = len(run.test)
    if method.track != FEW_LABELS:
        return [np.ones(n_rows, bool)]
    if n_rows < 2 * N_LABELS:
        raise ValueError(f"It takes {N_LABELS} labels from the test rows, so it needs {2 * N_LABELS} of them.")
    places = np.random.default_rng(int(digest(run.name)[:8], 16)).permutation(n_rows)
    return [(places - draw * N_LABELS) % n_rows >= N_LABELS for draw in range(N_DRAWS)]


def draws(run: Run, method: Any) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """For each draw: the fitted calibrator, the mask of the test rows that score it, and its probabilities for them."""
    chosen = as_method(method)
    with _fitting(run, method):
        masks = scored_rows(run, chosen)
        shared = _fit_shared(run, chosen)
    for draw, rows in enumerate(masks):
        with _fitting(run, method):
            fitted = _fit_draw(shared, run, chosen, draw)
        with _naming_errors(run, method):
            proba = probabilities(chosen, fitted, run.test if rows.all() else run.test[rows])
            if chosen.track == NOTHING and not chosen.is_builtin:
                _refuse_batch_dependence(chosen, fitted, run.test, proba)
        yield fitted, rows, proba


def fit_method(run: Run, method: Any, draw: int = 0) -> Any:
    """Fit a method on one run, as `ocdlib.evaluate` does.

    A search that ends at its bound, as for a model no better than chance, gives no warning here.

    Parameters
    ----------
    run : Run
    method : str, Method, or object with ``fit`` and ``predict_proba``
    draw : int, default=0
        Which of the five samples of labels a method of the track ``"few_labels"`` gets.

    Returns
    -------
    calibrator : object
        A fitted copy. One of the track ``"unlabelled"`` is also settled on the test rows.

    Examples
    --------
    >>> import ocdlib
    >>> run = ocdlib.Run(validation=[[2, 0]] * 100, validation_labels=[0, 0, 0, 1] * 25, test=[[3, 0]], test_labels=[0])
    >>> round(fit_method(run, "ts").temperature_, 2)
    1.82
    """
    chosen = as_method(method)
    with _fitting(run, method):
        return fit_calibrator(run, chosen, draw)


def predict(run: Run, method: Any) -> np.ndarray:
    """Fit a method on one run, and predict all its test rows.

    In the track ``"few_labels"``, the labelled rows are predicted from a second draw, so no row's label helps it.

    Parameters
    ----------
    run : Run
    method : str, Method, or object with ``fit`` and ``predict_proba``

    Returns
    -------
    proba : ndarray of shape (n_test, n_classes)
    """
    proba = np.empty(run.test.shape)
    is_missing = np.ones(len(proba), bool)
    for _, rows, drawn in draws(run, method):
        proba[rows & is_missing] = drawn[is_missing[rows]]
        is_missing &= ~rows
        if not is_missing.any():
            break
    return proba


def applicable(runs: Runs) -> list[str]:
    """The ids of the methods that find all they need in every one of some runs.

    Parameters
    ----------
    runs : Run or sequence of Run

    Examples
    --------
    >>> import ocdlib
    >>> only_logits = ocdlib.Run(validation=[[2, 0]], validation_labels=[0], test=[[3, 0]], test_labels=[0])
    >>> "ts" in applicable(only_logits), "cts" in applicable(only_logits)
    (True, False)
    """
    runs = as_runs(runs)
    return [name for name, method in METHODS.items() if not any(missing_inputs(run, method) for run in runs)]


def missing_inputs(run: Run, method: Method) -> list[str]:
    """What a method needs and a run lacks, in words."""
    if method.refits:
        return [] if run.training is not None and run.test.features is not None else ["the training rows"]
    if method.track == FEW_LABELS and len(run.test) < 2 * N_LABELS:
        return [f"{2 * N_LABELS} rows of each target"]
    is_fitted_on_target = method.track == ORACLE or (method.track == FEW_LABELS and not _learns(method))
    fitted_on = run.test if is_fitted_on_target else run.validation
    to_fit = method.needs(fitting=True) - fitted_on.fields().keys()
    to_predict = method.needs(fitting=False) - run.test.fields().keys()
    return sorted(to_fit | to_predict)


@contextmanager
def _naming_errors(run: Run, method: Any) -> Iterator[None]:
    """Say which of many methods failed, and on which of many runs."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"The method {name_of(method)!r} failed on the run ({run.name}). {error}") from error


@contextmanager
def _fitting(run: Run, method: Any) -> Iterator[None]:
    with _naming_errors(run, method), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def _learns(method: Method) -> bool:
    """Whether it takes its few labels in ``learn``, after a fit on the validation rows."""
    return method.track == FEW_LABELS and hasattr(method.calibrator, "learn")


@skip_label_checks()
def _fit_shared(run: Run, method: Method) -> Any:
    """The part of a fit that every draw of labels shares. Outside the track "few_labels", that is all of it."""
    calibrator = clone(method.calibrator, safe=False)
    if method.refits:
        _refit(calibrator, run)
    elif method.track == ORACLE:
        calibrator = _fit_on_outputs(calibrator, method, run, run.test, run.test_labels)
    elif method.track != FEW_LABELS or _learns(method):
        calibrator = _fit_on_outputs(calibrator, method, run, run.validation, run.validation_labels)
    if method.track == UNLABELLED or (_learns(method) and hasattr(calibrator, "settle")):
        settle(method, calibrator, run.test)
    return calibrator


@skip_label_checks()
def _fit_draw(shared: Any, run: Run, method: Method, draw: int) -> Any:
    """Give one draw's labels to a copy. Ours only rebind attributes, so the copy can share the arrays of the fit."""
    if method.track != FEW_LABELS:
        return shared
    calibrator = copy(shared) if method.is_builtin else deepcopy(shared)
    is_labelled = ~scored_rows(run, method)[draw]
    if _learns(method):
        calibrator.learn(visible_inputs(method, run.test[is_labelled]), run.test_labels[is_labelled])
    else:
        _fit_on_few_labels(calibrator, method, run, is_labelled)
    return calibrator


def _refuse_batch_dependence(method: Method, fitted: Any, outputs: Outputs, proba: np.ndarray) -> None:
    """The rows that a method predicts are unlabelled rows of the target, which the track "nothing" does not allow."""
    if not np.allclose(probabilities(method, fitted, outputs[:N_ALONE]), proba[:N_ALONE], atol=1e-3):
        raise ValueError(
            "Its result for a row depends on the other rows, or on chance. "
            "To learn from unlabelled rows of the new domain, give it a method settle(outputs)."
        )


def _refit(calibrator: Any, run: Run) -> None:
    if run.training is None:
        raise ValueError("It refits the model, so it needs 'training', as the runs of the profile 'frozen' have.")
    estimator, features, labels, domains = deepcopy(run.training)
    calibrator.set_params(estimator=estimator).fit(features, labels, domains=domains)


def _fit_on_few_labels(calibrator: Any, method: Method, run: Run, is_labelled: np.ndarray) -> None:
    accepted = signature(calibrator.fit).parameters
    keywords: dict[str, Any] = {}
    if "unlabelled" in accepted:
        keywords["unlabelled"] = visible_inputs(method, run.test[~is_labelled])
    if "source" in accepted:
        keywords["source"] = visible_inputs(method, run.validation), run.validation_labels.copy()
    calibrator.fit(visible_inputs(method, run.test[is_labelled]), run.test_labels[is_labelled], **keywords)


def _fit_on_outputs(calibrator: Any, method: Method, run: Run, outputs: Outputs, labels: np.ndarray) -> Any:
    """Chapters share their fits on recorded runs. Rows that a user holds only in memory leave no trace on disk."""
    arguments = calibrator, visible_inputs(method, outputs), labels.copy()
    return cached(_fitted, *arguments) if method.is_builtin and run.header else _fitted(*arguments)


def _fitted(calibrator: Any, outputs: Outputs, labels: np.ndarray) -> Any:
    calibrator.fit(outputs, labels)
    return calibrator
