"""The command that makes a benchmark of a file of predictions."""

import argparse
import shlex
from pathlib import Path

from ocdlib.cli.options import FILE, Add, declare_columns


def declare(add: Add) -> None:
    parser = add(record)
    parser.add_argument("name", help="a new name for the benchmark")
    parser.add_argument("file", type=Path, help=FILE)
    declare_columns(parser, needs_domain=True)
    parser.add_argument("--model", metavar="COLUMN", help="the model that made the prediction, if there are several")
    parser.add_argument("--redo", action="store_true", help="use your file in place of a shipped one, such as mmlu")


def record(options: argparse.Namespace) -> None:
    """Make a benchmark of your own predictions, in which each domain in turn is the unseen one."""
    from ocdlib.intake.own_predictions import record_predictions
    from ocdlib.reading.predictions import as_names, one_kind, read_predictions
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
    for heading, names in found.items():
        if names:
            print(f"{heading} ({len(names)}): {', '.join(names[:8])}{', ...' * (len(names) > 8)}")
    print(f"In Python: runs = ocdlib.load_runs({options.name!r})")
    one_model = ["-p", "profile", predictions.model_names[0]] if predictions.model_names else []
    print(f"In a chapter: ocdlib run your_own_method {shlex.join(['-p', 'benchmark', options.name, *one_model])}")
