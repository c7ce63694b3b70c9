"""How much arithmetic a kernel does."""

import re

from mlia_gate.data.graph import Graph, Operator

_OTHER_PRODUCTS = r"conv|linear|mm|matmul|mv|dot|lstm|gru|rnn|attention|einsum|fft"


def macs(graph: Graph, operator: Operator) -> int | None:
    """Those of convolutions and matrix products. None where the file does not tell."""
    name = operator.type.partition("::")[2].partition(".")[0].removeprefix("quantized_")
    inputs, outputs = graph.inputs_of(operator), graph.outputs_of(operator)
    if operator.custom or not name:
        return None
    try:
        if name in ("convolution", "conv2d", "depthwise_conv2d"):
            return outputs[0].elements * inputs[1].elements // outputs[0].shape[1]
        if name in ("linear", "mm", "bmm", "addmm"):
            return outputs[0].elements * inputs[name == "addmm"].shape[-1]
    except (IndexError, ZeroDivisionError):
        return None
    return None if re.search(rf"(^|_)({_OTHER_PRODUCTS})", name) else 0
