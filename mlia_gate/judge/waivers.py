"""Turn failures into waived checks, and warn of waivers that end soon or do nothing."""

import datetime
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from mlia_gate.data.results import Check, Result
from mlia_gate.plan.plan import Plan, Waiver
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.subject import Subject

_NOTICE = datetime.timedelta(days=14)


def _today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def applied(check: Check, limit: Limit, subject: Subject, waivers: Sequence[Waiver]) -> Check:
    """`check` is a rule's own failure. A waiver never covers a missing answer."""
    lapses = ""
    for waiver in waivers:
        if not waiver.covers(check.rule, subject.target.name if subject.target else None):
            continue
        if waiver.expires < _today():
            lapses += f"; its waiver expired on {waiver.expires}"
        elif waiver.up_to is not None and not replace(limit, value=waiver.up_to).holds(subject):
            most = limit.rule.kind.show(waiver.up_to)
            lapses += f"; its waiver, up to {most}, does not cover this"
        else:
            message = f"{check.message}; waived through {waiver.expires}: {waiver.reason}"
            return replace(check, status="waived", message=message)
    return replace(check, message=check.message + lapses)


def warnings(plan: Plan, results: Sequence[Result]) -> Iterator[str]:
    owners = {waiver: model.name for model in plan.models for waiver in model.waivers}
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
