"""The options of each command but the book's, and the call that it makes. A command imports only what it needs."""

import argparse
import shlex
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from textwrap import shorten
from typing import Any

Command = Callable[[argparse.Namespace], None]
Add = Callable[[Command], argparse.ArgumentParser]  # Makes a function a subcommand, with its docstring as the help.
FILE = "a CSV, Parquet or JSON lines file with one row a prediction"


def declare_columns(parser: argparse.ArgumentParser, needs_domain: bool = False) -> None:
    """The options that say which columns of a file of predictions hold what."""
    option = parser.add_argument
    option("--label", required=True, metavar="COLUMN", help="the true class")
    option("--domain", required=needs_domain, metavar="COLUMN", help="the hospital, camera or other source of the row")
    scores = parser.add_mutually_exclusive_group(required=True).add_argument
    scores("--logits", type=names, metavar="A,B,C", help="a column for each class, or one for a binary task")
    scores("--probabilities", type=names, metavar="A,B,C", help="the same, when the scores are probabilities")
    scores("--confidence", metavar="COLUMN", help="with no score for each class: the probability of --prediction")
    option("--prediction", metavar="COLUMN", help="the predicted class, which goes with --confidence")
    option("--classes", type=names, metavar="A,B,C", help="the labels, in the order of the scores")


def names(text: str) -> list[str]:
    if not all(parts := [name.strip() for name in text.split(",")]):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name")
    return parts


