"""Turn limits that refer to the firmware into limits with a value."""

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.references import Reading, Reference, Refusal
from mlia_gate.plan.effective import TwoReadings
from mlia_gate.policy.keys import Policy
from mlia_gate.rules import values
from mlia_gate.rules.rule import Limit
from mlia_gate.system.cache import Cache
from mlia_gate.system.tree import Tree

if TYPE_CHECKING:
    from mlia_gate.plan.firmware import Firmware


class ReadLimits(Struct, frozen=True):
    limits: tuple[Limit, ...]
    files: frozenset[str]  # that were looked at for them


class LimitReader:
    """Every value comes from today's firmware, since that is what ships with today's models."""

    def __init__(self, tree: Tree, old_tree: Tree | None, policy: Policy, cache: Cache) -> None:
        self._tree, self._old_tree, self._policy, self._cache = tree, old_tree, policy, cache
        self.loosened: list[str] = []  # where the base's policy could not be followed

    @functools.cached_property
    def firmware(self) -> "Firmware":
        return self._firmware_in(self._tree)

    @functools.cached_property
    def _old_firmware(self) -> "Firmware | None":
        return self._firmware_in(self._old_tree) if self._old_tree else None

    def _firmware_in(self, tree: Tree) -> "Firmware":
        from mlia_gate.plan.firmware import Firmware  # noqa: PLC0415 - it loads all the readers

        return Firmware(tree, self._policy, self._cache)

    def read(self, limits: Iterable[Limit]) -> ReadLimits:
        """Read each limit. One that the two policies read differently becomes two."""
        found: list[Limit] = []
        files: set[str] = set()
        for limit in limits:
            for reading in self._readings(limit):
                value = reading.value
                if isinstance(value, Refusal):
                    value = value.for_rule(limit.rule.name)
                found.append(replace(limit, value=value, origin=reading.origin))
                files |= reading.files
        return ReadLimits(tuple(found), frozenset(files))

    def _readings(self, limit: Limit) -> list[Reading]:
        kind, value = limit.rule.kind, limit.value
        if not isinstance(value, TwoReadings):
            return [self._reading(kind, value)]
        by_base, by_head = self._with_todays_folders(value), value.by_head
        if kind is values.ARRAY:
            return [self._reading(kind, by_base)]
        if missing := self._what_is_gone(kind, by_base):
            self.loosened.append(
                f"`{limit.rule.name}` is read only as the head's policy says, since {missing} is "
                "no longer in the firmware"
            )
            return [self._reading(kind, by_head)]
        both = [by_base, by_head] if isinstance(by_head, Reference) else [by_base]
        return [self._reading(kind, reference) for reference in both]

    def _reading(self, kind: values.Kind, value: object) -> Reading:
        """Return a limit's value. The reference of `aligned-const-array` is its own value."""
        if isinstance(value, Reference) and kind is not values.ARRAY:
            return self.firmware.read(kind, value)
        return Reading(value, frozenset())

    def _with_todays_folders(self, value: TwoReadings) -> Reference:
        """Return the base's reference, with the head's `include-dirs` after those that remain."""
        remaining = filter(self.firmware.has_folder, value.by_base.include_dirs)
        more = value.by_head.include_dirs if isinstance(value.by_head, Reference) else ()
        return replace(value.by_base, include_dirs=tuple(dict.fromkeys((*remaining, *more))))

    def _what_is_gone(self, kind: values.Kind, reference: Reference) -> str:
        """Name the file, the constant or the macro of a reference that the firmware has lost."""
        if self.firmware.read(kind, reference).is_gone:
            return str(replace(reference, defines=None, also=()))
        for define in reference.defines or ():
            macro = re.split(r"[(=]", define)[0]
            if (
                not define.startswith("!")
                and not self.firmware.mentions(reference, macro)
                and self._had(reference, macro)
            ):
                return f"the macro `{macro}`"
        return ""

    def _had(self, reference: Reference, macro: str) -> bool:
        old = self._old_firmware
        if old is None:
            return False
        folders = tuple(filter(old.has_folder, reference.include_dirs))
        return old.mentions(replace(reference, include_dirs=folders), macro)
