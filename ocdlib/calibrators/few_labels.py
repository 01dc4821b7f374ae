"""Calibration in a new domain from as many labels as there are, with its accuracy and a threshold."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._numerics import posterior
from ocdlib.calibrators._numerics.guards import as_counts, fit_guarded_temperature
from ocdlib.calibrators._numerics.label_checks import refuse_biased_sample, refuse_permuted_classes
from ocdlib.calibrators._numerics.learning import held_out_proba
from ocdlib.calibrators._numerics.offsets import is_imbalanced
from ocdlib.calibrators._numerics.posterior import Fit, Prior, Sample
from ocdlib.calibrators._numerics.settling import subsample_rows
from ocdlib.calibrators._numerics.solver import check_possible
from ocdlib.calibrators._numerics.thresholds import Thresholds
from ocdlib.calibrators._numerics.transductive import atc_accuracy, atc_threshold, atc_tie_share, matching_temperature
from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.base import Calibrator
from ocdlib.core.checks import as_array, as_labels, as_logits, as_weights, check_choice, refuse_probabilities
from ocdlib.core.logits import centre, softmax
from ocdlib.core.outputs import Outputs, as_outputs
from ocdlib.stats import Estimate

Rows = Outputs | ArrayLike
Labelled = tuple[Outputs, np.ndarray]
PRIOR_ROWS = 2000  # Of the source and of the new domain. More would hardly change the prior.
BATCH = 2**18  # Unlabelled logits at a time, so that they need little memory.
NO_PAIR = "source must be a pair: the source's validation logits, and their labels."


class FewLabelCalibrator(Thresholds, Calibrator):
    """Calibrate in a new domain with a few labels from it, and learn the accuracy there and what to accept unseen.

    It does what `AutoCalibrator.learn` does in one call, and needs no validation rows (the id ``"few_labels_logits"``).

    It learns a temperature, an offset for each class, and a share of probability to spread evenly over the classes.
    A prior holds each near the source's calibration, and the labels move it as far as they warrant. So it stays sound
    when all labels are right, or of one class. Given ``source``, the prior comes from `AutoCalibrator`'s estimate of
    the accuracy: it is tight where the rows look like the source's, and looser and softer the more they differ.

    The offsets follow a change of class shares, and they suit a bare confidence: pass its two columns, wrong and
    right. The method is target-informed: its prior was picked while looking at the book's design benchmarks.

    **The labelled rows must be a random sample of the domain.** Rows that were picked because they looked hard, or
    so that each class has as many, mislead the calibration and void the interval and the threshold. Given
    ``unlabelled``, it refuses labelled rows whose scores plainly differ from those.

    Parameters
    ----------
    class_shift : bool, default=True
        The offsets **may change predictions**, mostly for the better. ``False`` drops them, and then none changes.

    Attributes
    ----------
    accuracy_ : Estimate
        The accuracy of `predict` in the domain: ``mean``, and a 95% interval from ``low`` to ``high``. With no labels
        the interval is 0 to 1, and the mean is the calibrated confidence, which has no guarantee.
    label_free_accuracy_ : dict
        Estimates that use no label of the domain and have no guarantee: ``"confidence"``, the mean confidence of the
        logits as given; and with ``source``, ``"atc"`` (Garg et al. 2022) and ``"blend"``, the mean of those two.
        Each can be off by tens of points.
    temperature_, mixing_ : float
    offsets_ : ndarray of shape (n_classes,)
        The probabilities are ``(1 - mixing_) * softmax(logits / temperature_ + offsets_) + mixing_ / K``.

    Examples
    --------
    Plain temperature scaling would take five right answers for certainty.

    >>> few = FewLabelCalibrator().fit([[2, 0]] * 5, [0] * 5)
    >>> few.predict_proba([[2, 0]]).round(2)
    array([[0.88, 0.12]])
    >>> f"{few.accuracy_:.2f}"
    '0.89 [0.48, 1.00]'
    >>> few.certificate(precision=0.95).certified
    False
    """

    is_temperature = False
    is_exportable = False

    def __init__(self, class_shift: bool = True) -> None:
        self.class_shift = class_shift

    def fit(  # type: ignore[override]
        self,
        logits: Rows | None = None,
        y: ArrayLike | None = None,
        unlabelled: Rows | None = None,
        classes: Any = None,
        source: tuple[Rows, ArrayLike] | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit on rows of the new domain.

        Bare arrays are read as logits, unless another argument comes from `Outputs.from_probabilities`.

        Parameters
        ----------
        logits : Outputs, or array-like of shape (n_labels, n_classes) or (n_labels,), optional
            Without ``source``, they are best calibrated at the source first.
        y : array-like of shape (n_labels,), optional
            With no labels, leave out both, or pass them empty. The logits then stay as they are, or with ``source``
            get the source's offsets, and the temperature that meets `AutoCalibrator`'s estimate.
        unlabelled : Outputs, or array-like of shape (n_samples, n_classes) or (n_samples,), optional
            Further rows of the domain. They sharpen the prior, ``accuracy_`` and the forecast of the labels needed.
        classes : array-like of shape (n_classes,), optional
            The class of each column, when ``y`` holds names.
        source : tuple of (logits, y), optional
            Validation rows of the source, from the same model, on the same scale. They need no calibrating first.
        sample_weight : array-like of shape (n_labels,), optional
            Weighted rows are no random sample, so they give a calibration, but no interval and no threshold.

        Returns
        -------
        self : FewLabelCalibrator
        """
        check_choice(self.class_shift, "class_shift", [False, True])
        if source is not None and not (isinstance(source, tuple | list) and len(source) == 2):
            raise ValueError(NO_PAIR)
        like = _first_probabilities(logits, unlabelled, source and source[0])
        labelled, others, n_classes = _checked_rows(logits, y, unlabelled, like)
        n_labels = 0 if labelled is None else len(labelled)
        labels = as_labels([] if y is None else y, (n_labels, n_classes), classes)
        counts = np.ones(n_labels) if sample_weight is None else as_counts(as_weights(sample_weight, n_labels))
        known = None if source is None else _checked_source(source, n_classes, classes, like)
        if labelled is not None:
            refuse_permuted_classes(labelled.logits[counts > 0], labels[counts > 0], classes)
        if labelled is not None and others is not None and sample_weight is None:
            rows = _some(n_labels)
            refuse_biased_sample(labelled.logits[rows], labels[rows], others.logits[_some(len(others))])

        has_true_zero = (labelled is not None and labelled.gives_zero_to(labels)) or (
            known is not None and known[0].gives_zero_to(known[1])
        )
        # A few labels would miss that a 0 comes from rounding. But of two classes, one is never an absent option.
        is_binary_probability = labelled is not None and labelled.floor > 0 and n_classes == 2
        self._record_input(like, has_true_zero or is_binary_probability)
        self.classes_ = np.arange(n_classes) if classes is None else as_array(classes)

        centred = np.empty((0, n_classes)) if labelled is None else self._centred(labelled)
        sample = Sample(centred, labels, counts).rows(counts > 0)
        check_possible(sample.centred[np.arange(len(sample.labels)), sample.labels], sample.labels)
        prior, start = self._prior(sample, labelled, others, known)
        # A prior alone is no reason to touch a calibration.
        fit = posterior.fit(sample, prior, self.class_shift) if n_labels else start
        self.temperature_, self.mixing_, self.offsets_ = fit

        self.label_free_accuracy_ = self._label_free_accuracy([labelled, others], known)
        if sample_weight is None:
            self.accuracy_ = self._judged(sample, prior, fit, self._confidence([others], fit))
        else:
            self.accuracy_ = self._judged(
                sample.rows(np.arange(0)), prior, fit, self._confidence([labelled, others], fit)
            )
        return self

    def predict_proba(self, logits: Rows) -> np.ndarray:
        """Calibrated probabilities.

        Parameters
        ----------
        logits : Outputs, or array-like of shape (n_samples, n_classes) or (n_samples,)
            A bare array is of the kind that ``fit`` got.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
        """
        return posterior.calibrated(self._centred(logits), self.temperature_, self.mixing_, self.offsets_)

    def predict(self, logits: Rows) -> np.ndarray:
        """The most probable classes. Without ``class_shift`` they are the model's own.

        Parameters
        ----------
        logits : Outputs or array-like
            As in `predict_proba`.

        Returns
        -------
        y : ndarray of shape (n_samples,)
        """
        top = (self._centred(logits) / self.temperature_ + self.offsets_).argmax(axis=1)
        return self.classes_[top]

    def _fit(self, outputs: Outputs, labels: np.ndarray) -> None:
        self.fit(outputs, labels)

    def _prior(
        self, sample: Sample, labelled: Outputs | None, others: Outputs | None, known: Labelled | None
    ) -> tuple[Prior, Fit]:
        """The prior, and the fit to use with no label. They rest on the larger set of the domain's rows."""
        rows = labelled if others is None or len(others) <= len(sample.labels) else others
        as_given = Fit(1.0, 0.0, np.zeros(len(self.classes_)))
        if rows is not None and known is not None:
            return self._prior_with_source(self._checked(rows[_some(len(rows))]), *known)
        if rows is None or rows is labelled:
            centred, counts = sample.centred, sample.counts
        else:
            centred = self._centred(rows[_some(len(rows))])
            counts = np.ones(len(centred))
        prior = posterior.prior_without_source(centred, counts)
        return posterior.for_rare_events(prior, counts @ softmax(centred), log_temperature=0.0), as_given

    def _prior_with_source(self, rows: Outputs, source: Outputs, labels: np.ndarray) -> tuple[Prior, Fit]:
        totals = np.bincount(labels, minlength=len(self.classes_))
        # Of a rare class, `PRIOR_ROWS` would hold too few.
        chosen = subsample_rows(*source.shape) if is_imbalanced(totals) else _some(len(source))
        source = self._checked(source[chosen])
        labels = labels[chosen]
        bias = np.zeros(len(self.classes_))
        if self.class_shift:
            temperature = fit_guarded_temperature(source, labels).temperature
            bias = posterior.source_bias(Sample(self._centred(source), labels, np.ones(len(labels))), temperature)
        shared = source.fields().keys() & rows.fields().keys() & {"second", *AutoCalibrator().uses()}
        source, rows = _biased(source, bias, shared), _biased(rows, bias, shared)
        auto = AutoCalibrator(keep_predictions=True).fit(source, labels).settle(rows)
        temperature = auto.source_temperature_
        settled = matching_temperature(rows.logits, auto.predict_proba(rows).max(axis=1).mean(), temperature)
        prior = posterior.prior_with_source(rows.logits, source.logits, settled, temperature, bias)
        return posterior.for_rare_events(prior, totals, np.log(settled)), Fit(settled, 0.0, bias / settled)

    def _judged(self, sample: Sample, prior: Prior, fit: Fit, other_confidence: np.ndarray) -> Estimate:
        in_sample = posterior.calibrated(sample.centred, *fit)
        held_out = held_out_proba(sample, prior, fit) if self.class_shift else in_sample
        return self._judge(sample.labels, in_sample, held_out, other_confidence)

    def _label_free_accuracy(self, domain: list[Outputs | None], known: Labelled | None) -> dict[str, float]:
        as_given = Fit(1.0, 0.0, np.zeros(len(self.classes_)))
        if not len(confidence := self._confidence(domain, as_given)):
            return {}
        estimates = {"confidence": float(confidence.mean())}
        if known is None:
            return estimates
        outputs, labels = known
        source_confidence = self._confidence([outputs], as_given)
        correct = outputs.logits.argmax(axis=1) == labels
        threshold = atc_threshold(source_confidence, correct)
        atc = atc_accuracy(confidence, threshold, atc_tie_share(source_confidence, correct, threshold))
        return estimates | {"atc": atc, "blend": (atc + estimates["confidence"]) / 2}

    def _confidence(self, parts: list[Outputs | None], fit: Fit) -> np.ndarray:
        size = max(BATCH // len(self.classes_), 1)
        batches = (part[at : at + size] for part in parts if part is not None for at in range(0, len(part), size))
        return np.concatenate([[], *(posterior.calibrated(self._centred(each), *fit).max(axis=1) for each in batches)])

    def _centred(self, rows: Rows) -> np.ndarray:
        return centre(self._checked(rows).floats("logits"))

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self:
        restored = super()._restore(state, model)
        restored.accuracy_ = Estimate(*restored.accuracy_)
        return restored


def _biased(outputs: Outputs, bias: np.ndarray, kept: Collection[str]) -> Outputs:
    """With ``bias`` added to all logits of the model, and only the ``kept`` views and distances."""
    views = {name: view if name == "second" else view + bias for name, view in outputs.views.items() if name in kept}
    distances = {name: rows for name, rows in outputs.distances.items() if name in kept}
    return Outputs(outputs.logits + bias, outputs.domains, None, views, distances)


def _some(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_rows)[:PRIOR_ROWS]


def _first_probabilities(*given: Any) -> Outputs | None:
    """The first argument that comes from `Outputs.from_probabilities`, if any does."""
    return next((rows for rows in given if isinstance(rows, Outputs) and rows.kind == "probabilities"), None)


def _outputs(rows: Any, name: str, like: Outputs | None) -> Outputs | None:
    """Checked rows, or None if there are none. A bare array is of the kind of ``like``, or else holds logits."""
    if rows is None or (hasattr(rows, "__len__") and not len(rows)):
        return None
    if like is not None:
        return as_outputs(rows, like.kind, like.floor)
    return rows if isinstance(rows, Outputs) else Outputs(as_logits(rows, name))


def _checked_rows(
    logits: Any, y: Any, unlabelled: Any, like: Outputs | None
) -> tuple[Outputs | None, Outputs | None, int]:
    """The labelled rows, the unlabelled rows, and the number of classes."""
    if (logits is None) != (y is None):
        raise ValueError("logits and y go together. Pass rows that have no label as unlabelled=....")
    labelled, others = _outputs(logits, "logits", like), _outputs(unlabelled, "unlabelled", like)
    if labelled is not None:
        refuse_probabilities(labelled.logits, fewest_rows=1)
        if others is not None and others.shape[1] != labelled.shape[1]:
            raise ValueError(f"unlabelled has {others.shape[1]} columns, but logits has {labelled.shape[1]}.")
        return labelled, others, labelled.shape[1]
    if others is None and np.ndim(logits) != 2:  # Not even the number of classes is known.
        raise ValueError("There is nothing to fit on. Pass logits and y, or unlabelled=..., or both.")
    return None, others, max(np.shape(logits if others is None else others)[1], 2)


def _checked_source(source: Any, n_classes: int, classes: Any, like: Outputs | None) -> Labelled:
    if (outputs := _outputs(source[0], "source", like)) is None:
        raise ValueError(NO_PAIR)
    if outputs.shape[1] != n_classes:
        raise ValueError(f"source has {outputs.shape[1]} columns, but the new domain's logits have {n_classes}.")
    labels = as_labels(source[1], outputs.shape, classes)
    refuse_permuted_classes(outputs.logits, labels, classes, name="source")
    return outputs, labels
