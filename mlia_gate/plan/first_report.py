"""The report as it stands before anything is measured: the policy's faults, and what changed."""

from collections.abc import Iterator, Sequence

from mlia_gate.data.results import FORMAT_VERSION, Changes, Rename, Report
from mlia_gate.data.targets import Target
from mlia_gate.errors import Unknown
from mlia_gate.plan import coverage, loosened, totals
from mlia_gate.plan.base import Base
from mlia_gate.plan.pairing import Identity
from mlia_gate.plan.plan import Model
from mlia_gate.plan.scope import Scope
from mlia_gate.plan.totals import Members
from mlia_gate.plan.unknown_past import OUTSIDE_GIT
from mlia_gate.policy import load
from mlia_gate.system.contents import File
from mlia_gate.system.files import encodable, relative, working_folder


def first_report(
    scope: Scope,
    targets: Sequence[Target],
    sums: Sequence[Members],
    models: Sequence[Model],
    lost_readings: Sequence[str],
) -> Report:
    """Return that report. `lost_readings` say where the base's way into the firmware is gone."""
    policy = scope.policy
    names = [policy.name(path) for path in scope.models if path not in scope.dropped]
    gaps = coverage.gaps(policy, names, scope.unseen, targets)

    errors = [*scope.errors, *_empty_patterns(scope), *gaps.errors]
    errors += coverage.unruled(policy, map(policy.name, scope.candidates.unrelated), targets)
    if scope.unseen is not None:
        errors += totals.unmatched_parts(policy, [*names, *scope.unseen])
    if not targets:
        errors += (error for members in sums for error in totals.idle_parts(members))

    warnings = [*scope.warnings, *gaps.warnings]
    warnings += (
        f"`{name}` is not built, so it was not checked." for name in scope.to_judge.unbuilt
    )
    if not scope.models_were_named:
        warnings += _waivers_of_nothing(scope, names)

    folder = relative(policy.folder, policy.root or working_folder())
    base = None if isinstance(scope.base, Unknown) else scope.base
    return Report(
        FORMAT_VERSION,
        "error",
        (),
        errors=tuple(errors),
        warnings=tuple(warnings),
        notes=(*_policy_notes(scope, base, targets), *scope.to_judge.notes),
        changes=_changes(scope, base, models, lost_readings) if base else None,
        folder="" if folder == "." or folder.startswith("..") else folder,
    )


def _empty_patterns(scope: Scope) -> Iterator[str]:
    """Yield an error for each pattern that finds no model.

    Under the base's policy, a change may remove the last model of a pattern. In the hook, a
    pattern may wait for a build, unless this commit is what took its models away.
    """
    removed = list(map(scope.policy.name, _removed(scope)))
    old_patterns = scope.old_policy and scope.old_policy.models
    for pattern, why in scope.to_judge.empty.items():
        was_emptied = any(map(pattern.matches, removed))
        if why and why.cause == "unadded":
            yield f"`{pattern.text}` finds no model, since {why}"
            continue
        if why:
            is_new = old_patterns and pattern not in old_patterns.items
            is_excused = not (was_emptied or (is_new and scope.dropped))
        else:
            is_excused = was_emptied and scope.uses_base_policy
        if not is_excused:
            yield f"`{pattern.text}` finds no model. Correct it, or build the models first."


def _waivers_of_nothing(scope: Scope, models: list[str]) -> Iterator[str]:
    """Warn of each waiver in the head's policy that is for no model and no total."""
    known = {*models, *(scope.unseen or ()), *(total.name for total in scope.policy.totals)}
    for waiver in scope.policy.waivers:
        if waiver.model not in known:
            yield f"{waiver.title} is unused: the policy has no such model."


def _policy_notes(scope: Scope, base: Base | None, targets: Sequence[Target]) -> Iterator[str]:
    if base and scope.uses_base_policy:
        yield f"Judged by the policy on {base.name}."
    elif not (scope.policy.path or scope.policy.is_from_python):
        yield load.built_in_note(targets or scope.policy.targets)


def _changes(
    scope: Scope, base: Base, models: Sequence[Model], lost_readings: Sequence[str]
) -> Changes:
    def name(path: str) -> str:
        return encodable(scope.policy.name(path))

    judged = [scope.identity(path) for path, one in scope.to_judge.models.items() if one.is_judged]
    added, renamed, not_in_git = [], [], []
    for model in judged:
        why_unknown = scope.comparison.unknown.get(model.path)
        is_there = isinstance(scope.models[model.path].file, File)
        if why_unknown is OUTSIDE_GIT:
            not_in_git.append(name(model.path))
        elif model.old_path and model.has_moved:
            renamed.append(Rename(name(model.old_path), name(model.path), model.is_guess))
        elif is_there and not (model.old_path or why_unknown):
            added.append(name(model.path))
    return Changes(
        base.name,
        added=tuple(added),
        removed=tuple(map(name, _removed(scope))),
        renamed=tuple(renamed),
        loosened=tuple(dict.fromkeys((*_loosened(scope, base, judged), *lost_readings))),
        vela=tuple(dict.fromkeys(_release_changes(models))),
        not_in_git=tuple(not_in_git),
    )


def _removed(scope: Scope) -> list[str]:
    """Return the base's models that no model of the head stands for."""
    paired = {identity.old_path for identity in scope.comparison.identities.values()}
    removed = [path for path in scope.comparison.gone if path not in paired]
    return list(filter(scope.lister.selects, removed)) if scope.models_were_named else removed


def _loosened(scope: Scope, base: Base, models: list[Identity]) -> Iterator[str]:
    old, new = scope.old_policy, scope.policy
    yield from (f"`{new.name(path)}` is no longer checked" for path in sorted(scope.dropped))
    if old is None:
        return
    yield from loosened.changed_samples(old, new, base.tree, scope.tree)
    if scope.policy_changed or any(model.has_moved for model in models):
        still_listed = [model for model in models if model.path not in scope.dropped]
        yield from loosened.loosened(old, new, still_listed)


def _release_changes(models: Sequence[Model]) -> Iterator[str]:
    """Say where the release of Vela is another than in the base."""
    for place in (place for model in models for place in model.places):
        old, new = place.old_target, place.target
        if old and old.board and new and new.board:
            was, now = (board.release or "the gate's own" for board in (old.board, new.board))
            yield f"Vela went from {was} to {now} on `{new.name}`"
