"""Train a classifier on cached images, on the best device and precision at hand."""

import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ocdlib.core.checks import check_choice
from ocdlib.core.files import atomic_write
from ocdlib.records.benchmarks import TRAINING_VARIANTS, Recipe
from ocdlib.vision.datasets import ImageDomains, as_pixels
from ocdlib.vision.models import autocast, best_device, build_model
from ocdlib.vision.variants import LOSSES, STYLE_AUGMENTATIONS, Edit, cross_entropy, editing

CROP_SHARE = 224 / 252


def train(
    data: ImageDomains,
    rows: np.ndarray,
    recipe: Recipe,
    *,
    augmentation: str = "plain",
    random_state: int = 0,
    checkpoint: Path | None = None,
    on_batch: Callable[[int, int], None] = lambda done, total: None,
) -> nn.Module:
    """Train a new model on some rows of ``data``, and return that of the last epoch in evaluation mode.

    ``augmentation`` is ``"plain"``, one of `STYLE_AUGMENTATIONS` or one of `LOSSES`. The caller's random state is left
    as it was.

    After each epoch the training is saved to ``checkpoint``. A call that finds it there goes on from that epoch, to
    the same result. ``on_batch`` is told how many batches are done, and how many there are in all.
    """
    check_choice(augmentation, "augmentation", TRAINING_VARIANTS)
    device = best_device()
    loss_of = LOSSES.get(augmentation, cross_entropy)
    edits = {name: partial(_half_the_time, edit) for name, edit in STYLE_AUGMENTATIONS.get(augmentation, {}).items()}
    batch_size = min(recipe.batch_size, len(rows))
    batches = len(rows) // batch_size  # A short last batch is dropped: batch norm cannot train on one image.
    images = _on_device_if_it_fits(data.images, device)
    saved = Checkpoint.read(checkpoint) if checkpoint else None

    with torch.random.fork_rng([] if device.type == "cpu" else None, device_type=device.type):
        torch.manual_seed(random_state)
        model = build_model(recipe.backbone, len(data.classes), recipe.size, pretrained=saved is None)
        model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        for name, layer in model.named_children():
            layer.requires_grad_(name not in recipe.frozen)
        if missing := set(edits) - set(dict(model.named_modules())):
            raise ValueError(f"{augmentation} needs a ResNet's layers, and {recipe.backbone} lacks {sorted(missing)}.")
        optimizer, schedule = _optimizer(model, recipe, recipe.epochs * batches)
        if saved:
            saved.restore(model, optimizer, schedule, device)

        for epoch in range(saved.epochs if saved else 0, recipe.epochs):
            order = rows[torch.randperm(len(rows)).numpy()]
            for number, batch in enumerate(order[: batches * batch_size].reshape(batches, batch_size), 1):
                labels = torch.as_tensor(data.labels[batch], device=device)
                pixels = augment(as_pixels(images[batch], device), recipe)
                with editing(model, edits), autocast(device):
                    loss = loss_of(model, pixels, labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                on_batch(epoch * batches + number, recipe.epochs * batches)
            if not torch.stack([tensor.isfinite().all() for tensor in model.state_dict().values()]).all():
                raise ValueError(f"Training diverged in epoch {epoch + 1}. Lower the profile's learning_rate.")
            if checkpoint:
                is_last = epoch + 1 == recipe.epochs
                Checkpoint.of(epoch + 1, model, None if is_last else optimizer, schedule, device).write(checkpoint)
    return model.eval()


def augment(pixels: Tensor, recipe: Recipe) -> Tensor:
    """Flip and crop a batch at random, where it lies."""

    def half_of(altered: Tensor) -> Tensor:
        return torch.where(torch.rand(len(pixels), 1, 1, 1, device=pixels.device) < 0.5, altered, pixels)

    if recipe.flip:
        pixels = half_of(pixels.flip(3))
    if recipe.crop:
        window = torch.eye(2, 3, device=pixels.device).repeat(len(pixels), 1, 1) * CROP_SHARE
        window[:, :, 2].uniform_(CROP_SHARE - 1, 1 - CROP_SHARE)
        grid = F.affine_grid(window, list(pixels.shape), align_corners=False)
        # The window stays inside the image, where "reflection" equals "border", which Apple's GPUs lack.
        pixels = half_of(F.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False))
    return pixels.contiguous(memory_format=torch.channels_last)


def _half_the_time(edit: Edit, features: Tensor) -> Tensor:
    return edit(features) if torch.rand(()) < 0.5 else features


def _on_device_if_it_fits(images: np.ndarray, device: torch.device) -> np.ndarray | Tensor:
    """A GPU keeps the images when they take under half of its free memory. Otherwise batches come from the disk."""
    if device.type == "cuda" and images.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
        return torch.tensor(images, device=device)
    return images


def _optimizer(
    model: nn.Module, recipe: Recipe, steps: int
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if recipe.optimizer == "sgd":
        sgd = torch.optim.SGD(weights, recipe.learning_rate, momentum=0.9, weight_decay=5e-4)
        return sgd, torch.optim.lr_scheduler.CosineAnnealingLR(sgd, steps)
    adamw = torch.optim.AdamW(weights, recipe.learning_rate, fused=True)
    return adamw, torch.optim.lr_scheduler.OneCycleLR(adamw, recipe.learning_rate, total_steps=steps)


@dataclass(frozen=True)
class Checkpoint:
    """All that the next epoch depends on, so that a killed training goes on as if it had never stopped.

    A finished training has no ``optimizer``, which is most of the size.
    """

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
