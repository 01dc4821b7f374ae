"""Run any classifier without changing it, and look inside."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from math import isclose
from typing import Any

import torch
from torch import Tensor, nn

from ocdlib.checks import suggestion
from ocdlib.vision.styles import Edit, editing

MAX_STAGES = 5


@contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Inside the block the model is in evaluation mode, without gradients. Each module gets its own mode back."""
    modes = {module: module.training for module in model.modules()}
    try:
        for module in modes:
            module.training = False
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def eager(model: nn.Module) -> nn.Module:
    """The module inside one from ``torch.compile``, whose compiled code would skip our hooks."""
    return getattr(model, "_orig_mod", model)


def run(model: nn.Module, images: Tensor, edits: Mapping[str, Edit] | None = None) -> Tensor:
    """The frozen model's logits, with ``edits`` applied to the outputs of the layers that they name."""
    weight = next(model.parameters(), images)
    with frozen(model), editing(model, edits or {}):
        logits = model(images.to(weight.device, weight.dtype, copy=True))  # A model may change its input in place.
    logits = getattr(logits, "logits", logits)  # Hugging Face's models wrap them.
    if (
        isinstance(logits, Tensor) and logits.ndim == len(images) == 1
    ):  # A `squeeze()` in the model has taken the batch.
        logits = logits[None]
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(images):
        raise ValueError(f"The model must return logits of shape (images, classes), but returned {_describe(logits)}.")
    return logits


def find_stages(model: nn.Module, images: Tensor, layer: str | None) -> list[str]:
    """The layers at which distances are measured, after checking that styles can be swapped at ``layer``.

    They are the last five of the outermost layers that give a feature map: for a ResNet, the max-pool and its four
    stages. A model without feature maps has none.
    """
    if isinstance(model, torch.jit.ScriptModule):
        raise ValueError("The layers of a TorchScript model cannot be read. Pass the original model, or method='ts'.")
    calls: list[tuple[str, str, bool]] = []

    def note(name: str, output: Any) -> Any:
        calls.append((name, _describe(output), _is_feature_map(output, images)))
        return output

    modules = {name: module for name, module in model.named_modules() if name}
    run(model, images[:1], {name: partial(note, name) for name in modules})
    counts = Counter(name for name, _, _ in calls)
    maps = [name for name, _, is_map in calls if is_map and counts[name] == 1 and not _pools(modules[name])]
    if layer is not None and layer not in maps:
        raise ValueError(f"{_objection(layer, modules, calls)} The layers that work are: {', '.join(maps) or 'none'}.")
    depth = min((name.count(".") for name in maps), default=0)
    return [name for name in maps if name.count(".") == depth][-MAX_STAGES:]


def _is_feature_map(output: Any, images: Tensor) -> bool:
    """Whether it has four axes with the channels first. With them last, axes 1 and 2 have the images' proportions."""
    if not isinstance(output, Tensor) or output.ndim != 4:
        return False
    last, first = (
        isclose(a / b, images.shape[2] / images.shape[3], rel_tol=0.1) for a, b in pairwise(output.shape[1:])
    )
    return first or not last


def _pools(module: nn.Module) -> bool:
    return isinstance(module, nn.AdaptiveAvgPool2d | nn.AdaptiveMaxPool2d) and module.output_size in (1, (1, 1))


def _objection(layer: str, modules: Mapping[str, nn.Module], calls: list[tuple[str, str, bool]]) -> str:
    if not layer:
        return "This method swaps styles, so it needs layer=..., the name of an early layer."
    if layer not in modules:
        hint = suggestion(layer, modules)
        return f"The model has no layer {layer!r}.{hint}"
    outputs = [output for name, output, _ in calls if name == layer]
    if len(outputs) != 1:
        return f"The layer {layer!r} runs {len(outputs)} times in a forward pass, so it has no single output."
    return (
        f"The layer {layer!r} gives {outputs[0]}, which is not a feature map. A style is each channel's mean and "
        "spread over space, so it needs a shape of (images, channels, height, width), before pooling."
    )


def _describe(output: Any) -> str:
    return f"a tensor of shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
