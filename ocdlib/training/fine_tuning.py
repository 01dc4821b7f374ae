"""Fine-tune a network for each missing run of an image benchmark, probe it, and record what it says."""

import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.base import clone
from sklearn.decomposition import PCA
from tqdm import tqdm

from ocdlib.core.checks import check_choice
from ocdlib.core.files import cache_folder, digest
from ocdlib.core.outputs import FIELDS, Outputs
from ocdlib.methods import METHODS
from ocdlib.probing.perturbations import draw_partners, partner_views, sensitivities
from ocdlib.probing.probes import Probe, make_probe
from ocdlib.records import benchmarks
from ocdlib.records.benchmarks import Recipe, benchmark, recipe_name
from ocdlib.records.catalogue import check_training_data
from ocdlib.records.fine_tuned import ALL_FEATURES, EXPERIMENT, pack
from ocdlib.records.store import Arrays, Parameters, Record, Result, nest, seed_of
from ocdlib.training.data import overview
from ocdlib.vision.datasets import ImageBatches, ImageDomains, load_images, plain_name
from ocdlib.vision.models import autocast, best_device, build_model, describe_device
from ocdlib.vision.training import train

N_COMPONENTS = 32
MAX_TEMPERATURE = np.finfo(np.float16).max  # A model that has learned nothing gets more than a record can hold.
SECONDS_BETWEEN_LINES = 30
LINE_WIDTH = 79  # A line covers the bar of the whole grid, which is then drawn below it.


@dataclass(frozen=True)
class Grid:
    """Which networks to train, and where. There is one for each seed and domain."""

    seeds: Sequence[int] = range(5)
    domains: Sequence[str] = ()  # If empty, all.
    augmentation: str = "plain"
    single_source: bool = False  # Whether a network's domain is its only source, or else its target.
    scheduler: str | None = None


class Progress:
    """The progress of the run ``name``, in whole lines, since the bars of several processes overwrite each other."""

    def __init__(self, name: str, epochs: int) -> None:
        self.name = name
        self.epochs = epochs
        self._first: tuple[int, float] | None = None  # The first batch of this process, and when it ended.
        self._last_line = 0.0

    def say(self, text: str) -> None:
        print("\r" + f"{self.name}: {text}".ljust(LINE_WIDTH), file=sys.stderr, flush=True)
        self._last_line = time.monotonic()

    def on_batch(self, done: int, total: int) -> None:
        """Report the first batch, and then one every half minute."""
        now = time.monotonic()
        place = f"epoch {(done - 1) * self.epochs // total + 1} of {self.epochs}, batch {done} of {total}"
        if self._first is None:
            self._first = done, now
            self.say(place)
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            first_batch, start = self._first
            seconds_left = (now - start) / (done - first_batch) * (total - done)
            self.say(f"{place}, {tqdm.format_interval(seconds_left)} left")


@dataclass(frozen=True)
class ProbedImages:
    """Some images, and what a model said about them."""

    images: ImageBatches
    outputs: Outputs

    @property
    def labels(self) -> np.ndarray:
        return self.images.data.labels[self.images.rows]

    @property
    def domains(self) -> np.ndarray:
        return self.images.data.domains[self.images.rows]


def train_benchmark(name: str, path: Path, profile: str, grid: Grid, workers: int | None, redo: bool) -> list[Record]:
    """The records of a benchmark's runs, training those that are missing."""
    check_choice(grid.augmentation, "augmentation", benchmarks.TRAINING_VARIANTS)
    recipe = benchmarks.recipe(name, profile)
    path = path.absolute()
    data = load_images(path, recipe.size)
    print(overview(name, "images", data.domains, data.labels, data.classes), flush=True)
    domains = list(dict.fromkeys(map(plain_name, grid.domains)))
    for domain in domains:
        check_choice(domain, "domain", data.domain_names)
    if grid.single_source and len(data.domain_names) < 3:
        raise ValueError("Training, calibrating and testing on different domains needs three or more.")
    for domain in data.domain_names:
        if not len(data.rows("val", [domain])) or len(data.rows("train", [domain])) < 2:
            counted = "images" if data.groups is None else "groups (the start of a file's name, up to __)"
            raise ValueError(f"The domain {domain} has too few {counted} to train on some and validate on others.")
    role = "source" if grid.single_source else "target"
    tasks = [
        {"benchmark": name, "profile": profile, "augmentation": grid.augmentation, role: domain, "seed": seed}
        for seed in grid.seeds
        for domain in domains or data.domain_names
    ]
    _check_recipe(name, profile, recipe)
    check = partial(check_training_data, EXPERIMENT, name, profile, data.fingerprint, redo)
    if workers is None and best_device().type != "cpu":
        workers = 1
    work = partial(compute, path)
    return EXPERIMENT.run(work, tasks, workers=workers, scheduler=grid.scheduler, redo=redo, check=check)


