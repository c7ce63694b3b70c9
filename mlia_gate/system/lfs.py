"""Git LFS, which leaves a small pointer in place of a file that it has not fetched."""

import os
import re
from typing import NamedTuple

from mlia_gate.errors import GateError
from mlia_gate.system import git

POINTER_SIZE = 1024  # a pointer is shorter than this
_START = b"version https://git-lfs."


class Pointer(NamedTuple):
    sha256: str
    size: int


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
    """Return the file that a pointer stands for, whatever the clone is set to leave out."""
    command = ("-c", "lfs.fetchinclude=", "-c", "lfs.fetchexclude=", "lfs", "smudge", "--")
    name = os.path.relpath(path, root)
    data = git.run(root, *command, name, stdin=pointer, env={"GIT_LFS_SKIP_SMUDGE": "0"})
    refuse_pointer(data, name)
    return data
