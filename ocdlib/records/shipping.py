"""Turn one's own records of a benchmark into those that ship with ocdlib."""

from pathlib import Path

from ocdlib.core.files import write_archive
from ocdlib.records import fine_tuned, frozen, predictions
from ocdlib.records.benchmarks import benchmark
from ocdlib.records.store import KIND, Arrays, Record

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
    for experiment in (fine_tuned.EXPERIMENT, frozen.EXPERIMENT, frozen.HEAD_EXPERIMENT, predictions.EXPERIMENT):
        for path in experiment.headers("benchmark", benchmark=name):
            if not experiment.is_shipped(path):
                record = Record.read(path)
                arrays = record.arrays if benchmark(name).ships_features else _without_features(record)
                write_archive(Path(results, path.parent.name, path.name), KIND, record.header, arrays)


def _without_features(record: Record) -> Arrays:
    arrays = {key: array for key, array in record.arrays.items() if key.split("/")[-1] not in FEATURES}
    if record.header["details"].get("encoder") and "groups" not in arrays:  # The heads' split depends on the copies.
        arrays["copies"] = frozen.copy_numbers(record.arrays)
    return arrays
