"""How a C file declares its model's array, and the length that it gives beside it."""

import itertools
import re

from mlia_gate.formats.c import arithmetic, cpp
from mlia_gate.formats.c.array import MODEL
from mlia_gate.formats.c.constants import Constants
from mlia_gate.formats.c.findings import Declaration
from mlia_gate.formats.c.layout import Layout
from mlia_gate.formats.c.tokens import outside_brackets, split

_ALIGNERS = {"alignas", "_Alignas", "aligned", "__aligned__", "__aligned", "__ALIGNED"}
_ATTRIBUTES = {"__attribute__", "__attribute", "__declspec", *_ALIGNERS}
_KEYWORDS = {"const", "constexpr", "static", "extern", "inline", "volatile", "signed", "PROGMEM"}
_KEYWORDS |= {"std", "array", "u8", "constinit"}
_LISTS = {"__attribute__((": "))", "__attribute((": "))", "__declspec(": ")", "[[": "]]"}


def of(unit: cpp.Unit) -> Declaration | None:
    tokens = unit.tokens
    marked = [at for at, token in enumerate(tokens) if token in (MODEL, cpp.EMBEDDED)]
    if len(marked) != 1:
        return None
    constants = Constants(unit)
    head = _statement(constants.layout, marked[0] - (tokens[marked[0] - 1] == "{"))
    words = outside_brackets(head)
    sized = (word for word, after in itertools.pairwise(words) if after == "[")
    name = next(sized, "") or next(filter(_is_unknown, reversed(words)), "")
    if not name:
        return None
    # An alignment on an earlier `extern` declaration holds too.
    earlier = [at for at in range(marked[0] - len(head) - 2) if tokens[at] == name][:16]
    heads = [_statement(constants.layout, split(tokens, at, 200)[1] - 1) for at in earlier]
    heads = [head, *(each for each in heads if "extern" in each)]
    alignments = [number for each in heads for number in _alignments(each, constants, marked[0])]
    is_array = "*" not in words
    unread = [word for word in words if word != name and _is_unknown(word)]
    if None in alignments:
        unread.append("its alignment")
    return Declaration(
        str(name),
        " ".join(filter(arithmetic.is_type, head[: head.index(name)])) or "unsigned char",
        is_array and "volatile" not in words and ("const" in words or "constexpr" in words),
        max(filter(None, alignments), default=0) if is_array else 0,
        tuple(map(str, unread)),
        tuple(_lengths(name, constants)),
        tuple(dict.fromkeys(attribute for each in heads for attribute in _attributes(each))),
        tuple(str(word) for word in words if word in _KEYWORDS or word == '"C"'),
    )


def _attributes(head: list[str]) -> list[str]:
    found: list[str] = []
    for at, length in itertools.product(range(len(head)), (2, 3)):
        if (opening := "".join(head[at : at + length])) in _LISTS:
            parts = (p for p in split(head, at + length)[0] if p and _ALIGNERS.isdisjoint(p))
            found += (f"{opening}{''.join(part)}{_LISTS[opening]}" for part in parts)
    return found


def _is_unknown(word: str) -> bool:
    known = word in _KEYWORDS or word in _ATTRIBUTES or arithmetic.is_type(word)
    return word.isidentifier() and not known


def _statement(layout: Layout, end: int) -> list[str]:
    """Return the statement that ends here, from its last `#if` or the like."""
    return [*itertools.takewhile(lambda word: word[0] != "#", layout.head(end)[::-1])][::-1]


def _alignments(head: list[str], constants: Constants, place: int) -> list[int | None]:
    found: list[int | None] = []
    for at, token in enumerate(head):
        if token in _ALIGNERS and head[at + 1 : at + 2] == ["("]:
            argument = split(head, at + 2)[0][0]
            numbers = [each.number for each in constants.values(argument, place)]
            least = None if None in numbers else min(filter(None, numbers), default=0)
            found.append(arithmetic.width(argument) or least)
    return found


def _lengths(array: str, constants: Constants) -> list[tuple[str, int]]:
    """`model_len`, `model_size`, `MODEL_LENGTH` and the like, for the array `model`."""
    stem = re.escape(array.replace("_", ""))
    found = []
    for name in dict.fromkeys([*constants.macros.history, *constants.layout.uses]):
        # Beside an array that is only called `model`, `MODEL_SIZE` may as well be its input's.
        endings = "len|length|size" if "_" in array or name.startswith(array) else "len|length"
        if re.fullmatch(rf"(?i)k?{stem}({endings})", name.replace("_", "")):
            namesakes = constants.definitions(name)
            definitions = [each for each in namesakes if not each.is_local] or namesakes
            numbers = {value.number for each in definitions for value in constants.of(each)}
            if len(numbers) == 1 and (number := numbers.pop()) is not None:
                found.append((str(name), number))
    return found
