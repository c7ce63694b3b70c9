"""The loops of the kernels that do some arithmetic for each element."""

import math

from mlia_gate.engines.cpu.call import Call, Loops, require
from mlia_gate.engines.micro.window import side

# Most cores have no hardware for doubles. These kernels compute in them, as DEQUANTIZE does, so
# their work is given as a number of its elements.
_DOUBLES_TO_DIVIDE, _DOUBLES_FOR_A_BOX = 7, 60


def each_element(call: Call) -> Loops:
    data = call.inputs[0]
    require(data.elements == call.output.elements)
    return Loops(call.operator.type, data.type, "", {"elements": data.elements})


def each_row(call: Call) -> Loops:
    """Return the loops of a kernel that also has work for each row of the last axis."""
    loops, data = each_element(call), call.inputs[0]
    loops.terms["rows"] = data.elements // side(data, -1)
    return loops


def each_of_the_largest(call: Call) -> Loops:
    """Return the loops of a kernel that walks its input or its output, whichever is longer."""
    elements = max(call.inputs[0].elements, call.output.elements)
    return Loops(call.operator.type, "", "", {"elements": elements})


def quantize(call: Call) -> Loops:
    data, output = call.inputs[0], call.output
    terms = each_element(call).terms
    is_flip = {data.type, output.type} == {"int8", "uint8"} and data.scale == output.scale
    if is_flip and abs(data.zero_point - output.zero_point) == 128:
        return Loops("QUANTIZE", "", "flipping the sign", terms)
    return Loops("QUANTIZE", "", "floats" if data.is_float else "integers", terms)


def pairs(call: Call) -> Loops:
    """Return the loops of a kernel with two operands, of which either may be broadcast."""
    left, right, output = *call.inputs[:2], call.output
    kernel = "MAXIMUM" if call.operator.type == "MINIMUM" else call.operator.type
    terms = {"elements": output.elements}
    if left.elements == right.elements == output.elements:
        return Loops(kernel, left.type, "", terms)
    # The innermost loop spans the last axes, as long as the same operands move along them.
    run = 1
    moving: tuple[bool, ...] | None = None
    for axis in range(-1, -1 - max(len(left.shape), len(right.shape), len(output.shape)), -1):
        sides, length = (side(left, axis), side(right, axis)), side(output, axis)
        require(max(sides) == length and min(sides) in (1, length))
        if length > 1:
            here = sides[0] > 1, sides[1] > 1
            moving = here if moving in (None, here) else ()
            run *= length if moving else 1
    return Loops(kernel, left.type, "broadcast", terms | {"runs": output.elements // run})


def add_n(call: Call) -> Loops:
    loops = each_element(call)
    loops.terms["elements"] *= len(call.operator.inputs)
    return loops


def select(call: Call) -> Loops:
    return Loops("SELECT_V2", call.output.type, "", {"elements": call.output.elements})


def reduction(call: Call) -> Loops:
    """For each element, it works out two offsets, axis by axis."""
    data, axes, output = *call.inputs[:2], call.output
    require(data.elements % output.elements == 0)
    kernel, rank = call.operator.type, len(data.shape)
    terms = {"outputs": output.elements, "elements": data.elements}
    is_spatial = rank == len(output.shape) == 4 and sorted(call.operator.numbers) == [1, 2]
    if kernel == "MEAN" and data.is_float and is_spatial:
        return Loops(kernel, data.type, "of images", terms)
    terms |= {"axes": data.elements * rank, "axes compared": data.elements * rank * axes.elements}
    return Loops("MEAN" if kernel == "SUM" else kernel, data.type, "", terms)


def arg_max(call: Call) -> Loops:
    data = call.inputs[0]
    require(data.elements % call.output.elements == 0)
    terms = {"outputs": call.output.elements, "elements": data.elements}
    return Loops(call.operator.type, data.type, "", terms)


def fourier(call: Call) -> Loops:
    """A transform of n points has log n stages."""
    longest = max(call.inputs[0], call.output, key=lambda tensor: side(tensor, -1))
    butterflies = round(longest.elements * math.log2(side(longest, -1) + 1))
    return Loops(call.operator.type, call.inputs[0].type, "", {"butterflies": butterflies})


def floor_div(call: Call) -> Loops:
    return Loops("FLOOR_DIV", "", "", {"elements": _DOUBLES_TO_DIVIDE * call.output.elements})


def detections(call: Call) -> Loops:
    """It decodes each box, and searches the scores."""
    boxes, scores = call.inputs[:2]
    require(len(boxes.shape) == len(scores.shape) == 3)
    elements = _DOUBLES_FOR_A_BOX * boxes.shape[1] + scores.elements
    return Loops(call.operator.type, "", "", {"elements": elements})
