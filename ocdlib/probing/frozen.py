"""Call any classifier without changing it, and read or alter what its layers give."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

Edit = Callable[[Tensor], Tensor | None]  # From a feature map to its replacement, or to None if it only looks.
Hook = Callable[[nn.Module, tuple[Any, ...], Any], Any]  # A forward hook of torch.
WRAPPERS = ("_orig_mod", "module")  # What `torch.compile` and `DataParallel` put into the names of layers.
CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
HOOK_ID = -1  # torch numbers hooks from 0.
_HOOKING = threading.RLock()


@dataclass(frozen=True)
class Call:
    """Positional and keyword arguments, in which tensors may be nested. The first of four axes holds the images."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, Tensor)]

    @property
    def has_images(self) -> bool:
        return any(tensor.ndim == 4 for tensor in self.tensors)

    @property
    def images(self) -> Tensor:
        if not self.has_images:
            raise ValueError(
                f"This calibration reads images, (n, channels, height, width), but the model was given {self}. "
                "For one image, pass image[None]."
            )
        return next(tensor for tensor in self.tensors if tensor.ndim == 4)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Call":
        """The same call with every tensor changed."""
        return Call(*tree_map_only(Tensor, change, (self.args, self.kwargs)))

    def with_images(self, images: Tensor) -> "Call":
        own = self.images
        return self.map(lambda tensor: images if tensor is own else tensor)

    def rows(self, picked: Any, n_rows: int | None = None) -> "Call":
        """The call for some of its ``n_rows``, by default its images, picked by a slice or a mask."""
        n_rows = n_rows or len(self.images)
        return self.map(lambda tensor: tensor[picked] if tensor.shape[:1] == (n_rows,) else tensor)

    def __str__(self) -> str:
        named = (f"{name}={summary(value)}" for name, value in self.kwargs.items())
        return f"({', '.join([*map(summary, self.args), *named])})"


Batches = Iterable[Call | Tensor]  # A tensor is the model's only argument. They must come in the same order each time.


def as_call(batch: Call | Tensor) -> Call:
    return batch if isinstance(batch, Call) else Call((batch,), {})


def summary(value: Any) -> str:
    """What a value is, for a message."""
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')} of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"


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
    learning
        The buffers that it writes to even in evaluation mode. Each call gets copies of them.
    head
        The layer whose input gives the features, if one was looked for and found.
    n_options
        If the number of logits differs from batch to batch, as in multiple choice, the most. Fewer are padded.
    """

    module: nn.Module
    output: int | str | None = None
    single: bool = False
    casts: bool = False
    channels_last: list[str] = field(default_factory=list)
    learning: list[str] = field(default_factory=list)
    n_options: int = 0
    head: str | None = None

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
        combined = dict(hooks or {})
        for name, edit in (edits or {}).items():
            layer = self.module.get_submodule(name)
            combined[layer] = partial(_edited, edit, name in self.channels_last, combined.get(layer))
        output = self.run(as_call(batch), combined)
        return output if self.output is None else candidates(output)[self.output]

    def columns(self, scores: Any) -> Tensor:
        if self.single:
            column = scores.reshape(-1, 1)
            return torch.cat([torch.zeros_like(column), column], dim=1)
        if not isinstance(scores, Tensor) or scores.ndim not in (1, 2):
            raise ValueError(f"The model must return logits of shape (n, classes), but returned {summary(scores)}.")
        logits = scores if scores.ndim == 2 else scores[None]  # A `squeeze()` in the model has taken a batch of one.
        if not self.n_options:
            return logits
        n_absent: Any = torch.sym_max(self.n_options - logits.shape[1], 0)
        return nn.functional.pad(logits, (0, n_absent), value=-torch.inf)

    def run(self, call: Call, hooks: Mapping[nn.Module, Hook]) -> Any:
        """The ``logits`` of what the module returns or, if it has none, the whole."""
        # Hooks that are traced become part of the graph. If the module breaks the graph, `torch.compile` gives up on
        # this whole function because of its `with`, and so takes the second way too.
        if not (hooks or self.learning) or torch.compiler.is_compiling():
            with torch.no_grad(), evaluating(self.module), hooked(hooks):
                return self._call(call)
        return torch.compiler.disable(self._run_eagerly)(call, hooks)

    def _run_eagerly(self, call: Call, hooks: Mapping[nn.Module, Hook]) -> Any:
        """Code that was compiled before would skip the hooks, and other threads must not meet them."""
        ours = {layer: partial(_in_thread, threading.get_ident(), hook) for layer, hook in hooks.items()}
        with _HOOKING, torch.compiler.set_stance("force_eager"), torch.no_grad(), evaluating(self.module), hooked(ours):
            return self._call(call)

    def _call(self, call: Call) -> Any:
        device = device_of(self.module)
        dtype = next((weight.dtype for weight in self.module.parameters()), None) if self.casts else None
        # A copy, because a model may change its input in place.
        given = call.map(lambda tensor: tensor.to(device, dtype if tensor.is_floating_point() else None, copy=True))
        with on_copies(self.module, self.learning):
            output = self.module(*given.args, **given.kwargs)
        return getattr(output, "logits", output)


def device_of(module: nn.Module) -> torch.device | None:
    """Where its first weight lies. None if it has no weights, or if that one is offloaded and fetched on demand."""
    weight = next(module.parameters(), None)
    return None if weight is None or weight.is_meta else weight.device


def candidates(output: Any) -> dict[Any, Any]:
    """The parts of a model's output by key or place. A scalar has no place, so that a loss in front moves none."""
    if isinstance(output, Mapping):
        return dict(output)
    if isinstance(output, tuple | list):
        return dict(enumerate(part for part in output if getattr(part, "ndim", None) != 0))
    return {None: output}


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside those from ``torch.compile`` and ``DataParallel``."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module.get_submodule("_orig_mod")) if hasattr(module, "_orig_mod") else module


