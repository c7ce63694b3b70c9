"""Pair each generated file, a C array or Vela's output, with the models that it may come from."""

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mlia_gate.errors import READ_ERRORS
from mlia_gate.formats import table
from mlia_gate.plan.find import Models
from mlia_gate.system.cache import Cache
from mlia_gate.system.contents import File

if TYPE_CHECKING:
    from mlia_gate.plan.history import History

_LARGEST = 1 << 30


def may_have_one(path: str) -> bool:
    form = table.by_name(path)
    return form is table.C_ARRAY or (form is not table.EXECUTORCH and bool(table.stems(path)[1]))


class Sources:
    def __init__(
        self, models: Models, given: Mapping[str, str], history: "History | None", cache: Cache
    ) -> None:
        """`given` has the policy's own word on a model's source, which is empty for none."""
        self._models, self._history, self._cache = models, history, cache
        self._files = {path: file for path, file in models.items() if isinstance(file, File)}
        self._by_stem = defaultdict(list)
        for path in self._files:
            names = (path, history.was.get(path, path)) if history else (path,)
            for stem in {table.stems(name)[0] for name in names}:
                self._by_stem[stem].append(path)
        self.direct = {
            path: self._of(path) for path in self._files if path not in given and may_have_one(path)
        }
        self.direct |= {path: [source] for path, source in given.items() if source in models}
        made_from = defaultdict(list)
        for path, sources in self.direct.items():
            for source in sources if table.by_name(path) is not table.C_ARRAY else ():
                made_from[source].append(path)
        # An array may hold a compiled file that is itself there, and that file has a source too.
        self.kin: dict[str, list[str]] = {}
        for path, sources in self.direct.items():
            others = [other for source in sources for other in self.direct.get(source, ())]
            if table.by_name(path) is table.C_ARRAY and path not in given:
                others += [other for source in sources for other in made_from[source]]
            self.kin[path] = sorted(set(others) - {path, *sources})

    def all_of(self, path: str) -> list[str]:
        return [*self.direct.get(path, ()), *self.kin.get(path, ())]

    def _of(self, path: str) -> list[str]:
        named = self._by_name(path)
        is_sure = any(table.by_name(other) in (*table.BINARIES, table.C_ARRAY) for other in named)
        if table.by_name(path) is not table.C_ARRAY:
            return named
        taken_in = self._files[path].path
        if taken_in != path and taken_in in self._files:
            return [taken_in]
        return named if is_sure else self._by_bytes(path) or named

    def _by_name(self, path: str) -> list[str]:
        """`kws.tflite` for `kws_vela.tflite` or `kws.tflite.cc`. The nearest wins."""
        own, source = table.stems(path)
        by_vela = self._by_stem[source] if source else []
        choices = [[each for each in by_vela if table.by_name(each) is not table.EXECUTORCH]]
        if table.by_name(path) is table.C_ARRAY:
            same = [each for each in self._by_stem[own] if table.by_name(each) is not table.C_ARRAY]
            choices.insert(0, same if source else _beside(path, same))
        others = next(filter(None, choices), [])
        others = [other for other in others if table.by_name(other) in table.BINARIES] or others
        return _beside(path, others) or _nearest(path, others)

    def _by_bytes(self, path: str) -> list[str]:
        """The models whose bytes an array holds now, or held in the base.

        If the array has not changed the base decides, so that a backup copy is not its source.
        """
        plain = [each for each in self._files if table.by_name(each) in table.BINARIES]
        history, now = self._history, []
        try:
            if not plain:
                return []
            data = self._unpacked(self._files[path])
            now = [each for each in plain if _holds(self._files[each], data)]
            old = history and history.file(history.was.get(path, path))
            if not (history and old):
                return now
            old_data = self._unpacked(old)
        except READ_ERRORS:  # measuring meets the same, and reports it
            return now
        was = {each: history.was.get(each, each) for each in plain}
        held = history.base.holding(was.values(), old_data)
        before = [each for each in plain if was[each] in held]
        return (before or now) if old_data == data else (now or before)

    def _unpacked(self, file: File) -> bytes:
        from mlia_gate.formats.c import array

        return array.contents(file.read(_LARGEST), self._cache)


def _beside(path: str, others: list[str]) -> list[str]:
    return [other for other in others if os.path.dirname(other) == os.path.dirname(path)]


def _nearest(path: str, others: list[str]) -> list[str]:
    shared = {other: len(os.path.commonpath([path, other])) for other in others}
    return [other for other in others if shared[other] == max(shared.values())]


def _holds(file: File, data: bytes) -> bool:
    same_size = os.path.isfile(file.path) and os.path.getsize(file.path) == len(data)
    return same_size and file.read(len(data)) == data
