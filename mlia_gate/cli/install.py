"""mlia-gate install"""

import argparse

from mlia_gate.cli import output
from mlia_gate.engines.vela import releases
from mlia_gate.policy import load, profiles, settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("releases", nargs="*", metavar="RELEASE", help="by default the policy's")
    parser.add_argument("--policy", metavar="FILE", help="by default the nearest")


def run(args: argparse.Namespace) -> int:
    wanted = list(map(profiles.release, args.releases))
    wanted = wanted or settings.releases(load.find(args.policy, have_models=False))
    for release in wanted:
        with output.progress_line() as progress:
            releases.ensure(release, progress)
        print(f"Vela {release} is ready.")
    if not wanted:
        print("The policy has no `vela-version`, so there is nothing to install.")
    return 0
