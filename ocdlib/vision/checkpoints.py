"""Keep a training after each epoch, so that a killed one goes on as if it had never stopped."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ocdlib.core.files import atomic_write


@dataclass(frozen=True)
class Checkpoint:
    """All that the next epoch depends on. A finished training has no ``optimizer``, which is most of the size."""

    epochs: int
    model: dict[str, Tensor]
    optimizer: dict[str, Any] | None
    schedule: dict[str, Any]
    random_states: dict[str, Tensor]  # By the type of device.

    @classmethod
    def of(
        cls, epochs: int, model: nn.Module, optimizer: Optimizer | None, schedule: LRScheduler, device: torch.device
    ) -> Self:
        states = {kind: _generator(kind).get_rng_state() for kind in {"cpu", device.type}}
        optimizer_state = optimizer.state_dict() if optimizer else None
        return cls(epochs, model.state_dict(), optimizer_state, schedule.state_dict(), states)

    def restore(self, model: nn.Module, optimizer: Optimizer, schedule: LRScheduler, device: torch.device) -> None:
        model.load_state_dict(self.model)
        if self.optimizer:
            optimizer.load_state_dict(self.optimizer)
        schedule.load_state_dict(self.schedule)
        for kind in {"cpu", device.type} & set(self.random_states):
            _generator(kind).set_rng_state(self.random_states[kind])

    def write(self, path: Path) -> None:
        torch.save(vars(self), content := io.BytesIO())  # On a file, torch would hide why a write failed.
        try:
            with atomic_write(path) as scratch:
                scratch.write_bytes(content.getbuffer())
        except OSError as error:
            raise OSError(
                f"Cannot write a checkpoint to {path.parent} ({error.strerror}). Make room, or set OCDLIB_CACHE to "
                "another folder."
            ) from error

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The checkpoint at ``path``, or None if it is missing or damaged."""
        try:
            with zipfile.ZipFile(path) as archive:
                is_damaged = archive.testzip() is not None  # torch.load does not look at the checksums.
            return None if is_damaged else cls(**torch.load(path, map_location="cpu", weights_only=True))
        except Exception:  # Damage shows as almost any kind of error.
            return None


def _generator(device_type: str) -> Any:
    return torch.random if device_type == "cpu" else torch.get_device_module(device_type)
