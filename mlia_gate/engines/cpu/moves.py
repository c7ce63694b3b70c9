"""The loops of the kernels that only move data."""

import math
from collections.abc import Iterable
from itertools import takewhile

from mlia_gate.data.graph import Tensor
from mlia_gate.engines.cpu.call import Call, Loops, added, copied, require, steps
from mlia_gate.engines.micro.window import side


def _shared(one: Iterable[int], other: Iterable[int]) -> int:
    """Return the product of the sides that two shapes start with alike."""
    alike = takewhile(lambda sides: sides[0] == sides[1], zip(one, other, strict=False))
    return math.prod(length for length, _ in alike)


def _rows(tensor: Tensor) -> int:
    return tensor.elements // side(tensor, -1)


def _in_runs(kernel: str, tensor: Tensor, runs: int) -> Loops:
    """Return the loops of copying a tensor in this many pieces."""
    return Loops(kernel, "", "", copied(runs, tensor.size // runs))


def nothing(call: Call) -> Loops:
    return Loops(call.operator.type, "", "", {})


def whole(call: Call) -> Loops:
    type = call.operator.type
    moved = call.inputs[1] if type == "ASSIGN_VARIABLE" else call.output
    require(moved.elements)
    require(type not in ("RESHAPE", "SQUEEZE") or moved.elements == call.inputs[0].elements)
    return Loops(type, "", "", {"copied bytes": moved.size})


def concatenation(call: Call) -> Loops:
    parts, output = call.inputs[: len(call.operator.inputs)], call.output
    require(sum(part.elements for part in parts) == output.elements)
    runs = _shared(parts[0].shape, output.shape) if len(parts) > 1 else 1
    terms = added(*(copied(runs, part.size // runs) for part in parts))
    return Loops("CONCATENATION", "", "", terms)


def parted(call: Call) -> Loops:
    """Return the loops of splitting a tensor or packing one, element by element."""
    operator, type = call.operator, call.operator.type
    data = call.inputs[1 if type == "SPLIT" else 0]
    joined, part = (call.output, data) if type == "PACK" else (data, call.output)
    count = len(operator.inputs if type == "PACK" else operator.outputs)
    require(part.elements <= joined.elements)
    runs = count * _shared(part.shape, joined.shape) if count > 1 else 1
    terms = {"runs": runs, "elements": joined.elements}
    return Loops("SPLIT" if type == "SPLIT_V" else type, "", "", terms)


def sliced(call: Call) -> Loops:
    output = call.output
    return Loops(call.operator.type, "", "", {"runs": _rows(output), "elements": output.elements})


def strided_slice(call: Call) -> Loops:
    data, output = call.inputs[0], call.output
    require(output.elements <= data.elements)
    # An index on the last axis removes it, and leaves runs of one element.
    lost_last_axis = len(output.shape) < len(data.shape) and side(output, -1) != side(data, -1)
    runs = output.elements if lost_last_axis else _rows(output)
    outer = {"rows": _rows(output) if lost_last_axis else runs // side(output, -2)}
    if call.operator.numbers[-1:] in ((), (1,)):
        return Loops("STRIDED_SLICE", "", "", copied(runs, output.size // runs) | outer)
    return Loops("STRIDED_SLICE", "", "in steps", {"runs": runs, "elements": output.elements})


def gather(call: Call) -> Loops:
    data, output = call.inputs[call.operator.type == "EMBEDDING_LOOKUP"], call.output
    run = _shared(reversed(data.shape[1:]), reversed(output.shape))
    return _in_runs(call.operator.type, output, output.elements // run)


def reverse(call: Call) -> Loops:
    output = call.output
    rank = len(output.shape)
    last = max((int(axis) % rank for axis in call.operator.numbers), default=rank)
    return _in_runs("REVERSE_V2", output, math.prod(output.shape[: last + 1]))


def by_pixel(call: Call) -> Loops:
    """Return the loops of a kernel that copies each pixel's channels together."""
    larger = max(call.inputs[0], call.output, key=lambda tensor: tensor.elements)
    moved = call.output if call.operator.type == "RESIZE_NEAREST_NEIGHBOR" else larger
    terms = {"pixels": _rows(moved), "copied bytes": moved.size}
    return Loops(call.operator.type, "", "", terms)


def by_channel(call: Call) -> Loops:
    """Return the loops of a kernel that takes each pixel's channels one by one."""
    type = call.operator.type
    image = call.inputs[0] if type == "SPACE_TO_DEPTH" else call.output
    terms = {"pixels": _rows(image), "elements": image.elements}
    return Loops(type, image.type, "", terms)


def mirror_pad(call: Call) -> Loops:
    output = call.output
    return Loops("MIRROR_PAD", "", "", {"axes": output.elements * max(len(output.shape), 1)})


def pad(call: Call) -> Loops:
    data, output = call.inputs[0], call.output
    require(len(data.shape) == len(output.shape) and data.elements <= output.elements)
    terms = {"elements": output.elements}
    if data.type != "int8" or call.build == "reference":
        terms |= {"pixels": _rows(output), "inner elements": _rows(data) * side(output, -1)}
        return Loops("PAD", data.type, "", terms)
    pixels = 0 if side(data, -1) == side(output, -1) else _rows(data)
    terms |= {"rows": _rows(data) // side(data, -2), "pixels": pixels}
    return Loops("PAD", "int8", "in runs", terms)


def transpose(call: Call) -> Loops:
    data, output = call.inputs[0], call.output
    require(sorted(data.shape) == sorted(output.shape))
    in_cmsis_nn = data.type == "int8" and call.build != "reference"
    swaps_last_axes = call.operator.numbers in ((1, 0), (0, 1, 3, 2))
    if in_cmsis_nn and call.build == "helium" and swaps_last_axes:
        terms = {"rows": _rows(output), "vectors": _rows(output) * steps(side(output, -1), 8)}
        return Loops("TRANSPOSE", "int8", "of matrices", terms)
    # CMSIS-NN walks the input in order, and the reference kernel the output.
    walked = data if in_cmsis_nn else output
    rows = _rows(walked)
    terms = {"planes": rows // side(walked, -2), "rows": rows, "elements": data.elements}
    return Loops("TRANSPOSE", "int8" if in_cmsis_nn else "", "", terms)
