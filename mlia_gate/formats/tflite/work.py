"""How much arithmetic an operator does, and whether a graph's shapes are known."""

import math

from mlia_gate.data.graph import WEIGHTED, Graph, Operator, Tensor

_RECURRENT = {
    "LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM",
    "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN", "SVDF",
}  # fmt: skip
_POOLS = {"AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"}
_TRANSPOSED = {"TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"}
_COUNTED = {*_RECURRENT, *_POOLS, *WEIGHTED, *_TRANSPOSED, "CONV_3D", "BATCH_MATMUL"}
_OPAQUE = ("BUILTIN_", "STABLEHLO_", "WHILE", "DELEGATE", "CALL_SUBGRAPH")


def is_dynamic(tensor: Tensor) -> bool:
    """Whether a dimension other than the batch is only known at run time."""
    return min(tensor.signature[1:], default=0) < 0


def has_dynamic_shapes(graph: Graph) -> bool:
    return any(map(is_dynamic, graph.tensors()))


def macs(graph: Graph, operator: Operator) -> int | None:
    """Count multiply-accumulates, or return None where the file does not tell.

    Pooling counts one for each element of each window, as it does in Vela.
    """
    if operator.custom or operator.type.startswith(_OPAQUE):
        return None
    if operator.type not in _COUNTED:
        return 0
    inputs, outputs = graph.inputs_of(operator), graph.outputs_of(operator)
    if any(map(is_dynamic, inputs + outputs)):
        return None
    try:
        return _count(operator, inputs, outputs[0])
    except (IndexError, ZeroDivisionError):  # it lacks a tensor or a dimension that its type has
        return None


def _count(operator: Operator, inputs: list[Tensor], output: Tensor) -> int:
    if operator.type in _POOLS:
        return output.elements * operator.window
    weights = inputs[1]
    if operator.type in _TRANSPOSED:
        return inputs[2].elements * math.prod(weights.shape[:-1])
    if operator.type in _RECURRENT:
        matrices = (each for each in inputs[1:] if len(each.shape) == 2 and not each.variable)
        return math.prod(inputs[0].shape[:-1]) * sum(matrix.elements for matrix in matrices)
    if operator.type == "BATCH_MATMUL":  # either side may be transposed
        return output.elements * math.prod(inputs[0].shape[-2:]) // output.shape[-2]
    return output.elements * weights.elements // output.shape[-1]
