"""What all temperature methods have in common."""

from abc import ABC, abstractmethod
from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.calibrators.solver import softmax
from ocdlib.core.checks import as_array, as_labels, as_weights
from ocdlib.core.outputs import Outputs, as_outputs


class Calibrator(SavedEstimator, ABC):
    """A method that answers "which T > 0 for this example?", and so never changes a prediction.

    Wherever a method takes ``outputs``, a bare (n, K) array is taken as logits.
    """

    temperature_: float

    def fit(
        self, outputs: Outputs | ArrayLike, y: ArrayLike, classes: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit on labelled validation data. If ``y`` holds names, ``classes`` gives the class of each column.

        A row with a ``sample_weight`` of 3 counts as three such rows, and one with a weight of 0 as none.
        """
        outputs = as_outputs(outputs)
        labels = as_labels(y, outputs.logits.shape, classes)
        if sample_weight is None:
            self._fit(outputs, labels)
        else:
            self._fit_weighted(outputs, labels, as_weights(sample_weight, len(labels)))
        self.classes_ = np.arange(outputs.logits.shape[1]) if classes is None else as_array(classes)
        return self

    def predict_temperature(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        """The temperature of each example, (n,)."""
        outputs = self._checked(outputs)
        return np.full(len(outputs), self._temperature(outputs), dtype=float)

    def predict_proba(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        """Calibrated probabilities, (n, K)."""
        outputs = as_outputs(outputs)
        return softmax(outputs.logits, self.predict_temperature(outputs))

    def predict(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        """The predicted classes, which are the model's own."""
        top = self._checked(outputs).logits.argmax(axis=1)
        return self.classes_[top]

    def needs(self, fitting: bool) -> set[str]:
        """The names of the views, the distances and the other fields of `Outputs` that fitting or predicting reads."""
        return set()

    @abstractmethod
    def _fit(self, outputs: Outputs, labels: np.ndarray) -> None:
        """Set the learned values. To support ``sample_weight``, also take ``weights=None``: they come all positive."""

    def _fit_weighted(self, outputs: Outputs, labels: np.ndarray, weights: np.ndarray) -> None:
        fit: Any = self._fit
        if "weights" not in signature(fit).parameters:
            raise TypeError(f"{type(self).__name__} cannot use sample_weight: its _fit has no argument called weights.")
        counted = weights > 0
        fit(outputs[counted], labels[counted], weights=weights[counted])

    def _temperature(self, outputs: Outputs) -> float | np.ndarray:
        return self.temperature_

    def _checked(self, outputs: Outputs | ArrayLike) -> Outputs:
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        outputs = as_outputs(outputs)
        check_columns(outputs.logits, len(self.classes_))
        return outputs


def check_columns(logits: np.ndarray, n_fitted: int) -> None:
    if logits.shape[1] != n_fitted:
        hint = " A flat list is read as one sigmoid logit a row. For a single row, pass [row]." * (logits.shape[1] == 2)
        raise ValueError(f"logits has {logits.shape[1]} columns, but had {n_fitted} in fit.{hint}")
