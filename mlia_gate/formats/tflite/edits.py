"""Changes to a copy of a model, to measure what they would gain."""

import struct

from mlia_gate.data.facts import Edit
from mlia_gate.data.graph import Graph
from mlia_gate.formats.flatbuffer import Buffer, Table


def apply(edit: Edit, data: bytes, graph: Graph) -> bytes:
    model = bytearray(data)
    if edit.integer_io:
        _drop_conversions(model, Buffer(data).root(), graph)
    if edit.changes_weights:
        from mlia_gate.formats.tflite import reweighting  # noqa: PLC0415

        reweighting.apply(model, graph, edit)
    return bytes(model)


def first_subgraphs(data: bytes, count: int) -> bytes:
    """Return the model without its later subgraphs."""
    model = bytearray(data)
    struct.pack_into("<I", model, Buffer(data).root().target(2), count)
    return bytes(model)


def _drop_conversions(model: bytearray, root: Table, graph: Graph) -> None:
    conversions = graph.io_conversions()
    for number, table in enumerate(root.tables(2)):
        dropped = {op.index: op for op in conversions if op.subgraph == number}
        inward = {op.inputs[0]: op.outputs[0] for op in dropped.values() if op.type == "QUANTIZE"}
        outward = {op.outputs[0]: op.inputs[0] for op in dropped.values() if op.type != "QUANTIZE"}
        for slot, replacements in ((1, inward), (2, outward)):
            ports = [replacements.get(index, index) for index in table.numbers(slot, "i")]
            struct.pack_into(f"<{len(ports)}i", model, table.span(slot, 4)[0], *ports)
        if dropped:
            start, _ = table.span(3, 4)
            kept = [op.position for index, op in enumerate(table.tables(3)) if index not in dropped]
            offsets = [position - start - 4 * place for place, position in enumerate(kept)]
            struct.pack_into(f"<{len(kept) + 1}I", model, start - 4, len(kept), *offsets)
