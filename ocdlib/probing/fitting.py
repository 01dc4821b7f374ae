"""Calibrate a user's own classifier in one call."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from torch import nn

from ocdlib.calibrators.auto import AutoCalibrator
from ocdlib.calibrators.base import Calibrator
from ocdlib.calibrators.shift_aware import STYLE_VIEWS, ShiftAwareTemperatureScaling, distance_columns
from ocdlib.core.checks import check_choice
from ocdlib.core.outputs import FIELDS, Outputs
from ocdlib.methods import NOTHING, UNLABELLED, as_method, name_of
from ocdlib.probing.batches import Validation, read_batches, refuse_weighted_sampler
from ocdlib.probing.calibrated import CalibratedModel
from ocdlib.probing.frozen import Call
from ocdlib.probing.inspection import freeze, is_script, refuse_sigmoid_outputs
from ocdlib.probing.probes import Probe, make_probe, reservoir_sample

MAX_REFERENCES = 2000
CONFIGURED_BY_DATA = ("auto", "auto_unlabelled", "shift_aware")  # The ids that leave styles and reference open.
NEED_A_LAYER = {"style", "content", *STYLE_VIEWS.values()}
NEED_STAGES = {"train", "validation"}
NEED_IMAGES = {*NEED_A_LAYER, *NEED_STAGES, "noise", "moved"}


def calibrate(
    model: nn.Module,
    data: Iterable[Any],
    *,
    method: str | Calibrator | None = None,
    layer: str | None = None,
    train_data: Iterable[Any] | None = None,
    unlabelled: Iterable[Any] | None = None,
    flip: bool | None = None,
    random_state: int | None = 0,
) -> CalibratedModel:
    """Calibrate a trained torch classifier for domains that it has not seen.

    The default changes no prediction, unless the model expects other class counts than ``data`` has, as after
    ``pos_weight``. Its logits then get offsets that make the risks true, and the largest may be another class's.

    The model is left as it was. Inputs reach it as they are given, on the device of its weights. ``data`` is read
    once, and kept meanwhile in a temporary file that cannot outlive the process.

    Parameters
    ----------
    model : torch.nn.Module
        Takes images, token ids, rows of a table or anything else. Returns logits of shape (n_samples, n_classes), or
        one sigmoid logit a row: as a tensor, as an object or a dict with ``logits``, or in a tuple or dict. Of several
        tensors, the logits are the one that has a column for each class and predicts the labels. The number of classes
        may vary, as in multiple choice.
    data : iterable of batches
        Validation batches, whose sizes and lengths may vary. A few hundred rows that the model was not trained on are
        enough. A batch is ``(inputs, labels)``, ``(inputs, labels, domains)``, or a dict of the model's keyword
        arguments with ``"labels"`` and perhaps ``"domains"``. ``inputs`` may be a tuple or dict of several
        arguments. If ``domains`` has several columns, the first is read. The classes must come in their natural
        proportions, so a loader that rebalances them is refused.
    method : str or Calibrator, default=None
        An id from `ocdlib.methods.METHODS`, such as ``"ts"``, ``"cts"`` or ``"vector"``, or any `Calibrator`.
        By default ``"auto"``, or ``"auto_unlabelled"`` if ``unlabelled`` is given: see `AutoCalibrator`. It looks
        at views of each image if the model has a layer to restyle images at. CTS, PerturbTS and DAC need images.

        An object keeps the parameters that you gave it. The ids ``"auto"``, ``"auto_unlabelled"`` and
        ``"shift_aware"`` leave two of them to the data: they mean ``styles="domains"`` if ``data`` has domains, and
        ``reference="train"`` if there is ``train_data``. The result's ``calibrator`` shows what was taken.
    layer : str, default=None
        Where the shift-aware method and CTS swap styles. By default an early stage is found: ``"layer1"`` in a
        ResNet, or the block a quarter of the way through a Vision Transformer.
    train_data : iterable of batches, default=None
        Training batches, with or without labels, for DAC and for ``reference="train"``. Distances are measured to at
        most 2,000 images, drawn from these or else from ``data``.
    unlabelled : iterable of batches, default=None
        Batches from the new domain, without labels. With the default method, the result's ``calibrator.accuracy_``
        then estimates the accuracy there.
    flip : bool, default=None
        Whether the shift-aware method looks at each image mirrored, or else shifted. By default it is mirrored unless
        that makes the model wrong on the validation images, as it does on digits and writing.
    random_state : int or None, default=0
        Seeds the choice of references and partners, the noise, and the clusters of styles.

    Returns
    -------
    calibrated : CalibratedModel
        Its ``method`` and ``layer`` say what was taken.

    Examples
    --------
    >>> import torch
    >>> from torchvision.models import resnet18
    >>> _ = torch.manual_seed(0)
    >>> model, images = resnet18(num_classes=3).eval(), torch.randn(12, 3, 32, 32)
    >>> labels = model(images).argmax(dim=1)
    >>> labels[0] = (labels[0] + 1) % 3
    >>> calibrated = calibrate(model, [(images, labels)])
    >>> calibrated.method, calibrated.layer, calibrated(images[:2]).shape
    ('auto', 'layer1', torch.Size([2, 3]))
    """
    return Fitting(model, layer, train_data, flip, random_state).calibrate(data, method, unlabelled)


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
    data : iterable of batches
        Labelled batches, as in `ocdlib.calibrate`.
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
    with Validation(model, data) as validation:
        found = fitting.probe(validation, look_inside=_reads_layers(fields))
        return fitting.outputs(found, validation, fields), validation.labels


@dataclass(frozen=True)
class Fitting:
    """The arguments of `calibrate`, and the steps that it takes with them."""

    model: nn.Module
    layer: str | None
    train_data: Iterable[Any] | None
    flip: bool | None
    random_state: int | None

    def calibrate(
        self, data: Iterable[Any], method: str | Calibrator | None, unlabelled: Iterable[Any] | None
    ) -> CalibratedModel:
        if method is None:
            method = "auto" if unlabelled is None else "auto_unlabelled"
        _check_method(method, has_unlabelled=unlabelled is not None)
        if unlabelled is not None:
            refuse_weighted_sampler(unlabelled, "unlabelled")
        with Validation(self.model, data) as validation:
            calibrator = self._calibrator(method, validation)
            fields = calibrator.needs(fitting=True) | calibrator.needs(fitting=False)
            is_auto = isinstance(calibrator, AutoCalibrator)
            probe = self.probe(validation, look_inside=is_auto or _reads_layers(fields))
            if isinstance(calibrator, AutoCalibrator) and probe.layer:
                fields = calibrator.uses()
            probe = _pruned(probe, calibrator, fields, next(iter(validation)))
            outputs = self.outputs(probe, validation, fields)
        refuse_sigmoid_outputs(outputs.logits)
        calibrator.fit(outputs, validation.labels)
        if unlabelled is not None:
            target = probe.measure(self._calls(unlabelled, "unlabelled"), calibrator.needs(fitting=False))
            calibrator.settle(target)
        return CalibratedModel(probe, calibrator, name_of(method))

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
            raise ValueError("This method needs domains: let data yield (inputs, labels, domains).")
        rng = np.random.default_rng(self.random_state)
        if "train" in wanted:
            if self.train_data is None:
                raise ValueError("This method measures distances to training images: pass train_data=....")
            parts = (probe.vectors(probe.describe([call], ())) for call in self._calls(self.train_data, "train_data"))
            probe.banks["train"], _ = reservoir_sample(parts, MAX_REFERENCES, rng.spawn(1)[0])
        return probe.fit(validation, validation.labels, validation.domains, fields, rng, MAX_REFERENCES)

    def _calibrator(self, method: str | Calibrator, validation: Validation) -> Calibrator:
        """An unfitted copy. This alone treats an id otherwise than its object, whose parameters are the user's."""
        calibrator = clone(as_method(method).calibrator)
        if method in CONFIGURED_BY_DATA:
            styles = "clusters" if validation.domains is None else "domains"
            calibrator.set_params(styles=styles, reference="validation" if self.train_data is None else "train")
        return calibrator

    def _calls(self, data: Iterable[Any], name: str) -> Iterator[Call]:
        return (batch.call for batch in read_batches(self.model, data, name))


