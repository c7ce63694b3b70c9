"""Choose the narrowest waiver for each failure of a report, and write it as TOML."""

import math
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.data.results import Bounds, Check, Report, Result
from mlia_gate.data.units import quoted
from mlia_gate.errors import GateError
from mlia_gate.policy.tables import as_toml
from mlia_gate.rules import values
from mlia_gate.rules.table import WAIVABLE
from mlia_gate.system.files import encodable


class Proposal(Struct, frozen=True):
    """A waiver that still lacks its reason. It does not expire."""

    model: str  # or the name of a total
    rule: str
    on: tuple[str, ...]  # empty for a rule that needs no target
    bounds: Bounds
    message: str  # of the failure, on the first of those targets

    def lines(self, reason: str, table: str = "waivers") -> list[str]:
        """Return it as lines of a policy. `table` is the full name of the policy's waivers."""
        keys: dict[str, object] = {"model": self.model, "rule": self.rule}
        if self.on:
            keys["on"] = list(self.on)
        keys |= self._bounds_by_key()
        lines = (f"{key} = {as_toml(value)}" for key, value in keys.items())
        return [f"[[{table}]]", *lines, f"reason = {quoted(encodable(reason))}"]

    def _bounds_by_key(self) -> dict[str, object]:
        rule, bounds = WAIVABLE[self.rule], self.bounds
        keys: dict[str, object] = {}
        if bounds.sha256:
            keys["sha256"] = bounds.sha256
        if bounds.operators:
            keys["up-to"] = list(bounds.operators)
        if bounds.up_to is not None:
            keys["up-to"] = _amount(rule.kind.plain or rule.kind, bounds.up_to)
        if bounds.over_by and rule.excess:
            keys["over-by"] = _amount(rule.excess, bounds.over_by)
        return keys


def proposals(report: Report) -> Iterator[Proposal]:
    """Yield the narrowest waiver for each failure that one can cover.

    Failures on several targets share a waiver if they need the same.
    """
    alike: dict[tuple[str, str, Bounds], list[tuple[Result, Check]]] = defaultdict(list)
    for result in report.results:
        for check in result.checks:
            if check.waiver and can_be_waived(result, check):
                alike[result.model, check.rule, check.waiver].append((result, check))
    for (model, rule, bounds), failures in alike.items():
        targets = tuple(result.target for result, _ in failures if result.target)
        _, first = failures[0]
        yield Proposal(model, rule, targets, bounds, first.message)


def can_be_waived(result: Result, check: Check) -> bool:
    """Tell whether a check is a failure that `proposals` has a waiver for."""
    if check.status != "fail" or check.waiver is None:
        return False
    try:  # a policy cannot name a file with a `*` or a line break, or an operator with no name
        is_named = values.model(encodable(result.model)) == result.model
        return is_named and values.texts(list(check.waiver.operators)) == check.waiver.operators
    except GateError:
        return False


def _amount(kind: values.Kind, amount: float) -> str | int:
    """Return an amount as a policy gives it. A time is rounded up, and nothing else is rounded."""
    if kind is values.TIME:
        return f"{math.floor(amount * 1000) + 1} us"
    return f"{amount:.0f} B" if kind is values.SIZE else int(amount)
