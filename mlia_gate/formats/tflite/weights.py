"""Find a model's weights, and blank them where only the model's structure matters."""

import mmap
from collections import defaultdict

from mlia_gate.data.graph import WEIGHTED, Graph, Tensor

# The one constraint of Vela's that reads weights: their sum for one output channel.
_MAX_WEIGHT_SUM = 8_323_072


def editable(graph: Graph) -> list[tuple[str, Tensor]]:
    """Return the weights whose bytes nothing else reads, each with its operator's type."""
    roles: dict[tuple[int, int], set[str]] = defaultdict(set)
    for operator in graph.operators():
        for position, index in enumerate(operator.inputs):
            weighted = position == 1 and operator.type in WEIGHTED and not operator.custom
            roles[operator.subgraph, index].add(operator.type if weighted else "")
    spans = []
    for number, subgraph in enumerate(graph.subgraphs):
        for index in subgraph.outputs:
            roles[number, index].add("")
        spans += [
            (tensor, roles[number, index])
            for index, tensor in enumerate(subgraph.tensors)
            if tensor.constant
        ]
    spans.sort(key=lambda span: span[0].data_start)
    found, end = [], 0
    for place, (tensor, role) in enumerate(spans, 1):
        start, stop = tensor.data_start, tensor.data_start + tensor.data_size
        alone = end <= start and (place == len(spans) or stop <= spans[place][0].data_start)
        if alone and len(role) == 1 and "" not in role and tensor.data_size == tensor.size:
            found.append((next(iter(role)), tensor))
        end = max(end, stop)
    return found


def are_plain(graph: Graph) -> bool:
    """Whether the weights are stored and quantized as a converter would do it.

    Vela can crash as it encodes other weights, and blank ones would hide that.
    """
    for operator in graph.operators():
        if operator.type in WEIGHTED and not operator.custom:
            for tensor in graph.inputs_of(operator)[1:2]:
                highest = 255 if tensor.type == "uint8" else 0
                whole = tensor.data_size in (0, tensor.size)
                if not (whole and tensor.one_zero_point and 0 <= tensor.zero_point <= highest):
                    return False
    return True


def blanked(data: bytes, graph: Graph) -> memoryview | None:
    """Return the model with its large weights at their zero point, or None if it has none.

    Encoding weights is most of a compile, and where an operator runs does not depend on them.
    """
    large = []
    for kind, tensor in editable(graph):
        if tensor.data_size <= 1024 or tensor.type not in ("int8", "uint8", "float32"):
            continue
        channels = 1 if kind == "DEPTHWISE_CONV_2D" or not tensor.shape else tensor.shape[0]
        if tensor.is_float or tensor.elements // channels * 255 <= _MAX_WEIGHT_SUM:
            large.append(tensor)
    if not large:
        return None
    # It starts as zeros, in pages that cost next to nothing until they are written.
    model = memoryview(mmap.mmap(-1, len(data), access=mmap.ACCESS_COPY))
    done = 0
    for tensor in large:
        model[done : tensor.data_start] = data[done : tensor.data_start]
        done = tensor.data_start + tensor.data_size
        if not tensor.is_float and (zero := tensor.zero_point & 0xFF):
            model[tensor.data_start : done] = bytes([zero]) * tensor.data_size
    model[done:] = data[done:]
    return model
