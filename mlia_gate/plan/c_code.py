"""Preprocess a C or C++ file of the firmware, with all that is known of its build."""

import re
from collections.abc import Iterable, Sequence

from mlia_gate.data.references import Reference, Refusal
from mlia_gate.data.units import some
from mlia_gate.formats.limits import undecided
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.in_c import Question, in_c
from mlia_gate.formats.limits.undecided import Definer
from mlia_gate.plan.definers import DefinerSearch
from mlia_gate.plan.firmware_files import FirmwareFiles
from mlia_gate.plan.preprocessed import Preprocessed
from mlia_gate.system.cache import Cache

_MOST_ROUNDS = 16


def with_predefined(defines: Sequence[str], path: str) -> list[str]:
    """Put the macros that firmware commonly asks its compiler about before the policy's."""
    names = {define.partition("=")[0] for define in defines}
    predefined = {
        "__arm__": True,
        "__GNUC__=12": names.isdisjoint(["__ICCARM__", "__CC_ARM"]),
        "__cplusplus=201703L": not path.lower().endswith((".c", ".h")),
        "assert(claim)=": "NDEBUG" in names,
    }
    return [*(define for define, holds in predefined.items() if holds), *defines]


class Code:
    """One file under one set of defines. What it opens is noted in `files`."""

    def __init__(
        self, files: FirmwareFiles, where: Reference, search: DefinerSearch, cache: Cache
    ) -> None:
        self._files, self._search, self._path = files, search, files.policy.locate(where.path)
        self.shown = files.shown
        text, include = files.text(where.path), files.includer(where.include_dirs)
        defines = None if where.defines is None else with_predefined(where.defines, self._path)
        # A macro that some file may define is not taken as undefined. Its branches may then
        # include further headers, or ask about further macros.
        self._in_doubt: dict[str, Definer] = {}
        if self._path.lower().endswith(".h"):  # C and C++ may both include it
            self._in_doubt["__cplusplus"] = Definer("", "toolchain")
        for _ in range(_MOST_ROUNDS):
            self.preprocessed = Preprocessed(
                text, self._path, defines, self._in_doubt, include, cache
            )
            if not (more := self._doubts()):
                return
            self._in_doubt |= more
        raise Refusal(f"too many of its macros are in doubt, such as {some(sorted(more), 4)}.")

    def size(self, where: Reference) -> Found:
        def find() -> Found:
            constants = self.preprocessed.constants
            return in_c(Question(constants, where, self.definers, self.shown))

        found = self.preprocessed.answer(("size", where.name), Found, find)
        self._refuse_redefinition(where)
        return found

    def definers(self, names: Iterable[str]) -> dict[str, Definer]:
        """Look for the files that may define these names."""
        names = set(names)
        found = self._search.find(names, self._path, self._lost, self._files.looked_at)
        return found | {name: self._in_doubt[name] for name in names & self._in_doubt.keys()}

    def lost_header_with(self, words: list[str]) -> Definer | None:
        """Return the first header that was not found, and has one of these words."""
        any_word = re.compile(rb"\b(%b)\b" % "|".join(map(re.escape, words)).encode())
        for path, header in self._search.lost_headers(self._path, self._lost):
            self._files.looked_at.add(path)
            if self._search.has(path, any_word):
                return header
        return None

    def _refuse_redefinition(self, where: Reference) -> None:
        """Raise if a header that the code includes, and that was not found, removes this macro."""
        undefines = re.compile(rb"#[ \t]*undef[ \t]+%b\b" % re.escape(where.name.encode()))
        for path, header in self._search.lost_headers(self._path, self._lost, at_any_depth=False):
            self._files.looked_at.add(path)
            if self._search.has(path, undefines):
                ways = undecided.finding(where, [where.name], {where.name: header})
                cause = f"`{header.file}` defines `{where.name}` again"
                raise Refusal(f"{cause}, and its `#include` was not found.", *ways)

    def _doubts(self) -> dict[str, Definer]:
        """Return who may define each macro that was taken as undefined. An unbuilt header may."""
        assumed = self.preprocessed.outline.assumed
        found = self.definers(assumed)
        if assumed and (products := self._files.missing_products()):
            unbuilt = Definer(self._files.shown(min(products)), "unbuilt")
            return dict.fromkeys(assumed, unbuilt) | found
        return found

    @property
    def _lost(self) -> list[str]:
        return [operand[1:-1] for operand in self.preprocessed.outline.passed_over]
