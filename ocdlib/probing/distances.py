"""Distances from images to a set of reference images, stage by stage."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

NEIGHBOUR = 10
CHUNK = 256


def unit_vectors(styles: Sequence[Tensor], logits: Tensor) -> list[Tensor]:
    """The channels' means at each stage, then the logits, each scaled to length 1."""
    unmasked = torch.where(logits.isinf(), 0, logits.float())
    return [F.normalize(vectors, dim=1) for vectors in (*(style[:, 0] for style in styles), unmasked)]


def neighbour_distances(queries: Sequence[Tensor], bank: Sequence[Tensor], skipped: int = 0) -> Tensor:
    """Squared distances to the tenth nearest vector of the bank (or its last, if it has fewer), (n, stages + 1)."""
    rank = min(NEIGHBOUR + skipped, len(bank[0]))
    columns = []
    for vectors, references in zip(queries, bank, strict=True):
        ours, theirs = precise(vectors), precise(references)
        squared = (ours * ours).sum(dim=1, keepdim=True) + (theirs * theirs).sum(dim=1) - 2 * ours @ theirs.T
        columns.append(squared.topk(rank, dim=1, largest=False).values[:, -1].clamp(min=0))
    return torch.stack(columns, dim=1)


def all_distances(queries: Sequence[Tensor], bank: Sequence[Tensor], in_bank: np.ndarray) -> np.ndarray:
    """`neighbour_distances` of any number of rows. A row that is in the bank does not count as its own neighbour."""
    distances = np.empty((len(in_bank), len(bank)))
    for skipped in (0, 1):
        rows = np.flatnonzero(in_bank == skipped)
        for start in range(0, len(rows), CHUNK):
            chunk = rows[start : start + CHUNK]
            distances[chunk] = neighbour_distances([each[chunk] for each in queries], bank, skipped).numpy()
    return distances


def sample(
    parts: Iterable[list[Tensor]], limit: int | None, rng: np.random.Generator
) -> tuple[list[Tensor], np.ndarray]:
    """At most ``limit`` random rows of a stream of unit vectors, and their positions in it. No more are ever held."""
    kept: list[list[Tensor]] = []
    lots, rows, n_seen = np.empty(0), np.empty(0, int), 0
    for part in parts:
        kept.append(part)
        rows = np.r_[rows, n_seen : (n_seen := n_seen + len(part[0]))]
        lots = np.r_[lots, rng.random(len(part[0]))]
        if limit is not None and len(rows) > limit:
            drawn = np.sort(lots.argsort()[:limit])
            kept = [[torch.cat(stage)[drawn] for stage in zip(*kept, strict=True)]]
            lots, rows = lots[drawn], rows[drawn]
    return [torch.cat(stage) for stage in zip(*kept, strict=True)], rows


def precise(tensor: Tensor) -> Tensor:
    """In float64, which Apple's GPUs lack. Near neighbours differ by less than float32 can subtract."""
    return tensor.to(torch.float32 if tensor.device.type == "mps" else torch.float64)
