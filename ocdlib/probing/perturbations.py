"""A model's logits for altered images: the swaps of CTS, the noise of PerturbTS, and the probes of CTS's Figure 1.

The *style* of a feature map is each channel's mean and standard deviation over space, or over a transformer's tokens.
Swapping it is adaptive instance normalisation (Huang and Belongie 2017).
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

from ocdlib.probing.frozen import Batches, Call, FrozenModel, as_call

SHIFT = 12  # An image is shifted by its side divided by this.
MAX_COLOURS = 4
MIRROR_SIGNIFICANCE = 0.05
N_NOISY_COPIES = 5
NOISE_GRID = np.geomspace(0.02, 2, 8)  # In units of the pixel range. The cap matters: accuracy may never reach chance.
NOISE_SEARCH_IMAGES = 256
CONTENT_NOISE = (0.1, 0.2, 0.3, 0.4)  # Variances, as in the paper.


def style_of(features: Tensor) -> Tensor:
    """(n, C, H, W) to (n, 2, C): each channel's mean, then its standard deviation."""
    features = features.float()
    mean = features.mean(dim=(2, 3), keepdim=True)
    deviation = ((features - mean).square().mean(dim=(2, 3)) + 1e-6).sqrt()
    return torch.stack([mean.flatten(1), deviation], dim=1)


def restyle(features: Tensor, style: Tensor, own: Tensor | None = None) -> Tensor:
    """Keep the content of ``features`` and give it ``style``, which is (n, 2, C) or (1, 2, C)."""
    own = style_of(features) if own is None else own
    style = style.to(features.device)
    scale = style[:, 1] / own[:, 1]
    shift = style[:, 0] - own[:, 0] * scale
    return torch.addcmul(shift[..., None, None], features, scale[..., None, None]).to(features.dtype)


def to_numpy(tensor: Tensor) -> np.ndarray:
    """NumPy makes the copy. Small copies by torch, kept between batches, split the heap and cost gigabytes."""
    return tensor.to("cpu", torch.float32).numpy().copy()


def numbered(batches: Batches) -> Iterator[tuple[np.ndarray, Call]]:
    """Each batch with the positions of its images."""
    start = 0
    for call in map(as_call, batches):
        yield start + np.arange(len(call.images)), call
        start += len(call.images)


def torch_generator(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(2**63)))


def moved(images: Tensor, flip: bool) -> Tensor:
    """Images mirrored, or shifted down and right. Their colours may be on the last axis, as image files have them."""
    height, width = (1, 2) if images.shape[1] > MAX_COLOURS >= images.shape[3] else (2, 3)
    if flip:
        return images.flip(width)
    for axis in (height, width):
        positions = torch.arange(images.shape[axis], device=images.device) - max(1, images.shape[axis] // SHIFT)
        images = images.index_select(axis, positions.clamp(min=0))
    return images


def mirroring_harms(logits: np.ndarray, mirrored: np.ndarray, labels: np.ndarray) -> bool:
    """McNemar's exact test of whether mirroring lowers accuracy: over all images, or in any class (Bonferroni)."""
    was_right, is_right = logits.argmax(axis=1) == labels, mirrored.argmax(axis=1) == labels
    lost, gained = np.bincount(labels, was_right & ~is_right), np.bincount(labels, ~was_right & is_right)
    p_all = binom.cdf(gained.sum(), gained.sum() + lost.sum(), 0.5)
    p_class = binom.cdf(gained, gained + lost, 0.5).min() * np.count_nonzero(gained + lost)
    return bool(lost.any() and 2 * min(p_all, p_class) < MIRROR_SIGNIFICANCE)


def restyled(model: FrozenModel, layer: str, call: Call, styles: np.ndarray) -> np.ndarray:
    """The logits when each image has, at ``layer``, its row of ``styles``. A single row serves all."""
    return to_numpy(model.logits(call, {layer: partial(restyle, style=torch.tensor(styles))}))


def draw_partners(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each image, another of its class, so that every image is also someone's partner. One alone gets itself."""
    partners = np.arange(len(labels))
    for label in np.unique(labels):
        cycle = rng.permutation(np.flatnonzero(labels == label))
        partners[cycle] = np.roll(cycle, 1)
    return partners


def partner_views(
    model: FrozenModel, layer: str, batches: Batches, styles: np.ndarray, partners: np.ndarray
) -> dict[str, np.ndarray]:
    """The views ``"style"`` and ``"content"`` for ``partners`` (draws, n), given every image's own ``styles``.

    Image i with the content of its partner j is image j in the style of i. So only styles are ever kept.
    """

    def in_styles_of(donors: np.ndarray) -> np.ndarray:
        return np.concatenate([restyled(model, layer, call, styles[donors[at]]) for at, call in numbered(batches)])

    return {
        "style": np.stack([in_styles_of(draw) for draw in partners]),
        "content": np.stack([in_styles_of(draw.argsort())[draw] for draw in partners]),
    }


def pixel_range(batches: Batches) -> tuple[float, float]:
    extremes = np.array([[extreme.item() for extreme in as_call(batch).images.aminmax()] for batch in batches])
    return float(extremes.min()), float(extremes.max())


def noise_views(
    model: FrozenModel, batches: Batches, logits: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Logits under five levels of pixel noise, at which accuracy falls in even steps from its clean value to chance."""
    low, high = pixel_range(batches)
    generator = torch_generator(rng)

    def with_noise(call: Call, level: float) -> Call:
        images = call.images
        copy = (images + level * (high - low) * torch.randn(images.shape, generator=generator)).clamp(low, high)
        if not images.is_floating_point():
            return call.with_images(copy.round().to(images.dtype))
        return call.with_images(copy if model.casts else copy.to(images.dtype))

    def noisy(level: float, chosen: np.ndarray) -> np.ndarray:
        parts = (call.rows(chosen[at]) for at, call in numbered(batches) if chosen[at].any())
        return np.concatenate([to_numpy(model.logits(with_noise(call, level))) for call in parts])

    searched_on = rng.permutation(len(labels)) < NOISE_SEARCH_IMAGES
    curve = [
        np.mean(z.argmax(axis=1) == labels[searched_on])
        for z in (logits[searched_on], *(noisy(x, searched_on) for x in NOISE_GRID))
    ]
    target_accuracies = np.linspace(curve[0], 1 / logits.shape[1], N_NOISY_COPIES + 1)[1:]
    levels = np.interp(-target_accuracies, -np.minimum.accumulate(curve), [0, *NOISE_GRID])
    return np.stack([noisy(level, np.ones(len(labels), bool)) for level in levels])


def sensitivities(
    model: FrozenModel, layer: str, batches: Batches, donors: list[np.ndarray], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """For each image, the mean variance of its logits under style swaps, and under noise on its content.

    Each array of ``donors`` holds the styles of one source domain, and lends each image one of them at random.
    """
    generator = torch_generator(rng)

    def add_noise(variance: float, features: Tensor) -> Tensor:
        noise = torch.randn(features.shape, generator=generator).to(features.device)
        return (features + variance**0.5 * style_of(features)[:, 1, :, None, None] * noise).to(features.dtype)

    variances = []
    for call in map(as_call, batches):
        clean = to_numpy(model.logits(call))
        styled = [restyled(model, layer, call, rng.choice(styles, len(clean))) for styles in donors]
        noisy = [to_numpy(model.logits(call, {layer: partial(add_noise, variance)})) for variance in CONTENT_NOISE]
        variances.append([np.var([clean, *others], axis=0).mean(axis=1) for others in (styled, noisy)])
    return dict(zip(["style_variance", "content_variance"], np.concatenate(variances, axis=1), strict=True))
