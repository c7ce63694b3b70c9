"""Find the arena and the resolver that go with one run of an application, or with one model."""

import contextlib
import functools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.advise.first_policy import branches
from mlia_gate.advise.first_policy.applications import Application
from mlia_gate.advise.first_policy.models import Candidate
from mlia_gate.advise.first_policy.references import Reader, Wire
from mlia_gate.advise.first_policy.repository import Repository, nearest
from mlia_gate.advise.first_policy.runs import Run
from mlia_gate.advise.first_policy.signs import constants_in
from mlia_gate.data.references import Reference
from mlia_gate.errors import GateError
from mlia_gate.formats import table
from mlia_gate.plan.firmware import Firmware
from mlia_gate.rules import values

_STATIC = r"(?:-D|define\s+|[>,]\s*)EI_CLASSIFIER_ALLOCATION_STATIC"


class Search(Struct, frozen=True):
    """What was found for one rule. With several projects, each has a wire."""

    wires: tuple[Wire, ...] = ()
    why_not: str = ""  # if there is none, though the firmware seems to state it
    is_plain: bool = False  # the code shows that this is the one, so it is not a guess


class Limits:
    def __init__(
        self, repository: Repository, firmware: Firmware, applications: Sequence[Application]
    ) -> None:
        self._repository, self._firmware = repository, firmware
        # Each file that fills a resolver, with its application.
        self.resolvers = {
            file.file: one for one in applications for file in one.signs if file.has_resolver
        }
        self.arena = functools.cache(self._arena)
        self.pool = functools.cache(self._pool)
        self.resolver = functools.cache(self._resolver)

    def runs(self, application: Application) -> list[Run]:
        """Return an application's runs, without the calls that only pass another's arena on."""
        runs = application.runs
        runs = [run for run in runs if "benchmark" not in posixpath.basename(run.file)] or runs
        with_an_arena = [run for run in runs if self.arena(application, run).is_plain]
        return with_an_arena or [run for run in runs if run.is_compiled]

    def _arena(self, application: Application, run: Run | None) -> Search:
        """Prefer the size that is passed on, then the only declared arena, then a like name."""
        sizes = [Reference(run.file, size) for size in run.sizes] if run else []
        passed = self._first(application, sizes)
        if passed.wires:
            return replace(passed, is_plain=True)
        arrays = [Reference(file.file, name) for file in application.signs for name in file.arrays]
        if len(arrays) == 1 and (declared := self._first(application, arrays)).wires:
            return declared
        named = self.pool(application, "arena")
        if named.wires and run:
            return _in_doubt(named.wires, "if the interpreter is given that size")
        return named if named.wires or not passed.why_not else passed

    def largest_arena(self, application: Application) -> Search:
        """Offer an arena to a model that any of an application's runs may be given."""
        arenas = (self.arena(application, run) for run in self.runs(application))
        by_size = sorted((wire for one in arenas for wire in one.wires), key=lambda wire: wire.size)
        return _in_doubt(by_size[-1:], "if this model runs in that arena")

    def _pool(self, application: Application, size: str) -> Search:
        """Find a size by its name alone. The application's code goes before its configuration."""
        files = [file for file in application.signs if size in file.constants]
        code = [file for file in files if table.by_name(file.file)] or files
        found = [
            self._first(application, [Reference(file.file, name) for name in file.constants[size]])
            for file in code
        ]
        read = [search for search in found if search.wires]
        if len({search.wires[0].size for search in read}) > 1:
            return Search(why_not=f"several files state its {size}")
        return next(iter(read or found), Search())

    def _first(self, application: Application, places: Iterable[Reference]) -> Search:
        """Return the first of these sizes that can be read, or why the first cannot."""
        reader, why_not = Reader(self._firmware, application.project), ""
        for place in places:
            try:
                if wires := tuple(wire for wire in reader.sizes(place) if wire.size):
                    return Search(wires)
            except GateError as error:
                why_not = why_not or str(error)
        return Search(why_not=why_not)

    def other_branches(self, application: Application, wire: Wire) -> list[Wire]:
        """Return the sizes that a C file gives an arena in the branches that are not compiled."""
        file, reader = wire.reference.path, Reader(self._firmware, application.project)
        code = self._repository.code(file)
        constants = constants_in(code)
        for name in constants.get("arena", []) + constants.get("method pool", []):
            lines = branches.lines_that_set(code, name)
            found = [reader.under_its_heading(file, name, line) for line in lines if lines[1:]]
            if any(one and one.size == wire.size for one in found):
                return [one for one in found if one and one.size != wire.size]
        return []

    def own_arena(
        self, model: Candidate, application: Application | None, run: Run | None
    ) -> Search:
        """Find an arena that comes with the model: in its own code, or in a manifest beside it."""
        for reference in (*self._in_its_own_code(model, run), *self._in_a_manifest(model)):
            filled = reference.filled(model.folder or ".", table.stems(model.name)[0])
            if isinstance(size := self._firmware.read(values.BUDGET, filled).value, int) and size:
                static = self._static_arena(application) if application and model.is_array else ()
                return Search((Wire(reference, size), *static), is_plain=True)
        return Search()

    def _static_arena(self, application: Application) -> tuple[Wire, ...]:
        """Return the array that an Edge Impulse export may be built with. It has its own size."""
        files = (*(file.file for file in application.signs), *application.project.own)
        is_static = any(re.search(_STATIC, self._repository.code(file)) for file in files)
        return self.pool(application, "arena").wires if is_static else ()

    def _in_its_own_code(self, model: Candidate, run: Run | None) -> Iterator[Reference]:
        """Yield the arena in a generated file or in its header, unless the run has another."""
        if not model.is_array:
            return
        stem = table.stems(model.name)[0]
        header = self._repository.code(posixpath.join(model.folder, f"{stem}.h"))
        texts = {".h": header, model.file_name.removeprefix(stem): model.code}
        for suffix, code in reversed(texts.items()):
            names = constants_in(code).get("arena", [])
            if not names or (run and run.sizes and run.sizes[0] not in names):
                continue
            file = f"{{folder}}/{{stem}}{suffix}"
            # A constant that is named after the array has another name in the next export.
            for symbol in sorted(model.symbols):
                if names[0].startswith(f"{symbol}_"):
                    ending = names[0].removeprefix(symbol)
                    yield Reference(file, pattern=rf"\w{ending}\s*=\s*([^;]+)")
            yield Reference(file, names[0])

    def _in_a_manifest(self, model: Candidate) -> Iterator[Reference]:
        namesake = posixpath.join(model.folder, f"{table.stems(model.name)[0]}.json")
        neighbours = self._repository.files_in[model.folder]
        beside = [name for name in neighbours if name.endswith(".json")]
        naming = (name for name in beside if model.file_name in self._repository.code(name))
        for file in [namesake] if namesake in beside else naming:
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                keys = list(_arena_keys(msgspec.json.decode(self._repository.code(file))))
                if len(keys) == 1:
                    yield Reference("{folder}/{stem}.json" if file == namesake else file, keys[0])

    def _resolver(self, application: Application, run: Run | None) -> Search:
        for files, is_plain in self._likely_resolvers(application, run):
            if len(files) == 1:
                found = self.resolver_in(application, files[0], run.resolver if run else "")
                return replace(found, is_plain=is_plain)
            if files:
                return Search(why_not=f"{len(files)} files could hold its resolver")
        return Search()

    def resolver_in(self, application: Application, file: str, variable: str = "") -> Search:
        where = Reference(file, include_dirs=self._folders_of_its_declaration(application, file))
        try:
            return Search((Reader(self._firmware, application.project).resolver(where, variable),))
        except GateError as error:
            return Search(why_not=str(error))

    def _likely_resolvers(
        self, application: Application, run: Run | None
    ) -> Iterator[tuple[list[str], bool]]:
        """Yield the files that may fill a run's resolver, by each sign, and if that is sure."""
        own = [file.file for file in application.signs if file.has_resolver]
        paths = (path for file in application.signs if file.is_firmware for path in file.paths)
        headers = {table.stems(path)[0] for path in paths}
        shared = [file for file, holder in self.resolvers.items() if holder.is_a_library]
        included = [file for file in shared if table.stems(file)[0] in headers]
        if run and run.resolver and run.file in own:
            yield [run.file], True
        if run and run.owner:
            for files in (own, included, shared):
                yield self._having(rf"\b{run.owner}::", files), True
        if run and run.resolver:
            yield self._having(rf"\b{run.resolver}\b", own), True
        yield own, False
        yield included, False

    def _having(self, pattern: str, files: Sequence[str]) -> list[str]:
        return [file for file in files if re.search(pattern, self._repository.code(file))]

    def _folders_of_its_declaration(self, application: Application, file: str) -> tuple[str, ...]:
        """Return where the header lies that declares a file's resolver, if it is not beside it."""
        if "MutableOpResolver" in self._repository.code(file):
            return ()
        for path in (path for one in application.signs if one.file == file for path in one.paths):
            headers = [one.file for one in application.signs if f"/{one.file}".endswith(f"/{path}")]
            for header in nearest(headers, file):
                folder = header.removesuffix(path).rstrip("/")
                if "MutableOpResolver" in self._repository.code(header):
                    return () if folder == posixpath.dirname(file) else (folder or ".",)
        return ()


def _in_doubt(wires: Iterable[Wire], doubt: str) -> Search:
    return Search(tuple(replace(wire, doubt=doubt) for wire in wires))


def _arena_keys(value: Any, start: str = "") -> Iterator[str]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        if "arena" in key.lower() and type(inner) is int:
            yield start + key
        yield from _arena_keys(inner, f"{start}{key}.")
