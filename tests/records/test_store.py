import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from ocdlib.records import store
from ocdlib.records.store import Experiment, Result, seed_of, user_results

EXPERIMENT = Experiment("draws", 1)
TASKS = [{"data": "toy", "number": number} for number in range(6)]


def draws(fingerprint="abc", seconds=0.0):
    """A task function that workers can unpickle without importing this file."""

    def compute(task):
        time.sleep(seconds)
        return Result({"x": np.random.default_rng(seed_of(task)).random(3)}, fingerprint)

    return compute


def values(records):
    return [record.arrays["x"].tolist() for record in records]


@pytest.fixture
def ship(tmp_path, monkeypatch):
    """Turn the user's records into the shipped ones."""
    monkeypatch.setattr(store, "shipped", lambda name: tmp_path / "shipped")
    return lambda: user_results().rename(tmp_path / "shipped")


def test_only_missing_records_are_computed_and_order_and_workers_do_not_matter(tmp_path):
    first = EXPERIMENT.run(draws(), TASKS[:2], workers=1)
    second = EXPERIMENT.run(draws("new"), TASKS[::-1], workers=2)[::-1]
    assert [record.header["fingerprint"] for record in second] == ["abc"] * 2 + ["new"] * 4
    assert values(second) == values(Experiment("draws", 2).run(draws(), TASKS, workers=1))
    assert len(set(map(tuple, values(second)))) == 6
    assert {"format_version", "parameters", "libraries", "hardware", "seconds"} < set(first[0].header)
    assert str(tmp_path) not in str(first[0].header)


def test_shipped_records_are_read_never_overwritten_and_never_mixed_with_other_data(ship):
    EXPERIMENT.run(draws(), TASKS, workers=1)
    shipped = {path: path.read_bytes() for path in ship().rglob("*.npz")}
    assert len(EXPERIMENT.run(None, TASKS)) == len(EXPERIMENT.search("data")) == 6
    with pytest.raises(ValueError, match="--redo"):
        EXPERIMENT.check_data("mine", redo=False, data="toy")
    EXPERIMENT.run(draws("mine"), TASKS[:1], workers=1, redo=True)
    assert [record.header["fingerprint"] for record in EXPERIMENT.search("data")] == ["mine"]
    assert shipped == {path: path.read_bytes() for path in shipped}
    with pytest.raises(ValueError, match="another name"):
        EXPERIMENT.check_data("third", redo=True, data="toy")


@pytest.mark.parametrize("task_of_the_other", TASKS[:2])
def test_other_data_that_takes_the_name_during_the_work_keeps_it(task_of_the_other):
    def overtaken(task):
        EXPERIMENT.run(draws("other"), [task_of_the_other], workers=1)
        return draws("mine")(task)

    with pytest.raises(ValueError, match="another name"):
        EXPERIMENT.run(overtaken, TASKS[:1], workers=1, check=lambda: EXPERIMENT.check_data("mine", False, data="toy"))
    assert [record.header["fingerprint"] for record in EXPERIMENT.search("data")] == ["other"]


def test_names_cannot_leave_the_folder_or_collide():
    tasks = [{"data": name} for name in ("../../x", "a/b", "a b")]
    assert [record.parameters for record in EXPERIMENT.run(draws(), tasks, workers=1)] == tasks
    assert len(list((user_results() / "draws-v1").iterdir())) == 3


def test_a_killed_grid_resumes_with_what_it_had_finished():
    code = (
        "import time, numpy; from ocdlib.records.store import *;"
        "slow = lambda task: time.sleep(600 * (task['number'] > 1)) or Result({'x': numpy.zeros(1)}, 'first');"
        f"Experiment('draws', 1).run(slow, {TASKS}, workers=1)"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while not EXPERIMENT.find(TASKS[1]) and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    resumed = EXPERIMENT.run(draws(), TASKS, workers=1)
    assert [record.header["fingerprint"] for record in resumed] == ["first"] * 2 + ["abc"] * 4


def test_dask_gives_the_local_records_even_when_a_worker_is_killed(tmp_path):
    from distributed import LocalCluster

    compute, marker = draws(seconds=0.1), tmp_path / "killed"

    def kill_the_worker_once(task):
        if task["number"] == 3 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return compute(task)

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        remote = EXPERIMENT.run(kill_the_worker_once, TASKS, scheduler=cluster.scheduler_address)
    assert marker.exists()
    assert values(remote) == values(Experiment("draws", 2).run(compute, TASKS, workers=1))
