"""The classifiers that `ocdlib train` fine-tunes. They take pixels in [0, 1]."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from ocdlib.core.checks import suggestion
from ocdlib.vision import torchvision_weights
from ocdlib.vision.pretrained import fetching

SMALL_CNN = "small_cnn"


def build_model(backbone: str, n_classes: int, size: int, pretrained: bool = True) -> nn.Module:
    """A model with a new head, for images of ``size`` pixels.

    ``backbone`` names a timm model, a `transformers` model as ``owner/name`` or by its folder, or ``"small_cnn"``,
    which needs no download.
    """
    if backbone == SMALL_CNN:
        return small_cnn(n_classes)
    if backbone in torchvision_weights.NAMES:
        model = _from_timm(torchvision_weights.TIMM_NAME, n_classes, size, pretrained=False)
        if pretrained:
            head = {f"fc.{name}": tensor for name, tensor in model.get_submodule("fc").state_dict().items()}
            model.load_state_dict(torchvision_weights.fetch() | head)
    elif "/" in backbone:
        model = HubClassifier(backbone, n_classes)
    else:
        model = _from_timm(backbone, n_classes, size, pretrained)
    with taking_size(backbone, size):
        _drop_idle_weights(model, size)
    return model


@contextmanager
def taking_size(model: str, size: int) -> Iterator[None]:
    """Turn a failure of a model on images into one message that names the model and their size."""
    try:
        yield
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"{model} cannot take images of {size} pixels ({error}). Give another size.") from error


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
    _take_pixels(model, config["mean"], config["std"])
    return model


class HubClassifier(nn.Module):
    """A `transformers` image model with a new head. Its pretrained weights are always loaded."""

    def __init__(self, name: str, n_classes: int) -> None:
        import transformers  # It takes seconds to load.

        super().__init__()
        with fetching(name):
            processor = transformers.AutoImageProcessor.from_pretrained(name)
            self.model = transformers.AutoModelForImageClassification.from_pretrained(
                name, num_labels=n_classes, ignore_mismatched_sizes=True, use_kernels=False
            )
        _take_pixels(self, processor.image_mean, processor.image_std)
        self.options = any_size_options(self.model)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixel_values=pixels, **self.options).logits


def any_size_options(model: nn.Module) -> dict[str, bool]:
    """What a `transformers` model has to be told before it takes images of another size than it was trained on."""
    return dict.fromkeys({"interpolate_pos_encoding"} & set(signature(model.forward).parameters), True)


def _take_pixels(model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
    """Make a model normalise its own input."""
    for name, values in {"pixel_mean": mean, "pixel_std": std}.items():
        model.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1), persistent=False)
    model.register_forward_pre_hook(_normalise)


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
