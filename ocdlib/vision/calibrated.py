"""Calibrate a user's own image classifier in one call."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor, nn

from ocdlib.calibrators import CALIBRATORS, ATCTemperatureScaling, FixedTemperature, ShiftAwareTemperatureScaling
from ocdlib.calibrators.base import Calibrator
from ocdlib.checks import as_array, as_domains, check_choice
from ocdlib.files import digest
from ocdlib.outputs import FIELDS, Outputs
from ocdlib.vision.batches import Spool
from ocdlib.vision.frozen import eager, find_stages
from ocdlib.vision.probes import NEED_A_LAYER, NEED_STAGES, Probe


class CalibratedModel(nn.Module):
    """What `calibrate` returns: a module that maps images to calibrated logits, for inference only.

    It runs ``model`` in evaluation mode and without gradients, whatever mode either is in. Save it with `ocdlib.save`,
    and load it with ``ocdlib.load(path, model)``.

    Attributes
    ----------
    model : torch.nn.Module
        Your model itself, not a copy.
    calibrator
        The fitted calibrator.
    """

    def __init__(self, probe: Probe, calibrator: Calibrator) -> None:
        super().__init__()
        self.model, self.calibrator, self._probe = probe.model, calibrator, probe

    def forward(self, images: Tensor) -> Tensor:
        outputs = self._probe.measure([images], self.calibrator.needs(fitting=False))
        scaled = outputs.logits / self.calibrator.predict_temperature(outputs)[:, None]
        return torch.tensor(scaled, dtype=torch.float32, device=images.device)

    def _state(self) -> dict[str, Any]:
        probe = {name: value for name, value in vars(self._probe).items() if name != "model"}
        return {"calibrator": self.calibrator, "probe": probe, "weights": _fingerprint(self.model)}

    @classmethod
    def _restore(cls, state: dict[str, Any], model: Any) -> Self:
        if not isinstance(model, nn.Module):
            raise ValueError("This file calibrates a torch model. Pass it: ocdlib.load(path, model=model).")
        if _fingerprint(model) != state["weights"]:
            raise ValueError("This file calibrates a model with other weights. Load its weights into the model first.")
        return cls(Probe(eager(model), **state["probe"]), state["calibrator"])


def calibrate(
    model: nn.Module,
    data: Iterable[Any],
    *,
    layer: str | None = None,
    method: str | Calibrator = "shift_aware",
    train_data: Iterable[Any] | None = None,
    unlabelled: Iterable[Any] | None = None,
    flip: bool = True,
    random_state: int | None = 0,
) -> CalibratedModel:
    """Calibrate a trained image classifier for domains that it has not seen. Its predictions do not change.

    The model is left as it was. ``data`` is read once, and kept in a temporary file meanwhile.

    Parameters
    ----------
    model
        Maps images (n, channels, height, width) to logits (n, K).
    data
        Validation batches, ``(images, labels)`` or ``(images, labels, domains)``, prepared as the model expects.
        A few hundred images that the model was not trained on are enough.
    layer
        Where styles are swapped: an early layer that gives a feature map, such as ``"layer1"`` of a ResNet.
        The shift-aware method and CTS need it.
    method
        A calibrator, or one of ``"shift_aware"``, ``"none"``, ``"ts"``, ``"cts"``, ``"perturb_ts"``, ``"mdts"``,
        ``"ccdg_nn"``, ``"ccdg_reg"``, ``"ccdg_ens"``, ``"dac"`` and ``"atc"``.
    train_data
        Batches of training images, with or without labels. DAC needs them, and the shift-aware method uses them if
        they are given.
    unlabelled
        Batches of target images, for ATC alone.
    flip
        Whether a mirrored image keeps its class. Pass ``False`` for digits, text, and wherever left and right matter.
    random_state
        Seeds the choice of partners, the noise, and the clusters of styles.

    Examples
    --------
    >>> from torchvision.models import resnet18
    >>> _ = torch.manual_seed(0)
    >>> model, images = resnet18(num_classes=3).eval(), torch.randn(12, 3, 32, 32)
    >>> labels = model(images).argmax(dim=1)
    >>> labels[0] = (labels[0] + 1) % 3
    >>> calibrated = calibrate(model, [(images, labels)], layer="layer1")
    >>> calibrated(images[:2]).shape
    torch.Size([2, 3])
    """
    with _Validation(data) as validation:
        calibrator = _choose(method, train_data is not None, validation.domains is not None)
        if isinstance(calibrator, ATCTemperatureScaling) != (unlabelled is not None):
            raise ValueError("ATC needs target images as unlabelled=..., and no other method reads them.")
        fields = calibrator.needs(fitting=True) | calibrator.needs(fitting=False)
        fitted, outputs = validation.probe(model, layer, fields, train_data, flip, random_state)
    calibrator.fit(outputs, validation.labels)
    if unlabelled is not None:  # The target images settle T once, so that a later image does not depend on its batch.
        temperature = calibrator.predict_temperature(fitted.describe(_images(unlabelled)).logits)[0]
        calibrator = FixedTemperature(temperature).fit(outputs, validation.labels)
    return CalibratedModel(fitted, calibrator)


def probe(
    model: nn.Module,
    data: Iterable[Any],
    *,
    layer: str | None = None,
    fields: Collection[str] = ("features", "style", "content"),
    train_data: Iterable[Any] | None = None,
    flip: bool = True,
    random_state: int | None = 0,
) -> tuple[Outputs, np.ndarray]:
    """A model's `ocdlib.Outputs` on validation data, and the labels in the same order, to fit calibrators yourself.

    ``fields`` names the features, views and distances to measure. The other arguments are those of `calibrate`.
    """
    with _Validation(data) as validation:
        return validation.probe(model, layer, fields, train_data, flip, random_state)[1], validation.labels


class _Validation(Spool):
    """A user's validation batches: the images on disk, the labels and domains in memory."""

    def __init__(self, data: Iterable[Any]) -> None:
        columns: list[list[np.ndarray]] = []

        def images() -> Iterator[Tensor]:
            for number, batch in enumerate(data):
                if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                    raise ValueError(f"Batch {number} must be (images, labels) or (images, labels, domains).")
                yield (pixels := _checked_images(batch[0], number))
                columns.append([as_array(column) for column in batch[1:]])
                if len(columns[-1]) != len(columns[0]) or any(
                    column.shape[:1] != pixels.shape[:1] for column in columns[-1]
                ):
                    raise ValueError(
                        f"Batch {number} needs a label for each image, and domains if other batches have them."
                    )

        super().__init__(images())
        if not columns:
            raise ValueError("data has no batches. A generator is empty once it has been read.")
        self.labels, *domains = map(np.concatenate, zip(*columns, strict=True))
        if self.labels.dtype.kind not in "biuf":
            raise ValueError(f"Labels must be column numbers of the logits, not names such as {str(self.labels[0])!r}.")
        self.domains = as_domains(domains[0], len(self.labels)) if domains else None

    def probe(
        self,
        model: nn.Module,
        layer: str | None,
        fields: Collection[str],
        train_data: Iterable[Any] | None,
        flip: bool,
        random_state: int | None,
    ) -> tuple[Probe, Outputs]:
        for name in fields:
            check_choice(name, "A field", FIELDS)
        if {"domains", "domain_styles"} & set(fields) and self.domains is None:
            raise ValueError("This method needs domains: let data yield (images, labels, domains).")
        model, stages = eager(model), []
        if layer is None and NEED_A_LAYER & set(fields):
            layer = ""  # No layer has this name, so the next step lists those that would do.
        if layer is not None or NEED_STAGES & set(fields):
            stages = find_stages(model, next(iter(self)), layer)
        fitted = Probe(model, layer, flip, stages)
        if "train" in fields:
            if train_data is None:
                raise ValueError("This method measures distances to training images: pass train_data=....")
            fitted.remember("train", fitted.describe(_images(train_data)))
        return fitted, fitted.fit(self, self.labels, self.domains, fields, np.random.default_rng(random_state))


def _choose(method: str | Calibrator, has_training: bool, has_domains: bool) -> Calibrator:
    if isinstance(method, Calibrator):
        return clone(method)
    check_choice(method, "method", CALIBRATORS)
    if method == "shift_aware":
        return ShiftAwareTemperatureScaling(
            "domains" if has_domains else "clusters", "train" if has_training else "validation"
        )
    return clone(CALIBRATORS[method])


def _images(data: Iterable[Any]) -> Iterator[Tensor]:
    for number, batch in enumerate(data):
        yield _checked_images(batch[0] if isinstance(batch, tuple | list) else batch, number)


def _checked_images(images: Any, number: int) -> Tensor:
    if not isinstance(images, Tensor) or images.ndim != 4:
        found = f"of shape {tuple(images.shape)}" if isinstance(images, Tensor) else f"a {type(images).__name__}"
        raise ValueError(
            f"Batch {number}'s images are {found}, but must be a tensor (images, channels, height, width). "
            "Wrap a Dataset in a DataLoader."
        )
    return images


def _fingerprint(model: nn.Module) -> str:
    """Of the signs of the weights, which survive a move to another device or to bfloat16."""
    return digest([int(weight.signbit().sum()) for weight in model.parameters()])[:16]
