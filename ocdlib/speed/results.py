"""The recorded timings as tables, and the targets that they are held to."""

from collections.abc import Sequence

import pandas as pd

from ocdlib.records.store import Experiment, Record
from ocdlib.speed.measure import EXPERIMENT, OURS, tasks
from ocdlib.speed.races import JOBS
from ocdlib.study.thesis import domain_count, ece_selection, naive_calibration

__all__ = ["peer_table", "races", "records", "scaling_table", "target_table", "thesis_minutes"]


WORDING = {
    "speed_up": "at least {:g} times as fast",
    "extra_memory": "extra memory under {:g} times the input's",
    "cost": "under {:g} times the peer's time",
    "growth": "under {:g} times the time of a tenth as many",
    "memory_growth": "under {:g} times the memory of a tenth as many",
    "seconds": "under {:g} seconds",
    "gigabytes": "under {:g} GB",
}


def records(jobs: Sequence[str]) -> list[Record]:
    """The timings of some jobs: yours where you have measured them, and otherwise the shipped ones.

    Parameters
    ----------
    jobs : str or sequence of str
        Names of jobs, such as ``"temperature"``.

    Returns
    -------
    list of Record
        One for each job, size and scale that has been timed.
    """
    return EXPERIMENT.read(tasks(jobs))


def races(timed: Sequence[Record]) -> pd.DataFrame:
    """ocdlib's time and memory in each race.

    Parameters
    ----------
    timed : sequence of Record
        From `records`.

    Returns
    -------
    DataFrame
        A row for each job, size and scale, with ocdlib's ``seconds`` and the ``gigabytes`` of its process.
        ``speed_up`` is the fastest peer's time over ocdlib's, and ``cost`` is its inverse. ``growth`` and
        ``memory_growth`` compare the seconds and the gigabytes with those at scale 1.
    """
    rows = []
    for record in timed:
        runners = pd.DataFrame(record.arrays).set_index("runner")
        ours = runners.loc[OURS]
        others = runners.drop(OURS)
        measured = {"gigabytes": ours["process_bytes"] / 1e9, "speed_up": others["seconds"].min() / ours["seconds"]}
        rows.append(record.parameters | record.header["details"] | dict(ours) | measured)
    table = pd.DataFrame(rows).set_index(["job", "size", "scale"])
    first = table.groupby(level=["job", "size"])[["seconds", "gigabytes"]].transform("first")
    return table.assign(
        cost=1 / table["speed_up"],
        growth=table["seconds"] / first["seconds"],
        memory_growth=table["gigabytes"] / first["gigabytes"],
    )


def target_table(timed: Sequence[Record]) -> pd.DataFrame:
    """Each target of these jobs, what was measured, and whether that meets it.

    Parameters
    ----------
    timed : sequence of Record
        From `records`.

    Returns
    -------
    DataFrame
        A row for each target, with the columns ``Measured`` and ``Outcome``.
    """
    measured = races(timed)
    targets = [
        (name, size, target)
        for name, job in JOBS.items()
        for target in job.targets
        for size in ([target.size] if target.size else job.sizes)
        if (name, size, target.scale) in measured.index
    ]
    rows = {}
    for name, size, target in targets:
        race = measured.loc[name, size, target.scale]
        value = race[target.column]
        is_met = value >= target.bound if target.column == "speed_up" else value < target.bound
        outcome = "met" if is_met else "missed"
        if pd.isna(value):
            outcome = "untested: this system does not report memory"
        if name == "training" and race["precision"] != "bfloat16":
            outcome = "untested: no bfloat16"
        label = JOBS[name].title, f"{_size(size, target.scale)}: {WORDING[target.column].format(target.bound)}"
        rows[label] = {"Measured": value, "Outcome": outcome}
    return pd.DataFrame.from_dict(rows, orient="index")


def peer_table(timed: Sequence[Record]) -> pd.DataFrame:
    """Each peer's time beside ocdlib's, and how far its answer is from ocdlib's.

    Parameters
    ----------
    timed : sequence of Record
        From `records`.

    Returns
    -------
    DataFrame
        A row for each job, size and peer.
    """
    rows = {}
    for record in timed:
        runners = pd.DataFrame(record.arrays).set_index("runner")
        ours = runners.loc[OURS]
        for name, peer in runners.drop(OURS).iterrows():
            gap = abs(peer["answer"] / ours["answer"] - 1)
            rows[JOBS[record.parameters["job"]].title, f"{_size(record.parameters['size'])}: {name}"] = {
                "Peer": _duration(peer["seconds"]),
                "ocdlib": _duration(ours["seconds"]),
                "Speed-up": peer["seconds"] / ours["seconds"],
                "Answers differ by": None if pd.isna(gap) else f"{gap:.4%}",
            }
    return pd.DataFrame.from_dict(rows, orient="index")


def scaling_table(timed: Sequence[Record]) -> pd.DataFrame:
    """ocdlib's time and memory at each size, and at ten times that.

    Parameters
    ----------
    timed : sequence of Record
        From `records`.

    Returns
    -------
    DataFrame
        A row for each job and size that was timed at both scales.
    """
    rows = {}
    for (job, size), pair in races(timed).groupby(level=["job", "size"], sort=False):
        if len(pair) < 2:
            continue
        small, large = (pair.loc[job, size, scale] for scale in JOBS[job].scales)
        rows[JOBS[job].title, f"{_size(size)} → {_size(size, 10)}"] = {
            "Time": f"{_duration(small['seconds'])} → {_duration(large['seconds'])}",
            "Growth": large["growth"],
            "Process (GB)": f"{small['gigabytes']:.1f} → {large['gigabytes']:.1f}",
            "Extra memory": None
            if pd.isna(small["extra_memory"])
            else f"{small['extra_memory']:.2f} → {large['extra_memory']:.2f}",
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def thesis_minutes() -> pd.Series:
    """The time that the shipped records of each experiment of the thesis took on one core.

    Returns
    -------
    Series
        Minutes, by the experiment's letter.
    """
    experiments = {"A": naive_calibration.EXPERIMENT, "B": domain_count.EXPERIMENT, "C": ece_selection.EXPERIMENT}
    return pd.Series({letter: shipped_minutes(experiment) for letter, experiment in experiments.items()})


def shipped_minutes(experiment: Experiment) -> float:
    """The time that an experiment's shipped records took to compute, one after another."""
    return sum(Record.read(path).header["seconds"] for path in experiment.folders()[1].glob("*.npz")) / 60


def _size(size: str, scale: int = 1) -> str:
    count, *others = map(int, size.split("x"))
    return " × ".join(f"{number:,}" for number in (scale * count, *others))


def _duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"
