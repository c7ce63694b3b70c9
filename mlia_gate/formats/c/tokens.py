"""Cut C or C++ text into lines of tokens."""

import re
from collections.abc import Iterator

# Each alternative matches once it has begun, closed or not, so nothing is scanned twice.
_TOKEN = r"""(?xs)
    //[^\n]* | /\*.*?(?:\*/|\Z)
  | (?:u8|[uUL])?R"([^\s()\\]{0,16})\(.*?(?:\)\1"|\Z)
  | "(?:[^"\\\n]|\\[^\n])*+"? | '(?:[^'\\\n]|\\[^\n])*+'?
  | (?P<data>\d\w*+(?:\s*+,\s*+(?:\([\w ]++\)[ ]?)?-?\d\w*+){7,}+)
  | \d(?:'?\w|\.)*+
  | (?P<name>(?<=define[ \t])\w++\( | \w+)
  | -> | :: | \#\# | && | \|\| | [=!<]= | \n | \S
"""
_CONTINUED = r"(?m)^(?:[^\n]*+(?<=\\)\n)++[^\n]*"


class Name(str):
    """An identifier, which knows where it was written."""

    file = ""
    line = 0


def lines(source: str, file: str) -> Iterator[list[str]]:
    """A macro's name keeps its `(` if it takes parameters, as only the spacing shows that."""
    text = source.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\\\n" in text:
        text = re.sub(_CONTINUED, _joined, text)
    line: list[str] = []
    number = 1
    for match in re.finditer(_TOKEN, text):
        token = match[0]
        number += token.count("\n")
        if match["name"]:
            line.append(name := Name(token))
            name.file, name.line = file, number
        elif token == "\n":
            if line:
                yield line
            line = []
        elif not token.startswith(("//", "/*")):
            line.append("0" if match["data"] else token)  # an array's millions of numbers are one
    if line:
        yield line


def _joined(match: re.Match[str]) -> str:
    """Later lines keep their numbers."""
    return match[0].replace("\\\n", "") + "\n" * match[0].count("\n")


def split(tokens: list[str], start: int, most: int = 4096) -> tuple[list[list[str]], int]:
    """The arguments that start here, after a bracket, and the index after the closing one."""
    parts: list[list[str]] = [[]]
    nesting, index = 0, start
    for index in range(start, min(len(tokens), start + most)):
        token = tokens[index]
        nesting += (token in ("(", "{", "[")) - (token in (")", "}", "]"))
        if nesting < 0 or (token == ";" and not nesting):
            break
        if token == "," and not nesting:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts, index + 1
