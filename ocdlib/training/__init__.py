"""From images, texts or a table to the records of a benchmark. `make_records` is ``ocdlib train``."""

from dataclasses import fields
from pathlib import Path

from ocdlib.core.files import check_writable
from ocdlib.records.benchmarks import FROZEN, recipe_name
from ocdlib.records.store import Record, user_results
from ocdlib.tabular.real import Columns
from ocdlib.training.data import download_benchmark, holds_images
from ocdlib.training.encoding import encode_benchmark
from ocdlib.training.fine_tuning import Grid, train_benchmark


def make_records(
    name: str, path: Path | None, profile: str | None, columns: Columns, grid: Grid, workers: int | None, redo: bool
) -> list[Record]:
    """The records of a benchmark, making those that are missing. Without ``path``, its data is downloaded."""
    check_writable(user_results(), "OCDLIB_RESULTS")
    recipe = recipe_name(profile) if profile else None  # A mistyped one is refused before any download.
    path = path or download_benchmark(name)
    if holds_images(name, path):
        _refuse_options(columns, "images, where --domains picks targets")
        if recipe != FROZEN:
            return train_benchmark(name, path, profile or "cpu", grid, workers, redo)
    elif recipe not in (None, FROZEN):
        raise ValueError(f"{path} holds no images. A table of texts or features takes only the profile {FROZEN}.")
    _refuse_options(grid, f"the profile {FROZEN}, whose one record serves every seed and target")
    return [encode_benchmark(name, path, profile or FROZEN, columns, redo)]


def _refuse_options(options: Columns | Grid, what: str) -> None:
    """Refuse any field that was set. Each has the name of the command's option."""
    for field in fields(options):
        if getattr(options, field.name) != field.default:
            raise ValueError(f"--{field.name.replace('_', '-')} is not for {what}.")
