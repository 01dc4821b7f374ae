"""The two methods that the book recommends without labels from the new domain."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ocdlib.calibrators._numerics.guards import fit_guarded_temperature
from ocdlib.calibrators._numerics.settling import ScaledLogits, Settling, class_prior_variation, subsample_rows
from ocdlib.calibrators._numerics.solver import Weights
from ocdlib.calibrators.shift_aware import ShiftAwareTemperatureScaling
from ocdlib.core.outputs import Outputs


class AutoCalibrator(Settling, ShiftAwareTemperatureScaling):
    """The recommended calibrator for a model's outputs. It never changes a prediction.

    **With nothing from the new domain** (the id ``"auto"``) it takes what the outputs hold. With the views and
    distances that `ocdlib.calibrate` measures on images, it is `ShiftAwareTemperatureScaling`. With logits alone it is
    `TemperatureScaling`. For a scikit-learn classifier, which can be refitted, use `CrossDomainCalibrator`.

    **With unlabelled rows of the new domain** (the id ``"auto_unlabelled"``), call `settle`. It estimates the accuracy
    there: that at home, plus three signs. The first is the change in mean confidence. The second is the change in the
    share of rows above a threshold of confidence, as in ATC. The third is how far predictions crowd into a few classes,
    and it counts only if the rows are also unusual, so a mere change of class shares is not taken for errors. The
    estimate lies at most half of the way from the mean confidence to chance, and a fifth of the way to certainty. All
    temperatures then get one factor, at which the mean confidence equals the estimate.

    A second model's logits on the same rows sharpen the second sign. Pass them, in ``fit`` and in `settle`, as
    ``Outputs(logits, views={"second": [other_logits]})``. Predicting does not need them.

    No method can see, without labels, that the same inputs now have other labels. This one was designed while looking
    at the target domains of the book's design benchmarks.

    Parameters
    ----------
    styles, reference
        As in `ShiftAwareTemperatureScaling`.

    Attributes
    ----------
    source_temperature_ : float
        The T of plain temperature scaling.
    factor_ : float
        1 until `settle`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> home, new = rng.normal(0, 3, (2000, 3)), rng.normal(0, 1.5, (1000, 3))
    >>> labels = (home + rng.gumbel(size=home.shape)).argmax(axis=1)
    >>> auto = AutoCalibrator().fit(home, labels).settle(new)
    >>> f"{auto.accuracy_:.1f}"
    '0.6 [0.5, 0.8]'
    """

    is_exportable = True
    check_views = True

    def __init__(self, styles: str = "clusters", reference: str = "validation") -> None:
        self.styles = styles
        self.reference = reference

    def settle(self, outputs: Outputs | ArrayLike) -> Self:
        """Adapt to unlabelled rows of the new domain. A few hundred are enough. It replaces any earlier `settle`."""
        outputs = self._checked(outputs)
        return self._settle_on(self._scaled_logits(outputs[subsample_rows(*outputs.shape)]), len(outputs))

    @property
    def temperature_(self) -> float:  # type: ignore[override]
        """The one T of all rows, where it reads no views."""
        if self.reads_views_:
            raise AttributeError("Each image has a temperature of its own. Call predict_temperature.")
        return self.factor_ * self.source_temperature_

    def needs(self, fitting: bool) -> set[str]:
        return self.uses() if not fitting and getattr(self, "reads_views_", False) else set()

    def uses(self) -> set[str]:
        """The views and distances that it reads if the validation outputs have them all."""
        return super().needs(fitting=False)

    def _fit(self, outputs: Outputs, labels: np.ndarray, weights: Weights = None) -> None:
        base_fit = fit_guarded_temperature(outputs, labels, weights)
        self.source_temperature_, self.reads_views_ = base_fit.temperature, self.uses() <= outputs.fields().keys()
        if self.reads_views_:
            super()._fit(outputs, labels, weights)
        self.reads_second_ = "second" in outputs.views
        if self.reads_second_:
            self.second_temperature_ = fit_guarded_temperature(
                Outputs(outputs.views["second"][0]), labels, weights
            ).temperature
        between_domains = class_prior_variation(base_fit.labels, base_fit.outputs.domains, base_fit.counts)
        self._record_source(self._scaled_logits(base_fit.outputs), base_fit.labels, base_fit.counts, between_domains)

    def _temperature(self, outputs: Outputs) -> np.ndarray:
        return self.factor_ * self._unsettled(outputs)

    def _unsettled(self, outputs: Outputs) -> Any:
        return super()._temperature(outputs) if self.reads_views_ else self.source_temperature_

    def _scaled_logits(self, outputs: Outputs) -> ScaledLogits:
        if self.reads_second_ and "second" not in outputs.views:
            raise ValueError("It was fitted with a second model's logits, so settle needs the view 'second' too.")
        logits = outputs.floats("logits")
        second = outputs.floats("second")[0] / self.second_temperature_ if self.reads_second_ else None
        temperature = np.reshape(self._unsettled(outputs), (-1, 1))
        return ScaledLogits(logits / temperature, logits / self.source_temperature_, second)
