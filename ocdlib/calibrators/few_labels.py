"""Calibration in a new domain from as many labels as there are, with its accuracy and a threshold."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ocdlib import guarantees
from ocdlib.calibrators import posterior
from ocdlib.calibrators.base import check_columns
from ocdlib.calibrators.saving import SavedEstimator
from ocdlib.calibrators.solver import centre, check_possible, softmax
from ocdlib.calibrators.transductive import FEWEST_ROWS, atc_threshold, matching_temperature
from ocdlib.core.checks import as_array, as_labels, as_logits, check_choice, refuse_probabilities
from ocdlib.stats import Estimate

N_FOLDS = 10


class FewLabelCalibrator(SavedEstimator):
    """Calibrate in a new domain with a few labels from it, and learn the accuracy there and what to accept unseen.

    Give it logits that were calibrated at the source, if that was possible. With no labels it leaves them as they
    are, and it moves from there as far as the labels warrant: it takes the posterior medians of a temperature, and of
    a share of probability that is spread evenly over the classes. So it stays sound when all labels are right, or of
    one class. Its prior expects a shift to call for a T near 1.2. That was picked while looking at the targets of
    the book's design benchmarks.

    **The labelled rows must be a random sample of the domain.** Rows that were picked because they looked hard, or
    so that each class has as many, mislead the calibration and void the interval and the threshold.

    Parameters
    ----------
    class_shift
        Whether to add an offset to each class's logit too, which corrects class shares that differ from the
        source's. **This may change predictions.** Without it, none changes.

    Attributes
    ----------
    accuracy_ : Estimate
        The accuracy of `predict` in the domain: ``mean``, and a 95% interval from ``low`` to ``high``. With no labels
        the interval is 0 to 1, and the mean is the calibrated confidence, which has no guarantee.
    label_free_accuracy_ : dict
        Estimates that use no label of the domain and have no guarantee: ``"confidence"``, the mean confidence of the
        logits as given; and with ``source``, ``"atc"`` (Garg et al. 2022) and ``"blend"``, the mean of those two.
        Each can be off by tens of points. The chapter "How many labels do I need?" measures their errors.
    temperature_, mixing_ : float
    offsets_ : array of shape (K,)
        The probabilities are ``(1 - mixing_) * softmax(logits / temperature_ + offsets_) + mixing_ / K``.

    Examples
    --------
    Plain temperature scaling would take five right answers for certainty.

    >>> few = FewLabelCalibrator().fit([[2, 0]] * 5, [0] * 5)
    >>> few.predict_proba([[2, 0]]).round(2)
    array([[0.87, 0.13]])
    >>> f"{few.accuracy_:.2f}"
    '0.88 [0.48, 1.00]'
    >>> few.certificate(precision=0.95).certified
    False
    """

    def __init__(self, class_shift: bool = False) -> None:
        self.class_shift = class_shift

    def fit(
        self,
        logits: ArrayLike | None = None,
        y: ArrayLike | None = None,
        unlabelled: ArrayLike | None = None,
        classes: Any = None,
        source: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Self:
        """Fit on rows of the new domain.

        Parameters
        ----------
        logits : array of shape (n, K), or (n,) for one sigmoid logit
        y : array of shape (n,)
            With no labels, leave out both, or pass them empty.
        unlabelled : array of shape (m, K)
            Further rows of the domain. They sharpen ``accuracy_`` and the forecast of the labels needed.
        classes
            The class of each column, when ``y`` holds names.
        source : (logits, y)
            Validation rows of the source, calibrated as the others are. With them, the fit starts not from T = 1 but
            from the T at which the mean confidence equals the ``"blend"`` of ``label_free_accuracy_``.
        """
        check_choice(self.class_shift, "class_shift", [False, True])
        labelled, labels, others = _checked_rows(logits, y, unlabelled, classes)
        everything = np.concatenate([labelled, others])
        self.label_free_accuracy_ = _label_free_accuracy(everything, source, classes)
        start = 1.0 if source is None else matching_temperature(everything, self.label_free_accuracy_["blend"])
        self.classes_ = np.arange(labelled.shape[1]) if classes is None else as_array(classes)
        self.offsets_ = (
            posterior.fit_offsets(labelled, labels, start) if self.class_shift else np.zeros(labelled.shape[1])
        )
        self.temperature_, self.mixing_ = posterior.fit_temperature_and_mixing(labelled, labels, start, self.offsets_)

        self.confidence_, self.correct_ = self._judge(labelled, labels, start)
        other_confidence = self._proba(others).max(axis=1)
        self.accuracy_ = guarantees.accuracy_estimate(self.confidence_, self.correct_, other_confidence)
        self.expected_errors_ = guarantees.expected_errors(np.concatenate([self.confidence_, other_confidence]))
        return self

    def predict_proba(self, logits: ArrayLike) -> np.ndarray:
        """Calibrated probabilities, (n, K)."""
        return self._proba(self._checked(logits))

    def predict(self, logits: ArrayLike) -> np.ndarray:
        """The predicted classes, which are the model's own unless ``class_shift`` is true."""
        top = (self._checked(logits) / self.temperature_ + self.offsets_).argmax(axis=1)
        return self.classes_[top]

    def threshold(self, precision: float = 0.95, level: float = 0.95) -> float:
        """The confidence from which to accept a prediction unseen: ``predict_proba(logits).max(axis=1) >= threshold``.

        With probability ``level`` over the choice of rows to label, it is not a threshold above which less than
        ``precision`` of the predictions are right. See `certificate` for the terms of this guarantee.

        If the labels cannot certify that precision, it is infinite, so that nothing is accepted, and a warning says
        about how many labels might. The defaults need 59 labels at the very least, and often several hundred.
        """
        certificate = self.certificate(precision, level)
        if not certificate.certified:
            warnings.warn(f"{certificate} The threshold is infinite, and accepts nothing.", stacklevel=2)
        return certificate.threshold

    def certificate(self, precision: float = 0.95, level: float = 0.95) -> guarantees.Certificate:
        """`threshold` with the share of rows that it accepts, or with the labels needed. It does not warn.

        It is `ocdlib.guarantees.certify` on the labelled rows. That is exact for two classes without ``class_shift``.
        Otherwise the fit, which saw the same labels, reorders the confidences a little, and the level rests on
        simulation. For an exact one there, call ``certify`` on fresh labels.
        """
        check_is_fitted(self)
        return guarantees.certificate(self.confidence_, self.correct_, self.expected_errors_, precision, level)

    def _judge(self, centred: np.ndarray, labels: np.ndarray, start: float) -> tuple[np.ndarray, np.ndarray]:
        """The confidence of each labelled row, and whether its prediction is right."""
        if not self.class_shift:
            return self._proba(centred).max(axis=1), centred.argmax(axis=1) == labels
        # Offsets favour the very labels that they were fitted on. So each row is judged by offsets that never saw it.
        proba, folds = np.empty_like(centred), np.random.default_rng(0).permutation(len(labels)) % N_FOLDS
        for fold in np.unique(folds):
            held_out = folds == fold
            offsets = posterior.fit_offsets(centred[~held_out], labels[~held_out], start)
            proba[held_out] = posterior.calibrated(centred[held_out], self.temperature_, self.mixing_, offsets)
        return proba.max(axis=1), proba.argmax(axis=1) == labels

    def _proba(self, centred: np.ndarray) -> np.ndarray:
        return posterior.calibrated(centred, self.temperature_, self.mixing_, self.offsets_)

    def _checked(self, logits: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        centred = _centred(logits, "logits")
        check_columns(centred, len(self.classes_))
        return centred

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self:
        restored = super()._restore(state, model)
        restored.accuracy_ = Estimate(*restored.accuracy_)
        return restored


def _centred(logits: Any, name: str) -> np.ndarray:
    """Checked and centred logits, of which there may be no rows."""
    if hasattr(logits, "__len__") and not len(logits):
        n_columns = np.shape(logits)[1] if np.ndim(logits) == 2 else 1
        return np.empty((0, max(n_columns, 2)))
    logits = as_logits(logits, name)
    refuse_probabilities(logits)
    return centre(logits.astype(float))


def _checked_rows(logits: Any, y: Any, unlabelled: Any, classes: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The labelled rows, their labels, and the unlabelled rows."""
    if (logits is None) != (y is None):
        raise ValueError("logits and y go together. Pass rows that have no label as unlabelled=....")
    labelled = _centred([] if logits is None else logits, "logits")
    others = _centred([] if unlabelled is None else unlabelled, "unlabelled")
    if not len(labelled) and not len(others) and np.ndim(logits) != 2:  # Not even the number of classes is known.
        raise ValueError("There is nothing to fit on. Pass logits and y, or unlabelled=..., or both.")
    if not len(others):
        others = labelled[:0]
    elif not len(labelled):
        labelled = others[:0]
    if others.shape[1] != labelled.shape[1]:
        raise ValueError(f"unlabelled has {others.shape[1]} columns, but logits has {labelled.shape[1]}.")
    labels = as_labels([] if y is None else y, labelled.shape, classes)
    check_possible(labelled[np.arange(len(labels)), labels], labels)
    return labelled, labels, others


def _label_free_accuracy(centred: np.ndarray, source: Any, classes: Any) -> dict[str, float]:
    confidence = softmax(centred).max(axis=1)
    estimates = {"confidence": float(confidence.mean())} if len(confidence) else {}
    if source is None:
        return estimates
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise ValueError("source must be a pair: the source's validation logits, and their labels.")
    if len(confidence) < FEWEST_ROWS:
        raise ValueError(f"source is of use with {FEWEST_ROWS} or more rows of the new domain. Pass unlabelled=....")
    logits = as_logits(source[0], "source")
    if logits.shape[1] != centred.shape[1]:
        raise ValueError(f"source has {logits.shape[1]} columns, but the new domain's logits have {centred.shape[1]}.")
    correct = logits.argmax(axis=1) == as_labels(source[1], logits.shape, classes)
    atc = float(np.mean(confidence >= atc_threshold(softmax(logits).max(axis=1), correct)))
    return estimates | {"atc": atc, "blend": (atc + estimates["confidence"]) / 2}
