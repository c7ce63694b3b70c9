"""Preprocess a C or C++ file as far as the repository allows.

Branches that are never compiled are dropped, quoted includes are followed and macros are expanded.
Where a branch depends on the build, the tokens IF, ELSE and END mark it. Every such group has an
ELSE, empty if the source has none.
"""

import itertools
import os
import re
from collections.abc import Callable, Collection, Sequence

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.formats.c import arithmetic, tokens
from mlia_gate.formats.c.macros import Macro, Macros

IF, ELSE, END = "#if", "#else", "#endif"
EMBEDDED = "#embed"
HAS_INCLUDE = "__has_include"
_SPELLED_OUT = {"if": (), "ifdef": ("defined",), "ifndef": ("!", "defined")}
_MAX_DEPTH, _MAX_TOKENS = 48, 2_000_000
# The macros of headers that no repository has: Zephyr's, and those of <stdint.h>.
_STANDARD = ("IS_ENABLED(n)=(n)", "INT32_C(n)=n", "UINT32_C(n)=n", "INT64_C(n)=n", "UINT64_C(n)=n")
# From an include's name and the file that has it, to a path and its text. None passes it over.
# For a name in angle brackets, no file is given.
Include = Callable[[str, str], tuple[str, str] | None]


class Marker(str):
    """An IF, an ELSE or an END, with the build's macros that decide what follows it."""

    depends: tuple[str, ...] = ()


class Unit(Struct, frozen=True, eq=False):
    tokens: list[str]
    macros: Macros  # as they are at the end
    passed_over: list[str]  # the includes that were not found, with their quotes or brackets


class _Group(Struct):
    """One `#if` with its branches."""

    settled: bool  # an earlier branch is sure to be taken, or the whole group is never compiled
    depends: tuple[str, ...]
    live: bool = False
    marked: bool = False
    changed: list[str] = []  # macros that this branch defines or removes


def preprocess(
    source: str,
    path: str = "",
    defines: Sequence[str] | None = None,
    include: Include = lambda name, path: None,
    unknown: Collection[str] = (),
) -> Unit:
    """`defines` are the build's, as `NAME`, `NAME=value` or `!NAME`.

    With them, any other macro is undefined, apart from those that are `unknown`.
    """
    reader = _Preprocessor(Macros(None if defines is None else unknown), include)
    for define in (*_STANDARD, *(defines or ())):
        name, equals, body = define.partition("=")
        line = f"#undef {name[1:]}" if name[0] == "!" else f"#define {name} {body if equals else 1}"
        reader.read(line, "defines")
    reader.read(source, path)
    return reader.unit


