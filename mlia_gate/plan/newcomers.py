"""Find the limits that a new application lacks, and that the one beside it reads from its files."""

import os
from collections.abc import Iterator

from mlia_gate.data.references import Reference
from mlia_gate.data.units import some
from mlia_gate.errors import Unknown
from mlia_gate.plan.scope import Scope
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.settings import Settings, settings_of
from mlia_gate.rules.rule import override
from mlia_gate.rules.table import RULES
from mlia_gate.system.contents import File
from mlia_gate.system.files import ancestors, is_inside


def limits_of_a_neighbour(scope: Scope, path: str) -> Unknown | None:
    """Return the error for a new model whose folder has a file that the policy reads next door.

    That is `apps/b/main.cc`, if an override of the base's policy reads `apps/a/main.cc`.
    """
    policy, old_policy, identity = scope.policy, scope.old_policy, scope.identity(path)
    is_new = identity.is_guess or not (identity.old_path or path in scope.comparison.unknown)
    if not (is_new and old_policy):
        return None
    lines, application, neighbour = {}, "", ""
    for rule, reference in _unset(old_policy, settings_of(policy, policy.name(path))):
        theirs, own = _where_they_part(old_policy.locate(reference.path), path)
        moved = _moved(reference, theirs, own, old_policy, policy)
        if rule not in lines and theirs and _has_file(scope, policy.locate(moved.path)):
            lines[rule] = f"rules.{rule} = {moved.as_toml()}"
            application, neighbour = policy.name(own), policy.name(theirs)
    if not lines or _is_read_from(old_policy, policy.locate(application)):
        return None
    return Unknown(
        "unchecked",
        f"`{application}` has the files that give `{neighbour}` its {some(list(lines))}, and this "
        "new model has no such limit",
        "Add this override. If a rule is not meant for these models, set it to `false` there:",
        code=override(f"{application}/**", *lines.values()),
    )


def _is_read_from(policy: Policy, folder: str) -> bool:
    """Tell whether a policy knows an application already, as it reads a limit from its files."""
    values = (value for one in policy.overrides for value in one.rules.values())
    files = (policy.locate(value.path) for value in values if isinstance(value, Reference))
    return any(is_inside(file, folder) for file in files)


def _has_file(scope: Scope, path: str) -> bool:
    return isinstance(scope.tree.files([path]).get(path), File)


def _unset(policy: Policy, model: Settings) -> Iterator[tuple[str, Reference]]:
    """Yield each rule that an override reads from a file, and that nothing sets for this model."""
    mentioned = {name for own in model.overrides for name in own.rules | own.warnings}
    for other in policy.overrides:
        targets = list(filter(other.reaches, (None, *model.targets)))
        for name, value in other.rules.items():
            is_from_a_file = isinstance(value, Reference) and value.path
            if (
                is_from_a_file
                and name not in mentioned
                and any(map(RULES[name].applies_to, targets))
            ):
                yield name, value


def _where_they_part(file: str, model: str) -> tuple[str, str]:
    """Return the two folders of one parent that hold these paths, or nothing if there are none."""
    by_parent = {os.path.dirname(folder): folder for folder in ancestors(model)}
    for folder in ancestors(file):
        own = by_parent.get(os.path.dirname(folder))
        if own and not is_inside(model, folder):
            return folder, own
    return "", ""


def _moved(reference: Reference, theirs: str, own: str, old: Policy, new: Policy) -> Reference:
    """Return an old policy's reference for the new one, with one folder in place of another."""

    def moved(name: str) -> str:
        path = old.locate(name)
        return new.name(own + path.removeprefix(theirs) if is_inside(path, theirs) else path)

    return reference.with_paths(moved)
