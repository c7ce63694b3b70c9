"""mlia-gate schema"""

import argparse
import json

from mlia_gate.policy.keys import schema


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    print(json.dumps(schema(), indent=2))
    return 0
