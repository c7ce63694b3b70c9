"""Turn failures into waived checks, and warn of waivers that end soon or do nothing."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from mlia_gate.data.results import Check, Result
from mlia_gate.data.targets import Target
from mlia_gate.plan.plan import Plan
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.waivers import Waiver

_NOTICE = datetime.timedelta(days=14)


def _today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def applied(
    failure: Check,
    limit: Limit,
    target: Target | None,
    waivers: Sequence[Waiver],
    meets: Callable[[Any], bool],
) -> Check:
    """Waive a rule's failure, or say why its waivers do not. `meets` tries another limit."""
    lapses = ""
    for waiver in waivers:
        if not waiver.covers(failure.rule, target.name if target else None):
            continue
        if waiver.expires < _today():
            lapses += f"; its waiver expired on {waiver.expires}"
        elif waiver.up_to is not None and not meets(waiver.up_to):
            most = limit.rule.kind.show(waiver.up_to)
            lapses += f"; its waiver, up to {most}, does not cover this"
        else:
            message = f"{failure.message}; waived through {waiver.expires}: {waiver.reason}"
            return replace(failure, status="waived", message=message)
    return replace(failure, message=failure.message + lapses)


def warnings(plan: Plan, results: Sequence[Result]) -> Iterator[str]:
    """Yield a warning for each waiver that is not needed, has expired, or soon will."""
    owners = {waiver: model.name for model in plan.models for waiver in model.waivers}
    owners |= {waiver: total.name for total in plan.totals for waiver in total.waivers}
    by_model = defaultdict(list)
    for result in results:
        by_model[result.model].append(result)
    for waiver in plan.waivers:
        own_results = by_model[owners[waiver]] if waiver in owners else []
        if plan.has_own_targets and _is_unused(waiver, own_results):
            yield f"{waiver.title} is unused. Remove it."
        elif waiver.expires < _today():
            yield f"{waiver.title} expired on {waiver.expires}."
        elif waiver.expires - _today() <= _NOTICE:
            yield f"{waiver.title} expires on {waiver.expires}."


def _is_unused(waiver: Waiver, results: Sequence[Result]) -> bool:
    """Tell whether the model was read, and meets the rule wherever the waiver holds."""
    was_read = any(result.metrics.operators is not None or result.target for result in results)
    return was_read and all(
        check.status in ("pass", "warn")
        for result in results
        for check in result.checks
        if waiver.covers(check.rule, result.target)
    )
