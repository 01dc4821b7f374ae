"""`ocdlib.vision` gives what release 0.1 gave. That release wrote the files in tests/released/torch, by these calls."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ocdlib

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FOLDER = Path(__file__).parents[1] / "released" / "0709000" / "torch"
ARRAYS = {name: torch.from_numpy(array) for name, array in np.load(FOLDER / "arrays.npz").items()}
TRAIN, NEW = [ARRAYS["train"]], ARRAYS["new"]  # All images are float16, and the model is float32.
CALLS = {
    "ts": {"method": "ts"},
    "cts": {"method": "cts"},
    "perturb_ts": {"method": "perturb_ts"},
    "mdts": {"method": "mdts"},
    "ccdg_ens": {"method": "ccdg_ens"},
    "dac": {"method": "dac", "train_data": TRAIN},
    "atc": {"method": "atc", "unlabelled": TRAIN},
    "shift_aware": {},
    "shift_aware_binary": {},
    "shift_aware_train": {"train_data": TRAIN, "flip": False},
}


def network(n_classes=3):
    stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 6, 3))
    model = nn.Sequential(stem, nn.Conv2d(6, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, n_classes))
    model.load_state_dict({name: ARRAYS[f"weights{n_classes}/{name}"] for name in model.state_dict()})
    return model


def batches(n_classes=3, with_domains=True):
    columns = ["images", f"labels{n_classes}", "domains"][: 2 + with_domains]
    return list(zip(*(ARRAYS[name].split(16) for name in columns), strict=True))


def assert_as_released(calibrated, name):
    torch.testing.assert_close(calibrated(NEW), ARRAYS[f"logits/{name}"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_a_released_file_and_a_new_fit_give_the_released_logits(name):
    n_classes = 2 if name.endswith("binary") else 3
    assert_as_released(ocdlib.load(FOLDER / f"{name}.npz", network(n_classes)), name)


@pytest.mark.parametrize("file", ["data_parallel", "shift_aware"])
@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda model: model])
def test_data_parallel_may_be_on_either_side_of_a_save(file, wrap):
    assert_as_released(ocdlib.load(FOLDER / f"{file}.npz", wrap(network())), "shift_aware")
