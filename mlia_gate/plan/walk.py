"""List the files that a pattern may take, without going through all that git ignores."""

import itertools
import os
import posixpath
from collections.abc import Iterator

from mlia_gate.errors import GateError
from mlia_gate.formats import table
from mlia_gate.policy.patterns import Pattern
from mlia_gate.system import git
from mlia_gate.system.files import relative


def files(pattern: Pattern, folder: str, root: str | None) -> Iterator[str]:
    """Yield each file under the pattern's prefix that could be a model, a level at a time."""
    start = "" if pattern.prefix == "." else pattern.prefix
    steps = pattern.text[len(start) :].lower().strip("/").split("/")
    recursive = pattern.literal or "**" in pattern.text
    ignored = _Ignored(start, steps, folder, root if recursive else None)
    endings, found, level, depth = pattern.endings, [], [start], 0
    while level and (recursive or depth <= len(steps)):
        below = []
        for parent in level:
            names, folders = _list(os.path.join(folder, parent), follow=not recursive)
            if table.SAVED_MODEL_FILE in names:
                names = [name for name in names if table.by_name(name) is not table.UNREAD]
                folders = [name for name in folders if name not in table.SAVED_MODEL_FOLDERS]
            if depth and "pyvenv.cfg" in names:
                continue
            prefix = parent and parent + "/"
            likely = (name for name in names if name.lower().endswith(endings))
            found += [prefix + name for name in likely if table.by_name(name)]
            below += [prefix + name for name in folders]
        # Asking git costs as much as listing many folders.
        level, depth = ignored.without(below) if len(below) > 100 else below, depth + 1
    kept = set(ignored.without(list({posixpath.dirname(name) for name in found})))
    yield from (name for name in found if posixpath.dirname(name) in kept)
    yield from _kept_by_git(ignored.passed_over, folder)


class _Ignored:
    """Keeps a search out of the folders that git ignores, unless the pattern names them."""

    def __init__(self, start: str, steps: list[str], folder: str, root: str | None) -> None:
        self._start, self._steps, self._root = start, set(steps), root
        real = os.path.realpath(os.path.join(folder, start))
        self._from_root = relative(real, os.path.realpath(root)) if root else ".."
        self.passed_over: list[str] = []

    def without(self, folders: list[str]) -> list[str]:
        if self._root is None or self._from_root.startswith(".."):
            return folders
        paths = {name: self._deciding(name) for name in folders}
        if not set(paths.values()) - {self._from_root}:
            return folders
        matched = git.ignored_folders(self._root, {*paths.values(), self._from_root} - {"."})
        if self._from_root in matched:
            return folders
        self.passed_over += [name for name in folders if paths[name] in matched]
        return [name for name in folders if paths[name] not in matched]

    def _deciding(self, name: str) -> str:
        """The folder from the root, up to the first step that the pattern names."""
        steps = name[len(self._start) :].lstrip("/").split("/")
        unnamed = itertools.takewhile(lambda step: step.lower() not in self._steps, steps)
        return posixpath.normpath(posixpath.join(self._from_root, *unnamed))


def _kept_by_git(ignored: list[str], folder: str) -> Iterator[str]:
    """Yield the models there that are committed all the same, or excepted from the ignore rule."""
    for first in range(0, len(ignored), 200):
        for name in git.unignored(folder, ignored[first : first + 200]):
            if table.by_name(name) and os.path.lexists(os.path.join(folder, name)):
                yield name


def _list(path: str, follow: bool) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.name != ".git":
                    (folders if entry.is_dir(follow_symlinks=follow) else files).append(entry.name)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise GateError(f"cannot look for models in `{path}`: {error.strerror}.") from None
    return files, folders
