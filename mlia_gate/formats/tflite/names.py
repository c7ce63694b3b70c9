"""Engines point at operators by tensor name, and names can be empty, repeated or unprintable."""

import struct

from mlia_gate.data.graph import Graph
from mlia_gate.formats.flatbuffer import Buffer, Table

_NAME_SLOT = 3
_POINTER_SLOTS = (0, 4, 6, 7, 9)
_BYTE_SLOTS = (1, 5, 8)
_BUFFER_SLOT = 2


def are_distinct(graph: Graph) -> bool:
    """Whether each operator's output has a name of its own that an engine prints as it is."""
    names = [tensor.name for op in graph.operators() for tensor in graph.outputs_of(op)]
    text = "".join(names)
    plain = text.isascii() and text.isprintable() and not any(mark in text for mark in "'\"\\")
    derived = {f"{name}_act" for name in names}  # Vela's name for a result before its activation
    return plain and all(names) and len(set(names) - derived) == len(names)


def made_distinct(data: bytes) -> bytes:
    """Return the same model with a new name for each tensor.

    Offsets only point forward. So new tensor tables follow the model, and after them comes a
    second copy of it, in which they find their shapes and quantization.
    """
    import flatbuffers  # noqa: PLC0415

    builder = flatbuffers.Builder(len(data) + 1024)
    builder.Prep(16, len(data))
    copy = builder.CreateByteVector(data) - 4

    def renamed(tensor: Table, name: str) -> int:
        text = builder.CreateString(name)
        builder.StartObject(10)
        builder.PrependUOffsetTRelativeSlot(_NAME_SLOT, text, 0)
        builder.PrependUint32Slot(_BUFFER_SLOT, tensor.number(_BUFFER_SLOT, "I"), 0)
        for slot in filter(tensor.field, _POINTER_SLOTS):
            builder.PrependUOffsetTRelativeSlot(slot, copy - tensor.target(slot), 0)
        for slot in _BYTE_SLOTS:
            builder.PrependUint8Slot(slot, tensor.number(slot, "B"), 0)
        return int(builder.EndObject())

    tables = {
        subgraph.span(0, 4)[0] + 4 * index: renamed(tensor, f"tensor_{number}_{index}")
        for number, subgraph in enumerate(Buffer(data).root().tables(2))
        for index, tensor in enumerate(subgraph.tables(0))
    }
    builder.Finish(copy)
    model = bytearray(data) + bytes(-len(data) % 16) + builder.Output()
    for pointer, table in tables.items():  # a builder counts from the end
        struct.pack_into("<I", model, pointer, len(model) - table - pointer)
    return bytes(model)
