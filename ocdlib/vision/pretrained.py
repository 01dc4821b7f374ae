"""Load a `transformers` model with its own processor, and turn its failures into one message that names it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn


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
