"""A method's table of values, which its calls refer to by index."""

import math
from collections.abc import Sequence

from mlia_gate.formats.executorch.container import Span
from mlia_gate.formats.flatbuffer import Buffer, Table, at

INT, BOOL, DOUBLE, TENSOR, INT_LIST, TENSOR_LISTS = 2, 3, 4, 5, 7, (10, 11)


def starts_of_constants(program: Table, segments: Sequence[Span]) -> list[int]:
    """Return where each buffer of constants starts. Old files have them outside a segment."""
    inline = [table.span(0)[0] for table in program.tables(2)]
    place = program.table(5)
    if inline or not (place and segments):
        return inline
    start, _ = at(segments, place.number(0, "I"), "a segment")
    return [start + offset for offset in place.numbers(1, "Q")]


class Values:
    def __init__(self, method: Table, buffer: Buffer, starts: Sequence[int]) -> None:
        self.all = [(value.number(0, "B"), value.table(1)) for value in method.tables(2)]
        self.buffer, self._starts = buffer, starts

    def __getitem__(self, index: int) -> tuple[int, Table | None]:
        """Return a value's kind and its table."""
        return at(self.all, index, "a value")

    def number(self, index: int) -> float | None:
        kind, value = self[index]
        code = {INT: "q", DOUBLE: "d"}.get(kind)
        number = value.number(0, code) if value and code else None
        return number if number is not None and math.isfinite(number) else None

    def integer(self, index: int) -> int:
        kind, value = self[index]
        return value.number(0, "q") if value and kind == INT else 0

    def integer_lists(self, indices: Sequence[int]) -> tuple[tuple[int, ...], ...]:
        """Return those of these values that are lists of integers."""
        lists = (value for kind, value in map(self.__getitem__, indices) if kind == INT_LIST)
        return tuple(tuple(map(self.integer, items.numbers(0, "q"))) for items in lists if items)

    def contents(self, index: int, size: int) -> bytes:
        """Return a constant tensor's bytes, or none if this file does not hold them."""
        kind, value = self[index]
        number = value.number(5, "I") if value and kind == TENSOR else 0
        if not 0 < number < len(self._starts):
            return b""
        return self.buffer.data[self._starts[number] : self._starts[number] + size]
