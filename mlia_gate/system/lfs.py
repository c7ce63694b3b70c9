"""Git LFS, which leaves a small pointer in place of a file that it has not fetched."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Mapping
from threading import Thread

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.system import git
from mlia_gate.system.files import read_bytes, relative, sha256

POINTER_SIZE = 1024  # a pointer is shorter than this
_PROCESSES = 8  # each downloads one file at a time
_START = b"version https://git-lfs."
# They get a file whatever the clone is set to leave out.
_LFS = ("-c", "lfs.fetchinclude=", "-c", "lfs.fetchexclude=", "lfs")
_SMUDGE = {"GIT_LFS_SKIP_SMUDGE": "0"}


class Pointer(Struct, frozen=True):
    sha256: str
    size: int

    def text(self) -> bytes:
        """As Git LFS writes it, where no extension changes the file."""
        return _START + f"github.com/spec/v1\noid sha256:{self.sha256}\nsize {self.size}\n".encode()


def is_pointer(head: bytes) -> bool:
    return head.startswith(_START)


def parse(data: bytes) -> Pointer | None:
    found = is_pointer(data) and re.search(rb"oid sha256:(\w{64})\s+size (\d{1,18})", data)
    return Pointer(found[1].decode(), int(found[2])) if found else None


def refuse_pointer(head: bytes, name: str) -> None:
    if is_pointer(head):
        raise GateError(
            f"`{name}` is a Git LFS pointer, not the file. Run `git lfs pull`, "
            "or set `lfs: true` on actions/checkout."
        )


def fetch(root: str, path: str, pointer: bytes) -> bytes:
    """Return the file that a pointer stands for."""
    parsed, name = parse(pointer), os.path.relpath(path, root)
    if parsed and parsed.text() == pointer and (data := stored(root, parsed)):
        return data
    data = git.run(root, *_LFS, "smudge", "--", name, stdin=pointer, env=_SMUDGE)
    refuse_pointer(data, name)
    return data


def stored(root: str, pointer: Pointer) -> bytes | None:
    """The file, if the clone has it whole. This starts no process for each file."""
    with contextlib.suppress(GateError, OSError):
        data = read_bytes(_place(root, pointer))
        if sha256(data) == pointer.sha256:
            return data
    return None


def download(
    root: str, pointers: Mapping[str, Pointer], tick: Callable[[], None] = lambda: None
) -> None:
    """Bring these files into the clone, with a few processes. `fetch` reports what is left.

    `tick` is called a few times a second.
    """
    try:
        missing = [each for each in pointers.items() if not os.path.exists(_place(root, each[1]))]
    except GateError:
        return
    if not missing:
        return
    shares = filter(None, (missing[number::_PROCESSES] for number in range(_PROCESSES)))
    # They are daemons, so that an interruption does not wait for them.
    threads = [Thread(target=_smudge, args=(root, share), daemon=True) for share in shares]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():
            thread.join(0.2)
            tick()


def _smudge(root: str, files: list[tuple[str, Pointer]]) -> None:
    stdin = _packets(b"git-filter-client\n", b"version=2\n")
    stdin += _packets(b"capability=clean\n", b"capability=smudge\n")
    for path, pointer in files:
        stdin += _packets(b"command=smudge\n", b"pathname=%s\n" % os.fsencode(relative(path, root)))
        stdin += _packets(pointer.text())
    with contextlib.suppress(GateError):
        git.run(root, *_LFS, "filter-process", stdin=stdin, env=_SMUDGE, quiet=True)


def _packets(*lines: bytes) -> bytes:
    """One message of git's protocol for long-running filters."""
    return b"".join(b"%04x%s" % (len(line) + 4, line) for line in lines) + b"0000"


def _place(root: str, pointer: Pointer) -> str:
    return os.path.join(_store(root), pointer.sha256[:2], pointer.sha256[2:4], pointer.sha256)


@functools.cache
def _store(root: str) -> str:
    folder = git.run(root, "config", "--default=lfs", "--path", "lfs.storage")
    common = git.run(root, "rev-parse", "--git-common-dir")
    return os.path.join(root, *(os.fsdecode(each[:-1]) for each in (common, folder)), "objects")
