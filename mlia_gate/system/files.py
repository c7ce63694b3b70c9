"""File handling that more than one part needs."""

import contextlib
import functools
import hashlib
import os
import shutil
from collections.abc import Iterator
from typing import Self

from mlia_gate.errors import GateError

NAMED_SIZE = 16 << 20  # the most that a text file may have


def read_bytes(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_of(path: str, algorithm: str = "sha256", header: bytes = b"") -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()


def files_of(path: str) -> Iterator[str]:
    """The file itself, or each file in a folder."""
    if not os.path.isdir(path):
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(set(folders) - {".git"})
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        yield from (os.path.join(folder, name) for name in sorted(names + links))


def links_on_the_way(path: str) -> Iterator[str]:
    """Yield each symlink that opening this path follows, by its real folder."""
    waiting, seen = [path], set()
    while waiting:
        path = waiting.pop()
        for step in filter(os.path.islink, (path, *ancestors(path))):
            folder = os.path.realpath(os.path.dirname(step))
            link = os.path.join(folder, os.path.basename(step))
            if link not in seen:
                seen.add(link)
                waiting.append(os.path.join(folder, os.readlink(link)))
                yield link


def text_of(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")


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
    """Tell whether a path is this folder, or lies in it."""
    return os.path.normcase(path + os.sep).startswith(os.path.normcase(os.path.join(folder, "")))


def ancestors(path: str) -> Iterator[str]:
    """Yield each folder above a path, the nearest first."""
    while path != (path := os.path.dirname(path)):
        yield path


def path_key(path: str) -> str:
    """Return what is equal for all the spellings that may open one file, on any system."""
    return os.path.normcase(path).casefold()


def working_folder() -> str:
    """Return the working directory as the disk spells it. Windows gives it as it was typed."""
    return os.path.realpath(os.getcwd())


def anchored(path: str, root: str) -> str:
    """Make a path absolute. If it only reaches `root` through a symlink, resolve that part."""
    path = os.path.abspath(path)
    if is_inside(path, root):
        return root + path[len(root) :]  # on Windows, the two may spell the root in another case
    for folder in reversed(list(ancestors(path))):
        if is_inside(real := os.path.realpath(folder), root):
            return os.path.join(real, os.path.relpath(path, folder))
    return path


_real_root = functools.cache(os.path.realpath)


def confine(path: str, root: str | None) -> str:
    """Refuse a path that leads out of the repository, or into `.git`, where credentials lie.

    A pull request chooses the policy's paths and the symlinks, and reports are public.
    """
    if root is not None:
        real, root = os.path.realpath(path), _real_root(root)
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
        if os.path.getsize(path) > NAMED_SIZE:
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
    """A temporary folder that is made on first use."""

    def __init__(self, parent: str | None = None) -> None:
        self._parent, self._folder = parent, ""
        self._count = 0

    def path(self, suffix: str = "") -> str:
        if not self._folder:
            import tempfile  # noqa: PLC0415 - a cached run needs none

            self._folder = tempfile.mkdtemp(prefix="mlia-gate-", dir=self._parent)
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
            shutil.rmtree(self._folder, ignore_errors=True)
