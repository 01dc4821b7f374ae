"""How a model is trained. This stands apart from `ocdlib.vision` so that records are found without torch."""

from dataclasses import dataclass

from ocdlib.core.checks import check_choice, check_count, check_number


@dataclass(frozen=True)
class Recipe:
    """The settings of one training.

    Attributes
    ----------
    backbone
        A timm model's name, a `transformers` model's as ``owner/name``, or ``"small_cnn"``.
    size
        The side of the square images, in pixels.
    optimizer
        ``"adamw"`` with a one-cycle schedule, or ``"sgd"`` with momentum and a cosine schedule.
    frozen
        Top-level layers that keep their pretrained weights. Their batch-norm statistics still adapt.
    flip, crop
        Whether half the images are mirrored, and whether half are enlarged by an eighth and cropped.
    layer
        Where the trained model's styles are swapped. If empty, an early stage is found.
    """

    backbone: str
    size: int
    epochs: int
    optimizer: str = "adamw"
    learning_rate: float = 1e-3
    batch_size: int = 64
    frozen: tuple[str, ...] = ()
    flip: bool = True
    crop: bool = False
    layer: str = "layer1"

    def __post_init__(self) -> None:
        check_count(self.size, "size", 8)
        check_count(self.epochs, "epochs")
        check_count(self.batch_size, "batch_size", 2)
        check_number(self.learning_rate, "learning_rate")
        check_choice(self.optimizer, "optimizer", ["adamw", "sgd"])


@dataclass(frozen=True)
class FrozenRecipe:
    """The settings of one pass of a frozen encoder, and of the heads that are fitted on what it gives.

    Attributes
    ----------
    encoder
        A `transformers` model's name or folder. If empty, the default for images or for texts.
    size
        The side of the square images in pixels, or the most tokens read of a text. If 0, the default.
    rows
        The most examples that a record keeps.
    head
        ``"logistic"`` or ``"trees"``.
    """

    encoder: str = ""
    size: int = 0
    rows: int = 6000
    head: str = "logistic"

    def __post_init__(self) -> None:
        check_count(self.size, "size", 0)
        check_count(self.rows, "rows", 20)
        check_choice(self.head, "head", ["logistic", "trees"])
