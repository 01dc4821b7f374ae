"""What the commands share in declaring their options."""

import argparse
from collections.abc import Callable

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
