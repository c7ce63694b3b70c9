"""Turn failures into waived checks, and warn of waivers that end soon or do nothing."""

import datetime
from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec.structs import replace

from mlia_gate.data.results import Check
from mlia_gate.data.targets import Target
from mlia_gate.policy.settings import Waiver
from mlia_gate.rules.table import RULES

_NOTICE = datetime.timedelta(days=14)


class Waivers:
    def __init__(self, waivers: Sequence[Waiver]) -> None:
        self._waivers = waivers
        self._today = datetime.datetime.now(datetime.UTC).date()
        self._needed: set[Waiver] = set()

    def applied(
        self, check: Check, model: str, target: Target | None, holds_at: Callable[[Any], bool]
    ) -> Check:
        """`holds_at` says whether the check's rule would hold with another limit."""
        lapses = ""
        for waiver in self._waivers:
            here = waiver.on is None or (target is not None and target.name in waiver.on)
            if not here or (waiver.model, waiver.rule) != (model, check.rule):
                continue
            if check.status not in ("pass", "warn"):
                self._needed.add(waiver)
            if check.status != "fail":
                continue
            if waiver.expires < self._today:
                lapses += f"; its waiver expired on {waiver.expires}"
            elif waiver.up_to is not None and not holds_at(waiver.up_to):
                most = RULES[check.rule].kind.show(waiver.up_to)
                lapses += f"; its waiver, up to {most}, does not cover this"
            else:
                message = f"{check.message}; waived through {waiver.expires}: {waiver.reason}"
                return replace(check, status="waived", message=message)
        return replace(check, message=check.message + lapses) if lapses else check

    def warnings(self, judged: Collection[str], listed: Collection[str] | None) -> list[str]:
        """`judged` are the models that were judged in full, and `listed` all of the policy's."""
        lines = []
        for waiver in self._waivers:
            subject = f"The waiver of `{waiver.rule}` for `{waiver.model}`"
            if listed is not None and waiver.model not in listed:
                lines.append(f"{subject} is unused: the policy has no such model.")
            elif waiver.model in judged and waiver not in self._needed:
                lines.append(f"{subject} is unused. Remove it.")
            elif waiver.expires < self._today:
                lines.append(f"{subject} expired on {waiver.expires}.")
            elif waiver.expires - self._today <= _NOTICE:
                lines.append(f"{subject} expires on {waiver.expires}.")
        return lines
