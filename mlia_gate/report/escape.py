"""Keep text as text in GitHub's Markdown: no HTML, link, mention, emphasis or broken table."""

import re

from mlia_gate.report.plain import plain

_LONGEST = 1000
_OUR_LINK = re.compile(r"https://ai\.google\.dev/edge/litert/models/ops_(select|custom)")
# GitHub links these even after a backslash. Only a code span stops it.
_LINKED = re.compile(r"@|#\d|://|www\.|GH-\d|:[\w+-]+:|mailto:|xmpp:", re.I)
_SPECIAL = re.compile(r"[\\`*<\[\]&~|$]|(?<![^\W_])_|_(?![^\W_])")
_STARTS_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+>#=]))")


class Safe(str):
    """Markdown that is already escaped."""


def _line(text: object) -> str:
    line = plain(str(text))
    return line if len(line) <= _LONGEST else line[:_LONGEST] + "…"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: object) -> Safe:
    """A code span."""
    line = _line(text).strip()
    fence, pad = _fence(line, 1), " " if "`" in line else ""
    return Safe(f"{fence}{pad}{line}{pad}{fence}" if line else "")


def cell(text: object) -> Safe:
    """A code span in a table, where a pipe would end the cell even between backticks."""
    return Safe(code(text).replace("|", "\\|"))


def block(lines: list[str], language: str = "") -> Safe:
    body = "\n".join(map(_line, lines))
    fence = _fence(body, 3)
    return Safe(f"{fence}{language}\n{body}\n{fence}")


def prose(text: object) -> Safe:
    """A sentence in which backticks mark code."""
    if isinstance(text, Safe):
        return text
    pieces: list[str] = []
    for number, piece in enumerate(re.split(r"`([^`]+)`", _line(text).strip())):
        pieces += [code(piece)] if number % 2 else map(_word, re.split("( )", piece))
    result = ""
    for piece in filter(None, pieces):  # spans that touch would merge their backticks
        result += " " + piece if result.endswith("`") and piece.startswith("`") else piece
    return Safe(_STARTS_BLOCK.sub(r"\1\\", result))


def _word(word: str) -> str:
    if _OUR_LINK.fullmatch(word):
        return word
    return code(word) if _LINKED.search(word) else _SPECIAL.sub(r"\\\g<0>", word)
