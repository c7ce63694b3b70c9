"""The commit that a run is compared with, and its files."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from mlia_gate.errors import GateError, Unknown
from mlia_gate.system import git
from mlia_gate.system.contents import File
from mlia_gate.system.files import encodable, is_inside, relative, repository_root
from mlia_gate.system.tree import Entry, Tree


class Base:
    def __init__(self, ref: str, folder: str, merged: Sequence[str] = ()) -> None:
        """`merged` are a merge's other parents. A file as one of them has it is no change."""
        root = repository_root(folder)
        if root is None:
            raise GateError("`--base` needs a git repository, and the policy is in none.")
        commit = git.commit_of(root, ref)
        if commit is None:
            raise GateError(
                f"the base `{ref}` is not in this clone. Correct the name, or fetch it, as in "
                f"`git fetch --depth=1 origin {ref.removeprefix('origin/')}` and then "
                "`--base FETCH_HEAD`; on actions/checkout, set `fetch-depth: 0`."
            )
        short = ref[:7] if re.fullmatch("[0-9a-f]{40,64}", ref) else ref
        self.name = encodable(os.environ.get("MLIA_GATE_BASE_NAME") or short)
        self.tree = Tree(root, commit)
        self._merged = [Tree(root, parent) for parent in merged]
        self._entries: dict[str, Entry | Unknown | None] = {}

    def entries(self, paths: Iterable[str]) -> dict[str, Entry | Unknown]:
        """Look paths up, also in submodules. Those that the base lacks are left out."""
        paths = list(paths)
        by_root: dict[str | None, list[str]] = defaultdict(list)
        for path in paths:
            if "\n" in path:
                self._entries[path] = Unknown(
                    "unchecked", "git cannot look up a name with a line break."
                )
            elif path not in self._entries:
                by_root[repository_root(os.path.dirname(path))].append(path)
        for root, members in by_root.items():
            try:
                found = self._look_up(root, members)
                self._entries |= {path: found.get(path) for path in members}
            except GateError as error:
                self._entries |= dict.fromkeys(members, Unknown.of(error))
        return {path: entry for path in paths if (entry := self._entries[path])}

    def holding(self, paths: Iterable[str], data: bytes) -> set[str]:
        """Those of these paths at which the base has these bytes."""
        entries = self.entries(paths).items()
        return {path for path, entry in entries if isinstance(entry, Entry) and entry.holds(data)}

    def names(self, starts: Sequence[str], models: Iterable[str]) -> list[str]:
        """Each file under these paths, also in the submodules that hold these models."""
        found = self.tree.names(starts)
        roots = set(map(repository_root, set(map(os.path.dirname, models))))
        for root in sorted(filter(None, roots - {self.tree.root})):
            with contextlib.suppress(GateError):  # each of its models reports that
                tree = self._tree_of(root, self.tree)
                within = [root if is_inside(root, start) else start for start in starts]
                found += tree.names(within) if tree else ()
        return found

    def file(self, path: str, today: str | None = None) -> File | None:
        """A file's old version. If it has not changed, that is the one on the disk."""
        entry = self.entries([path]).get(path)
        if isinstance(entry, Unknown):
            raise entry
        if entry and entry.same(today or path):
            return File(today or path, self.tree.root)
        return File(path, None, entry) if entry else None

    def _look_up(self, root: str | None, paths: list[str]) -> dict[str, Entry]:
        tree = self._tree_of(root, self.tree)
        found = tree.entries(paths) if tree else {}
        for parent in self._merged:
            theirs = self._tree_of(root, parent)
            for path, entry in (theirs.entries(paths) if theirs else {}).items():
                if path not in found or (entry.oid != found[path].oid and entry.same(path)):
                    found[path] = entry
        return found

    def _tree_of(self, root: str | None, top: Tree) -> Tree | None:
        """What a commit of the whole repository has for it, or for a submodule."""
        if root == top.root:
            return top
        if root is None or not is_inside(root, top.root):
            return None
        outer = self._tree_of(repository_root(os.path.dirname(root)), top)
        tree = outer and outer.submodule(root)
        if tree and tree is not outer and git.commit_of(root, tree.commit) is None:
            name = relative(root, top.root)
            raise GateError(
                f"the base's commit of the submodule `{name}` is not in this clone. "
                f"Run `git -C {name} fetch origin {tree.commit}`."
            )
        return tree
