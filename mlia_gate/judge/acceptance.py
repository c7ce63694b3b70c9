"""Tell the author of a change how to accept a failure, and which policy it is by."""

from collections.abc import Sequence

from msgspec.structs import replace

from mlia_gate.data.results import BLOCKING, Acceptance, Check, Result
from mlia_gate.plan.plan import Plan
from mlia_gate.rules.table import WAIVABLE


def against_the_base(plan: Plan, results: Sequence[Result]) -> tuple[Acceptance, ...]:
    """Return how to waive the failures of the rules against the base, if there are any."""
    failures = [
        (result.model, check.rule)
        for result in results
        for check in result.checks
        if check.waiver and WAIVABLE[check.rule].needs_base
    ]
    if not failures:
        return ()
    rules = sorted({rule for _, rule in failures})
    models = sorted({plan.invocation.argument(model) for model, _ in failures})
    return (Acceptance(plan.invocation.options, tuple(rules), tuple(models)),)


def under_the_bases_policy(result: Result) -> Result:
    """Say of each failure that a waiver in the change itself would not count."""

    def told(check: Check) -> Check:
        message = f"{check.message}; the base's policy applies, so a waiver must be merged first"
        return replace(check, message=message) if check.waiver else check

    return replace(result, checks=tuple(map(told, result.checks)))


def with_own_failures(by_base: Sequence[Result], by_head: Sequence[Result]) -> list[Result]:
    """Put in each result that the change's own policy blocks. It would block all later changes."""

    def told(check: Check) -> Check:
        message = f"{check.message}; this is by the change's own policy"
        return replace(check, message=message) if check.status in BLOCKING else check

    blocked = [
        replace(result, checks=tuple(map(told, result.checks)))
        for result in by_head
        if result.status in BLOCKING
    ]
    return list({(result.model, result.target): result for result in (*by_base, *blocked)}.values())
