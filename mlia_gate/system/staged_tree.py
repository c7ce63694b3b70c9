"""The working tree as the commit that is being made will have it."""

import functools
import os
from collections.abc import Collection

from mlia_gate.errors import Unknown
from mlia_gate.system import git
from mlia_gate.system.contents import File
from mlia_gate.system.files import ancestors, files_of, links_on_the_way, path_key, relative
from mlia_gate.system.tree import WorkingTree


class StagedTree(WorkingTree):
    """pre-commit has put unstaged changes aside, so only untracked files differ from the commit.

    One that git ignores is a build product, and is read. Any other has to be added first.
    """

    def __init__(
        self,
        root: str,
        tracked: Collection[str],
        deleted: Collection[str],
        in_dvc: Collection[str] = (),
    ) -> None:
        """`in_dvc` are the files that the commit changes by way of their `.dvc` files."""
        super().__init__(root)
        self._root, self._in_commit, self._deleted = root, set(tracked), set(deleted)
        self._in_dvc = set(in_dvc)

    @functools.cached_property
    def _tracked(self) -> set[str]:
        return self._in_commit

    def files(self, paths: Collection[str]) -> dict[str, File | Unknown]:
        return {path: self.why_unadded(path) or file for path, file in super().files(paths).items()}

    def paths(self) -> list[str]:
        in_submodules = (path for path in git.with_submodules(self._root) if self.is_tracked(path))
        return sorted(self._in_commit.union(in_submodules))

    def is_judged(self, path: str) -> bool:
        if not os.path.lexists(path):
            return self.why_unbuilt([path]) is None
        return path in self._in_dvc or self.is_tracked(path)

    def why_unbuilt(self, paths: Collection[str]) -> Unknown | None:
        if not self._deleted.isdisjoint(paths):
            return None
        if products := self.ignored(paths):
            return Unknown("unbuilt", f"`{relative(min(products), self._root)}` is not built")
        return None

    def why_unadded(self, path: str) -> Unknown | None:
        """Name the file to add, if the commit will lack this one, or one that it leads to."""
        if path in self._in_dvc or (path in self._tracked and not os.path.islink(path)):
            return None
        links = (link for link in links_on_the_way(path) if link not in self._tracked)
        files = (path, *map(os.path.realpath, files_of(path)))
        untracked = (*links, *(file for file in files if not self.is_tracked(file)))
        if file := next(filter(self._is_unignored, untracked), None):
            name = relative(file, self._root)
            return Unknown("unadded", f"`{name}` is not in this commit. Add it with `git add`.")
        return None

    def why_unadded_folder(self, folder: str) -> Unknown | None:
        why = None
        for file in files_of(folder):
            if not (why := self.why_unadded(file)):
                return None
        return why

    def _is_unignored(self, untracked: str) -> bool:
        return not self._unignored.isdisjoint(map(path_key, (untracked, *ancestors(untracked))))

    @functools.cached_property
    def _unignored(self) -> set[str]:
        """The keys of the untracked paths that git does not ignore."""
        command = ("ls-files", "-z", "--others", "--exclude-standard")
        return {path_key(os.path.normpath(path)) for path in git.staged_paths(self._root, *command)}
