"""The networks of `ocdlib train`, which take pixels in [0, 1]: how they are built or loaded, and where they run."""

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from ocdlib.core.checks import as_list, suggestion

SMALL_CNN = "small_cnn"
# Hugging Face has torchvision's ImageNet weights of ResNet-18 twice. The CTS paper starts from them. One copy has other
# names for them, and once renamed they gave exactly the logits of its own model on nine PACS photos.
TORCHVISION_RESNET = "resnet18.tv_in1k"
TORCHVISION_COPIES = ("microsoft/resnet-18", f"timm/{TORCHVISION_RESNET}")
TORCHVISION_NAMES = {TORCHVISION_RESNET, *TORCHVISION_COPIES}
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


def build_model(backbone: str, n_classes: int, size: int, pretrained: bool = True) -> nn.Module:
    """A model with a new head, for images of ``size`` pixels.

    ``backbone`` names a timm model, a `transformers` model as ``owner/name`` or by its folder, or ``"small_cnn"``,
    which needs no download.
    """
    if backbone == SMALL_CNN:
        return small_cnn(n_classes)
    is_folder = Path(backbone, "config.json").is_file()
    if not is_folder:
        backbone = re.sub(r"^(hf[-_]hub:)?timm/", "", backbone)  # As Hugging Face names the models of timm.
    model: nn.Module
    if backbone in TORCHVISION_NAMES and not is_folder:
        model = _from_timm(TORCHVISION_RESNET, n_classes, size, pretrained=False)
        if pretrained:
            head = {f"fc.{name}": tensor for name, tensor in model.get_submodule("fc").state_dict().items()}
            model.load_state_dict(torchvision_weights() | head)
    elif is_folder or "/" in backbone:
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
        if Path(backbone).is_dir():
            raise ValueError(f"The folder {backbone} has no config.json. Write the model there with save_pretrained.")
        hint = suggestion(backbone, timm.list_pretrained())
        raise ValueError(f"timm has no model {backbone!r}.{hint} timm.list_pretrained() names those that it has.")
    has_fixed_size = timm.get_pretrained_cfg_value(backbone, "fixed_input_size")
    sized: dict[str, Any] = {"img_size": size} if has_fixed_size else {}
    with fetching(backbone):
        model = timm.create_model(backbone, pretrained=pretrained, num_classes=n_classes, **sized)
    checkpoint: Any = model.pretrained_cfg
    if pretrained and checkpoint.get("num_classes") == n_classes:  # Then timm keeps the pretrained head.
        _reset(model, as_list(checkpoint["classifier"]))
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
            self.process = load_processor(name)
            self.model, loading = load_weights(
                transformers.AutoModelForImageClassification,
                name,
                num_labels=n_classes,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        # transformers keeps a checkpoint's head if it happens to have as many labels.
        new = {*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])}
        _reset(self.model, sorted({key.rpartition(".")[0] for key in _head_weights(self.model) - new}))
        self.options = any_size_options(self.model)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixel_values=self.process(pixels), **self.options).logits


def _head_weights(model: Any) -> set[str]:
    """The names of a `transformers` classifier's weights whose shape depends on the number of labels."""
    config = deepcopy(model.config)
    config.num_labels += 1
    with torch.device("meta"):
        wider = type(model)(config).state_dict()
    return {name for name, weight in model.state_dict().items() if weight.shape != wider[name].shape}


def _reset(model: Any, layers: Iterable[str]) -> None:
    for name in layers:
        model.get_submodule(name).reset_parameters()


def _drop_idle_weights(model: nn.Module, size: int) -> None:
    """Cut from each convolution that outputs one pixel the weights that only ever meet its zero padding.

    The model computes the same function at this size. At 32 pixels that is most of a ResNet's last stage, and
    half of its training time.
    """

    def cut(conv: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if type(conv) is nn.Conv2d and output.shape[2:] == (1, 1) and conv.dilation == (1, 1):
            top, left = map(int, conv.padding)
            height, width = inputs[0].shape[2:]
            kept = conv.weight.detach()[..., top : top + height, left : left + width].clone()
            conv.weight = nn.Parameter(kept)
            conv.kernel_size = kept.shape[2:]
            conv.padding = (0, 0)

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


@contextmanager
def fetching(model: str, role: str = "a backbone") -> Iterator[None]:
    """A block that gets a model's files, from Hugging Face or from a folder."""
    try:
        yield
    except Exception as error:  # The hub's client passes on the errors of whichever HTTP library it uses.
        raise OSError(f"The model {model!r} could not be loaded as {role}. ({_first_line(error)})") from error


@contextmanager
def taking(model: str, inputs: str) -> Iterator[None]:
    """A block that runs a model. Each architecture has its own way to fail on inputs that it was not made for."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{model} cannot take {inputs} ({_first_line(error)}). Give another size or model.") from error


def load_weights(auto_class: Any, name: str, **options: Any) -> Any:
    """In float32, whatever the file holds: in 16 bits, most steps of a training would be rounded away."""
    return auto_class.from_pretrained(name, dtype=torch.float32, use_kernels=False, **options)


def load_processor(name: str) -> Callable[[Tensor], Tensor]:
    """The model's own way from pixels in [0, 1] to its input, but for resizing and cropping."""
    import transformers  # It takes seconds to load.

    processor = transformers.AutoImageProcessor.from_pretrained(name)
    if hasattr(processor, "val_transforms"):  # That of a timm model always resizes, and normalises last.
        return processor.val_transforms.transforms[-1]
    processor.do_resize = processor.do_center_crop = False
    return lambda pixels: processor(255 * pixels, return_tensors="pt")["pixel_values"].to(pixels.device)


def any_size_options(model: nn.Module) -> dict[str, bool]:
    """What a model has to be told before it takes images of another size than it was trained on."""
    return dict.fromkeys({"interpolate_pos_encoding"} & set(signature(model.forward).parameters), True)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def torchvision_weights() -> dict[str, Tensor]:
    """torchvision's weights of ResNet-18 under timm's names, from whichever repository is served."""
    try:
        return _download(TORCHVISION_COPIES[0])
    except OSError as first:
        try:
            return _download(TORCHVISION_COPIES[1])
        except OSError as second:
            raise OSError(f"{first} {second}") from second


def with_timm_names(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights of a `transformers` ResNet under timm's names. Those that have timm's names keep them."""

    def rename(name: str) -> str:
        for pattern, replacement in RENAMINGS.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): tensor for name, tensor in weights.items()}


def _download(repository: str) -> dict[str, Tensor]:
    with fetching(repository):
        return with_timm_names(load_file(hf_hub_download(repository, "model.safetensors")))


def best_device() -> torch.device:
    """A CUDA GPU, or else Apple's, or else the processor."""
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def best_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    """A block in which networks compute at the device's best precision."""
    return torch.autocast(device.type, torch.bfloat16, enabled=best_precision(device) == torch.bfloat16)


def describe_device(device: torch.device) -> dict[str, str]:
    """What a record notes of where it was computed."""
    name = torch.cuda.get_device_name() if device.type == "cuda" else device.type.upper()
    return {"device": name, "precision": str(best_precision(device)).removeprefix("torch.")}
