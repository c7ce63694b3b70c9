"""The base: which model was which, and its old bytes."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from mlia_gate.data.results import Rename
from mlia_gate.errors import GateError
from mlia_gate.formats import table as formats
from mlia_gate.gate import renames
from mlia_gate.gate.loading import files_of
from mlia_gate.policy import find
from mlia_gate.policy.settings import Policy
from mlia_gate.system import git
from mlia_gate.system.files import (
    Scratch,
    encodable,
    is_inside,
    read_bytes,
    relative,
    repository_root,
)
from mlia_gate.system.tree import Entry, Tree


class Base:
    """Models go by their names in `policy`."""

    def __init__(self, ref: str, policy: Policy) -> None:
        root = repository_root(policy.folder)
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
        self._policy = policy
        self._old: dict[str, tuple[Tree, Entry] | GateError] = {}  # by today's path
        self.added: list[str] = []
        self.removed: list[str] = []
        self.renamed: list[Rename] = []

    def pair(self, models: Sequence[str], listed_by: Sequence[Policy]) -> None:
        """Find each model's old version. `listed_by` says which old files were models."""
        locate = self._policy.locate
        self.look_up(list(map(locate, models)))
        gone = self._gone(listed_by, set(map(locate, models)))
        arrived = [name for name in models if locate(name) not in self._old]
        self.renamed = renames.between(gone, arrived, self.tree, self._policy)
        for rename in self.renamed:
            self._old[locate(rename.new)] = self.tree, gone.pop(rename.old)
        self.added = [name for name in arrived if locate(name) not in self._old]
        self.removed = sorted(gone)

    def read(self, path: str) -> bytes | None:
        """A file's old bytes, also from a submodule."""
        tree = self._tree_of(repository_root(os.path.dirname(path)))
        return tree.read(path) if tree else None

    def fetch(self, path: str, scratch: Scratch) -> str | None:
        """Return a path that holds a model's old version, or None for a new model."""
        old = self._old.get(path)
        if old is None:
            return None
        if isinstance(old, GateError):
            raise old
        tree, entry = old
        if not entry.is_folder:
            if tree.same(entry, path) and formats.of_path(entry.path) == formats.of_path(path):
                return path
            return scratch.write(tree.contents(entry), os.path.splitext(entry.path)[1])
        parts = Tree(tree.root, entry.oid)  # whose files seem to lie at the root
        files = {
            relative(e.path, tree.root): e for e in parts.entries(parts.names([tree.root])).values()
        }
        present = {relative(file, path): file for file in files_of(path)}
        if files.keys() == present.keys() and all(tree.same(files[n], present[n]) for n in files):
            return path
        folder = scratch.path()
        for inner, file in files.items():
            if not file.is_folder and ".." not in inner.split("/"):
                os.makedirs(os.path.dirname(os.path.join(folder, inner)), exist_ok=True)
                with open(os.path.join(folder, inner), "wb") as copy:
                    copy.write(tree.contents(file))
        return folder

    def look_up(self, paths: Sequence[str]) -> None:
        by_root: dict[str | None, list[str]] = defaultdict(list)
        for path in paths:
            if "\n" in path:
                self._old[path] = GateError("git cannot look up a name with a line break in it.")
            else:
                by_root[repository_root(os.path.dirname(path))].append(path)
        for root, members in by_root.items():
            try:
                if tree := self._tree_of(root):
                    self._old |= {path: (tree, old) for path, old in tree.entries(members).items()}
            except GateError as error:
                self._old |= dict.fromkeys(members, error)

    def _tree_of(self, root: str | None) -> Tree | None:
        """The base of the repository itself, or of a submodule."""
        if root == self.tree.root:
            return self.tree
        if root is None or not is_inside(root, self.tree.root):
            return None
        outer = self._tree_of(repository_root(os.path.dirname(root)))
        if outer is None:
            return None
        name = relative(root, outer.root)
        command = ("--literal-pathspecs", "ls-tree", outer.commit, "--", name)
        link = re.match(rb"160000 commit (\w+)", git.run(outer.root, *command))
        if link is None:
            return outer
        commit = link[1].decode()
        if git.commit_of(root, commit) is None:
            raise GateError(
                f"the base's commit of the submodule `{name}` is not in this clone. "
                f"Run `git -C {name} fetch origin {commit}`."
            )
        return Tree(root, commit)

    def _gone(self, policies: Sequence[Policy], models: set[str]) -> dict[str, Entry]:
        """The base's models that are deleted, or whose C file holds none any more."""
        deleted: set[str] = set()
        sources: set[str] = set()
        for policy in policies:
            for path in self._listed(policy):
                kind = formats.by_name(path.replace(os.sep, "/"))
                if kind in (None, "other") or path in models:
                    continue
                if kind != "c" and os.path.lexists(path):
                    continue
                if policy.models and find.selects(policy.models, relative(path, policy.folder)):
                    (sources if kind == "c" else deleted).add(path)
        for path, entry in self.tree.entries(sorted(sources)).items():
            if not self.tree.same(entry, path) and self._lost_its_model(entry):
                deleted.add(path)
        names = {find.model_name(relative(path, self._policy.folder)) for path in deleted}
        paths = {self._policy.locate(name): encodable(name) for name in sorted(names)}
        return {paths[path]: entry for path, entry in self.tree.entries(list(paths)).items()}

    def _listed(self, policy: Policy) -> list[str]:
        """The base's files where the policy looks, also through a symlinked folder."""
        patterns = [p for p in policy.models.items if not p.excludes] if policy.models else []
        starts = {policy.locate(pattern.prefix) for pattern in patterns}
        links = {start: real for start in starts if (real := os.path.realpath(start)) != start}
        paths = self.tree.names(sorted(starts))
        for start, real in links.items():
            paths += [start + path[len(real) :] for path in self.tree.names([real])]
        endings = tuple({ending for pattern in patterns for ending in pattern.endings})
        return [path for path in paths if path.lower().endswith(endings)]

    def _lost_its_model(self, entry: Entry) -> bool:
        from mlia_gate.formats.c import array as c_array

        still = os.path.isfile(entry.path) and c_array.holds_model(read_bytes(entry.path))
        return not still and c_array.holds_model(self.tree.stored(entry))
