"""The only place where planning looks into a model's file. Measuring reads it in full.

Planning has to know whether a C file holds a model, and needs evidence to pair models with their
old versions and their sources.
"""

import functools

from msgspec import Struct, msgpack

from mlia_gate.data.graph import Graph
from mlia_gate.data.options import Options
from mlia_gate.errors import READ_ERRORS
from mlia_gate.formats import eon, networks, table
from mlia_gate.formats.c import array, screening, taken
from mlia_gate.system.cache import Cache
from mlia_gate.system.contents import File
from mlia_gate.system.files import sha256
from mlia_gate.system.passed_over import PassedOver

_LARGEST_CODE = 64 << 20  # a larger C file is taken to hold a model
_LARGEST_MODEL = 1 << 30


class CodeContents(Struct, frozen=True, array_like=True):
    holds_model: bool
    taken_in: tuple[str, ...] = ()  # the names of the files that it builds in as data
    is_from_eon: bool = False  # it is a model in a form that the gate does not read


PLAIN_CODE = CodeContents(holds_model=False)


class Inspector:
    """Its methods never raise. Measuring meets the same fault, and reports it."""

    def __init__(self, options: Options) -> None:
        self.cache, self.tell = Cache(options.cache), options.tell
        self._passed_over = PassedOver(self.cache, self._unless_plain)
        # The head and the base share most files.
        self.code_contents = functools.cache(self._code_contents)
        self.is_model = functools.cache(self._is_model)

    def _code_contents(self, file: File) -> CodeContents:
        """Look into a C file. One that cannot be read counts as a model, so that it is reported."""
        try:
            return self._passed_over.find_in(file) or PLAIN_CODE
        except READ_ERRORS:
            return CodeContents(holds_model=True)

    def _unless_plain(self, file: File) -> CodeContents | None:
        code = file.read(_LARGEST_CODE)
        if not screening.may_concern_a_model(code):
            return None
        key = self.cache.key("c-contents", sha256(code))
        if entry := self.cache.get(key):
            contents = msgpack.decode(entry, type=CodeContents)
        else:
            contents = CodeContents(
                array.holds_model(code), tuple(taken.names(code)), eon.is_its_output(code)
            )
            self.cache.put(key, msgpack.encode(contents))
        return None if contents == PLAIN_CODE else contents

    def remember_plain_code(self) -> None:
        """Spare later runs the reading of each C file that had nothing to do with a model."""
        self._passed_over.save()

    def _is_model(self, path: str, file: File) -> bool:
        """Tell whether a file that a C file takes in is a model, or cannot be read."""
        try:
            is_binary = table.by_name(path) in table.BINARIES
            return is_binary or array.is_bare_model(file.read(_LARGEST_CODE))
        except READ_ERRORS:
            return True

    def bytes_of(self, file: File) -> bytes:
        """Return a file's own bytes, or none if it cannot be read."""
        try:
            return file.read(_LARGEST_MODEL)
        except READ_ERRORS:
            return b""

    def model_bytes(self, file: File) -> bytes | None:
        """Return the bytes of a `.tflite` or a `.pte`, also from an array."""
        try:
            return array.contents(file.read(_LARGEST_MODEL), self.cache)
        except READ_ERRORS:
            return None

    def graph(self, file: File) -> Graph | None:
        try:
            data = self.model_bytes(file)
            return networks.read(data) if data else None
        except READ_ERRORS:
            return None
