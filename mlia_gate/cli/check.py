"""mlia-gate check"""

import argparse
from collections.abc import Callable

from msgspec.structs import replace

from mlia_gate import checking
from mlia_gate.cli import describe, output
from mlia_gate.data.options import Options
from mlia_gate.data.results import Report, error_report
from mlia_gate.data.units import parse_shard
from mlia_gate.plan.make import make
from mlia_gate.plan.plan import Plan
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy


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


def run(args: argparse.Namespace) -> int:
    figures = args.what_if or bool(output.requested(args).keys() - {"junit"})
    options = Options(
        models=args.models,
        targets=args.target,
        base=args.base,
        base_policy=args.base_policy,
        what_if=args.what_if,
        figures=figures,
        cache=not args.no_cache,
        jobs=args.jobs,
    )
    return output.emit(judged(args, options), args)


def judged(
    args: argparse.Namespace,
    options: Options,
    plan_for: Callable[[Policy, Options], Plan] = make,
    carry_out: Callable[[Plan, Options], Report] = checking.carry_out,
) -> Report:
    """Whatever goes wrong becomes the report, unless writing that would replace an input."""
    inputs = [args.policy, *options.models]
    with output.progress_line() as progress:
        options = replace(options, progress=progress)
        try:
            if (shard := getattr(args, "shard", None)) is not None:
                options = replace(options, shard=parse_shard(shard))
            policy = load.find(args.policy, bool(options.models))
            inputs += policy.files
            plan = plan_for(policy, options)
        except Exception as error:
            output.prepare(args, inputs)
            return error_report(describe(error))
        output.prepare(args, [*inputs, *plan.inputs])
        try:
            return carry_out(plan, options)
        except Exception as error:
            return error_report(describe(error))
