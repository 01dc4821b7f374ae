"""Find out how a user's model works by running it, since names say nothing.

`freeze` finds its logits, and the buffers that it writes to as it runs. `find_head` finds its features. `Trace` finds
the stages of an image model: up to five layers, spread over its depth, whose styles can be read and swapped.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor, nn

from ocdlib.core.checks import FEWEST_TELLING_ROWS, suggestion
from ocdlib.probing.batches import Validation
from ocdlib.probing.frozen import (
    CONVOLUTIONS,
    Call,
    FrozenModel,
    candidates,
    feature_tensor,
    on_copies,
    summary,
    unwrapped,
    with_feature_tensor,
)

MAX_BATCHES = 32  # Read to tell several outputs apart.
SIGNIFICANCE = 0.01
AS_GOOD = 0.9  # An auxiliary head may be a little more accurate than the main one, which comes first.

MAX_FEATURES = 8192  # A wider input is a flattened image, of which thousands of rows would not fit in memory.

MAX_STAGES = 5
POOLS = nn.AdaptiveAvgPool1d | nn.AdaptiveAvgPool2d | nn.AdaptiveMaxPool2d
READ_CHANNELS_FIRST = nn.Conv1d | nn.Conv2d | nn.BatchNorm1d | nn.BatchNorm2d | nn.GroupNorm | nn.MaxPool2d | POOLS


def freeze(module: nn.Module, validation: Validation) -> FrozenModel:
    """The module, ready to give logits and to be left as it was."""
    model = FrozenModel(unwrapped(module))
    _refuse_empty_weights(model.module)
    output, model.learning = _first_run(model, next(iter(validation)))
    parts = candidates(output)
    n_rows = len(validation.batch_labels[0])
    matrices = [key for key, part in parts.items() if _is_matrix(part) and part.ndim]
    if isinstance(output, Tensor) or "logits" in parts:
        possible = [None if isinstance(output, Tensor) else "logits"]
    elif len(matrices) == 1 and not _has_unit_length(parts[matrices[0]]):
        possible = matrices
    else:
        possible = _logit_candidates(model, validation, matrices)
    if not possible or (logits := _by_row(parts[possible[0]], n_rows)) is None:
        raise ValueError(
            f"The model must return logits of shape (n, classes), or one sigmoid logit a row. For {n_rows} rows it "
            f"returned {', '.join(map(summary, parts.values())) or 'nothing'}. Wrap it in a module whose forward "
            "returns the logits alone."
        )
    model.output = possible[0]
    model.single = logits.shape[1] == 1
    return model


def find_head(model: FrozenModel, call: Call) -> str | None:
    """The layer whose input serves as features: the last that gives the logits, or else the last linear one.

    It must run once, and on every row. One that scores each token counts only if the logits are one token's scores.
    """
    layers = {
        layer: name
        for name, layer in model.module.named_modules()
        if not is_script(layer) and (hasattr(layer, "in_features") or isinstance(layer, CONVOLUTIONS))
    }
    runs: list[tuple[nn.Module, Any, Any]] = []

    def record(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor) and not output.is_nested:
            is_wanted = output.ndim == 2 or (output.ndim == 3 and output.shape[2] == n_columns)
            is_wanted &= inputs[0].is_floating_point()
            runs.append((layer, inputs[0].shape, output.clone() if is_wanted else None))

    scores = model.scores(call)
    scores = scores.reshape(len(model.columns(scores)), -1)
    n_rows, n_columns = scores.shape
    model.scores(call, hooks=dict.fromkeys(layers, record))
    counts = Counter(layer for layer, _, _ in runs)
    ranked = []
    for order, (layer, shape, output) in enumerate(runs):
        is_convolution = isinstance(layer, CONVOLUTIONS)
        if counts[layer] > 1 or shape[0] != n_rows or shape[1 if is_convolution else -1] > MAX_FEATURES:
            continue
        has_width = getattr(layer, "out_channels" if is_convolution else "out_features", None) == n_columns
        gives_logits = has_width and not is_convolution and output is not None and _holds(output, scores)
        if gives_logits or (has_width if is_convolution else output is not None and len(shape) == 2):
            ranked.append((gives_logits, has_width, order, layers[layer]))
    return max(ranked)[-1] if ranked else None


def _holds(output: Tensor, scores: Tensor) -> bool:
    """Whether each row's scores are its output, or that of one of its tokens."""
    by_token = output.reshape(len(scores), -1, scores.shape[1]).to(scores)
    return bool(torch.isclose(by_token, scores[:, None]).all(dim=2).any(dim=1).all())


