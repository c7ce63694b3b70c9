"""The files of one git commit."""

import hashlib
import io
import os
import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.errors import GateError
from mlia_gate.system import git, lfs
from mlia_gate.system.files import digest_of, files_of, is_inside, relative


class Entry(Struct, frozen=True):
    """A file or a folder as a commit has it."""

    root: str  # of its repository, which may be a submodule
    commit: str
    path: str  # absolute, as it would be in the working tree
    oid: str
    is_folder: bool
    stored_size: int
    pointer: lfs.Pointer | None  # where git holds only this

    @property
    def size(self) -> int:
        return self.pointer.size if self.pointer else self.stored_size

    def read(self) -> bytes:
        plain = self.pointer and len(self.pointer.text()) == self.stored_size
        if self.pointer and plain and (data := lfs.stored(self.root, self.pointer)):
            return data
        data = git.run(self.root, "cat-file", "blob", self.oid)
        try:
            return lfs.fetch(self.root, self.path, data) if self.pointer else data
        except GateError:
            raise GateError(
                "the file is in Git LFS and could not be fetched. "
                f"Install git-lfs and run `git lfs fetch origin {self.commit[:12]}`."
            ) from None

    def parts(self) -> dict[str, "Entry"]:
        """A folder's files, by their names in it."""
        inner = Tree(self.root, self.oid)  # whose files seem to lie at the root
        found = inner.entries(inner.names([self.root])).values()
        return {
            name: replace(entry, commit=self.commit)
            for entry in found
            if not entry.is_folder
            and ".." not in (name := relative(entry.path, self.root)).split("/")
        }

    def holds(self, data: bytes) -> bool:
        """Whether it has these contents. Neither this nor `same` unpacks or fetches it."""
        algorithm, header, digest = self._hashing(len(data))
        return bool(digest) and hashlib.new(algorithm, header + data).hexdigest() == digest

    def same(self, path: str) -> bool:
        """Whether a file or a folder on the disk has its contents."""
        if self.is_folder:
            parts, present = self.parts(), {relative(file, path): file for file in files_of(path)}
            return parts.keys() == present.keys() and all(parts[n].same(present[n]) for n in parts)
        if not os.path.isfile(path):
            return False
        algorithm, header, digest = self._hashing(os.path.getsize(path))
        return bool(digest) and digest_of(path, algorithm, header) == digest

    def _hashing(self, size: int) -> tuple[str, bytes, str]:
        """How to hash contents of this size, and the digest that they must have, if any fits."""
        if self.pointer and size == self.pointer.size:
            return "sha256", b"", self.pointer.sha256
        algorithm = "sha1" if len(self.oid) == 40 else "sha256"
        return algorithm, b"blob %d\0" % size, self.oid if size == self.stored_size else ""


class Tree:
    def __init__(self, root: str, commit: str) -> None:
        self.root, self.commit = root, commit

    def entries(self, paths: Iterable[str]) -> dict[str, Entry]:
        """Look paths up, through symlinks. Those that the commit lacks are left out."""
        asked = [path for path in paths if is_inside(path, self.root) and "\n" not in path]
        names = [f"{self.commit}:{relative(path, self.root)}" for path in asked]
        lines = self._batch(names, "--batch-check", "--follow-symlinks")
        found = {}
        for path in asked:
            line = next(lines).decode(errors="replace")
            if match := re.fullmatch(r"(\w{40,64}) (blob|tree) (\d+)\n", line):
                found[path] = match[1], match[2] == "tree", int(match[3])
            elif re.fullmatch(r"(symlink|dangling|loop|notdir) \d+\n", line):
                next(lines)
        small = {oid: size for oid, _, size in found.values() if size < lfs.POINTER_SIZE}
        blobs, pointers = self._batch(list(small), "--batch"), {}
        for oid, size in small.items():
            blobs.readline()
            pointers[oid] = lfs.parse(blobs.read(size + 1))
        return {
            path: Entry(self.root, self.commit, path, oid, is_folder, size, pointers.get(oid))
            for path, (oid, is_folder, size) in found.items()
        }

    def _batch(self, names: list[str], *options: str) -> io.BytesIO:
        stdin = os.fsencode("".join(f"{name}\n" for name in names))
        return io.BytesIO(git.run(self.root, "cat-file", *options, stdin=stdin) if names else b"")

    def names(self, folders: Iterable[str]) -> list[str]:
        """The absolute path of each file in or under these paths."""
        specs = [relative(each, self.root) for each in folders if is_inside(each, self.root)]
        if not specs:
            return []
        command = ("--literal-pathspecs", "ls-tree", "-r", "-z", "--name-only", self.commit, "--")
        output = git.run(self.root, *command, *(specs if len(specs) < 200 else ["."]))
        return git.paths(self.root, git.names(output))

    def unchanged(self, paths: set[str]) -> set[str]:
        """Those that git's index shows to be as this commit has them, which spares reading them."""
        if not paths:
            return set()
        compare = ("diff-index", "-z", "--name-only", "--ignore-submodules", self.commit, "--")
        try:
            tagged = git.names(git.run(self.root, "ls-files", "-z", "-v"))
            differing = git.paths(self.root, git.names(git.run(self.root, *compare)))
        except GateError:
            return set()
        # Git does not look at a file with another tag, such as one that is assumed unchanged.
        watched = git.paths(self.root, (line[2:] for line in tagged if line.startswith("H")))
        same = paths.intersection(watched).difference(differing)
        return {path for path in same if not os.path.islink(path)}

    def submodule(self, folder: str) -> "Tree":
        """The commit that this one has for a submodule. If it has none there, this tree itself."""
        name = relative(folder, self.root)
        listed = git.run(self.root, "--literal-pathspecs", "ls-tree", self.commit, "--", name)
        link = re.match(rb"160000 commit (\w+)", listed)
        return Tree(folder, link[1].decode()) if link else self
