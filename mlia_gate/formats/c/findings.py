"""What the reader of C finds in a firmware. The rules need these, and not the reader."""

from typing import Literal

from msgspec import Struct

from mlia_gate.formats.c import arithmetic

UNREAD = "?"  # in place of an operator's name that the file does not show
# It is always made, or only in some builds, or only in some runs, or perhaps on another object.
Certainty = Literal["always", "some-builds", "run-time", "untraced"]


class Call(Struct, frozen=True):
    registers: str  # the method, or the name of a custom operator
    kernel: str  # the `Register_...` function that it is given, if any
    certainty: Certainty
    depends: tuple[str, ...]  # the build's macros that decide whether it is compiled
    line: int


class Value(Struct, frozen=True):
    tokens: list[str]  # with numbers for the names that are known
    depends: tuple[str, ...] = ()

    @property
    def number(self) -> int | None:
        return arithmetic.value(self.tokens)


class Resolver(Struct, frozen=True):
    variable: str
    names: tuple[str, ...]  # that the policy may call it by
    access: str  # what stands before a method, as in `r.`
    calls: tuple[Call, ...]
    sizes: tuple[Value, ...]  # each that it may have, or none if the file shows no declaration
    depends: tuple[str, ...]  # the build's macros that decide whether it is compiled
    has_everything: bool  # it is an AllOpsResolver
    is_generic: bool  # it is the parameter of a template, whose caller gives the size


class Interpreter(Struct, frozen=True):
    resolver: tuple[str, ...]  # the words of its second argument
    has_variables: bool | None  # None if an argument may be those, and the file does not show it
    room: int | None  # for how many, if the file shows that


class Declaration(Struct, frozen=True):
    name: str
    element: str  # its type
    is_const: bool
    alignment: int  # 0 if none is given
    unread: tuple[str, ...]  # words of it that the gate does not know, such as another's macros
    lengths: tuple[tuple[str, int], ...]  # each constant that is named as its length
    attributes: tuple[str, ...]  # each but the alignment, such as `__attribute__((used))`
    keywords: tuple[str, ...]  # such as `static`

    @property
    def width(self) -> int:
        return arithmetic.width(self.element.split()) or 1
