"""The benchmarks by name, and the recipes that train on them. Reading these needs no torch.

A *recipe* holds the settings of a training. A *profile* is the text that names a model among a benchmark's records.
For a model of ``ocdlib train``, that is a recipe's name and any overrides, as in ``cpu,epochs=8,flip=true``.
"""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ocdlib.core.checks import check_choice, check_count, check_number
from ocdlib.core.parameters import typed

# Losses that calibrate a model as it trains. The record of such a model holds only its logits.
CALIBRATING_LOSSES = {"mixup": "Mixup", "focal": "Focal loss", "mdca": "MDCA", "mbls": "MbLS"}
# The titles of what may be added to a recipe's plain training. Records and runs keep it in the field `augmentation`.
TRAINING_VARIANTS = {"plain": "Plain", "mixstyle": "MixStyle", "dsu": "DSU", **CALIBRATING_LOSSES}
ROLES = DESIGN, CONFIRMATION, YOURS = "design", "confirmation", "yours"
DATA = IMAGES, TEXT, TABLE, OUTPUTS = "images", "text", "table", "outputs of others"


@dataclass(frozen=True)
class Recipe:
    """The settings of one training.

    Attributes
    ----------
    backbone
        A timm model's name, a `transformers` model's as ``owner/name`` or its folder, or ``"small_cnn"``.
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
        ``"logistic"`` or ``"trees"``, or either one tuned on the sources: ``"tuned"`` or ``"tuned_trees"``.
    """

    encoder: str = ""
    size: int = 0
    rows: int = 6000
    head: str = "logistic"

    def __post_init__(self) -> None:
        check_count(self.size, "size", 0)
        check_count(self.rows, "rows", 20)
        check_choice(self.head, "head", ["logistic", "trees", "tuned", "tuned_trees"])


@dataclass(frozen=True)
class Benchmark:
    """How a benchmark is shown and recorded.

    Attributes
    ----------
    role
        ``"design"`` if we looked at its scores while we made our methods, ``"confirmation"`` if it is first scored
        once they are frozen, and ``"yours"`` if the book has no records of it.
    data
        One of `DATA`, or empty for a user's own benchmark.
    ships_features
        Whether its terms let us pass on its rows or vectors. If not, the shipped records lack them.
    digits
        Whether its images are small, and change class when they are mirrored.
    max_rows
        The most validation and target images that the record of a fine-tuned model holds.
    extras
        Whether its fine-tuned models also record what only the chapters on the CTS paper read.
    frozen_rows
        The most examples that the record of a frozen encoder holds.
    encoder
        Its frozen encoder, where the default cannot read it.
    left_out
        Domains of its table that are not used.
    """

    title: str
    role: str = YOURS
    data: str = ""
    ships_features: bool = True
    digits: bool = False
    cpu_epochs: int = 4
    max_rows: tuple[int | None, int | None] = (None, None)
    extras: bool = True
    frozen_rows: int = FrozenRecipe.rows
    encoder: str = ""
    left_out: tuple[str, ...] = ()


