import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from ocdlib import Outputs
from ocdlib.core.outputs import FIELDS
from ocdlib.records.fine_tuned import EXPERIMENT
from ocdlib.records.store import Result

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test reads or writes the user's cache or records."""
    monkeypatch.setenv("OCDLIB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OCDLIB_RESULTS", str(tmp_path / "results"))


@pytest.fixture(scope="session")
def make_outputs():
    """Outputs with every field, from an over-confident model, and their labels."""

    def make(seed=0, n=240, k=4):
        rng = np.random.default_rng(seed)
        labels = rng.integers(k, size=n)

        logits = 3 * (1.5 * np.eye(k)[labels] + rng.normal(size=(n, k)))
        views, distances = ([name for name in FIELDS if FIELDS[name][0] == kind] for kind in ("views", "distances"))
        outputs = Outputs(
            logits,
            domains=rng.choice(["art", "photo", "sketch"], n),
            features=rng.normal(size=(n, 5)) + 4 * np.eye(5)[rng.integers(5, size=n)],
            views={name: 0.6 * logits + rng.normal(size=(2, n, k)) for name in views},
            distances={name: rng.uniform(0.1, 1, (n, 6)) for name in distances},
        )
        return outputs, labels

    return make


@pytest.fixture(scope="session")
def make_tree():
    """Write a small benchmark as ``layout`` says, with one tint for each class."""

    def make(
        root,
        layout="{domain}/{label}/{number}.png",
        domains=("art", "photo", "sketch"),
        labels=("cat", "dog"),
        splits=("",),
        count=10,
    ):
        rng = np.random.default_rng(0)
        for domain in domains:
            for split in splits:
                for tint, label in enumerate(labels):
                    for number in range(count):
                        path = root / layout.format(domain=domain, split=split, label=label, number=number)
                        path.parent.mkdir(parents=True, exist_ok=True)
                        pixels = rng.integers(0, 200, (16, 16, 3)) + 20 * np.eye(3, dtype=int)[tint % 3]
                        Image.fromarray(pixels.astype(np.uint8)).save(path)
        return root

    return make


@pytest.fixture
def record_pacs_as():
    """Copy seed 0's records of PACS to another profile, without extras."""

    def copy(profile, targets=None):
        for record in EXPERIMENT.search("benchmark", benchmark="pacs", profile="cpu", augmentation="plain", seed=0):
            if "target" in record.parameters and (targets is None or record.parameters["target"] in targets):
                arrays = {name: array for name, array in record.arrays.items() if "/extras/" not in name}
                result = Result(arrays, record.header["fingerprint"], record.header["details"])
                task = record.parameters | {"profile": profile}
                EXPERIMENT.run(lambda task, result=result: result, [task], workers=1)

    return copy
