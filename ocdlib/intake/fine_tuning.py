"""Fine-tune a network for each missing run of an image benchmark, probe it, and record what it says."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.decomposition import PCA

from ocdlib.core.checks import check_choice
from ocdlib.core.files import StrPath, cache_folder, digest
from ocdlib.core.outputs import FIELDS, Outputs
from ocdlib.intake.overview import overview
from ocdlib.intake.progress import Progress
from ocdlib.probing.probes import Probe, make_probe
from ocdlib.records import benchmarks
from ocdlib.records.arrays import Arrays, nest
from ocdlib.records.catalogue import check_training_data
from ocdlib.records.images import pack
from ocdlib.records.recipes import Recipe
from ocdlib.records.store import Parameters, Record, Result, seed_of
from ocdlib.vision.datasets import ImageDomains, load_images, plain_name
from ocdlib.vision.devices import autocast, best_device, describe
from ocdlib.vision.models import build_model
from ocdlib.vision.rows import Rows
from ocdlib.vision.training import train

N_COMPONENTS = 32


@dataclass(frozen=True)
class Probed:
    """Some images, and what a model said about them."""

    images: Rows
    outputs: Outputs

    @property
    def labels(self) -> np.ndarray:
        return self.images.data.labels[self.images.rows]

    @property
    def domains(self) -> np.ndarray:
        return self.images.data.domains[self.images.rows]


# Measures further arrays for a task's record, from the validation and the target images.
Extras = Callable[[Parameters, Probe, Probed, Probed, np.random.Generator], Arrays]


def train_benchmark(
    name: str,
    path: StrPath,
    *,
    profile: str = "cpu",
    augmentation: str = "plain",
    protocol: str = "leave_one_out",
    seeds: Sequence[int] = range(benchmarks.N_SEEDS),
    domains: Sequence[str] = (),
    extras: Extras | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    redo: bool = False,
) -> list[Record]:
    """The records of a benchmark's runs, training those that are missing. ``domains`` limits the grid to some."""
    recipe = benchmarks.recipe(name, profile)
    path = Path(path).absolute()
    data = load_images(path, recipe.size)
    print(overview(name, "images", data.domains, data.labels, data.classes), flush=True)
    domains = list(dict.fromkeys(map(plain_name, domains)))
    for domain in domains:
        check_choice(domain, "domain", data.domain_names)
    if protocol == "single_source" and len(data.domain_names) < 3:
        raise ValueError("Training, calibrating and testing on different domains needs three or more.")
    for domain in data.domain_names:
        if not len(data.rows("val", [domain])) or len(data.rows("train", [domain])) < 2:
            counted = "images" if data.groups is None else "groups (the start of a file's name, up to __)"
            raise ValueError(f"The domain {domain} has too few {counted} to train on some and validate on others.")
    tasks = benchmarks.tasks(name, profile, augmentation, protocol, domains or data.domain_names, seeds)
    _check_recipe(name, profile, recipe)
    check = partial(check_training_data, benchmarks.EXPERIMENT, name, profile, data.fingerprint, redo)
    if workers is None and best_device().type != "cpu":
        workers = 1
    work = partial(compute, path, extras=extras)
    return benchmarks.EXPERIMENT.run(work, tasks, workers=workers, scheduler=scheduler, redo=redo, check=check)


def _check_recipe(name: str, profile: str, recipe: Recipe) -> None:
    """Runs that share a profile count as seeds of one model, so they must all be mirrored or all not."""
    for path, header in benchmarks.EXPERIMENT.headers("benchmark", benchmark=name, profile=profile).items():
        if (flip := header["details"].get("recipe", {}).get("flip", recipe.flip)) != recipe.flip:
            raise ValueError(
                f"{path} was trained with flip={str(flip).lower()}, which the profile {profile} no longer means. "
                "Give this data another name, or remove the records of that profile."
            )


def compute(path: Path, task: Parameters, extras: Extras | None = None) -> Result:
    """Train one model, and record what it says on each arrangement of domains that it serves."""
    role = "source" if "source" in task else "target"
    name = f"{task['benchmark']}, {role} {task[role]}, seed {task['seed']}"
    try:
        return _compute(path, task, name, extras)
    except ValueError as error:
        raise ValueError(f"The run {name} has no record. {error}") from error


