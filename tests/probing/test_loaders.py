"""A loader that rebalances the classes is refused, any other gives the true risk, and no row stays on disk."""

import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    Dataset,
    DistributedSampler,
    RandomSampler,
    Sampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import ocdlib
from ocdlib.probing import batches

N = 3000
RNG = np.random.default_rng(0)
LOG_ODDS = torch.tensor(RNG.normal(-3.5, 1.2, (N, 1)), dtype=torch.float32)  # An exact model, with 5% events.
Y = (torch.tensor(RNG.random(N)) < LOG_ODDS[:, 0].sigmoid()).long()
ROWS = TensorDataset(LOG_ODDS, Y)
BALANCING = 1 / Y.bincount()[Y]
EVENTS, OTHERS = (torch.where(label == Y)[0].tolist() for label in (1, 0))


class Listed(Sampler):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class Sharded(DistributedSampler):
    """One process's part of another sampler, which it hides, as the wrappers of training libraries do."""

    def __init__(self, sampler):
        super().__init__(list(sampler), num_replicas=2, rank=0)

    def __iter__(self):
        return (self.dataset[at] for at in super().__iter__())


class Augmented(Dataset):
    """No two draws of a row are equal."""

    def __len__(self):
        return N

    def __getitem__(self, row):
        return LOG_ODDS[row] + 1e-2 * torch.randn(LOG_ODDS[row].shape), Y[row]


class OnDevice:
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


class ByName(Dataset):
    def __len__(self):
        return N

    def __getitem__(self, key):
        return ROWS[int(key.removeprefix("row"))]


def weighted(n=N, replacement=True):
    return WeightedRandomSampler(BALANCING, n, replacement)


def load(dataset=ROWS, **options):
    return DataLoader(dataset, batch_size=256, **options)


RESAMPLING = {
    "weighted": lambda: load(sampler=weighted()),
    "weighted, few rows": lambda: load(sampler=weighted(10)),
    "weighted without replacement": lambda: load(sampler=weighted(400, replacement=False)),
    "batch sampler": lambda: DataLoader(Augmented(), batch_sampler=BatchSampler(weighted(), 256, True)),
    "batches as keys": lambda: DataLoader(ROWS, batch_size=None, sampler=Listed([EVENTS, OTHERS[:150]])),
    "distributed": lambda: load(Augmented(), sampler=Sharded(weighted())),
    "undersampled": lambda: load(sampler=Listed(EVENTS + OTHERS[:450])),
    "custom batch sampler": lambda: DataLoader(ROWS, batch_sampler=Listed([EVENTS + OTHERS[:150]])),
    "repeated indices": lambda: load(Augmented(), sampler=SubsetRandomSampler(OTHERS + 5 * EVENTS)),
    "wrapped": lambda: OnDevice(load(Augmented(), sampler=weighted())),
    "generator": lambda: ((x, y) for x, y in load(sampler=weighted())),
    "list": lambda: list(load(sampler=weighted())),
    "oversampled dataset": lambda: load(ConcatDataset([ROWS, Subset(ROWS, EVENTS)])),
}
INNOCENT = {
    "shuffled": lambda: load(shuffle=True, drop_last=True),
    "subset": lambda: load(Subset(ROWS, range(2000))),
    "subset sampler": lambda: load(sampler=SubsetRandomSampler(range(2000))),
    "bootstrap": lambda: load(sampler=RandomSampler(ROWS, replacement=True)),
    "distributed": lambda: load(sampler=DistributedSampler(ROWS, num_replicas=2, rank=1)),
    "distributed wrapper": lambda: load(sampler=Sharded(RandomSampler(ROWS))),
    "equal weights": lambda: load(sampler=WeightedRandomSampler(torch.ones(N), N)),
    "weighted permutation": lambda: load(sampler=weighted(replacement=False)),
    "sorted": lambda: load(sampler=Listed(EVENTS + OTHERS)),
    "keys of its own": lambda: load(ByName(), sampler=Listed([f"row{row}" for row in range(N)])),
    "discrete inputs": lambda: [(LOG_ODDS.round(decimals=1), Y)],
    "every row twice": lambda: [(LOG_ODDS, Y)] * 2,
    "16 bits, not contiguous": lambda: [(torch.cat([0 * LOG_ODDS.T, LOG_ODDS.T]).bfloat16().T, Y)],
}


@pytest.mark.parametrize("name", RESAMPLING)
def test_a_loader_that_rebalances_the_classes_is_refused(name):
    torch.manual_seed(0)
    with pytest.raises(ValueError, match=r"data resamples its rows.*each row once"):
        ocdlib.calibrate(nn.Identity(), RESAMPLING[name]())


@pytest.mark.parametrize("name", INNOCENT)
def test_any_other_loader_keeps_an_exact_risk(name):
    torch.manual_seed(0)
    calibrator = ocdlib.calibrate(nn.Identity(), INNOCENT[name]()).calibrator
    assert calibrator.predict_proba(LOG_ODDS)[:, 1].mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("choose", [SubsetRandomSampler, list, np.array])
def test_a_chosen_subset_may_have_another_event_rate_than_its_dataset(choose):
    sicker = torch.where(LOG_ODDS[:, 0] > -2.5)[0].tolist()
    calibrated = ocdlib.calibrate(nn.Identity(), load(sampler=choose(sicker)), method="ts")
    expected = ocdlib.TemperatureScaling().fit(LOG_ODDS[sicker], Y[sicker]).temperature_
    assert calibrated.calibrator.temperature_ == pytest.approx(expected, rel=1e-4)


def test_unlabelled_rows_may_not_be_rebalanced_either():
    with pytest.raises(ValueError, match="unlabelled resamples its rows"):
        ocdlib.calibrate(nn.Identity(), load(), unlabelled=load(sampler=weighted()))


@pytest.mark.skipif(os.name != "posix", reason="It sends SIGKILL.")
def test_a_kill_leaves_no_validation_rows_on_disk(tmp_path):
    code = (
        "import os, signal, torch, ocdlib\n"
        "def batches():\n"
        "    yield torch.randn(9000, 3), torch.zeros(9000)\n"
        "    os.kill(os.getpid(), signal.SIGKILL)\n"
        "ocdlib.calibrate(torch.nn.Identity(), batches())"
    )
    killed = subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_full_temporary_folder_is_named(monkeypatch, tmp_path):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(batches.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(batches.pickle, "dump", fail)
    with pytest.raises(OSError, match=rf"{tmp_path.name}: No space left.*TMPDIR"):
        ocdlib.calibrate(nn.Identity(), load())
