"""The classifiers that `ocdlib train` fine-tunes. They take pixels in [0, 1]."""

import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ocdlib.core.checks import suggestion
from ocdlib.vision import torchvision_weights
from ocdlib.vision.pretrained import any_size_options, fetching, load_processor, load_weights, taking

SMALL_CNN = "small_cnn"


def build_model(backbone: str, n_classes: int, size: int, pretrained: bool = True) -> nn.Module:
    """A model with a new head, for images of ``size`` pixels.

    ``backbone`` names a timm model, a `transformers` model as ``owner/name`` or by its folder, or ``"small_cnn"``,
    which needs no download.
    """
    if backbone == SMALL_CNN:
        return small_cnn(n_classes)
    if not Path(backbone).is_dir():
        backbone = re.sub(r"^(hf[-_]hub:)?timm/", "", backbone)  # As Hugging Face names the models of timm.
    if backbone in torchvision_weights.NAMES:
        model = _from_timm(torchvision_weights.TIMM_NAME, n_classes, size, pretrained=False)
        if pretrained:
            head = {f"fc.{name}": tensor for name, tensor in model.get_submodule("fc").state_dict().items()}
            model.load_state_dict(torchvision_weights.fetch() | head)
    elif "/" in backbone:
        model = HubClassifier(backbone, n_classes)
    else:
        model = _from_timm(backbone, n_classes, size, pretrained)
    with taking(backbone, f"images of {size} pixels"):
        _drop_idle_weights(model, size)
    return model


def _from_timm(backbone: str, n_classes: int, size: int, pretrained: bool) -> nn.Module:
    import timm  # It takes seconds to load, and the small CNN does without it.

    architecture, _, tag = backbone.partition(".")
    if not timm.is_model(architecture) or (tag and backbone not in timm.list_pretrained(f"{architecture}.*")):
        hint = suggestion(backbone, timm.list_pretrained())
        raise ValueError(f"timm has no model {backbone!r}.{hint} timm.list_pretrained() names those that it has.")
    has_fixed_size = timm.get_pretrained_cfg_value(backbone, "fixed_input_size")
    sized: dict[str, Any] = {"img_size": size} if has_fixed_size else {}
    with fetching(backbone):
        model = timm.create_model(backbone, pretrained=pretrained, num_classes=n_classes, **sized)
    config = timm.data.resolve_model_data_config(model)
    for name in ("mean", "std"):
        model.register_buffer(f"pixel_{name}", torch.tensor(config[name]).view(1, -1, 1, 1), persistent=False)
    model.register_forward_pre_hook(_normalise)
    return model


class HubClassifier(nn.Module):
    """A `transformers` image model with a new head. Its pretrained weights are always loaded."""

    def __init__(self, name: str, n_classes: int) -> None:
        import transformers  # It takes seconds to load.

        super().__init__()
        with fetching(name):
            self.process, classifier = load_processor(name), transformers.AutoModelForImageClassification
            self.model = load_weights(classifier, name, num_labels=n_classes, ignore_mismatched_sizes=True)
        self.options = any_size_options(self.model)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixel_values=self.process(pixels), **self.options).logits


def _drop_idle_weights(model: nn.Module, size: int) -> None:
    """Cut from each convolution that outputs one pixel the weights that only ever meet its zero padding.

    The model computes the same function at this size. At 32 pixels that is most of a ResNet's last stage, and
    half of its training time.
    """

    def cut(conv: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if type(conv) is nn.Conv2d and output.shape[2:] == (1, 1) and conv.dilation == (1, 1):
            (top, left), (height, width) = map(int, conv.padding), inputs[0].shape[2:]
            kept = conv.weight.detach()[..., top : top + height, left : left + width].clone()
            conv.weight, conv.kernel_size, conv.padding = nn.Parameter(kept), kept.shape[2:], (0, 0)

    hooks = [layer.register_forward_hook(cut) for layer in model.modules()]
    with torch.no_grad():
        model.eval()(torch.zeros(1, 3, size, size))
    for hook in hooks:
        hook.remove()


def _normalise(model: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return (inputs[0] - model.get_buffer("pixel_mean")) / model.get_buffer("pixel_std")


def small_cnn(n_classes: int) -> nn.Module:
    """Four convolution blocks, named ``layer1`` to ``layer4`` like a ResNet's, for images of about 24 pixels."""

    def block(inputs: int, outputs: int, stride: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(
        OrderedDict(
            layer1=block(3, 16, 1),
            layer2=block(16, 32, 2),
            layer3=block(32, 48, 2),
            layer4=block(48, 64, 1),
            pool=nn.AdaptiveAvgPool2d(1),
            flatten=nn.Flatten(),
            fc=nn.Linear(64, n_classes),
        )
    )
