"""mlia-gate explain"""

import argparse
import functools

from msgspec.structs import replace

from mlia_gate.advise import explain
from mlia_gate.cli import output
from mlia_gate.cli.check import report_for
from mlia_gate.cli.output import Outputs
from mlia_gate.data import units
from mlia_gate.data.facts import Tosa
from mlia_gate.data.options import Candidate, Options
from mlia_gate.data.results import Report
from mlia_gate.engines import installed
from mlia_gate.engines.tosa import mlir
from mlia_gate.errors import GateError
from mlia_gate.plan.plan import Plan
from mlia_gate.policy.keys import Policy
from mlia_gate.report import explanation
from mlia_gate.report.plain import for_log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `diff` takes too."""
    add = parser.add_argument
    add("--target", metavar="NAME", help="by default the model's first in the policy")
    add("--policy", metavar="FILE", help="for its profiles and settings; none is needed")
    add("--tosa", action="store_true", help="list the TOSA operators used")
    add("--mlir", action="store_true", help="print the TOSA MLIR instead")
    add("--full", action="store_true", help="keep large constants in the MLIR")
    add("--tosa-engine", choices=list(installed.TOSA_ENGINES), help="by default the policy's")
    add("--what-if", action="store_true", help="measure other NPUs, settings and weights")
    add("--prune", type=_share, default=0.0, metavar="SHARE", help="measure pruning, such as 0.6")
    add("--clusters", type=output.at_least(2), default=0, metavar="N", help="measure clustering")
    output.add_arguments(parser, "html", "json")
    output.add_work_arguments(parser)


def _share(text: str) -> float:
    try:
        share = units.parse_ratio(text)
    except GateError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not 0 < share < 1:
        raise argparse.ArgumentTypeError("this takes a share above 0 and below 1")
    return share


def run(args: argparse.Namespace, old: Candidate | None = None) -> int:
    if args.full and not args.mlir:
        raise GateError("`--full` goes with `--mlir`.")
    if args.clusters > 256:
        raise GateError("int8 weights have 256 values, so `--clusters` takes at most that.")
    options = Options(
        models=[args.model],
        old=old,
        targets=[args.target] if args.target else [],
        what_if=args.what_if,
        cache=not args.no_cache,
        jobs=args.jobs,
    )
    tosa: Tosa | None = None

    def plan_for(policy: Policy, options: Options) -> Plan:
        engine = args.tosa_engine or policy.tosa_engine
        return explain.plan_for(replace(policy, tosa_engine=engine), options)

    def carry_out(plan: Plan, options: Options) -> Report:
        nonlocal tosa
        extras = explain.Extras(args.mlir, args.prune, args.clusters)
        report, tosa = explain.explain(plan, options, extras)
        return report

    outputs = Outputs.of(args)
    report = report_for(args.policy, options, outputs, make_plan=plan_for, carry_out=carry_out)
    if args.mlir and tosa and tosa.mlir:
        program = _mlir(tosa, args.full)
        outputs.emit(report, lambda *_: program)
        return 0
    if args.mlir and report.verdict != "error":
        report = replace(report, verdict="error", errors=("there is no TOSA program to print.",))
    return outputs.emit(report, functools.partial(explanation.render, tosa=args.tosa))


def _mlir(tosa: Tosa, full: bool) -> str:
    program = tosa.mlir
    if tosa.mlir_before:
        program = f"// Before legalization\n{tosa.mlir_before}\n// After legalization\n{program}"
    return "\n".join(map(for_log, (program if full else mlir.elided(program)).split("\n")))
