"""How much arithmetic a kernel does."""

import re

from mlia_gate.data.graph import Graph, Operator
from mlia_gate.formats.executorch import cortex_m

_OTHER_PRODUCTS = r"conv|linear|mm|matmul|mv|dot|lstm|gru|rnn|attention|einsum|fft"


def macs(graph: Graph, operator: Operator) -> int | None:
    """Those of convolutions and matrix products. None where the file does not tell."""
    name = cortex_m.layer(operator) or operator.kernel
    inputs, outputs = graph.inputs_of(operator), graph.outputs_of(operator)
    if operator.custom or not name:
        return None
    try:
        if cortex_m.layer(operator) in cortex_m.CONVOLUTIONS:
            data, weights, output = cortex_m.operands(graph, operator)
            swept = data if name == "transpose_conv2d" else output
            return swept.elements * weights.elements // swept.shape[-1]
        if name == "convolution":
            return outputs[0].elements * inputs[1].elements // outputs[0].shape[1]
        if name in ("linear", "mm", "bmm", "batch_matmul", "addmm"):
            return outputs[0].elements * inputs[name == "addmm"].shape[-1]
    except (IndexError, ZeroDivisionError):
        return None
    return None if re.search(rf"(^|_)({_OTHER_PRODUCTS})", name) else 0
