"""Tell whether a saved calibration was made for this model, on whichever device and in whichever precision it is."""

from collections.abc import Iterator
from math import isclose
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ocdlib.core.files import digest

ROUNDING = 0.005  # A move to bfloat16 changes no weight by this share.


def fingerprint(model: nn.Module) -> list[tuple[int, float]]:
    """For each tensor of weights or statistics, the number of its negative values and its length."""
    state: Any = model.state_dict()
    if isinstance(model, torch.jit.ScriptModule) and not state:  # Freezing turns the weights into constants.
        state = model.code_with_constants[1].const_mapping
    return [(int(each.signbit().sum()), float(each.nan_to_num(0, 0, 0).norm())) for each in _values(state)]


def is_same(model: nn.Module, saved: Any) -> bool:
    """Whether the model has a ``saved`` fingerprint. In format 1 that is a hash of the parameters' signs."""
    found = fingerprint(model)
    if isinstance(saved, str):
        return digest([int(weight.signbit().sum()) for weight in model.parameters()])[:16] == saved
    return len(found) == len(saved) and all(
        n_negative == n_saved and isclose(length, saved_length, rel_tol=ROUNDING, abs_tol=1e-4)
        for (n_negative, length), (n_saved, saved_length) in zip(found, saved, strict=True)
    )


def _values(state: Any) -> Iterator[Tensor]:
    """The tensors in a state as floats, also those that quantisation has packed away. Counters are left out."""
    for leaf in tree_leaves(state):
        if isinstance(leaf, torch.ScriptObject):
            yield from _values(leaf.__getstate__())
        elif isinstance(leaf, Tensor) and leaf.is_meta:
            raise ValueError(
                "The model's weights are offloaded, so a file cannot be matched to them. Load the model whole, or "
                "keep the calibrator alone: ocdlib.save(calibrated.calibrator, path)."
            )
        elif isinstance(leaf, Tensor) and (leaf.ndim or leaf.is_floating_point()):
            yield leaf.dequantize() if leaf.is_quantized else leaf.to_dense().float()
