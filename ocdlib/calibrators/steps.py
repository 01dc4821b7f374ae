"""The steps that every model from `ocdlib.calibrate` takes on its own inputs, whichever library it is from."""

from typing import Any, Self

import numpy as np

from ocdlib.calibrators.base import Calibrator
from ocdlib.core.outputs import Outputs

OF_THE_CALIBRATOR = (
    "accuracy_",
    "certificate",
    "changed_",
    "classes_",
    "expected_precision",
    "expected_threshold",
    "threshold",
)


class Steps:
    """A fitted model with a fitted `calibrator`. A subclass says how inputs become `Outputs`."""

    calibrator: Calibrator

    def settle(self, X: Any) -> Self:
        """Adapt to unlabelled rows of the new domain, and estimate ``accuracy_`` there.

        Parameters
        ----------
        X : inputs of the model
            A few hundred rows of one domain, with the classes in their natural proportions.

        Returns
        -------
        self
        """
        self._step("settle")(self._outputs(X))
        return self

    def learn(self, X: Any, y: Any = None) -> Self:
        """Adapt to a few labelled rows of the new domain. If you have unlabelled ones too, `settle` first.

        Parameters
        ----------
        X : inputs of the model
            Rows that were drawn at random from that domain.
        y : array-like of shape (n_samples,)
            Their labels. Leave it out if ``X`` holds labelled batches for a torch model.

        Returns
        -------
        self
        """
        self._step("learn")(*self._labelled(X, y))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities.

        Parameters
        ----------
        X : inputs of the model

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        return self.calibrator.predict_proba(self._outputs(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable classes.

        Parameters
        ----------
        X : inputs of the model

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        return self.calibrator.predict(self._outputs(X))

    def __getattr__(self, name: str) -> Any:
        if name in OF_THE_CALIBRATOR:
            return getattr(self.calibrator, name)
        return getattr(super(), "__getattr__", self.__getattribute__)(name)  # A torch module finds its layers so.

    def _outputs(self, X: Any) -> Outputs:
        """What the model says about ``X``, with the fields that the calibrator needs."""
        raise NotImplementedError

    def _labelled(self, X: Any, y: Any) -> tuple[Outputs, Any]:
        """`_outputs`, and the labels in the same order, in terms of ``classes_``."""
        if y is None:
            raise ValueError("learn needs the labels of these rows: learn(X, y). Without labels, call settle(X).")
        return self._outputs(X), y

    def _step(self, name: str) -> Any:
        if not hasattr(self.calibrator, name):
            raise TypeError(f"{type(self.calibrator).__name__} cannot {name}. Call calibrate without method=....")
        return getattr(self.calibrator, name)
