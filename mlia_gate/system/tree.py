"""A tree is one state of the repository's files. These are the trees that lie on the disk."""

import copy
import functools
import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from mlia_gate.errors import GateError, Unknown
from mlia_gate.system import git
from mlia_gate.system.contents import File
from mlia_gate.system.files import (
    ancestors,
    files_of,
    is_inside,
    path_key,
    relative,
    repository_root,
)


class Listing(Struct, frozen=True):
    """The names in one folder."""

    files: list[str]
    folders: list[str]


class Tree(ABC):
    """Every path is absolute, and is where the file would lie in the working tree."""

    git_root: str | None = None  # of the repository whose ignore rules a search here follows

    @abstractmethod
    def listing(self, folder: str, follow_links: bool = True) -> Listing | None:
        """List a folder, or return None if there is none. An unfollowed link counts as a file."""

    @abstractmethod
    def files(self, paths: Collection[str]) -> dict[str, File | Unknown]:
        """Look paths up. Those that the tree lacks are left out."""

    @abstractmethod
    def paths(self) -> list[str]:
        """Return the path of each file that git does not ignore."""

    def file(self, path: str) -> File | None:
        """Look one path up. It raises if the file is there and may not be read."""
        file = self.files([path]).get(path)
        if isinstance(file, Unknown):
            raise file.with_traceback(None)
        return file

    def expected(self, path: str) -> File | Unknown:
        """Look up a file that has to be there, or else say why it is not."""
        missing = Unknown.of(FileNotFoundError())
        return self.files([path]).get(path) or self.why_unbuilt([path]) or missing

    def ending_in(self, include: str, any_case: bool = False) -> list[str]:
        """Return each path at which some include folder would find a file of this name."""
        tail = os.sep + include_tail(include).replace("/", os.sep)
        namesakes = self._paths_by_name.get(os.path.basename(tail).lower(), ())
        if any_case:
            return [path for path in namesakes if path.lower().endswith(tail.lower())]
        return [path for path in namesakes if path.endswith(tail)]

    @functools.cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self.paths():
            paths[path.rpartition(os.sep)[2].lower()].append(path)
        return paths

    def layers(self) -> Sequence["Tree"]:
        """Return the trees that a search has to go through: this one, unless it joins several."""
        return [self]

    def verify_inside(self, path: str) -> None:
        """Raise if a search that starts at this path would leave the repository."""
        return

    def misspelling(self, path: str) -> str | None:
        """Say what is misspelt, if this path opens only because the disk ignores case."""
        return None

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """Return those of these paths that git ignores and does not track."""
        return set()

    def left_out(self, starts: Iterable[str]) -> Iterable[tuple[str, bool]]:
        """Yield each path under these that git tracks and the checkout lacks, as `git.left_out`."""
        return ()

    def is_public(self, path: str) -> bool:
        """Tell whether anyone who has the repository can read a file anyway."""
        return True

    def is_judged(self, path: str) -> bool:
        """Tell whether a model at this path gets a verdict. Only the hook leaves any unjudged."""
        return True

    def why_unbuilt(self, paths: Collection[str]) -> Unknown | None:
        """Excuse these missing paths, if one is a build product. Only the hook does that."""
        return None

    def why_unadded_folder(self, folder: str) -> Unknown | None:
        """Name a file to add, if the commit will lack this whole folder. Only the hook does."""
        return None


