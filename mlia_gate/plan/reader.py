"""Settle a model's references to the firmware, and remember which files that took."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mlia_gate.errors import Unknown
from mlia_gate.policy.keys import Policy
from mlia_gate.rules import values
from mlia_gate.rules.references import Reference
from mlia_gate.rules.rule import Limit
from mlia_gate.system.cache import Cache
from mlia_gate.system.contents import File

if TYPE_CHECKING:
    from mlia_gate.formats.c.declaration import Declaration
    from mlia_gate.plan.firmware import Firmware


class Reader:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._by_folder: dict[str, Firmware] = {}
        self.files: dict[str, set[str]] = defaultdict(set)  # by model

    def limit(
        self, limit: Limit, path: str, judge: Policy, head: Policy, own: Iterable[Limit]
    ) -> Limit:
        """Where the base's policy names what is no longer there, the head's `own` may lead."""
        if not isinstance(limit.value, Reference):
            return limit
        found = self._firmware(judge).limit(limit, path, self.files[path])
        for other in own if isinstance(found.value, Unknown) and judge is not head else ():
            if other.rule is limit.rule and isinstance(other.value, Reference):
                return self.limit(replace(limit, value=other.value), path, head, head, ())
        return found

    def declaration(
        self, path: str, carrier: File, limits: Iterable[Limit], policy: Policy
    ) -> "Declaration | Unknown":
        build = next((each.value for each in limits if each.rule.kind is values.ARRAY), Reference())
        file = replace(carrier, path=path)
        return self._firmware(policy).array(file, carrier.path, build, self.files[path])

    def _firmware(self, policy: Policy) -> "Firmware":
        from mlia_gate.plan.firmware import Firmware  # the reader of C would slow other runs by 5%

        if policy.folder not in self._by_folder:
            self._by_folder[policy.folder] = Firmware(policy, self._cache)
        return self._by_folder[policy.folder]
