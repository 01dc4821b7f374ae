"""Image benchmarks: decoded once into a disk cache, and split by leaving one domain out."""

import hashlib
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor
from tqdm import tqdm

from ocdlib.core.files import StrPath, atomic_write, cache_folder, digest
from ocdlib.records.run import hold_out, with_copies
from ocdlib.vision.layouts import Listing, open_listing

CACHE_VERSION = 2  # Raise it when a file would be decoded to other pixels.
BATCH_SIZE = 64


@dataclass(frozen=True)
class ImageDomains:
    """Labelled images of several domains. Every array has one row an image."""

    images: np.ndarray  # (n, size, size, 3) uint8; a memory map when it comes from `load_images`
    labels: np.ndarray  # positions in `classes`
    domains: np.ndarray  # names
    splits: np.ndarray  # "train", "val" or "test"
    classes: list[str]
    fingerprint: str
    groups: np.ndarray | None = None  # Images of one patient, or of another group, have one number.

    @property
    def domain_names(self) -> list[str]:
        return np.unique(self.domains).tolist()

    def rows(self, split: str, domains: list[str]) -> np.ndarray:
        """The rows of one split of some domains."""
        return np.flatnonzero((self.splits == split) & np.isin(self.domains, domains))

    def target_rows(self, domain: str) -> np.ndarray:
        """The rows that a left-out domain is scored on: its test split if it has one, or else all of it."""
        test = self.rows("test", [domain])
        return test if len(test) else np.flatnonzero(self.domains == domain)


def load_images(path: StrPath, size: int) -> ImageDomains:
    """Open a benchmark at ``size`` pixels square. Only the first call decodes it.

    ``path`` is a folder or a zip laid out as ``domain/class/image`` or ``domain/split/class/image``, or Parquet
    files with the columns image, domain and label. A domain without a validation split gives up a fifth of each class.
    Images named ``GROUP__anything`` stay with their group in that, and so do copies of a file.
    """
    with open_listing(Path(path)) as listing:
        hashes = np.array([hashlib.sha256(content).hexdigest() for content in listing.contents()])
        cached = cache_folder() / "images" / f"{digest(hashes.tolist())[:16]}-{size}-v{CACHE_VERSION}.npy"
        if not _is_whole(cached):
            _decode_all(listing, size, cached)
    domains = np.array([plain_name(entry.domain) for entry in listing.entries])
    classes, labels = np.unique([plain_name(entry.label) for entry in listing.entries], return_inverse=True)
    if len(set(domains)) < 2 or len(classes) < 2:
        raise ValueError(f"{path} has {len(set(domains))} domains and {len(classes)} classes; two of each are needed.")
    named = [entry.group for entry in listing.entries]
    groups = with_copies(np.where([bool(name) for name in named], named, hashes), hashes)
    given = np.array([entry.split or "train" for entry in listing.entries], "U5")
    splits = _with_validation(given, domains, labels, pd.Series(hashes).groupby(groups).transform("min").to_numpy())
    fingerprint = digest(sorted(zip(hashes, domains, labels.tolist(), splits, strict=True)))[:16]
    images = np.load(cached, mmap_mode="r")
    has_groups = any(named)
    return ImageDomains(images, labels, domains, splits, classes.tolist(), fingerprint, groups if has_groups else None)


def plain_name(name: str) -> str:
    """One spelling for "Real World", "real_world" and "Real-World", and for the two ways to encode an accent."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", name.strip().lower()))


def _is_whole(path: Path) -> bool:
    try:
        np.load(path, mmap_mode="r")
    except (FileNotFoundError, EOFError, ValueError):
        return False
    return True


def _decode_all(listing: Listing, size: int, path: Path) -> None:
    """Write a ``.npy`` file image by image. It is not mapped, because Windows cannot remove a mapped file."""
    shape = (len(listing.entries), size, size, 3)
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for entry, content in zip(tqdm(listing.entries, "decoding", disable=None), listing.contents(), strict=True):
            try:
                pixels = _decode(content, size)
            except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
                raise ValueError(f"{entry.name} is not a readable image ({error}). Replace or remove it.") from error
            file.write(pixels.tobytes())


def _decode(content: bytes, size: int) -> np.ndarray:
    opened = Image.open(io.BytesIO(content))
    image = ImageOps.exif_transpose(opened)
    if image.mode.startswith(("I", "F")):  # Pillow clips grey of more than 8 bits instead of scaling it.
        has_16_bits = image.mode.startswith("I;16") or (image.mode, opened.format) == ("I", "PPM")
        image = Image.fromarray(_as_bytes(np.asarray(image), has_16_bits))
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(on_white.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


def _as_bytes(grey: np.ndarray, has_16_bits: bool) -> np.ndarray:
    """A 32-bit file does not say which value is white, so only the two usual ranges are read."""
    if has_16_bits:
        return (grey >> 8).astype(np.uint8)
    white = 1 if grey.dtype.kind == "f" else 255
    if not 0 <= grey.min() <= grey.max() <= white:
        raise ValueError(
            f"its 32-bit values run from {grey.min():g} to {grey.max():g}, and not within 0 to {white}; "
            "save it with 8 or 16 bits"
        )
    return (grey * (255 / white)).round().astype(np.uint8)


def _with_validation(splits: np.ndarray, domains: np.ndarray, labels: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Give every domain a validation split. A group's images share a hash of content, which makes the draw seeded."""
    unsplit = np.flatnonzero((splits == "train") & ~np.isin(domains, domains[splits == "val"]))
    splits = splits.copy()
    splits[unsplit[hold_out(domains[unsplit], labels[unsplit], hashes[unsplit])]] = "val"
    return splits


def as_pixels(images: np.ndarray | Tensor, device: torch.device | None = None) -> Tensor:
    """(n, H, W, 3) bytes to (n, 3, H, W) floats in [0, 1]. The memory stays channels-last, which is faster."""
    return torch.as_tensor(images, device=device).permute(0, 3, 1, 2) / 255


@dataclass(frozen=True)
class ImageBatches:
    """Some rows of a benchmark, as batches that can be read many times, in one order, without being held in memory."""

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
