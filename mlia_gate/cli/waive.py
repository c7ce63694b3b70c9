"""mlia-gate waive"""

import argparse
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from mlia_gate.advise.append import append_waivers
from mlia_gate.advise.waive import can_be_waived, proposals
from mlia_gate.cli import check, output
from mlia_gate.cli.output import Outputs
from mlia_gate.data.options import Options
from mlia_gate.data.results import Report
from mlia_gate.data.units import plural
from mlia_gate.errors import GateError
from mlia_gate.plan.make import make
from mlia_gate.plan.plan import Plan
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Patterns
from mlia_gate.report import text
from mlia_gate.report.plain import for_log
from mlia_gate.rules import values
from mlia_gate.rules.table import SEE_THE_RULES, WAIVABLE
from mlia_gate.system.files import relative, working_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--reason", required=True, metavar="TEXT", help="why the failures are tolerated")
    add("--rule", action="append", default=[], metavar="NAME", help="waive only this rule")
    check.add_shared_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not (reason := args.reason.strip()):
        raise GateError("`--reason` is empty. Say why the failures are tolerated.")
    rules = {values.choice(name, WAIVABLE, SEE_THE_RULES) for name in args.rule}
    outputs = Outputs.of(args)
    options = check.shared_options(args, outputs)

    verdicts_only = replace(options, what_if=False, figures=False)
    report = check.report_for(args.policy, verdicts_only, outputs, make_plan=_make_for_a_file)
    if not report.results:
        return outputs.emit(report)
    policy = load.find(args.policy, have_models=bool(options.models))
    chosen = _chosen_part(report, policy, options.models, rules)
    lines = [*_add_waivers(chosen, policy, reason), *_not_waived(chosen), ""]
    output.show(outputs.stream, "".join(f"{for_log(line)}\n" for line in lines))
    return outputs.emit(check.report_for(args.policy, options, outputs))


def _make_for_a_file(policy: Policy, options: Options) -> Plan:
    if policy.path is None:
        raise GateError("there is no policy to add a waiver to. `mlia-gate init` writes one.")
    return make(policy, options)


def _chosen_part(
    report: Report, policy: Policy, models: Collection[str], rules: Collection[str]
) -> Report:
    """Keep the checks that the command line asks for.

    A run also judges the sources of the named models, and the other members of their totals.
    A total is kept if all its members are named.
    """
    named = Patterns.parse(models, policy.folder, working_folder())
    results = []
    for result in report.results:
        if not models or all(map(named.matches, result.members or [result.model])):
            checks = tuple(one for one in result.checks if not rules or one.rule in rules)
            results.append(replace(result, checks=checks))
    return replace(report, results=tuple(results))


def _add_waivers(report: Report, policy: Policy, reason: str) -> list[str]:
    """Waive a report's failures in the policy's file, and return what to say of that."""
    assert policy.path
    name = relative(policy.path, working_folder())
    waivers = list(proposals(report))
    if not waivers:
        return [f"No waiver was added to {name}."]
    lines = append_waivers(policy, waivers, reason)
    return [f"Added {plural(len(waivers), 'waiver')} to {name}:", *lines]


def _not_waived(report: Report) -> Iterator[str]:
    """Say what is left of a report's failures and errors."""
    left = [
        f"  {text.title(result)}: {one.rule}"
        for result in report.results
        for one in result.checks
        if one.status == "fail" and not can_be_waived(result, one)
    ]
    if left:
        yield from ("", "No narrow waiver can cover these failures, so fix them:", *left)
    if errors := report.counts()["error"]:
        yield from ("", f"A waiver covers no error, so that leaves {plural(errors, 'error')}.")
    rules = (WAIVABLE.get(one.rule) for result in report.results for one in result.checks)
    if report.changes is None and any(rule and rule.needs_base for rule in rules):
        yield from ("", "To waive a rule against the base, pass `--base REF`.")
