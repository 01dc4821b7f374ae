"""The commands on a user's own file of predictions."""

import argparse
import shlex
import sys
import warnings
from pathlib import Path

from ocdlib.cli.options import FILE, Add, declare_columns, names


def declare(add: Add) -> None:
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
        print(f"The calibrator is at {options.save}." + " It leaves the probabilities as they are." * (not helps))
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
    calibrator, scores = load(options.calibrator), {"logits": options.logits, "probabilities": options.probabilities}
    with warnings.catch_warnings(record=True) as caught:
        added = apply(calibrator, options.file, options.output, settle=options.settle, **scores)
    if options.save:
        save(calibrator, options.save)
    if options.settle and hasattr(calibrator, "accuracy_"):
        print(f"The accuracy in this file is estimated at {calibrator.accuracy_:.0%} (90% interval).")
    for warning in caught:
        print(f"ocdlib: {warning.message}", file=sys.stderr)
    n_scored, n_calibrated = added.iloc[:, 0].count(), added.attrs["n_calibrated"]
    columns = ", ".join(added.columns[:5]) + ", ..." * (added.shape[1] > 5)
    print(f"Calibrated {n_calibrated:,} rows. The copy is at {options.output}, with the further columns {columns}.")
    if n_calibrated < n_scored:
        print(f"Rows whose domain has no calibrator keep their probabilities: {n_scored - n_calibrated:,}.")
    if n_scored < len(added):
        print(f"Rows that have no scores are kept as they were: {len(added) - n_scored:,}.")
