"""Time ocdlib against its plain alternatives, in one run and on one thread: python benchmarks/speed.py [NAME ...]"""

import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.calibration import _TemperatureScaling
from threadpoolctl import threadpool_limits

import ocdlib
from ocdlib.study.cts.runs import load_runs
from ocdlib.study.cts.weights import sweep
from ocdlib.study.thesis.selection import SHAPES, draw
from ocdlib.tabular.networks import NetworkRecipe, train_networks
from ocdlib.tabular.plain_network import train_alone


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    return min(timeit.repeat(work, timer=time.process_time, repeat=repeats, number=1))


def logits_and_labels(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    logits, labels = 3 * rng.standard_normal((n_rows, n_classes), np.float32), rng.integers(n_classes, size=n_rows)
    logits[np.arange(n_rows), labels] += 6
    return logits, labels


def temperature(shapes: tuple[tuple[int, int], ...] = ((1000, 10), (10_000, 65), (50_000, 1000))) -> None:
    for shape in shapes:
        data, repeats = logits_and_labels(*shape), 50_000 // shape[0]
        ours, peer = ocdlib.TemperatureScaling(), _TemperatureScaling()
        own, other = (seconds(lambda each=each, data=data: each.fit(*data), repeats) for each in (ours, peer))  # type: ignore[misc]
        print(
            f"Fitting T on {shape}: {1000 * own:.1f} ms, {other / own:.1f} times as fast as scikit-learn "
            f"(T = {ours.temperature_:.4f} and {1 / peer.beta_:.4f})"
        )


def networks(n_networks: int = 400, n_alone: int = 10) -> None:
    data, recipe = draw(SHAPES["A"], 5000, seed=0), NetworkRecipe(epochs=3)
    rng, seeds = np.random.default_rng(0), np.arange(n_networks)
    rows = np.stack([rng.permutation(35_000)[:22_400] for _ in seeds])
    together = seconds(lambda: train_networks(data.X, data.y, rows, seeds, recipe)) / n_networks
    source = data.X[:35_000], data.y[:35_000]
    alone = seconds(lambda: train_alone(*source, rows[0], 0, recipe), n_alone)
    print(f"Training {n_networks} networks together: {alone / together:.1f} times as fast as one by one")


def weights(n_runs: int = 20) -> None:
    runs = list(islice(cycle(load_runs(["pacs"])), n_runs))
    print(f"Sweeping 21 × 21 weights over {n_runs} runs of PACS's size: {seconds(lambda: sweep(runs)):.1f} s")


def audit(n_rows: int = 1_000_000) -> None:
    logits, labels = logits_and_labels(n_rows, 10)
    table = pd.DataFrame(logits).assign(label=labels, site=np.resize(list("abcdefgh"), n_rows))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "big.csv"), index=False)
        command = "audit big.csv --label label --domain site --logits 0,1,2,3,4,5,6,7,8,9"
        subprocess.run(
            [Path(sys.executable).with_name("ocdlib"), *command.split()], cwd=folder, check=True, capture_output=True
        )
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    took, gigabytes = used.ru_utime + used.ru_stime, used.ru_maxrss / 1e6
    print(f"Auditing {n_rows:,} rows of 10 classes: {took:.0f} s, {gigabytes:.1f} GB at most")


if __name__ == "__main__":
    benchmarks: list[Callable[[], None]] = [audit, temperature, networks, weights]
    with threadpool_limits(1):
        for benchmark in benchmarks:
            if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                benchmark()
