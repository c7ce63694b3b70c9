"""What the hook is asked about: the commit that is being made, or a range of commits."""

import functools
import os
import re
from collections.abc import Iterable

from mlia_gate.errors import GateError
from mlia_gate.system import git
from mlia_gate.system.files import is_inside, read_bytes, relative

_QUOTED = r'["<][^"<>\\ ]+\\?[">]'


class Change:
    def __init__(self, root: str | None) -> None:
        self.root = root
        # pre-commit sets these for `run --from-ref A --to-ref B`, and before a push.
        self._start = os.environ.get("PRE_COMMIT_FROM_REF")
        self._end = os.environ.get("PRE_COMMIT_TO_REF") if self._start else None
        self.base = functools.cache(self._base)

    def _base(self) -> str | None:
        if self.root is None:
            return None
        if self._start and self._end:
            command = ("merge-base", "--end-of-options", self._start, self._end)
            # With no history in common, pre-commit too compares the two ends.
            return git.run(self.root, *command, accept=(0, 1)).decode().strip() or self._start
        return "HEAD" if git.commit_of(self.root, "HEAD") else None

    def merged(self) -> tuple[str, ...]:
        """The other parents. Git writes MERGE_HEAD only once a merge has stopped."""
        if self.root is None:
            return ()
        if self._end:
            command = ("log", "--merges", "--first-parent", "-8", "--format=%P", "--end-of-options")
            merges = git.run(self.root, *command, f"{self._start}..{self._end}", "--").decode()
            return tuple(parent for line in merges.splitlines() for parent in line.split()[1:])
        path = os.path.join(git.own_folder(self.root), "MERGE_HEAD")
        stopped = read_bytes(path).decode().split() if os.path.exists(path) else []
        running = [name[8:] for name in os.environ if re.fullmatch("GITHEAD_[0-9a-f]{40,64}", name)]
        return tuple(sorted({*stopped, *running}))

    def unlisted(self) -> list[str]:
        """The changed files that pre-commit does not pass, since they are not on the disk."""
        span = (self.base() or "", self._end) if self._end else ()
        which = ("--end-of-options", *span, "--") if span else ("--cached",)
        changed = self._paths("diff", "--name-only", "--no-renames", "-z", *which)
        return [path for path in changed if not os.path.lexists(path)]

    def tracked(self, *patterns: str) -> list[str]:
        return self._paths("ls-files", "-z", "--", *patterns)

    def file_names_in(self, starts: list[str], suffixes: list[str]) -> set[str]:
        """All that is quoted like a file's name, in the files with these suffixes there."""
        if self.root is None:
            return set()
        names = [relative(start, self.root) for start in starts if is_inside(start, self.root)]
        pathspecs = [
            f":(literal){name}" for name in names if name.lower().endswith(tuple(suffixes))
        ]
        for folder in ("" if name == "." else f"{name}/" for name in names):
            pathspecs += [f":(icase){folder}*{suffix}" for suffix in suffixes]
        if not pathspecs:
            return set()
        search = ("grep", "--no-color", "--no-line-number", "--no-column", "-ohaE", _QUOTED, "--")
        found = os.fsdecode(git.run(self.root, *search, *pathspecs, accept=(0, 1)))
        return {os.path.basename(line[1:-1].rstrip("\\")) for line in found.splitlines()}

    def require_on_disk(self, files: Iterable[str]) -> None:
        """The gate reads the working tree, which need not be at the end of the range."""
        if self.root and self._end:
            command = ("diff", "--name-only", "--no-renames", "-z", "--end-of-options", self._end)
            for path in sorted(set(self._paths(*command, "--")).intersection(files)):
                raise GateError(
                    f"`{relative(path, self.root)}` is not as `{self._end[:12]}` has it, so that "
                    "commit cannot be checked. Check it out, with no other changes, and try again."
                )

    def _paths(self, *command: str) -> list[str]:
        if self.root is None:
            return []
        index = os.environ.get("GIT_INDEX_FILE")  # `commit --all` stages into one of its own
        environment = {"GIT_INDEX_FILE": os.path.abspath(index)} if index else {}
        return git.paths(self.root, git.names(git.run(self.root, *command, env=environment)))
