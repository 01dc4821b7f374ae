"""The command that times ocdlib."""

import argparse

from ocdlib.cli.options import Add


def declare(add: Add) -> None:
    jobs = "temperature, ece, one_temperature, shift_aware, fitting, cross_domain, settling, few_labels, "
    jobs += "weights, networks, training, audit"
    add(speed).add_argument("jobs", nargs="*", metavar="JOB", help=f"{jobs}, audit_limits (default: all)")


def speed(options: argparse.Namespace) -> None:
    """Time ocdlib and its peers on this machine, for the chapter `speed`."""
    from ocdlib.speed import measure, results

    measure.measure(jobs := options.jobs or list(measure.JOBS))
    measured = results.races(results.records(jobs))[["seconds", "speed_up", "gigabytes"]]
    print(measured.to_string(float_format="{:.3g}".format, na_rep=""), "\n\nSee the rest with: ocdlib run speed")
