"""The calibrator that the book recommends without labels from the new domain."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._numerics.guards import GuardedFit, fit_guarded_temperature
from ocdlib.calibrators._numerics.offsets import correct_class_prior
from ocdlib.calibrators._numerics.settling import ScaledLogits, Settling, class_prior_variation, subsample_rows
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.core.checks import check_choice
from ocdlib.core.outputs import Outputs


class AutoCalibrator(Settling, ShiftAwareTemperatureScaling):
    """The recommended calibrator for a model's outputs.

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

    No method can see, without labels, that the same inputs now have other labels. This one was designed while looking
    at the target domains of the book's design benchmarks.

    Parameters
    ----------
    styles : {"clusters", "domains"}, default="clusters"
    reference : {"validation", "train"}, default="validation"
        Both as in `ShiftAwareTemperatureScaling`.
    keep_predictions : bool, default=False
        ``True`` never adds offsets, so a model that was trained with class weights keeps its inflated risks.

    Attributes
    ----------
    source_temperature_ : float
        The T on the validation rows.
    offsets_ : ndarray of shape (n_classes,)
        What is added to each class's logit, after the division by T.
    factor_ : float
        What all that is then divided by. It is 1 until `settle`.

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
    # Releases before 0.3.0 saved none of these.
    keep_predictions = False
    has_offsets_ = False
    offsets_: Any = 0.0
    second_offsets_: Any = 0.0

    def __init__(self, styles: str = "clusters", reference: str = "validation", keep_predictions: bool = False) -> None:
        self.styles = styles
        self.reference = reference
        self.keep_predictions = keep_predictions

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Adapt to unlabelled rows of the new domain. It replaces any earlier `settle`.

        Parameters
        ----------
        outputs : Outputs, or array-like of shape (n_samples, n_classes) or (n_samples,)
            A few hundred rows are enough. A bare array is of the kind that ``fit`` got.

        Returns
        -------
        self : AutoCalibrator
        """
        outputs = self._checked(outputs)
        return self._settle_on(self._scaled_logits(outputs[subsample_rows(*outputs.shape)]), len(outputs))

    @property
    def temperature_(self) -> float:  # type: ignore[override]
        """The one T of all rows, where it reads no views."""
        if self.reads_views_:
            raise AttributeError("Each image has a temperature of its own. Call predict_temperature.")
        return self.factor_ * self.source_temperature_

    @property
    def is_temperature(self) -> bool:  # type: ignore[override]
        """Whether it has no offsets."""
        return not self.has_offsets_

    def needs(self, fitting: bool) -> set[str]:
        return self.uses() if not fitting and getattr(self, "reads_views_", False) else set()

    def uses(self) -> set[str]:
        """The views and distances that it reads if the validation outputs have them all."""
        return super().needs(fitting=False)

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        check_choice(self.keep_predictions, "keep_predictions", [False, True])
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        self.source_temperature_, self.offsets_ = self._temperature_and_offsets(base_fit)
        self.has_offsets_ = bool(self.offsets_.any())
        self.reads_views_ = self.uses() <= outputs.fields().keys()
        if self.reads_views_:
            self._fit_views(base_fit)
        self.reads_second_ = "second" in outputs.views
        if self.reads_second_:
            second_fit = fit_guarded_temperature(Outputs(outputs.views["second"][0]), labels, weights)
            self.second_temperature_, self.second_offsets_ = self._temperature_and_offsets(second_fit)

        variation = class_prior_variation(base_fit.labels, base_fit.outputs.domains, base_fit.counts)
        rows = subsample_rows(*base_fit.outputs.shape)
        scaled = self._scaled_logits(base_fit.outputs[rows])
        self._record_source(scaled, base_fit.labels[rows], base_fit.counts[rows], variation)

    def _temperature_and_offsets(self, base_fit: GuardedFit) -> tuple[float, np.ndarray]:
        if self.keep_predictions:
            return base_fit.temperature, np.zeros(base_fit.outputs.shape[1])
        return correct_class_prior(base_fit, subsample_rows(*base_fit.outputs.shape))

    def _logits(self, outputs: Outputs) -> np.ndarray:
        scaled = super()._logits(outputs)
        return scaled + self.offsets_ / self.factor_ if self.has_offsets_ else scaled

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        return self.factor_ * self._unsettled_temperature(outputs)

    def _unsettled_temperature(self, outputs: Outputs) -> Any:
        return super()._temperature(outputs) if self.reads_views_ else self.source_temperature_

    def _scaled_logits(self, outputs: Outputs) -> ScaledLogits:
        if self.reads_second_ and "second" not in outputs.views:
            raise ValueError("It was fitted with a second model's logits, so settle needs the view 'second' too.")
        logits = outputs.floats("logits")
        calibrated = plain = logits / self.source_temperature_ + self.offsets_
        if self.reads_views_:
            calibrated = logits / self._unsettled_temperature(outputs)[:, None] + self.offsets_
        if not self.reads_second_:
            return ScaledLogits(calibrated, plain)
        second = outputs.floats("second")[0] / self.second_temperature_ + self.second_offsets_
        return ScaledLogits(calibrated, plain, second)
