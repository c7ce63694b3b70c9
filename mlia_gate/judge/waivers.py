"""Turn failures into waived checks, and warn of waivers that end soon or do nothing."""

import datetime
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.results import Bounds, Check, Result
from mlia_gate.errors import Unknown
from mlia_gate.measure.measured import Batch
from mlia_gate.plan.plan import Plan
from mlia_gate.rules import values
from mlia_gate.rules.generated import up_to_date
from mlia_gate.rules.rule import Limit, Shortfall
from mlia_gate.rules.subject import Subject, known
from mlia_gate.rules.table import WAIVABLE
from mlia_gate.rules.waivers import FEWEST_DIGITS, Waiver
from mlia_gate.system import files

_NOTICE = datetime.timedelta(days=14)
_FIRMWARES_LISTS = (values.RESOLVER, values.KERNELS)


class Failure(Struct, frozen=True, kw_only=True):
    """A failed check, with all that a waiver can state about it."""

    check: Check
    limit: Limit
    target: str | None
    shortfall: Shortfall | Unknown | None
    sha256: str | None  # None for a total
    meets: Callable[[Any], bool]  # it tries another limit


def _today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def applied(failure: Failure, waivers: Sequence[Waiver]) -> Check:
    """Waive a rule's failure, or say why its waivers do not, and what one would have to state."""
    check, lapses = failure.check, []
    for waiver in waivers:
        if not waiver.covers(check.rule, failure.target):
            continue
        if lapse := _lapse(waiver, failure):
            lapses.append(lapse)
        else:
            message = f"{check.message}; {_how_waived(waiver)}: {waiver.reason}"
            return replace(check, status="waived", message=message)
    message = "; ".join((check.message, *dict.fromkeys(lapses)))
    return replace(check, message=message, waiver=_narrowest(failure))


def _lapse(waiver: Waiver, failure: Failure) -> str:
    """Say why a waiver does not cover a failure of its rule. That is empty if it does."""
    if waiver.expires and waiver.expires < _today():
        return f"its waiver expired on {waiver.expires}"
    if not waiver.is_for_bytes(failure.sha256):
        present = (failure.sha256 or "")[:FEWEST_DIGITS]
        return f"its waiver is for other bytes, and the sha256 is now {present}"
    uncovered = f"its waiver, {waiver.extent}, does not cover this"
    if waiver.up_to is not None and not failure.meets(waiver.up_to):
        return uncovered
    if waiver.shortfall is None:
        return ""
    if isinstance(failure.shortfall, Unknown):
        return f"{uncovered}, since {failure.shortfall.reason.rstrip('.')}"
    if failure.shortfall is None:
        return uncovered
    if waiver.shortfall.includes(failure.shortfall):
        return ""
    needed = replace(waiver, up_to=None, shortfall=failure.shortfall)
    return f"{uncovered}, which takes one {needed.extent}"


def _how_waived(waiver: Waiver) -> str:
    terms = (
        waiver.extent,
        "for these bytes" if waiver.sha256 else "",
        f"through {waiver.expires}" if waiver.expires else "",
    )
    return " ".join(("waived", *filter(None, terms)))


def _narrowest(failure: Failure) -> Bounds | None:
    """Return the bounds of a waiver that covers this failure, and none that is worse.

    The model's bytes are no bound where the firmware can make the failure worse.
    """
    limit, shortfall = failure.limit, failure.shortfall
    if limit.rule.name not in WAIVABLE:
        return None
    if limit.origin or limit.rule.kind in _FIRMWARES_LISTS:
        if not isinstance(shortfall, Shortfall):
            return None
        return Bounds(operators=shortfall.operators, over_by=int(shortfall.excess) or None)
    return Bounds(sha256=failure.sha256) if failure.sha256 else Bounds(up_to=failure.check.value)


def digest(subject: Subject, rule: str) -> str | None:
    """Return what a waiver's `sha256` must match. For `up-to-date`, it covers the source too."""
    own, derivation = subject.network.sha256, known(subject.derivation)
    if rule != up_to_date.name or derivation is None:
        return own
    return files.sha256(f"{own} {derivation.source_network.sha256}".encode())


def digests(batch: Batch) -> dict[Waiver, str | None]:
    """Return today's digest for each waiver that has `sha256`."""
    return {
        waiver: digest(measured.general.subject, waiver.rule)
        for measured in batch.values()
        for waiver in measured.model.waivers
        if waiver.sha256
    }


def warnings(
    plan: Plan, results: Sequence[Result], sha256s: Mapping[Waiver, str | None]
) -> Iterator[str]:
    """Yield a warning for each waiver that is not needed, has expired, or soon will."""
    owners = {waiver: model.name for model in plan.models for waiver in model.waivers}
    owners |= {waiver: total.name for total in plan.totals for waiver in total.waivers}
    by_model = defaultdict(list)
    for result in results:
        by_model[result.model].append(result)
    for waiver in plan.waivers:
        owner = owners.get(waiver, "")
        sha256 = sha256s.get(waiver)
        if sha256 and not waiver.is_for_bytes(sha256):
            what = "the file or its source" if waiver.rule == up_to_date.name else "the model"
            yield (
                f"{waiver.title} is unused: {what} has other bytes. Remove it, unless it is "
                "for a change that is still to be merged."
            )
        elif plan.has_own_targets and _is_unused(waiver, by_model[owner]):
            # A rule against the base holds again once the change is merged, which is no news.
            if not waiver.sha256:
                yield f"{waiver.title} is unused. Remove it."
        elif waiver.expires and waiver.expires < _today():
            yield f"{waiver.title} expired on {waiver.expires}."
        elif waiver.expires and waiver.expires - _today() <= _NOTICE:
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
