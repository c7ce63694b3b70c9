"""Make the Plan: list the models, set them against the base, pair them, and narrow the run."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from mlia_gate.data.options import Options
from mlia_gate.data.results import FORMAT_VERSION, Report
from mlia_gate.data.targets import Target
from mlia_gate.errors import GateError
from mlia_gate.plan import coverage, find, narrowing, totals
from mlia_gate.plan.find import Listing
from mlia_gate.plan.models import Comparison, Planner
from mlia_gate.plan.plan import Plan, Version
from mlia_gate.plan.sources import may_have_one
from mlia_gate.policy import load
from mlia_gate.policy.keys import Policy
from mlia_gate.rules.subject import NO_BASE
from mlia_gate.system.files import relative


def make(policy: Policy, options: Options) -> Plan:
    # `asked` is the run's list. The policy's whole one also gives sources, renames and gaps.
    asked = find.listing(policy, options, options.models)
    whole = find.listing(policy, options) if _needs_whole_list(policy, asked, options) else asked
    listed = {*asked.models, *whole.models, *whole.absent}
    warnings = narrowing.to_commit(asked, options.commit, policy) if options.commit else []
    models = whole.models | asked.models

    comparison = Comparison(policy, NO_BASE)
    if options.base is not None:
        from mlia_gate.plan.comparison import compare  # which would add 3% to other runs

        comparison = compare(options.base, policy, asked, whole, options)
    elif options.base_policy:
        raise GateError("`--base-policy` needs `--base REF`.")
    judge, models = comparison.judge, models | comparison.more

    targets = load.targets(judge, options.targets)
    coverage.refuse_idle(judge, targets)
    is_whole = whole is not asked or not options.models
    gaps, doubts = coverage.gaps(policy, models, listed if is_whole else None, targets)
    planner = Planner(policy, comparison, models, targets, options)

    chosen = everyone = sorted({*asked.models, *comparison.more})
    if options.commit and not options.commit.everything:
        affected = narrowing.affected(
            chosen, models, planner.sources, options.commit, planner.files_of
        )
        chosen = [*affected, *comparison.more]
    summed = [group.paths for group in planner.groups]
    families, shard = narrowing.families(chosen, planner.sources, summed), None
    if is_whole:
        gaps += totals.gaps(policy, listed)
    gaps += () if targets else totals.idle(planner, judge, models)
    if options.shard:
        work = [planner.asked_of(path) for family in families for path in family]
        shard = narrowing.shard(*options.shard, judge.folder, options.base, work)
        families = families[shard.index - 1 :: shard.count]

    known = {*map(planner.known_as, listed | set(models)), *(each.name for each in judge.totals)}
    stray = [each for each in judge.waivers if not options.models and each.model not in known]
    warnings += [f"{each.title} is unused: the policy has no such model." for each in stray]
    folder = relative(judge.folder, judge.root or os.getcwd())
    report = Report(
        FORMAT_VERSION,
        "error",
        (),
        errors=(
            *dict.fromkeys(asked.absent.values()),
            *comparison.errors,
            *_empty(asked, comparison, policy),
            *gaps,
        ),
        warnings=(*comparison.warnings, *doubts, *warnings),
        notes=(*_policy_notes(policy, comparison, targets), *asked.notes),
        changes=comparison.changes
        and replace(comparison.changes, vela=planner.release_changes(everyone)),
        shard=shard,
        folder="" if folder == "." or folder.startswith("..") else folder,
    )
    made = tuple(tuple(map(planner.model, family)) for family in families)
    heads = (model.head for family in made for model in family if isinstance(model.head, Version))
    weights = [file.path for head in heads for file in head.weights]
    return Plan(
        made,
        tuple(totals.of(planner, judge, [path for family in families for path in family])),
        judge.limits,
        judge.tosa_engine,
        tuple(waiver for waiver in judge.waivers if waiver not in stray),
        own_targets=not targets,
        inputs=frozenset(
            {*models, *asked.taken_in, *whole.taken_in, *judge.files, *planner.files, *weights}
        ),
        report=report,
    )


def _needs_whole_list(policy: Policy, asked: Listing, options: Options) -> bool:
    """A search can take longer than checking the models that are named."""
    if not options.models or policy.models is None:
        return False
    return bool(
        policy.overrides or policy.totals or options.base or any(map(may_have_one, asked.models))
    )


def _empty(asked: Listing, comparison: Comparison, policy: Policy) -> Iterator[str]:
    """By the base's policy, a change may remove the last model of a pattern."""
    removed = comparison.changes.removed if comparison.changes else ()
    excused = [policy.name(comparison.judge.locate(name)) for name in removed]
    for pattern in asked.empty:
        if comparison.judge is policy or not any(map(pattern.matches, excused)):
            yield f"`{pattern.text}` finds no model. Correct it, or build the models first."


def _policy_notes(policy: Policy, comparison: Comparison, targets: list[Target]) -> Iterator[str]:
    if policy.path is None:
        yield load.built_in_note(targets or policy.targets)
    if comparison.changes and comparison.judge is not policy:
        yield f"Judged by the policy on {comparison.changes.ref}."
