"""Run any classifier without changing it, and read or alter what its layers give."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ocdlib.probing.calls import Call, as_call, summary

Edit = Callable[[Tensor], Tensor | None]  # From a feature map to its replacement, or to None if it only looks.
Hook = Callable[[nn.Module, tuple[Any, ...], Any], Any]  # A forward hook of torch.
WRAPPERS = ("_orig_mod", "module")  # What `torch.compile` and `DataParallel` put into the names of layers.
HOOK_ID = -1  # torch numbers hooks from 0.
_HOOKING = threading.RLock()


@dataclass
class FrozenModel:
    """A user's module, and how to get logits from it. It runs in evaluation mode, without gradients.

    Attributes
    ----------
    output
        The place or key of the logits, if the module returns several tensors.
    single
        Whether it gives one sigmoid logit z a row, which is read as the columns [0, z].
    casts
        Whether floating-point inputs get the type of the weights, as the oldest saved calibrations expect.
    channels_last
        The layers whose output has its channels on the last axis.
    """

    module: nn.Module
    output: int | str | None = None
    single: bool = False
    casts: bool = False
    channels_last: list[str] = field(default_factory=list)

    def logits(
        self,
        batch: Call | Tensor,
        edits: Mapping[str, Edit] | None = None,
        hooks: Mapping[nn.Module, Hook] | None = None,
    ) -> Tensor:
        """(n, K) logits. Each edit gets its layer's output as (n, channels, height, width), whatever its layout."""
        return self.columns(self.scores(batch, edits, hooks))

    def scores(
        self,
        batch: Call | Tensor,
        edits: Mapping[str, Edit] | None = None,
        hooks: Mapping[nn.Module, Hook] | None = None,
    ) -> Tensor:
        """The logits in the shape that the module gave them."""
        editors = {
            self.module.get_submodule(name): partial(_edited, edit, name in self.channels_last)
            for name, edit in (edits or {}).items()
        }
        output = self.run(as_call(batch), {**editors, **(hooks or {})})
        scores = getattr(output, "logits", output)
        return scores if self.output is None else candidates(scores)[self.output]

    def columns(self, scores: Any) -> Tensor:
        if self.single:
            column = scores.reshape(-1, 1)
            return torch.cat([torch.zeros_like(column), column], dim=1)
        if not isinstance(scores, Tensor) or scores.ndim not in (1, 2):
            raise ValueError(f"The model must return logits of shape (n, classes), but returned {summary(scores)}.")
        return scores if scores.ndim == 2 else scores[None]  # A `squeeze()` in the model has taken a batch of one.

    def run(self, call: Call, hooks: Mapping[nn.Module, Hook]) -> Any:
        """Whatever the module returns."""
        # Hooks that are traced become part of the graph. If the module breaks the graph, `torch.compile` gives up on
        # this whole function because of its `with`, and so takes the second way too.
        if not hooks or torch.compiler.is_compiling():
            with torch.no_grad(), evaluating(self.module), hooked(hooks):
                return self._call(call)
        return torch.compiler.disable(self._run_eagerly)(call, hooks)

    def _run_eagerly(self, call: Call, hooks: Mapping[nn.Module, Hook]) -> Any:
        """Code that was compiled before would skip the hooks, and other threads must not meet them."""
        ours = {layer: partial(_in_thread, threading.get_ident(), hook) for layer, hook in hooks.items()}
        with _HOOKING, torch.compiler.set_stance("force_eager"), torch.no_grad(), evaluating(self.module), hooked(ours):
            return self._call(call)

    def _call(self, call: Call) -> Any:
        weight = next(self.module.parameters(), None)
        device, dtype = (None, None) if weight is None else (weight.device, weight.dtype if self.casts else None)
        # A copy, because a model may change its input in place.
        given = call.map(lambda tensor: tensor.to(device, dtype if tensor.is_floating_point() else None, copy=True))
        return self.module(*given.args, **given.kwargs)