def refuse_sigmoid_outputs(logits: np.ndarray) -> None:
    """Logits do not fill the range from 0 to 1 and never leave it, as a sigmoid on each class does."""
    if len(logits) >= FEWEST_TELLING_ROWS and 0 <= logits.min() < 0.1 and 0.9 < logits.max() <= 1:
        raise ValueError(
            "The model's outputs all lie between 0 and 1, so they look like probabilities. Pass the model without its "
            "last softmax or sigmoid."
        )


def _first_run(model: FrozenModel, call: Call) -> tuple[Any, list[str]]:
    """What the model returns, and the buffers that it writes to even in evaluation mode, as observers do."""
    state = model.module.state_dict()
    before = {name: buffer for name, buffer in model.module.named_buffers() if name in state and not buffer.is_meta}
    with torch.inference_mode(False), on_copies(model.module, list(before)):
        copies = {name: (buffer, buffer._version) for name, buffer in model.module.named_buffers() if name in before}
        try:
            output = model.run(call, {})
        except Exception as error:
            raise ValueError(
                f"The model failed on its first batch, when called as model{call}: {type(error).__name__}: {error}\n"
                "Let data yield (inputs, labels), where inputs is what the model takes: a tensor of the right type, a "
                "tuple of its arguments, or a dict of its keyword arguments."
            ) from error
        after = dict(model.module.named_buffers())

    def learns(name: str) -> bool:
        """A running maximum may be written to without changing. torch's fused observers do not count their writes."""
        copy, version = copies[name]
        is_written = after.get(name) is not copy or copy._version != version or not torch.equal(copy, before[name])
        return is_written or name.endswith("observer_enabled")

    layers = tuple(name[: name.rfind(".") + 1] for name in before if learns(name))
    return output, [name for name in before if name.startswith(layers)]


def _logit_candidates(model: FrozenModel, validation: Validation, keys: list[Any]) -> list[Any]:
    """Those of several outputs that may be the logits, the likeliest first.

    Probabilities and embeddings of length 1 are out. Of the others, the logits predict the labels. In a model that
    has no skill, they must be the only output with as many columns as there are classes.
    """
    seen: dict[Any, list[Any]] = {key: [] for key in keys}
    for call, truth in islice(zip(validation, validation.batch_labels, strict=True), MAX_BATCHES):
        parts = candidates(model.run(call, {}))
        for key in keys:
            seen[key].append(_by_row(parts.get(key), len(truth)))
    labels = np.concatenate(validation.batch_labels[:MAX_BATCHES])
    n_classes = max(2, np.nan_to_num(validation.labels).max() + 1)
    n_right = {}
    right_width = []
    for key, batches in seen.items():
        if any(batch is None for batch in batches) or all(map(_is_normalised, batches)):
            continue
        if max(2, *(batch.shape[1] for batch in batches)) == n_classes:
            right_width.append(key)
        predicted = torch.cat([each[:, 0] > 0 if each.shape[1] == 1 else each.argmax(dim=1) for each in batches])
        if _beats_chance(predictions := predicted.cpu().numpy(), labels):
            n_right[key] = np.sum(predictions == labels)
    if not n_right:
        return right_width if len(right_width) == 1 else []
    best = [key for key in n_right if n_right[key] >= AS_GOOD * max(n_right.values())]
    return [key for key in best if key in right_width or not right_width]


