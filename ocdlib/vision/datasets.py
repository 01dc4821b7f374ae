"""Image benchmarks: decoded once into a disk cache, and split by leaving one domain out."""

import hashlib
import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from ocdlib.files import StrPath, cache_folder, digest, whole_or_nothing
from ocdlib.vision.layouts import Listing, open_listing

VALIDATION_SHARE = 0.2


@dataclass(frozen=True)
class ImageDomains:
    """Labelled images of several domains. Every array has one row an image."""

    images: np.ndarray  # (n, size, size, 3) uint8; a memory map when it comes from `load_images`
    labels: np.ndarray  # positions in `classes`
    domains: np.ndarray  # names
    splits: np.ndarray  # "train", "val" or "test"
    classes: list[str]
    fingerprint: str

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
    """
    with open_listing(Path(path)) as listing:
        hashes = np.array([hashlib.sha256(content).hexdigest() for content in listing.contents()])
        cached = cache_folder() / "images" / f"{digest(hashes.tolist())[:16]}-{size}.npy"
        if not cached.exists():
            _decode_all(listing, size, cached)
    domains = np.array([plain_name(entry.domain) for entry in listing.entries])
    classes, labels = np.unique([plain_name(entry.label) for entry in listing.entries], return_inverse=True)
    if len(set(domains)) < 2 or len(classes) < 2:
        raise ValueError(f"{path} has {len(set(domains))} domains and {len(classes)} classes; two of each are needed.")
    splits = _hold_out(np.array([entry.split or "train" for entry in listing.entries], "U5"), domains, labels, hashes)
    fingerprint = digest(sorted(zip(hashes, domains, labels.tolist(), splits, strict=True)))[:16]
    return ImageDomains(np.load(cached, mmap_mode="r"), labels, domains, splits, classes.tolist(), fingerprint)


def plain_name(name: str) -> str:
    """One spelling for "Real World", "real_world" and "Real-World"."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _decode_all(listing: Listing, size: int, path: Path) -> None:
    count = len(listing.entries)
    with whole_or_nothing(path) as scratch:
        images = np.lib.format.open_memmap(scratch, "w+", np.uint8, (count, size, size, 3))
        for row, content in enumerate(tqdm(listing.contents(), "decoding", count, disable=None)):
            try:
                images[row] = _decode(content, size)
            except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
                name = listing.entries[row].name
                raise ValueError(f"{name} is not a readable image ({error}). Replace or remove it.") from error
        images.flush()
        del images  # Windows cannot rename a file that is still mapped.


def _decode(content: bytes, size: int) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode.startswith("I;16"):  # Pillow clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(on_white.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


def _hold_out(splits: np.ndarray, domains: np.ndarray, labels: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Give every domain a validation split. Drawing by content hash is seeded, and keeps copies on one side."""
    unsplit = (splits == "train") & ~np.isin(domains, domains[splits == "val"])
    held_out: list[str] = []
    for domain, label in set(zip(domains[unsplit], labels[unsplit], strict=True)):
        distinct = np.unique(hashes[unsplit & (domains == domain) & (labels == label)])
        held_out.extend(distinct[: round(VALIDATION_SHARE * len(distinct))])
    return np.where(unsplit & np.isin(hashes, held_out), "val", splits)
