"""Get at a file's bytes, whether it lies on the disk or in a commit."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.system import lfs
from mlia_gate.system.files import (
    Scratch,
    confine,
    digest_of,
    files_of,
    read_bytes,
    relative,
    sha256,
)

if TYPE_CHECKING:
    from mlia_gate.system.tree import Entry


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
        with open(path, "rb") as file:  # which also shows that it can be read
            if size < lfs.POINTER_SIZE:
                lfs.refuse_pointer(file.read(), os.path.basename(path))
        return path


def download(files: Iterable[File], most: int, tick: Callable[[], None] = lambda: None) -> None:
    """Have Git LFS bring the old versions among these together, ahead of their reading."""
    by_root: dict[str, dict[str, lfs.Pointer]] = {}
    for old in (file.old for file in files if file.old):
        if old.pointer and old.size <= most:
            by_root.setdefault(old.root, {})[old.path] = old.pointer
    for root, pointers in by_root.items():
        lfs.download(root, pointers, tick)


def _limit(size: int, most: int) -> None:
    if size > most:
        raise GateError(
            f"the file has {size:,} bytes, over the limit of {most:,}. "
            "Raise `model-size` under [limits] in the policy."
        )
