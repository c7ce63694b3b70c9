"""The shape of a convolution, by which CMSIS-NN chooses among its functions."""

import math

from msgspec import Struct

from mlia_gate.data.graph import Operator, Tensor


def up(size: int, step: int) -> int:
    return -(-size // step) * step


def side(tensor: Tensor, axis: int) -> int:
    return tensor.shape[axis] if -len(tensor.shape) <= axis < len(tensor.shape) else 1


class Axis(Struct, frozen=True):
    """A convolution along its height or its width."""

    input: int
    kernel: int
    output: int
    stride: int
    dilation: int
    stated_padding: int | None = None  # before the input. In TFLite it follows from the output

    @property
    def padding(self) -> int:
        """On both sides together. Below 0, the last windows leave input unread."""
        return (self.output - 1) * self.stride + (self.kernel - 1) * self.dilation + 1 - self.input

    @property
    def leading(self) -> int:
        return max(self.padding, 0) // 2 if self.stated_padding is None else self.stated_padding

    @property
    def taps_inside(self) -> int:
        """Over all outputs, how many of the kernel's taps fall on the input and not on padding."""
        if self.padding <= 0:
            return self.output * self.kernel
        count = 0
        for tap in range(self.kernel):
            offset = tap * self.dilation - self.leading
            first = max(0, -(offset // self.stride))
            last = min(self.output - 1, (self.input - 1 - offset) // self.stride)
            count += max(0, last - first + 1)
        return count

    @property
    def odd(self) -> int:
        return int(math.fmod(self.padding, 2))

    @property
    def ends(self) -> tuple[int, int]:
        """How many outputs Helium's row function pads, at the left and at the right."""
        trailing = self.leading + self.odd
        right = max(1, up(trailing, self.stride) // self.stride) if trailing else 0
        return up(self.leading, self.stride) // self.stride, right


class Window(Struct, frozen=True):
    height: Axis
    width: Axis
    depth: int  # the input's channels
    grouped: bool

    @staticmethod
    def of(operator: Operator, data: Tensor, weights: Tensor, output: Tensor) -> "Window":
        height, width = (
            Axis(
                side(data, axis),
                side(weights, axis),
                side(output, axis),
                max(operator.strides[axis - 1], 1),
                operator.dilations[axis - 1],
            )
            for axis in (1, 2)
        )
        return Window(height, width, side(data, -1), side(data, -1) != side(weights, -1))

    @property
    def area(self) -> int:
        return self.height.kernel * self.width.kernel

    @property
    def size(self) -> int:
        """The input values that one output is made of."""
        return self.area * self.depth

    @property
    def undilated(self) -> bool:
        return self.height.dilation == self.width.dilation == 1

    @property
    def pointwise(self) -> bool:
        unpadded = self.height.leading == self.width.leading == 0
        return self.area == 1 and self.undilated and unpadded and not self.grouped

    @property
    def is_row(self) -> bool:
        """Whether Helium takes it for a 1×N convolution."""
        flat = self.height.input == self.height.kernel == self.width.dilation == 1
        whole_words = self.width.stride * self.depth % 4 == 0
        return flat and whole_words and not self.grouped and not self.pointwise

    @property
    def row_has_middle(self) -> bool:
        """If its padded ends overlap, the row function hands over to the general one."""
        return sum(self.width.ends) <= self.width.output
