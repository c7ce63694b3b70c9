"""The scope of a run: the head's models, the base, and what became of each model since then."""

import functools
import os
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.options import Options
from mlia_gate.data.results import Changes, Rename
from mlia_gate.errors import GateError, Unknown
from mlia_gate.plan import loosened
from mlia_gate.plan.base import UNREACHED, Base, InvalidPolicy, base_policy, open_base
from mlia_gate.plan.comparison import OUTSIDE_GIT, Comparison, base_inventory, compare
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import Inventory, Models, inventory
from mlia_gate.plan.pairing import Identity
from mlia_gate.plan.sources import may_have_source
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Patterns
from mlia_gate.rules.subject import NO_BASE
from mlia_gate.system.contents import File
from mlia_gate.system.files import encodable, is_inside, working_folder
from mlia_gate.system.tree import WorkingTree


class Scope(Struct, frozen=True, dict=True, kw_only=True):
    tree: WorkingTree
    policy: Policy  # the head's
    lister: Policy  # the same, or with the models of the command line in place of its own
    selected: Inventory  # what `lister` finds, which is what the run is to judge
    models: Models  # those, and the others that they may need
    unseen: tuple[str, ...] | None  # names that may stand for more; None if more were not sought

    base: Base | Unknown = NO_BASE
    old_policy: Policy | None = None  # the base's
    judges_by_base: bool = False
    comparison: Comparison = Comparison({}, {}, {}, {}, {})
    dropped: tuple[str, ...] = ()  # the models that only the base's policy lists
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def judging_policy(self) -> Policy:
        return self.old_policy if self.old_policy and self.judges_by_base else self.policy

    @functools.cached_property
    def policy_changed(self) -> bool:
        return self.old_policy not in (None, self.policy)

    def identity(self, path: str) -> Identity:
        return self.comparison.identities.get(path) or Identity(path)


def scope_of(tree: WorkingTree, policy: Policy, options: Options, inspector: Inspector) -> Scope:
    scope = _head_alone(tree, policy, options, inspector)
    try:
        base = open_base(policy, options)
    except GateError as error:
        if options.base_policy:  # nothing says what the rules are
            raise
        return replace(scope, base=UNREACHED, errors=(encodable(str(error)),))
    if base is None:
        if options.base_policy:
            raise GateError("`--base-policy` needs `--base REF` or `--base-dir DIR`.")
        return scope
    scope = _with_old_policy(replace(scope, base=base), base, options, inspector)
    return _compared(scope, base, inspector)


def _head_alone(tree: WorkingTree, policy: Policy, options: Options, inspector: Inspector) -> Scope:
    lister = policy
    if options.models:
        lister = replace(
            policy, models=Patterns.parse(options.models, policy.folder, working_folder())
        )
    elif policy.models is None:
        raise GateError(
            'the policy names no models. Add a line such as `models = ["models/*.tflite"]`, '
            "or name them on the command line."
        )
    # A pull request writes the policy, but a person may name any file.
    selected = listed = inventory(tree.unconfined() if options.models else tree, lister, inspector)
    is_whole = not options.models
    if not is_whole and policy.models and _needs_other_models(tree, policy, options, selected):
        listed, is_whole = inventory(tree, policy, inspector), True
    unseen = (*map(policy.name, listed.absent), *listed.unbuilt)
    return Scope(
        tree=tree,
        policy=policy,
        lister=lister,
        selected=selected,
        models=dict(sorted((listed.models | selected.models).items())),
        unseen=unseen if is_whole else None,
    )


def _needs_other_models(
    tree: WorkingTree, policy: Policy, options: Options, named: Inventory
) -> bool:
    """Tell whether named models need the policy's whole list, which may take long to find."""
    if policy.overrides or policy.totals or options.base or options.base_dir:
        return True
    return any(may_have_source(tree, model) for model in named.models.values())


