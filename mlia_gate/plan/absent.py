"""Find the paths where a policy looks for models, and that the checkout lacks."""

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
from mlia_gate.system.files import ancestors, encodable, is_inside, relative
from mlia_gate.system.tree import Tree


class Absence(Struct, frozen=True):
    path: str
    pattern: Pattern  # that would look there
    error: str  # empty if a `!` pattern leaves the path out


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
    tree: Tree, policy: Policy, patterns: Patterns, pattern: Pattern, in_dvc: Iterable[str]
) -> Iterator[Absence]:
    """Yield each folder that DVC has not pulled whole, of those that a pattern's search met."""
    start = policy.locate(pattern.prefix)
    below = map(policy.locate, sorted(in_dvc))
    above = (path for path in (start, *ancestors(start)) if _is_below(path, policy))
    for path in (*below, *above):
        name = policy.name(path)
        if (pattern.enters(name) or pattern.matches(name)) and is_unpulled_folder(tree, path):
            cause = f"DVC has not pulled all of the folder `{name}`"
            yield Absence(path, pattern, _folder_error(name, pattern, patterns, cause, "dvc pull"))


def _is_below(path: str, policy: Policy) -> bool:
    """Tell whether a path lies under the repository's root, so that its `.dvc` file would too."""
    return is_inside(os.path.dirname(path), policy.root or policy.folder)


def is_unpulled_folder(tree: Tree, path: str) -> bool:
    """Tell whether a `.dvc` file stands for this folder, and counts more files than it has."""
    try:
        pointer = tree.file(path + DVC_SUFFIX)
        text = pointer.read_named() if pointer else b""
    except READ_ERRORS:  # so it may stand for one
        return tree.listing(path) is None
    if count := re.search(rb"(?m)^\s*nfiles: *(\d{1,9})\s*$", text):
        return _count_files(tree, path) < int(count[1])
    return bool(re.search(rb"(?m)\w\.dir\s*$|^\s*files:", text)) and not _count_files(tree, path)


def _count_files(tree: Tree, folder: str) -> int:
    listing = tree.listing(folder, follow_links=False)
    if listing is None:
        return 0
    below = (_count_files(tree, os.path.join(folder, name)) for name in listing.folders)
    return len(listing.files) + sum(below)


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
