"""The command that makes the records of a benchmark."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocdlib.cli.options import Add, integers, names

if TYPE_CHECKING:
    from ocdlib.records.store import Record

FINE_TUNING_OPTIONS = ("seeds", "domains", "augmentation", "single_source", "scheduler")
COLUMN_OPTIONS = ("label", "domain", "text", "group", "keep", "drop")
FOR_FROZEN = "for the profile frozen, whose one record serves every seed and target"


def declare(add: Add) -> None:
    option = add(train).add_argument
    option("benchmark", help="a benchmark of the book, such as pacs or gas_drift, or a new name")
    option(
        "--data",
        type=Path,
        help="a folder or zip of images, or a CSV or Parquet file; without it, pacs and office_home are downloaded",
    )
    option(
        "--profile",
        help="cpu (default for images), frozen (default for a table), paper, paper-short or paper-adamw, "
        "with any changes: cpu,epochs=8",
    )
    option("--seeds", type=integers, metavar="0,1", help="default: 0,1,2,3,4")
    option("--domains", type=names, metavar="A,B", help="only these targets (or single sources)")
    option(
        "--augmentation",
        default="plain",
        choices=["plain", "mixstyle", "dsu", "mixup", "focal", "mdca", "mbls"],
        help="what is added to the training: changes of style, or a loss that calibrates (default: plain)",
    )
    option("--single-source", action="store_true", help="train on one domain, test on another, calibrate on the rest")
    option("--label", metavar="COLUMN", help="a table's column of classes (default: label)")
    option("--domain", metavar="COLUMN", help="a table's column of domains (default: domain)")
    option("--text", metavar="COLUMN", help="a table's column of texts (default: text); without one, it holds features")
    option("--group", metavar="COLUMN", help="a table's column of patients or the like, whose rows are never split up")
    option("--drop", type=names, metavar="A,B", help="a table's columns that are no features, such as identifiers")
    option("--keep", type=names, metavar="A,B", help="columns that are features, though they look like identifiers")
    option("--redo", action="store_true", help="also train the runs that ship with ocdlib")
    option("--workers", type=int, help="local processes (default: one a core, or one with a GPU)")
    option("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers see the data at the same path")


def train(options: argparse.Namespace) -> None:
    """Make the missing records of a benchmark of images, texts or features."""
    from ocdlib.core.files import check_writable
    from ocdlib.core.parts import require
    from ocdlib.records.store import user_results
    from ocdlib.tabular.real import REAL_TABLES

    require("Training", "train", *(["dask"] if options.scheduler else []))
    check_writable(user_results(), "OCDLIB_RESULTS")
    records = _real_table(options) if options.benchmark in REAL_TABLES else _benchmark(options)
    there = (
        f"All {len(records)} records of {options.benchmark} are"
        if records[1:]
        else f"The record of {options.benchmark} is"
    )
    print(f"{there} there. New ones are in {user_results()}")
    if profile := records[0].parameters.get("profile"):
        arguments = f"{options.benchmark!r}, {options.profile or profile!r}"
        arguments += f", {options.augmentation!r}" * (options.augmentation != "plain")
        print(f"In Python: ocdlib.load_runs({arguments}{', single_source=True' * options.single_source})")


def _benchmark(options: argparse.Namespace) -> list["Record"]:
    from ocdlib.intake.encoding import encode_benchmark
    from ocdlib.intake.examples import Columns
    from ocdlib.intake.fine_tuning import train_benchmark
    from ocdlib.intake.paths import holds_images
    from ocdlib.records.benchmarks import FROZEN, base_of, is_frozen
    from ocdlib.study.cts.extras import measure_extras
    from ocdlib.vision.downloads import download_benchmark

    name = options.benchmark
    base = options.profile and base_of(options.profile)
    path = options.data or download_benchmark(name)
    if holds_images(path):
        _refuse(options, COLUMN_OPTIONS, "for images, where --domains picks targets")
        profile = options.profile or "cpu"
    elif base and base != FROZEN:
        raise ValueError(f"{path} holds no images. A table of texts or features takes only the profile {FROZEN}.")
    else:
        profile = options.profile or FROZEN

    if is_frozen(profile):
        _refuse(options, FINE_TUNING_OPTIONS, FOR_FROZEN)
        columns = Columns(**{key: getattr(options, key) for key in COLUMN_OPTIONS if getattr(options, key)})
        return [encode_benchmark(name, path, profile=profile, columns=columns, redo=options.redo)]
    return train_benchmark(
        name,
        path,
        profile=profile,
        augmentation=options.augmentation,
        protocol="single_source" if options.single_source else "leave_one_out",
        domains=options.domains or (),
        extras=measure_extras,
        **_grid(options),
    )


def _real_table(options: argparse.Namespace) -> list["Record"]:
    """With the profile frozen, the record of its runs. Otherwise those of the thesis's experiment on it."""
    from ocdlib.intake.real_tables import record_real_table
    from ocdlib.records.benchmarks import FROZEN, is_frozen
    from ocdlib.study.thesis.robust_calibration import run_table
    from ocdlib.tabular.real import load_real_table

    name, profile = options.benchmark, options.profile or "cpu"
    if profile != "cpu" and not is_frozen(profile):
        raise ValueError(f"{name} is a table, and takes only the profile {FROZEN}.")
    _refuse(options, ("domains", "augmentation", "single_source", *COLUMN_OPTIONS), f"for {name}, which is a table")
    if not options.data:
        raise ValueError(f"Give the folder or zip of {name} with --data.")
    if is_frozen(profile):
        _refuse(options, FINE_TUNING_OPTIONS, FOR_FROZEN)
        return [record_real_table(name, load_real_table(name, options.data), profile, options.redo)]
    return run_table(name, load_real_table(name, options.data), **_grid(options))


def _grid(options: argparse.Namespace) -> dict[str, Any]:
    seeds = options.seeds or range(5)
    return {"seeds": seeds, "workers": options.workers, "scheduler": options.scheduler, "redo": options.redo}


def _refuse(options: argparse.Namespace, keys: tuple[str, ...], reason: str) -> None:
    for key in keys:
        if getattr(options, key) not in (None, False, "plain"):
            raise ValueError(f"--{key.replace('_', '-')} is not {reason}.")
