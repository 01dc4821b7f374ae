"""The `ocdlib` command. Each subcommand imports what it needs, so that the others start quickly."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        options.command(options)
    except (ValueError, OSError) as error:
        print(f"ocdlib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("ocdlib: interrupted. Finished records are kept.", file=sys.stderr)
        return 130
    return 0


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="ocdlib", description="Out-of-domain calibration: a book and its experiments.")
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        name, summary = command.__name__, command.__doc__
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    add(book).add_argument("--output", type=Path, default=Path("_build"), help="the folder for html/ (default: _build)")

    option = add(run).add_argument
    option("notebook", help="a chapter's name, such as cts_tables, or a notebook file")
    option("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a parameter; a list is a,b")
    option("--output", type=Path, help="the folder for the notebook and its page (default: _build/runs/NOTEBOOK)")

    add(notebooks).add_argument("folder", type=Path, nargs="?", default=Path("notebooks"), help="default: notebooks")

    option = add(train).add_argument
    option(
        "benchmark",
        help="pacs, digits4, office_caltech10, vlcs, office_home, digits_dg, heart_disease, oulad, or a new name",
    )
    option("--data", type=Path, help="its folder, zip or Parquet file; without it, pacs and office_home are downloaded")
    option("--profile", default="cpu", help="cpu (default), paper or paper-adamw, with any changes: cpu,epochs=8")
    option("--seeds", type=_integers, default=range(5), metavar="0,1", help="default: 0,1,2,3,4")
    option("--domains", type=_names, default=[], metavar="A,B", help="only these targets (or single sources)")
    option("--augmentation", default="plain", choices=["plain", "mixstyle", "dsu"], help="default: plain")
    option("--single-source", action="store_true", help="train on one domain, test on another, calibrate on the rest")
    option("--redo", action="store_true", help="also train the runs that ship with ocdlib")
    option("--workers", type=int, help="local processes (default: one a core, or one with a GPU)")
    option("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers see the data at the same path")

    add(speed).add_argument(
        "jobs", nargs="*", metavar="JOB", help="temperature, ece, weights, networks, training, audit (default: all)"
    )

    auditing = add(audit)
    option = auditing.add_argument
    option("file", type=Path, help="a CSV or Parquet file with one row a prediction")
    option("--label", required=True, metavar="COLUMN", help="the true class")
    option("--domain", required=True, metavar="COLUMN", help="the hospital, camera or other source of the row")
    scores = auditing.add_mutually_exclusive_group(required=True).add_argument
    scores("--logits", type=_names, metavar="A,B,C", help="a column for each class, or one for a binary task")
    scores("--probabilities", type=_names, metavar="A,B,C", help="the same, when the scores are probabilities")
    option("--classes", type=_names, default=[], metavar="A,B,C", help="the labels, in the order of the scores")
    option("--bins", type=int, default=10, help="bins of the ECE (default: 10)")
    option("--output", type=Path, help="the HTML report (default: FILE-audit.html, in the current folder)")
    return root


def book(options: argparse.Namespace) -> None:
    """Execute every notebook and build the book."""
    from ocdlib.book.build import build_book

    print(f"The book is at {build_book(options.output)}")


def run(options: argparse.Namespace) -> None:
    """Execute one notebook with new parameters, and make its page."""
    from ocdlib.book.build import run_notebook

    notebook, page = run_notebook(options.notebook, dict(options.p), options.output)
    print(f"The executed notebook is at {notebook}\nIts page is at {page}")


def notebooks(options: argparse.Namespace) -> None:
    """Copy the notebooks into a folder, for JupyterLab. Files that are there stay as they are."""
    from ocdlib.book.build import copy_notebooks

    print(f"Copied {len(copy_notebooks(options.folder))} notebooks. Open them with: jupyter lab {options.folder}")


def train(options: argparse.Namespace) -> None:
    """Train and probe the missing runs of a benchmark."""
    from ocdlib.study.cts.train import train_benchmark
    from ocdlib.study.store import user_results
    from ocdlib.study.thesis.robust import run_table
    from ocdlib.tabular.real import REAL_TABLES, load_real_table

    name = options.benchmark
    running = {"seeds": options.seeds, "workers": options.workers, "scheduler": options.scheduler, "redo": options.redo}
    if name not in REAL_TABLES:
        records = train_benchmark(
            name,
            options.data,
            profile=options.profile,
            augmentation=options.augmentation,
            protocol="single_source" if options.single_source else "leave_one_out",
            domains=options.domains,
            **running,
        )
    elif (options.profile, options.augmentation) != ("cpu", "plain") or options.single_source or options.domains:
        raise ValueError(f"{name} is a table: --profile, --domains, --augmentation and --single-source are for images.")
    elif options.data:
        records = run_table(name, load_real_table(name, options.data), **running)
    else:
        raise ValueError(f"Give the folder or zip of {name} with --data.")
    print(f"All {len(records)} records of {name} are there. New ones are in {user_results()}")


def speed(options: argparse.Namespace) -> None:
    """Time ocdlib and its peers on this machine, for the chapter `speed`."""
    from ocdlib.speed import measure, results

    measure.measure(jobs := options.jobs or list(measure.JOBS))
    print(results.scaling_table(results.records(jobs))[["Time"]], "\n\nSee the rest with: ocdlib run speed")


def audit(options: argparse.Namespace) -> None:
    """Report on the calibration of your own predictions, domain by domain."""
    from ocdlib.audit.predictions import read_predictions
    from ocdlib.audit.report import audit

    output = options.output or Path(f"{options.file.stem}-audit.html")
    if output.resolve() == options.file.resolve():
        raise ValueError(f"The report would overwrite {options.file}. Choose another --output.")
    scores, are_logits = options.logits or options.probabilities, bool(options.logits)
    report = audit(
        read_predictions(options.file, options.label, options.domain, scores, are_logits, options.classes), options.bins
    )
    print(report.text())
    report.write(output, options.file.name)
    print(f"\nThe report is at {output}")


def _names(text: str) -> list[str]:
    if not all(names := [name.strip() for name in text.split(",")]):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name")
    return names


def _integers(text: str) -> list[int]:
    if not all(name.isdecimal() for name in _names(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of whole numbers, such as 0,1,2")
    return sorted(set(map(int, _names(text))))
