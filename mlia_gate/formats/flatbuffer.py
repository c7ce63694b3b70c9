"""A bounds-checked FlatBuffers reader.

Generated bindings check no bounds and import numpy, which takes longer than a whole cached run.
"""

from collections.abc import Sequence
from struct import Struct, calcsize, unpack_from
from struct import error as StructError
from typing import Any, TypeVar

from mlia_gate.errors import GateError, ModelError

_Item = TypeVar("_Item")
_OFFSET = Struct("<I").unpack_from
_SIGNED_OFFSET = Struct("<i").unpack_from


def damaged(detail: str) -> ModelError:
    return ModelError(f"the file is cut short or damaged ({detail}). Copy or export it again.")


def at(items: Sequence[_Item], index: int, what: str) -> _Item:
    if not 0 <= index < len(items):
        raise damaged(f"it refers to {what} that does not exist")
    return items[index]


def limit_operators(count: int, most: float) -> None:
    if count > most:
        raise GateError(
            f"it has {count:,} operators, over the limit of {most:,}. "
            "Raise `operators` under [limits] in the policy."
        )


class Buffer:
    """The bytes of a file, and an account of how much has been read from them."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.end = 0  # of the last object seen
        self._size = len(data) & ~3  # a writer pads to four bytes
        # Offsets may share objects, so a small file could otherwise take without end to read.
        self._allowance = 4 * len(data) + 65536
        self._vtables: dict[int, tuple[int, tuple[int, ...]]] = {}

    def claim(self, start: int, size: int) -> None:
        end = start + size
        if start < 0 or end > self._size:
            raise damaged("it points past its own end")
        if end > self.end:
            self.end = end

    def spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise damaged("its parts overlap")

    def follow(self, position: int) -> int:
        target: int = position + _OFFSET(self.data, position)[0]
        self.claim(target, 4)
        return target

    def root(self) -> "Table":
        self.claim(0, 8)
        return Table(self, self.follow(0))

    def vtable(self, position: int) -> tuple[int, tuple[int, ...]]:
        """Return a table's size and the offset of each of its fields."""
        if position not in self._vtables:
            self.claim(position, 4)
            length, size = unpack_from("<HH", self.data, position)
            if length < 4 or length % 2:
                raise damaged("a table has no valid layout")
            self.claim(position, length)
            self.spend(length)
            fields = unpack_from(f"<{length // 2 - 2}H", self.data, position + 4)
            # Tables of several sizes may share a layout, so the stated size is only a bound.
            if any(offset >= size or 0 < offset < 4 for offset in fields):
                raise damaged("a field lies outside its table")
            self._vtables[position] = max(fields, default=3) + 1, fields
        return self._vtables[position]


class Table:
    """One table. Fields go by slot: their place in the schema."""

    __slots__ = ("_buffer", "_fields", "position")

    def __init__(self, buffer: Buffer, position: int) -> None:
        self._buffer = buffer
        self.position = position
        size, self._fields = buffer.vtable(position - _SIGNED_OFFSET(buffer.data, position)[0])
        buffer.claim(position, size)
        buffer.spend(8)

    def field(self, slot: int) -> int:
        """Return where a field lies in the file, or 0 if it is absent."""
        offset = self._fields[slot] if slot < len(self._fields) else 0
        return offset and self.position + offset

    def target(self, slot: int) -> int:
        """Return where the object that a field points to lies, or 0."""
        if not (position := self.field(slot)):
            return 0
        self._buffer.claim(position, 4)
        return self._buffer.follow(position)

    def number(self, slot: int, code: str) -> int:
        if not (position := self.field(slot)):
            return 0
        try:
            value: int = unpack_from(f"<{code}", self._buffer.data, position)[0]
        except StructError:
            raise damaged("it points past its own end") from None
        return value

    def span(self, slot: int, width: int = 1) -> tuple[int, int]:
        """Return where a vector's elements start, and how many there are."""
        if not (position := self.target(slot)):
            return 0, 0
        count = _OFFSET(self._buffer.data, position)[0]
        self._buffer.claim(position + 4, count * width)
        return position + 4, count

    def numbers(self, slot: int, code: str) -> tuple[Any, ...]:
        width = calcsize(code)
        start, count = self.span(slot, width)
        self._buffer.spend(count * width)
        return unpack_from(f"<{count}{code}", self._buffer.data, start) if count else ()

    def text(self, slot: int) -> str:
        start, count = self.span(slot)
        if start:
            self._buffer.claim(start, count + 1)
            self._buffer.spend(count)
        try:
            return self._buffer.data[start : start + count].decode()
        except UnicodeDecodeError:
            raise damaged("a name is not UTF-8") from None

    def table(self, slot: int) -> "Table | None":
        position = self.target(slot)
        return Table(self._buffer, position) if position else None

    def tables(self, slot: int) -> list["Table"]:
        start, count = self.span(slot, 4)
        buffer = self._buffer
        return [Table(buffer, buffer.follow(item)) for item in range(start, start + 4 * count, 4)]
