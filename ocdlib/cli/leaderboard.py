"""The command that prints the leaderboard, and records scores for it."""

import argparse

from ocdlib.cli.options import Add, names


def declare(add: Add) -> None:
    option = add(leaderboard).add_argument
    option("methods", nargs="*", metavar="METHOD", help="ids (default: all that have recorded scores)")
    option("--benchmarks", type=names, metavar="A,B", help="default: all of the book's that have recorded scores")
    option("--record", action="store_true", help="first record the scores that are missing or of older runs")
    option("--redo", action="store_true", help="first record all these scores anew, as after a change to a method")
    option("--workers", type=int, metavar="N", help="the number of processes (default: one a core)")


def leaderboard(options: argparse.Namespace) -> None:
    """Rank calibration methods on every recorded benchmark."""
    from ocdlib import ranking

    methods = options.methods or None
    if options.record or options.redo:
        ranking.record(methods, options.benchmarks, workers=options.workers, redo=options.redo)
    print(ranking.leaderboard(methods, options.benchmarks, workers=options.workers))
