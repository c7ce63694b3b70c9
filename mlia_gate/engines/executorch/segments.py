"""Where the Ethos-U backend cannot copy between a call's tensors and the NPU's memory."""

import math

from mlia_gate.data.graph import TYPE_BITS, Graph, NpuPort, Operator, Tensor
from mlia_gate.data.units import plural

_INPUT_TYPES = ("int8", "uint8", "int16", "int32", "bool")


def fault(graph: Graph, operator: Operator) -> str:
    """Return how an NPU segment disagrees with the tensors that it is given, or nothing."""
    ports = graph.call_of(operator).npu_ports
    if ports is None:
        return ""
    (inputs, outputs), tensors = ports, graph.arguments_of(operator)
    if len(tensors) != len(inputs) + len(outputs):
        has = f"{plural(len(inputs), 'input')} and {plural(len(outputs), 'output')}"
        return f"has {has} on the NPU, and is given {plural(len(tensors), 'tensor')}"
    for number, (port, tensor) in enumerate(zip(inputs, tensors, strict=False)):
        if not _can_fill(port, tensor):
            return f"reads its input {number} {_contrast(port, tensor)}"
    for number, (port, tensor) in enumerate(zip(outputs, tensors[len(inputs) :], strict=True)):
        if not _can_take(port, tensor):
            return f"writes its output {number} {_contrast(port, tensor)}"
    return ""


def _can_fill(port: NpuPort, tensor: Tensor) -> bool:
    has_its_length = tensor.elements == math.prod(port.shape) or -1 in tensor.signature
    return tensor.type in _INPUT_TYPES and _has_its_width(port, tensor) and has_its_length


def _can_take(port: NpuPort, tensor: Tensor) -> bool:
    """The backend drops the padding after each row, and unpacks 4-bit values to int8."""
    if -1 in tensor.signature:
        return _has_its_width(port, tensor)
    rows, row_size = math.prod(port.shape[:-1]), port.shape[-1] * port.element_size
    if tensor.size == rows * row_size:
        return True
    is_padded = tensor.size < rows * row_size and tensor.size % rows == 0
    is_packed = tensor.type == "int8" and tensor.size == 2 * rows * row_size
    return _has_its_width(port, tensor) and (is_padded or is_packed)


def _has_its_width(port: NpuPort, tensor: Tensor) -> bool:
    return TYPE_BITS.get(tensor.type) == 8 * port.element_size


def _contrast(port: NpuPort, tensor: Tensor) -> str:
    given = f"{tensor.type} {list(tensor.shape)}" if tensor.type else "no tensor"
    elements = plural(math.prod(port.shape), "element")
    return f"as {elements} of {port.element_size} B, and is given {given}"
