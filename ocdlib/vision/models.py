"""The classifiers that the study trains. They take pixels in [0, 1]."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

SMALL_CNN = "small_cnn"


def build_model(backbone: str, n_classes: int, size: int, pretrained: bool = True) -> nn.Module:
    """A timm model with a new head, for images of ``size`` pixels, or ``"small_cnn"``, which needs no download."""
    if backbone == SMALL_CNN:
        return small_cnn(n_classes)
    import timm  # It takes seconds to load, and the small CNN does without it.

    if not timm.is_model(backbone):
        raise ValueError(f"timm has no model {backbone!r}. timm.list_models(pretrained=True) names those that it has.")
    model = timm.create_model(backbone, pretrained=pretrained, num_classes=n_classes)
    config = timm.data.resolve_model_data_config(model)
    for name in ("mean", "std"):
        model.register_buffer(f"pixel_{name}", torch.tensor(config[name]).view(1, -1, 1, 1), persistent=False)
    model.register_forward_pre_hook(_normalise)
    _drop_idle_weights(model, size)
    return model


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
