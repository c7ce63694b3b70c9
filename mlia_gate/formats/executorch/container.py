"""The files around a program: its bundle, its segments, and the `.ptd` of its weights."""

from struct import unpack_from

from mlia_gate.errors import ModelError
from mlia_gate.formats.flatbuffer import Buffer, Table, damaged

Span = tuple[int, int]  # a start and a size


def unbundled(data: bytes) -> bytes:
    """A `.bpte` holds a program and its test cases."""
    if data[4:8] != b"BP08":
        return data
    start, size = Buffer(data).root().span(2)
    if data[start + 4 : start + 8] != b"ET12":
        raise damaged("its bundle holds no program")
    return data[start : start + size]


def segments(data: bytes, program: Table) -> list[Span]:
    """They follow the flatbuffer, at the base that the header gives."""
    has_header = data[8:12] == b"eh00" and len(data) >= 32
    size, base = unpack_from("<QQ", data, 16) if has_header else (0, 0)
    if size > len(data):
        raise damaged("it is shorter than its header says")
    return _spans(data, program.tables(4), base)


def _spans(data: bytes, tables: list[Table], base: int) -> list[Span]:
    spans = [(base + table.number(0, "Q"), table.number(1, "Q")) for table in tables]
    if any(size and (not base or start + size > len(data)) for start, size in spans):
        raise damaged("a segment ends past the end of the file")
    return spans


def keys(data: bytes) -> set[str]:
    """The names of what a `.ptd` holds."""
    if data[4:12] != b"FT01FH01" or len(data) < 48:
        raise ModelError("it is not a `.ptd` file. Export it again.")
    root, (base,) = Buffer(data).root(), unpack_from("<Q", data, 32)
    _spans(data, root.tables(1), base)
    return {table.text(0) for table in root.tables(2)}
