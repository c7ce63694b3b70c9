"""Set the head's inventory against the base's: what became of each model."""

import os
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.errors import Unknown
from mlia_gate.formats import table
from mlia_gate.plan.base import Base
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import Inventory, Models, inventory
from mlia_gate.plan.model_file import ModelFile
from mlia_gate.plan.pairing import Identity, pair
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import leave_out
from mlia_gate.system.contents import File
from mlia_gate.system.files import is_inside, relative, working_folder
from mlia_gate.system.tree import Tree, WorkingTree

OUTSIDE_GIT = Unknown(
    "outside-git",
    "it is not in git, so its old version is not known.",
    "Give `--base-dir` a folder with the base's models, or turn this rule off for the model.",
)


class Comparison(Struct, frozen=True):
    """Paths are absolute. Each mapping goes by a model's path in the head."""

    identities: dict[str, Identity]
    old_models: Models
    unknown: dict[str, Unknown]  # why it is not known whether a model has an old version
    emptied: Models  # the C files that held a model, and hold none now
    gone: Models  # by its old path, each model that was removed or has moved
    errors: tuple[str, ...] = ()


def base_inventory(
    base: Base, policies: Sequence[Policy], head: Models, inspector: Inspector
) -> Inventory:
    """List the base's models that any of these policies finds.

    A model that an accepted commit has just as it is today, or that only such a commit has, is
    taken from there.
    """
    found = _joined(base.tree, policies, inspector)
    models = dict(found.models)
    for tree in base.accepted:
        theirs = _joined(tree, policies, inspector)
        for path in theirs.models.keys() & head.keys():
            if path not in models or _are_the_same(theirs.models[path], head[path]):
                models[path] = theirs.models[path]
        for path in theirs.plain_code - head.keys():
            models.pop(path, None)
    return replace(found, models=models)


def _joined(tree: Tree, policies: Sequence[Policy], inspector: Inspector) -> Inventory:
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
        {path: error for part in parts for path, error in part.absent.items()},
    )


def _are_the_same(old: ModelFile, new: ModelFile) -> bool:
    return old.file == new.file and old.weights == new.weights


def compare(
    tree: WorkingTree,
    policy: Policy,
    head: Inventory,
    base: Base,
    old: Inventory,
    inspector: Inspector,
) -> Comparison:
    """Find each model's identity, given the inventories of the head and of the base."""
    others = [path for path in old.models if path not in head.models]
    emptied = {
        path: _emptied(old.models[path], policy, base)
        for path in others
        if path in head.plain_code and isinstance(old.models[path].file, File)
    }
    # One that is still there has only been left out by the patterns.
    still_there = {path for path, file in tree.files(others).items() if isinstance(file, File)}
    gone = {path: old.models[path] for path in others if path not in still_there}

    unsupplied, errors = _unsupplied(tree, head.models, base, old)
    unknown = dict(_unknowable(tree, head.models, base, old)) | unsupplied
    identities = {path: Identity(path) for path in head.models}
    identities |= {path: Identity(path, path) for path in old.models if path not in gone}
    arrived = {
        path: model
        for path, model in head.models.items()
        if path not in old.models and path not in unknown and isinstance(model.file, File)
    }
    if gone and arrived:
        moves = pair(gone, arrived, _renamed_in_git(base, [*gone, *arrived]), inspector)
        identities |= {identity.path: identity for identity in moves}
    old_models = {
        path: old.models[identity.old_path]
        for path, identity in identities.items()
        if identity.old_path and path not in unknown
    }
    return Comparison(identities, old_models, unknown, emptied, gone, errors)


def _emptied(old: ModelFile, policy: Policy, base: Base) -> ModelFile:
    reason = (
        f"this file held a model on {base.name}, and now holds none that the gate can read. "
        "Generate it again as a plain array of the `.tflite`. If it is no longer a model, "
        f"{leave_out(policy.name(old.path))}."
    )
    return replace(old, file=Unknown("unchecked", reason), code=None, weights=())


def _renamed_in_git(base: Base, paths: list[str]) -> Iterator[tuple[str, str]]:
    def model_of(path: str) -> str:
        return os.path.dirname(path) if table.by_name(path) is table.SAVED_MODEL else path

    if base.commit:
        for old, new in base.commit.commit.renames(paths):
            yield model_of(old), model_of(new)


def _unknowable(
    tree: WorkingTree, head: Models, base: Base, old: Inventory
) -> Iterator[tuple[str, Unknown]]:
    """Yield each model that the base does not show, though it may well have had it."""
    unseen = [
        model
        for path, model in head.items()
        if path not in old.models or isinstance(old.models[path].file, Unknown)
    ]
    ignored = set() if base.folder else tree.ignored(model.holder for model in unseen)
    for model in unseen:
        path = model.path
        in_dvc = path in old.models and old.models[path].presence == "in-dvc"
        lacking = [error for folder, error in old.absent.items() if is_inside(path, folder)]
        if base.commit and (why := base.commit.why_unreachable(path)):
            yield path, why.on_base(base.name)
        elif base.folder is None and (model.holder in ignored or in_dvc):
            yield path, OUTSIDE_GIT
        elif base.folder and lacking:
            yield path, Unknown("unchecked", lacking[0]).on_base(base.name)
        elif base.folder and not base.commit and base.folder.place_of(path) is None:
            yield path, Unknown("unchecked", "it lies outside what `--base-dir` stands for.")
        elif spelling := tree.spelling_in_git(path):
            name = relative(spelling, working_folder())
            yield path, Unknown("unchecked", f"git has it as `{name}`. Rename it to match.")


def _unsupplied(
    tree: WorkingTree, head: Models, base: Base, old: Inventory
) -> tuple[dict[str, Unknown], tuple[str, ...]]:
    """Return the models that `--base-dir` should supply, and the error, if it supplies none."""
    folder = base.folder
    if folder is None:
        return {}, ()
    old_files = (model.file for model in old.models.values() if isinstance(model.file, File))
    if any(file.root == folder.folder for file in old_files):
        return {}, ()
    wanted = [
        model
        for path, model in head.items()
        if isinstance(model.file, File)
        and not (path in old.models and isinstance(old.models[path].file, File))
        and not (base.commit and tree.is_tracked(model.holder))
    ]
    if not wanted:
        return {}, ()
    expected = relative(folder.place_of(wanted[0].holder) or folder.folder, working_folder())
    error = (
        f"`--base-dir` holds none of the models that it should supply: there is no `{expected}`. "
        "The folder stands for the repository's root, so pull, build or unpack the base's models "
        "under the same paths there."
    )
    why = Unknown("unchecked", "`--base-dir` does not supply its old version.")
    return {model.path: why for model in wanted}, (error,)