class _Preprocessor:
    def __init__(self, macros: Macros, include: Include) -> None:
        self.unit = Unit([], macros, [])
        self._macros, self._include = macros, include
        self._waiting: list[str] = []  # not yet expanded, as a macro's arguments may span lines
        self._groups = [_Group(settled=True, depends=(), live=True)]  # the first is the whole file
        self._undecided: list[_Group] = []
        self._open: list[str] = []  # the files that are being read
        self._once: set[str] = set()
        self._budget = _MAX_TOKENS

    def read(self, source: str, path: str) -> None:
        if len(self._open) > _MAX_DEPTH:
            name = os.path.basename(max(self._open, key=self._open.count))
            raise GateError(f"`{name}` includes itself without end. Give it an include guard.")
        self._spend(_MAX_TOKENS if tokens.has_more_than(self._budget, source) else 20)
        lines = tokens.lines(source, path)
        self._open.append(path)
        for number, line in enumerate(lines):
            self._spend(len(line) if self._groups[-1].live else 1)
            if line[0] != "#":
                self._waiting += line if self._groups[-1].live else ()
                continue
            self._flush()
            guard = _guard(number == 0 and len(self._open) > 1, *lines[number : number + 2])
            if guard and not self._macros.has(guard):
                self._macros.known[guard] = None
            self._directive(line[1] if len(line) > 1 else "", line[2:])
        self._flush()
        self._open.pop()

    def _spend(self, count: int) -> None:
        self._budget -= count
        if self._budget < 0:
            raise GateError(f"with its includes, it has over {_MAX_TOKENS:,} tokens.")

    def _flush(self) -> None:
        self.unit.tokens.extend(self._macros.expand(self._waiting))
        self._waiting = []

    def _mark(self, marker: str) -> None:
        self.unit.tokens.append(token := Marker(marker))
        token.depends = self._groups[-1].depends

    def _directive(self, name: str, rest: list[str]) -> None:
        if name in ("if", "ifdef", "ifndef"):
            self._groups.append(_Group(not self._groups[-1].live, self._groups[-1].depends))
            self._branch(name, rest)
        elif name in ("elif", "elifdef", "elifndef") and len(self._groups) > 1:
            self._branch(name[2:], rest)
        elif name in ("else", "endif") and len(self._groups) > 1:
            self._branch("if", ["1"])
            if name == "endif" and self._groups.pop().marked:
                self._mark(END)
                self._undecided.pop()
        elif rest and self._groups[-1].live:
            self._command(name, rest)

    def _command(self, name: str, rest: list[str]) -> None:
        if name in ("define", "undef"):
            macro = Macro.of(rest, self._groups[-1].depends)
            self._macros.known[macro.name] = macro if name == "define" else None
            if name == "define":
                self._macros.history.setdefault(macro.name, []).append(macro)
            if self._undecided:
                self._undecided[-1].changed.append(macro.name)
        elif name == "embed":
            self.unit.tokens.append(EMBEDDED)
        elif (name, rest[0]) == ("pragma", "once"):
            self._once.add(self._open[-1])
        elif (name, rest[0]) == ("pragma", "pop_macro"):
            self._macros.forget("".join(rest[2:3]).strip('"'))
        elif name == "include":
            found = self._header("".join(self._macros.expand(rest)))
            if found and found[0] not in self._once:
                self.read(found[1], found[0])

    def _header(self, operand: str) -> tuple[str, str] | None:
        found = self._include(operand[1:-1], self._open[-1] if operand[:1] == '"' else "")
        if found is None:
            self.unit.passed_over.append(operand)
        return found

    def _branch(self, kind: str, condition: list[str]) -> None:
        group = self._groups[-1]
        while group.changed:  # outside their branch, these depend on the build
            self._macros.forget(group.changed.pop())
        condition = [*_SPELLED_OUT[kind], *condition]
        condition = ["0"] if group.settled else self._known(condition)
        holds = arithmetic.value(condition)
        group.live = holds != 0
        group.settled |= bool(holds)
        if holds is None:
            names = [*filter(str.isidentifier, condition)]
            macros = (macro for name in names for macro in self._macros.history.get(name, [])[:8])
            causes = (cause for macro in macros for cause in macro.depends)
            group.depends = tuple(dict.fromkeys((*group.depends, *causes, *names)))[-32:]
        if group.live and group.marked:
            self._mark(ELSE)
        elif holds is None:
            group.marked = True
            self._mark(IF)
            self._undecided.append(group)

    def _known(self, condition: list[str]) -> list[str]:
        """A condition in which only the macros that depend on the build are still names."""
        found, rest = [], iter(condition)
        for token in rest:
            if token == "defined":
                if (token := next(rest, "")) == "(":
                    token, _ = next(rest, ""), next(rest, "")
                has = token == HAS_INCLUDE or self._macros.has(token)
                token = token if has is None else str(int(has))
            elif token == HAS_INCLUDE:
                operand = "".join(itertools.takewhile(")".__ne__, rest))[1:]
                token = "1" if self._header(operand) else token
            found.append(token)
        pairs = itertools.pairwise([*self._macros.expand(found), ""])
        return ["0" if after != "(" and self._is_zero(token) else token for token, after in pairs]

    def _is_zero(self, token: str) -> bool:
        is_name = token.isidentifier() and token not in ("true", "defined")
        return is_name and self._macros.has(token) is False


def _guard(is_first: bool, test: list[str], following: Sequence[str] = ()) -> str:
    """The name of an include guard that starts here. No build defines such a macro."""
    text = " ".join(token for token in (*test[:8], *following[:5]) if token not in ("(", ")"))
    match = re.fullmatch(r"# (?:ifndef|if ! defined) (\w+) # define \1( 1)?", text)
    is_named_so = match and re.search(r"(?i)_H(PP)?_*$|INCLUDED", match[1])
    return match[1] if match and (is_named_so or (is_first and not match[2])) else ""
