"""What is timed: each job as ocdlib does it, and as its peers do. A peer imports its library when it is first called.

To add a job, write one function under `job`, and record it with ``OCDLIB_RESULTS=results ocdlib speed NAME``.
"""

import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_sample_images
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils import gen_batches

import ocdlib
import ocdlib.audit
from ocdlib import metrics
from ocdlib.calibrators import AutoCalibrator, PooledCalibrator, TemperatureScaling, skip_label_checks
from ocdlib.calibrators.cross_domain import CrossDomainCalibrator
from ocdlib.calibrators.few_labels import FewLabelCalibrator
from ocdlib.core.files import cache_folder
from ocdlib.core.logits import softmax
from ocdlib.core.outputs import Outputs
from ocdlib.core.parts import RECORDS
from ocdlib.reading.predictions import read_predictions
from ocdlib.records.benchmarks import RECIPES, Recipe
from ocdlib.records.catalogue import load_runs
from ocdlib.records.predictions import record_predictions
from ocdlib.study.cts.weights import weight_grid
from ocdlib.study.thesis.ece_selection import SHAPES, draw

PHOTO_SIZE = 227  # That of PACS's files.
LOGITS = ["1000x10", "10000x65", "50000x1000"]
UNLABELLED = ["10000x10", "10000x1000"]
# Of the torch models. Their weights and images are random, since neither changes the work.
N_CLASSES = 10
IMAGE_SIZE = 224
FITTING_SIZE = 32
FITTING_BATCH = 100


@dataclass(frozen=True)
class Race:
    """Calls that do one job. Those that return a float must agree on it.

    A peer may do only ``1 / peer_share`` of the job, when the job is the same work many times over.
    ``input_bytes`` is given where the memory that ocdlib adds to it is of interest.
    Each runner is called at least ``rounds`` times. A small difference needs many.
    """

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    peer_share: int = 1
    input_bytes: int = 0
    rounds: int = 2
    notes: Mapping[str, str] = field(default_factory=dict)


class Target(NamedTuple):
    """A bound on a column of `results.races`: a lower one for ``speed_up``, and an upper one for any other.

    It holds at one ``size`` of its job or, if that is empty, at each.
    """

    column: str
    bound: float
    size: str = ""
    scale: int = 1


class Job(NamedTuple):
    title: str
    race: Callable[..., Race]
    sizes: Sequence[str]
    targets: Sequence[Target]
    scales: Sequence[int]
    parts: Sequence[str]


JOBS: dict[str, Job] = {}
LINEAR = Target("growth", 12, scale=10)
UNLABELLED_TARGETS = Target("growth", 12, "10000x10", scale=10), Target("gigabytes", 2, "10000x1000", scale=10)


def _step_targets(features: str) -> list[Target]:
    many_rows, many_classes = f"100000x10{features}", f"50000x1000{features}"
    return [Target("seconds", 3, many_rows), Target("gigabytes", 1, many_rows), Target("gigabytes", 2, many_classes)]


def job(
    title: str, sizes: Sequence[str], *targets: Target, scales: Sequence[int] = (1, 10), parts: Sequence[str] = ()
) -> Callable[[Callable[..., Race]], Callable[..., Race]]:
    """Enter a function in `JOBS` under its name.

    It is called with a scratch folder and the numbers of a size, such as ``"1000x10"``, and returns a `Race`. At each
    of the ``scales``, the first number is multiplied by that. ``parts`` are what it needs beyond a plain install.
    """

    def enter(race: Callable[..., Race]) -> Callable[..., Race]:
        JOBS[race.__name__] = Job(title, race, sizes, targets, scales, parts)
        return race

    return enter


@job(
    "Fit a temperature (rows × classes)",
    LOGITS,
    Target("speed_up", 3, "1000x10"),
    Target("speed_up", 6, "10000x65"),
    Target("speed_up", 10, "50000x1000"),
    Target("extra_memory", 2),
    parts=["speed"],
)
def temperature(folder: Path, n_rows: int, n_classes: int) -> Race:
    logits, labels = _logits_and_labels(n_rows, n_classes)
    others = {"scikit-learn": sklearn_temperature, "probmetrics": probmetrics_temperature}
    return Race(
        lambda: TemperatureScaling().fit(logits, labels).temperature_,
        {name: partial(peer, logits, labels) for name, peer in others.items()},
        input_bytes=logits.nbytes,
    )


