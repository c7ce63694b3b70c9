"""Facts on disk, found by what they were measured from. A damaged cache costs only time."""

import contextlib
import functools
import os
import re
import time

import msgspec

from mlia_gate.errors import Unknown
from mlia_gate.system.files import encodable, read_bytes, sha256, write_atomically

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_MOST_BYTES = 1 << 30
_SWEPT = "swept"  # an empty file, whose time is that of the last sweep


@functools.cache
def _code_digest() -> str:
    """Stand in for the gate's version, which does not change with each commit."""
    sources = []
    for part in ("data", "formats", "engines"):
        for place, folders, names in os.walk(os.path.join(_PACKAGE, part)):
            folders[:] = sorted(set(folders) - {"__pycache__"})
            sources += [f"{place}/{name}" for name in sorted(names) if name.endswith(".py")]
    return sha256(b"".join(map(read_bytes, sources)))


def folder() -> str:
    """Return the cache's folder, which is at the same place on every system."""
    top = os.environ.get("XDG_CACHE_HOME", "")
    top = top if os.path.isabs(top) else os.path.expanduser("~/.cache")  # as its standard says
    return os.environ.get("MLIA_GATE_CACHE_DIR") or os.path.join(top, "mlia-gate")


class Cache:
    def __init__(self, enabled: bool = True) -> None:
        self._folder = folder() if enabled else ""
        self._written = 0

    def key(self, *parts: object) -> str:
        """A Snapshot among the parts counts by its digest."""
        code = _code_digest() if self._folder else ""
        return sha256(msgspec.msgpack.encode((code, parts), enc_hook=lambda file: file.digest))

    def has(self, key: str) -> bool:
        return bool(self._folder) and os.path.exists(os.path.join(self._folder, key))

    def get(self, key: str) -> bytes | None:
        if not self._folder:
            return None
        try:
            entry = read_bytes(path := os.path.join(self._folder, key))
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # its time is that of its last use
        return entry[32:] if entry[:32] == _seal(key, entry[32:]) else None

    def put(self, key: str, value: bytes) -> None:
        if self._folder:
            with contextlib.suppress(OSError):
                write_atomically(os.path.join(self._folder, key), _seal(key, value) + value)
                self._written += len(value)

    def tidy(self, most: int = _MOST_BYTES) -> None:
        """Keep to a size. Only a run that wrote looks, once an hour or after writing much."""
        stamp = os.path.join(self._folder, _SWEPT)
        with contextlib.suppress(OSError):
            if self._written and (self._written > most // 20 or not _is_recent(stamp)):
                write_atomically(stamp, b"")
                trim(self._folder, most)


def packed(answer: bytes | Unknown) -> bytes:
    """Either kind of answer as bytes, for another process or the cache."""
    if isinstance(answer, Unknown):
        return b"!" + msgspec.msgpack.encode((answer.cause, encodable(answer.reason)))
    return b"=" + answer


def unpacked(data: bytes) -> bytes | Unknown:
    return Unknown(*msgspec.msgpack.decode(data[1:])) if data.startswith(b"!") else data[1:]


def _is_recent(path: str) -> bool:
    return os.path.exists(path) and abs(time.time() - os.path.getmtime(path)) < 3600


def trim(place: str, most: int) -> list[str]:
    """Drop the facts that were used longest ago, and nothing else. Return the keys of the rest."""
    facts, kept = [], []
    for entry in os.scandir(place):
        if re.fullmatch("[0-9a-f]{64}", entry.name):
            with contextlib.suppress(OSError):  # another run may be doing the same
                facts.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.name))
    for _, size, key in sorted(facts, reverse=True):
        most -= size
        if most >= 0:
            kept.append(key)
        else:
            with contextlib.suppress(OSError):
                os.remove(os.path.join(place, key))
    return kept


def _seal(key: str, value: bytes) -> bytes:
    return bytes.fromhex(sha256(key.encode() + value))
