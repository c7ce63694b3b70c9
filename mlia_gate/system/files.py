"""File handling that more than one part needs."""

import contextlib
import os
from typing import NamedTuple, Self

from mlia_gate.errors import GateError

LFS_POINTER = b"version https://git-lfs."  # how one starts
LFS_POINTER_SIZE = 1024  # one is shorter than this


def read_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def digest_of(path: str, algorithm: str = "sha256", header: bytes = b"") -> str:
    import hashlib

    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()


class Snapshot(NamedTuple):
    """A file as it was when it was hashed, so that a worker measures the same bytes."""

    path: str
    size: int
    stamp: tuple[int, int]

    @classmethod
    def of(cls, path: str) -> Self:
        status = os.stat(path)
        return cls(path, status.st_size, (status.st_mtime_ns, status.st_ino))

    def verify(self) -> None:
        if self != self.of(self.path):
            raise GateError("the file changed while it was being checked. Run the check again.")

    def read(self) -> bytes:
        data = read_bytes(self.path)
        self.verify()
        return data


def text_of(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def encodable(text: str) -> str:
    """A file name that is not UTF-8 leaves lone surrogates, which no format can hold."""
    return text.encode(errors="replace").decode()


def write_atomically(path: str, data: bytes) -> None:
    """Leave the whole file or none of it."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    temporary = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(temporary)
        raise


def repository_root(folder: str) -> str | None:
    folder = os.path.abspath(folder)
    while not os.path.exists(os.path.join(folder, ".git")):
        folder, last = os.path.split(folder)
        if not last:
            return None
    return folder


def is_inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(os.path.join(folder, ""))


def anchored(path: str, root: str) -> str:
    """Make a path absolute. If it only reaches `root` through a symlink, resolve that part."""
    path = folder = os.path.abspath(path)
    found = path
    while not is_inside(path, root) and folder != (folder := os.path.dirname(folder)):
        if is_inside(real := os.path.realpath(folder), root):
            found = os.path.join(real, os.path.relpath(path, folder))
    return found


def confine(path: str, root: str | None) -> str:
    """Refuse a path that leads out of the repository, or into `.git`, where credentials lie.

    A pull request chooses the policy's paths and the symlinks, and reports are public.
    """
    if root is not None:
        real, root = os.path.realpath(path), os.path.realpath(root)
        if not is_inside(real, root) or ".git" in real[len(root) :].lower().split(os.sep):
            raise GateError(
                "it leads outside the repository's files, which the gate does not read. "
                "Copy the file into the repository."
            )
    return path


def read_named(path: str, root: str | None) -> bytes:
    """Read a text file that a policy or an option names."""
    confine(path, root)
    name = os.path.basename(path)
    if not os.path.isfile(path):
        raise GateError(
            f"`{name}` {'is not a file' if os.path.exists(path) else 'does not exist'}."
        )
    try:
        if os.path.getsize(path) > 16 << 20:
            raise GateError(f"`{name}` is over the limit of 16 MiB for such a file.")
        return read_bytes(path)
    except OSError as error:
        raise GateError(f"`{name}` cannot be read: {error.strerror}.") from None


def relative(path: str, folder: str) -> str:
    """A path as reports give it: relative, with `/`."""
    with contextlib.suppress(ValueError):  # on another Windows drive
        path = os.path.relpath(path, folder)
    return path.replace(os.sep, "/")


class Scratch:
    """A temporary folder that is made on first use, which a cached run never comes to."""

    def __init__(self) -> None:
        self._folder = ""
        self._count = 0

    def path(self, suffix: str = "") -> str:
        if not self._folder:
            import tempfile

            self._folder = tempfile.mkdtemp(prefix="mlia-gate-")
        self._count += 1
        return os.path.join(self._folder, f"{self._count}{suffix}")

    def write(self, data: bytes, suffix: str = "") -> str:
        path = self.path(suffix)
        with open(path, "wb") as file:
            file.write(data)
        return path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder:
            import shutil

            shutil.rmtree(self._folder, ignore_errors=True)
