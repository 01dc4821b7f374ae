"""Find the stages of an image model: up to five layers, spread over its depth, whose styles can be read and swapped.

Names say nothing here. One image is run through the model, and the layers are judged by what they do to it.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ocdlib.core.checks import suggestion
from ocdlib.probing.calls import Call, summary
from ocdlib.probing.frozen import FrozenModel, feature_tensor, with_feature_tensor

MAX_STAGES = 5
POOLS = nn.AdaptiveAvgPool1d | nn.AdaptiveAvgPool2d | nn.AdaptiveMaxPool2d
READ_CHANNELS_FIRST = nn.Conv1d | nn.Conv2d | nn.BatchNorm1d | nn.BatchNorm2d | nn.GroupNorm | nn.MaxPool2d | POOLS


@dataclass(frozen=True)
class Step:
    """One call of one layer: the first thing that it took, the first that it gave, and a copy of that."""

    name: str
    layer: nn.Module
    took: Any
    gave: Any
    copy: Any


class Trace:
    """What the layers of a model gave for the first image of a batch.

    Attributes
    ----------
    maps
        By name, in the order in which they end, the layers that run once and give a feature map or tokens.
    """

    def __init__(self, model: FrozenModel, call: Call) -> None:
        self.model, self.call = model, call.rows(slice(1))
        self.layers = {name: layer for name, layer in model.module.named_modules() if name}
        self.steps: list[Step] = []
        hooks = {layer: partial(self._note, name) for name, layer in self.layers.items() if not is_script(layer)}
        self.logits = model.logits(self.call, hooks=hooks).float()
        self.counts = Counter(step.name for step in self.steps)
        self.maps = {step.name: step for step in self.steps if self._is_map(step)}

    def stages(self) -> list[str]:
        """For a ResNet, its stem and its four stages. For a ViT of 12 blocks, its embedding and every third block."""
        images = self.call.images
        other = self.call.with_images(torch.zeros_like(images) if images.any() else torch.ones_like(images))
        reach = (self.model.logits(other).float() - self.logits).nan_to_num(0, 0, 0).abs().max()

        def is_on_trunk(name: str) -> bool:
            """Whether the logits depend on the image through this layer alone, as they do not in a residual branch."""
            step = self.maps[name]
            hook = {step.layer: lambda _, __, output: with_feature_tensor(output, step.copy.clone())}
            gap = self.model.logits(other, hooks=hook).float() - self.logits
            return bool(gap.nan_to_num(0).abs().max() <= 1e-3 * reach)

        def trunk(parent: str) -> list[str]:
            found = []
            for name in self._outermost(parent):
                if is_on_trunk(name):
                    found.append(name)
                elif 2 * self._n_matrices(name) > self._n_matrices(parent):
                    found += trunk(name)
            return found

        layers, tried = trunk(""), set()
        while len(self._units(layers)) < MAX_STAGES and (closed := [name for name in layers if name not in tried]):
            tried.add(largest := max(closed, key=self._n_matrices))
            inner = trunk(largest) if self._n_matrices(largest) > 1 else []
            if 2 * sum(map(self._n_matrices, inner)) > self._n_matrices(largest):  # A residual block stays whole.
                at = layers.index(largest)
                layers[at : at + 1] = inner
        units = self._units(layers)
        return [units[round(at)] for at in np.linspace(0, len(units) - 1, min(len(units), MAX_STAGES))]

    def style_layer(self, stages: list[str]) -> str | None:
        """An early stage: the one after the stem, if the model is deep enough to have a stem."""
        early = stages[len(stages) // MAX_STAGES :] + stages
        return next((name for name in early if self._n_positions(name) > 1), None)

    def has_channels_last(self, name: str) -> bool:
        """Shapes cannot tell when channels, height and width are equal, so ask the layers that handle the tensor."""
        tensor = self.maps[name].gave
        evidence = [
            (handled is not tensor, not _is_within(step.name, name), is_last)
            for step in self.steps
            if (is_last := _reads_channels_last(step.layer)) is not None
            for handled in (step.took, step.gave)
            if getattr(handled, "shape", None) == tensor.shape
        ]
        return min(evidence, key=lambda witness: witness[:2])[2] if evidence else tensor.ndim == 3

    def check(self, name: str) -> None:
        """Raise unless styles can be swapped at this layer."""
        if name in self.maps:
            return
        if name not in self.layers:
            problem = f"The model has no layer {name!r}.{suggestion(name, self.layers)}"
        elif self.counts[name] != 1:
            problem = (
                f"The layer {name!r} runs {self.counts[name]} times in a forward pass, so it has no single output."
            )
        else:
            gave = next(step.gave for step in self.steps if step.name == name)
            problem = (
                f"The layer {name!r} gives {summary(gave)}, which is not a feature map. A style is each channel's mean "
                "and spread over space or over tokens, so it needs a layer before pooling, and outside attention."
            )
        stages = ", ".join(self.stages()) or "none"
        raise ValueError(f"{problem} Leave layer out to have one found. The model's stages are: {stages}.")

    def _note(self, name: str, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        gave = feature_tensor(output)
        copy = gave.clone() if isinstance(gave, Tensor) else None  # A later layer may work in place.
        self.steps.append(Step(name, layer, feature_tensor(inputs), gave, copy))

    def _is_map(self, step: Step) -> bool:
        features = step.gave
        if self.counts[step.name] > 1 or getattr(features, "ndim", 0) not in (3, 4) or len(features) != 1:
            return False
        if isinstance(step.layer, POOLS) and step.layer.output_size in (1, (1, 1)):
            return False
        parent = step.name.rpartition(".")[0]  # Attention splits its tokens by head, into four axes that are no map.
        is_by_head = any(each.name == parent and getattr(each.took, "ndim", 0) == 3 for each in self.steps)
        return features.is_floating_point() and not (features.ndim == 4 and is_by_head)

    def _outermost(self, parent: str) -> list[str]:
        inside = [name for name in self.maps if name != parent and _is_within(name, parent)]
        return [name for name in inside if not any(name != outer and _is_within(name, outer) for outer in inside)]

    def _units(self, layers: list[str]) -> list[str]:
        """Each layer with weight matrices, or the last of the norms, activations and pools that follow it."""
        ends: list[str] = []
        for name in layers:
            if self._n_matrices(name):
                ends.append(name)
            elif ends:
                ends[-1] = name
        return ends

    def _n_matrices(self, name: str) -> int:
        return sum(weight.ndim > 1 for weight in self.model.module.get_submodule(name).parameters())

    def _n_positions(self, name: str) -> int:
        features = self.maps[name].gave
        return features.numel() // features.shape[-1 if self.has_channels_last(name) else 1]


def is_script(module: nn.Module) -> bool:
    """TorchScript takes no hooks."""
    return isinstance(module, torch.jit.ScriptModule)


def _is_within(name: str, parent: str) -> bool:
    return not parent or f"{name}.".startswith(f"{parent}.")


def _reads_channels_last(layer: nn.Module) -> bool | None:
    """None if it could be either. A subclass of LayerNorm with a forward of its own is often for channels first."""
    if isinstance(layer, READ_CHANNELS_FIRST):
        return False
    if isinstance(layer, nn.LayerNorm) and type(layer).forward is nn.LayerNorm.forward:
        return len(layer.normalized_shape) == 1
    return True if isinstance(layer, nn.Linear) else None
