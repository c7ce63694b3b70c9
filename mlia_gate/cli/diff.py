"""mlia-gate diff"""

import argparse

from mlia_gate.cli import explain
from mlia_gate.data.options import Candidate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the model as it was")
    parser.add_argument(
        "model", metavar="NEW", help="the model as it is, which the options are for"
    )
    explain.add_options(parser)


def run(args: argparse.Namespace) -> int:
    return explain.run(args, old=Candidate(args.old, args.old))
