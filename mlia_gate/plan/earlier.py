"""The policy as the base has it, even if the change moves or renames its file."""

import contextlib
import os
from collections.abc import Collection, Iterator

from mlia_gate.data.units import some
from mlia_gate.errors import GateError, ModelError
from mlia_gate.plan.base import Base
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.system.files import NAMED_SIZE, read_named


def policy(base: Base, head: Policy, models: Collection[str], judges: bool) -> Policy | None:
    """`judges` says that it is to be judged by, and not only compared with.

    A policy that is itself at fault raises ModelError, and one that is out of reach GateError.
    """
    if head.path is None:
        return None
    name = os.path.basename(head.path)
    usual = name in load.FILE_NAMES

    def lists_these(old: Policy) -> bool:
        return any(map(old.selects, models))

    def is_replaced(old: Policy) -> bool:
        """A policy that is still there may be another's, and no earlier form of this one."""
        if old.path == head.path or not os.path.lexists(old.path or ""):
            return True
        if judges:
            return usual or lists_these(old)
        return usual and (old.folder == head.folder or lists_these(old))

    if old := _at(base, head.path):
        return old
    ranks = {
        path: ((lists_these(old), old.folder == head.folder, path.endswith(os.sep + name)), old)
        for path, old in _policies(base, head.path, deleted=True)
    }
    best = max((rank for rank, _ in ranks.values()), default=())
    moved = {path: old for path, (rank, old) in ranks.items() if rank == best and any(rank)}
    if len(moved) > 1 and judges:
        raise GateError(
            f"the policy on {base.name} could be any of {some(list(map(head.name, moved)))}. "
            "Rename one policy at a time."
        )
    if len(moved) == 1:
        return next(iter(moved.values()))
    others = (_at(base, path) for path in base.entries(load.candidates(head.folder)))
    nearest = next(filter(None, others), None)
    if nearest and is_replaced(nearest):
        return nearest
    copied = (old for _, old in _policies(base, head.path, deleted=False)) if judges else ()
    return next(filter(lists_these, copied), None)


def _policies(base: Base, path: str, deleted: bool) -> Iterator[tuple[str, Policy]]:
    """The policies of the base that are gone, or those that are not. Most TOML files are none."""
    endings = ".toml", os.path.splitext(path)[1] or os.path.basename(path)
    for old in base.tree.names([base.tree.root]):
        if old.endswith(endings) and os.path.lexists(old) != deleted:
            with contextlib.suppress(ModelError):
                if found := _at(base, old):
                    yield old, found


def _at(base: Base, path: str) -> Policy | None:
    unreached: list[GateError] = []

    def read(named: str) -> bytes | None:
        try:
            if file := base.file(named):
                return file.read(NAMED_SIZE)
        except GateError as error:
            unreached.append(error)
            raise
        made_by_the_build = named != path and os.path.lexists(named)
        return read_named(named, base.tree.root) if made_by_the_build else None

    try:
        return load.at(path, read)
    except GateError as error:
        raise (error if unreached else ModelError(str(error))) from None
