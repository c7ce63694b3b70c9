"""The scope of a run: the head's models, the base, and what became of each model since then."""

import functools
import os
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.options import Options
from mlia_gate.errors import GateError, Unknown
from mlia_gate.formats import table
from mlia_gate.plan.base import UNREACHED, Base, InvalidPolicy, find_policy, open_base
from mlia_gate.plan.candidates import ASTRAY, Placement, described, placed
from mlia_gate.plan.comparison import Comparison, base_inventory, compare
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.inventory import Inventory, Models, inventory, with_models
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
    to_judge: Inventory  # what `lister` finds
    models: Models  # those, and the policy's others, which may be their sources or in their totals
    # The names and patterns that the checkout lacks, or that wait for a build. It is None if the
    # models were named, and the policy's own list was not searched.
    unseen: tuple[str, ...] | None

    candidates: Placement = Placement()

    base: Base | Unknown = NO_BASE
    old_policy: Policy | None = None  # the base's
    uses_base_policy: bool = False  # `--base-policy` was given, and the base has one
    comparison: Comparison = Comparison()
    dropped: frozenset[str] = frozenset()  # the models that the head's policy no longer finds
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def judging_policy(self) -> Policy:
        return self.old_policy if self.old_policy and self.uses_base_policy else self.policy

    @property
    def models_were_named(self) -> bool:
        return self.lister is not self.policy

    @functools.cached_property
    def policy_changed(self) -> bool:
        return self.old_policy not in (None, self.policy)

    def identity(self, path: str) -> Identity:
        return self.comparison.identities.get(path) or Identity(path)

    def is_linked(self, path: str) -> bool:
        """Tell whether a model is deployed as it is. The built-in policy assumes that of none."""
        is_array = self.models[path].format is table.C_ARRAY
        return is_array and not self.judging_policy.follows_compiler

    def namesakes(self, path: str) -> list[str]:
        """Return the models whose names differ from this one's only in folder and suffix."""
        return self._by_stem[table.stems(path)[0]]

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self.models:
            paths[table.stems(path)[0]].append(path)
        return paths

    def also_judging(self, more: Models) -> "Scope":
        to_judge = replace(self.to_judge, models=self.to_judge.models | more)
        return replace(self, to_judge=to_judge, models=dict(sorted((self.models | more).items())))

    def by_the_head(self) -> "Scope":
        """Return the scope that this run would have without `--base-policy`."""

        def listed(models: Models) -> Models:
            return {path: model for path, model in models.items() if path not in self.dropped}

        to_judge = replace(self.to_judge, models=listed(self.to_judge.models))
        return replace(self, to_judge=to_judge, models=listed(self.models), uses_base_policy=False)


def scope_of(tree: WorkingTree, policy: Policy, options: Options, inspector: Inspector) -> Scope:
    """List the head's models and, if there is a base, list its models too and compare the two."""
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
        return _against_files(scope, options, inspector)

    scope = _with_old_policy(replace(scope, base=base), base, options)
    listers = [scope.lister, scope.policy, scope.old_policy or scope.policy]
    old = base_inventory(base, listers, scope.models, inspector)
    dropped = {} if scope.models_were_named else _no_longer_found(scope, old, inspector)
    scope = replace(scope, dropped=frozenset(dropped))
    if scope.uses_base_policy:
        scope = scope.also_judging(dropped)

    head = replace(scope.to_judge, models=scope.models)
    comparison = compare(tree, scope.policy, head, base, old, scope.old_policy, inspector)
    scope = replace(scope, comparison=comparison, errors=comparison.errors)
    return scope.also_judging(comparison.emptied)


def _head_alone(tree: WorkingTree, policy: Policy, options: Options, inspector: Inspector) -> Scope:
    """Return the scope of a run that has no base."""
    whole: Inventory | None = None
    candidates = Placement()
    if options.candidates:
        candidates = placed(tree, policy, options.candidates, inspector)
        policy = replace(policy, aliases=candidates.aliases)
        lister = with_models(policy, sorted(candidates.as_files))
        to_judge = Inventory(candidates.models)
        if policy.models and _needs_other_models(tree, policy, options, to_judge):
            whole = _unjudged(inventory(tree, policy, inspector))
    elif options.models:
        named = Patterns.parse(options.models, policy.folder, working_folder())
        lister = replace(policy, models=named)
        # A pull request writes the policy, but a person may name any file.
        to_judge = inventory(tree.unconfined(), lister, inspector)
        if policy.models and _needs_other_models(tree, policy, options, to_judge):
            whole = inventory(tree, policy, inspector)
    elif policy.models is not None:
        lister = policy
        to_judge = whole = inventory(tree, policy, inspector)
    else:
        raise GateError(
            'the policy names no models. Add a line such as `models = ["models/*.tflite"]`, '
            "or name them on the command line."
        )
    models = (whole.models if whole else {}) | to_judge.models
    return Scope(
        tree=tree,
        policy=policy,
        lister=lister,
        to_judge=to_judge,
        candidates=candidates,
        models=dict(sorted(models.items())),
        unseen=(*map(policy.name, whole.absent), *whole.unbuilt) if whole else None,
    )


