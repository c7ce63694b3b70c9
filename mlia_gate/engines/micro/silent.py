"""Where the file alone shows that a kernel, in any build, aborts or computes wrongly."""

import math
from collections.abc import Iterator

from mlia_gate.data.graph import Graph, Operator
from mlia_gate.engines.micro.cmsis_nn import Fault
from mlia_gate.formats.tflite import NO_SPARSITY

_LEAST_SOFTMAX_SCALE = 2.0**-26  # times beta
_DILATION = (
    "It comes from a dilated convolution. Export with a fixed batch size, as in "
    "`keras.Input(shape, batch_size=1)`, so that the converter makes one CONV_2D of it."
)


def faults(graph: Graph, op: Operator) -> Iterator[Fault]:
    inputs, outputs = graph.inputs_of(op), graph.outputs_of(op)
    if any(tensor.sparse for tensor in inputs):
        yield Fault(
            "TFLite Micro reads sparse weights as dense ones, and gives wrong outputs",
            NO_SPARSITY,
        )
    if op.custom or not (inputs and outputs):
        return
    data, output = inputs[0], outputs[0]
    if op.type == "SOFTMAX" and data.type == "int8" and data.scales and op.numbers:
        if data.scale * op.numbers[0] <= _LEAST_SOFTMAX_SCALE:
            yield Fault(
                f"TFLite Micro aborts on an input scale of {data.scale:.3g}",
                "The logits were nearly all zero in calibration. Train the model, and calibrate "
                "it with real data.",
            )
    elif op.type == "SPACE_TO_BATCH_ND" and (axes := len(op.numbers) // 3):
        block, paddings = op.numbers[:axes], op.numbers[axes:]
        if output.shape[:1] != (math.prod(data.shape[:1]) * math.prod(block),):
            reason = "TFLite Micro keeps its stored output shape, which lacks the block's batch"
            yield Fault(f"{reason}, and gives wrong outputs", _DILATION)
        elif any(paddings) and output.zero_point:
            reason = f"TFLite Micro pads with 0 in place of the zero point {output.zero_point}"
            yield Fault(reason, f"{_DILATION} Or pad with a `ZeroPadding2D` before it.")
