"""The base: which model was which, and its old bytes."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from mlia_gate import git
from mlia_gate.errors import GateError
from mlia_gate.files import Scratch, relative, repository_root
from mlia_gate.gate.loading import files_of
from mlia_gate.gate.tree import Entry, Tree
from mlia_gate.model import formats
from mlia_gate.policy import find
from mlia_gate.policy.settings import Policy
from mlia_gate.results import Rename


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
        self.name = os.environ.get("MLIA_GATE_BASE_NAME") or short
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
        self.added = [name for name in models if locate(name) not in self._old]
        self.removed = self._gone(listed_by)
        gone = self.tree.entries([self._policy.locate(name) for name in self.removed])
        for renames in (self._seen_by_git, self._same_name, self._identical, self._same_folder):
            for rename in renames(gone) if self.added and self.removed else ():
                if rename.old in self.removed and rename.new in self.added:
                    self.removed.remove(rename.old)
                    self.added.remove(rename.new)
                    self.renamed.append(rename)
                    self._old[locate(rename.new)] = self.tree, gone[locate(rename.old)]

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
        if root is None or relative(root, self.tree.root).startswith(".."):
            return None
        outer = self._tree_of(repository_root(os.path.dirname(root)))
        if outer is None:
            return None
        name = relative(root, outer.root)
        command = ("--literal-pathspecs", "ls-tree", outer.commit, "--", name)
        kind, commit = [
            *git.run(outer.root, *command).decode(errors="replace").split(),
            "",
            "",
            "",
        ][1:3]
        if kind != "commit":
            return outer
        if git.commit_of(root, commit) is None:
            raise GateError(
                f"the base's commit of the submodule `{name}` is not in this clone. "
                f"Run `git -C {name} fetch origin {commit}`."
            )
        return Tree(root, commit)

    def _gone(self, policies: Sequence[Policy]) -> list[str]:
        gone = set()
        for policy in policies:
            if policy.models is None:
                continue
            folders = [policy.locate(p.prefix) for p in policy.models.items if not p.excludes]
            for path in self.tree.names(folders):
                kind = formats.by_name(path.replace(os.sep, "/"))
                if kind in (None, "other") or os.path.lexists(path):
                    continue
                if find.selects(policy.models, relative(path, policy.folder)) and (
                    kind != "c" or self._held_model(path)
                ):
                    gone.add(find.model_name(relative(path, self._policy.folder)))
        entries = self.tree.entries([self._policy.locate(name) for name in gone])
        return sorted(name for name in gone if self._policy.locate(name) in entries)

    def _held_model(self, path: str) -> bool:
        from mlia_gate.model import c_array

        return c_array.holds_model(self.tree.read(path) or b"")

    def _identical(self, gone: dict[str, Entry]) -> list[Rename]:
        locate = self._policy.locate
        return [
            Rename(old, new)
            for new in self.added
            for old in self.removed
            if self.tree.same(gone[locate(old)], locate(new))
        ]

    def _seen_by_git(self, _: dict[str, Entry]) -> list[Rename]:
        root, folder = self.tree.root, self._policy.folder
        paths = [relative(self._policy.locate(name), root) for name in self.added + self.removed]
        paths = [path for path in paths if not path.startswith("..")]
        options = ("-z", "--name-status", "--find-renames", "--diff-filter=R", self.tree.commit)
        command = ("--literal-pathspecs", "diff-index", *options, "--", *paths[:400])
        words = git.names(git.run(root, *command))
        names = [find.model_name(relative(os.path.join(root, word), folder)) for word in words]
        return [Rename(old, new) for old, new in zip(names[1::3], names[2::3], strict=True)]

    def _same_name(self, _: dict[str, Entry]) -> list[Rename]:
        return [Rename(old, new) for old, new in self._alone(posixpath.basename)]

    def _same_folder(self, _: dict[str, Entry]) -> list[Rename]:
        """Git does not see a retrained model under a new name as a rename."""

        def place(name: str) -> object:  # a source and its compiled twin may move together
            return posixpath.dirname(name), formats.by_name(name), "_vela" in name

        pairs = self._alone(place) + self._alone(posixpath.dirname)
        return [Rename(old, new, guessed=True) for old, new in pairs]

    def _alone(self, key: Callable[[str], object]) -> list[tuple[str, str]]:
        """Pair models where exactly one left and one arrived with the same key."""
        groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate((self.removed, self.added)):
            for name in names:
                groups[key(name)][side].append(name)
        return [(old[0], new[0]) for old, new in groups.values() if len(old) == len(new) == 1]
