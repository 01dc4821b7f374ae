"""The recorded timings as tables, and the targets that they are held to."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from ocdlib.records.store import Experiment, Record
from ocdlib.speed.measure import EXPERIMENT, JOBS, OURS, tasks
from ocdlib.study.thesis import domain_count, ece_selection, naive_calibration

__all__ = ["peer_table", "races", "records", "scaling_table", "target_table", "thesis_minutes"]


class Target(NamedTuple):
    """A bound on one column of `races`: a floor for the speed-up, and a ceiling for anything else."""

    job: str
    size: str
    column: str
    bound: float
    scale: int = 1


TARGETS = [
    Target("temperature", "1000x10", "speed_up", 3),
    Target("temperature", "10000x65", "speed_up", 6),
    Target("temperature", "50000x1000", "speed_up", 10),
    Target("temperature", "1000x10", "extra_memory", 2),
    Target("temperature", "10000x65", "extra_memory", 2),
    Target("temperature", "50000x1000", "extra_memory", 2),
    Target("one_temperature", "1", "cost", 1.05),
    Target("one_temperature", "64", "cost", 1.05),
    Target("shift_aware", "1", "cost", 4.5),
    Target("shift_aware", "64", "cost", 4.5),
    Target("fitting", "2000", "growth", 12, scale=10),
    Target("fitting", "2000", "memory_growth", 1.1, scale=10),
    Target("cross_domain", "50000x20", "growth", 12, scale=10),
    *(Target(job, "10000x10", "growth", 12, scale=10) for job in ("settling", "few_labels")),
    *(Target(job, "10000x1000", "gigabytes", 2, scale=10) for job in ("settling", "few_labels")),
    Target("weights", "20", "seconds", 10),
    Target("networks", "400", "speed_up", 10),
    Target("training", "320", "speed_up", 1.5),
    Target("audit", "100000x10", "seconds", 15, scale=10),
    Target("audit", "100000x10", "gigabytes", 1, scale=10),
    Target("audit_limits", "1000000x2x8", "seconds", 15),
    Target("audit_limits", "1000000x2x8", "gigabytes", 1),
    Target("audit_limits", "100000x2x500", "seconds", 30),
    Target("audit_limits", "100000x10x500", "seconds", 30),
    Target("audit_limits", "2000x1000x8", "seconds", 30),
]
WORDING = {
    "speed_up": "at least {:g} times as fast",
    "extra_memory": "extra memory under {:g} times the input's",
    "cost": "under {:g} times the bare model's time",
    "growth": "under {:g} times the time of a tenth as many",
    "memory_growth": "under {:g} times the memory of a tenth as many",
    "seconds": "under {:g} seconds",
    "gigabytes": "under {:g} GB",
}


def records(jobs: Sequence[str]) -> list[Record]:
    """The timings of some jobs: yours where you have measured them, and otherwise the shipped ones."""
    return EXPERIMENT.read(tasks(jobs))


def races(timed: Sequence[Record]) -> pd.DataFrame:
    """A row for each job, size and scale, with ocdlib's ``seconds`` and the ``gigabytes`` of its process.

    ``speed_up`` is the fastest peer's time over ocdlib's, and ``cost`` is its inverse. ``growth`` and
    ``memory_growth`` compare the seconds and the gigabytes with those at scale 1.
    """
    rows = []
    for record in timed:
        runners = pd.DataFrame(record.arrays).set_index("runner")
        ours, others = runners.loc[OURS], runners.drop(OURS)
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
    """Each target of these jobs, what was measured, and whether that meets it."""
    measured, rows = races(timed), {}
    for job, size, column, bound, scale in TARGETS:
        if (job, size, scale) in measured.index:
            race = measured.loc[job, size, scale]
            outcome = "met" if (race[column] >= bound if column == "speed_up" else race[column] < bound) else "missed"
            if pd.isna(race[column]):
                outcome = "untested: this system does not report memory"
            if job == "training" and race["precision"] != "bfloat16":
                outcome = "untested: no bfloat16"
            label = JOBS[job].title, f"{_size(size, scale)}: {WORDING[column].format(bound)}"
            rows[label] = {"Measured": race[column], "Outcome": outcome}
    return pd.DataFrame.from_dict(rows, orient="index")


def peer_table(timed: Sequence[Record]) -> pd.DataFrame:
    """Each peer's time beside ocdlib's, and how far its answer is from ocdlib's."""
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
    """ocdlib's time and memory at each size, and at ten times that."""
    rows = {}
    for (job, size), pair in races(timed).groupby(level=["job", "size"], sort=False):
        if len(pair) < 2:
            continue
        small, large = pair.iloc[0], pair.iloc[-1]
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
    """By its letter, the minutes that the shipped records of each experiment of the thesis took on one core."""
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
