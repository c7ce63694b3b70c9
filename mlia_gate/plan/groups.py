"""Find the models of each total."""

from collections.abc import Callable, Collection

from msgspec import Struct

from mlia_gate.policy.keys import Policy, Total


class Group(Struct, frozen=True):
    total: Total
    paths: list[str]


def groups(policy: Policy, paths: Collection[str], known_as: Callable[[str], str]) -> list[Group]:
    """A model that has moved belongs by its old name or its new one."""
    return [
        Group(
            total,
            [p for p in paths if any(map(total.models.matches, {known_as(p), policy.name(p)}))],
        )
        for total in policy.totals
    ]
