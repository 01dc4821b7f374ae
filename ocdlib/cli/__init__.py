"""The `ocdlib` command. Each subcommand imports what it needs, so that the others start quickly."""

import argparse
import io
import sys
from collections.abc import Sequence

from ocdlib.cli import book, commands
from ocdlib.cli.commands import Command


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' names may have letters that the terminal lacks.
    try:
        options.command(options)
    except (ValueError, OSError, ImportError) as error:
        print(f"ocdlib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("ocdlib: interrupted. Finished records are kept.", file=sys.stderr)
        return 130
    return 0


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="ocdlib", description="Out-of-domain calibration: a book and its experiments.")
    subparsers = root.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Command) -> argparse.ArgumentParser:
        name, summary = command.__name__, command.__doc__
        added = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    book.declare(add)
    commands.declare_train(add)
    commands.declare_record(add)
    commands.declare_leaderboard(add)
    commands.declare_audit(add)
    commands.declare_speed(add)
    return root