def _unjudged(found: Inventory) -> Inventory:
    """Keep these models only to serve others, as their sources or in their totals."""
    models = {path: replace(model, is_judged=False) for path, model in found.models.items()}
    return replace(found, models=models)


def _against_files(scope: Scope, options: Options, inspector: Inspector) -> Scope:
    """Compare with the disk: with the old file that is named, or those that candidates replace."""
    tree, candidates = scope.tree, scope.candidates
    if options.old:
        name, old = options.old.name, described(tree, scope.policy, options.old, inspector)
        olds = dict.fromkeys(scope.to_judge.models, old)
    elif candidates.as_files or candidates.astray:
        name, saved = "the saved file", inventory(tree, scope.lister, inspector).models
        olds = {path: one for path, one in scope.models.items() if path not in candidates.models}
        olds |= {path: one for path, one in saved.items() if one.presence != "missing"}
    else:
        return scope
    identities = {path: Identity(path, path) for path in olds}
    comparison = Comparison(identities, olds, dict.fromkeys(candidates.astray, ASTRAY))
    return replace(scope, base=Base(encodable(name), tree), comparison=comparison)


def _needs_other_models(
    tree: WorkingTree, policy: Policy, options: Options, named: Inventory
) -> bool:
    """Tell whether named models need the policy's whole list, which may take long to find."""
    if policy.overrides or policy.totals or options.base or options.base_dir:
        return True
    return any(may_have_source(tree, model) for model in named.models.values())


def _with_old_policy(scope: Scope, base: Base, options: Options) -> Scope:
    """Add the base's policy. One that is not valid is left out, so that its fix can merge."""
    try:
        old = find_policy(base, scope.policy, scope.models, is_to_judge=options.base_policy)
    except InvalidPolicy as error:
        warning = f"The policy on {base.name} is not valid, so it was left out: {error}"
    except GateError as error:
        if options.base_policy:
            raise
        warning = f"The policy on {base.name} was left out: {error}"
    else:
        if options.base_policy and old is None and base.commit is None:
            warning = f"There is no policy in {base.name}, so the head's applies."
            return replace(scope, warnings=(warning,))
        return replace(scope, old_policy=old, uses_base_policy=bool(old and options.base_policy))
    return replace(scope, warnings=(warning,))


def _no_longer_found(scope: Scope, old: Inventory, inspector: Inspector) -> Models:
    """Return the models that are there, and that the head's policy does not find as it did."""
    policy, old_policy = scope.policy, scope.old_policy
    found: Models = {}
    if old_policy and (old_policy.folder, old_policy.models) != (policy.folder, policy.models):
        found |= inventory(scope.tree, _well_spelt(old_policy, scope.tree), inspector).models
    # A pattern that still matches may no longer search a folder, which has become a symlink, say.
    seen = {*scope.models, *scope.to_judge.plain_code, *(m.holder for m in scope.models.values())}
    unsearched = [path for path in old.models if path not in seen and policy.selects(path)]
    if unsearched:
        found |= inventory(scope.tree, with_models(policy, unsearched), inspector).models
    return {
        path: model
        for path, model in found.items()
        if path not in scope.models and isinstance(model.file, File) and model.is_judged
    }


def _well_spelt(policy: Policy, tree: WorkingTree) -> Policy:
    """Return the base's policy without its patterns in the wrong case, so that a fix can merge."""
    patterns = policy.models.items if policy.models else ()
    kept = (one for one in patterns if not tree.misspelling(policy.locate(one.prefix)))
    return replace(policy, models=Patterns(tuple(kept)))


def working_tree(policy: Policy, options: Options) -> WorkingTree:
    """Return the tree that `check` reads."""
    if policy.is_from_python:
        return WorkingTree(policy.root, hidden_folder(policy, options), policy.folder).unconfined()
    top = policy.folder if policy.path else ""  # the built-in policy may be in any folder
    return WorkingTree(policy.root, hidden_folder(policy, options), top)


def hidden_folder(policy: Policy, options: Options) -> str | None:
    """Return `--base-dir`, which is never searched for the head's models, unless it holds them."""
    if not options.base_dir:
        return None
    folder = os.path.realpath(options.base_dir)
    return None if is_inside(policy.root or policy.folder, folder) else folder
