"""A fitted scikit-learn classifier and its calibration as one classifier."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, _safe_indexing, get_tags
from sklearn.utils.validation import _num_samples

from ocdlib.calibrators._classifiers.wrapped import (
    MIN_LOGIT,
    THRESHOLD_CLASSIFIERS,
    decision_values,
    features_of,
    last_step,
    select_response_method,
    unwrap,
    with_classifier,
)
from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.steps import Steps
from ocdlib.core.checks import as_logits, as_probabilities, check_length
from ocdlib.core.logits import centre
from ocdlib.core.outputs import DEFAULT_FLOOR, Outputs
from ocdlib.serving.features import Features

CHECKED_ROWS = 500  # On which the classifier's scores must agree with its predictions.
MAX_SPAN = 1000  # Of a typical row's decision values. Those of a perceptron on unscaled rows exceed any temperature.


class CalibratedClassifier(Steps, ClassifierMixin, BaseEstimator):
    """What `calibrate` returns for a scikit-learn classifier: a classifier that takes the same inputs.

    It is frozen, as scikit-learn's ``FrozenEstimator`` is: ``fit`` does nothing, and ``clone`` returns the same object.
    So it works in ``cross_val_score``, in a ``Pipeline`` and with every scorer.

    The logits are the decision values, or else the logarithms of the probabilities. A probability of 0, as a forest
    gives, counts as a small one.

    A method that reads features, as the pool does, gets the input of the last step of a pipeline. Each category is a
    column, and a missing number is the column's mean. Over 512 columns are hashed down to that many. Inputs that are
    no table give no features.

    ``joblib.dump`` keeps it whole. `ocdlib.save` writes the calibration alone, without pickle, and
    ``ocdlib.load(path, classifier)`` puts it back. With the pool, either file holds features of validation rows and of
    new ones, so treat it like that data.

    Attributes
    ----------
    estimator : classifier
        Your classifier itself, not a copy. If you refit it, calibrate it again.
    calibrator : Calibrator
        The fitted calibrator. Its ``classes_``, ``accuracy_``, ``changed_``, ``threshold``, ``certificate``,
        ``expected_threshold`` and ``expected_precision`` are this classifier's too: see `AutoCalibrator`.
    method : str
        The id that `calibrate` took, or the name of the calibrator's class.
    """

    def __init__(self, estimator: Any, calibrator: Calibrator, method: str) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.method = method

    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> Self:
        """Do nothing, since it is fitted. To adapt it to labelled rows, call `learn`."""
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The most probable classes. A classifier with a decision threshold of its own keeps its predictions.

        Parameters
        ----------
        X : inputs of the classifier

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        return self.estimator.predict(X) if _has_threshold(self.estimator) else super().predict(X)

    @property
    def n_features_in_(self) -> int:
        return self.estimator.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator.feature_names_in_

    def _calibrate(self, X: Any, y: Any, domains: Any, reads_features: bool) -> Self:
        """Find out how to read the classifier, and fit the calibrator on its validation outputs."""
        if not hasattr(self.estimator, "classes_"):
            raise NotFittedError(f"This {type(self.estimator).__name__} has no classes_. Pass a fitted classifier.")
        classes = self.estimator.classes_
        if any(map(np.ndim, classes)) or len(classes) < 2:
            raise ValueError(f"The classifier must choose one of two classes or more, but its classes_ are {classes}.")
        check_length(y, "y", _num_samples(X))
        classifier, rows = unwrap(self.estimator, X)
        rows = rows.tocsr() if sparse.issparse(rows) else rows
        self.response_ = select_response_method(classifier, _safe_indexing(rows, slice(CHECKED_ROWS)))
        self.floor_, self.scale_ = 0.0, 1.0
        if self.response_ == "predict_proba":
            self.floor_ = _floor(classifier.predict_proba(rows))
        else:
            self.scale_ = max(1.0, float(np.median(-_decisions(classifier, rows).min(axis=1))) / MAX_SPAN)
        self.features_ = None
        if reads_features:
            with suppress(TypeError, ValueError):  # Inputs that are no table, such as dicts or graphs, give none.
                self.features_ = Features().fit(features_of(classifier, rows))
        self.calibrator.fit(self._read(classifier, rows, reads_features, domains), y, classes=classes)
        return self

    def _outputs(self, X: Any) -> Outputs:
        return self._read(*unwrap(self.estimator, X), "features" in self.calibrator.needs(fitting=False))

    def _read(self, classifier: Any, rows: Any, reads_features: bool, domains: Any = None) -> Outputs:
        if self.response_ == "predict_proba":
            proba = as_probabilities(classifier.predict_proba(rows), "The classifier's output").astype(float)
            logits = np.log(np.where(proba > 0, proba, self.floor_))
        else:
            logits = np.maximum(_decisions(classifier, rows) / self.scale_, MIN_LOGIT)
        if self.features_ is None or not reads_features:
            return Outputs(logits, domains)
        return Outputs(logits, domains, self.features_.transform(features_of(classifier, rows)))

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "response_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _state(self) -> dict[str, Any]:
        learned = {name: getattr(self, name) for name in ("classes_", "response_", "floor_", "scale_", "features_")}
        return {"parameters": {"calibrator": self.calibrator, "method": self.method}, "learned": learned}

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self:
        restored = cls(**with_classifier(state, model)["parameters"])
        restored.__dict__.update(state["learned"])
        return restored


def _decisions(classifier: Any, rows: Any) -> np.ndarray:
    return centre(as_logits(decision_values(classifier, rows), "The classifier's output"))


def _floor(proba: np.ndarray) -> float:
    """What a probability of 0 counts as: so little that a row's zeros add up to less than any other probability."""
    proba = as_probabilities(proba, "The classifier's output")
    smallest = float(proba.min(where=proba > 0, initial=1))
    return max(min(smallest / 2, DEFAULT_FLOOR) / (proba.shape[1] - 1), np.finfo(float).tiny)


def _has_threshold(model: Any) -> bool:
    inner = model.estimator if isinstance(model, FrozenEstimator) else getattr(model, "best_estimator_", model)
    inner = last_step(inner)
    return isinstance(model, THRESHOLD_CLASSIFIERS) or (inner is not model and _has_threshold(inner))