def layer_name(module: nn.Module, name: str) -> str:
    """What this module calls a layer or a buffer that was named with more or fewer `WRAPPERS` around it."""

    def bare(path: str) -> list[str]:
        return [part for part in path.split(".") if part not in WRAPPERS]

    names = names_in(module)
    return name if name in names else next((own for own in names if bare(own) == bare(name)), name)


def names_in(module: nn.Module) -> list[str]:
    return [name for name, _ in (*module.named_modules(), *module.named_buffers())]


def feature_tensor(output: Any) -> Any:
    """A layer's output or, as many transformer blocks return a tuple, its first item."""
    return output[0] if type(output) in (tuple, list) and output else output


def with_feature_tensor(output: Any, features: Tensor) -> Any:
    return features if isinstance(output, Tensor) else type(output)([features, *output[1:]])


def head_features(head: nn.Module, inputs: Tensor, output: Tensor, logits: Tensor) -> Tensor:
    """One vector a row, from what the last layer read.

    A convolution's input is pooled. A decoder scores every token and keeps one token's scores, so that token is taken.
    """
    if inputs.ndim == 2:
        return inputs
    if isinstance(head, CONVOLUTIONS):
        return inputs.flatten(2).mean(dim=2)
    tokens = (output - logits.reshape(output.shape[0], 1, -1)).abs().sum(dim=2).argmin(dim=1)
    return inputs.gather(1, tokens[:, None, None].expand(-1, 1, inputs.shape[2]))[:, 0]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Inside the block the model is in evaluation mode. Each module gets its own mode back."""
    training = [each for each in model.modules() if getattr(each, "training", False)]  # A frozen script has no mode.
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True
        drop_caches(training)


def drop_caches(layers: Iterable[nn.Module]) -> None:
    """A layer that caches weights for evaluation, as TinyViT's attention does, forgets them in its own ``train``."""
    for layer in layers:
        if type(layer).train is not nn.Module.train and len(modes := {each.training for each in layer.modules()}) == 1:
            layer.train()
            layer.train(modes.pop())


@contextmanager
def on_copies(model: nn.Module, buffers: Sequence[str]) -> Iterator[None]:
    """Inside the block, the model has copies in place of the named buffers."""
    originals = []
    for path in buffers:
        *layers, name = path.split(".")
        layer = reduce(getattr, layers, model)
        originals.append((layer, name, getattr(layer, name)))
    try:
        for layer, name, buffer in originals:
            setattr(layer, name, buffer.clone())
        yield
    finally:
        for layer, name, buffer in originals:
            setattr(layer, name, buffer)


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


def _edited(edit: Edit, channels_last: bool, reader: Hook | None, layer: nn.Module, inputs: Any, output: Any) -> Any:
    """Tokens, (n, tokens, channels), are shown to ``edit`` as a map that is one column wide."""
    if reader is not None:  # The same layer may be the head.
        reader(layer, inputs, output)
    features = feature_tensor(output)
    is_flat = features.ndim == 3
    features = features.movedim(-1, 1) if channels_last else features
    edited = edit(features[..., None] if is_flat else features)
    if edited is None:
        return None
    edited = edited[..., 0] if is_flat else edited
    return with_feature_tensor(output, edited.movedim(1, -1).contiguous() if channels_last else edited)
