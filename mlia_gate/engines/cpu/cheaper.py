"""Find a nearby form of a layer that takes a cheaper path through the kernels."""

import contextlib
from collections.abc import Iterator

from msgspec.structs import replace

from mlia_gate.data.graph import WEIGHTED, Tensor
from mlia_gate.data.units import show_ratio
from mlia_gate.engines.cpu.call import Call, OddShapes
from mlia_gate.engines.cpu.price import price
from mlia_gate.engines.micro.window import side, up

_LEAST_SAVING = 0.1


def cheaper(call: Call) -> str:
    """Say which change would save the most, and how much. It is empty if none saves much."""
    now, _ = price(call)
    savings = {}
    for change, other in _forms(call):
        with contextlib.suppress(OddShapes):
            savings[change] = 1 - price(other)[0] / now
    best = max(savings, key=savings.__getitem__, default="")
    if not best or savings[best] < _LEAST_SAVING:
        return ""
    return f"{best}, it would take about {show_ratio(min(round(savings[best], 2), 0.99))} less"


def _forms(call: Call) -> Iterator[tuple[str, Call]]:
    operator, (data, second), output = call.operator, call.inputs[:2], call.output
    if operator.type in WEIGHTED:
        yield "With channels in multiples of four", _in_fours(call)
        if data.type != "int8" or second.type != "int8":
            inputs = [replace(data, type="int8"), replace(second, type="int8")]
            yield "In int8", replace(call, inputs=inputs)
    if operator.type == "DEPTHWISE_CONV_2D":
        inputs = [replace(data, shape=(*data.shape[:-1], side(output, -1))), second]
        yield "With a depth multiplier of 1 on as many channels", replace(call, inputs=inputs)
        yield "Without dilation", replace(call, operator=replace(operator, dilations=(1, 1)))
    elif operator.type in ("ADD", "MUL"):
        yield "With operands of one shape", replace(call, inputs=[output, output])
    elif operator.type == "MEAN" and len(data.shape) == 4 and sorted(operator.numbers) == [1, 2]:
        pool = replace(operator, type="AVERAGE_POOL_2D", numbers=data.shape[1:3])
        pooled = replace(output, shape=(data.shape[0], 1, 1, data.shape[3]))
        yield "As an average pool of the whole image", replace(call, operator=pool, output=pooled)
    elif operator.type in ("LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU"):
        yield "As a ReLU6", replace(call, operator=replace(operator, type="RELU6"))


def _in_fours(call: Call) -> Call:
    """Round a layer's input and output channels up to multiples of four."""

    def rounded(tensor: Tensor, *axes: int) -> Tensor:
        shape = list(tensor.shape)
        for axis in axes if shape else ():
            shape[axis] = up(shape[axis], 4)
        return replace(tensor, shape=tuple(shape))

    data, weights = call.inputs[:2]
    axes = (-1,) if call.operator.type == "DEPTHWISE_CONV_2D" else (0, -1)
    inputs = [rounded(data, -1), rounded(weights, *axes)]
    return replace(call, inputs=inputs, output=rounded(call.output, -1))
