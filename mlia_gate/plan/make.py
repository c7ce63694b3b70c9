"""Make the Plan. Each step is a module of this folder:

1. `scope` lists the models of the head and of the base, and gives each its identity.
2. `effective` says what is asked of each model.
3. `sources` links each generated file to its source, and `totals` finds the members of each total.
4. `narrowing` chooses the models of this run.
5. `models` makes each of those, with its old version and the limits from the firmware.
6. `first_report` says what is known before anything is measured.
"""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from mlia_gate.data.options import Options
from mlia_gate.data.results import Shard
from mlia_gate.errors import Unknown
from mlia_gate.plan import candidates, coverage, narrowing, totals
from mlia_gate.plan.effective import Effective, effective_settings
from mlia_gate.plan.first_report import first_report
from mlia_gate.plan.inspector import Inspector
from mlia_gate.plan.invocation import invocation_of
from mlia_gate.plan.limits import LimitReader
from mlia_gate.plan.models import model_of
from mlia_gate.plan.plan import Plan
from mlia_gate.plan.scope import Scope, scope_of, working_tree
from mlia_gate.plan.sources import Link, link_sources
from mlia_gate.plan.totals import Members
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.system.tree import WorkingTree


def make(policy: Policy, options: Options, tree: WorkingTree | None = None) -> Plan:
    """Plan a run on the working tree, or on the view of it that the hook or the Action has."""
    inspector = Inspector(options)
    scope = scope_of(tree or working_tree(policy, options), policy, options, inspector)
    coverage.refuse_idle(scope.judging_policy, load.targets(scope.judging_policy, options.targets))
    plan = _plan_for(scope, options, inspector)
    if scope.uses_base_policy and scope.policy_changed:
        plan = replace(plan, once_merged=_plan_for(scope.by_the_head(), options, inspector))
    inspector.cache.tidy()
    return plan


def _plan_for(scope: Scope, options: Options, inspector: Inspector) -> Plan:
    policy, judging_policy = scope.policy, scope.judging_policy
    targets = load.targets(judging_policy, options.targets)
    base_policy = judging_policy if scope.uses_base_policy else None
    settings = {
        path: effective_settings(base_policy, policy, scope.identity(path), targets)
        for path in scope.models
    }
    links = _links(scope, settings, inspector)
    links, leftovers = candidates.links_and_leftovers(links, scope.models, scope.candidates.models)
    sums = [totals.members_of(table, scope, settings) for table in judging_policy.totals]
    sums = [totals.with_candidates(members, leftovers, settings) for members in sums]
    paths, shard = _part_to_run(scope, settings, links, sums, options)

    old_tree = None if isinstance(scope.base, Unknown) else scope.base.tree
    reader = LimitReader(scope.tree, old_tree, policy, inspector.cache)
    models = []
    for path in sorted(paths):
        options.tell("Reading the limits")
        models.append(model_of(scope, path, settings[path], links.get(path), reader, targets))
    planned_totals = [
        total
        for members in sums
        if paths.issuperset(members.settings)
        for total in totals.on_each_target(members, scope, reader)
    ]

    in_use = {waiver for own in settings.values() for waiver in own.waivers}
    in_use.update(waiver for members in sums for waiver in members.waivers)
    return Plan(
        models=tuple(models),
        totals=tuple(planned_totals),
        resources=judging_policy.limits,
        tosa_engine=judging_policy.tosa_engine,
        waivers=tuple(waiver for waiver in judging_policy.waivers if waiver in in_use),
        has_own_targets=not targets,
        uses_base_policy=scope.uses_base_policy,
        invocation=invocation_of(policy, options),
        files=_files_of_every_verdict(scope),
        model_files=frozenset(model.holder for model in scope.models.values()).union(scope.models),
        absent=scope.to_judge.absent,
        report=replace(first_report(scope, targets, sums, models, reader.loosened), shard=shard),
    )


def _links(
    scope: Scope, settings: Mapping[str, Effective], inspector: Inspector
) -> dict[str, Link]:
    """Link each generated file to its source. The base's policy names one by its old path."""
    given = {path: own.source for path, own in settings.items() if own.source is not None}
    if scope.uses_base_policy:
        new_paths = {one.old_path: one.path for one in scope.comparison.identities.values()}
        given = {path: new_paths.get(source, source) for path, source in given.items()}
    old_models = scope.comparison.old_models
    unrelated = scope.candidates.unrelated
    models = {path: model for path, model in scope.models.items() if path not in unrelated}
    given = {path: source for path, source in given.items() if path in models}
    return link_sources(scope.tree, scope.policy, models, old_models, given, inspector)


def _part_to_run(
    scope: Scope,
    settings: Mapping[str, Effective],
    links: Mapping[str, Link],
    sums: Sequence[Members],
    options: Options,
) -> tuple[set[str], Shard | None]:
    """Return the paths of the models to judge, and of those that they depend on, in this shard."""
    sources = {path: link.source for path, link in links.items() if isinstance(link.source, str)}
    members: list[Collection[str]] = [one.settings for one in sums]
    arrays = set(filter(scope.is_linked, sources.values()))
    dependencies = narrowing.dependencies(sources, members, arrays)
    clusters = narrowing.clusters(scope.to_judge.models, dependencies)
    shard = None
    if options.shard:
        index, count = options.shard
        work = [_work(scope.policy.name(path), settings[path]) for one in clusters for path in one]
        shard = narrowing.shard(index, count, scope.policy.folder, options.base, work)
        clusters = clusters[index - 1 :: count]
    return {path for cluster in clusters for path in cluster}, shard


def _work(name: str, settings: Effective) -> object:
    """Return what is asked of a model, in a form that is the same on every machine."""
    return name, [
        (place.target, [(limit.rule.name, limit.value) for limit in place.limits])
        for place in (settings.general, *settings.places)
    ]


def _files_of_every_verdict(scope: Scope) -> frozenset[str]:
    """Return the policy, the files that it names, and those of each model that is gone.

    Such a model may have been the source of any other, or a member of its total.
    """
    gone = (model.looked_at for model in scope.comparison.gone.values())
    return scope.policy.own_files.union(scope.judging_policy.files, *gone)
