"""Find a size in a firmware's files: in C or C++, in JSON, or in lines of `KEY=value`."""

import re
from collections.abc import Callable, Iterable

import msgspec
from msgspec import Struct

from mlia_gate.data.units import parse_size, some
from mlia_gate.errors import GateError, NotFound, suggest
from mlia_gate.formats.c import arithmetic, cpp
from mlia_gate.formats.c.constants import Constants, Value


class Found(Struct, frozen=True):
    size: int
    line: int
    file: str = ""  # if it is not the one that was searched


def in_json(text: str, name: str) -> Found:
    """A step of the dotted name is a key, or an index into a list."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise GateError(f"it is not valid JSON: {error}.") from None
    place = 0
    for step in [name] if isinstance(value, dict) and name in value else name.split("."):
        items = dict(enumerate(value)) if isinstance(value, list) else value
        keys = {str(key): each for key, each in items.items()} if isinstance(items, dict) else {}
        if step not in keys:
            raise NotFound(f"there is no `{name}` in it. {suggest(step, keys) if keys else ''}")
        value, place = keys[step], max(text.find(f'"{step}"', place), place)
    return Found(_size(name, value), text.count("\n", 0, place) + 1)


def in_lines(text: str, name: str) -> Found:
    start = r"\s*(?:[\w.-]+:\s+)?(?:(?:export|override)\s+)*"  # as a Makefile may have it
    pattern = rf"{start}{re.escape(name)}\s*([:?+]?)=([^#]*)(?:#.*)?"
    found = {}
    for number, line in enumerate(text.split("\n"), 1):
        if match := re.fullmatch(pattern, line):
            written = line.strip() if match[1] == "+" else match[2].strip().strip("\"'")
            found[_size(name, written)] = number
    if not found:
        raise NotFound(f"there is no line `{name}=...` in it.")
    if len(found) > 1:
        lines = " and ".join(map(str, sorted(found.values())))
        raise GateError(f"`{name}` has other values on lines {lines}. Keep one.")
    return Found(*found.popitem())


def _size(name: str, value: object) -> int:
    if isinstance(value, str) and len(value) < 200:
        number = arithmetic.value(cpp.preprocess(value).tokens)
        value = value if number is None else number
    try:
        return parse_size(value)
    except GateError:
        # The value is not shown: a pull request may name any file, and reports are public.
        raise GateError(f"`{name}` is not a plain number of bytes, such as 65536.") from None


def in_c(constants: Constants, name: str, shown: Callable[[str], str]) -> Found:
    """`shown` gives a path as reports write it."""
    definitions = constants.named(name)
    if not definitions and name in constants.by_name:
        raise GateError(f"`{name}` is a variable, which may change. Make it `const`.")
    if not definitions:
        raise NotFound(
            f"no constant, macro or array of bytes `{name}` is compiled in it or its includes. "
            "Correct the name, or give the `defines` or `include-dirs` that the build has."
        )
    options = [(each, value) for each in definitions for value in constants.of(each)]
    numbers = {value.number: each for each, value in reversed(options)}
    places = {
        number: Found(number or 0, getattr(each.name, "line", 0), getattr(each.name, "file", ""))
        for number, each in numbers.items()
    }
    settle = how_to_settle(value for _, value in options)
    if len(numbers) > 1:
        listed = " or ".join(
            "another value" if number is None else f"{number:,} ({shown(at.file)}:{at.line})"
            for number, at in list(places.items())[::-1][:6]
        )
        scoped = sorted({"::".join((*each.scope, each.name)) for each in definitions})
        by_scope = f"Name one of {some(scoped, 6)}." if len(scoped) > 1 else "Keep one of them."
        remedy = settle or (by_scope if "#" not in by_scope else "Give them different names.")
        raise GateError(f"`{name}` may be {listed}. {remedy}")
    ((number, found),) = places.items()
    if number is None or not 0 <= number < 2**60:
        words = [word for word in options[0][1].tokens if word.isidentifier()]
        unknown = [word[:60] for word in words if not arithmetic.is_type(word)]
        raise GateError(
            f"`{name}` needs {some(unknown, 4)}, which the gate cannot work out. Give the "
            "`defines` or `include-dirs` that the build has, or name another constant."
            if unknown
            else f"`{name}` is no size in integer arithmetic, or does not fit its type."
        )
    return found


def how_to_settle(values: Iterable[Value]) -> str:
    macros = list(dict.fromkeys(name for value in values for name in value.depends))
    if not macros:
        return ""
    return (
        f"That depends on {some(macros, 8)}. Give the ones that your build sets, as in "
        f'`defines = ["{macros[0]}=1"]`, or `defines = []` for none.'
    )