def _reads_layers(fields: Collection[str]) -> bool:
    return bool({*NEED_A_LAYER, *NEED_STAGES, "features"} & set(fields))


def _check_method(method: str | Calibrator, has_unlabelled: bool) -> None:
    found = as_method(method)
    refusal = f"calibrate cannot carry out {name_of(method)!r}"
    if found.refits:
        raise ValueError(f"{refusal}, which refits the model on its training rows. Choose another method.")
    if found.track not in (NOTHING, UNLABELLED):
        raise ValueError(f"{refusal}, which is fitted on labels of the target domain. Choose another method.")
    if not isinstance(found.calibrator, Calibrator):
        raise TypeError(f"{refusal}: make it a subclass of ocdlib.calibrators.Calibrator.")
    if "domains" in found.needs(fitting=False):
        raise ValueError(f"{refusal}, which needs the domain of each new input. Choose another method.")
    if has_unlabelled and found.track != UNLABELLED:
        raise ValueError(f"{name_of(method)!r} reads no unlabelled=... batches. Leave them out, or leave method out.")
    # A bare object states no track: AutoCalibrator() is "auto" without unlabelled rows, and "auto_unlabelled" with.
    may_skip_settle = method is found.calibrator and not getattr(method, "requires_settle", False)
    if found.track == UNLABELLED and not (has_unlabelled or may_skip_settle):
        raise ValueError(f"{name_of(method)!r} needs batches of the new domain as unlabelled=....")


def _pruned(probe: Probe, calibrator: Calibrator, fields: set[str], first: Call) -> Probe:
    """The probe without the layers that this calibrator does not read."""
    stages = probe.stages
    if isinstance(calibrator, ShiftAwareTemperatureScaling) and fields & NEED_STAGES and stages:
        n_classes = probe.model.logits(first.rows(slice(1))).shape[1]
        columns = distance_columns(len(stages) + 1, n_classes, calibrator.check_views)
        stages = [stage for column, stage in enumerate(stages) if column in columns]
    elif not fields & NEED_STAGES:
        stages = stages[-1:] if "features" in fields else []
    return replace(probe, layer=probe.layer if fields & NEED_A_LAYER else None, stages=stages)


def _obstacle(model: nn.Module, first: Call) -> str:
    if not first.has_images:
        return f"The model is given no images of shape (n, channels, height, width), but {first}."
    if is_script(model):
        return "The layers of a TorchScript model cannot be read, as those of the original model can."
    return "No layer gives a feature map that all of the image passes through, so layer=... would have to name one."