class WorkingTree(Tree):
    """The files on the disk. Outside git, it has no root."""

    def __init__(self, root: str | None, hidden: str | None = None, top: str = "") -> None:
        """`hidden` is a folder that is not searched. Outside git, `top` has all the files."""
        self._top = top
        self.git_root, self.hidden, self._confined = root, hidden, True
        self._submodules: dict[str, WorkingTree] = {}

    def listing(self, folder: str, follow_links: bool = True) -> Listing | None:
        if self.hidden and is_inside(os.path.realpath(folder), self.hidden):
            return None
        return _scan(folder, follow_links)

    def files(self, paths: Collection[str]) -> dict[str, File | Unknown]:
        return {path: File(path, self._fence(path)) for path in paths if os.path.lexists(path)}

    def paths(self) -> list[str]:
        if self.git_root is None:
            paths = list(files_of(self._top)) if self._top else []
        else:
            paths = git.paths(self.git_root, git.unignored(self.git_root, ["."]))
            paths = list(dict.fromkeys([*paths, *git.with_submodules(self.git_root)]))
        return [path for path in paths if not (self.hidden and is_inside(path, self.hidden))]

    def unconfined(self) -> "WorkingTree":
        """Return the same tree, in which a path that is given outside the root may be read."""
        tree = copy.copy(self)
        tree._confined = False
        return tree

    def misspelling(self, path: str) -> str | None:
        """Windows and macOS open `Models/` for `models/`. Git and the patterns do not."""
        for step in (path, *ancestors(path)):
            folder, name = os.path.split(step)
            if not (name and is_inside(folder, self.git_root or folder)):
                break
            if name != name.swapcase() and os.path.lexists(os.path.join(folder, name.swapcase())):
                names = os.listdir(folder) if os.access(folder, os.R_OK) else []
                spellings = [other for other in names if other.lower() == name.lower()]
                if spellings and name not in spellings:
                    return f"has `{name}`, which the disk spells `{spellings[0]}`."
        return None

    def spelling_in_git(self, path: str) -> str | None:
        """Return git's path for a file, if it differs from the disk's in case alone."""
        folder, name = os.path.split(path)
        ignores_case = os.path.lexists(os.path.join(folder, name.swapcase()))
        if not ignores_case or self.is_tracked(path):
            return None
        namesakes = (other for other in self._tracked if path_key(other) == path_key(path))
        return next(namesakes, None)

    def is_public(self, path: str) -> bool:
        return self.git_root is None or self.is_tracked(path)

    def is_tracked(self, path: str) -> bool:
        """Tell whether git tracks a file, also in a submodule or through a symlinked folder."""
        if path in self._tracked:
            return True
        folder, name = os.path.split(path)
        real = os.path.join(os.path.realpath(folder), name)
        if os.path.isdir(real):
            return any(map(self.is_tracked, files_of(real)))
        if real in self._tracked:
            return True
        submodule = next((folder for folder in ancestors(real) if folder in self._tracked), None)
        return submodule is not None and self._submodule_tracks(submodule, real)

    def _submodule_tracks(self, submodule: str, path: str) -> bool:
        if repository_root(submodule) != submodule:  # its files were copied in, without git's
            return True
        return self._submodules.setdefault(submodule, WorkingTree(submodule)).is_tracked(path)

    @functools.cached_property
    def _tracked(self) -> set[str]:
        root = self.git_root
        return set(git.paths(root, git.names(git.run(root, "ls-files", "-z")))) if root else set()

    def verify_inside(self, path: str) -> None:
        fence = self._fence(path)
        if fence and not is_inside(os.path.realpath(path), os.path.realpath(fence)):
            raise GateError("leads outside the repository's files.")

    def left_out(self, starts: Iterable[str]) -> Iterable[tuple[str, bool]]:
        root = self.git_root
        tops = git.top_names(root, starts) if root else []
        return git.left_out(root, tops) if root and tops else ()

    def ignored(self, paths: Iterable[str]) -> set[str]:
        if self.git_root is None:
            return set()
        by_repository: dict[str, dict[str, str]] = defaultdict(dict)
        for path in paths:
            real = os.path.realpath(path)
            if is_inside(real, self.git_root) and real != self.git_root:
                by_repository[repository_root(os.path.dirname(real)) or ""][path] = real
        found: set[str] = set()
        for root, real_paths in by_repository.items():
            if root != self.git_root and self.ignored([root]):  # a whole repository inside it
                found.update(real_paths)
            else:
                matched = git.ignored(root, real_paths.values())
                found.update(path for path, real in real_paths.items() if real in matched)
        return found

    def _fence(self, path: str) -> str | None:
        """Return the folder that reading this path may not leave."""
        if self._confined or is_inside(path, self.git_root or ""):
            return self.git_root
        return None


class FolderTree(Tree):
    """A folder elsewhere that stands for the repository's root, as `--base-dir` names one."""

    def __init__(self, folder: str, root: str, git_root: str | None) -> None:
        self.folder, self.root, self.git_root = folder, root, git_root

    def path_in_folder(self, path: str) -> str | None:
        """Return where this folder has a path of the working tree, or would have it."""
        if not is_inside(path, self.root):
            return None
        return os.path.normpath(os.path.join(self.folder, relative(path, self.root)))

    def listing(self, folder: str, follow_links: bool = True) -> Listing | None:
        own = self.path_in_folder(folder)
        return _scan(own, follow_links) if own else None

    def files(self, paths: Collection[str]) -> dict[str, File | Unknown]:
        own_paths = {path: self.path_in_folder(path) for path in paths}
        return {
            path: File(own, self.folder)
            for path, own in own_paths.items()
            if own and os.path.lexists(own)
        }

    def paths(self) -> list[str]:
        return git.paths(self.root, (relative(path, self.folder) for path in files_of(self.folder)))


class LayeredTree(Tree):
    """One tree, with the files that it lacks taken from another."""

    def __init__(self, upper: Tree, lower: Tree) -> None:
        self._upper, self._lower = upper, lower

    def layers(self) -> Sequence[Tree]:
        return [self._upper, self._lower]

    def listing(self, folder: str, follow_links: bool = True) -> Listing | None:
        found = [
            listing for tree in self.layers() if (listing := tree.listing(folder, follow_links))
        ]
        files = {name for listing in found for name in listing.files}
        folders = {name for listing in found for name in listing.folders}
        return Listing(sorted(files), sorted(folders)) if found else None

    def files(self, paths: Collection[str]) -> dict[str, File | Unknown]:
        return self._lower.files(paths) | self._upper.files(paths)

    def paths(self) -> list[str]:
        return sorted({*self._upper.paths(), *self._lower.paths()})


def include_tail(include: str) -> str:
    """Return the part of an include's name that ends the path of the file that it means."""
    return re.sub(r"^(.*/)?\.\./|^\.?/", "", include.replace("\\", "/"))


def _scan(folder: str, follow_links: bool) -> Listing | None:
    listing = Listing([], [])
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name != ".git":
                    is_folder = entry.is_dir(follow_symlinks=follow_links)
                    (listing.folders if is_folder else listing.files).append(entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if os.path.isfile(folder):  # for which Windows may give another error
            return None
        raise GateError(f"cannot look for models in `{folder}`: {error.strerror}.") from None
    return listing
