"""Batches of images that can be read many times, in one order, without holding them in memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocdlib.vision.datasets import ImageDomains

BATCH_SIZE = 64


def as_pixels(images: np.ndarray | Tensor, device: torch.device | None = None) -> Tensor:
    """(n, H, W, 3) bytes to (n, 3, H, W) floats in [0, 1]. The memory stays channels-last, which is faster."""
    return torch.as_tensor(images, device=device).permute(0, 3, 1, 2) / 255


@dataclass(frozen=True)
class Rows:
    """Some rows of a benchmark."""

    data: ImageDomains
    rows: np.ndarray

    def __iter__(self) -> Iterator[Tensor]:
        for start in range(0, len(self.rows), BATCH_SIZE):
            yield as_pixels(self.data.images[self.rows[start : start + BATCH_SIZE]])

    def labelled(self) -> list[tuple[Tensor, Tensor, np.ndarray]]:
        """(images, labels, domains) batches in memory, like those of a user's loader."""
        parts = np.split(self.rows, range(BATCH_SIZE, len(self.rows), BATCH_SIZE))
        return [
            (images, torch.as_tensor(self.data.labels[part]), self.data.domains[part])
            for images, part in zip(self, parts, strict=True)
        ]