def _compute(path: Path, task: Parameters, name: str, extras: Extras | None) -> Result:
    torch.set_num_threads(1)
    recipe = benchmarks.recipe(task["benchmark"], task["profile"])
    data = load_images(path, recipe.size)
    source = task.get("source")
    trained_on = [source] if source else [domain for domain in data.domain_names if domain != task["target"]]
    targets = [domain for domain in data.domain_names if domain not in trained_on]
    training = Rows(data, data.rows("train", trained_on))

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
        if task["augmentation"] in benchmarks.CALIBRATING:
            arrangements = [_logits_only(probe, validation, test) for validation, test in samples]
        else:
            progress.say("probing the training images")
            pca = _remember_training(probe, training)
            arrangements = [_probed(task, probe, pca, *sample, extras, progress) for sample in samples]
    arrays: Arrays = {}
    for number, arrangement in enumerate(arrangements):
        _check_finite(arrangement)
        arrays |= nest(str(number), arrangement)
    details = {
        "recipe": asdict(recipe) | {"layer": probe.layer},
        **describe(device),
        "classes": data.classes,
        "domains": data.domain_names,
        "targets": targets,
        "stages": probe.stages,
    }
    return Result(arrays, data.fingerprint, details)


def _samples(data: ImageDomains, calibrated_on: list[str], target: str, benchmark: str) -> tuple[Rows, Rows]:
    """The validation and target images that a record holds. Every seed's model meets the same ones."""
    rng = np.random.default_rng(0)
    max_validation, max_test = benchmarks.benchmark(benchmark).max_rows
    validation = rng.permutation(data.rows("val", calibrated_on))[:max_validation]
    test = rng.permutation(data.target_rows(target))[:max_test]
    return Rows(data, np.sort(validation)), Rows(data, np.sort(test))


def _remember_training(probe: Probe, training: Rows) -> PCA:
    """Let the probe measure distances to the training images, and find the components that a record keeps."""
    described = probe.describe(training)
    probe.remember("train", described)
    return PCA(min(N_COMPONENTS, *described.features.shape), svd_solver="covariance_eigh").fit(described.features)


def _logits_only(probe: Probe, validation_images: Rows, test_images: Rows) -> Arrays:
    validation, test = (Probed(images, probe.measure(images, ())) for images in (validation_images, test_images))
    return nest("validation", _packed(validation)) | nest("test", _packed(test))


def _probed(
    task: Parameters,
    probe: Probe,
    pca: PCA,
    validation_images: Rows,
    test_images: Rows,
    extras: Extras | None,
    progress: Progress,
) -> Arrays:
    data, rows, rng = validation_images.data, validation_images.rows, np.random.default_rng(seed_of(task))
    progress.say("probing the validation images")
    validation = Probed(
        validation_images, probe.fit(validation_images, data.labels[rows], data.domains[rows], FIELDS, rng)
    )
    accuracy = np.mean(validation.outputs.logits.argmax(axis=1) == validation.labels)
    progress.say(f"{accuracy:.1%} right on validation images; probing the target")
    test = Probed(test_images, probe.measure(test_images, FIELDS))
    further = extras(task, probe, validation, test, rng) if extras else {}
    arrays = nest("validation", _packed(validation, pca)) | nest("test", _packed(test, pca))
    return arrays | nest("extras", _halved(further))


@np.errstate(over="ignore")  # What float16 cannot hold becomes infinite, and `_check_finite` refuses it.
def _halved(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float16) for name, array in arrays.items()}


@np.errstate(over="ignore")
def _packed(probed: Probed, pca: PCA | None = None) -> Arrays:
    full = probed.outputs
    features = pca.transform(full.features) if pca else None
    outputs = Outputs(full.logits, probed.domains, features, full.views, full.distances)
    return pack(outputs) | {"labels": probed.labels.astype(np.int16)}


def _check_finite(arrays: Arrays) -> None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"Training diverged: {name} is too large to store. Lower the profile's learning_rate.")
