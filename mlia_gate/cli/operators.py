"""mlia-gate operators"""

import argparse
from collections.abc import Iterator

from mlia_gate.advise import support
from mlia_gate.policy import load
from mlia_gate.report import escape, tables
from mlia_gate.report.plain import for_log

_Sections = dict[str, list[str]]  # each heading, with its constraints


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", required=True, metavar="NAME")
    parser.add_argument("--policy", metavar="FILE", help="for a target among its profiles")
    tables.add_format(parser)


def run(args: argparse.Namespace) -> int:
    (target,) = load.targets(load.find(args.policy, have_models=True), [args.target])
    constraints = support.operators(target)
    title = f"The {len(constraints)} operators of {target.name}"
    sections = _with_shared_first(constraints)
    print("\n".join((_as_markdown if args.format == "markdown" else _as_text)(title, sections)))
    return 0


def _with_shared_first(constraints: _Sections) -> _Sections:
    """Move the constraints that every operator has into a section of their own."""
    first, *others = constraints.values()
    shared = [line for line in first if all(line in lines for lines in others)]
    sections = {"All operators": shared} if shared else {}
    for operator, lines in constraints.items():
        sections[operator] = [line for line in lines if line not in shared]
    return sections


def _as_text(title: str, sections: _Sections) -> Iterator[str]:
    yield for_log(title)
    for heading, lines in sections.items():
        yield heading
        yield from (f"    {line}" for line in lines)


def _as_markdown(title: str, sections: _Sections) -> Iterator[str]:
    yield f"# {escape.prose(title)}"
    for heading, lines in sections.items():
        yield f"\n## {heading}\n" if lines else f"\n## {heading}"
        yield from (f"- {escape.prose(line)}" for line in lines)
