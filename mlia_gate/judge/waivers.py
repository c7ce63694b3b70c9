"""Turn failures into waived checks, and warn of waivers that end soon or do nothing."""

import datetime
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from mlia_gate.data.results import Check, Result
from mlia_gate.data.targets import Target
from mlia_gate.plan.plan import Plan, Waiver
from mlia_gate.rules.rule import Limit

_NOTICE = datetime.timedelta(days=14)


def _today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def applied(
    check: Check,
    limit: Limit,
    target: Target | None,
    waivers: Sequence[Waiver],
    holds: Callable[[Any], bool],
) -> Check:
    """`check` is a rule's own failure, and `holds` says whether it meets another limit."""
    lapses = ""
    for waiver in waivers:
        if not waiver.covers(check.rule, target.name if target else None):
            continue
        if waiver.expires < _today():
            lapses += f"; its waiver expired on {waiver.expires}"
        elif waiver.up_to is not None and not holds(waiver.up_to):
            most = limit.rule.kind.show(waiver.up_to)
            lapses += f"; its waiver, up to {most}, does not cover this"
        else:
            message = f"{check.message}; waived through {waiver.expires}: {waiver.reason}"
            return replace(check, status="waived", message=message)
    return replace(check, message=check.message + lapses)


def warnings(plan: Plan, results: Sequence[Result]) -> Iterator[str]:
    owners = {waiver: model.name for model in plan.models for waiver in model.waivers}
    owners |= {waiver: total.name for total in plan.totals for waiver in total.waivers}
    for waiver in plan.waivers:
        own = [result for result in results if result.model == owners.get(waiver)]
        unmet = (
            (check.rule, result.target)
            for result in own
            for check in result.checks
            if check.status not in ("pass", "warn")
        )
        was_read = any(result.metrics.operators is not None or result.target for result in own)
        if was_read and plan.own_targets and not any(waiver.covers(*place) for place in unmet):
            yield f"{waiver.title} is unused. Remove it."
        elif waiver.expires < _today():
            yield f"{waiver.title} expired on {waiver.expires}."
        elif waiver.expires - _today() <= _NOTICE:
            yield f"{waiver.title} expires on {waiver.expires}."
