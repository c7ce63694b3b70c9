"""Set the head's inventory against the base's: what became of each model."""

import os
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.errors import Unknown
from mlia_gate.formats import table
from mlia_gate.plan.base import Base
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import Inventory, Models, inventory
from mlia_gate.plan.model_file import ModelFile, readable_files
from mlia_gate.plan.pairing import Identity, pair
from mlia_gate.plan.unknown_past import unknown_pasts
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import leave_out
from mlia_gate.system.contents import File
from mlia_gate.system.files import encodable
from mlia_gate.system.tree import Tree, WorkingTree


class Comparison(Struct, frozen=True):
    """Paths are absolute. Each mapping goes by a model's path in the head."""

    identities: dict[str, Identity] = {}
    old_models: Models = {}
    unknown: dict[str, Unknown] = {}  # why it is not known whether a model has an old version
    emptied: Models = {}  # the C files that held a model, and hold none now
    gone: Models = {}  # by its old path, each model that was removed or has moved
    errors: tuple[str, ...] = ()


def base_inventory(
    base: Base, policies: Sequence[Policy], head: Models, inspector: Inspector
) -> Inventory:
    """List the base's models that any of these policies finds.

    A model that an accepted commit has just as it is today, or that only such a commit has, is
    taken from there. Each model then says which of all the commits have it as it is today.
    """
    found = _joined(base.tree, policies, inspector)
    accepted = [_joined(tree, policies, inspector) for tree in base.accepted]
    models = dict(found.models)
    for theirs in accepted:
        for path in theirs.models.keys() & head.keys():
            if path not in models or _are_the_same(theirs.models[path], head[path]):
                models[path] = theirs.models[path]
        for path in theirs.plain_code - head.keys():
            models.pop(path, None)
    if accepted:
        for path in models.keys() & head.keys():
            models[path] = replace(models[path], parents=_having(head[path], [found, *accepted]))
    return replace(found, models=models)


def _having(model: ModelFile, parents: Sequence[Inventory]) -> frozenset[int]:
    """Return the numbers of the parents that have a model just as it is."""
    olds = (parent.models.get(model.path) for parent in parents)
    return frozenset(number for number, old in enumerate(olds) if old and _are_the_same(old, model))


def _joined(tree: Tree, policies: Sequence[Policy], inspector: Inspector) -> Inventory:
    """Return one inventory for several policies, without the models that the tree never had."""
    distinct = {(policy.folder, policy.models): policy for policy in policies}
    parts = [inventory(tree, policy, inspector) for policy in distinct.values()]
    return Inventory(
        {
            path: model
            for part in parts
            for path, model in part.models.items()
            if model.presence != "missing" and model.format is not table.UNREAD
        },
        frozenset(path for part in parts for path in part.plain_code),
    )


def _are_the_same(old: ModelFile, new: ModelFile) -> bool:
    return old.file == new.file and old.weights == new.weights


def compare(
    tree: WorkingTree,
    policy: Policy,
    head: Inventory,
    base: Base,
    old: Inventory,
    old_policy: Policy | None,
    inspector: Inspector,
) -> Comparison:
    """Find each model's identity, given the inventories of the head and of the base."""
    only_in_base = {path: model for path, model in old.models.items() if path not in head.models}
    emptied = {
        path: _emptied(only_in_base[path], policy, base)
        for path in readable_files(only_in_base)
        if path in head.plain_code
    }
    # One that is still there has not moved. The policy has only stopped finding it.
    still_there = tree.files(only_in_base)
    gone = {
        p: model for p, model in only_in_base.items() if not isinstance(still_there.get(p), File)
    }

    unknown, errors = unknown_pasts(tree, head.models, base, old, old_policy)
    arrived = {
        path: head.models[path]
        for path in readable_files(head.models)
        if path not in old.models and path not in unknown
    }
    identities = [Identity(path, path) for path in (*head.models, *emptied) if path in old.models]
    if gone and arrived:
        identities += pair(gone, arrived, _renamed_in_git(base, [*gone, *arrived]), inspector)
    paired = {identity.old_path for identity in identities}
    errors += tuple(_moved_out_of_sight(policy, base, gone.keys() - paired))
    return Comparison(
        identities={identity.path: identity for identity in identities},
        old_models={
            identity.path: old.models[identity.old_path]
            for identity in identities
            if identity.old_path and identity.path not in unknown
        },
        unknown=unknown,
        emptied=emptied,
        gone=gone,
        errors=errors,
    )


def _moved_out_of_sight(policy: Policy, base: Base, removed: Collection[str]) -> Iterator[str]:
    """Yield an error for each of these models that git finds at a path that no policy speaks of."""
    if not (removed and policy.path and policy.models and policy.root):
        return
    for old, new in _renamed_in_git(base, [policy.root]):
        if old not in removed or table.by_name(new) is None:
            continue
        name, nearest = policy.name(new), load.nearest(os.path.dirname(new)) or policy
        is_mentioned = any(pattern.matches(name) for pattern in policy.models.items)
        if nearest.path == policy.path and not is_mentioned:
            yield encodable(
                f"`{policy.name(old)}` has moved to `{name}`, where the policy does not look. Add "
                f"a pattern for it or, if it no longer ships, {leave_out(name)}."
            )


def _emptied(old: ModelFile, policy: Policy, base: Base) -> ModelFile:
    reason = (
        f"this file held a model on {base.name}, and now holds none that the gate can read. "
        "Generate it again as a plain array of the `.tflite`. If it is no longer a model, "
        f"{leave_out(policy.name(old.path))}."
    )
    return replace(old, file=Unknown("unchecked", reason), code=None, weights=())


def _renamed_in_git(base: Base, paths: list[str]) -> Iterator[tuple[str, str]]:
    def model_path(file: str) -> str:
        return os.path.dirname(file) if table.by_name(file) is table.SAVED_MODEL else file

    if base.commit:
        for old, new in base.commit.commit.renames(paths):
            yield model_path(old), model_path(new)
