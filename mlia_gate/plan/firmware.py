"""Read from the firmware's files what a policy refers to, and note which files that took."""

import functools
import os
import re
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.references import Reading, Reference, Refusal
from mlia_gate.data.results import Origin
from mlia_gate.errors import READ_ERRORS, GateError, NotFound, Unknown
from mlia_gate.formats import table
from mlia_gate.formats.c import array, cpp, declaration
from mlia_gate.formats.c.findings import Declaration
from mlia_gate.formats.executorch import selection
from mlia_gate.formats.executorch.selected import Selection
from mlia_gate.formats.limits.found import Found
from mlia_gate.plan import sizes
from mlia_gate.plan.c_code import Code, with_predefined
from mlia_gate.plan.definers import DefinerSearch
from mlia_gate.plan.firmware_files import LARGEST, FirmwareFiles
from mlia_gate.plan.model_file import ModelFile
from mlia_gate.plan.registrations import registrations
from mlia_gate.policy.keys import Policy
from mlia_gate.rules import values
from mlia_gate.system.cache import Cache
from mlia_gate.system.files import is_inside, text_of
from mlia_gate.system.tree import Tree

_Answer = TypeVar("_Answer")


class _Opened(Struct):
    """A C or C++ file, as far as it was preprocessed."""

    files: FirmwareFiles
    code: Code | Exception


class Firmware:
    """The firmware in one tree. Each file is preprocessed once for each set of defines."""

    def __init__(self, tree: Tree, policy: Policy, cache: Cache) -> None:
        self._tree, self._policy, self._cache = tree, policy, cache
        self._opened, self._search = functools.cache(self._preprocess), DefinerSearch(tree, policy)
        self.read = functools.cache(self._read)

    def _read(self, kind: values.Kind, where: Reference) -> Reading:
        """Read the size, the resolvers or the kernels that a rule's reference stands for."""
        if kind is values.RESOLVER:
            return self._attempt(lambda files: self._from_code(files, where, registrations))
        if kind is values.KERNELS:
            return self._attempt(lambda files: _selection(files, where))
        reading = self._attempt(lambda files: self._size(files, where))
        if isinstance(found := reading.value, GateError):
            return reading
        origin = Origin(where.name, self._shown(found.file) or where.path, found.line)
        return replace(reading, value=found.size, origin=origin)

    def declaration(self, model: ModelFile, build: Reference) -> Reading:
        """Read how a C file declares its model's array."""
        return self._attempt(lambda files: self._declaration(files, model, build))

    def mentions(self, where: Reference, macro: str) -> bool:
        """Tell whether the code that a reference leads to has this name, outside comments."""
        texts = self._open(where).files.texts
        word = re.compile(rb"\b%b\b" % re.escape(macro.encode()))
        return any(word.search(array.without_comments(text.encode())) for text in texts)

    def has_folder(self, name: str) -> bool:
        return self._tree.listing(self._policy.locate(name)) is not None

    def _attempt(self, read: Callable[[FirmwareFiles], object]) -> Reading:
        files = FirmwareFiles(self._tree, self._policy)
        try:
            return Reading(read(files), frozenset(files.looked_at))
        except READ_ERRORS as error:
            why = Unknown.of(error)
            excuse = None if why.cause in ("unadded", "unbuilt") else self._why_missing(files)
            refusal = error if isinstance(error, Refusal) else None
            is_gone = isinstance(error, NotFound) or bool(refusal and refusal.is_gone)
            looked_at = frozenset(files.looked_at)
            return Reading(excuse or refusal or why, looked_at, None, is_gone and not excuse)

    def _why_missing(self, files: FirmwareFiles) -> Unknown | None:
        """Explain a failed reading by a file that the checkout lacks, or that is not built."""
        for path, is_submodule in self._tree.left_out(files.missing) if files.missing else ():
            if any(is_inside(missing, path) for missing in files.missing):
                remedy = (
                    "git submodule update --init" if is_submodule else "git sparse-checkout add"
                )
                return Unknown(
                    "unchecked", f"`{self._shown(path)}` is not checked out. Run `{remedy}`."
                )
        return self._tree.why_unbuilt(files.missing_products())

    def _from_code(
        self, files: FirmwareFiles, where: Reference, ask: Callable[[Code, Reference], _Answer]
    ) -> _Answer:
        """Put a question to the C or C++ file of a reference."""
        opened = self._open(where)
        try:
            if isinstance(opened.code, Exception):
                raise opened.code.with_traceback(None)
            return ask(opened.code, where)
        finally:
            files.looked_at |= opened.files.looked_at
            files.missing |= opened.files.missing

    def _open(self, where: Reference) -> _Opened:
        return self._opened(replace(where, name="", also=()))

    def _preprocess(self, where: Reference) -> _Opened:
        files = FirmwareFiles(self._tree, self._policy)
        try:
            return _Opened(files, Code(files, where, self._search, self._cache))
        except READ_ERRORS as error:
            return _Opened(files, error)

    def _size(self, files: FirmwareFiles, where: Reference) -> Found:
        try:
            if table.by_name(where.path) is table.C_ARRAY and not where.pattern:
                return self._from_code(files, where, Code.size)
            return sizes.outside_c(files, where, self._cache)
        except GateError as error:
            raise _reworded(error, f"the limit in `{where.path}`: {error}".strip()) from None

    def _declaration(self, files: FirmwareFiles, model: ModelFile, build: Reference) -> Declaration:
        assert model.code
        path = model.path
        text = text_of(array.outline(model.code.read(8 * LARGEST), self._cache))
        # No key may say where its header is, so look above it too.
        above = [os.path.join(path, *[os.pardir] * steps) for steps in range(2, 8)]
        taken_in = model.holder if model.holder != path else ""
        include = files.includer(build.include_dirs, above, taken_in)
        # An array that only some builds compile is read as those do.
        for defines in (with_predefined(build.defines or (), path), None):
            if found := declaration.of(cpp.preprocess(text, path, defines, include)):
                return found
        raise Unknown("hidden", "no declaration of an array in this file holds the model")

    def _shown(self, file: str) -> str:
        return self._policy.name(file) if os.path.isabs(file) else file


def _selection(files: FirmwareFiles, where: Reference) -> Selection:
    return replace(selection.read(files.text(where.path), where.path, where.name), also=where.also)


def _reworded(error: GateError, message: str) -> GateError:
    """Return an error of the same kind with another message."""
    if isinstance(error, Refusal):
        return Refusal(message, *error.ways_out, is_gone=error.is_gone, macros=error.macros)
    return Unknown(error.cause, message) if isinstance(error, Unknown) else type(error)(message)
