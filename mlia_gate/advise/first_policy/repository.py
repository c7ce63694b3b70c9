"""The files that are the team's own, apart from vendored code and tests."""

import functools
import itertools
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from mlia_gate.errors import READ_ERRORS
from mlia_gate.formats import table
from mlia_gate.formats.limits.build_file import BuildFile
from mlia_gate.policy.keys import Policy
from mlia_gate.system import git
from mlia_gate.system.contents import File
from mlia_gate.system.files import files_of, text_of
from mlia_gate.system.tree import WorkingTree

_OTHERS = re.compile(
    r"(?i)(third|3rd)[_-]?party|vendor|external|extern|node_modules|managed_components|_deps"
    r"|site-packages|mbed-os|cmsis([_-](\d|nn|dsp))?|(?-i:Drivers|Middlewares)"
)
_TESTS = re.compile(r"(?i)_*(unit_?)?test(s|ing|_?data)?_*")
_TEST_FILE = re.compile(r"(?i)(^test_.*|_(unit)?tests?)\.(c|cc|cpp|cxx)$")
# A file of each runtime, from the folder that holds a copy of it.
_TFLITE_MICRO = "tensorflow/lite/micro/micro_interpreter.h"
_EXECUTORCH = "runtime/executor/method.h"
_RUNTIME_WRAPPER = re.compile(r"(?i)sdk|tflm|tflite|tensorflow|litert")
_MODEL_SUBMODULE = re.compile(r"(?i)model|zoo")
_LARGEST = 1 << 20
TOP = ""  # the policy's own folder
_T = TypeVar("_T")


def folders_above(name: str) -> Iterator[str]:
    """Yield the folders that hold a name, the nearest first and the policy's folder last."""
    while name != TOP:
        yield (name := posixpath.dirname(name))


def holds(folder: str, name: str) -> bool:
    return folder in (TOP, name) or name.startswith(f"{folder}/")


def highest(items: Iterable[_T], score: Callable[[_T], int]) -> list[_T]:
    """Return all the items that share the highest score."""
    scores = {item: score(item) for item in items}
    best = max(scores.values(), default=0)
    return [item for item in scores if scores[item] == best]


def nearest(names: Iterable[str], to: str) -> list[str]:
    """Return those of these names that share the most folders with another."""
    above = {to, *folders_above(to)}
    return highest(names, lambda name: len(above.intersection(folders_above(name))))


class Repository:
    """Names are relative to the policy's folder."""

    def __init__(self, policy: Policy, with_others: bool = False) -> None:
        """`with_others` takes vendored code and tests for the team's own."""
        self.policy, self.tree = policy, WorkingTree(policy.root, top=policy.folder)
        listed, submodules = _listed(policy)
        self.passed_over = dict.fromkeys(submodules)  # folders and files, in order
        if not with_others:
            self.passed_over |= dict.fromkeys(_not_their_own(listed))
        is_own = functools.cache(self.is_own)
        self.names = [
            name
            for name in listed
            if is_own(posixpath.dirname(name)) and name not in self.passed_over
        ]
        self.files_in: dict[str, list[str]] = defaultdict(list)
        self.folders_in: dict[str, set[str]] = defaultdict(set)
        for name in self.names:
            self.files_in[posixpath.dirname(name)].append(name)
        for folder in list(self.files_in):
            for child, parent in itertools.pairwise((folder, *folders_above(folder))):
                self.folders_in[parent].add(child)
        self.code = functools.cache(self._code)

    def is_own(self, name: str) -> bool:
        return self.passed_over.keys().isdisjoint((name, *folders_above(name)))

    def matching(self, pattern: re.Pattern[str]) -> list[str]:
        """Return the files whose last name matches."""
        return [name for name in self.names if pattern.fullmatch(name.rpartition("/")[2])]

    def read(self, name: str) -> bytes:
        """Read a file. One that is large or cannot be read is taken as empty."""
        try:
            return File(self.policy.locate(name), self.policy.root).read(_LARGEST)
        except READ_ERRORS:
            return b""

    def _code(self, name: str) -> str:
        """Return a file's text, with spaces in place of its comments."""
        return BuildFile.of(text_of(self.read(name)).replace("\r\n", "\n"), name).code

    def ignored(self) -> list[str]:
        """Return the files and the whole folders that git ignores. A folder ends in `/`."""
        if self.policy.root is None:
            return []
        command = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        names = git.names(git.run(self.policy.folder, *command))
        return [name for name in names if name.isprintable() and self.is_own(name.rstrip("/"))]


def is_others(folder_name: str) -> bool:
    return bool(_OTHERS.fullmatch(folder_name) or _TESTS.fullmatch(folder_name))


def _listed(policy: Policy) -> tuple[list[str], list[str]]:
    """Return the files that a clone has, and the submodules that are not among them."""
    if policy.root is None:
        return sorted(filter(str.isprintable, map(policy.name, files_of(policy.folder)))), []
    names, submodules = git.unignored(policy.folder, ["."]), []
    has_submodules = os.path.exists(os.path.join(policy.root, ".gitmodules"))
    for name in list(names):
        path = policy.locate(name)
        if name.endswith("/") or (has_submodules and os.path.isdir(path)):
            folder = name.rstrip("/")
            if not _MODEL_SUBMODULE.search(posixpath.basename(folder)):
                submodules.append(folder)
            elif os.path.exists(os.path.join(path, ".git")):
                names += (f"{folder}/{inner}" for inner in git.unignored(path, ["."]))
    return sorted(set(filter(str.isprintable, names))), submodules


def _not_their_own(names: list[str]) -> list[str]:
    """Return the outermost folders of vendored code and of tests, and the other files of tests."""
    code = [name for name in names if table.by_name(name)]
    code_folders = {posixpath.dirname(name) for name in code}
    folders = {above for inner in code_folders for above in (inner, *folders_above(inner))}
    found = {folder for folder in folders if is_others(posixpath.basename(folder))}
    for name in code:
        if f"/{name}".endswith(f"/{_TFLITE_MICRO}"):
            found.add(_copy_of_tflite_micro(name, code_folders))
        elif name.endswith(f"/{_EXECUTORCH}"):
            found.add(name.removesuffix(f"/{_EXECUTORCH}"))
        elif _TEST_FILE.search(posixpath.basename(name)):
            found.add(name)
    return sorted(name for name in found if found.isdisjoint(folders_above(name)))


def _copy_of_tflite_micro(header: str, code_folders: set[str]) -> str:
    """Return the runtime's own folder, or the SDK that wraps it and is no application."""
    outer = header.removesuffix(_TFLITE_MICRO).rstrip("/")
    has_own_code = not code_folders.isdisjoint((outer, f"{outer}/src", f"{outer}/Src"))
    if _RUNTIME_WRAPPER.search(posixpath.basename(outer)) and not has_own_code:
        return outer
    return posixpath.join(outer, "tensorflow")
