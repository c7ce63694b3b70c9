"""List the files of a tree that a pattern may match, without going through all that git ignores."""

import itertools
import os
import posixpath
from collections.abc import Iterator

from mlia_gate.formats import table
from mlia_gate.policy.patterns import Pattern, Patterns
from mlia_gate.system import git
from mlia_gate.system.files import relative
from mlia_gate.system.tree import Tree

DVC_SUFFIX = ".dvc"  # DVC commits `NAME.dvc` in place of the file or folder `NAME`
_MANY_FOLDERS = 100  # with more than these to list, it pays to ask git which it ignores


def candidates(tree: Tree, pattern: Pattern, patterns: Patterns, folder: str) -> list[str]:
    """Return each file under the pattern's prefix that could be a model, and each `.dvc` file.

    Names are relative to `folder`, as the pattern is. It is one of `patterns`, and a folder that
    those leave out is not searched.
    """
    layers = tree.layers()
    return sorted({name for layer in layers for name in _walk(layer, pattern, patterns, folder)})


def _walk(tree: Tree, pattern: Pattern, patterns: Patterns, folder: str) -> Iterator[str]:
    start = "" if pattern.prefix == "." else pattern.prefix
    steps = pattern.text[len(start) :].lower().strip("/").split("/")
    recursive = pattern.literal or "**" in pattern.text
    ignored = _IgnoredFolders(start, steps, folder, tree.git_root if recursive else None)
    endings = (*pattern.endings, DVC_SUFFIX)
    found: list[str] = []
    level, depth = [start], 0
    while level and (recursive or depth <= len(steps)):
        below: list[str] = []
        for parent in level:
            path = os.path.normpath(os.path.join(folder, parent))
            files, folders = _worth_searching(tree, path, not recursive, is_start=not depth)
            prefix = parent and parent + "/"
            likely = [prefix + name for name in files if name.lower().endswith(endings)]
            ignored.keep_dvc_folders(likely)
            found += likely
            below += [prefix + name for name in folders]
        if any(item.excludes for item in patterns.items):
            below = [name for name in below if not patterns.leave_out_all_in(name)]
        level = ignored.without(below) if len(below) > _MANY_FOLDERS else below
        depth += 1
    # The folders of the smaller levels have not been asked about yet.
    searched = set(ignored.without(list({posixpath.dirname(name) for name in found})))
    names = [name for name in found if posixpath.dirname(name) in searched]
    names += _committed_anyway(tree, ignored.passed_over, folder)
    return (name for name in names if table.by_name(name) or name.endswith(DVC_SUFFIX))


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

    def keep_dvc_folders(self, files: list[str]) -> None:
        pointers = (name for name in files if name.endswith(DVC_SUFFIX))
        self._in_dvc += tuple(f"{name.removesuffix(DVC_SUFFIX)}/" for name in pointers)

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