def _check_recipe(name: str, profile: str, recipe: Recipe) -> None:
    """Runs that share a profile count as seeds of one model, so they must all be mirrored or all not."""
    for path, header in EXPERIMENT.headers("benchmark", benchmark=name, profile=profile).items():
        if (flip := header["details"].get("recipe", {}).get("flip", recipe.flip)) != recipe.flip:
            raise ValueError(
                f"{path} was trained with flip={str(flip).lower()}, which the profile {profile} no longer means. "
                "Give this data another name, or remove the records of that profile."
            )


def compute(path: Path, task: Parameters) -> Result:
    """Train one model, and record what it says on each arrangement of domains that it serves."""
    role = "source" if "source" in task else "target"
    name = f"{task['benchmark']}, {role} {task[role]}, seed {task['seed']}"
    try:
        return _compute(path, task, name)
    except ValueError as error:
        raise ValueError(f"The run {name} has no record. {error}") from error


def _compute(path: Path, task: Parameters, name: str) -> Result:
    torch.set_num_threads(1)
    recipe = benchmarks.recipe(task["benchmark"], task["profile"])
    data = load_images(path, recipe.size)
    source = task.get("source")
    trained_on = [source] if source else [domain for domain in data.domain_names if domain != task["target"]]
    targets = [domain for domain in data.domain_names if domain not in trained_on]
    training = ImageBatches(data, data.rows("train", trained_on))

    # The probe comes before the training, so that a wrong layer costs no time.
    model = build_model(recipe.backbone, len(data.classes), recipe.size, pretrained=False)
    probe = make_probe(model, next(iter(training)), recipe.layer or None, recipe.flip)
    if probe.layer is None:
        raise ValueError(f"No layer of {recipe.backbone} was found to swap styles at. Name one as the profile's layer.")
    progress = Progress(name, recipe.epochs)
    probe.model.module = train(
        data,
        training.rows,
        recipe,
        augmentation=task["augmentation"],
        random_state=seed_of(task),
        checkpoint=cache_folder() / "checkpoints" / f"{digest([task, asdict(recipe), data.fingerprint])[:24]}.pt",
        on_batch=progress.on_batch,
    )

    samples = []
    for target in targets:
        calibrated_on = [domain for domain in targets if domain != target] if source else trained_on
        samples.append(_samples(data, calibrated_on, target, task["benchmark"]))
    device = best_device()
    with autocast(device):
        if task["augmentation"] in benchmarks.CALIBRATING_LOSSES:
            arrangements = [_logits_only(probe, validation, test) for validation, test in samples]
        else:
            progress.say("probing the training images")
            pca = _remember_training(probe, training)
            arrangements = [_probed(task, probe, pca, *sample, progress) for sample in samples]
    arrays: Arrays = {}
    for number, arrangement in enumerate(arrangements):
        _check_finite(arrangement)
        arrays |= nest(str(number), arrangement)
    details = {
        "recipe": asdict(recipe) | {"layer": probe.layer},
        **describe_device(device),
        "classes": data.classes,
        "domains": data.domain_names,
        "targets": targets,
        "stages": probe.stages,
    }
    return Result(arrays, data.fingerprint, details)


def _samples(
    data: ImageDomains, calibrated_on: list[str], target: str, benchmark: str
) -> tuple[ImageBatches, ImageBatches]:
    """The validation and target images that a record holds. Every seed's model meets the same ones."""
    rng = np.random.default_rng(0)
    max_validation, max_test = benchmarks.benchmark(benchmark).max_rows
    validation = rng.permutation(data.rows("val", calibrated_on))[:max_validation]
    test = rng.permutation(data.target_rows(target))[:max_test]
    return ImageBatches(data, np.sort(validation)), ImageBatches(data, np.sort(test))


