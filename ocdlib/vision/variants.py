"""What a training variant adds: an augmentation of the feature maps' styles, or a loss that calibrates.

Each loss takes a model, a batch and its labels. The settings are usual ones for each method, and none was tuned here.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ocdlib.probing.perturbations import restyle, style_of

Edit = Callable[[Tensor], Tensor]
Model = Callable[[Tensor], Tensor]
Loss = Callable[[Model, Tensor, Tensor], Tensor]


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


def cross_entropy(model: Model, images: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(model(images), labels)


def mixup(model: Model, images: Tensor, labels: Tensor, alpha: float = 0.2) -> Tensor:
    """Mixup (Thulasidasan et al. 2019): blend each image with another of the batch, and their labels likewise."""
    share = torch.distributions.Beta(alpha, alpha).sample().item()
    partners = torch.randperm(len(images), device=images.device)
    logits = model(torch.lerp(images[partners], images, share))
    return share * F.cross_entropy(logits, labels) + (1 - share) * F.cross_entropy(logits, labels[partners])


def focal(model: Model, images: Tensor, labels: Tensor, gamma: float = 3) -> Tensor:
    """Focal loss (Mukhoti et al. 2020): an image counts for less once the model is sure of its class."""
    losses = F.cross_entropy(model(images), labels, reduction="none")
    return ((1 - torch.exp(-losses)) ** gamma * losses).mean()


def mdca(model: Model, images: Tensor, labels: Tensor, weight: float = 1) -> Tensor:
    """MDCA (Hebbalaguppe et al. 2022): each class's mean probability should equal its share of the batch."""
    logits = model(images).float()
    gaps = (logits.softmax(dim=1) - F.one_hot(labels, logits.shape[1])).mean(dim=0)
    return F.cross_entropy(logits, labels) + weight * gaps.abs().mean()


def mbls(model: Model, images: Tensor, labels: Tensor, margin: float = 6, weight: float = 0.1) -> Tensor:
    """Margin-based label smoothing (Liu et al. 2022): no logit should lie more than ``margin`` below the largest.

    The excess is averaged over the classes, as in the authors' code. Their paper writes a sum.
    """
    logits = model(images).float()
    below_largest = logits.amax(dim=1, keepdim=True) - logits
    return F.cross_entropy(logits, labels) + weight * F.relu(below_largest - margin).mean()


# For each style augmentation, the layers whose outputs it edits.
STYLE_AUGMENTATIONS: dict[str, dict[str, Edit]] = {
    "mixstyle": dict.fromkeys(["layer1", "layer2", "layer3"], mixstyle),
    "dsu": dict.fromkeys(["conv1", "maxpool", "layer1", "layer2", "layer3", "layer4"], dsu),
}
LOSSES: dict[str, Loss] = {"mixup": mixup, "focal": focal, "mdca": mdca, "mbls": mbls}
