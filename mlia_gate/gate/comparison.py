"""Settle what a run is judged by and against: the policy, its models, and the base."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.errors import GateError
from mlia_gate.files import relative
from mlia_gate.gate.base import Base
from mlia_gate.gate.selection import Selection, no_model_error, select
from mlia_gate.policy import find, load
from mlia_gate.policy.loosened import loosened
from mlia_gate.policy.settings import Policy
from mlia_gate.results import Changes


class Comparison(Struct, frozen=True):
    policy: Policy
    selection: Selection
    base: Base | GateError | None = None
    changes: Changes | None = None
    judged_as: dict[str, str] = {}  # a renamed model's old name, which the base's policy knows
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def compare(
    policy: Policy, named: Sequence[str], ref: str | None, by_base_policy: bool
) -> Comparison:
    chosen = select(policy, named)
    alone = Comparison(policy, chosen, errors=tuple(map(no_model_error, chosen.empty)))
    if ref is None:
        return alone
    try:
        base = Base(ref, policy)
    except GateError as error:
        return replace(alone, base=error, errors=(*alone.errors, str(error)))
    try:
        old = _old_policy(base, policy)
    except GateError as error:
        warning = f"The policy on {base.name} is not valid, so it was left out: {error}"
        old, alone = None, replace(alone, warnings=(warning,))
    listing = replace(policy, models=chosen.patterns)
    present = [name for name in chosen.models if os.path.lexists(policy.locate(name))]
    base.pair(present, [listing, old] if old and not named else [listing])
    changes = Changes(base.name, tuple(base.added), tuple(base.removed), (), tuple(base.renamed))
    if old and old != policy:
        renamed = {rename.new: rename.old for rename in base.renamed}
        weaker = loosened(old, policy, () if named else _still_there(old), present, renamed)
        changes = replace(changes, loosened=tuple(weaker))
    compared = replace(alone, base=base, changes=changes)
    return _by_old_policy(compared, old, base) if old and by_base_policy else compared


def _old_policy(base: Base, policy: Policy) -> Policy | None:
    """The policy that would have been found in the base, read with the base's own files."""
    if policy.path is None:
        return None
    if os.path.basename(policy.path) not in load.FILE_NAMES:
        return load.at(policy.path, base.tree.read)
    present = base.tree.entries(list(load.candidates(policy.folder)))
    return next(filter(None, (load.at(path, base.tree.read) for path in present)), None)


def _still_there(old: Policy) -> list[str]:
    found = find.find(old.models, old.folder, old.root).models if old.models else ()
    return [name for name in found if os.path.lexists(old.locate(name))]


def _by_old_policy(head: Comparison, old: Policy, base: Base) -> Comparison:
    """Judge by the base's policy. A model that was removed is then listed, and is no error."""

    def translated(name: str) -> str:
        return relative(head.policy.locate(name), old.folder)

    judged_as = {translated(rename.new): translated(rename.old) for rename in base.renamed}
    if head.selection.named:
        models = set(map(translated, head.selection.models))
    else:
        models = {*_still_there(old), *judged_as}
    base.look_up([old.locate(name) for name in models])
    return replace(
        head,
        policy=old,
        selection=replace(head.selection, models=tuple(sorted(models))),
        judged_as=judged_as,
        # A pattern that is empty because its models were removed is no error.
        errors=tuple(
            no_model_error(pattern)
            for pattern in head.selection.empty
            if not any(map(pattern.matches, base.removed))
        ),
        notes=(f"Judged by the policy on {base.name}.",),
    )
