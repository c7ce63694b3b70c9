"""Tell a model that is new from one that the base had, and does not show."""

import os

from mlia_gate.errors import Unknown
from mlia_gate.plan.absent import is_unpulled_folder
from mlia_gate.plan.base import Base
from mlia_gate.plan.inventory import Inventory, Models
from mlia_gate.plan.model_file import ModelFile, readable_files
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Patterns
from mlia_gate.system.files import ancestors, is_inside, relative, repository_root, working_folder
from mlia_gate.system.tree import FolderTree, Listing, WorkingTree

OUTSIDE_GIT = Unknown(
    "outside-git",
    "it is not in git, so its old version is not known.",
    "Give `--base-dir` a folder with the base's models, or turn this rule off for the model:",
)
_UNSUPPLIED = Unknown("unchecked", "`--base-dir` does not supply its old version.")


def unknown_pasts(
    tree: WorkingTree, head: Models, base: Base, old: Inventory, old_policy: Policy | None
) -> tuple[dict[str, Unknown], tuple[str, ...]]:
    """Return each model whose old version cannot be known, and the errors of `--base-dir`."""
    shown = readable_files(old.models)
    unshown = [head[path] for path in readable_files(head) if path not in shown]
    ignored = tree.ignored(model.holder for model in unshown)
    reasons = {model.path: _why_hidden(model, tree, base) for model in unshown}
    unknown = {path: why for path, why in reasons.items() if why}
    if base.folder is None:
        outside = [one for one in unshown if one.holder in ignored or _was_in_dvc(one, base, old)]
        return {model.path: OUTSIDE_GIT for model in outside} | unknown, ()

    supplies_any = any(file.root == base.folder.folder for file in shown.values())
    empty_patterns = _unsupplied_patterns(old_policy, old)

    def is_lacking(model: ModelFile, folder: FolderTree) -> bool:
        if _was_in_dvc(model, base, old):
            return True
        if base.commit and tree.is_tracked(model.holder):  # so the commit would have had it
            return False
        if base.commit is None and _lies_beyond(model, folder):
            return True
        if old_policy and old_policy.models and not old_policy.selects(model.path):
            return False
        if old_policy and empty_patterns.matches(old_policy.name(model.path)):
            return True
        return not supplies_any and (base.commit is None or model.holder in ignored)

    lacking = [model for model in unshown if is_lacking(model, base.folder)]
    errors = (_lacking_error(base.folder, lacking[0], supplies_any),) if lacking else ()
    return {model.path: _UNSUPPLIED for model in lacking} | unknown, errors


def _why_hidden(model: ModelFile, tree: WorkingTree, base: Base) -> Unknown | None:
    """Return why the base's commit cannot be asked about this path, if that is so."""
    if base.commit is None:
        return None
    if why := base.commit.why_unreachable(model.path):
        return why.on_base(base.name)
    if spelling := tree.spelling_in_git(model.path):
        name = relative(spelling, working_folder())
        return Unknown("unchecked", f"git has it as `{name}`. Rename it to match.")
    return None


def _was_in_dvc(model: ModelFile, base: Base, old: Inventory) -> bool:
    """Tell whether the base has a `.dvc` file for a model or a folder above it, and no more."""
    if model.path in old.models and old.models[model.path].presence == "in-dvc":
        return True
    return any(is_unpulled_folder(base.tree, path) for path in (model.path, *ancestors(model.path)))


def _unsupplied_patterns(old_policy: Policy | None, old: Inventory) -> Patterns:
    """Return the base's patterns that find nothing there. Each found a model when it was merged."""
    if not (old_policy and old_policy.models):
        return Patterns(())
    names = list(map(old_policy.name, old.models))
    finding = old_policy.models.finding
    return Patterns(tuple(pattern for pattern in finding if not any(map(pattern.matches, names))))


def _lies_beyond(model: ModelFile, folder: FolderTree) -> bool:
    """Tell whether a model is outside the folder's root, or in a submodule that is empty there."""
    if not is_inside(model.path, folder.root):
        return True
    repository = repository_root(os.path.dirname(model.path))
    is_in_submodule = repository is not None and repository != folder.git_root
    return is_in_submodule and folder.listing(repository or "") == Listing([], [])


def _lacking_error(folder: FolderTree, model: ModelFile, supplies_any: bool) -> str:
    expected = relative(folder.path_in_folder(model.holder) or folder.folder, working_folder())
    what = "lacks some" if supplies_any else "holds none"
    return (
        f"`--base-dir` {what} of the models that it should supply: there is no `{expected}`. "
        "The folder stands for the repository's root, so pull, build or unpack the base's models "
        "under the same paths there."
    )
