"""mlia-gate check"""

import argparse
from collections.abc import Callable

from msgspec.structs import replace

from mlia_gate import checking
from mlia_gate.cli import output
from mlia_gate.cli.output import Outputs
from mlia_gate.data.options import Options
from mlia_gate.data.results import Report, error_report
from mlia_gate.data.units import parse_shard
from mlia_gate.errors import describe
from mlia_gate.plan.make import make
from mlia_gate.plan.plan import Plan
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    add = parser.add_argument
    add("--base-policy", action="store_true", help="judge by the base's policy, if it has one")
    add("--shard", metavar="I/N", help="do part I of N; `report` merges the parts")


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `waive` takes too."""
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
    add("--base-dir", metavar="DIR", help="a copy of the base, for models that git does not track")
    add(
        "--what-if",
        action="store_true",
        help="for a failed rule, measure changes that could fix it",
    )
    output.add_arguments(parser)
    output.add_work_arguments(parser)


def run(args: argparse.Namespace) -> int:
    outputs = Outputs.of(args)
    options = replace(shared_options(args, outputs), base_policy=args.base_policy)
    return outputs.emit(report_for(args.policy, options, outputs, args.shard))


def shared_options(args: argparse.Namespace, outputs: Outputs) -> Options:
    """Return what the options of `add_shared_arguments` ask of a run."""
    shows_figures = bool(outputs.paths.keys() - {"junit"})
    return Options(
        models=args.models,
        targets=args.target,
        base=args.base,
        base_dir=args.base_dir,
        what_if=args.what_if,
        figures=args.what_if or shows_figures,
        cache=not args.no_cache,
        jobs=args.jobs,
    )


def report_for(
    policy_path: str | None,
    options: Options,
    outputs: Outputs,
    shard: str | None = None,
    make_plan: Callable[[Policy, Options], Plan] = make,
    carry_out: Callable[[Plan, Options], Report] = checking.carry_out,
) -> Report:
    """Plan a run, remove its earlier reports, and carry it out.

    Whatever goes wrong becomes the report, unless writing that would replace an input.
    """
    inputs = [policy_path, *options.models, options.old.file if options.old else None]
    with output.progress_line() as progress:
        try:
            part = None if shard is None else parse_shard(shard)
            options = replace(options, shard=part, progress=progress, while_idle=outputs.prepare)
            policy = load.find(policy_path, have_models=bool(options.models))
            inputs += policy.files
            plan = make_plan(policy, options)
        except Exception as error:
            outputs.clear(inputs)
            return error_report(describe(error))
        outputs.clear([*inputs, *plan.inputs])
        try:
            return carry_out(plan, options)
        except Exception as error:
            return error_report(describe(error))