def _with_old_policy(scope: Scope, base: Base, options: Options, inspector: Inspector) -> Scope:
    """Add the base's policy, and the models that only that one lists."""
    try:
        old = base_policy(base, scope.policy, scope.models, judges=options.base_policy)
    except GateError as error:
        if options.base_policy and not isinstance(error, InvalidPolicy):
            raise
        state = "is not valid, so it was" if isinstance(error, InvalidPolicy) else "was"
        # It is no error, so that its fix can merge.
        return replace(scope, warnings=(f"The policy on {base.name} {state} left out: {error}",))
    scope = replace(scope, old_policy=old, judges_by_base=options.base_policy)
    if (
        old is None
        or options.models
        or (old.folder, old.models) == (scope.policy.folder, scope.policy.models)
    ):
        return scope
    dropped = {
        path: model
        for path, model in inventory(scope.tree, old, inspector).models.items()
        if path not in scope.models and isinstance(model.file, File) and model.is_judged
    }
    scope = replace(scope, dropped=tuple(dropped))
    return _selecting(scope, dropped) if options.base_policy else scope


def _compared(scope: Scope, base: Base, inspector: Inspector) -> Scope:
    listers = [scope.lister, scope.policy, scope.old_policy or scope.policy]
    old = base_inventory(base, listers, scope.models, inspector)
    head = replace(scope.selected, models=scope.models)
    comparison = compare(scope.tree, scope.policy, head, base, old, inspector)
    scope = replace(scope, comparison=comparison, errors=comparison.errors)
    return _selecting(scope, comparison.emptied)


def _selecting(scope: Scope, more: Models) -> Scope:
    selected = replace(scope.selected, models=scope.selected.models | more)
    return replace(scope, selected=selected, models=dict(sorted((scope.models | more).items())))


def removed_models(scope: Scope) -> list[str]:
    """Return the base's models that no model of the head stands for."""
    paired = {identity.old_path for identity in scope.comparison.identities.values()}
    gone = (path for path in scope.comparison.gone if path not in paired)
    return [path for path in gone if scope.lister is scope.policy or scope.lister.selects(path)]


def changes_of(scope: Scope) -> Changes | None:
    """Say what differs from the base, as far as that is known before anything is read."""
    if isinstance(scope.base, Unknown):
        return None

    def name(path: str | None) -> str:
        return encodable(scope.policy.name(path or ""))

    unknown = scope.comparison.unknown
    judged = [
        scope.identity(path) for path, model in scope.selected.models.items() if model.is_judged
    ]
    new = [one.path for one in judged if one.old_path is None and one.path not in unknown]
    return Changes(
        scope.base.name,
        added=tuple(name(path) for path in new if isinstance(scope.models[path].file, File)),
        removed=tuple(map(name, removed_models(scope))),
        renamed=tuple(
            Rename(name(one.old_path), name(one.path), one.is_guess)
            for one in judged
            if one.has_moved
        ),
        loosened=tuple(_loosened(scope, scope.base, judged)),
        not_in_git=tuple(name(one.path) for one in judged if unknown.get(one.path) is OUTSIDE_GIT),
    )


def _loosened(scope: Scope, base: Base, models: list[Identity]) -> Iterator[str]:
    old, new = scope.old_policy, scope.policy
    if old is None:
        return
    yield from loosened.changed_samples(old, new, base.tree, scope.tree)
    yield from (f"`{new.name(path)}` is no longer checked" for path in scope.dropped)
    if scope.policy_changed or any(model.has_moved for model in models):
        yield from loosened.loosened(old, new, [m for m in models if m.path not in scope.dropped])


def working_tree(policy: Policy, options: Options) -> WorkingTree:
    """Return the tree that `check` reads. `--base-dir` is never searched for the head's models."""
    return WorkingTree(policy.root, hidden_folder(policy, options))


def hidden_folder(policy: Policy, options: Options) -> str | None:
    folder = options.base_dir and os.path.realpath(options.base_dir)
    return folder if folder and not is_inside(policy.root or policy.folder, folder) else None
