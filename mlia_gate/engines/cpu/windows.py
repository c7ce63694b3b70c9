"""The loops of the kernels that slide a window over their input: convolutions and pools."""

from msgspec.structs import replace

from mlia_gate.data.graph import Tensor
from mlia_gate.data.targets import Kernels
from mlia_gate.engines.cpu import products
from mlia_gate.engines.cpu.call import Call, Loops, Terms, added, copied, require, steps
from mlia_gate.engines.micro import paths
from mlia_gate.engines.micro.window import Window

_LONGEST_KERNEL = 65535  # CMSIS-NN holds a side in 16 bits
_HELIUM_BLOCK = 124  # the channels that its depthwise function gathers at once


class _Sweep:
    """How often a window is placed, and how much of it then lies on the input."""

    def __init__(self, call: Call, data: Tensor, weights: Tensor) -> None:
        require(len(data.shape) == len(weights.shape) == len(call.output.shape) == 4)
        require(data.elements)
        self.window = Window.of(call.operator, data, weights, call.output)
        height, width = self.window.height, self.window.width
        require(0 < height.kernel <= _LONGEST_KERNEL and 0 < width.kernel <= _LONGEST_KERNEL)
        require(min(call.operator.dilations) > 0)
        self.batches, *_, self.channels = call.output.shape
        self.positions = self.batches * height.output * width.output
        self.taps = self.positions * self.window.area
        rows_inside = self.batches * height.taps_inside
        self.rows_inside = rows_inside * width.output
        self.taps_inside = rows_inside * width.taps_inside

    def clipped(self, passes: int) -> Terms:
        """Return the terms of loops that skip the padding, and pass over each window this often."""
        return {
            "positions": self.positions,
            "windows": self.positions * passes,
            "rows inside": self.rows_inside * passes,
            "taps inside": self.taps_inside * passes,
        }

    def tested(self) -> Terms:
        """Return the terms of the reference kernels, which test each tap of each output."""
        return {
            "positions": self.positions,
            "windows": self.positions * self.channels,
            "rows": self.positions * self.channels * self.window.height.kernel,
            "taps": self.taps * self.channels,
            "taps inside": self.taps_inside * self.channels,
        }


def convolution(call: Call) -> Loops:
    data, weights = call.inputs[:2]
    sweep = _Sweep(call, data, weights)
    depth = weights.shape[-1]
    groups, spare = divmod(sweep.window.depth, depth)
    require(weights.shape[0] == sweep.channels and not spare and not sweep.channels % groups)
    type = "int4" if weights.type == "int4" else data.type
    if not call.uses_cmsis_nn(data):
        terms = sweep.tested() | {"products": sweep.taps_inside * sweep.channels * depth}
        return Loops("CONV_2D", type, "", terms | _unpacked(weights))
    if type == "int8":
        return _int8_convolution(sweep, depth, call.build)
    if type == "int16":
        return Loops("CONV_2D", type, "", _patches(sweep, depth, call.build, width=2))
    terms = products.plain_product(sweep.positions, sweep.channels, sweep.window.area * depth)
    if sweep.window.pointwise:
        return Loops("CONV_2D", type, "in place", terms)
    return Loops("CONV_2D", type, "", terms | {"taps": sweep.taps})


def _unpacked(weights: Tensor) -> Terms:
    """The reference kernels make int8 of int4 weights in each call."""
    return {"weights": weights.elements} if weights.type == "int4" else {}


def _int8_convolution(sweep: _Sweep, depth: int, build: Kernels) -> Loops:
    window, row = sweep.window, sweep.window.width
    match paths.convolution(window, build):
        case "general":
            return Loops("CONV_2D", "int8", "", _patches(sweep, depth, build))
        case "row":  # its padded ends and its middle
            repeats, pieces = sweep.batches, [*row.ends, row.output - sum(row.ends)]
        case "pointwise" if window.height.stride == row.stride == 1:
            repeats, pieces = 1, [sweep.positions]
        case "pointwise":
            repeats, pieces = sweep.positions // row.output, [row.output]
    parts = (products.matrix_product(rows, sweep.channels, window.size, build) for rows in pieces)
    return Loops("CONV_2D", "int8", "in place", added(*parts, times=repeats))


def _patches(sweep: _Sweep, depth: int, build: Kernels, width: int = 1) -> Terms:
    """Return the terms of copying each window's input into a row, and multiplying the rows."""
    groups, size = sweep.window.depth // depth, sweep.window.area * depth
    rows, units, taps = sweep.positions // sweep.batches, sweep.channels // groups, sweep.taps
    wide: Terms = {}
    if width == 2:
        size, wide = products.narrow_and_wide(size, sweep.positions * sweep.channels)
    if build == "helium":
        product = products.helium_product(rows, units, size, width)
        copying = {"copies": taps * groups, "vectors": taps * groups * steps(depth * width, 16)}
    else:
        product = products.dsp_product(rows, units, size)
        copying = copied(taps * groups, depth * width)
    terms = added(product, times=sweep.batches * groups)
    return terms | wide | copying | {"positions": sweep.positions * groups}


