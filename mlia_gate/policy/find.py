"""Find the models that patterns name."""

import itertools
import os
import posixpath
from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.formats import table as formats
from mlia_gate.policy.patterns import Pattern, Patterns
from mlia_gate.system import git
from mlia_gate.system.files import confine, relative

_SNIFFED = 64 << 20


class Found(Struct, frozen=True):
    models: tuple[str, ...] = ()  # sorted; a literal name is listed even if the file is missing
    unchecked: tuple[str, ...] = ()  # models in other formats
    unsearched: tuple[str, ...] = ()  # submodules that are not checked out
    empty: tuple[Pattern, ...] = ()  # patterns that found no model


def find(patterns: Patterns, folder: str, root: str | None) -> Found:
    models, unchecked, unsearched, empty = set(), set(), set(), []
    for pattern in patterns.items:
        if pattern.excludes:
            continue
        path = os.path.join(folder, pattern.text)
        saved_model = os.path.lexists(os.path.join(path, formats.SAVED_MODEL))
        if pattern.literal and (saved_model or not os.path.isdir(path)):
            found = {model_name(pattern.text)} if patterns.matches(pattern.text) else set()
        else:
            found = set()
            for name in _files(pattern, folder, root):
                if name.endswith("/"):
                    unsearched.add(name)
                    continue
                if not (selects(Patterns((pattern,)), name) and selects(patterns, name)):
                    continue
                kind = formats.by_name(name)
                if kind == "other":
                    unchecked.add(name)
                elif kind != "c" or _holds_model(os.path.join(folder, name), root):
                    found.add(model_name(name))
        models |= found
        if not found:
            empty.append(pattern)
    return Found(
        tuple(sorted(models)),
        tuple(sorted(unchecked - models)),
        tuple(sorted(unsearched)),
        tuple(empty),
    )


def model_name(name: str) -> str:
    """A SavedModel goes by its folder."""
    saved = formats.by_name(name) == "saved-model"
    return (posixpath.dirname(name) or ".") if saved else name


def selects(patterns: Patterns, name: str) -> bool:
    """Whether the patterns take a file, or the SavedModel that it stands for."""
    return patterns.matches(name, model_name(name))


def _holds_model(path: str, root: str | None) -> bool:
    from mlia_gate.formats.c import array as c_array

    try:
        if not os.path.isfile(confine(path, root)):
            return False
        with open(path, "rb") as file:
            return c_array.holds_model(file.read(_SNIFFED)) or bool(file.read(1))
    except (OSError, GateError):
        return True  # so that it is reported, since it might


def _files(pattern: Pattern, folder: str, root: str | None) -> Iterator[str]:
    """Yield each file under the pattern's prefix that could be a model, a level at a time.

    A submodule that is not checked out is yielded too, with a `/` at its end.
    """
    start = "" if pattern.prefix == "." else pattern.prefix
    steps = pattern.text[len(start) :].lower().strip("/").split("/")
    recursive = pattern.literal or "**" in pattern.text
    ignored = _Ignored(start, steps, folder, root if recursive else None)
    endings, found, level, depth = pattern.endings, [], [start], 0
    while level and (recursive or depth <= len(steps)):
        below = []
        for parent in level:
            files, folders = _list(os.path.join(folder, parent), follow=not recursive)
            if formats.SAVED_MODEL in files:
                files = [name for name in files if formats.by_name(name) != "other"]
                folders = [name for name in folders if name not in formats.SAVED_MODEL_FOLDERS]
            if depth and "pyvenv.cfg" in files:
                continue
            prefix = parent and parent + "/"
            if not files and not folders and root and _is_submodule(parent, folder, root):
                yield prefix
            likely = (name for name in files if name.lower().endswith(endings))
            found += [prefix + name for name in likely if formats.by_name(name)]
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


def _is_submodule(name: str, folder: str, root: str) -> bool:
    path = os.path.join(folder, name)
    if not os.path.isdir(path) or not os.path.exists(os.path.join(root, ".gitmodules")):
        return False
    inner = relative(os.path.realpath(path), os.path.realpath(root))
    return git.run(root, "--literal-pathspecs", "ls-files", "-s", "--", inner).startswith(b"160000")


def _kept_by_git(ignored: list[str], folder: str) -> Iterator[str]:
    """Yield the models there that are committed all the same, or excepted from the ignore rule."""
    for first in range(0, len(ignored), 200):
        for name in git.unignored(folder, ignored[first : first + 200]):
            if formats.by_name(name) and os.path.lexists(os.path.join(folder, name)):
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
