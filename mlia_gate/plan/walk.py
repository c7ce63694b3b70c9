"""List the files of a tree that a pattern may match, without going through all that git ignores."""

import itertools
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from mlia_gate.formats import table
from mlia_gate.policy.patterns import Pattern, Patterns
from mlia_gate.system import git
from mlia_gate.system.files import relative
from mlia_gate.system.tree import Tree

DVC_SUFFIX = ".dvc"  # DVC commits `NAME.dvc` in place of the file or folder `NAME`
_MANY_FOLDERS = 100  # with more than these to list, it pays to ask git which it ignores
Found = dict[str, set[str]]  # the names of files, by their folder


def candidates(tree: Tree, pattern: Pattern, patterns: Patterns, folder: str) -> Found:
    """Return each file under the pattern's prefix that could be a model, and each `.dvc` file.

    Folders are relative to `folder`, as the pattern is. It is one of `patterns`, and a folder that
    those leave out is not searched.
    """
    found: Found = defaultdict(set)
    for layer in tree.layers():
        for parent, files in _walk(layer, pattern, patterns, folder):
            found[parent].update(files)
    return found


def _walk(
    tree: Tree, pattern: Pattern, patterns: Patterns, folder: str
) -> Iterator[tuple[str, list[str]]]:
    start = "" if pattern.prefix == "." else pattern.prefix
    steps = pattern.text[len(start) :].lower().strip("/").split("/")
    recursive = pattern.literal or "**" in pattern.text
    ignored = _IgnoredFolders(start, steps, folder, tree.git_root if recursive else None)
    endings = (*pattern.endings, DVC_SUFFIX)
    found: dict[str, list[str]] = {}
    level, depth = [start], 0
    while level and (recursive or depth <= len(steps)):
        below: list[str] = []
        for parent in level:
            path = os.path.normpath(os.path.join(folder, parent))
            files, folders = _worth_searching(tree, path, not recursive, is_start=not depth)
            if likely := [name for name in files if name.lower().endswith(endings)]:
                found[parent] = likely
                ignored.keep_dvc_folders(in_dvc({parent: likely}))
            below += [posixpath.join(parent, name) for name in folders]
        if any(item.excludes for item in patterns.items):
            below = [name for name in below if not patterns.leave_out_all_in(name)]
        level = ignored.without(below) if len(below) > _MANY_FOLDERS else below
        depth += 1
    # The folders of the smaller levels have not been asked about yet.
    yield from ((parent, found[parent]) for parent in ignored.without(list(found)))
    for parent, name in map(posixpath.split, _committed_anyway(tree, ignored.passed_over, folder)):
        yield parent, [name]


def in_dvc(found: Mapping[str, Iterable[str]]) -> list[str]:
    """Return the files and folders that the `.dvc` files among these stand for."""
    return [
        posixpath.join(folder, name.removesuffix(DVC_SUFFIX))
        for folder, names in found.items()
        for name in names
        if name.endswith(DVC_SUFFIX)
    ]


def _worth_searching(
    tree: Tree, path: str, follow_links: bool, is_start: bool
) -> tuple[list[str], list[str]]:
    """Return a folder's files and folders, less the parts of a SavedModel or an environment."""
    listing = tree.listing(path, follow_links)
    if listing is None or ("pyvenv.cfg" in listing.files and not is_start):
        return [], []
    if table.SAVED_MODEL_FILE not in listing.files:
        return listing.files, listing.folders
    return (
        [name for name in listing.files if table.by_name(name) is not table.UNREAD],
        [name for name in listing.folders if name not in table.SAVED_MODEL_FOLDERS],
    )


class _IgnoredFolders:
    """Keeps a search out of the folders that git ignores, unless the pattern or DVC names them."""

    def __init__(self, start: str, steps: list[str], folder: str, root: str | None) -> None:
        self._start, self._steps, self._root = start, set(steps), root
        real = os.path.realpath(os.path.join(folder, start))
        self._start_from_root = relative(real, os.path.realpath(root)) if root else ".."
        self._in_dvc: tuple[str, ...] = ()
        self.passed_over: list[str] = []

    def keep_dvc_folders(self, names: list[str]) -> None:
        self._in_dvc += tuple(f"{name}/" for name in names)

    def without(self, folders: list[str]) -> list[str]:
        """Return the folders to search, and add the others to `passed_over`."""
        start = self._start_from_root
        if self._root is None or start.startswith(".."):
            return folders
        deciding = {name: self._deciding_folder(name) for name in folders}
        if set(deciding.values()) <= {start}:
            return folders
        ignored = git.ignored_folders(self._root, {*deciding.values(), start} - {"."})
        if start in ignored:
            return folders
        self.passed_over += [name for name in folders if deciding[name] in ignored]
        return [name for name in folders if deciding[name] not in ignored]

    def _deciding_folder(self, name: str) -> str:
        """Return the folder to ask git about: this one, cut off where the pattern names a step."""
        if f"{name}/".startswith(self._in_dvc):
            return self._start_from_root
        steps = name[len(self._start) :].lstrip("/").split("/")
        unnamed = itertools.takewhile(lambda step: step.lower() not in self._steps, steps)
        return posixpath.normpath(posixpath.join(self._start_from_root, *unnamed))


def _committed_anyway(tree: Tree, ignored: list[str], folder: str) -> list[str]:
    """Return the files in these ignored folders that git tracks, or excepts from its rule."""
    names = {}
    for first in range(0, len(ignored), 200):
        for name in git.unignored(folder, ignored[first : first + 200]):
            names[os.path.normpath(os.path.join(folder, name))] = name
    return [names[path] for path in tree.files(names)]
