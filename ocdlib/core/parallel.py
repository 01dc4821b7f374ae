"""Run independent tasks on local cores or on a Dask cluster, one thread each."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ocdlib.core.checks import check_count
from ocdlib.core.parts import require

Result = TypeVar("Result")


def run_tasks(
    function: Callable[[Any], Result], tasks: Sequence[Any], title: str, workers: int | None, scheduler: str | None
) -> Iterator[Result]:
    """Yield ``function(task)`` for each task as it finishes, and show the progress and the time left.

    ``workers`` is the number of local processes, by default one a core. ``scheduler`` is a Dask scheduler's address.
    """
    if workers is not None:
        check_count(workers, "workers")
    if not tasks:
        return
    if scheduler:
        require("A Dask scheduler", "dask")
        results = _on_dask(function, tasks, scheduler)
    else:
        results = _on_cores(function, tasks, min(workers or cpu_count(), len(tasks)))
    yield from tqdm(results, title, len(tasks), unit="task", smoothing=0, file=sys.stderr)


def _on_cores(function: Callable[[Any], Result], tasks: Sequence[Any], workers: int) -> Iterator[Result]:
    with parallel_config("loky", inner_max_num_threads=1, initializer=_end_with_parent, initargs=(os.getpid(),)):
        pool = Parallel(workers, batch_size=1, return_as="generator_unordered")
    return pool(delayed(_on_one_thread)(function, task) for task in tasks)


def _on_dask(function: Callable[[Any], Result], tasks: Sequence[Any], scheduler: str) -> Iterator[Result]:
    from distributed import Client, as_completed

    with Client(scheduler) as client:
        futures = [client.submit(_on_one_thread, function, task, pure=False) for task in tasks]
        for future in as_completed(futures):
            yield future.result()
            future.release()


def _on_one_thread(function: Callable[[Any], Result], task: Any) -> Result:
    """The thread count changes the order of sums, and with it a trained model. One thread gives one result."""
    with threadpool_limits(1):
        return function(task)


def _end_with_parent(parent: int) -> None:
    """Keep a worker from computing on for nobody after its parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
