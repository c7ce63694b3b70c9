"""What the hook is asked about: the commit that is being made, or a range of commits."""

import contextlib
import functools
import os
import re
from collections.abc import Collection, Sequence

from mlia_gate.errors import GateError
from mlia_gate.plan.walk import DVC_SUFFIX
from mlia_gate.system import git
from mlia_gate.system.files import (
    anchored,
    is_inside,
    read_bytes,
    relative,
    repository_root,
    working_folder,
)
from mlia_gate.system.staged_tree import StagedTree
from mlia_gate.system.tree import WorkingTree

_DIFF = ("diff", "--name-only", "--no-renames", "--ignore-submodules=dirty", "-z")


class PendingCommit:
    """Outside git there is no commit, and only the files that are passed count."""

    def __init__(self, passed: Sequence[str]) -> None:
        self._root = repository_root(working_folder())
        self._passed = [anchored(file, self._root or working_folder()) for file in passed]
        # pre-commit sets these for `run --from-ref A --to-ref B`, and before a push.
        self._start = os.environ.get("PRE_COMMIT_FROM_REF", "")
        self._end = os.environ.get("PRE_COMMIT_TO_REF", "") if self._start else ""
        self._remote = os.environ.get("PRE_COMMIT_REMOTE_NAME", "")

    @functools.cached_property
    def touched(self) -> list[str]:
        """The files that change. pre-commit passes none that is deleted, or that it excludes."""
        which = ("--end-of-options", self.base or "", self._end) if self._end else ("--cached",)
        return list(dict.fromkeys([*self._passed, *self._paths(*_DIFF, *which, "--")]))

    @functools.cached_property
    def tracked(self) -> dict[str, None]:
        """All the files that the commit will hold, in order."""
        return dict.fromkeys([*self._paths("ls-files", "-z"), *self._passed])

    def holds(self, path: str) -> bool:
        return self._root is None or path in self.tracked

    @functools.cached_property
    def tree(self) -> WorkingTree:
        if self._root is None:
            return WorkingTree(None)
        deleted = [
            path for path in self.touched if not (self.holds(path) and os.path.lexists(path))
        ]
        pointers = (path for path in self.touched if path.endswith(DVC_SUFFIX) and self.holds(path))
        in_dvc = [pointer.removesuffix(DVC_SUFFIX) for pointer in pointers]
        return StagedTree(self._root, self.tracked, deleted, in_dvc)

    @functools.cached_property
    def base(self) -> str | None:
        if self._root is None:
            return None
        if self._end:
            # With no history in common, pre-commit too compares the two ends.
            return self._merge_base(self._start) or self._start
        return "HEAD" if git.commit_of(self._root, "HEAD") else None

    @functools.cached_property
    def accepted(self) -> list[str]:
        """Commits whose models were accepted already, so that bringing them in is no change."""
        if self._root is None:
            return []
        if not self._end:
            return self._other_parents(self._root)
        command = ("log", "--merges", "--first-parent", "-8", "--format=%P", "--end-of-options")
        merges = self._ask(*command, f"{self._start}..{self._end}", "--").splitlines()
        merged = [parent for parents in merges for parent in parents.split()[1:]]
        if self._remote:
            merged = list(filter(self._is_on_a_remote, merged))
        # A rebase brings the default branch's models in without a merge.
        default_branch = self._default_branch() if self._remote else ""
        fork_point = self._merge_base(default_branch) if default_branch else ""
        return [commit for commit in (*merged, fork_point) if commit not in ("", self.base)]

    def contents(self, path: str) -> bytes | None:
        """Return a file as the commit has it."""
        blob = self._root and self._object_at(self._root, self._end, path)
        return git.run(self._root, "cat-file", "blob", blob) if self._root and blob else None

    def require_on_disk(self, files: Collection[str]) -> None:
        """Raise if the disk, which the gate reads, has one of these otherwise than the commit."""
        in_submodule = self._first_differing_in_submodules(files)
        if self._end:
            if name := in_submodule or self._first_differing(files, "--end-of-options", self._end):
                raise GateError(
                    f"`{name}` is not as `{self._end[:12]}` has it, so that commit cannot be "
                    "checked. Check it out, with no other changes, and try again."
                )
            return
        if self._passed:  # pre-commit has put unstaged changes aside, or they are meant
            files = {*self.touched}.difference(self._passed).intersection(files)
        if name := in_submodule or self._first_differing(files):
            raise GateError(
                f"`{name}` is not as it is staged, so the commit cannot be checked. Stage its "
                "changes or stash them, and try again."
            )

    def _first_differing(self, files: Collection[str], *commit: str) -> str:
        """Name one of these files that differs from a commit or, if none is given, the index."""
        if not (self._root and files):
            return ""
        differing = set(self._paths(*_DIFF, *commit, "--")).intersection(files)
        return relative(min(differing), self._root) if differing else ""

    def _first_differing_in_submodules(self, files: Collection[str]) -> str:
        """Name such a file or its submodule. pre-commit puts no change in a submodule aside."""
        root = self._root
        if not (root and os.path.exists(os.path.join(root, ".gitmodules"))):
            return ""
        real = set(map(os.path.realpath, files))
        repositories = {repository_root(folder) for folder in set(map(os.path.dirname, real))}
        for submodule in sorted(one for one in repositories if one and one != root):
            if not (is_inside(submodule, root) and (recorded := self._recorded(submodule))):
                continue
            is_elsewhere = git.commit_of(submodule, "HEAD") != recorded
            if is_elsewhere and (
                submodule in self.touched or not git.commit_of(submodule, recorded)
            ):
                return relative(submodule, root)
            changed = git.paths(submodule, git.names(git.run(submodule, *_DIFF, recorded, "--")))
            if differing := real.intersection(changed):
                return relative(min(differing), root)
        return ""

    def _recorded(self, submodule: str) -> str:
        """Return the commit that a submodule is to be at. It is empty for any other repository."""
        parent = repository_root(os.path.dirname(submodule))
        assert parent
        if parent == self._root:
            return self._object_at(parent, self._end, submodule)
        above = self._recorded(parent)
        return above and self._object_at(parent, above, submodule)

    def _object_at(self, repository: str, commit: str, path: str) -> str:
        """Return the id of what a commit has at a path, or without one, of what is staged."""
        name = f"{commit}:./{relative(path, repository)}"
        command = ("rev-parse", "--verify", "--quiet", "--end-of-options", name)
        environment = {} if commit else git.staging_environment()
        return git.run(repository, *command, env=environment, accept=(0, 1)).decode().strip()

    @staticmethod
    def _other_parents(root: str) -> list[str]:
        """Return what is being merged. Git writes MERGE_HEAD only once a merge has stopped."""
        path = os.path.join(git.own_folder(root), "MERGE_HEAD")
        stopped = read_bytes(path).decode().split() if os.path.exists(path) else []
        variables = (re.fullmatch("GITHEAD_([0-9a-f]{40,64})", name) for name in os.environ)
        return sorted({*stopped, *(match[1] for match in variables if match)})

    def _is_on_a_remote(self, commit: str) -> bool:
        return bool(self._ask("for-each-ref", "--count=1", "--contains", commit, "refs/remotes"))

    def _default_branch(self) -> str:
        """Return the commit of the remote's default branch, as this clone last saw it."""
        assert self._root
        branches = f"refs/remotes/{self._remote}"
        if commit := git.commit_of(self._root, f"{branches}/HEAD"):
            return commit
        with contextlib.suppress(GateError):  # only a clone records which branch that is
            answer = self._ask("ls-remote", "--symref", "--", self._remote, "HEAD")
            if match := re.match(r"ref: refs/heads/(\S+)", answer):
                return git.commit_of(self._root, f"{branches}/{match[1]}") or ""
        return ""

    def _merge_base(self, other: str) -> str:
        return self._ask("merge-base", "--end-of-options", other, self._end)

    def _ask(self, *command: str) -> str:
        assert self._root
        return os.fsdecode(git.run(self._root, *command, accept=(0, 1))).strip()

    def _paths(self, *command: str) -> list[str]:
        return git.staged_paths(self._root, *command) if self._root else []
