"""Cut a CMake file into commands, and their arguments."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from mlia_gate.errors import GateError

_TOKEN = r"""(?xs)
    (?P<skipped> \s++ | \#\[(=*+)\[.*?(?:\]\2\]|\Z) | \#[^\n]*+ )
  | \[(=*+)\[\n?(?P<bracket>.*?)(?:\]\3\]|\Z)
  | "(?P<quoted>(?:[^"\\]++|\\.)*+)"?
  | (?P<unquoted>(?:\$\(\w*+\)|[^\s()\#"\\]|\\.?|"(?:[^"\\\n()\#]|\\.)*+")++)
  | (?P<parenthesis>[()])
"""


class Argument(Struct, frozen=True):
    text: str
    style: Literal["bracket", "quoted", "unquoted"]


class Command(Struct, frozen=True):
    name: str  # in lower case
    arguments: tuple[Argument, ...]
    line: int

    def __str__(self) -> str:
        return f"`{self.name}` on line {self.line}"


def commands(text: str) -> Iterator[Command]:
    """Yield each command. It raises if the text is not a series of them."""
    name, depth, line, first_line = "", 0, 1, 1
    arguments: list[Argument] = []
    for match in re.finditer(_TOKEN, text):
        token = match[0]
        if match["skipped"]:
            pass
        elif not name and token.isidentifier():
            name, first_line = token.lower(), line
        elif not name or (depth == 0 and token != "("):
            raise GateError(f"line {line} holds no command of CMake's.")
        elif match["parenthesis"]:
            depth += 1 if token == "(" else -1
            if depth == 0:
                yield Command(name, tuple(arguments), first_line)
                name, arguments = "", []
            elif (token, depth) != ("(", 1):
                arguments.append(Argument(token, "unquoted"))
        else:
            arguments.append(_argument(match))
        line += token.count("\n")
    if name:
        raise GateError(f"`{name}` on line {first_line} has no end.")


def _argument(match: re.Match[str]) -> Argument:
    if match["quoted"] is not None:
        return Argument(match["quoted"].replace("\\\n", ""), "quoted")
    if match["bracket"] is not None:
        return Argument(match["bracket"], "bracket")
    return Argument(match[0], "unquoted")