@job("Fit AutoCalibrator (rows × classes)", ["50000x1000"], Target("cost", 2.5), Target("extra_memory", 2), scales=[1])
def auto(folder: Path, n_rows: int, n_classes: int) -> Race:
    """Against ocdlib's own temperature scaling, whose T it finds on these logits."""
    logits, labels = _logits_and_labels(n_rows, n_classes)
    return Race(
        lambda: AutoCalibrator().fit(logits, labels).temperature_,
        {"TemperatureScaling": lambda: TemperatureScaling().fit(logits, labels).temperature_},
        input_bytes=logits.nbytes,
        rounds=5,
    )


@job("Fit and settle Auto (rows × classes)", ["100000x10", "50000x1000"], *_step_targets(""), scales=[1])
def auto_steps(folder: Path, n_rows: int, n_classes: int) -> Race:
    return _steps(AutoCalibrator(), n_rows, n_classes, n_features=1)


@job(
    "Fit and settle the pool (rows × classes × features)",
    ["100000x10x512", "50000x1000x512"],
    *_step_targets("x512"),
    scales=[1],
)
def pool_steps(folder: Path, n_rows: int, n_classes: int, n_features: int) -> Race:
    return _steps(PooledCalibrator(), n_rows, n_classes, n_features)


@job("ECE (rows × classes)", LOGITS, parts=["speed"])
def ece(folder: Path, n_rows: int, n_classes: int) -> Race:
    proba, labels = _logits_and_labels(n_rows, n_classes)
    for chunk in np.array_split(proba, 100):
        chunk[:] = softmax(chunk)
    others = {"torchmetrics": partial(torchmetrics_ece, labels, proba)}
    return Race(lambda: metrics.ece(labels, proba), others, input_bytes=proba.nbytes)


@job("Run ResNet-18 with one temperature (batch)", ["1", "64"], Target("cost", 1.05), scales=[1], parts=["train"])
def one_temperature(folder: Path, batch_size: int) -> Race:
    return _inference("ts", FITTING_BATCH, batch_size, rounds=8)


@job("Run ResNet-18 with the shift-aware method (batch)", ["1", "64"], Target("cost", 4.5), scales=[1], parts=["train"])
def shift_aware(folder: Path, batch_size: int) -> Race:
    """With as many reference images as a calibration ever holds."""
    from ocdlib.probing.fitting import MAX_REFERENCES

    return _inference("shift_aware", MAX_REFERENCES, batch_size, rounds=3)


@job("Run ResNet-18 with Auto, no views (batch)", ["1"], Target("cost", 1.2), scales=[1], parts=["train"])
def auto_no_views(folder: Path, batch_size: int) -> Race:
    return _inference("auto", FITTING_BATCH, batch_size, rounds=8, views=False, unlabelled=_batches(FITTING_BATCH))


@job("Run ResNet-18 with the pool, no views (batch)", ["1", "64"], Target("cost", 1.2), scales=[1], parts=["train"])
def pool_no_views(folder: Path, batch_size: int) -> Race:
    """Settled, and with as many reference rows as the pool ever holds."""
    return _inference("pool", 2000, batch_size, rounds=8, views=False, unlabelled=_batches(2000))


@job(
    "Fit the shift-aware method to a small CNN (images)",
    ["2000"],
    LINEAR,
    Target("memory_growth", 1.1, scale=10),
    parts=["train"],
)
def fitting(folder: Path, n_images: int) -> Race:
    """The model is small, so that its own passes cannot hide a cost that grows faster than they do."""
    from ocdlib.vision.models import small_cnn

    model = small_cnn(N_CLASSES).eval()
    return Race(lambda: _calibrated(model, n_images, "shift_aware"))


@job("Fit CrossDomainCalibrator (rows × features)", ["50000x20"], LINEAR)
def cross_domain(folder: Path, n_rows: int, n_features: int) -> Race:
    """Logistic regression on five domains and three classes, and then a prediction for a tenth as many rows."""
    X, y = _logits_and_labels(n_rows, n_features)
    domains = np.arange(n_rows) % 5
    X += np.random.default_rng(0).normal(size=(5, n_features))[domains]
    calibrator = CrossDomainCalibrator(LogisticRegression())
    return Race(lambda: calibrator.fit(X, y % 3, domains).predict_proba(X[::10]))


