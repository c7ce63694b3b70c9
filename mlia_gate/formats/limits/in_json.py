"""Find a size in JSON."""

import json
from collections.abc import Iterator

from msgspec.structs import replace

from mlia_gate.data.references import Reference, Refusal, WayOut
from mlia_gate.errors import GateError, suggest
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.number import size_of, why_no_size

_MOST_OFFERED = 4
_MOST_LISTED = 50
_DEEPEST = 8  # of the keys that are offered


def in_json(text: str, where: Reference) -> Found:
    """Follow a dotted name, each step of which is a key or an index into a list."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GateError(f"it is not valid JSON: {error}.") from None
    name, value, offset = where.name, document, 0
    for step in [name] if name in _members(document) else name.split("."):
        members = _members(value)
        if step not in members:
            hint = suggest(step, members) if 0 < len(members) <= _MOST_LISTED else ""
            ways_out = _namesakes(document, where)
            raise Refusal(f"there is no `{name}` in it. {hint}", *ways_out, is_gone=True)
        value, offset = members[step], max(text.find(f'"{step}"', offset), offset)
    if (size := _size(value)) is None:
        raise GateError(f"`{name}` {why_no_size(value if isinstance(value, str) else '')}.")
    return Found(size, text.count("\n", 0, offset) + 1)


def _members(value: object) -> dict[str, object]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _size(value: object) -> int | None:
    return size_of(str(value)) if isinstance(value, str | int | float) else None


def _namesakes(document: object, where: Reference) -> list[WayOut]:
    """Offer the sizes that have the name's last key, elsewhere in the document."""
    ways_out: list[WayOut] = []
    for steps, value in _values_of(where.name.rpartition(".")[2], document, ()):
        if len(ways_out) < _MOST_OFFERED and (size := _size(value)) is not None:
            ways_out.append(WayOut(f"This is {size:,}.", replace(where, name=".".join(steps))))
    return ways_out


def _values_of(
    key: str, parent: object, steps: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], object]]:
    """Yield each value of a key that a dotted name can reach, with the steps to it."""
    for step, value in _members(parent).items():
        if step == key:
            yield (*steps, step), value
        elif len(steps) < _DEEPEST and step.replace("-", "_").replace("_", "").isalnum():
            yield from _values_of(key, value, (*steps, step))
