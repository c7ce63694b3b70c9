"""Preprocess a file, unless the cache has the answers for it and for these very headers."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from msgspec import Struct, msgpack

from mlia_gate.formats.c import cpp
from mlia_gate.formats.c.constants import Constants
from mlia_gate.system.cache import Cache
from mlia_gate.system.files import sha256

_Answer = TypeVar("_Answer")


class Outline(Struct, frozen=True):
    """What preprocessing asked for, and what it did not find."""

    includes: list[tuple[str, str, str]]  # each name, the file that has it, and what that gave
    assumed: list[str]  # the macros that were taken as undefined
    passed_over: list[str]


class Preprocessed:
    def __init__(
        self,
        text: str,
        path: str,
        defines: Sequence[str] | None,
        unknown: Collection[str],
        include: cpp.Include,
        cache: Cache,
    ) -> None:
        self._cache, self._include, self._asked = cache, include, dict[tuple[str, str], None]()
        self._run = functools.partial(cpp.preprocess, text, path, defines, self._noting, {*unknown})
        self._key = cache.key(
            "c-outline", _digest((path, text)), _encoded((defines, sorted(unknown)))
        )
        self.outline = self._cached_outline() or self._fresh_outline()

    @functools.cached_property
    def unit(self) -> cpp.Unit:
        return self._run()

    @functools.cached_property
    def constants(self) -> Constants:
        return Constants(self.unit)

    def answer(self, question: object, type: type[_Answer], work: Callable[[], _Answer]) -> _Answer:
        """Return what `work` makes of this code, which may depend on nothing else."""
        key = self._cache.key(self._key, _encoded((self.outline.includes, question)))
        if (entry := self._cache.get(key)) is None:
            self._cache.put(key, entry := _encoded(work()))
        return msgpack.decode(entry, type=type)

    def _cached_outline(self) -> Outline | None:
        """Look for each header again, in the same order, and stop at the first that differs."""
        if (entry := self._cache.get(self._key)) is None:
            return None
        outline = msgpack.decode(entry, type=Outline)
        same = (_digest(self._include(name, at)) == was for name, at, was in outline.includes)
        return outline if all(same) else None

    def _fresh_outline(self) -> Outline:
        assumed, passed_over = sorted(self.unit.macros.assumed), self.unit.passed_over
        includes = [(name, at, _digest(self._include(name, at))) for name, at in self._asked]
        outline = Outline(includes, assumed, passed_over)
        self._cache.put(self._key, _encoded(outline))
        return outline

    def _noting(self, name: str, including: str) -> tuple[str, str] | None:
        self._asked[name, including] = None
        return self._include(name, including)


@functools.lru_cache(256)
def _digest(path_and_text: tuple[str, str] | None) -> str:
    return sha256("\0".join(path_and_text).encode(errors="replace")) if path_and_text else ""


def _encoded(value: object) -> bytes:
    return msgpack.encode(value, enc_hook=str)  # a token may be of a class of its own
