"""Find a size in JSON, or in lines of `KEY=value`."""

import re

import msgspec

from mlia_gate.data.units import parse_size
from mlia_gate.errors import GateError, NotFound, suggest
from mlia_gate.formats.c import arithmetic, cpp
from mlia_gate.formats.limits.found import Found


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