BENCHMARKS = {
    "pacs": Benchmark("PACS", DESIGN, IMAGES),
    "digits4": Benchmark("Digits-4", DESIGN, IMAGES, digits=True, max_rows=(1200, 2000), frozen_rows=4000),
    "office_caltech10": Benchmark("Office-Caltech-10", DESIGN, IMAGES, cpu_epochs=6),
    "vlcs": Benchmark("VLCS", YOURS, IMAGES),
    "office_home": Benchmark("Office-Home", YOURS, IMAGES),
    "digits_dg": Benchmark("Digits-DG", YOURS, IMAGES, digits=True),
    "aerial5": Benchmark("Aerial-5", DESIGN, IMAGES, extras=False),
    "office31": Benchmark("Office-31", DESIGN, IMAGES, extras=False),
    "sentiment3": Benchmark("Sentiment-3", DESIGN, TEXT),
    # MR holds the film reviews that Sentiment-3 has too.
    "fdu_mtl": Benchmark("FDU-MTL", DESIGN, TEXT, frozen_rows=9000, left_out=("MR",)),
    "gas_drift": Benchmark("Gas drift", DESIGN, TABLE, frozen_rows=7000),
    "heart_disease": Benchmark("Heart disease", DESIGN, TABLE),
    "oulad": Benchmark("OULAD", DESIGN, TABLE),
}
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The further benchmarks. They are loaded only by name, so that none is scored by accident.
FURTHER = {
    # These three keep the flips: a mirrored fundus is the other eye's, and a lesion has no left or right.
    "fundus_glaucoma": Benchmark("Glaucoma", DESIGN, IMAGES, ships_features=False, extras=False),
    "skin_ham10000": Benchmark("Skin lesions", DESIGN, IMAGES, extras=False),
    "fundus_dr": Benchmark("Retinopathy", DESIGN, IMAGES, ships_features=False, extras=False),
    "physionet_icu": Benchmark("Intensive care", DESIGN, TABLE),
    "diabetes_readmission": Benchmark("Readmission", DESIGN, TABLE),
    "rain_australia": Benchmark("Rain in Australia", DESIGN, TABLE, ships_features=False),
    "bank_marketing": Benchmark("Bank marketing", DESIGN, TABLE),
    "emg_gestures": Benchmark("Hand gestures", DESIGN, TABLE),
    "spoken_digits": Benchmark("Spoken digits", DESIGN, TABLE),
    "beijing_air": Benchmark("Beijing air", DESIGN, TABLE),
    "well_lithology": Benchmark("Rock in wells", DESIGN, TABLE),
    "bike_demand": Benchmark("Bike demand", DESIGN, TABLE),
    "census_income": Benchmark("Census income", DESIGN, TABLE),
    "mnli_genre": Benchmark("MultiNLI genres", DESIGN, TEXT),
    "masakhanews": Benchmark("MasakhaNEWS", DESIGN, TEXT, encoder=MULTILINGUAL),
    "dialogue_acts": Benchmark("Dialogue acts", DESIGN, TEXT),
    "central_banks": Benchmark("Central banks", DESIGN, TEXT),
    "mmlu": Benchmark("MMLU", DESIGN, OUTPUTS),
    "llm_confidence": Benchmark("LLM token confidence", DESIGN, OUTPUTS),
    "llm_stated": Benchmark("LLM stated confidence", DESIGN, OUTPUTS),
    "soccer": Benchmark("Soccer forecasts", DESIGN, OUTPUTS),
    "gusto_mortality": Benchmark("Death after a heart attack", DESIGN, TABLE, frozen_rows=18_000),
    "anes_vote": Benchmark("US elections", DESIGN, TABLE, ships_features=False),
    "pisa_maths": Benchmark("PISA mathematics", DESIGN, TABLE),
    "thermal_comfort": Benchmark("Thermal comfort", DESIGN, TABLE, ships_features=False),
    "insurance_lapse": Benchmark("Insurance lapses", DESIGN, TABLE),
    "airbnb_superhost": Benchmark("Airbnb superhosts", DESIGN, TABLE, ships_features=False),
    "crisis_tweets": Benchmark("Crisis tweets", DESIGN, TEXT, encoder=MULTILINGUAL),
    "github_issues": Benchmark("Bug reports", DESIGN, TEXT, ships_features=False),
    "rain_or_snow": Benchmark("Rain or snow", CONFIRMATION, TABLE),
    "nz_vowels": Benchmark("New Zealand vowels", CONFIRMATION, TABLE),
    "desert_rodents": Benchmark("Desert rodents", CONFIRMATION, TABLE),
    "animal_shelter": Benchmark("Animal shelter", CONFIRMATION, TABLE),
    "hpc_jobs": Benchmark("Computing jobs", CONFIRMATION, TABLE),
    "student_dropout": Benchmark("Student dropout", CONFIRMATION, TABLE),
    "gesture_phase": Benchmark("Gesture phases", CONFIRMATION, TABLE),
    "bed_exit_rfid": Benchmark("Leaving the bed", CONFIRMATION, TABLE),
    "politeness_language": Benchmark("Politeness", CONFIRMATION, TEXT, encoder=MULTILINGUAL),
    "legal_roles": Benchmark("Sentences of judgments", CONFIRMATION, TEXT),
    "youtube_spam": Benchmark("YouTube spam", CONFIRMATION, TEXT),
    "health_answers": Benchmark("Health answers", CONFIRMATION, TEXT),
    "waste4": Benchmark("Waste-4", CONFIRMATION, IMAGES, ships_features=False, extras=False),
    "hand_rps": Benchmark("Hand signs", CONFIRMATION, IMAGES, ships_features=False, extras=False),
    "ai_text_detector": Benchmark("AI text detector", DESIGN, OUTPUTS),
    "sports_forecasts": Benchmark("Sports forecasts", DESIGN, OUTPUTS),
}
BENCHMARKS |= FURTHER
FROZEN = "frozen"  # The recipe that trains no network. The others fine-tune one.
RECIPES = {
    "cpu": Recipe("resnet18.a1_in1k", size=96, epochs=4, frozen=("conv1", "bn1", "layer1")),
    "paper": Recipe("resnet18.tv_in1k", size=224, epochs=50, optimizer="sgd", crop=True),
    "paper-short": Recipe("resnet18.tv_in1k", size=224, epochs=5, optimizer="sgd", crop=True),
    # The a1 weights are several times larger in scale, so the paper's SGD would barely move them.
    "paper-adamw": Recipe("resnet18.a1_in1k", size=224, epochs=50, learning_rate=1e-4, crop=True),
}
TRANSFORMER = re.compile(r"(^|/)(vit|deit|beit|swin|dino)")
TRANSFORMER_LEARNING_RATE = 5e-5  # AdamW at a ResNet's rate wipes out what a transformer has learned.


