"""Four small domains of digits, drawn offline from what scikit-learn and matplotlib ship."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits, load_sample_images

from ocdlib.core.checks import check_number
from ocdlib.core.files import digest
from ocdlib.records.run import VALIDATION_SHARE
from ocdlib.vision.datasets import ImageDomains

SIZE = 24
FONTS = ["DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSerif", "STIXGeneralBol"]


def make_digit_domains(n_images: int = 800, random_state: int = 0) -> ImageDomains:
    """Digits of 24 pixels in four domains of ``n_images`` each, a fifth of them for validation.

    ``chalk`` is handwriting, light on dark. ``graffiti`` is other handwriting, cut into photos. ``print`` is type in
    colour on plain paper. ``street`` is type on photos.

    Parameters
    ----------
    n_images : int, default=800
        The size of each domain, from 50 to 898.
    random_state : int, default=0

    Returns
    -------
    ImageDomains
        With ``images`` of shape (n_samples, 24, 24, 3) as bytes, and ``labels`` and ``domains`` of shape (n_samples,).
        ``rows(split, domains)`` gives the rows of ``"train"`` or ``"val"`` in some domains.
    """
    check_number(n_images, "n_images", 50, 898)
    rng = np.random.default_rng(random_state)
    handwriting = load_digits()
    photos = load_sample_images().images
    chalk, graffiti = rng.permutation(len(handwriting.target))[: 2 * n_images].reshape(2, -1)
    typed = rng.integers(10, size=(2, n_images))

    def colours(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (n_images, 1, 1, 3))

    def patches() -> np.ndarray:
        return np.stack([_patch(photos[rng.integers(len(photos))], rng) for _ in range(n_images)])

    def written(rows: np.ndarray) -> np.ndarray:
        return np.stack([_placed(Image.fromarray(np.uint8(255 / 16 * handwriting.images[row])), rng) for row in rows])

    def set_in_type(digits: np.ndarray) -> np.ndarray:
        return np.stack([_placed(_glyph(digit, rng), rng) for digit in digits])

    def painted(ink: np.ndarray, colour: np.ndarray, ground: np.ndarray) -> np.ndarray:
        return ink * colour + (1 - ink) * ground

    domains = {
        "chalk": painted(written(chalk), colours(0.7, 1), colours(0, 0.25)),
        "graffiti": abs(patches() - written(graffiti)),
        "print": painted(set_in_type(typed[0]), colours(0, 0.6), colours(0.6, 1)),
        "street": painted(set_in_type(typed[1]), colours(0, 1), patches()),
    }
    images = np.concatenate(list(domains.values()))
    images = (255 * (images + rng.normal(0, 0.04, images.shape)).clip(0, 1)).astype(np.uint8)
    labels = np.concatenate([handwriting.target[chalk], handwriting.target[graffiti], *typed])
    splits = np.tile(np.where(np.arange(n_images) < VALIDATION_SHARE * n_images, "val", "train"), len(domains))
    fingerprint = digest(["digit domains", n_images, random_state])[:16]
    return ImageDomains(images, labels, np.repeat(list(domains), n_images), splits, list("0123456789"), fingerprint)


def _glyph(digit: int, rng: np.random.Generator) -> Image.Image:
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{rng.choice(FONTS)}.ttf"), 40)
    glyph = Image.new("L", (36, 36))
    ImageDraw.Draw(glyph).text((18, 18), str(digit), fill=255, font=font, anchor="mm")
    return glyph


def _placed(glyph: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """The glyph at a random size, place and slant, as ink from 0 to 1, (SIZE, SIZE, 1)."""
    side = int(rng.integers(17, SIZE))
    canvas = Image.new("L", (SIZE, SIZE))
    left, top = rng.integers(SIZE - side + 1, size=2).tolist()
    canvas.paste(glyph.resize((side, side), Image.Resampling.BICUBIC), (left, top))
    return np.asarray(canvas.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR))[..., None] / 255


def _patch(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    top, left = (rng.integers(side - SIZE) for side in photo.shape[:2])
    return photo[top : top + SIZE, left : left + SIZE] / 255
