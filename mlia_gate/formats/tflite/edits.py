"""Changes to a copy of a model, to measure what they would gain."""

import struct
from typing import TYPE_CHECKING

from mlia_gate.data.facts import Edit
from mlia_gate.data.graph import Graph
from mlia_gate.formats.flatbuffer import Buffer, Table
from mlia_gate.formats.tflite import weights

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def apply(edit: Edit, data: bytes, graph: Graph) -> bytes:
    model = bytearray(data)
    if edit.integer_io:
        _drop_conversions(model, Buffer(data).root(), graph)
    if edit.changes_weights:
        _edit_weights(model, graph, edit)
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


def _edit_weights(model: bytearray, graph: Graph, edit: Edit) -> None:
    import numpy as np

    for kind, tensor in weights.editable(graph):
        if tensor.type not in ("int8", "uint8") or not tensor.shape or abs(tensor.zero_point) > 255:
            continue
        stored = np.frombuffer(model, tensor.type, tensor.data_size, tensor.data_start)
        values = stored.astype(np.int16) - np.int16(tensor.zero_point)
        if edit.prune == "2:4":
            if kind != "DEPTHWISE_CONV_2D" and tensor.shape[-1] % 4 == 0:
                groups = values.reshape(-1, 4)
                smallest = np.argsort(np.abs(groups), axis=1, kind="stable")[:, :2]
                np.put_along_axis(groups, smallest, 0, axis=1)
        elif edit.prune:
            values[np.argsort(np.abs(values), kind="stable")[: int(values.size * edit.prune)]] = 0
        if edit.clusters:
            values = _clustered(values, edit.clusters, keep_zero=bool(edit.prune))
        stored[:] = values + tensor.zero_point


def _clustered(values: "NDArray[np.int16]", count: int, keep_zero: bool) -> "NDArray[np.int16]":
    """Run k-means on the histogram, from evenly spaced centres."""
    import numpy as np

    levels = np.arange(values.min(), values.max() + 1)
    occurrences = np.bincount(values - levels[0])
    centres = np.linspace(levels[0], levels[-1], count)
    for _ in range(20):
        if keep_zero:  # pruned weights stay pruned
            centres[np.abs(centres).argmin()] = 0
        nearest = np.abs(levels[:, None] - centres).argmin(axis=1)
        table = np.rint(centres[nearest]).astype(np.int16)
        members = np.bincount(nearest, occurrences, count)
        means = np.bincount(nearest, occurrences * levels, count) / np.maximum(members, 1)
        centres = np.where(members > 0, means, centres)
    clustered: NDArray[np.int16] = table[values - levels[0]]
    return clustered