@job("Fit CrossDomainCalibrator, finding the groups (rows × features)", ["20000x30"], LINEAR)
def near_duplicates(folder: Path, n_rows: int, n_features: int) -> Race:
    """Each person has ten rows that nearly repeat, and no ``groups`` are given."""
    centres, labels = _logits_and_labels(n_rows // 10, n_features)
    people = np.arange(n_rows) // 10
    X = centres[people] + np.random.default_rng(1).normal(scale=0.3, size=(n_rows, n_features))
    return Race(lambda: CrossDomainCalibrator(LogisticRegression()).fit(X, labels[people] % 2, people % 5))


@job(
    "Predict with CrossDomainCalibrator (rows × features × reference rows)",
    ["100000x30x5000", "100000x30x1000"],
    Target("cost", 10),
    scales=[1],
)
def cross_domain_predict(folder: Path, n_rows: int, n_features: int, max_reference: int) -> Race:
    """Logistic regression on two classes, against scikit-learn's calibration, which searches no neighbours."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    y = X[:, 0] > rng.logistic(size=n_rows)
    ours = CrossDomainCalibrator(LogisticRegression(), max_reference=max_reference).fit(X, y, np.arange(n_rows) % 5)
    peer = CalibratedClassifierCV(LogisticRegression()).fit(X, y)
    return Race(partial(ours.predict_proba, X), {"scikit-learn": partial(peer.predict_proba, X)}, rounds=3)


@job("Auto, unlabelled (rows × classes)", UNLABELLED, *UNLABELLED_TARGETS)
def settling(folder: Path, n_rows: int, n_classes: int) -> Race:
    """Auto on 5,000 validation rows. It then settles on the unlabelled rows, and predicts them in batches."""
    validation = _logits_and_labels(5000, n_classes)
    new, _ = _logits_and_labels(n_rows, n_classes)
    new /= 2

    def work() -> None:
        settled = AutoCalibrator().fit(*validation).settle(new)
        for batch in gen_batches(n_rows, 1000):
            settled.predict_proba(new[batch])

    return Race(work, input_bytes=new.nbytes)


@job("Few labels (unlabelled rows × classes)", UNLABELLED, *UNLABELLED_TARGETS)
def few_labels(folder: Path, n_rows: int, n_classes: int) -> Race:
    """25 labels, with the unlabelled rows and 5,000 validation rows of the source."""
    source = _logits_and_labels(5000, n_classes)
    new, labels = _logits_and_labels(n_rows, n_classes)
    new /= 2
    fit = partial(FewLabelCalibrator().fit, new[:25], labels[:25], unlabelled=new[25:], source=source)
    return Race(fit, input_bytes=new.nbytes)


@job("Rank all methods on your own file (domains × rows)", ["5x20000"], Target("growth", 4, scale=10), parts=[RECORDS])
def own_leaderboard(folder: Path, n_domains: int, n_rows: int) -> Race:
    """The same rows in ten times the domains. Every round starts with an empty cache."""
    logits, labels = _logits_and_labels(n_rows, 4)
    table = pd.DataFrame(logits, columns=list("abcd")).assign(label=labels, site=np.arange(n_rows) % n_domains)
    record_predictions("own", read_predictions(table, "label", "site", list("abcd"), "logits"))

    def work() -> None:
        shutil.rmtree(cache_folder(), ignore_errors=True)
        ocdlib.leaderboard(benchmarks="own")

    return Race(work)


@job("Print the command's help (processes)", ["1"], Target("seconds", 0.3), scales=[1])
def start(folder: Path, n_processes: int) -> Race:
    command = [sys.executable, "-c", "from ocdlib.cli import main; main(['--help'])"]
    return Race(lambda: [subprocess.run(command, check=True, capture_output=True) for _ in range(n_processes)])


@job("Sweep 21 × 21 weights (PACS runs)", ["20"], Target("seconds", 10), parts=[RECORDS])
def weights(folder: Path, n_runs: int) -> Race:
    runs = list(islice(cycle(load_runs(["pacs"])), n_runs))
    return Race(lambda: weight_grid(runs, "reversed", [step / 10 for step in range(21)]))


@job("Train small networks for three epochs (networks)", ["400"], Target("speed_up", 10), parts=["train"])
def networks(folder: Path, n_networks: int) -> Race:
    """Three epochs of the thesis's Experiment C on its data set A."""
    from ocdlib.study.thesis.networks import NetworkRecipe, train_alone, train_networks

    data = draw(SHAPES["A"], 5000, seed=0)
    recipe = NetworkRecipe(epochs=3)
    X, y = (array[data.domains < SHAPES["A"].n_sources] for array in (data.X, data.y))
    rng = np.random.default_rng(0)
    seeds = np.arange(n_networks)
    rows = np.stack([rng.choice(len(y), len(y) * 16 // 25, replace=False) for _ in seeds])
    alone = {"one by one": lambda: train_alone(X, y, rows[0], 0, recipe)}
    return Race(lambda: train_networks(X, y, rows, seeds, recipe), alone, peer_share=n_networks)


@job("Train ResNet-18 for one epoch (images)", ["320"], Target("speed_up", 1.5), parts=["train"])
def training(folder: Path, n_images: int) -> Race:
    """One epoch of the `cpu` profile, without the decoding that ocdlib does once for all epochs and runs."""
    from ocdlib.vision.datasets import load_images
    from ocdlib.vision.models import best_device, best_precision
    from ocdlib.vision.training import train

    recipe = replace(RECIPES["cpu"], epochs=1)
    _write_photos(photos := folder / "photos", n_images)
    data = load_images(photos, recipe.size)
    precision = str(best_precision(best_device())).removeprefix("torch.")
    return Race(
        lambda: train(data, np.arange(n_images), recipe),
        {
            "plain loop": partial(plain_training, photos, replace(recipe, frozen=())),
            "plain loop, same layers frozen": partial(plain_training, photos, recipe),
        },
        notes={"precision": precision},
    )


@job(
    "Audit a CSV file (rows × classes)",
    ["100000x10"],
    Target("seconds", 15, scale=10),
    Target("gigabytes", 1, scale=10),
)
def audit(folder: Path, n_rows: int, n_classes: int, n_domains: int = 8) -> Race:
    """From the file to the report. Two classes are one column of risks, with a patient for every four rows."""
    logits, labels = _logits_and_labels(n_rows, n_classes)
    path = folder / "predictions.csv"
    classes = [str(k) for k in range(n_classes)]
    table = pd.DataFrame(logits, columns=classes)
    columns: dict[str, Any] = {"logits": classes}
    if n_classes == 2:
        table = pd.DataFrame({"risk": softmax(logits)[:, 1], "patient": np.arange(n_rows) % (n_rows // 4)})
        columns = {"probabilities": "risk", "group": "patient"}
    table.assign(label=labels, site=np.arange(n_rows) % n_domains).to_csv(path, index=False)
    return Race(
        lambda: ocdlib.audit.audit(path, label="label", domain="site", **columns).write(folder / "report.html"),
        rounds=1,
    )


@job(
    "Audit a CSV file (rows × classes × domains)",
    ["1000000x2x8", "100000x2x500", "100000x10x500", "2000x1000x8"],
    Target("seconds", 15, "1000000x2x8"),
    Target("gigabytes", 1, "1000000x2x8"),
    Target("seconds", 30, "100000x2x500"),
    Target("seconds", 30, "100000x10x500"),
    Target("seconds", 30, "2000x1000x8"),
    scales=[1],
)
def audit_limits(folder: Path, n_rows: int, n_classes: int, n_domains: int) -> Race:
    return audit(folder, n_rows, n_classes, n_domains)


def _logits_and_labels(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((n_rows, n_classes), np.float32)
    labels = rng.integers(n_classes, size=n_rows)
    logits[np.arange(n_rows), labels] += 2
    logits *= 3
    return logits, labels


def _steps(calibrator: AutoCalibrator, n_rows: int, n_classes: int, n_features: int) -> Race:
    """So many validation rows in four domains, and as many unlabelled ones. Both sets count towards the memory."""
    validation, labels = _clusters(n_rows, n_classes, n_features, shift=0)
    new, _ = _clusters(n_rows, n_classes, n_features, shift=0.5)
    return Race(lambda: calibrator.fit(validation, labels).settle(new))


def _clusters(n_rows: int, n_classes: int, n_features: int, shift: float) -> tuple[Outputs, np.ndarray]:
    """With features that tell the classes apart, so that the pool has a reason to read them."""
    logits, labels = _logits_and_labels(n_rows, n_classes)
    rng = np.random.default_rng(1)
    centres = (rng.normal(size=(n_classes, n_features)) * 0.3 + rng.normal(size=n_features) * shift).astype(np.float32)
    features = np.random.default_rng(int(100 * shift)).standard_normal((n_rows, n_features), np.float32)
    for batch in gen_batches(n_rows, 1000):
        features[batch] += centres[labels[batch]]
    return Outputs(logits, np.arange(n_rows) % 4, features), labels


def _write_photos(folder: Path, count: int) -> None:
    """Random crops of scikit-learn's sample photos as JPEG files, in two domains of two classes."""
    photos = load_sample_images().images
    rng = np.random.default_rng(0)
    for number in range(count):
        photo = photos[number % 2]
        top, left = (rng.integers(side - PHOTO_SIZE) for side in photo.shape[:2])
        path = folder / f"domain{number // 2 % 2}" / f"class{number % 2}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo[top : top + PHOTO_SIZE, left : left + PHOTO_SIZE]).save(path)


def _inference(method: str, n_images: int, batch_size: int, rounds: int, **options: Any) -> Race:
    """It is fitted on small images, which leave a calibration of the same size as large ones do."""
    import torch
    from torchvision.models import resnet18

    model = resnet18(num_classes=N_CLASSES).eval()
    images = torch.randn(batch_size, 3, IMAGE_SIZE, IMAGE_SIZE)
    calibrated = _calibrated(model, n_images, method, **options)
    bare = torch.no_grad()(lambda: model(images))
    return Race(lambda: calibrated(images), {"bare model": bare}, rounds=rounds)


def _calibrated(model: Any, n_images: int, method: str, **options: Any) -> Any:
    """Random weights do not fit the labels, and drive T to its bound."""
    with skip_label_checks(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return ocdlib.calibrate(model, _batches(n_images), method=method, **options)


def _batches(n_images: int) -> Iterator[tuple[Any, Any]]:
    """Each class has a pattern of its own under the noise, which even random weights pass on to the features."""
    import torch

    torch.manual_seed(0)
    patterns = torch.randn(N_CLASSES, 3, FITTING_SIZE, FITTING_SIZE)
    for _ in range(n_images // FITTING_BATCH):
        labels = torch.randint(N_CLASSES, (FITTING_BATCH,))
        yield patterns[labels] + torch.randn(FITTING_BATCH, *patterns.shape[1:]), labels


def sklearn_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """With the estimator inside ``CalibratedClassifierCV(method="temperature")``, so without its overhead."""
    from sklearn.calibration import _TemperatureScaling

    return float(1 / _TemperatureScaling().fit(logits, labels).beta_)


def probmetrics_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    import torch
    from probmetrics.calibrators import get_calibrator
    from probmetrics.distributions import CategoricalLogits

    calibrator = get_calibrator("temp-scaling")
    calibrator.fit_torch(CategoricalLogits(torch.from_numpy(logits)), torch.from_numpy(labels))
    return float(1 / calibrator.invtemp_)


def torchmetrics_ece(labels: np.ndarray, proba: np.ndarray) -> float:
    import torch
    from torchmetrics.functional.classification import multiclass_calibration_error

    return float(multiclass_calibration_error(torch.from_numpy(proba), torch.from_numpy(labels), proba.shape[1], 10))


def plain_training(folder: Path, recipe: Recipe) -> None:
    """One epoch in float32 from an ``ImageFolder``, which decodes each file as it goes."""
    import timm
    import torch
    from torchvision import datasets, transforms

    steps = [transforms.Resize(recipe.size), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    images = datasets.ImageFolder(folder, transforms.Compose([*steps, normalise]))
    model = timm.create_model(recipe.backbone, pretrained=True, num_classes=len(images.classes)).train()
    for name in recipe.frozen:
        model.get_submodule(name).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), recipe.learning_rate)
    for pixels, labels in torch.utils.data.DataLoader(images, recipe.batch_size, shuffle=True, drop_last=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(pixels), labels).backward()
        optimizer.step()
