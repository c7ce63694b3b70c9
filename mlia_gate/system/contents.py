"""Get at a file's bytes, whether it lies on the disk or in a commit."""

import hashlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.system import lfs
from mlia_gate.system.files import Scratch, confine, digest_of, files_of, read_bytes, relative

if TYPE_CHECKING:
    from mlia_gate.system.tree import Entry


class Snapshot:
    """A file or a folder as it was when it was hashed. Equal contents make equal snapshots."""

    def __init__(self, path: str) -> None:
        self.path, self._stamp = path, _stamp(path)
        if os.path.isdir(path):
            parts = {relative(file, path): Snapshot(file) for file in files_of(path)}
            listing = ascii([(name, part.digest) for name, part in parts.items()])
            self.size: int = sum(part.size for part in parts.values())
            self.digest: str = hashlib.sha256(listing.encode()).hexdigest()
        else:
            self.size, self.digest = self._stamp[0], digest_of(path)
        self._verify()

    def read(self) -> bytes:
        data = read_bytes(self.path)
        self._verify()
        return data

    def _verify(self) -> None:
        if _stamp(self.path) != self._stamp:
            raise GateError("the file changed while it was being checked. Run the check again.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def _stamp(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ino


class File(Struct, frozen=True):
    """A file or a folder. Reading refuses one that is over `most` bytes before it is fetched."""

    path: str
    root: str | None  # it may not lead out of this folder
    old: "Entry | None" = None  # this version is meant, and not the one at `path`

    def read(self, most: int) -> bytes:
        if self.old:
            _limit(self.old.size, most)
            return self.old.read()
        return read_bytes(self._checked(self.path, most))

    def snapshot(self, most: int, scratch: Scratch) -> Snapshot:
        old = self.old
        if old is None:
            for path in files_of(self.path):
                self._checked(path, most)
            return Snapshot(self.path)
        copy = scratch.path(os.path.splitext(old.path)[1])
        for name, part in old.parts().items() if old.is_folder else [("", old)]:
            _limit(part.size, most)
            path = os.path.normpath(os.path.join(copy, name))
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.write(part.read())
        return Snapshot(copy)

    def _checked(self, path: str, most: int) -> str:
        size = os.path.getsize(confine(path, self.root))
        if not os.path.isfile(path):
            raise GateError("this is not a regular file.")
        _limit(size, most)
        if size < lfs.POINTER_SIZE:
            lfs.refuse_pointer(read_bytes(path), os.path.basename(path))
        return path


def download(files: Iterable[File], most: int) -> None:
    """Have Git LFS bring the old versions among these together, ahead of their reading."""
    by_root: dict[str, dict[str, lfs.Pointer]] = {}
    for old in (file.old for file in files if file.old):
        if old.pointer and old.size <= most:
            by_root.setdefault(old.root, {})[old.path] = old.pointer
    for root, pointers in by_root.items():
        lfs.download(root, pointers)


def _limit(size: int, most: int) -> None:
    if size > most:
        raise GateError(
            f"the file has {size:,} bytes, over the limit of {most:,}. "
            "Raise `model-size` under [limits] in the policy."
        )
