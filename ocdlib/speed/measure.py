"""Time the races, and keep the timings as records."""

import multiprocessing
import os
import sys
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ocdlib.core.checks import as_list, check_choice
from ocdlib.core.files import digest
from ocdlib.core.parts import require
from ocdlib.records.store import Experiment, Parameters, Result, loaded_libraries
from ocdlib.speed.races import JOBS

__all__ = ["measure"]

Timed = tuple[float, float]  # The processor seconds of one call, and its answer if that is a number.
EXPERIMENT = Experiment("speed", 1)
OURS = "ocdlib"
MIN_SECONDS = 2


def tasks(jobs: Sequence[str]) -> list[Parameters]:
    for job in (jobs := as_list(jobs)):
        check_choice(job, "job", JOBS)
    return [
        {"job": job, "size": size, "scale": scale}
        for job in jobs
        for size in JOBS[job].sizes
        for scale in JOBS[job].scales
    ]


def measure(jobs: Sequence[str]) -> None:
    """Time some jobs anew, one after another. The user's records of them are replaced, and the shipped ones stay.

    Parameters
    ----------
    jobs : str or sequence of str
        Names of jobs, such as ``"temperature"``. An unknown name is refused, with a list of all.
    """
    wanted = tasks(jobs)
    require("Timing these jobs", *sorted({part for task in wanted for part in JOBS[task["job"]].parts}))
    EXPERIMENT.record(_in_a_new_process, wanted, workers=1)


def _in_a_new_process(task: Parameters) -> Result:
    """A process remembers only its highest use of memory, so each race needs its own."""
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, task, Path(folder)).result()


def _run(task: Parameters, folder: Path) -> Result:
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="", OCDLIB_CACHE=str(folder / "cache"))
    os.environ["OCDLIB_RESULTS"] = str(folder / "results")  # A job may record something, and reads only what ships.
    count, *others = map(int, task["size"].split("x"))
    race = JOBS[task["job"]].race(folder, task["scale"] * count, *others)
    peers = race.peers if task["scale"] == 1 else {}
    rounds = race.rounds if task["scale"] == 1 else 1
    with threadpool_limits(1):
        calls = {OURS: [_timed(race.ours)]}
        memory = {"process_bytes": _peak_bytes()}  # Before any peer has run.
        memory["extra_memory"] = _allocated(race.ours) / race.input_bytes if race.input_bytes else np.nan
        _take_turns({**peers, OURS: race.ours}, calls, rounds)
    rows = []
    for runner, timed in calls.items():
        seconds, answers = zip(*timed, strict=True)
        share, used = (1, memory) if runner == OURS else (race.peer_share, {})
        rows.append({"runner": runner, "seconds": share * min(seconds), "answer": answers[-1], **used})
    return Result.from_rows(rows, digest(task)[:16], libraries=loaded_libraries(), **race.notes)


def _take_turns(runners: Mapping[str, Callable[[], Any]], calls: dict[str, list[Timed]], rounds: int) -> None:
    """Add to ``calls`` until each runner has had its rounds and its `MIN_SECONDS`, not counting a warm-up.

    The first call may load libraries, and other programs may disturb any. In turns, they disturb all runners alike.
    """

    def is_due(name: str) -> bool:
        timed = calls.setdefault(name, [])
        counted = timed[1:] if rounds > 1 else timed
        return len(timed) < rounds or sum(seconds for seconds, _ in counted) < MIN_SECONDS

    while due := [name for name in runners if is_due(name)]:
        for name in due:
            calls[name].append(_timed(runners[name]))


def _timed(work: Callable[[], Any]) -> Timed:
    start = _processor_seconds()
    answer = work()
    return _processor_seconds() - start, answer if isinstance(answer, float) else np.nan


def _processor_seconds() -> float:
    """Those of this process, and of the processes that it has started and waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _peak_bytes() -> float:
    """The most memory that this process has held, or NaN on Windows, which has no `resource`."""
    try:
        import resource
    except ImportError:
        return np.nan
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _allocated(work: Callable[[], Any]) -> int:
    """The most bytes that Python and NumPy hold at once for ``work``."""
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak
