"""Which of its functions CMSIS-NN calls for a layer. Its memory and its time both follow."""

from typing import Literal

from mlia_gate.data.graph import Tensor
from mlia_gate.data.targets import Kernels
from mlia_gate.engines.micro.window import Window, side


def convolution(window: Window, build: Kernels) -> Literal["pointwise", "row", "general"]:
    """Return the path of an int8 CONV_2D."""
    if window.pointwise:
        return "pointwise"
    return "row" if build == "helium" and window.is_row and window.row_has_middle else "general"


def depthwise(
    window: Window, data: Tensor, weights: Tensor, channels: int, build: Kernels
) -> Literal["convolution", "3x3", "plain", "in fours", "general"]:
    """Return the path of an int8 DEPTHWISE_CONV_2D with this many output channels."""
    if build == "helium" and weights.type == "int8" and window.depth == 1 < channels:
        return "convolution"
    if side(data, 0) != 1 or not window.undilated:
        return "general"
    if window.depth != channels:
        has_fours = weights.type == "int8" and channels % max(4 * window.depth, 1) == 0
        return "in fours" if has_fours else "general"
    is_3x3 = all(axis.kernel == 3 and axis.leading <= 1 for axis in (window.height, window.width))
    return "3x3" if is_3x3 and build == "dsp" and weights.type != "int4" else "plain"


def is_dense_a_convolution(weights: Tensor, output: Tensor) -> bool:
    return len(output.shape) > 2 and side(weights, -1) % 4 == 0


def is_transposed_a_convolution(window: Window) -> bool:
    """Tell whether an int8 TRANSPOSE_CONV runs as a convolution with its weights reversed."""
    return max(window.height.stride, window.width.stride) <= 2 and window.depth > 16