def freeze(module: nn.Module, call: Call, n_rows: int, n_labels: int) -> FrozenModel:
    """Try a module on a batch of ``n_rows``, and find its logits.

    Of several tensors they are the one called ``logits``, or else the first with ``n_labels`` columns, or the first.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but is {summary(module)}.")
    model = FrozenModel(unwrapped(module))
    try:
        output = model.run(call, {})
    except Exception as error:
        raise ValueError(
            f"The model failed on its first batch, when called as model{call}: {type(error).__name__}: {error}\n"
            "Let data yield (inputs, labels), where inputs is what the model takes: a tensor of the right type, a "
            "tuple of its arguments, or a dict of its keyword arguments."
        ) from error
    output = getattr(output, "logits", output)
    widths = {key: _width(value, n_rows) for key, value in candidates(output).items()}
    if not (possible := [key for key, width in widths.items() if width]):
        found = ", ".join(map(summary, candidates(output).values())) or "nothing"
        raise ValueError(
            f"The model must return logits of shape (n, classes), or one sigmoid logit a row. For {n_rows} rows it "
            f"returned {found}. Wrap it in a module whose forward returns the logits."
        )
    fitting = [key for key in possible if max(widths[key], 2) == n_labels]
    model.output = "logits" if "logits" in possible else (fitting or possible)[0]
    model.single = widths[model.output] == 1
    return model


def candidates(output: Any) -> dict[Any, Any]:
    """The parts of a model's output by key or place. A scalar has no place, so that a loss in front moves none."""
    if isinstance(output, Mapping):
        return dict(output)
    if isinstance(output, tuple | list):
        return dict(enumerate(part for part in output if getattr(part, "ndim", None) != 0))
    return {None: output}


def _width(value: Any, n_rows: int) -> int:
    """How many logits a row this would be, or 0 if it cannot be logits."""
    if not isinstance(value, Tensor) or not value.is_floating_point() or value.ndim > 2:
        return 0
    has_rows = value.shape[:1] == (n_rows,) or (n_rows == 1 and value.ndim < 2)
    return value.numel() // n_rows if has_rows else 0


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside those from ``torch.compile`` and ``DataParallel``."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module.get_submodule("_orig_mod")) if hasattr(module, "_orig_mod") else module


def layer_name(module: nn.Module, name: str) -> str:
    """What this module calls a layer that was named with more or fewer `WRAPPERS` around it."""

    def bare(path: str) -> list[str]:
        return [part for part in path.split(".") if part not in WRAPPERS]

    names = dict(module.named_modules())
    return name if name in names else next((own for own in names if bare(own) == bare(name)), name)


def feature_tensor(output: Any) -> Any:
    """A layer's output or, as many transformer blocks return a tuple, its first item."""
    return output[0] if type(output) in (tuple, list) and output else output


def with_feature_tensor(output: Any, features: Tensor) -> Any:
    return features if isinstance(output, Tensor) else type(output)([features, *output[1:]])


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Inside the block the model is in evaluation mode. Each module gets its own mode back."""
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def hooked(hooks: Mapping[nn.Module, Hook]) -> Iterator[None]:
    """As with ``register_forward_hook``, whose handles `torch.compile` cannot trace."""
    before = [(layer, layer._forward_hooks) for layer in hooks]
    try:
        for layer, own in before:
            layer._forward_hooks = OrderedDict([*own.items(), (HOOK_ID, hooks[layer])])
        yield
    finally:
        for layer, own in before:
            layer._forward_hooks = own


def _in_thread(thread: int, hook: Hook, *arguments: Any) -> Any:
    return hook(*arguments) if threading.get_ident() == thread else None


def _edited(edit: Edit, channels_last: bool, layer: nn.Module, inputs: Any, output: Any) -> Any:
    """Tokens, (n, tokens, channels), are shown to ``edit`` as a map that is one column wide."""
    features = feature_tensor(output)
    is_flat = features.ndim == 3
    features = features.movedim(-1, 1) if channels_last else features
    edited = edit(features[..., None] if is_flat else features)
    if edited is None:
        return None
    edited = edited[..., 0] if is_flat else edited
    return with_feature_tensor(output, edited.movedim(1, -1).contiguous() if channels_last else edited)
