"""What git tracks under a policy's patterns, and the checkout lacks."""

import os
import posixpath

from mlia_gate.formats import table
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Pattern, Patterns, leave_out
from mlia_gate.system import git
from mlia_gate.system.files import encodable, is_inside, relative


def under(patterns: Patterns, policy: Policy) -> tuple[dict[str, str], set[Pattern]]:
    """Return the error for each such path, and the patterns that would find something there."""
    root = policy.root
    starts = {
        pattern: os.path.realpath(policy.locate(pattern.prefix)) for pattern in patterns.finding
    }
    tops = {relative(start, root).partition("/")[0] for start in starts.values() if root} - {".."}
    errors, reaching = {}, set()
    for path, is_submodule in git.left_out(root, sorted(tops)) if root and tops else ():
        if not is_submodule and table.by_name(path) in (None, table.UNREAD):
            continue
        for pattern, start in starts.items():
            name = policy.name(path)
            if is_inside(path, start):  # also through a symlink
                name = posixpath.normpath(posixpath.join(pattern.prefix, relative(path, start)))
            if pattern.enters(name) if is_submodule else Patterns((pattern,)).selects(name):
                reaching.add(pattern)
                error = (
                    _submodule(name, pattern, patterns)
                    if is_submodule
                    else _sparse(name, patterns, policy)
                )
                if error:
                    errors[path] = encodable(error)
    return errors, reaching


def _submodule(name: str, pattern: Pattern, patterns: Patterns) -> str:
    """Its files are not known, so try a made-up one on the `!` patterns that follow."""
    depth = "any/" if pattern.literal or "**" in pattern.text else ""
    probe = f"{name}/{depth}any{pattern.endings[0]}"
    later = patterns.items[patterns.items.index(pattern) :]
    if any(each.excludes and each.matches(probe) for each in later):
        return ""
    return (
        f"the submodule `{name}` is not checked out, and may hold models. "
        f"Run `git submodule update --init --recursive`, or {leave_out(name)}."
    )


def _sparse(name: str, patterns: Patterns, policy: Policy) -> str:
    if not patterns.selects(name):
        return ""
    while (folder := posixpath.dirname(name)) and not os.path.lexists(policy.locate(folder)):
        name = folder
    return (
        f"the sparse checkout lacks `{name}`, where the policy looks for models. "
        f"Add it with `git sparse-checkout`, or {leave_out(name)}."
    )
