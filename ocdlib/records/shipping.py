"""Turn one's own records of a benchmark into those that ship with ocdlib."""

from pathlib import Path

from ocdlib.core.files import write_archive
from ocdlib.records import catalogue, frozen
from ocdlib.records.benchmarks import benchmark
from ocdlib.records.store import KIND, Record

FEATURES = ("features", "feature_scale", "scale")


def ship(name: str, results: Path) -> None:
    """Copy a benchmark's records into the folder ``results``, without rows and vectors if its terms say so.

    The heads are among them once `load_runs` has fitted them.

    Parameters
    ----------
    name : str
        The benchmark.
    results : Path
        The folder of the shipped records.
    """
    for experiment in (catalogue.FINE_TUNED, catalogue.FROZEN, catalogue.OWN_RUNS, frozen.HEAD_EXPERIMENT):
        for path in experiment.headers("benchmark", benchmark=name):
            if experiment.is_shipped(path):
                continue
            record = Record.read(path)
            withheld = () if benchmark(name).ships_features else FEATURES
            arrays = {key: array for key, array in record.arrays.items() if key.split("/")[-1] not in withheld}
            write_archive(results / path.parent.name / path.name, KIND, record.header, arrays)