def benchmark(name: str) -> Benchmark:
    """A known benchmark, or a user's own."""
    return BENCHMARKS.get(name, Benchmark(name))


def recipe_name(profile: str) -> str:
    """The name that a profile starts with, without its overrides."""
    base = profile.split(",")[0]
    check_choice(base, "profile", [*RECIPES, FROZEN])
    return base


def is_frozen(profile: str) -> bool:
    return profile.split(",")[0] == FROZEN


def recipe(name: str, profile: str) -> Recipe:
    """The recipe of a fine-tuning profile on a benchmark."""
    base = recipe_name(profile)
    chosen = RECIPES[base]
    if base == "cpu":
        chosen = replace(chosen, epochs=benchmark(name).cpu_epochs)
    if name not in BENCHMARKS:  # Mirroring may change the class of a user's images, as it does for writing.
        chosen = replace(chosen, flip=False)
    if benchmark(name).digits:
        chosen = replace(chosen, size=32, flip=False, crop=False, frozen=())
    given = _overrides(profile, {key: value for key, value in asdict(chosen).items() if key != "frozen"})
    if "backbone" in given:  # What is safe to freeze, and where styles are swapped, depend on the backbone.
        chosen = replace(chosen, frozen=(), layer="")
        if _is_transformer(given["backbone"]) and given.get("optimizer", chosen.optimizer) == "adamw":
            chosen = replace(chosen, learning_rate=TRANSFORMER_LEARNING_RATE)
    return replace(chosen, **given)


def frozen_recipe(name: str, profile: str) -> FrozenRecipe:
    """The recipe of the profile ``frozen`` on a benchmark."""
    chosen = FrozenRecipe(benchmark(name).encoder, rows=benchmark(name).frozen_rows)
    return replace(chosen, **_overrides(profile, asdict(chosen)))


def _overrides(profile: str, defaults: dict[str, Any]) -> dict[str, Any]:
    pairs = (override.partition("=") for override in profile.split(",")[1:])
    return typed({key: value for key, _, value in pairs}, defaults)


def _is_transformer(backbone: str) -> bool:
    """A folder may have any name, so its configuration is asked. That of a timm model has the key ``architecture``."""
    if (path := Path(backbone, "config.json")).is_file():
        config = json.loads(path.read_text(encoding="utf-8"))
        backbone = config.get("architecture") or config.get("model_type", "")
    return bool(TRANSFORMER.search(backbone))
