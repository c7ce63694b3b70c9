"""mlia-gate check"""

import argparse
import re

from mlia_gate.cli import describe, output
from mlia_gate.data.results import error_report
from mlia_gate.errors import GateError
from mlia_gate.gate import run as gate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="these replace the policy's list")
    add("--policy", metavar="FILE", help="by default the nearest mlia-gate.toml or pyproject.toml")
    add(
        "--target",
        action="append",
        default=[],
        metavar="NAME",
        help="replaces the policy's targets",
    )
    add("--base", metavar="REF", help="compare with the models in this git commit")
    add("--base-policy", action="store_true", help="judge by the base's policy, if it has one")
    add("--shard", metavar="I/N", help="do part I of N; `report` merges the parts")
    add(
        "--what-if",
        action="store_true",
        help="for a failed rule, measure changes that could fix it",
    )
    output.add_arguments(parser)
    output.add_work_arguments(parser)


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)):
        raise GateError("`--shard` takes I/N, such as 1/4.")
    return int(match[1]), int(match[2])


def run(args: argparse.Namespace) -> int:
    output.prepare(args)
    figures = args.what_if or bool(output.requested(args).keys() - {"junit"})
    try:
        with output.progress_bar() as progress:
            options = gate.Options(
                targets=args.target,
                base=args.base,
                base_policy=args.base_policy,
                shard=None if args.shard is None else _shard(args.shard),
                what_if=args.what_if,
                figures=figures,
                cache=not args.no_cache,
                jobs=args.jobs,
                progress=progress,
            )
            policy = gate.find_policy(args.policy, bool(args.models))
            report = gate.check(policy, args.models, options)
    except Exception as error:  # the reports are written whatever happens
        report = error_report(describe(error))
    return output.emit(report, args)
