"""mlia-gate report"""

import argparse

from mlia_gate.cli import output
from mlia_gate.report import stored


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reports", nargs="+", metavar="JSON", help="one report, or every shard's")
    output.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    report = stored.load(args.reports)  # first, since it may be written to where it is read from
    output.prepare(args)
    return output.emit(report, args)
