"""torchvision's ImageNet weights of ResNet-18, which the CTS paper starts from. Hugging Face has them twice.

One copy has other names for them. Renamed, they gave exactly the logits of its own model on nine PACS photos.
"""

import re

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

from ocdlib.vision.pretrained import fetching

TIMM_NAME = "resnet18.tv_in1k"
REPOSITORIES = ("microsoft/resnet-18", f"timm/{TIMM_NAME}")
NAMES = {TIMM_NAME, *REPOSITORIES}
RENAMINGS = {
    r"^resnet\.embedder\.embedder\.convolution": lambda _: "conv1",
    r"^resnet\.embedder\.embedder\.normalization": lambda _: "bn1",
    r"^resnet\.encoder\.stages\.(\d)\.layers": lambda match: f"layer{int(match[1]) + 1}",
    r"\.layer\.(\d)\.convolution": lambda match: f".conv{int(match[1]) + 1}",
    r"\.layer\.(\d)\.normalization": lambda match: f".bn{int(match[1]) + 1}",
    r"\.shortcut\.convolution": lambda _: ".downsample.0",
    r"\.shortcut\.normalization": lambda _: ".downsample.1",
    r"^classifier\.1": lambda _: "fc",
}


def fetch() -> dict[str, Tensor]:
    """The weights under timm's names, from whichever repository is served."""
    try:
        return _download(REPOSITORIES[0])
    except OSError as first:
        try:
            return _download(REPOSITORIES[1])
        except OSError as second:
            raise OSError(f"{first} {second}") from second


def renamed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights of a `transformers` ResNet under timm's names. Those that have timm's names keep them."""

    def rename(name: str) -> str:
        for pattern, replacement in RENAMINGS.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): tensor for name, tensor in weights.items()}


def _download(repository: str) -> dict[str, Tensor]:
    with fetching(repository):
        return renamed(load_file(hf_hub_download(repository, "model.safetensors")))