def depthwise(call: Call) -> Loops:
    data, weights = call.inputs[:2]
    sweep = _Sweep(call, data, weights)
    window, channels = sweep.window, sweep.channels
    require(weights.shape[-1] == channels and not channels % window.depth)
    type = "int4" if weights.type == "int4" else data.type
    inputs = {"input channels": sweep.positions * window.depth}
    if not call.uses_cmsis_nn(data):
        return Loops("DEPTHWISE_CONV_2D", type, "", sweep.tested() | inputs | _unpacked(weights))
    path = "general"
    if data.type == "int8":
        path = paths.depthwise(window, data, weights, channels, call.build)
    match path:
        case "convolution":
            sweep.window = replace(window, grouped=False)
            return _int8_convolution(sweep, 1, call.build)
        case "3x3":
            terms = sweep.clipped(channels // 4) | _leftover_channels(sweep, sweep.taps_inside)
        case "plain":
            terms = _plain_depthwise(sweep, call.build)
        case "in fours":
            terms = sweep.clipped(channels // 4) | inputs
        case _:
            terms = sweep.clipped(channels) | inputs
            terms["dilated windows"] = 0 if window.undilated else terms["windows"]
    return Loops("DEPTHWISE_CONV_2D", type, path, terms)


def _leftover_channels(sweep: _Sweep, taps: int) -> Terms:
    single = sweep.channels % 4
    return {"single windows": sweep.positions * single, "single taps": taps * single}


def _plain_depthwise(sweep: _Sweep, build: Kernels) -> Terms:
    """It copies each window's input, and then takes four channels at once."""
    channels = sweep.channels
    if build == "helium":
        fours, blocks = steps(channels, 4), steps(channels, _HELIUM_BLOCK)
        terms = {
            "copies": sweep.taps * blocks,
            "vectors": sweep.taps * steps(channels, 16),
            "single taps": sweep.positions % 4 * sweep.window.area * fours,
        }
    else:
        fours, blocks = channels // 4, 1
        terms = _leftover_channels(sweep, sweep.taps) | {
            "copies": sweep.taps,
            "widened": sweep.taps_inside * channels,
        }
    return terms | {
        "positions": sweep.positions * blocks,
        "windows": sweep.positions * fours,
        "taps": sweep.taps * fours,
    }


def transposed(call: Call) -> Loops:
    weights, data = call.inputs[1:3]
    sweep = _Sweep(call, data, weights)
    window, channels, depth = sweep.window, sweep.channels, sweep.window.depth
    require(weights.shape[0] == channels and weights.shape[-1] == depth)
    pixels = data.elements // depth
    taps = pixels * window.area
    terms = {"outputs": call.output.elements}
    if data.type != "int8" or call.build == "reference":
        # It is a convolution from the output to the input, which skips what falls outside.
        backwards = _Sweep(replace(call, output=data), call.output, weights)
        terms |= {"inputs": data.elements, "taps": taps * depth}
        terms["products"] = backwards.taps_inside * depth * channels
        return Loops("TRANSPOSE_CONV", data.type, "", terms)
    if paths.is_transposed_a_convolution(window):
        terms = _patches(sweep, depth, call.build) | {"reversed taps": channels * window.area}
        # Only the taps that fall on the input are copied, and a stride puts zeros between them.
        share = min(taps, sweep.taps) / sweep.taps
        for name in terms.keys() & {"vectors", *copied(0, 0)}:
            terms[name] = round(terms[name] * share)
        terms["skipped bytes"] = max(sweep.taps - taps, 0) * depth
        return Loops("CONV_2D", "int8", "", terms)
    # It takes four pixels of a row at once, then two, and then one.
    columns = window.width.input
    passes = taps // columns * channels * (columns // 4 + (columns % 4).bit_count())
    turns, leftovers = (steps(depth, 16), 0) if call.build == "helium" else divmod(depth, 4)
    taps *= channels
    terms |= {"positions": sweep.positions, "passes": passes, "taps": taps}
    terms |= {"steps": taps * turns, "leftovers": taps * leftovers}
    return Loops("TRANSPOSE_CONV", "int8", "by rows", terms)


def pool(call: Call) -> Loops:
    data, type = call.inputs[0], call.operator.type
    require(len(call.operator.numbers) == 2 and data.shape[-1:] == call.output.shape[-1:])
    sweep = _Sweep(call, data, replace(data, shape=(1, *map(int, call.operator.numbers), 1)))
    if not call.uses_cmsis_nn(data):
        return Loops(type, data.type, "", sweep.clipped(sweep.channels))
    size = sweep.channels * (2 if data.type == "int16" else 1)
    passes = steps(size, 16) if call.build == "helium" else sweep.channels
    terms = {
        "positions": sweep.positions,
        "windows": sweep.positions * passes,
        "pixels read": sweep.taps_inside,
        "taps inside": sweep.taps_inside * passes,
    }
    return Loops(type, data.type, "", terms)
