"""What a calibrated model of `transformers` returns."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

# What `transformers.pipeline` asks of a model. With `save_pretrained` it would save the model without its calibration.
OF_THE_MODEL = ("can_generate", "config", "device", "dtype", "hf_device_map", "input_modalities", "name_or_path")


class Logits(Tensor):
    """A tensor of logits that also gives itself as ``.logits`` and ``["logits"]``, as a ``ModelOutput`` does."""

    @property
    def logits(self) -> Tensor:
        return self.as_subclass(Tensor)

    def __getitem__(self, index: Any) -> Tensor:
        return self.logits if isinstance(index, str) and index == "logits" else super().__getitem__(index)

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """They stay logits as a pipeline moves them and takes their rows. All else gives a plain tensor."""
        if func in (Tensor.to, Tensor.__getitem__, Tensor.unsqueeze):
            return super().__torch_function__(func, types, args, kwargs)
        return Tensor.__torch_function__(func, (), args, kwargs)


def is_from_transformers(module: nn.Module) -> bool:
    """Also if it has an adapter around it, which passes these on."""
    return hasattr(module, "config") and hasattr(module, "can_generate")
