"""The contract that every calibrator keeps."""

from abc import ABC, abstractmethod
from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from ocdlib.calibrators._numerics.label_checks import refuse_permuted_classes
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.core.checks import as_array, as_labels, as_weights, refuse_probabilities
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import DEFAULT_FLOOR, Outputs, as_outputs


class Calibrator(SavedEstimator, ABC):
    """A method that is fitted on a model's `Outputs` and their labels, and then gives probabilities.

    In ``fit``, a bare array is read as logits. Afterwards it is read as what ``fit`` got: as probabilities, if that
    came from `Outputs.from_probabilities`. A row's result never depends on the other rows of its batch.

    A subclass writes ``_fit(outputs, labels)``. Prediction is one chain, in which each step has a default:

    1. ``_temperature(outputs)`` gives the ``temperature_`` that ``_fit`` has set. Override it for a T for each row.
    2. ``_logits(outputs)`` divides the logits by that. Override it for any other map of the logits.
    3. `predict_proba` is their softmax. Override it for a method that works on probabilities.

    A method that uses unlabelled rows of the new domain also has ``settle(outputs)``, which is called once, between
    ``fit`` and predicting.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    input_kind_ : {"logits", "probabilities"}
        How it reads a bare array.
    is_temperature : bool
        Whether it only divides each row's logits by a positive number, and so never changes a prediction.
    is_exportable : bool
        Whether ``_temperature`` and ``_logits`` also run on torch tensors, so that a calibrated model can be exported.
        They then read ``outputs`` through ``floats``, call only what NumPy and torch spell alike in ``outputs.xp``,
        and never branch on a value.

    Notes
    -----
    A class states the last two. A subclass that overrides a step on which one of them rests does not inherit it.
    """

    is_temperature = True
    is_exportable = True

    temperature_: float
    input_kind_ = "logits"
    floors_zeros_ = False  # Whether it clips probabilities of 0, and logits of -inf.
    floor_ = 0.0  # What it clips them to, unless the outputs have a floor of their own.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if overrides(cls, stated_by(cls, "is_temperature"), "_logits", "predict_proba"):
            cls.is_temperature = False
        in_numpy = overrides(cls, Calibrator, "predict_temperature", "predict_proba")  # Torch never calls these.
        if in_numpy or overrides(cls, stated_by(cls, "is_exportable"), "_temperature", "_logits"):
            cls.is_exportable = False

    def fit(
        self, outputs: Outputs | ArrayLike, y: ArrayLike, classes: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit on labelled validation data. Labels that are plainly in another order than the columns are refused.

        Parameters
        ----------
        outputs : Outputs, or array-like of shape (n_samples, n_classes) or (n_samples,)
            A bare array holds logits.
        y : array-like of shape (n_samples,)
            Column numbers, or with ``classes`` names.
        classes : array-like of shape (n_classes,), optional
            The class of each column.
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight 3 counts as three such rows, and one of weight 0 as none.

        Returns
        -------
        self : Calibrator
        """
        outputs = as_outputs(outputs)
        refuse_probabilities(outputs.logits, fewest_rows=1)
        labels = as_labels(y, outputs.shape, classes)
        weights = None if sample_weight is None else as_weights(sample_weight, len(labels))
        if weights is not None:
            outputs, labels, weights = outputs[weights > 0], labels[weights > 0], weights[weights > 0]
        refuse_permuted_classes(outputs.logits, labels, classes)
        self._record_input(outputs, has_true_zero=outputs.gives_zero_to(labels))
        if weights is None:
            self._fit(self._clipped(outputs), labels)
        else:
            self._fit_weighted(self._clipped(outputs), labels, weights)
        self.classes_ = np.arange(outputs.shape[1]) if classes is None else as_array(classes)
        return self

    def predict_proba(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        """Calibrated probabilities.

        Parameters
        ----------
        outputs : Outputs, or array-like of shape (n_samples, n_classes) or (n_samples,)
            A bare array is of the kind that ``fit`` got.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
        """
        return softmax(self._logits(self._checked(outputs)))

    def predict(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        """The most probable classes. Under a temperature they are the model's own.

        Parameters
        ----------
        outputs : Outputs or array-like
            As in `predict_proba`.

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        scores = self._checked(outputs).logits if self.is_temperature else self.predict_proba(outputs)
        return self.classes_[scores.argmax(axis=1)]

    def predict_temperature(self, outputs: Outputs | ArrayLike) -> np.ndarray:
        """The temperature of each row, for a method that has one.

        Parameters
        ----------
        outputs : Outputs or array-like
            As in `predict_proba`.

        Returns
        -------
        temperature : ndarray of shape (n_samples,)
        """
        outputs = self._checked(outputs)
        return np.full(len(outputs), self._temperature(outputs), dtype=float)

    def needs(self, fitting: bool) -> set[str]:
        """The fields of `Outputs`, beyond the logits, that it cannot do without.

        Parameters
        ----------
        fitting : bool
            Whether to fit, or else to predict.

        Returns
        -------
        names : set of str
        """
        return set()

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

    def _fit_weighted(self, outputs: Outputs, labels: np.ndarray, weights: np.ndarray) -> None:
        fit: Any = self._fit
        if "weights" not in signature(fit).parameters:
            raise TypeError(f"{type(self).__name__} cannot use sample_weight: its _fit has no argument called weights.")
        fit(outputs, labels, weights=weights)

    def _record_input(self, outputs: Outputs | None, has_true_zero: bool) -> None:
        """Keep how to read later rows. Without ``outputs``, they are logits.

        A true class with a probability of 0 shows that zeros come from rounding or votes, and rule nothing out.
        """
        if outputs is not None and outputs.kind == "probabilities":
            self.input_kind_, self.floor_ = outputs.kind, outputs.floor
        else:
            self.input_kind_ = "logits"
            self.floor_ = DEFAULT_FLOOR
        self.floors_zeros_ = has_true_zero

    def _clipped(self, outputs: Outputs) -> Outputs:
        return outputs.clip_zeros(self.floor_) if self.floors_zeros_ else outputs

    def _checked(self, outputs: Outputs | ArrayLike) -> Outputs:
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        outputs = as_outputs(outputs, self.input_kind_, self.floor_)
        check_columns(outputs.logits, len(self.classes_))
        return self._clipped(outputs)


def stated_by(kind: type, attribute: str) -> type:
    """The class, ``kind`` or an ancestor, in whose body ``attribute`` is set."""
    return next(ancestor for ancestor in kind.__mro__ if attribute in vars(ancestor))


def overrides(kind: type, ancestor: type, *methods: str) -> bool:
    """Whether ``kind`` has replaced any of these methods of its ``ancestor``."""
    return any(getattr(kind, name) is not getattr(ancestor, name, None) for name in methods)


def check_columns(logits: np.ndarray, n_fitted: int) -> None:
    if logits.shape[1] != n_fitted:
        message = f"logits has {logits.shape[1]} columns, but had {n_fitted} in fit."
        if logits.shape[1] == 2:
            message += " A flat list is read as one score of the positive class a row. For a single row, pass [row]."
        raise ValueError(message)
