"""What is timed: each job as ocdlib does it, and as others do. A peer imports its library when it is first called."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.linear_model import LogisticRegression
from sklearn.utils import gen_batches

from ocdlib import metrics
from ocdlib.audit import audit
from ocdlib.calibrators import AutoCalibrator, TemperatureScaling
from ocdlib.calibrators.cross_domain import CrossDomainCalibrator
from ocdlib.calibrators.few_labels import FewLabelCalibrator
from ocdlib.core.logits import softmax
from ocdlib.records.benchmarks import PROFILES
from ocdlib.records.loading import load_runs
from ocdlib.speed import peers
from ocdlib.study.cts.weights import weight_grid
from ocdlib.study.thesis.ece_selection import SHAPES, draw

PHOTO_SIZE = 227  # That of PACS's files.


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


def temperature(folder: Path, n_rows: int, n_classes: int) -> Race:
    logits, labels = _logits_and_labels(n_rows, n_classes)
    others = {"scikit-learn": peers.sklearn_temperature, "probmetrics": peers.probmetrics_temperature}
    return Race(
        lambda: TemperatureScaling().fit(logits, labels).temperature_,
        {name: partial(peer, logits, labels) for name, peer in others.items()},
        input_bytes=logits.nbytes,
    )


def ece(folder: Path, n_rows: int, n_classes: int) -> Race:
    proba, labels = _logits_and_labels(n_rows, n_classes)
    for chunk in np.array_split(proba, 100):
        chunk[:] = softmax(chunk)
    others = {"torchmetrics": partial(peers.torchmetrics_ece, labels, proba)}
    return Race(lambda: metrics.ece(labels, proba), others, input_bytes=proba.nbytes)


def weights(folder: Path, n_runs: int) -> Race:
    runs = list(islice(cycle(load_runs(["pacs"])), n_runs))
    return Race(lambda: weight_grid(runs, "reversed", [step / 10 for step in range(21)]))


def audit_file(folder: Path, n_rows: int, n_classes: int, n_domains: int = 8) -> Race:
    """From the file to the report. Two classes are one column of risks, with a patient for every four rows."""
    logits, labels = _logits_and_labels(n_rows, n_classes)
    path, classes = folder / "predictions.csv", [str(k) for k in range(n_classes)]
    table = pd.DataFrame(logits, columns=classes)
    columns: dict[str, Any] = {"logits": classes}
    if n_classes == 2:
        table = pd.DataFrame({"risk": softmax(logits)[:, 1], "patient": np.arange(n_rows) % (n_rows // 4)})
        columns = {"probabilities": "risk", "group": "patient"}
    table.assign(label=labels, site=np.arange(n_rows) % n_domains).to_csv(path, index=False)
    return Race(lambda: audit(path, label="label", domain="site", **columns).write(folder / "report.html"), rounds=1)


def cross_domain(folder: Path, n_rows: int, n_features: int) -> Race:
    """Logistic regression on five domains and three classes, and then a prediction for a tenth as many rows."""
    X, y = _logits_and_labels(n_rows, n_features)
    domains = np.arange(n_rows) % 5
    X += np.random.default_rng(0).normal(size=(5, n_features))[domains]
    calibrator = CrossDomainCalibrator(LogisticRegression())
    return Race(lambda: calibrator.fit(X, y % 3, domains).predict_proba(X[::10]))


def settling(folder: Path, n_rows: int, n_classes: int) -> Race:
    """Auto on 5,000 validation rows. It then settles on the unlabelled rows, and predicts them in batches."""
    validation, (new, _) = _logits_and_labels(5000, n_classes), _logits_and_labels(n_rows, n_classes)
    new /= 2

    def work() -> None:
        settled = AutoCalibrator().fit(*validation).settle(new)
        for batch in gen_batches(n_rows, 1000):
            settled.predict_proba(new[batch])

    return Race(work, input_bytes=new.nbytes)


def few_labels(folder: Path, n_rows: int, n_classes: int) -> Race:
    """25 labels, with the unlabelled rows and 5,000 validation rows of the source."""
    source, (new, labels) = _logits_and_labels(5000, n_classes), _logits_and_labels(n_rows, n_classes)
    new /= 2
    fit = partial(FewLabelCalibrator().fit, new[:25], labels[:25], unlabelled=new[25:], source=source)
    return Race(fit, input_bytes=new.nbytes)


def networks(folder: Path, n_networks: int) -> Race:
    """Three epochs of the thesis's Experiment C on its data set A."""
    from ocdlib.tabular.networks import NetworkRecipe, train_networks
    from ocdlib.tabular.plain_network import train_alone

    data, recipe = draw(SHAPES["A"], 5000, seed=0), NetworkRecipe(epochs=3)
    X, y = (array[data.domains < SHAPES["A"].n_sources] for array in (data.X, data.y))
    rng, seeds = np.random.default_rng(0), np.arange(n_networks)
    rows = np.stack([rng.choice(len(y), len(y) * 16 // 25, replace=False) for _ in seeds])
    alone = {"one by one": lambda: train_alone(X, y, rows[0], 0, recipe)}
    return Race(lambda: train_networks(X, y, rows, seeds, recipe), alone, peer_share=n_networks)


def training(folder: Path, n_images: int) -> Race:
    """One epoch of the `cpu` profile, without the decoding that ocdlib does once for all epochs and runs."""
    from ocdlib.vision.datasets import load_images
    from ocdlib.vision.devices import best_device, best_precision
    from ocdlib.vision.training import train

    recipe = replace(PROFILES["cpu"], epochs=1)
    _write_photos(photos := folder / "photos", n_images)
    data = load_images(photos, recipe.size)
    precision = str(best_precision(best_device())).removeprefix("torch.")
    return Race(
        lambda: train(data, np.arange(n_images), recipe),
        {
            "plain loop": partial(peers.plain_training, photos, replace(recipe, frozen=())),
            "plain loop, same layers frozen": partial(peers.plain_training, photos, recipe),
        },
        notes={"precision": precision},
    )


def _logits_and_labels(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    logits, labels = rng.standard_normal((n_rows, n_classes), np.float32), rng.integers(n_classes, size=n_rows)
    logits[np.arange(n_rows), labels] += 2
    logits *= 3
    return logits, labels


def _write_photos(folder: Path, count: int) -> None:
    """Random crops of scikit-learn's sample photos as JPEG files, in two domains of two classes."""
    photos, rng = load_sample_images().images, np.random.default_rng(0)
    for number in range(count):
        photo = photos[number % 2]
        top, left = (rng.integers(side - PHOTO_SIZE) for side in photo.shape[:2])
        path = folder / f"domain{number // 2 % 2}" / f"class{number % 2}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo[top : top + PHOTO_SIZE, left : left + PHOTO_SIZE]).save(path)
