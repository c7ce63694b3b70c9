"""Settle what a run is judged by and against: the policy, its models, and the base."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.results import Changes
from mlia_gate.errors import GateError
from mlia_gate.gate.base import Base
from mlia_gate.gate.selection import Selection, no_model_error, select
from mlia_gate.policy import find, load
from mlia_gate.policy.loosened import loosened
from mlia_gate.policy.settings import Policy
from mlia_gate.system.files import encodable, read_named, relative


class Comparison(Struct, frozen=True):
    policy: Policy
    selection: Selection
    base: Base | GateError | None = None
    changes: Changes | None = None
    known_as: dict[str, str] = {}  # a renamed model's old name, which the base's policy knows
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def compare(
    policy: Policy, named: Sequence[str], ref: str | None, by_base_policy: bool
) -> Comparison:
    if by_base_policy and ref is None:
        raise GateError("`--base-policy` needs `--base REF`.")
    chosen = select(policy, named)
    alone = Comparison(policy, chosen, errors=tuple(map(no_model_error, chosen.empty)))
    if ref is None:
        return alone
    try:
        base = Base(ref, policy)
    except GateError as error:
        unreached = GateError("the base could not be reached.")
        return replace(alone, base=unreached, errors=(*alone.errors, encodable(str(error))))
    try:
        old = _old_policy(base, policy)
    except GateError as error:  # so that its fix can merge
        warning = f"The policy on {base.name} is not valid, so it was left out: {error}"
        old, alone = None, replace(alone, warnings=(warning,))
    if old and not by_base_policy and _is_another(old, policy, chosen):
        old = None
    listing = replace(policy, models=chosen.patterns)
    present = [name for name in chosen.models if os.path.lexists(policy.locate(name))]
    base.pair(present, [listing, old] if old and old != listing and not named else [listing])
    changes = Changes(base.name, tuple(base.added), tuple(base.removed), (), tuple(base.renamed))
    listed: list[str] = []
    if old and (old != policy or base.renamed):
        listed = [] if named else _listed_by(old, policy, base)
        renamed = {rename.new: rename.old for rename in base.renamed}
        weaker = loosened(old, policy, listed, set(chosen.models), renamed)
        changes = replace(changes, loosened=tuple(weaker))
    compared = replace(alone, base=base, changes=changes)
    return _by_old_policy(compared, old, listed, base) if old and by_base_policy else compared


def _is_another(old: Policy, policy: Policy, chosen: Selection) -> bool:
    """A policy further up that is still there, and never listed these models, is no earlier one."""
    if old.folder == policy.folder or not os.path.lexists(old.path or ""):
        return False
    names = (relative(policy.locate(name), old.folder) for name in chosen.models)
    return not (old.models and any(map(old.models.matches, names)))


def _listed_by(old: Policy, policy: Policy, base: Base) -> list[str]:
    """The models that the base's policy finds today, apart from those that left."""
    left = {policy.locate(name) for name in (*base.removed, *(each.old for each in base.renamed))}
    found = find.find(old.models, old.folder, old.root).models if old.models else ()
    return [name for name in found if old.locate(name) not in left]


def _old_policy(base: Base, policy: Policy) -> Policy | None:
    """The policy that would have been found in the base, read with the base's own files."""
    if policy.path is None:
        return None

    def read(path: str) -> bytes | None:  # a board's file may be made by the build
        data = base.read(path)
        untracked = data is None and os.path.lexists(path)
        return read_named(path, policy.root) if untracked else data

    usual = os.path.basename(policy.path) in load.FILE_NAMES
    places = list(load.candidates(policy.folder)) if usual else [policy.path]
    for path in base.tree.entries(places):
        if old := load.at(path, read):
            return old
    # The change may have moved it.
    suffix = os.sep + os.path.basename(policy.path)
    moved = [
        path
        for path in base.tree.names([base.tree.root])
        if path.endswith(suffix) and not os.path.lexists(path)
    ]
    return load.at(moved[0], read) if len(moved) == 1 else None


def _by_old_policy(head: Comparison, old: Policy, listed: Sequence[str], base: Base) -> Comparison:
    """Judge the models of both lists by the base's policy. One that was removed is no error."""

    def translated(name: str) -> str:
        return relative(head.policy.locate(name), old.folder)

    models = {translated(name) for name in head.selection.models if name not in base.removed}
    models |= {name for name in listed if os.path.lexists(old.locate(name))}
    base.look_up([old.locate(name) for name in models])
    empty = [each for each in head.selection.empty if not any(map(each.matches, base.removed))]
    return replace(
        head,
        policy=old,
        selection=replace(head.selection, models=tuple(sorted(models))),
        known_as={translated(rename.new): translated(rename.old) for rename in base.renamed},
        errors=tuple(map(no_model_error, empty)),
        notes=(f"Judged by the policy on {base.name}.",),
    )