def _remember_training(probe: Probe, training: ImageBatches) -> PCA:
    """Let the probe measure distances to the training images, and find the components that a record keeps."""
    described = probe.describe(training)
    probe.remember("train", described)
    return PCA(min(N_COMPONENTS, *described.features.shape), svd_solver="covariance_eigh").fit(described.features)


def _logits_only(probe: Probe, validation_images: ImageBatches, test_images: ImageBatches) -> Arrays:
    validation, test = (ProbedImages(images, probe.measure(images, ())) for images in (validation_images, test_images))
    return nest("validation", _packed(validation)) | nest("test", _packed(test))


def _probed(
    task: Parameters,
    probe: Probe,
    pca: PCA,
    validation_images: ImageBatches,
    test_images: ImageBatches,
    progress: Progress,
) -> Arrays:
    data, rows = validation_images.data, validation_images.rows
    rng = np.random.default_rng(seed_of(task))
    progress.say("probing the validation images")
    validation = ProbedImages(
        validation_images, probe.fit(validation_images, data.labels[rows], data.domains[rows], FIELDS, rng)
    )
    accuracy = np.mean(validation.outputs.logits.argmax(axis=1) == validation.labels)
    progress.say(f"{accuracy:.1%} right on validation images; probing the target")
    test = ProbedImages(test_images, probe.measure(test_images, FIELDS))
    further = measure_extras(task, probe, validation, test, rng)
    arrays = nest("validation", _packed(validation, pca)) | nest("test", _packed(test, pca))
    return arrays | nest("extras", _in_float16(further))


@np.errstate(over="ignore")  # What float16 cannot hold becomes infinite, and `_check_finite` refuses it.
def _in_float16(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float16) for name, array in arrays.items()}


@np.errstate(over="ignore")
def _packed(probed: ProbedImages, pca: PCA | None = None) -> Arrays:
    full = probed.outputs
    features = pca.transform(full.features) if pca else None
    outputs = Outputs(full.logits, probed.domains, features, full.views, full.distances)
    return pack(outputs) | {"labels": probed.labels.astype(np.int16)}


def _check_finite(arrays: Arrays) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"Training diverged: {name} is too large to store. Lower the profile's learning_rate.")


def measure_extras(
    task: Parameters, probe: Probe, validation: ProbedImages, test: ProbedImages, rng: np.random.Generator
) -> Arrays:
    """What a record holds beyond outputs: for the CTS paper's rivals, its ablations and its Figure 1."""
    if not benchmark(task["benchmark"]).extras:
        return {}
    ablations = _ablations(probe, validation, test, rng) if has_ablations(task) else {}
    return ablations | _published_temperatures(validation, test)


def has_ablations(task: Parameters) -> bool:
    """Only the plain models of seed 0 do. In ``paper-short`` they would add a fifth or more to a run."""
    is_first_plain_model = task["seed"] == 0 and task["augmentation"] == "plain" and "target" in task
    return is_first_plain_model and recipe_name(task["profile"]) != "paper-short"


def _ablations(probe: Probe, validation: ProbedImages, test: ProbedImages, rng: np.random.Generator) -> Arrays:
    """The variances of Figure 1, and CTS's views at every stage."""
    partners = draw_partners(validation.labels, rng)[None]
    layer = str(probe.layer)
    styles = probe.describe(validation.images).styles
    donors = [styles[layer][validation.domains == name] for name in np.unique(validation.domains)]
    arrays = sensitivities(probe.model, layer, test.images, donors, rng)
    for stage in probe.stages:
        views = partner_views(probe.model, stage, validation.images, styles[stage], partners)
        arrays |= nest(f"layers/{stage}", views)
    return arrays


def _published_temperatures(validation: ProbedImages, test: ProbedImages) -> Arrays:
    """What MDTS and CCDG give each target image when they read all features, which the record will not hold."""
    temperatures = {}
    for name, key in ALL_FEATURES.items():
        method = METHODS[name]
        fitted = clone(method.calibrator).fit(validation.outputs, validation.labels)
        temperatures[key] = np.minimum(fitted.predict_temperature(test.outputs), MAX_TEMPERATURE)
    return temperatures
