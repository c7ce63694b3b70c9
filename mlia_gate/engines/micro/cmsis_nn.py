"""Where CMSIS-NN's kernels refuse, halt on or miscompute what the reference kernels run."""

import math
from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.data.graph import ABSENT, WEIGHTED, Graph, Operator, Tensor
from mlia_gate.data.targets import Kernels
from mlia_gate.engines.micro.footprint import operands
from mlia_gate.engines.micro.paths import is_dense_a_convolution
from mlia_gate.engines.micro.window import Window
from mlia_gate.formats.tflite import PER_TENSOR

_REFUSES, _HALTS, _WRONG = "refuses", "halts on", "gives wrong outputs for"
_SOMETIMES = "can give wrong outputs for"
_RESHAPE = "Reshape the layer's tensors to between 2 and 4 dimensions."
_INT8 = "Quantize this layer to int8 activations and int8 weights."
_CONVERT = "Convert the model again with a current TFLite converter."
_STATE = (
    "Build TFLite Micro with the reference kernel for it, and give the profile "
    '`kernels = "reference"`. Or make the state an input and an output of the model.'
)
_STRIDE = "Use a stride of 1 and pool after it, or make the height the long side."


class Fault(Struct, frozen=True):
    reason: str
    remedy: str = ""  # empty where it follows from the operator's types
    assertion: bool = False  # nothing else stands in the way, so a build with NDEBUG runs it
    hybrid: bool = False  # it is refused for having float data and integer weights
    in_cmsis_nn: bool = False  # it lies in CMSIS-NN, and not in TFLite Micro's own code


def faults(graph: Graph, operator: Operator, build: Kernels, requests: int) -> Iterator[Fault]:
    """`requests` counts the scratch buffers that earlier operators have asked for."""
    inputs, output = operands(graph, operator)
    for verb, what, remedy in _troubles(operator, inputs, output, build):
        yield Fault(f"CMSIS-NN {verb} {what}", remedy, in_cmsis_nn=True)
    data, weights = inputs[:2]
    is_dense = operator.type == "FULLY_CONNECTED" and data.type == weights.type == "int8"
    is_per_tensor, is_early = weights.scales <= 1, requests < 4
    if is_dense and is_per_tensor and is_early and is_dense_a_convolution(weights, output):
        yield Fault(
            "CMSIS-NN halts at a mistaken assertion, on a per-tensor dense layer of over "
            "2 dimensions this early in a model",
            "Flatten the layer's input to 2 dimensions, or quantize its weights per channel.",
            assertion=True,
            in_cmsis_nn=True,
        )


def _troubles(
    operator: Operator, inputs: list[Tensor], output: Tensor, build: Kernels
) -> Iterator[tuple[str, str, str]]:
    data, weights, bias = inputs[:3]
    rank, is_int16 = len(output.shape), data.type == "int16"
    if operator.type in ("ADD", *WEIGHTED) and is_int16:
        ends = (data, weights, output) if operator.type == "ADD" else (data, output)
        if any(tensor.zero_point for tensor in ends):
            yield _REFUSES, "int16 with a zero point", _CONVERT
    match operator.type:
        case "FULLY_CONNECTED":
            if is_int16 and weights.scales > 1:
                yield _REFUSES, "int16 with a scale for each channel of the weights", PER_TENSOR
            if not 2 <= rank <= 4:
                yield _HALTS, f"an output of rank {rank}", _RESHAPE
            if is_int16 and bias.type == "int32":
                remedy = (
                    "Set `converter._experimental_full_integer_quantization_bias_type = tf.int64`."
                )
                yield _WRONG, "int16 with an int32 bias", remedy
        case "CONV_2D":
            window = Window.of(operator, data, weights, output)
            if window.grouped and (is_int16 or weights.type == "int4"):
                yield _WRONG, "a grouped convolution with int16 data or int4 weights", _INT8
            if build == "helium" and data.type == "int8" and window.is_row:
                yield from _row(window)
        case "DEPTHWISE_CONV_2D" if weights.type == "int4":
            yield _SOMETIMES, "int4 weights", _INT8
        case "TRANSPOSE_CONV":
            if inputs[2].type == "int16" and inputs[3] is ABSENT:
                yield "crashes on", "int16 without a bias", "Give the layer a bias."
            width = Window.of(operator, inputs[2], weights, output).width
            if inputs[2].type == "int8" and width.stride > width.kernel:
                remedy = "Make the kernel at least as wide as the stride."
                yield _SOMETIMES, "a stride that is wider than the kernel", remedy
        case "ADD" if data.type != weights.type:
            yield _REFUSES, f"inputs of {data.type} and {weights.type}", _CONVERT
        case "BATCH_MATMUL" if max(len(data.shape), len(weights.shape)) > 4:
            yield _REFUSES, "5 dimensions", _RESHAPE
        case "MAXIMUM" | "MINIMUM" if rank > 4:
            yield _HALTS, "over 4 dimensions", _RESHAPE
        case "PAD" | "TRANSPOSE" if rank > 4 and data.type == "int8":
            yield _WRONG, "int8 of over 4 dimensions", _RESHAPE
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            if not all(each.constant for each in inputs[1:16] if each is not ABSENT):
                yield _REFUSES, "weights or biases that are not constant", _CONVERT
            if not data.is_float and _has_one_time_step(data, state=inputs[18]):
                what = "a quantized LSTM of one time step, which so has no memory"
                yield "starts each Invoke from zero state in", what, _STATE
        case "SVDF" if build == "helium" and data.type == "int8" and not weights.constant:
            yield _REFUSES, "feature weights that are not constant", _CONVERT


def _has_one_time_step(data: Tensor, state: Tensor) -> bool:
    """The state has a row for each of the batch, whether time or the batch comes first."""
    return data.elements == math.prod((*state.shape[:1], *data.shape[-1:]))


def _row(window: Window) -> Iterator[tuple[str, str, str]]:
    """Helium pads a row's right end as if the stride were 1."""
    row = window.width
    right = row.ends[1]
    if row.padding < -1:
        yield _HALTS, "a 1×N convolution whose stride leaves input columns unread", _STRIDE
    elif right and window.row_has_middle:
        real = row.input + row.leading - (row.output - right) * row.stride  # columns in that end
        padded = right if row.odd else row.leading
        if real != row.kernel - 1 or (right - 1) * row.stride >= padded:
            yield _WRONG, "the right end of a 1×N convolution with this stride", _STRIDE
