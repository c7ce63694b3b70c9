"""Find the places where a policy looks for models, and that the checkout lacks."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from mlia_gate.errors import READ_ERRORS
from mlia_gate.formats import table
from mlia_gate.plan.walk import DVC_SUFFIX
from mlia_gate.policy.keys import Policy
from mlia_gate.policy.patterns import Pattern, Patterns, leave_out
from mlia_gate.system.files import encodable, is_inside, relative
from mlia_gate.system.tree import Tree


class Absence(Struct, frozen=True):
    path: str
    pattern: Pattern  # that would look there
    error: str  # empty if a `!` pattern leaves the place out


def left_out_by_git(tree: Tree, policy: Policy, patterns: Patterns) -> Iterator[Absence]:
    """Yield each submodule that is not checked out, and each model outside a sparse checkout."""
    starts = {each: os.path.realpath(policy.locate(each.prefix)) for each in patterns.finding}
    for path, is_submodule in tree.left_out(starts.values()):
        if not is_submodule and table.by_name(path) in (None, table.UNREAD):
            continue
        for pattern, start in starts.items():
            name = policy.name(path)
            if is_inside(path, start):  # also through a symlink
                name = posixpath.normpath(posixpath.join(pattern.prefix, relative(path, start)))
            if is_submodule and pattern.enters(name):
                cause = f"the submodule `{name}` is not checked out"
                remedy = "git submodule update --init --recursive"
                yield Absence(path, pattern, _folder_error(name, pattern, patterns, cause, remedy))
            elif not is_submodule and Patterns((pattern,)).selects(name):
                yield Absence(path, pattern, encodable(_sparse_error(name, patterns, policy)))


def left_out_by_dvc(
    tree: Tree, policy: Policy, patterns: Patterns, pattern: Pattern, found: Iterable[str]
) -> Iterator[Absence]:
    """Yield each folder that DVC has not pulled, given what the search for one pattern found."""
    for pointer in (name for name in found if name.endswith(DVC_SUFFIX)):
        name = pointer.removesuffix(DVC_SUFFIX)
        path = policy.locate(name)
        is_wanted = pattern.enters(name) or pattern.matches(name)
        if is_wanted and tree.listing(path) is None and _is_of_a_folder(tree, path + DVC_SUFFIX):
            cause = f"DVC has not pulled the folder `{name}`"
            yield Absence(path, pattern, _folder_error(name, pattern, patterns, cause, "dvc pull"))


def _is_of_a_folder(tree: Tree, pointer: str) -> bool:
    """Tell whether a `.dvc` file stands for a folder. One that cannot be read may."""
    try:
        file = tree.file(pointer)
        return bool(file and re.search(rb"(?m)\w\.dir\s*$|^\s*(nfiles|files):", file.read_named()))
    except READ_ERRORS:
        return True


def _folder_error(name: str, pattern: Pattern, patterns: Patterns, cause: str, remedy: str) -> str:
    """Word the error for a folder whose files are not known, unless a later `!` leaves it out."""
    depth = "any/" if pattern.literal or "**" in pattern.text else ""
    made_up_model = f"{name}/{depth}any{pattern.endings[0]}"
    later = patterns.items[patterns.items.index(pattern) :]
    if any(other.excludes and other.matches(made_up_model) for other in later):
        return ""
    return encodable(f"{cause}, and it may hold models. Run `{remedy}`, or {leave_out(name)}.")


def _sparse_error(name: str, patterns: Patterns, policy: Policy) -> str:
    """Word the error for a model outside a sparse checkout. It names the topmost missing folder."""
    if not patterns.selects(name):
        return ""
    while (folder := posixpath.dirname(name)) and not os.path.lexists(policy.locate(folder)):
        name = folder
    return (
        f"the sparse checkout lacks `{name}`, where the policy looks for models. "
        f"Add it with `git sparse-checkout`, or {leave_out(name)}."
    )
