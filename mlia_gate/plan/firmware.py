"""Read what the policy takes from the firmware's files. These are always the head's."""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from mlia_gate.data.results import Origin
from mlia_gate.data.units import some
from mlia_gate.errors import READ_ERRORS, GateError, Unknown
from mlia_gate.formats import settings, table
from mlia_gate.formats.c import array, cpp, declaration, interpreter, resolver
from mlia_gate.formats.c.constants import Constants
from mlia_gate.formats.c.declaration import Declaration
from mlia_gate.formats.executorch import selection
from mlia_gate.policy.keys import Policy
from mlia_gate.rules import values
from mlia_gate.rules.references import Reference
from mlia_gate.rules.resolver import Registrations
from mlia_gate.rules.rule import Limit
from mlia_gate.system import git
from mlia_gate.system.cache import Cache
from mlia_gate.system.contents import File
from mlia_gate.system.files import confine, read_named, text_of

_LARGEST = 1 << 30  # a header may hold a model


class Firmware:
    def __init__(self, policy: Policy, cache: Cache) -> None:
        self._policy, self._cache = policy, cache
        self._answers: dict[object, tuple[Any, set[str]]] = {}
        self._read: set[str] = set()  # where each file that is looked for is noted
        self._unit = functools.partial(self._once, self._preprocessed)

    def limit(self, limit: Limit, model: str, read: set[str]) -> Limit:
        """The limit with what its reference stands for, or else why that is unknown.

        Each file that was looked for is added to `read`.
        """
        self._read = read
        name = self._policy.name(model)
        where: Reference = limit.value.filled(
            posixpath.dirname(name) or ".", posixpath.splitext(posixpath.basename(name))[0]
        )
        if limit.rule.kind is values.RESOLVER:
            return replace(limit, value=self._once(self._registrations, where))
        if limit.rule.kind is values.KERNELS:
            return replace(limit, value=self._once(self._selection, where))
        if limit.rule.kind is values.ARRAY:
            return replace(limit, value=where)
        found = self._once(self._size, where)
        if isinstance(found, Unknown):
            return replace(limit, value=found)
        origin = Origin(where.name, self._shown(found.file) or where.path, found.line)
        return replace(limit, value=found.size, origin=origin)

    def array(
        self, file: File, carrier: str, build: Reference, read: set[str]
    ) -> Declaration | Unknown:
        """`carrier` is the path of the file that has the model's bytes."""
        self._read = read
        found: Declaration | Unknown = self._once(self._array, file, carrier, build)
        return found

    def _once(self, work: Callable[..., object], *arguments: object) -> Any:
        key = work.__name__, arguments
        if key not in self._answers:
            outer, self._read = self._read, set()
            try:
                self._answers[key] = work(*arguments), self._read
            except READ_ERRORS as error:
                self._answers[key] = Unknown.of(error), self._read
            self._read = outer
        answer, read = self._answers[key]
        self._read |= read
        return answer

    def _text(self, name: str) -> str:
        self._read.add(path := self._policy.locate(name))
        return text_of(read_named(path, self._policy.root))

    def _preprocessed(self, where: Reference) -> tuple[cpp.Unit, Constants]:
        path, include = self._policy.locate(where.path), self._includer(where.include_dirs)
        defines = None if where.defines is None else [*_language(path), *where.defines]
        unit = cpp.preprocess(self._text(where.path), path, defines, include)
        self._refuse_unseen(unit)
        return unit, Constants(unit)

    def _refuse_unseen(self, unit: cpp.Unit) -> None:
        """A macro is not undefined if a header that was passed over is there to define it."""
        lost = {name for name in unit.passed_over if not _is_the_runtimes(name)}
        for path in git.ending_in(self._policy.root, lost) if unit.macros.assumed else ():
            if self._is_ours(path) and os.path.isfile(path):
                self._read.add(path)
                text = text_of(File(path, None).read(_LARGEST))
                defined = re.findall(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)", text)
                if decisive := sorted(unit.macros.assumed.intersection(defined)):
                    raise GateError(
                        f"`{self._shown(path)}` defines {some(decisive)}, and an `#include` of "
                        "that name was not found. Add its folder to `include-dirs`."
                    )

    def _parsed(self, where: Reference) -> tuple[cpp.Unit, Constants]:
        found: tuple[cpp.Unit, Constants] | Unknown = self._unit(replace(where, name=""))
        if isinstance(found, Unknown):
            raise found
        return found

    def _size(self, where: Reference) -> settings.Found:
        try:
            if table.by_name(where.path) is table.C_ARRAY:
                return self._constant(where)
            find = settings.in_json if where.path.lower().endswith(".json") else settings.in_lines
            return find(self._text(where.path), where.name)
        except GateError as error:
            raise GateError(f"the limit in `{where.path}`: {error}".strip()) from None

    def _constant(self, where: Reference) -> settings.Found:
        unit, constants = self._parsed(where)
        try:
            return settings.in_c(constants, where.name, self._shown)
        except GateError as error:
            lost = [name for name in dict.fromkeys(unit.passed_over) if not _is_the_runtimes(name)]
            hint = f" These were not found, and may need `include-dirs`: {some(lost, 5)}."
            raise GateError(f"{error}{hint if lost else ''}") from None

    def _selection(self, where: Reference) -> selection.Selection:
        listed = selection.read(self._text(where.path), where.path, where.name)
        return replace(listed, also=where.also)

    def _shown(self, file: str) -> str:
        return self._policy.name(file) if os.path.isabs(file) else file

    def _registrations(self, where: Reference) -> Registrations:
        parsed = self._parsed(where)
        return Registrations(
            where.path,
            where.defines is not None,
            resolver.registered(*parsed),
            interpreter.built(*parsed),
        )

    def _array(self, file: File, carrier: str, build: Reference) -> Declaration:
        path, source = file.path, file.read(8 * _LARGEST)
        text = text_of(array.outline(source, self._cache))
        # No key may say where its header is, so look above it too.
        above = [os.path.join(path, *[os.pardir] * steps) for steps in range(2, 8)]
        include = self._includer([*build.include_dirs, *above], carrier if carrier != path else "")
        compiler = ["__GNUC__=12", *_language(path)]
        # An array that only some builds compile is read as those do.
        for defines in ([*compiler, *(build.defines or ())], None):
            if found := declaration.of(cpp.preprocess(text, path, defines, include)):
                return found
        raise Unknown("hidden", "no declaration of an array in this file holds the model")

    def _includer(self, folders: Sequence[str], model: str = "") -> cpp.Include:
        for folder in folders:
            if not os.path.isdir(self._policy.locate(folder)):
                raise GateError(f"`{folder}` in `include-dirs` is no folder.")

        @functools.cache
        def include(name: str, including: str) -> tuple[str, str] | None:
            name = name.replace("\\", "/")
            if model and posixpath.basename(name) == os.path.basename(model):
                return model, array.MODEL
            if "\0" in name or _is_the_runtimes(name):
                return None
            for folder in filter(
                None, (os.path.dirname(including), *map(self._policy.locate, folders))
            ):
                path = os.path.normpath(os.path.join(folder, name))
                if self._is_ours(path):
                    self._read.add(path)
                    if os.path.isfile(path):
                        return os.path.realpath(path), text_of(File(path, None).read(_LARGEST))
            return None

        return include

    def _is_ours(self, path: str) -> bool:
        try:
            return bool(confine(path, self._policy.root))
        except GateError:
            return False


def _is_the_runtimes(name: str) -> bool:
    """Its headers hold none of a team's settings, and are long."""
    return ("tensorflow/lite/" in name and "/examples/" not in name) or "flatbuffers/" in name


def _language(path: str) -> list[str]:
    return [] if path.lower().endswith((".c", ".h")) else ["__cplusplus=201703L"]
