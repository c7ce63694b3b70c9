"""Make the Plan. Each step is a module of this folder:

1. `scope` lists the models of the head and of the base, and gives each its identity.
2. `effective` says what is asked of each model.
3. `sources` links each generated file to its source, and `totals` finds the members of each total.
4. `narrowing` chooses the models of this run.
5. `models` makes each of those, with its old version and the limits from the firmware.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from mlia_gate.data.options import Options
from mlia_gate.data.results import FORMAT_VERSION, Report
from mlia_gate.data.targets import Target
from mlia_gate.errors import Unknown
from mlia_gate.plan import coverage, narrowing, totals
from mlia_gate.plan.effective import Effective, effective_settings
from mlia_gate.plan.firmware import Firmware
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.limits import LimitReader
from mlia_gate.plan.models import model_of, release_changes
from mlia_gate.plan.pairing import Identity
from mlia_gate.plan.plan import Plan, Total
from mlia_gate.plan.scope import Scope, changes_of, removed_models, scope_of, working_tree
from mlia_gate.plan.sources import link_sources
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.rules.waivers import Waiver
from mlia_gate.system.files import relative, working_folder
from mlia_gate.system.tree import WorkingTree


def make(policy: Policy, options: Options, tree: WorkingTree | None = None) -> Plan:
    """Plan a run on the working tree, or on the view of it that the hook or the Action has."""
    inspector = Inspector(options)
    scope = scope_of(tree or working_tree(policy, options), policy, options, inspector)
    judging = scope.judging_policy
    targets = load.targets(judging, options.targets)
    coverage.refuse_idle(judging, targets)

    base_policy = None if judging is policy else judging
    identities = [scope.identity(path) for path in scope.models]
    settings = {
        one.path: effective_settings(base_policy, policy, one, targets) for one in identities
    }

    old_models, given = scope.comparison.old_models, _given_sources(scope, settings)
    links = link_sources(scope.tree, policy, scope.models, old_models, given, inspector)
    known_to_totals = identities if base_policy else [Identity(path) for path in scope.models]
    members = [totals.members_of(table, judging, known_to_totals) for table in judging.totals]

    sources = {path: link.source for path, link in links.items() if isinstance(link.source, str)}
    clusters = narrowing.clusters(scope.selected.models, narrowing.needs_of(sources, members))
    shard = None
    if options.shard:
        work = [_work(policy.name(path), settings[path]) for paths in clusters for path in paths]
        shard = narrowing.shard(*options.shard, policy.folder, options.base, work)
        clusters = clusters[shard.index - 1 :: shard.count]
    paths = {path for cluster in clusters for path in cluster}

    reader = _limit_reader(scope, inspector)
    models = []
    for path in sorted(paths):
        options.tell("Reading the limits")
        models.append(model_of(scope, path, settings[path], links.get(path), reader, targets))
    sums: list[Total] = []
    idle: list[str] = []
    for table, own in zip(judging.totals, members, strict=True):
        own_settings = {path: settings[path] for path in own}
        if own and not targets:
            idle += totals.idle_parts(table, own_settings, judging)
        if paths.issuperset(own):
            sums += totals.on_each_target(table, own_settings, judging, policy, reader)

    stray = [] if options.models else _stray_waivers(scope, settings)
    report = _first_report(scope, targets, idle, stray)
    if changes := changes_of(scope):
        loosened = tuple(dict.fromkeys((*changes.loosened, *reader.loosened)))
        changes = replace(changes, loosened=loosened, vela=release_changes(models))
    inspector.cache.tidy()
    return Plan(
        models=tuple(models),
        totals=tuple(sums),
        resources=judging.limits,
        tosa_engine=judging.tosa_engine,
        waivers=tuple(waiver for waiver in judging.waivers if waiver not in stray),
        has_own_targets=not targets,
        files=_files_of_every_verdict(scope),
        other_models=frozenset(model.holder for model in scope.models.values()).union(scope.models),
        absent=scope.selected.absent,
        report=replace(report, changes=changes, shard=shard),
    )


def _given_sources(scope: Scope, settings: Mapping[str, Effective]) -> dict[str, str]:
    """Return each `source` in the policy. The base's policy names a moved one by its old path."""
    new_paths = {}
    if scope.judging_policy is not scope.policy:
        new_paths = {one.old_path: one.path for one in scope.comparison.identities.values()}
    given = {path: own.source for path, own in settings.items() if own.source is not None}
    return {path: new_paths.get(source, source) for path, source in given.items()}


def _work(name: str, settings: Effective) -> object:
    """Return what is asked of a model, in a form that is the same on every machine."""
    places = (settings.general, *settings.places)
    return name, [(p.target, [(one.rule.name, one.value) for one in p.limits]) for p in places]


def _limit_reader(scope: Scope, inspector: Inspector) -> LimitReader:
    firmware = Firmware(scope.tree, scope.policy, inspector.cache)
    if isinstance(scope.base, Unknown):
        return LimitReader(firmware)
    return LimitReader(firmware, Firmware(scope.base.tree, scope.policy, inspector.cache))


def _files_of_every_verdict(scope: Scope) -> frozenset[str]:
    """Return the policy, what it names, and each model that is gone, as any other may miss that."""
    gone = (model.looked_at for model in scope.comparison.gone.values())
    return scope.policy.own_files.union(scope.judging_policy.files, *gone)


def _stray_waivers(scope: Scope, settings: Mapping[str, Effective]) -> list[Waiver]:
    """Return the waivers that are for no model and no total."""
    policy = scope.judging_policy
    used = {waiver for own in settings.values() for waiver in own.waivers}
    names = {*(table.name for table in policy.totals), *(scope.unseen or ())}
    return [waiver for waiver in policy.waivers if waiver not in used and waiver.model not in names]


def _first_report(
    scope: Scope, targets: Sequence[Target], idle: list[str], stray: list[Waiver]
) -> Report:
    """Return the report with all that is known before anything is measured."""
    policy = scope.policy
    names = [policy.name(path) for path in scope.models if path not in scope.dropped]
    gaps = coverage.gaps(policy, names, scope.unseen, targets)
    errors = [*scope.errors, *_empty_patterns(scope), *gaps.errors]
    if scope.unseen is not None:
        errors += totals.unmatched_parts(policy, [*names, *scope.unseen])
    warnings = [*scope.warnings, *gaps.warnings]
    warnings += (
        f"`{name}` is not built, so it was not checked." for name in scope.selected.unbuilt
    )
    warnings += (f"{waiver.title} is unused: the policy has no such model." for waiver in stray)
    notes = []
    if policy.path is None:
        notes.append(load.built_in_note(targets or policy.targets))
    if scope.judging_policy is not policy and not isinstance(scope.base, Unknown):
        notes.append(f"Judged by the policy on {scope.base.name}.")
    folder = relative(policy.folder, policy.root or working_folder())
    return Report(
        FORMAT_VERSION,
        "error",
        (),
        errors=(*errors, *idle),
        warnings=tuple(warnings),
        notes=(*notes, *scope.selected.notes),
        folder="" if folder == "." or folder.startswith("..") else folder,
    )


def _empty_patterns(scope: Scope) -> Iterator[str]:
    """Yield an error for each pattern that finds no model.

    Under the base's policy, a change may remove the last model of a pattern.
    """
    excused = [] if scope.judging_policy is scope.policy else removed_models(scope)
    for pattern in scope.selected.empty:
        if not any(pattern.matches(scope.policy.name(path)) for path in excused):
            yield f"`{pattern.text}` finds no model. Correct it, or build the models first."
