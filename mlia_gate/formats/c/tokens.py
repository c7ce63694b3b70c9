"""Cut C or C++ text into lines of tokens."""

import functools
import itertools
import re

# Each alternative matches once it has begun, closed or not, so nothing is scanned twice.
_TOKEN = r"""(?xs)
    //[^\n]* | /\*.*?(?:\*/|\Z)
  | (?:u8|[uUL])?R"([^\s()\\]{0,16})\(.*?(?:\)\1"|\Z)
  | "(?:[^"\\\n]|\\[^\n])*+"? | '(?:[^'\\\n]|\\[^\n])*+'?
  | (?P<data>\d\w*+(?:\s*+,\s*+(?:\([\w ]++\)[ ]?)?-?\d\w*+){7,}+)
  | \d(?:'?\w|\.)*+
  | (?P<name>\w+)
  | -> | :: | \#\# | && | \|\| | [=!<]= | \n | \S
"""
_CONTINUED = r"(?m)^(?:[^\n]*+(?<=\\)\n)++[^\n]*"
_SPELLED_OUT = {"and": "&&", "or": "||", "not": "!", "not_eq": "!="}
_NUMBERS = "__many_numbers__"  # an array's millions of numbers are one token


class Name(str):
    """An identifier, which knows where it was written."""

    __slots__ = ("file", "line")
    file: str
    line: int


@functools.lru_cache(1024)  # many files include the same headers
def lines(source: str, file: str) -> list[list[str]]:
    """A macro's name keeps its `(` if it takes parameters, as only the spacing shows that."""
    text, continued = re.subn(r"\\[ \t]*+\n", "\\\\\n", source)
    if continued:
        text = re.sub(_CONTINUED, _joined, text)
    found, number, end_of_name = [line := list[str]()], 1, -1
    for match in re.finditer(_TOKEN, text):
        token = match[0]
        if match["name"] and token not in _SPELLED_OUT:
            line.append(name := Name(token))
            name.file, name.line, end_of_name = file, number, match.end()
        elif token == "\n":
            found.append(line := [])
        elif token == "(" and match.start() == end_of_name and line[-4:-1] == ["#", "define"]:
            line[-1] += "("
        elif not token.startswith(("//", "/*")):
            line.append(_NUMBERS if match["data"] else _SPELLED_OUT.get(token, token))
        number += token.count("\n")
    return list(filter(None, found))


def has_more_than(most: int, source: str) -> bool:
    """Count a text's tokens, comments and line ends. That is far quicker than cutting it."""
    return len(source) > most and any(itertools.islice(re.finditer(_TOKEN, source), most, None))


def _joined(match: re.Match[str]) -> str:
    """Join continued lines. Later lines keep their numbers."""
    return match[0].replace("\\\n", "") + "\n" * match[0].count("\n")


def split(
    tokens: list[str], start: int, most: int = 4096, parameters: int = 0
) -> tuple[list[list[str]], int]:
    """Return the arguments that start here, after a bracket, and the index after the closing one.

    For a macro, give the number of its `parameters`. Only round brackets then count.
    """
    opening, closing = ("(", ")") if parameters else ("({[", ")}]")
    parts, nesting, index = [list[str]()], 0, start
    for index in range(start, min(len(tokens), start + most)):
        token = tokens[index]
        nesting += (token in opening) - (token in closing)
        if nesting < 0 or (token == ";" and not (nesting or parameters)):
            break
        if token == "," and not nesting and len(parts) != parameters:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts, index + 1


def outside_brackets(tokens: list[str]) -> list[str]:
    """Drop what stands in round or square brackets, and keep the opening bracket."""
    words, nesting = [], 0
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        if not nesting and (token, following) != ("[", "["):
            words.append(token)
        nesting += (token in ("(", "[")) - (token in (")", "]"))
    return words
