"""A calibration in the forms that are stored: named tensors, settings, and a fingerprint of its model's weights.

Named tensors are what ``.to()``, ``state_dict`` and exporters can follow. The fingerprint tells whether a saved
calibration was made for a model, on whichever device and in whichever precision that is.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from math import isclose
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ocdlib.calibrators.base import Calibrator, stated_by
from ocdlib.calibrators.saving import KIND, SAVED_CLASSES, restored, saved_class
from ocdlib.calibrators.temperature import FixedTemperature
from ocdlib.core.files import FORMAT_VERSIONS, digest
from ocdlib.probing.frozen import FrozenModel, device_of, layer_name, names_in
from ocdlib.probing.probes import Probe

ROUNDING = 0.005  # A move to bfloat16 changes no weight by this share.


class Calibration(nn.Module):
    """The buffers: a calibrator's learned numbers, a probe's styles and references, and ``settings``.

    ``settings`` holds all the rest as the bytes of JSON, since a file of safetensors can hold only tensors.
    """

    copied_from: dict[str, Any] | None = None  # The learned values themselves. Pickles from before 0.3.0 lack it.

    def __init__(self, probe: Probe, calibrator: Calibrator, method: str) -> None:
        super().__init__()
        self.copied_from = _learned(calibrator) if calibrator.is_exportable else None
        numbers, described = _split(calibrator)
        self.learned_names = list(numbers)
        self.style_names = list(probe.styles)
        self.bank_names = {name: [f"{name}_{at}" for at in range(len(bank))] for name, bank in probe.banks.items()}
        tensors = {name: torch.tensor(value) for name, value in numbers.items()} | probe.styles
        for name, bank in probe.banks.items():
            tensors |= dict(zip(self.bank_names[name], bank, strict=True))
        settings = {
            "format_version": FORMAT_VERSIONS[KIND],
            "method": method,
            "calibrator": described,
            "probe": probe_settings(probe),
            "names": [self.learned_names, self.style_names, self.bank_names],
        }
        device = device_of(probe.model.module) or "cpu"
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.to(device, torch.float32, copy=True))
        text = json.dumps(settings).encode()
        self.register_buffer("settings", torch.tensor(list(text), dtype=torch.uint8, device=device))

    def is_behind(self, calibrator: Calibrator) -> bool:
        """Whether the calibrator has replaced any learned value since these were copied, as ``settle`` does."""
        if self.copied_from is None:
            return False
        now = _learned(calibrator)
        return now.keys() != self.copied_from.keys() or any(now[name] is not self.copied_from[name] for name in now)

    def learned(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self.learned_names}

    def styles(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self.style_names}

    def banks(self) -> dict[str, list[Tensor]]:
        return {name: [getattr(self, stage) for stage in stages] for name, stages in self.bank_names.items()}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow the model anywhere, but not below 32 bits, in which near neighbours would all be one."""

        def keep_precision(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return tensor.to(changed.device) if changed.element_size() < 4 else changed

        return super()._apply(keep_precision, recurse)


def from_buffers(buffers: Mapping[str, Tensor], module: nn.Module) -> tuple[Probe, Calibrator, str]:
    """What a `Calibration` was made from, given its ``state_dict`` and the model."""
    settings = json.loads(bytes(buffers["settings"].byte().tolist()))
    kind, parameters, others = settings["calibrator"]
    if kind not in SAVED_CLASSES:
        raise ValueError(f"A state_dict does not hold the fit of a {kind}. Use ocdlib.save, or calibrate again.")
    learned_names, style_names, bank_names = settings["names"]
    learned = {name: np.array(value) if isinstance(value, list) else value for name, value in others.items()}
    learned |= {name: buffers[name].cpu().double().numpy()[()] for name in learned_names}
    styles = {name: buffers[name] for name in style_names}
    banks = {name: [buffers[stage] for stage in stages] for name, stages in bank_names.items()}
    calibrator = restored(kind, {"parameters": parameters, "learned": learned}, settings.get("format_version", 1))
    return restored_probe(module, styles=styles, banks=banks, **settings["probe"]), calibrator, settings["method"]


def probe_settings(probe: Probe) -> dict[str, Any]:
    """All of a probe but its module and its tensors."""
    model = {field.name: getattr(probe.model, field.name) for field in fields(probe.model) if field.name != "module"}
    return {"layer": probe.layer, "flip": probe.flip, "stages": probe.stages, "forks": probe.forks, **model}


def restored_probe(
    module: nn.Module,
    layer: str | None,
    flip: bool | None,
    stages: list[str],
    styles: Mapping[str, Any],
    banks: Mapping[str, list[Any]],
    forks: bool,
    channels_last: list[str],
    learning: Sequence[str] = (),
    head: str | None = None,
    **reading: Any,
) -> Probe:
    """The probe of these settings on ``module``. ``reading`` holds the other fields of its `FrozenModel`."""
    names = {name: layer_name(module, name) for name in [*stages, *channels_last, *learning, layer, head] if name}
    if missing := sorted(set(names.values()) - set(names_in(module))):
        raise ValueError(f"This calibration reads the layers {missing}. Pass the model wrapped as it was in fitting.")
    channels_last, learning = [names[name] for name in channels_last], [names[name] for name in learning]
    return Probe(
        FrozenModel(module, channels_last=channels_last, learning=learning, head=head and names[head], **reading),
        names[layer] if layer else None,
        flip,
        [names[name] for name in stages],
        forks,
        {name: torch.as_tensor(each) for name, each in styles.items()},
        {name: [torch.as_tensor(stage) for stage in bank] for name, bank in banks.items()},
    )


def _learned(calibrator: Calibrator) -> dict[str, Any]:
    return {name: value for name, value in vars(calibrator).items() if name.endswith("_")}


def _split(calibrator: Calibrator) -> tuple[dict[str, Any], list[Any]]:
    """A calibrator's learned numbers, and for JSON its class, its parameters and its other learned values."""
    kind = type(calibrator)
    unreadable = [f"{kind.__module__}.{kind.__name__}", {}, {}]
    if not calibrator.is_exportable:
        return {}, unreadable
    learned = {name: np.asarray(value) for name, value in _learned(calibrator).items()}
    predicts_as = stated_by(kind, "is_exportable")
    if predicts_as is Calibrator and saved_class(kind.__name__) is not kind:  # A user's class, with one temperature.
        learned = {name: learned[name] for name in ("classes_", "floors_zeros_", "floor_") if name in learned}
        learned["temperature_"] = np.asarray(calibrator.temperature_, float)
        calibrator = FixedTemperature(float(calibrator.temperature_))
    numbers = {name: value for name, value in learned.items() if value.dtype.kind == "f"}
    ours = next((each for each in type(calibrator).__mro__ if saved_class(each.__name__) is each), None)
    if ours is None or not issubclass(ours, predicts_as):  # Its steps are the user's, which no file may name.
        return numbers, unreadable
    parameters = {name: np.asarray(getattr(calibrator, name)).tolist() for name in ours().get_params()}
    others = {name: value.tolist() for name, value in learned.items() if name not in numbers}
    return numbers, [ours.__name__, parameters, others]


def fingerprint(model: nn.Module) -> list[tuple[int, float]]:
    """For each tensor of weights or statistics, the number of its negative values and its norm."""
    state: Any = model.state_dict()
    if isinstance(model, torch.jit.ScriptModule) and not state:  # Freezing turns the weights into constants.
        state = model.code_with_constants[1].const_mapping
    return [(int(each.signbit().sum()), float(each.nan_to_num(0, 0, 0).norm())) for each in _values(state)]


def has_fingerprint(model: nn.Module, saved: Any) -> bool:
    """Whether the model has a ``saved`` fingerprint. In format 1 that is a hash of the parameters' signs."""
    found = fingerprint(model)
    if isinstance(saved, str):
        return digest([int(weight.signbit().sum()) for weight in model.parameters()])[:16] == saved
    return len(found) == len(saved) and all(
        n_negative == n_saved and isclose(norm, saved_norm, rel_tol=ROUNDING, abs_tol=1e-4)
        for (n_negative, norm), (n_saved, saved_norm) in zip(found, saved, strict=True)
    )


def _values(state: Any) -> Iterator[Tensor]:
    """The tensors in a state as floats, also those that quantisation has packed away. Counters are left out."""
    for leaf in tree_leaves(state):
        if isinstance(leaf, torch.ScriptObject):
            yield from _values(leaf.__getstate__())
        elif isinstance(leaf, Tensor) and leaf.is_meta:
            raise ValueError(
                "The model's weights are offloaded, so a file cannot be matched to them. Load the model whole, or "
                "keep the calibrator alone: ocdlib.save(calibrated.calibrator, path)."
            )
        elif isinstance(leaf, Tensor) and (leaf.ndim or leaf.is_floating_point()):
            yield leaf.dequantize() if leaf.is_quantized else leaf.to_dense().float()