def _beats_chance(predictions: np.ndarray, labels: np.ndarray) -> bool:
    chance = sum(np.mean(predictions == label) * np.mean(labels == label) for label in np.unique(labels))
    return binom.sf(np.sum(predictions == labels) - 1, len(labels), chance) < SIGNIFICANCE


def _is_matrix(part: Any) -> bool:
    return isinstance(part, Tensor) and part.is_floating_point() and part.ndim <= 2


def _by_row(part: Any, n_rows: int) -> Tensor | None:
    """An output as (rows, columns), or None if it cannot be logits. A ``squeeze()`` may have taken a lone row."""
    has_rows = _is_matrix(part) and (part.shape[:1] == (n_rows,) or (n_rows == 1 and part.ndim < 2))
    return part.reshape(n_rows, -1) if has_rows else None


def _is_normalised(rows: Tensor) -> bool:
    """Whether these are probabilities, or embeddings of length 1."""
    return bool(rows.min() >= 0 and rows.max() <= 1) or _has_unit_length(rows)


def _has_unit_length(rows: Tensor) -> bool:
    return bool(((rows.float().norm(dim=-1) - 1).abs() < 0.01).all())


def _refuse_empty_weights(module: nn.Module) -> None:
    """An offloaded model has such weights too, but also the hooks that fetch them."""
    has_hooks = any(hasattr(layer, "_hf_hook") or layer._forward_pre_hooks for layer in module.modules())
    if any(weight.is_meta for weight in module.parameters()) and not has_hooks:
        raise ValueError("The model has weights on the device 'meta', which holds no values. Load its weights first.")


@dataclass(frozen=True)
class LayerCall:
    """One call of one layer: its first input, its first output, and a copy of that output."""

    name: str
    layer: nn.Module
    input: Any
    output: Any
    copy: Any


class Trace:
    """What the layers of a model gave for the first image of a batch.

    Attributes
    ----------
    maps
        By name, in the order in which they end, the layers that run once and give a feature map or tokens.
    """

    def __init__(self, model: FrozenModel, call: Call) -> None:
        self.model = model
        self.call = call.rows(slice(1))
        self.layers = {name: layer for name, layer in model.module.named_modules() if name}
        self.steps: list[LayerCall] = []
        hooks = {layer: partial(self._record, name) for name, layer in self.layers.items() if not is_script(layer)}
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

        layers = trunk("")
        tried = set()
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
        tensor = self.maps[name].output
        evidence = [
            (handled is not tensor, not _is_within(step.name, name), is_last)
            for step in self.steps
            if (is_last := _reads_channels_last(step.layer)) is not None
            for handled in (step.input, step.output)
            if getattr(handled, "shape", None) == tensor.shape
        ]
        return min(evidence, key=lambda sign: sign[:2])[2] if evidence else tensor.ndim == 3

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
            output = next(step.output for step in self.steps if step.name == name)
            problem = (
                f"The layer {name!r} gives {summary(output)}, which is not a feature map. A style is each channel's "
                "mean and spread over space or over tokens, so it needs a layer before pooling, and outside attention."
            )
        stages = ", ".join(self.stages()) or "none"
        raise ValueError(f"{problem} Leave layer out to have one found. The model's stages are: {stages}.")

    def _record(self, name: str, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        features = feature_tensor(output)
        copy = features.clone() if isinstance(features, Tensor) else None  # A later layer may work in place.
        self.steps.append(LayerCall(name, layer, feature_tensor(inputs), features, copy))

    def _is_map(self, step: LayerCall) -> bool:
        features = step.output
        if self.counts[step.name] > 1 or getattr(features, "ndim", 0) not in (3, 4) or len(features) != 1:
            return False
        if isinstance(step.layer, POOLS) and step.layer.output_size in (1, (1, 1)):
            return False
        parent = step.name.rpartition(".")[0]  # Attention splits its tokens by head, into four axes that are no map.
        is_by_head = any(each.name == parent and getattr(each.input, "ndim", 0) == 3 for each in self.steps)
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
        features = self.maps[name].output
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