def integers(text: str) -> list[int]:
    if not all(name.isdecimal() for name in names(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of whole numbers, such as 0,1,2")
    return sorted(set(map(int, names(text))))


def declare_train(add: Add) -> None:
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
        "with any overrides: cpu,epochs=8",
    )
    option("--seeds", type=integers, metavar="0,1", help="default: 0,1,2,3,4")
    option("--domains", type=names, metavar="A,B", help="only these targets (or single sources)")
    option(
        "--augmentation",
        default="plain",
        choices=["plain", "mixstyle", "dsu", "mixup", "focal", "mdca", "mbls"],
        help="the training variant: a style augmentation, or a loss that calibrates (default: plain)",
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
    from ocdlib.core.parts import require

    require("Training", "train", *(["dask"] if options.scheduler else []))

    from ocdlib.records.store import user_results
    from ocdlib.tabular.real import Columns
    from ocdlib.training import make_records
    from ocdlib.training.fine_tuning import Grid

    columns = Columns(**_given(options, "label", "domain", "text", "group", "keep", "drop"))
    grid = Grid(**_given(options, "seeds", "domains", "augmentation", "single_source", "scheduler"))
    name = options.benchmark
    records = make_records(name, options.data, options.profile, columns, grid, options.workers, options.redo)
    subject = f"All {len(records)} records of {name} are" if len(records) > 1 else f"The record of {name} is"
    print(f"{subject} there. New ones are in {user_results()}")
    arguments = [repr(name), repr(options.profile or records[0].parameters["profile"])]
    if grid.augmentation != "plain":
        arguments.append(repr(grid.augmentation))
    if grid.single_source:
        arguments.append("single_source=True")
    print(f"In Python: ocdlib.load_runs({', '.join(arguments)})")


def _given(options: argparse.Namespace, *keys: str) -> dict[str, Any]:
    return {key: getattr(options, key) for key in keys if getattr(options, key)}


def declare_record(add: Add) -> None:
    parser = add(record)
    parser.add_argument("name", help="a new name for the benchmark")
    parser.add_argument("file", type=Path, help=FILE)
    declare_columns(parser, needs_domain=True)
    parser.add_argument("--model", metavar="COLUMN", help="the model that made the prediction, if there are several")
    parser.add_argument("--redo", action="store_true", help="use your file in place of a shipped one, such as mmlu")


def record(options: argparse.Namespace) -> None:
    """Make a benchmark of your own predictions, in which each domain in turn is the unseen one."""
    from ocdlib.reading.predictions import as_names, one_kind, read_predictions
    from ocdlib.records.predictions import record_predictions
    from ocdlib.records.store import user_results

    kind, columns = one_kind(logits=options.logits, probabilities=options.probabilities, confidence=options.confidence)
    predictions = read_predictions(
        options.file,
        options.label,
        options.domain,
        as_names(columns),
        kind,
        options.classes or (),
        options.prediction,
        model=options.model,
    )
    record_predictions(options.name, predictions, options.redo)
    print(f"{options.name} is recorded in {user_results()}, with {len(predictions):,} rows.")
    found = {"Models": predictions.model_names, "Domains": predictions.domain_names, "Classes": predictions.classes}
    for heading, values in found.items():
        if values:
            print(f"{heading} ({len(values)}): {shorten(', '.join(values), 200)}")
    print(f"In Python: runs = ocdlib.load_runs({options.name!r})")
    one_model = ["-p", "profile", predictions.model_names[0]] if predictions.model_names else []
    print(f"In a chapter: ocdlib run your_own_method {shlex.join(['-p', 'benchmark', options.name, *one_model])}")


def declare_leaderboard(add: Add) -> None:
    option = add(leaderboard).add_argument
    option("methods", nargs="*", metavar="METHOD", help="ids (default: all that have recorded scores)")
    option("--benchmarks", type=names, metavar="A,B", help="default: all of the book's that have recorded scores")
    option("--metric", default="brier", metavar="NAME", help="the score to rank by, such as nll (default: brier)")
    option("--against", metavar="METHOD", help="print the paired differences to this id, in place of the ranks")
    option("--latex", action="store_true", help="print the table as LaTeX")
    option("--record", action="store_true", help="first record the scores that are missing or of older runs")
    option("--redo", action="store_true", help="first record all these scores anew, as after a change to a method")
    option("--workers", type=int, metavar="N", help="the number of processes (default: one a core)")


def leaderboard(options: argparse.Namespace) -> None:
    """Rank calibration methods on every recorded benchmark."""
    from ocdlib import ranking

    methods = options.methods or None
    if options.record or options.redo:
        ranking.record(methods, options.benchmarks, workers=options.workers, redo=options.redo)
    if methods and options.against:
        methods = list(dict.fromkeys([*methods, options.against]))
    board = ranking.leaderboard(methods, options.benchmarks, metric=options.metric, workers=options.workers)
    table = board.against(options.against) if options.against else board
    print(table.to_latex() if options.latex else table.to_text().to_string())


def declare_audit(add: Add) -> None:
    auditing = add(audit)
    option = auditing.add_argument
    option("file", type=Path, help=FILE)
    declare_columns(auditing)
    option("--group", metavar="COLUMN", help="the patient, if one may have several rows")
    option("--methods", type=names, metavar="A,B,C", help="the ids of the calibrators to try, from the simplest on")
    option("--bins", type=int, default=10, help="bins of the ECE (default: 10)")
    option("--tolerance", type=float, default=0.02, help="the error that is acceptable (default: 0.02, two points)")
    option("--output", type=Path, help="the HTML report (default: FILE-audit.html, in the current folder)")
    option("--save", type=Path, metavar="PATH", help="write the recommended calibrator, for ocdlib apply")

    applying = add(apply)
    option = applying.add_argument
    option("calibrator", type=Path, help="a file from ocdlib audit --save, or from ocdlib.save")
    option("file", type=Path, help=f"{FILE}; it needs no labels")
    option("--output", type=Path, required=True, metavar="PATH", help="the copy, in the same format")
    scores = applying.add_mutually_exclusive_group().add_argument
    scores("--logits", type=names, metavar="A,B,C", help="the scores, for a calibrator that is not from an audit")
    scores("--probabilities", type=names, metavar="A,B,C", help="the same, when the scores are probabilities")
    option(
        "--settle", action="store_true", help="first adapt to the file, which is one new domain, and estimate accuracy"
    )
    option("--save", type=Path, metavar="PATH", help="write the settled calibrator, for further files of that domain")


def audit(options: argparse.Namespace) -> None:
    """Say where your own predictions are miscalibrated, and which calibrator would help."""
    from ocdlib import save
    from ocdlib.audit import audit
    from ocdlib.core.files import check_output

    output = options.output or Path(f"{options.file.stem}-audit.html")
    check_output(output, options.file)
    if options.save:
        check_output(options.save, options.file, output)
    columns = ("label", "domain", "group", "logits", "probabilities", "prediction", "confidence", "classes")
    chosen = {name: getattr(options, name) for name in columns}
    report = audit(options.file, **chosen, methods=options.methods, n_bins=options.bins, tolerance=options.tolerance)
    if options.save:  # The files come first, since whatever reads the text may stop early.
        save(report.calibrator, options.save)
    report.write(output, options.save)
    print(f"{report}\n\nThe report is at {output}")
    helps = {report.calibrator.known_method_, report.calibrator.new_method_} != {"none"}
    if options.save:
        remark = "" if helps else " It leaves the probabilities as they are."
        print(f"The calibrator is at {options.save}.{remark}")
        print(f"To use it: ocdlib apply {shlex.quote(str(options.save))} NEW_FILE --output CALIBRATED_FILE")
    elif helps:
        print("To keep the calibrator, add --save calibrator.npz")


def apply(options: argparse.Namespace) -> None:
    """Copy a file of predictions, and add calibrated probabilities."""
    from ocdlib import load, save
    from ocdlib.audit import apply
    from ocdlib.core.files import check_output

    check_output(options.output, options.calibrator)
    if options.save:
        if not options.settle:
            raise ValueError("Without --settle the calibrator stays as it is, so there is nothing to --save.")
        for other in (options.file, options.output, options.calibrator):
            check_output(options.save, other)
    calibrator = load(options.calibrator)
    scores = {"logits": options.logits, "probabilities": options.probabilities}
    with warnings.catch_warnings(record=True) as caught:
        added = apply(calibrator, options.file, options.output, settle=options.settle, **scores)
    if options.save:
        save(calibrator, options.save)
    if options.settle and hasattr(calibrator, "accuracy_"):
        print(f"The accuracy in this file is estimated at {calibrator.accuracy_:.0%} (90% interval).")
    for warning in caught:
        print(f"ocdlib: {warning.message}", file=sys.stderr)
    n_scored = added.iloc[:, 0].count()
    n_calibrated = added.attrs["n_calibrated"]
    columns = shorten(", ".join(added.columns), 200)
    print(f"Calibrated {n_calibrated:,} rows. The copy is at {options.output}, with the further columns {columns}.")
    if n_calibrated < n_scored:
        print(f"Rows whose domain has no calibrator keep their probabilities: {n_scored - n_calibrated:,}.")
    if n_scored < len(added):
        print(f"Rows that have no scores are kept as they were: {len(added) - n_scored:,}.")


def declare_speed(add: Add) -> None:
    add(speed).add_argument(
        "jobs", nargs="*", metavar="JOB", help="such as temperature or audit; an unknown name lists them (default: all)"
    )


def speed(options: argparse.Namespace) -> None:
    """Time ocdlib and its peers on this machine, for the chapter `speed`."""
    from ocdlib.speed import measure, results

    measure.measure(jobs := options.jobs or list(measure.JOBS))
    measured = results.races(results.records(jobs))[["seconds", "speed_up", "gigabytes"]]
    print(measured.to_string(float_format="{:.3g}".format, na_rep=""), "\n\nSee the rest with: ocdlib run speed")
