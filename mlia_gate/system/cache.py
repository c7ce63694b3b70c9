"""Facts on disk, found by what they were measured from. A damaged cache costs only time."""

import contextlib
import hashlib
import os

import msgspec

from mlia_gate.system.files import files_of, read_bytes, write_atomically

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def _code_digest() -> str:
    """Stand in for the gate's version, which does not change with each commit."""
    digest = hashlib.sha256()
    for part in ("data", "formats", "engines"):
        for path in files_of(os.path.join(_PACKAGE, part)):
            if path.endswith(".py"):
                digest.update(read_bytes(path))
    return digest.hexdigest()


def folder() -> str:
    if given := os.environ.get("MLIA_GATE_CACHE_DIR"):
        return given
    import platformdirs

    return platformdirs.user_cache_dir("mlia-gate", appauthor=False)


class Cache:
    def __init__(self, enabled: bool = True) -> None:
        self._folder = folder() if enabled else ""
        self._code = _code_digest() if enabled else ""

    def key(self, *parts: object) -> str:
        """A Snapshot among the parts counts by its digest."""
        packed = msgspec.msgpack.encode((self._code, parts), enc_hook=lambda file: file.digest)
        return hashlib.sha256(packed).hexdigest()

    def has(self, key: str) -> bool:
        return bool(self._folder) and os.path.exists(os.path.join(self._folder, key))

    def get(self, key: str) -> bytes | None:
        if not self._folder:
            return None
        try:
            entry = read_bytes(os.path.join(self._folder, key))
        except OSError:
            return None
        return entry[32:] if entry[:32] == _seal(key, entry[32:]) else None

    def put(self, key: str, value: bytes) -> None:
        if self._folder:
            with contextlib.suppress(OSError):
                write_atomically(os.path.join(self._folder, key), _seal(key, value) + value)


def _seal(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).digest()
