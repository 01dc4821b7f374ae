"""Measure a torch model on validation data, and fit a calibrator on that."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.shift_aware import STYLE_VIEWS, ShiftAwareTemperatureScaling, distance_columns
from ocdlib.core.checks import check_choice
from ocdlib.core.outputs import FIELDS, Outputs
from ocdlib.probing.batches import Validation, read_batches
from ocdlib.probing.calibrated import CalibratedModel
from ocdlib.probing.frozen import Call
from ocdlib.probing.inspection import find_head, freeze, is_script, refuse_sigmoid_outputs
from ocdlib.probing.probes import Probe, make_probe, reservoir_sample
from ocdlib.probing.rows import labelled_batches, unlabelled_batches

MAX_REFERENCES = 2000
NEED_A_LAYER = {"style", "content", *STYLE_VIEWS.values()}
NEED_STAGES = {"train", "validation"}
NEED_IMAGES = {*NEED_A_LAYER, *NEED_STAGES, "noise", "moved"}


def probe(
    model: nn.Module,
    data: Iterable[Any],
    *,
    layer: str | None = None,
    fields: Collection[str] = ("features", "style", "content"),
    train_data: Iterable[Any] | None = None,
    flip: bool | None = None,
    random_state: int | None = 0,
) -> tuple[Outputs, np.ndarray]:
    """Measure a model's `ocdlib.Outputs` on validation data, to fit calibrators yourself.

    Parameters
    ----------
    model : torch.nn.Module
        As in `ocdlib.calibrate`.
    data : (X, y), or an iterable of batches
        Labelled rows, as in `ocdlib.calibrate`.
    layer : str, default=None
        Where styles are swapped. By default an early stage is found.
    fields : collection of str, default=("features", "style", "content")
        The features, views and distances to measure.
    train_data : iterable of batches, default=None
        Training batches, for the distance ``"train"``.
    flip : bool, default=None
        Whether the view ``"moved"`` mirrors each image, or shifts it. By default it mirrors unless that causes errors.
    random_state : int or None, default=0
        Seeds the choice of references and partners, the noise, and the clusters of styles.

    Returns
    -------
    outputs : Outputs
        The logits, any domains, and ``fields``.
    labels : ndarray of shape (n_samples,)
        In the order of ``outputs``.
    """
    fitting = Fitting(model, layer, train_data, flip, random_state)
    with Validation(model, labelled_batches(model, data)) as validation:
        found = fitting.probe(validation, look_inside=_reads_layers(fields))
        return fitting.outputs(found, validation, fields), validation.labels


@dataclass(frozen=True)
class Fitting:
    """The arguments of `ocdlib.calibrate`, and the steps that it takes with them.

    ``configures`` says whether the data decides the calibrator's ``styles`` and ``reference``, as it does for an id.
    """

    model: nn.Module
    layer: str | None
    train_data: Iterable[Any] | None
    flip: bool | None
    random_state: int | None
    views: bool = True
    configures: bool = False

    def calibrate(
        self, data: Any, domains: Any, calibrator: Calibrator, method: str, classes: list[str] | None = None
    ) -> CalibratedModel:
        """Fit the calibrator, and put it on the model. ``classes`` names the columns, whose numbers the labels are."""
        is_auto = isinstance(calibrator, AutoCalibrator)
        with Validation(self.model, labelled_batches(self.model, data, domains)) as validation:
            if self.configures:
                styles = "clusters" if validation.domains is None else "domains"
                calibrator.set_params(styles=styles, reference="validation" if self.train_data is None else "train")
            fields = calibrator.needs(fitting=True) | calibrator.needs(fitting=False)
            if not self.views and (fields & NEED_IMAGES or self.layer is not None):
                raise ValueError(
                    "views=False is for Auto or the pool, without a layer. This call alters or compares images."
                )
            first = next(iter(validation))
            probe = self.probe(validation, look_inside=self.views and (is_auto or _reads_layers(fields)))
            if getattr(calibrator, "wants_features", False) or "features" in fields:
                probe.model.head = find_head(probe.model, first)
            if isinstance(calibrator, AutoCalibrator):
                fields = calibrator.uses() & NEED_IMAGES if probe.layer else set()
                fields |= set() if probe.model.head is None else {"features"}
            probe = _pruned(probe, calibrator, fields, first)
            outputs = self.outputs(probe, validation, fields)
        refuse_sigmoid_outputs(outputs.logits)
        if classes is None:
            calibrator.fit(outputs, validation.labels)
        else:
            calibrator.fit(outputs, np.array(classes)[validation.labels], classes)
        return CalibratedModel(probe, calibrator, method)

    def probe(self, validation: Validation, look_inside: bool) -> Probe:
        """A probe that has tried the model and, if asked to and if it can, has found its stages."""
        first = next(iter(validation))
        model = freeze(self.model, validation)
        is_readable = first.has_images and not is_script(model.module)
        if self.layer is not None and not is_readable:
            raise ValueError(f"{_obstacle(model.module, first)} Leave layer out, and pass method='ts'.")
        if is_readable and (look_inside or self.layer is not None):
            return make_probe(model, first, self.layer, self.flip)
        return Probe(model, flip=self.flip)

    def outputs(self, probe: Probe, validation: Validation, fields: Collection[str]) -> Outputs:
        """Fit the probe, and return the validation outputs with ``fields``."""
        for name in fields:
            check_choice(name, "A field", FIELDS)
        first = next(iter(validation))
        wanted = set(fields)
        has_stages = probe.stages or probe.layer  # The shift-aware method may read a distance in the logits alone.
        for requiring, found in [
            (NEED_IMAGES, first.has_images),
            (NEED_A_LAYER, probe.layer),
            (NEED_STAGES, has_stages),
        ]:
            if wanted & requiring and not found:
                obstacle = _obstacle(probe.model.module, first)
                raise ValueError(f"This method alters or compares images. {obstacle} Pass method='ts'.")
        if wanted & {"domains", "domain_styles"} and validation.domains is None:
            raise ValueError(
                "This method needs domains: pass domains=..., or let data yield (inputs, labels, domains)."
            )
        rng = np.random.default_rng(self.random_state)
        if "train" in wanted:
            if self.train_data is None:
                raise ValueError("This method measures distances to training images: pass train_data=....")
            parts = (probe.vectors(probe.describe([call], ())) for call in self._calls(self.train_data, "train_data"))
            probe.banks["train"], _ = reservoir_sample(parts, MAX_REFERENCES, rng.spawn(1)[0])
        return probe.fit(validation, validation.labels, validation.domains, fields, rng, MAX_REFERENCES)

    def _calls(self, data: Iterable[Any], name: str) -> Iterator[Call]:
        return (batch.call for batch in read_batches(self.model, unlabelled_batches(self.model, data), name))


def _reads_layers(fields: Collection[str]) -> bool:
    return bool({*NEED_A_LAYER, *NEED_STAGES, "features"} & set(fields))


def _pruned(probe: Probe, calibrator: Calibrator, fields: set[str], first: Call) -> Probe:
    """The probe without the layers that this calibrator does not read."""
    stages = probe.stages
    if isinstance(calibrator, ShiftAwareTemperatureScaling) and fields & NEED_STAGES and stages:
        n_classes = probe.model.logits(first.rows(slice(1))).shape[1]
        columns = distance_columns(len(stages) + 1, n_classes, calibrator.check_views)
        stages = [stage for column, stage in enumerate(stages) if column in columns]
    elif not fields & NEED_STAGES:
        stages = stages[-1:] if "features" in fields and probe.model.head is None else []
    return replace(probe, layer=probe.layer if fields & NEED_A_LAYER else None, stages=stages)


def _obstacle(model: nn.Module, first: Call) -> str:
    if not first.has_images:
        return f"The model is given no images of shape (n, channels, height, width), but {first}."
    if is_script(model):
        return "The layers of a TorchScript model cannot be read, as those of the original model can."
    return "No layer gives a feature map that all of the image passes through, so layer=... would have to name one."
