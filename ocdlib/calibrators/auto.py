"""The calibrator that the book recommends."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._numerics import posterior
from ocdlib.calibrators._numerics.guards import GuardedFit, fit_guarded_temperature
from ocdlib.calibrators._numerics.label_checks import refuse_biased_sample, refuse_permuted_classes
from ocdlib.calibrators._numerics.learning import Learning
from ocdlib.calibrators._numerics.offsets import correct_class_prior
from ocdlib.calibrators._numerics.settling import (
    ScaledLogits,
    Settling,
    SourceStatistics,
    class_prior_variation,
    subsample_rows,
)
from ocdlib.calibrators._numerics.solver import Weights, check_possible
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.core.checks import as_labels, check_choice
from ocdlib.core.logits import centre, softmax
from ocdlib.core.outputs import Outputs

KEPT_ROWS = 1000  # Of the new domain, for `learn` and for the curve of precision against coverage.
BATCH = 1000  # Rows at a time, so that they need little memory.
SET_BY_BASE = ("input_kind_", "floor_", "floors_zeros_")  # Before `_fit`.


class AutoCalibrator(Settling, Learning, ShiftAwareTemperatureScaling):
    """The recommended calibrator for a model's outputs. It takes up to three steps, and can predict after each.

    **With nothing from the new domain** (the id ``"auto"``) it takes what the outputs hold. With the views and
    distances that `ocdlib.calibrate` measures on images, it is `ShiftAwareTemperatureScaling`. With logits alone it is
    `TemperatureScaling`. For a scikit-learn classifier, which can be refitted, use `CrossDomainCalibrator`.

    **It changes no prediction, unless the model expects other class counts than the validation labels show**, as after
    training with class weights or on resampled rows. Each class then gets an offset, so that the risks are true.
    `predict`, and the largest logit of a calibrated torch model, then name the class that is most probable after that.

    **With unlabelled rows of the new domain** (the id ``"auto_unlabelled"``), call `settle`. It estimates the accuracy
    there, and gives all rows one further factor of temperature, at which the mean confidence equals the estimate. That
    is the mean confidence, corrected by three signals: the change in it, the change in the share of rows above ATC's
    threshold, and how far predictions crowd into a few classes. The correction goes at most half of the way to chance,
    and a fifth of the way to certainty.

    Sicker patients move those signals just as a failing model does. So they count in full only as far as views, or a
    second model, show a shift too. Without such evidence a task of two classes stays as it is. One in which a class has
    over 80% of the rows always does. Any other task gets only the correction that a change in the mix of its classes
    does not explain. There, logits that shrink are taken for a failing model, also if the rows are only harder.

    Pass a second model's logits for the same rows, in ``fit`` and in `settle`, as
    ``Outputs(logits, views={"second": [other_logits]})``. Predicting does not need them.

    **With a few labelled rows of it** (the id ``"few_labels"``), call `learn`. They move the temperature and give each
    class an offset, which may change predictions. They also bound ``accuracy_``, and certify a `threshold`.

    A row's result never depends on its batch. After `settle` it keeps the scores of up to 1,000 new rows.
    `PooledCalibrator` takes the same steps, and also reads features.

    No method can see, without labels, that the same inputs now have other labels. This one was designed while looking
    at the target domains of the book's design benchmarks.

    Parameters
    ----------
    styles : {"clusters", "domains"}, default="clusters"
    reference : {"validation", "train"}, default="validation"
        Both as in `ShiftAwareTemperatureScaling`.
    keep_predictions : bool, default=False
        ``True`` never adds offsets, so no prediction changes at any step. A model that was trained with class weights
        then keeps its inflated risks.

    Attributes
    ----------
    source_temperature_ : float
        The T on the validation rows.
    offsets_ : ndarray of shape (n_classes,)
        What is added to each class's logit, after the division by T.
    factor_ : float
        What all that is then divided by. It is 1 until `settle`.
    changed_ : float
        The share of the model's predictions that it changes: among the validation rows, and later among the new ones.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> validation, new = rng.normal(0, 3, (2000, 3)), rng.normal(0, 1.5, (1000, 3))
    >>> labels = (validation + rng.gumbel(size=validation.shape)).argmax(axis=1)
    >>> auto = AutoCalibrator().fit(validation, labels).settle(new)
    >>> f"{auto.accuracy_:.1f}"
    '0.6 [0.5, 0.8]'
    """

    is_exportable = True
    check_views = True
    wants_features = False  # Whether it reads features if there are any.
    # What a step has yet to set, or a release before 0.3.0 did not save.
    keep_predictions = False
    reads_views_ = False
    reads_second_ = False
    has_offsets_ = False
    offsets_: Any = 0.0
    second_offsets_: Any = 0.0
    is_settled_ = False
    settled_logits_: np.ndarray
    settled_predictions_: np.ndarray

    def __init__(self, styles: str = "clusters", reference: str = "validation", keep_predictions: bool = False) -> None:
        self.styles = styles
        self.reference = reference
        self.keep_predictions = keep_predictions

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Adapt to unlabelled rows of the new domain. It replaces any earlier `settle` and `learn`.

        Parameters
        ----------
        outputs : Outputs, or array-like of shape (n_samples, n_classes) or (n_samples,)
            A few hundred rows of one domain, with the classes in their natural proportions. A bare array is of the
            kind that ``fit`` got.

        Returns
        -------
        self
        """
        outputs = self._checked(outputs)
        if self.reads_second_ and "second" not in outputs.views:
            raise ValueError("It was fitted with a second model's logits, so settle needs the view 'second' too.")
        self._adapt(outputs)
        self.is_settled_ = True
        return self

    def learn(self, outputs: Outputs | ArrayLike, y: ArrayLike) -> Self:
        """Adapt to labelled rows of the new domain. It replaces any earlier `learn`, so pass all the labels you have.

        ``accuracy_`` then has a 95% interval that rests on these labels alone.

        Parameters
        ----------
        outputs : Outputs, or array-like of shape (n_labels, n_classes) or (n_labels,)
            **A random sample of the domain.** Rows that were picked because they looked hard, or so that each class has
            as many, mislead it and void the guarantees. It refuses rows that plainly differ from those of `settle`.
            Without an earlier `settle`, it settles on these rows.
        y : array-like of shape (n_labels,)
            Members of ``classes_``.

        Returns
        -------
        self
        """
        outputs = self._checked(outputs)
        labels = as_labels(y, outputs.shape, self.classes_)
        check_possible(centre(outputs.logits)[np.arange(len(labels)), labels], labels)
        refuse_permuted_classes(outputs.logits, labels, self.classes_)
        if not self.is_settled_:
            self._adapt(outputs)
        logits = centre(in_batches(self._settled_logits, outputs))
        others = self.settled_logits_ if self.is_settled_ else logits[:0]
        if len(others):
            rows = shuffled(len(labels))[:KEPT_ROWS]
            refuse_biased_sample(logits[rows], labels[rows], others)

        self._forget(self._set_by_learn)
        sample = posterior.Sample(logits, labels, np.ones(len(labels)))
        prior = posterior.prior_after_settling(softmax(self.settled_logits_), self.shares_, self._source_confidence())
        judged = self._fit_labels(sample, prior, self.keep_predictions, self._target_rows(outputs))
        settled = softmax(self._with_labels(np, self.settled_logits_, getattr(self, "target_rows_", None)))
        self.estimate_ = np.array(self._judge(labels, *judged, settled.max(axis=1)[: len(others)]))
        self.changed_ = float(np.mean(settled.argmax(axis=1) != self.settled_predictions_))
        return self

    @property
    def temperature_(self) -> float:  # type: ignore[override]
        """The one T of all rows, where it reads logits alone and has no labels of the new domain."""
        if self.needs(fitting=False) or self.has_labels_:
            raise AttributeError("No one temperature describes this calibration. Call predict_proba.")
        return self.factor_ * self.source_temperature_

    @property
    def is_temperature(self) -> bool:  # type: ignore[override]
        """Whether it only divides each row's logits. Before ``fit``, whether it is sure to keep the predictions."""
        return not (self.has_offsets_ or self.has_labels_) if hasattr(self, "classes_") else self.keep_predictions

    def needs(self, fitting: bool) -> set[str]:
        return self.uses() if not fitting and self.reads_views_ else set()

    def uses(self) -> set[str]:
        """The views and distances that it reads if the validation outputs have them all."""
        return super().needs(fitting=False)

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_choice(self.keep_predictions, "keep_predictions", [False, True])
        self._forget([name for name in vars(self) if name.endswith("_") and name not in SET_BY_BASE])
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        self.source_temperature_, self.offsets_ = self._temperature_and_offsets(base_fit)
        self.has_offsets_ = bool(self.offsets_.any())
        self.reads_second_ = "second" in outputs.views
        if self.reads_second_:
            second_fit = fit_guarded_temperature(Outputs(outputs.views["second"][0]), labels, weights)
            self.second_temperature_, self.second_offsets_ = self._temperature_and_offsets(second_fit)
        self._fit_source(base_fit)
        sample = base_fit.outputs[shuffled(len(base_fit.labels))[:KEPT_ROWS]]
        self.changed_ = float(np.mean(self._logits(sample).argmax(axis=1) != sample.logits.argmax(axis=1)))

    def _fit_source(self, base_fit: GuardedFit) -> None:
        """Learn what is usual on the validation rows, given the model's temperature and offsets."""
        self.reads_views_ = self.uses() <= base_fit.outputs.fields().keys()
        if self.reads_views_:
            self._fit_views(base_fit)
        variation = class_prior_variation(base_fit.labels, base_fit.outputs.domains, base_fit.counts)
        rows = subsample_rows(*base_fit.outputs.shape)
        scaled = self._scaled_logits(base_fit.outputs[rows])
        self._record_source(scaled, base_fit.labels[rows], base_fit.counts[rows], variation)

    def _temperature_and_offsets(self, base_fit: GuardedFit) -> tuple[float, np.ndarray]:
        if self.keep_predictions:
            return base_fit.temperature, np.zeros(base_fit.outputs.shape[1])
        return correct_class_prior(base_fit, subsample_rows(*base_fit.outputs.shape))

    def _adapt(self, outputs: Outputs) -> None:
        """Settle, and keep what `learn` will need."""
        sample, logits = self._settle_rows(outputs)
        self._forget(self._set_by_learn)
        self._keep_confidences(softmax(logits).max(axis=1))
        self.changed_ = float(np.mean(logits.argmax(axis=1) != sample.logits.argmax(axis=1)))
        self.settled_logits_ = centre(logits[:KEPT_ROWS])
        self.settled_predictions_ = sample.logits[:KEPT_ROWS].argmax(axis=1)

    def _settle_rows(self, outputs: Outputs) -> tuple[Outputs, np.ndarray]:
        """Set what `settle` learns. It returns the rows that it took, in a random order, and their settled logits."""
        sample = outputs[self._sample_rows(outputs)]
        scaled = self._scaled_logits(sample)
        self._settle_on(scaled, len(outputs))
        return sample, scaled.calibrated / self.factor_

    def _sample_rows(self, outputs: Outputs) -> np.ndarray:
        return np.random.default_rng(0).permutation(subsample_rows(*outputs.shape))

    def _source_confidence(self) -> float:
        return SourceStatistics(*self.usual_).confidence

    def _logits(self, outputs: Outputs) -> np.ndarray:
        logits = self._settled_logits(outputs)
        return self._with_labels(outputs.xp, logits, self._target_rows(outputs)) if self.has_labels_ else logits

    def _settled_logits(self, outputs: Outputs) -> Any:
        return self._unsettled_logits(outputs) / self.factor_

    def _unsettled_logits(self, outputs: Outputs) -> Any:
        """The model's, at the temperature of each image if it reads views."""
        if not self.reads_views_:
            return self._model_scores(outputs)
        return outputs.floats("logits") / super()._temperature(outputs)[:, None] + self.offsets_

    def _model_scores(self, outputs: Outputs) -> Any:
        return outputs.floats("logits") / self.source_temperature_ + self.offsets_

    def _second_scores(self, outputs: Outputs) -> np.ndarray:
        return outputs.floats("second")[0] / self.second_temperature_ + self.second_offsets_

    def _temperature(self, outputs: Outputs) -> Any:
        if self.has_labels_:
            raise TypeError("No temperature describes what the labels taught. Call predict_proba.")
        return self.factor_ * (super()._temperature(outputs) if self.reads_views_ else self.source_temperature_)

    def _scaled_logits(self, outputs: Outputs) -> ScaledLogits:
        plain = self._model_scores(outputs)
        calibrated = self._unsettled_logits(outputs) if self.reads_views_ else plain
        has_second = self.reads_second_ and "second" in outputs.views
        return ScaledLogits(calibrated, plain, self._second_scores(outputs) if has_second else None)

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.__dict__.pop(name, None)


def in_batches(function: Callable[[Outputs], np.ndarray], outputs: Outputs) -> np.ndarray:
    return np.concatenate([function(outputs[at : at + BATCH]) for at in range(0, len(outputs), BATCH)])


def shuffled(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_rows)
