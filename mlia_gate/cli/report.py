"""mlia-gate report"""

import argparse

from mlia_gate.cli import output
from mlia_gate.cli.output import Outputs
from mlia_gate.report import stored


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reports", nargs="+", metavar="JSON", help="one report, or every shard's")
    output.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    outputs = Outputs.of(args)
    outputs.clear(args.reports)
    return outputs.emit(stored.load(args.reports))
