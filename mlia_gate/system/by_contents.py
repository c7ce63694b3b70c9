"""Find files by their bytes, on the disk or in a commit, without fetching any."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Mapping

from mlia_gate.system.contents import File
from mlia_gate.system.files import digest_of

_Method = tuple[str, bytes]  # a hash's algorithm, and what it puts before the contents


class ByContents:
    """A file is hashed at most once, and only when bytes of its size are asked for."""

    def __init__(self, files: Mapping[str, File]) -> None:
        self._by_size: dict[int, dict[str, File]] = defaultdict(dict)
        for name, file in files.items():
            if not file.is_folder:
                self._by_size[file.size][name] = file
        self._by_digest: dict[int, dict[_Method, dict[str, list[str]]]] = {}  # by size first

    def has_size(self, size: int) -> bool:
        return size > 0 and size in self._by_size

    def holding(self, data: bytes) -> list[str]:
        """Return the names of the files that have just these bytes."""
        if not self.has_size(len(data)):
            return []
        if len(data) not in self._by_digest:
            self._by_digest[len(data)] = _hashed(self._by_size[len(data)])
        names: list[str] = []
        for (algorithm, header), by_digest in self._by_digest[len(data)].items():
            names += by_digest.get(hashlib.new(algorithm, header + data).hexdigest(), ())
        return sorted(names)


def _hashed(files: Mapping[str, File]) -> dict[_Method, dict[str, list[str]]]:
    """Index files by their digests. One in a commit has the digest that git keeps for it."""
    index: dict[_Method, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, file in files.items():
        with contextlib.suppress(OSError):
            if file.blobs:
                algorithm, header, digest = file.blobs[0].hashing(file.size)
            else:
                algorithm, header, digest = "sha256", b"", digest_of(file.path)
            index[algorithm, header][digest].append(name)
    return index
