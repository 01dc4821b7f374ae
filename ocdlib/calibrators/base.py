"""The contract that every calibrator keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from inspect import signature
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.core.checks import as_array, as_labels, as_weights, refuse_probabilities
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs, as_outputs

Step = TypeVar("Step", bound=Callable[..., Any])
STEPS = ("_temperature", "_logits", "predict_temperature", "predict_proba")  # What a subclass may write to predict.


def portable(step: Step) -> Step:
    """Mark a step of prediction that also runs on torch tensors, so that a calibrated model can be exported.

    Such a step reads ``outputs`` through ``floats``, calls only what NumPy and torch spell alike in ``outputs.xp``,
    and never branches on a value.
    """
    step.is_portable = True  # type: ignore[attr-defined]
    return step


class Calibrator(SavedEstimator, ABC):
    """A method that is fitted on a model's `Outputs` and their labels, and then gives probabilities.

    Wherever a method takes ``outputs``, a bare (n, K) array is taken as logits. A row's result never depends on the
    other rows of its batch.

    A subclass writes ``_fit(outputs, labels)``, and says how it predicts in the first of these ways that suits it:

    1. ``_fit`` sets ``temperature_``, by which all logits are divided.
    2. ``_temperature(outputs)`` gives a temperature for each row.
    3. ``_logits(outputs)`` gives calibrated logits.
    4. It overrides `predict_proba`.

    The first two never change a prediction. A method that uses unlabelled rows of the new domain also has
    ``settle(outputs)``, which is called once, between ``fit`` and predicting.
    """

    temperature_: float
    floors_zeros_ = False

    def fit(
        self, outputs: Outputs | ArrayLike, y: ArrayLike, classes: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit on labelled validation data. If ``y`` holds names, ``classes`` gives the class of each column.

        A row with a ``sample_weight`` of 3 counts as three such rows, and one with a weight of 0 as none.
        """
        outputs = as_outputs(outputs)
        refuse_probabilities(outputs.logits, fewest_rows=1)
        labels = as_labels(y, outputs.shape, classes)
        # A true class with a probability of 0 shows that zeros come from rounding or votes, and rule nothing out.
        self.floors_zeros_ = bool(np.isneginf(outputs.logits[np.arange(len(labels)), labels]).any())
        outputs = outputs.floored() if self.floors_zeros_ else outputs
        if sample_weight is None:
            self._fit(outputs, labels)
        else:
            self._fit_weighted(outputs, labels, as_weights(sample_weight, len(labels)))
        self.classes_ = np.arange(outputs.shape[1]) if classes is None else as_array(classes)
        return self

    def predict_proba(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        """Calibrated probabilities, (n, K)."""
        return softmax(self._logits(self._checked(outputs)))

    def predict(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        """The most probable classes. Under a temperature they are the model's own."""
        scores = self._checked(outputs).logits if self.is_temperature else self.predict_proba(outputs)
        return self.classes_[scores.argmax(axis=1)]

    def predict_temperature(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        """The temperature of each example, (n,), for a method that has one."""
        outputs = self._checked(outputs)
        return np.full(len(outputs), self._temperature(outputs), dtype=float)

    def needs(self, fitting: bool) -> set[str]:
        """The names of the views, the distances and the other fields of `Outputs` that fitting or predicting reads."""
        return set()

    @property
    def is_temperature(self) -> bool:
        """Whether it does nothing but divide each row's logits by a positive number."""
        return not {"_logits", "predict_proba"} & self._own_steps().keys()

    @abstractmethod
    def _fit(self, outputs: Outputs, labels: np.ndarray) -> None:
        """Set the learned values. To support ``sample_weight``, also take ``weights=None``: they come all positive."""

    def _temperature(self, outputs: Outputs) -> Any:
        if not hasattr(self, "temperature_"):
            raise TypeError(f"A {type(self).__name__} has no temperature_. Ask it for predict_proba.")
        return self.temperature_

    def _logits(self, outputs: Outputs) -> np.ndarray:
        temperature = self.predict_temperature(outputs) if outputs.xp is np else self._temperature(outputs)
        return outputs.floats("logits") / temperature[..., None]

    def _own_steps(self) -> dict[str, Any]:
        """Those of the `STEPS` that a subclass has written, by name."""
        steps = {name: getattr(type(self), name) for name in STEPS}
        return {name: step for name, step in steps.items() if step is not getattr(Calibrator, name)}

    def _fit_weighted(self, outputs: Outputs, labels: np.ndarray, weights: np.ndarray) -> None:
        fit: Any = self._fit
        if "weights" not in signature(fit).parameters:
            raise TypeError(f"{type(self).__name__} cannot use sample_weight: its _fit has no argument called weights.")
        counted = weights > 0
        fit(outputs[counted], labels[counted], weights=weights[counted])

    def _checked(self, outputs: Outputs | ArrayLike) -> Outputs:
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        outputs = as_outputs(outputs)
        check_columns(outputs.logits, len(self.classes_))
        return outputs.floored() if self.floors_zeros_ else outputs


def check_columns(logits: np.ndarray, n_fitted: int) -> None:
    if logits.shape[1] != n_fitted:
        hint = " A flat list is read as one sigmoid logit a row. For a single row, pass [row]." * (logits.shape[1] == 2)
        raise ValueError(f"logits has {logits.shape[1]} columns, but had {n_fitted} in fit.{hint}")
