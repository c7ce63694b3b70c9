"""The files of one git commit, as git stores them."""

import io
import os
from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.system import git, lfs
from mlia_gate.system.files import digest_of, files_of, relative


class Node(Struct, frozen=True, gc=False):
    """One line of a commit's listing."""

    mode: str
    oid: str


class Blob(Struct, frozen=True):
    """A file as a commit has it."""

    root: str  # of its repository, which may be a submodule
    commit: str
    path: str  # absolute, as it would be in the working tree
    oid: str
    stored_size: int
    pointer: lfs.Pointer | None  # if git holds only this in its place

    @property
    def size(self) -> int:
        return self.pointer.size if self.pointer else self.stored_size

    def read(self) -> bytes:
        is_plain_pointer = self.pointer and len(self.pointer.text()) == self.stored_size
        if self.pointer and is_plain_pointer and (data := lfs.stored(self.root, self.pointer)):
            return data
        data = git.run(self.root, "cat-file", "blob", self.oid)
        try:
            return lfs.fetch(self.root, self.path, data) if self.pointer else data
        except GateError:
            raise GateError(
                "the file is in Git LFS and could not be fetched. "
                f"Install git-lfs and run `git lfs fetch origin {self.commit[:12]}`."
            ) from None

    def equals_file(self, path: str) -> bool:
        """Tell whether a file on the disk has its contents, without unpacking or fetching it."""
        if not os.path.isfile(path):
            return False
        algorithm, header, digest = self.hashing(os.path.getsize(path))
        return bool(digest) and digest_of(path, algorithm, header) == digest

    def hashing(self, size: int) -> tuple[str, bytes, str]:
        """Return how to hash contents of this size, and the digest that they must have, if any."""
        if self.pointer and size == self.pointer.size:
            return "sha256", b"", self.pointer.sha256
        algorithm = "sha1" if len(self.oid) == 40 else "sha256"
        return algorithm, b"blob %d\0" % size, self.oid if size == self.stored_size else ""


def equal_contents(blobs: Iterable[Blob], old_path: str, path: str) -> bool:
    """Tell whether a file or a folder on the disk holds just what a commit has at `old_path`."""
    old = {relative(blob.path, old_path): blob for blob in blobs}
    present = {relative(file, path): file for file in files_of(path)}
    return old.keys() == present.keys() and all(old[n].equals_file(present[n]) for n in old)


class Commit(Struct, frozen=True):
    root: str
    oid: str

    def nodes(self, names: Collection[str]) -> dict[str, Node]:
        """List each file, symlink and submodule in or under these names, by its absolute path."""
        command = ("--literal-pathspecs", "ls-tree", "-r", "-z", self.oid, "--", *names)
        start, nodes = os.path.join(self.root, ""), {}
        for line in git.names(git.run(self.root, *command)):
            details, _, name = line.partition("\t")
            mode, _, oid = details.split()
            if "/../" not in f"/{name}/":  # git itself never writes such a name
                nodes[start + name.replace("/", os.sep)] = Node(mode, oid)
        return nodes

    def unchanged(self, names: Collection[str]) -> set[str]:
        """Return the files under these names that git's index shows to be as in this commit."""
        listing = ("--literal-pathspecs", "ls-files", "-z", "-v", "--", *names)
        diff = ("--literal-pathspecs", "diff-index", "-z", "--name-only", "--ignore-submodules")
        try:
            tagged = git.names(git.run(self.root, *listing))
            differing = git.names(git.run(self.root, *diff, self.oid, "--", *names))
        except GateError:
            return set()
        # Git does not look at a file with another tag, such as one that is assumed unchanged.
        watched = {line[2:] for line in tagged if line.startswith("H")}
        return set(git.paths(self.root, watched.difference(differing)))

    def blobs(self, oids: Mapping[str, str]) -> dict[str, Blob]:
        """Describe the objects at these paths. It starts two processes for any number of them."""
        sizes = {}
        for line in self._batch(set(oids.values()), "--batch-check"):
            oid, *details = line.decode().split()
            if details == ["missing"]:
                raise GateError(f"this clone lacks some files of {self.oid[:12]}. Fetch it again.")
            sizes[oid] = int(details[1])
        small = self.contents([oid for oid in sizes if sizes[oid] < lfs.POINTER_SIZE])
        return {
            path: Blob(self.root, self.oid, path, oid, sizes[oid], lfs.parse(small.get(oid, b"")))
            for path, oid in oids.items()
        }

    def contents(self, oids: Collection[str]) -> dict[str, bytes]:
        """Read small objects, all in one process."""
        stream, found = self._batch(oids, "--batch"), {}
        for oid in oids:
            size = stream.readline().split()[-1]
            found[oid] = stream.read(int(size) + 1)[:-1] if size.isdigit() else b""
        return found

    def renames(self, paths: Collection[str]) -> list[tuple[str, str]]:
        """Return the old and the new path of each rename that git sees among these paths."""
        names = [relative(path, self.root) for path in paths]
        names = [name for name in names if not name.startswith("../")]
        options = ("-z", "--name-status", "--find-renames", "--diff-filter=R", self.oid, "--")
        command = ("--literal-pathspecs", "diff-index", *options, *git.within_reason(names))
        words = git.paths(self.root, git.names(git.run(self.root, *command)))
        return list(zip(words[1::3], words[2::3], strict=True))

    def _batch(self, oids: Collection[str], option: str) -> io.BytesIO:
        stdin = "".join(f"{oid}\n" for oid in oids).encode()
        return io.BytesIO(git.run(self.root, "cat-file", option, stdin=stdin) if oids else b"")
