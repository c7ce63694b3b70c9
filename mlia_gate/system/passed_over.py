"""Remember the files on the disk that were of no interest, so that they are not read again.

As in git's index, a file counts as the same while its size, its times and its inode are.
"""

import functools
import os
import stat
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import msgpack

from mlia_gate.system.cache import Cache
from mlia_gate.system.contents import File
from mlia_gate.system.files import confine

_Stamp = tuple[int, int, int, int]
_Stamps = dict[bytes, _Stamp]  # by path
# A file that is younger may change again within one tick of the disk's clock.
SETTLED_NS = 3 * 10**9
_Found = TypeVar("_Found")


class PassedOver(Generic[_Found]):
    """The cache has one entry for all such files of a repository."""

    def __init__(self, cache: Cache, find: Callable[[File], _Found | None]) -> None:
        """`find` reads a file, and returns None if it is of no interest."""
        self._cache, self._find = cache, find
        self._stamps = functools.cache(self._load)
        self._confine = functools.cache(confine)
        self._unsaved: set[str] = set()
        self._settled = time.time_ns() - SETTLED_NS

    def find_in(self, file: File) -> _Found | None:
        """Look into a file, unless it was passed over before. It raises what reading raises."""
        if file.blobs or not stat.S_ISREG((status := os.lstat(file.path)).st_mode):
            return self._find(file)
        folder = file.path.rpartition(os.sep)[0]
        top, name = file.root or folder, os.fsencode(file.path)
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino % 2**64
        if self._stamps(top).get(name) == stamp:
            return None
        self._confine(folder, file.root)  # which holds for each regular file in it
        found = self._find(File(file.path, root=None))
        if found is None and max(status.st_mtime_ns, status.st_ctime_ns) < self._settled:
            self._stamps(top)[name] = stamp
            self._unsaved.add(top)
        return found

    def save(self) -> None:
        while self._unsaved:
            top = self._unsaved.pop()
            self._cache.put(self._key(top), msgpack.encode(self._stamps(top)))

    def _load(self, top: str) -> _Stamps:
        entry = self._cache.get(self._key(top))
        return msgpack.decode(entry, type=_Stamps) if entry else {}

    def _key(self, top: str) -> str:
        return self._cache.key("passed-over", os.fsencode(top))
