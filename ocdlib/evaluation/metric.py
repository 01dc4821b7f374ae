"""The metric that a comparison or a leaderboard goes by: one of the library's, or a user's function."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ocdlib import metrics
from ocdlib.core.checks import check_choice

Function = Callable[[np.ndarray, np.ndarray], float]

#: The library's metrics that give one number, by their names in `ocdlib.metrics`.
TITLES = {
    "brier": "Brier score",
    "nll": "NLL",
    "ece": "ECE",
    "classwise_ece": "class-wise ECE",
    "positive_class_ece": "positive-class ECE",
    "density_ece": "density ECE",
    "accuracy": "accuracy",
    "auroc": "AUROC",
}
GREATER_IS_BETTER = ("accuracy", "auroc")
BINARY_ONLY = ("positive_class_ece", "density_ece")


class Metric(NamedTuple):
    """A function of the labels and of probabilities of shape (n_samples, n_classes). It is NaN where undefined."""

    name: str
    function: Function
    is_builtin: bool

    def greater_is_better(self, n_classes: int) -> bool:
        """A user's function is asked: does it give right predictions a higher score than wrong ones?"""
        if self.is_builtin:
            return self.name in GREATER_IS_BETTER
        labels = np.tile(np.arange(n_classes), 20)
        right = 0.9 * np.eye(n_classes)[labels] + 0.1 / n_classes
        wrong = np.roll(right, 1, axis=1)
        return self.function(labels.copy(), right) > self.function(labels, wrong)


def as_metric(metric: str | Function) -> Metric:
    """From the name of one of the library's metrics, from that function itself, or from any other."""
    name = next((name for name in TITLES if metric is getattr(metrics, name)), metric)
    if callable(name):
        own_name = getattr(getattr(name, "func", name), "__name__", "")  # A `partial` has the name of its function.
        return Metric(own_name if own_name.isidentifier() else "metric", partial(_checked, name), False)
    check_choice(name, "metric", TITLES)
    function = getattr(metrics, name)
    return Metric(name, partial(_of_positive_class, function) if name in BINARY_ONLY else function, True)


def _of_positive_class(function: Function, labels: np.ndarray, proba: np.ndarray) -> float:
    return function(labels, proba[:, 1]) if proba.shape[1] == 2 else np.nan


def _checked(function: Function, labels: np.ndarray, proba: np.ndarray) -> float:
    try:
        value = function(labels, proba)
    except Exception as error:
        error.add_note(f"ocdlib called the metric with labels of shape {labels.shape} and proba of {proba.shape}.")
        raise
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
        raise TypeError(f"The metric must return one number, but returned {type(value).__name__} {np.shape(value)}.")
    return float(value)
