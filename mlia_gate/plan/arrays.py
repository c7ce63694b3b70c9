"""Find the file that has the bytes of a C file's model: the file itself, or one that it names."""

import os
import re
from collections.abc import Callable, Iterator

from msgspec import msgpack

from mlia_gate.data.units import some
from mlia_gate.errors import READ_ERRORS, GateError, ModelError
from mlia_gate.formats import table
from mlia_gate.formats.c import array, taken
from mlia_gate.system import git
from mlia_gate.system.cache import Cache
from mlia_gate.system.contents import File
from mlia_gate.system.files import is_inside, relative, repository_root, sha256

_SNIFFED = 64 << 20  # a larger file is taken to hold a model
Lookup = Callable[[str], File | None]  # by its path, on the disk or in the base


def carriers(file: File, lookup: Lookup, top: str, cache: Cache) -> list[File] | None:
    """One for each model. A file that cannot be read counts, so that it is reported.

    None is for plain code, which takes in no other file that could become a model.
    """
    try:
        holds_model, names = _contents(file.read(_SNIFFED), cache)
    except READ_ERRORS:
        return [file]
    if not (holds_model or names):
        return None
    found = [file] if holds_model else []
    for name in names:
        named = list(filter(None, map(lookup, _places(name, file.path, top))))[:1]
        if not named and repository_root(top) == top:  # the build may have an include folder for it
            named = list(filter(None, map(lookup, git.ending_in(top, [name]))))
        if not named and re.search(r"(?i)\.(tflite|b?pte)", name):
            raise ModelError(f"it takes in `{name}`, which was not found.")
        found += [each for each in named if each not in found and _is_model(each)]
    return found


def only(found: list[File] | None, folder: str) -> File | None:
    if found and len(found) > 1:
        names = some([relative(file.path, folder) for file in found])
        raise GateError(f"it takes in {len(found)} models: {names}.")
    return found[0] if found else None


def _contents(source: bytes, cache: Cache) -> tuple[bool, list[str]]:
    """Whether it holds a model, and what it takes in. A wildcard may reach a whole SDK."""
    key = cache.key("c-contents", sha256(source))
    if (entry := cache.get(key)) is None:
        cache.put(key, entry := msgpack.encode((array.holds_model(source), taken.names(source))))
    return msgpack.decode(entry, type=tuple[bool, list[str]])


def _places(name: str, path: str, top: str) -> Iterator[str]:
    """A compiler looks beside the file, and an assembler in the folder where the build runs."""
    while path != top and is_inside(path, top):
        path = os.path.dirname(path)
        if is_inside(place := os.path.normpath(os.path.join(path, name)), top):
            yield place


def _is_model(file: File) -> bool:
    try:
        return table.by_name(file.path) in table.BINARIES or array.is_bare_model(
            file.read(_SNIFFED)
        )
    except READ_ERRORS:
        return True
