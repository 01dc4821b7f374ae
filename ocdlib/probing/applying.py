"""Apply a fitted calibrator to tensors: in torch where its steps are `portable`, and otherwise through NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocdlib.calibrators.base import Calibrator
from ocdlib.core.outputs import FIELDS, Outputs
from ocdlib.probing.distances import precise

Fields = Mapping[str, Tensor]  # The logits, and the features, views and distances that the method needs.


class TensorOutputs:
    """As much of `Outputs` as a portable step reads."""

    xp = torch

    def __init__(self, fields: Fields) -> None:
        self.fields, self.shape = fields, fields["logits"].shape

    def floats(self, name: str, columns: int | None = None) -> Tensor:
        return self.fields[name]


def is_portable(calibrator: Calibrator) -> bool:
    return all(hasattr(step, "is_portable") for step in calibrator._own_steps().values())


def in_torch(calibrator: Calibrator, learned: Mapping[str, Tensor], fields: Fields) -> Tensor:
    """The calibrated logits, from a twin of the calibrator that has tensors for its learned numbers."""
    logits = fields["logits"]
    # Distances need float64. A method that reads only logits does without, since many runtimes lack it.
    dtype = precise(logits).dtype if len(fields) > 1 else torch.promote_types(logits.dtype, torch.float32)
    twin: Any = object.__new__(type(calibrator))
    for name, value in calibrator.__dict__.items():
        setattr(twin, name, learned[name].to(logits.device, dtype) if name in learned else value)
    return twin._logits(TensorOutputs({name: tensor.to(dtype) for name, tensor in fields.items()}))


def in_numpy(calibrator: Calibrator, fields: Fields) -> Tensor:
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        raise RuntimeError(
            f"{type(calibrator).__name__} predicts in NumPy, so it cannot be exported or traced. "
            "Use a temperature method of ocdlib, vector scaling, or a calibrator with a single temperature_."
        )
    views, distances = (
        {name: tensor for name, tensor in fields.items() if name in FIELDS and FIELDS[name][0] == kind}
        for kind in ("views", "distances")
    )
    outputs = Outputs(fields["logits"], None, fields.get("features"), views, distances)
    if "predict_proba" not in calibrator._own_steps():
        return torch.tensor(calibrator._logits(outputs))
    return torch.tensor(np.asarray(calibrator.predict_proba(outputs), float)).log()
