"""What a `cortex_m::` call needs of the export on each kind of core."""

from typing import Literal

from msgspec.structs import replace

from mlia_gate.data.graph import ABSENT, Graph, Operator
from mlia_gate.data.targets import Kernels
from mlia_gate.engines.micro import footprint, paths
from mlia_gate.engines.micro.window import Axis, Window, side
from mlia_gate.formats.executorch import cortex_m

# The instructions that CMSIS-NN is built for.
Extension = Literal["none", "dsp", "helium"]
EXTENSIONS: tuple[Extension, ...] = ("none", "dsp", "helium")
_BORROWERS = (*cortex_m.CONVOLUTIONS, "batch_matmul")


def fault(graph: Graph, operator: Operator, extension: Extension) -> str:
    """Return why a call cannot run on such a core, or nothing."""
    call = graph.call_of(operator)
    if cortex_m.layer(operator) == "linear":
        if extension == "helium" and not graph.arguments_of(operator)[cortex_m.SUMS].type:
            return "lacks the sums of its weights, which CMSIS-NN needs"
        if extension != "helium" and call.bias_in_sums:
            return "has its bias in sums for Helium, which CMSIS-NN ignores"
    if extension != "helium" and cortex_m.is_packed(operator):
        return "has weights that were packed for Helium, and are not known to work"
    if borrows(graph, operator) or _is_sized_by_its_release(graph, operator):
        return ""
    planned = call.scratch or (0,)  # an old average pool has none
    for needed, given in zip(scratch(graph, operator, extension), planned, strict=False):
        if given < needed:
            return f"has {given:,} B of scratch, and CMSIS-NN needs {needed:,} B"
    return ""


def _is_sized_by_its_release(graph: Graph, operator: Operator) -> bool:
    """Tell whether it is a transposed convolution whose scratch is the same on every core.

    That size changed in ExecuTorch 1.7, and each export has its own release's.
    """
    if cortex_m.layer(operator) != "transpose_conv2d":
        return False
    return scratch(graph, operator, "dsp") == scratch(graph, operator, "helium")


def borrows(graph: Graph, operator: Operator) -> bool:
    """Tell whether a call takes its scratch from the temp pool, as it did before ExecuTorch 1.4."""
    return cortex_m.layer(operator) in _BORROWERS and not graph.call_of(operator).scratch


def borrowed(graph: Graph, operator: Operator) -> list[int]:
    """Return the buffers that a call takes from the temp pool, on the core that takes most."""
    if not borrows(graph, operator):
        return []
    return max((scratch(graph, operator, extension) for extension in EXTENSIONS), key=sum)


def scratch(graph: Graph, operator: Operator, extension: Extension) -> list[int]:
    """Return the size of each buffer that CMSIS-NN needs for a call."""
    layer = cortex_m.layer(operator)
    if layer in cortex_m.CONVOLUTIONS:
        return _convolution(graph, operator, extension)
    output = next(iter(graph.outputs_of(operator)), ABSENT)
    if layer == "avg_pool2d" and extension == "dsp":
        return [4 * side(output, 1 if cortex_m.has_channels_second(operator) else -1)]
    if layer == "batch_matmul" and extension == "helium":
        return [4 * side(output, -1)]
    return []


def _convolution(graph: Graph, operator: Operator, extension: Extension) -> list[int]:
    data, weights, output = cortex_m.operands(graph, operator)
    strides, paddings, dilations, *_ = graph.call_of(operator).lists
    height, width = (
        Axis(side(data, axis), side(weights, axis), side(output, axis), *steps)
        for axis, *steps in zip((1, 2), strides, dilations, paddings, strict=True)
    )
    window = Window(height, width, side(data, -1), side(data, -1) != side(weights, -1))
    channels, layer = side(output, -1), cortex_m.layer(operator)
    build: Kernels = "helium" if extension == "helium" else "dsp"
    if layer == "conv2d":
        return _columns(window, build)
    if layer == "transpose_conv2d":
        return footprint.transposed_scratch(window, channels, build)
    if extension == "none":
        return []
    if paths.depthwise(window, data, weights, channels, build) == "convolution":
        return [weights.elements + sum(_columns(replace(window, grouped=False), build))]
    return footprint.depthwise_scratch(window, data, weights, channels, build)


def _columns(window: Window, build: Kernels) -> list[int]:
    """Return a convolution's scratch. Releases pad a row differently, so none of that counts."""
    if paths.convolution(window, build) == "row":
        return [window.size]
    return footprint.convolution_scratch(window, "int8", build)
