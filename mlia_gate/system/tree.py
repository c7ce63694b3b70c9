"""The files of one git commit."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from mlia_gate.errors import GateError
from mlia_gate.system import git
from mlia_gate.system.files import LFS_POINTER_SIZE, digest_of, is_inside, relative

_POINTER = re.compile(rb"version https://git-lfs\.\S+\s+oid sha256:(\w{64})\s+size (\d+)")


class Entry(NamedTuple):
    path: str  # absolute, as it would be in the working tree
    oid: str
    is_folder: bool
    size: int


class Tree:
    def __init__(self, root: str, commit: str) -> None:
        self.root, self.commit = root, commit

    def entries(self, paths: Sequence[str]) -> dict[str, Entry]:
        """Look paths up, through symlinks. Those that the commit lacks are left out."""
        inside = (path for path in paths if is_inside(path, self.root) and "\n" not in path)
        asked = {path: relative(path, self.root) for path in inside}
        if not asked:
            return {}
        stdin = os.fsencode("".join(f"{self.commit}:{name}\n" for name in asked.values()))
        output = git.run(self.root, "cat-file", "--batch-check", "--follow-symlinks", stdin=stdin)
        lines, found = iter(output.splitlines()), {}
        for path in asked:
            line = next(lines).decode(errors="replace")
            if match := re.fullmatch(r"(\w{40,64}) (blob|tree) (\d+)", line):
                found[path] = Entry(path, match[1], match[2] == "tree", int(match[3]))
            elif re.fullmatch(r"(symlink|dangling|loop|notdir) \d+", line):
                next(lines)
        return found

    def names(self, folders: Sequence[str]) -> list[str]:
        """The absolute path of each file in or under these paths."""
        specs = [relative(each, self.root) for each in folders if is_inside(each, self.root)]
        if not specs:
            return []
        command = ("--literal-pathspecs", "ls-tree", "-r", "-z", "--name-only", self.commit, "--")
        output = git.run(self.root, *command, *(specs if len(specs) < 200 else ["."]))
        start = os.path.join(self.root, "")
        return [start + name.replace("/", os.sep) for name in git.names(output)]

    def stored(self, entry: Entry) -> bytes:
        """A file as git holds it, which may be an LFS pointer."""
        return git.run(self.root, "cat-file", "blob", entry.oid)

    def read(self, path: str) -> bytes | None:
        entry = self.entries([path]).get(path)
        return self.stored(entry) if entry and not entry.is_folder else None

    def contents(self, entry: Entry) -> bytes:
        data = self.stored(entry)
        if not _POINTER.match(data):
            return data
        name = relative(entry.path, self.root)
        try:
            environment = {"GIT_LFS_SKIP_SMUDGE": "0"}
            data = git.run(self.root, "lfs", "smudge", "--", name, stdin=data, env=environment)
        except GateError:
            pass
        if _POINTER.match(data):
            raise GateError(
                "the base's version is in Git LFS and could not be fetched. "
                f"Install git-lfs and run `git lfs fetch origin {self.commit[:12]}`."
            )
        return data

    def same(self, entry: Entry, path: str) -> bool:
        """Whether a file on the disk has an entry's contents, without unpacking or fetching it."""
        if entry.is_folder or not os.path.isfile(path):
            return False
        size = os.path.getsize(path)
        if size == entry.size:
            algorithm = "sha1" if len(entry.oid) == 40 else "sha256"
            return digest_of(path, algorithm, b"blob %d\0" % size) == entry.oid
        pointer = _POINTER.match(self.stored(entry)) if entry.size < LFS_POINTER_SIZE else None
        return bool(pointer and int(pointer[2]) == size and digest_of(path) == pointer[1].decode())
