"""The style of a feature map, its channels' spatial means and deviations, and ways to alter it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

Edit = Callable[[Tensor], Tensor]


def style_of(features: Tensor) -> Tensor:
    """(n, C, H, W) to (n, 2, C): each channel's mean, then its standard deviation."""
    features = features.float()
    mean = features.mean(dim=(2, 3), keepdim=True)
    deviation = ((features - mean).square().mean(dim=(2, 3)) + 1e-6).sqrt()
    return torch.stack([mean.flatten(1), deviation], dim=1)


def restyle(features: Tensor, style: Tensor, own: Tensor | None = None) -> Tensor:
    """Keep the content of ``features`` and give it ``style``, which is (n, 2, C) or (1, 2, C)."""
    own = style_of(features) if own is None else own
    scale = style[:, 1] / own[:, 1]
    shift = style[:, 0] - own[:, 0] * scale
    return torch.addcmul(shift[..., None, None], features, scale[..., None, None]).to(features.dtype)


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
