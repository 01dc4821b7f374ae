"""Ways to alter the styles of feature maps while a model trains."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from ocdlib.probing.styles import restyle, style_of

__all__ = ["dsu", "editing", "mixstyle", "restyle", "style_of"]

Edit = Callable[[Tensor], Tensor]


def mixstyle(features: Tensor) -> Tensor:
    """MixStyle (Zhou et al. 2021): mix each image's style with that of another in the batch."""
    own = style_of(features.detach())
    weight = torch.distributions.Beta(0.1, 0.1).sample((len(own), 1, 1)).to(own.device)
    return restyle(features, torch.lerp(own[torch.randperm(len(own))], own, weight), own)


def dsu(features: Tensor) -> Tensor:
    """DSU (Li et al. 2022): add noise to each style, as wide as the styles of the batch are spread."""
    own = style_of(features)
    spread = (own.var(dim=0) + 1e-6).sqrt()
    return restyle(features, own + torch.randn_like(own) * spread, own)


@contextmanager
def editing(model: nn.Module, edits: Mapping[str, Edit]) -> Iterator[None]:
    """Inside the block, the output of each named layer passes through its edit."""
    with ExitStack() as hooks:
        for name, edit in edits.items():
            layer = model.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(lambda _layer, _input, output, edit=edit: edit(output)))
        yield
