"""The losses that a model trains with: cross-entropy, and four that are meant to calibrate it as it trains.

Each takes a model, a batch and its labels. The settings are usual ones for each method, and none was tuned here.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

Model = Callable[[Tensor], Tensor]
Loss = Callable[[Model, Tensor, Tensor], Tensor]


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


LOSSES: dict[str, Loss] = {"mixup": mixup, "focal": focal, "mdca": mdca, "mbls": mbls}
