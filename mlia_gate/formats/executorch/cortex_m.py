"""The arguments of ExecuTorch's `cortex_m::` kernels, which call CMSIS-NN."""

import re
from collections.abc import Sequence
from struct import iter_unpack

from msgspec.structs import replace

from mlia_gate.data.graph import Call, Graph, Operator, Tensor
from mlia_gate.formats.executorch.values import Values
from mlia_gate.formats.flatbuffer import damaged

NAMESPACE = "cortex_m::"
CONVOLUTIONS = ("conv2d", "depthwise_conv2d", "transpose_conv2d")
POOLS = ("avg_pool2d", "max_pool2d")
BIAS, SUMS = 2, 3  # among a dense layer's arguments


def layer(operator: Operator) -> str:
    """Return the name that all variants of a kernel share, or nothing if it is not one of these."""
    if not operator.type.startswith(NAMESPACE):
        return ""
    return re.sub(r"^quantized_|_nhwc|_packed|_per_channel", "", operator.kernel)


def has_channels_second(operator: Operator) -> bool:
    """Tell whether it takes images in PyTorch's shape, with the channels last only in memory."""
    return layer(operator) in (*CONVOLUTIONS, *POOLS) and not operator.kernel.endswith("_nhwc")


def is_packed(operator: Operator) -> bool:
    """Tell whether a convolution's weights are a flat list, with their shape in its last list."""
    return layer(operator) == "conv2d" and "_packed" in operator.kernel


def operands(graph: Graph, operator: Operator) -> tuple[Tensor, Tensor, Tensor]:
    """Return a convolution's data, weights and output, each in the shape that CMSIS-NN is told."""
    arguments, lists = graph.arguments_of(operator), graph.call_of(operator).lists
    data, weights, output = arguments[0], arguments[1], arguments[-1]
    if has_channels_second(operator):
        data, output = _with_channels_last(data), _with_channels_last(output)
    if is_packed(operator):
        weights = replace(weights, shape=lists[-1])
    return data, weights, output


def _with_channels_last(image: Tensor) -> Tensor:
    return replace(image, shape=image.shape[:1] + image.shape[2:] + image.shape[1:2])


def call(
    operator: Operator,
    arguments: tuple[int, ...],
    scratch: Sequence[int],
    values: Values,
    tensors: Sequence[Tensor],
) -> Call:
    """Read what a kernel is given. `scratch` has the indices of its buffers."""
    lists = values.integer_lists(arguments)
    if layer(operator) in CONVOLUTIONS and not _are_a_window(lists):
        raise damaged("a convolution has no valid strides and paddings")
    sizes = tuple(min(tensors[index].size, 1 << 60) for index in scratch)
    bias_in_sums = layer(operator) == "linear" and _has_bias_in_sums(arguments, values, tensors)
    return Call(arguments, sizes, lists, bias_in_sums)


def _are_a_window(lists: Sequence[tuple[int, ...]]) -> bool:
    has_pairs = len(lists) >= 3 and all(len(pair) == 2 for pair in lists[:3])
    are_small = all(len(items) <= 4 and min(items, default=0) >= 0 for items in lists)
    return has_pairs and are_small and min(lists[0]) >= 1


def _has_bias_in_sums(arguments: Sequence[int], values: Values, tensors: Sequence[Tensor]) -> bool:
    """Tell whether a dense layer has no `bias`, and sums that are more than those of its weights.

    Where the file does not hold both, it may have.
    """
    if len(arguments) < 6:
        raise damaged("a dense layer lacks arguments")
    if tensors[arguments[BIAS]].type or not tensors[arguments[SUMS]].type:
        return False
    weights, sums = (values.contents(i, tensors[i].size) for i in (arguments[1], arguments[SUMS]))
    if not (weights and sums) or len(sums) % 4:
        return True
    values.buffer.spend(len(weights) // 64 + len(sums) // 4)
    input_offset, weight_offset = map(values.integer, arguments[4:6])
    width = len(weights) // (len(sums) // 4)
    for row, (stated,) in enumerate(iter_unpack("<i", sums)):
        total = sum(memoryview(weights).cast("b")[row * width : (row + 1) * width])
        if stated != input_offset * (total + weight_offset * width):
            return True
    return False
