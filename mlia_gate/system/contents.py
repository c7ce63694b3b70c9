"""Get at a file's bytes, whether it lies on the disk or in a commit."""

import functools
import os
import stat
from collections.abc import Callable, Iterable

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.system import lfs
from mlia_gate.system.commit import Blob, equal_contents
from mlia_gate.system.files import (
    NAMED_SIZE,
    Scratch,
    confine,
    digest_of,
    files_of,
    read_bytes,
    read_named,
    relative,
    sha256,
)


class Snapshot:
    """A file or a folder, which may not change from now on. Equal contents make equal snapshots."""

    def __init__(self, path: str) -> None:
        self.path, self._stamp = path, _stamp(path)
        self._parts = list(map(Snapshot, files_of(path))) if os.path.isdir(path) else None
        self.size: int = self._stamp[0] if self._parts is None else sum(p.size for p in self._parts)

    @functools.cached_property
    def digest(self) -> str:
        if self._parts is None:
            digest = digest_of(self.path)
        else:
            listing = [(relative(part.path, self.path), part.digest) for part in self._parts]
            digest = sha256(ascii(listing).encode())
        self._verify()
        return digest

    def read(self) -> bytes:
        data = read_bytes(self.path)
        self._verify()
        return data

    def _verify(self) -> None:
        if _stamp(self.path) != self._stamp:
            raise GateError("the file changed while it was being checked. Run the check again.")

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Snapshot) or other.size != self.size:
            return False
        return other is self or other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def _stamp(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ino


class File(Struct, frozen=True):
    """A file or a folder. Reading refuses one that is over `most` bytes before it is fetched."""

    path: str
    root: str | None  # it may not lead out of this folder
    blobs: tuple[Blob, ...] = ()  # if it lies in a commit, and not on the disk: its file or files

    @property
    def is_folder(self) -> bool:
        return self.blobs[0].path != self.path if self.blobs else os.path.isdir(self.path)

    @property
    def size(self) -> int:
        """Its bytes, or 0 if it cannot be read."""
        if self.blobs:
            return sum(blob.size for blob in self.blobs)
        return sum(map(os.path.getsize, filter(os.path.isfile, files_of(self.path))))

    def equals(self, other: "File") -> bool:
        """Tell whether a file or a folder on the disk has the same contents. It fetches nothing."""
        if self == other:
            return True
        try:
            if self.blobs:
                return equal_contents(self.blobs, self.path, other.path)
            return 0 < self.size == other.size and Snapshot(self.path) == Snapshot(other.path)
        except (GateError, OSError):
            return False

    def read(self, most: int) -> bytes:
        if not self.blobs:
            self._check(self.path, most)
            return _unless_pointer(read_bytes(self.path), self.path)
        if self.is_folder:
            raise GateError("this is not a regular file.")
        _limit(self.size, most)
        return self.blobs[0].read()

    def read_named(self) -> bytes:
        """Read a text file that a policy names."""
        return self.read(NAMED_SIZE) if self.blobs else read_named(self.path, self.root)

    def snapshot(self, most: int, scratch: Scratch) -> Snapshot:
        if not self.blobs:
            for path in files_of(self.path):
                self._check(path, most)
                with open(path, "rb") as file:  # which also shows that it can be read
                    _unless_pointer(file.read(lfs.POINTER_SIZE), path)
            return Snapshot(self.path)
        copy = scratch.path(os.path.splitext(self.path)[1])
        for blob in self.blobs:
            _limit(blob.size, most)
            path = os.path.normpath(os.path.join(copy, relative(blob.path, self.path)))
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.write(blob.read())
        return Snapshot(copy)

    def _check(self, path: str, most: int) -> None:
        """Raise unless this is a regular file within the root, and within the limit."""
        status = os.stat(confine(path, self.root))
        if not stat.S_ISREG(status.st_mode):
            raise GateError("this is not a regular file.")
        _limit(status.st_size, most)


def _unless_pointer(data: bytes, path: str) -> bytes:
    """Return a file's bytes, or raise if Git LFS has left only its pointer there."""
    if len(data) < lfs.POINTER_SIZE:
        lfs.refuse_pointer(data, os.path.basename(path))
    return data


def download(files: Iterable[File], most: int, tick: Callable[[], None] = lambda: None) -> None:
    """Have Git LFS bring the old versions among these together, ahead of their reading."""
    by_root: dict[str, dict[str, lfs.Pointer]] = {}
    for file in files:
        for blob in file.blobs:
            if blob.pointer and blob.size <= most:
                by_root.setdefault(blob.root, {})[blob.path] = blob.pointer
    for root, pointers in by_root.items():
        lfs.download(root, pointers, tick)


def _limit(size: int, most: int) -> None:
    if size > most:
        raise GateError(
            f"the file has {size:,} bytes, over the limit of {most:,}. "
            "Raise `model-size` under [limits] in the policy."
        )
