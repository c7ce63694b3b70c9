"""mlia-gate rules"""

import argparse

from mlia_gate.report import tables
from mlia_gate.rules.table import RULES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tables.add_format(parser)


def run(args: argparse.Namespace) -> int:
    rows = [
        (f"`{rule.name} = {rule.example}`", ", ".join(rule.targets) or "any", rule.summary)
        for rule in RULES.values()
    ]
    print(tables.render(args.format, ("Rule", "Targets", "Holds when"), rows), end="")
    return 0
