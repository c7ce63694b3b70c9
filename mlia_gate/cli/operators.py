"""mlia-gate operators"""

import argparse

from mlia_gate.advise import support
from mlia_gate.policy import load
from mlia_gate.report import escape, tables
from mlia_gate.report.text import for_log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", required=True, metavar="NAME")
    parser.add_argument("--policy", metavar="FILE", help="for a target among its profiles")
    tables.add_format(parser)


def run(args: argparse.Namespace) -> int:
    (target,) = load.targets(load.find(args.policy, have_models=True), [args.target])
    table = support.operators(target)
    shared = [
        line for line in next(iter(table.values()), []) if all(line in v for v in table.values())
    ]
    sections = {"All operators": shared} if shared else {}
    sections |= {name: [c for c in lines if c not in shared] for name, lines in table.items()}
    title = f"The {len(table)} operators of {target.name}"
    markdown = args.format == "markdown"
    print(f"# {escape.prose(title)}" if markdown else for_log(title))
    for name, lines in sections.items():
        print(f"\n## {name}" if markdown else name, end="\n\n" if markdown and lines else "\n")
        for line in lines:
            print(f"- {escape.prose(line)}" if markdown else f"    {line}")
    return 0
