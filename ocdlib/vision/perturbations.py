"""A model's logits for altered images: the swaps of CTS, the noise of PerturbTS, and the probes of CTS's Figure 1."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ocdlib.vision.frozen import run
from ocdlib.vision.styles import restyle, style_of

Batches = Iterable[Tensor]  # They must come in the same order each time.
N_NOISY_COPIES = 5
NOISE_GRID = np.geomspace(0.02, 2, 8)  # In units of the pixel range. The cap matters: accuracy may never reach chance.
NOISE_SEARCH_IMAGES = 256
CONTENT_NOISE = (0.1, 0.2, 0.3, 0.4)  # Variances, as in the paper.


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", torch.float32, copy=True).numpy()


def numbered(batches: Batches) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Each batch with the positions of its images."""
    start = 0
    for images in batches:
        yield np.arange(start, start := start + len(images)), images


def torch_generator(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(2**63)))


def restyled(model: nn.Module, layer: str, images: Tensor, styles: np.ndarray) -> np.ndarray:
    """The logits when each image has, at ``layer``, its row of ``styles``. A single row serves all."""
    return to_numpy(run(model, images, {layer: lambda z: restyle(z, torch.tensor(styles, device=z.device))}))


def draw_partners(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each image, another of its class, so that every image is also someone's partner. One alone gets itself."""
    partners = np.arange(len(labels))
    for label in np.unique(labels):
        ring = rng.permutation(np.flatnonzero(labels == label))
        partners[ring] = np.roll(ring, 1)
    return partners


def partner_views(
    model: nn.Module, layer: str, batches: Batches, styles: np.ndarray, partners: np.ndarray
) -> dict[str, np.ndarray]:
    """The views ``"style"`` and ``"content"`` for ``partners`` (draws, n), given every image's own ``styles``.

    Image i with the content of its partner j is image j in the style of i. So only styles are ever kept.
    """

    def in_styles_of(donors: np.ndarray) -> np.ndarray:
        return np.concatenate([restyled(model, layer, images, styles[donors[at]]) for at, images in numbered(batches)])

    return {
        "style": np.stack([in_styles_of(draw) for draw in partners]),
        "content": np.stack([in_styles_of(draw.argsort())[draw] for draw in partners]),
    }


def pixel_range(batches: Batches) -> tuple[float, float]:
    extremes = np.array([(images.min().item(), images.max().item()) for images in batches])
    return float(extremes.min()), float(extremes.max())


def noise_views(
    model: nn.Module, batches: Batches, logits: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Logits under five levels of pixel noise, at which accuracy falls in even steps from its clean value to chance."""
    (low, high), generator = pixel_range(batches), torch_generator(rng)

    def noisy(level: float, chosen: np.ndarray) -> np.ndarray:
        parts = (images[chosen[at]] for at, images in numbered(batches) if chosen[at].any())
        copies = (x + level * (high - low) * torch.randn(x.shape, generator=generator) for x in parts)
        return np.concatenate([to_numpy(run(model, copy.clamp(low, high))) for copy in copies])

    few = rng.permutation(len(labels)) < NOISE_SEARCH_IMAGES
    curve = [np.mean(z.argmax(axis=1) == labels[few]) for z in (logits[few], *(noisy(x, few) for x in NOISE_GRID))]
    wanted = np.linspace(curve[0], 1 / logits.shape[1], N_NOISY_COPIES + 1)[1:]
    levels = np.interp(-wanted, -np.minimum.accumulate(curve), [0, *NOISE_GRID])
    return np.stack([noisy(level, np.ones(len(labels), bool)) for level in levels])


def sensitivities(
    model: nn.Module, layer: str, batches: Batches, donors: list[np.ndarray], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """For each image, the mean variance of its logits under style swaps, and under noise on its content.

    Each array of ``donors`` holds the styles of one source domain, and lends each image one of them at random.
    """
    generator = torch_generator(rng)

    def add_noise(variance: float, features: Tensor) -> Tensor:
        noise = torch.randn(features.shape, generator=generator).to(features.device)
        return (features + variance**0.5 * style_of(features)[:, 1, :, None, None] * noise).to(features.dtype)

    variances = []
    for images in batches:
        clean = to_numpy(run(model, images))
        styled = [restyled(model, layer, images, rng.choice(styles, len(images))) for styles in donors]
        noisy = [to_numpy(run(model, images, {layer: partial(add_noise, variance)})) for variance in CONTENT_NOISE]
        variances.append([np.var([clean, *others], axis=0).mean(axis=1) for others in (styled, noisy)])
    return dict(zip(["style_variance", "content_variance"], np.concatenate(variances, axis=1), strict=True))
