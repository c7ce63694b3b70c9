"""What each of TFLite Micro's kernels takes from the arena, on a 32-bit core and built with GCC."""

import math

from msgspec import Struct

from mlia_gate.data.graph import ABSENT, Graph, Operator, Tensor
from mlia_gate.data.targets import Kernels
from mlia_gate.engines.micro import paths
from mlia_gate.engines.micro.window import Window, side, up
from mlia_gate.formats.tflite import flexbuffer

ALIGNMENT = 16


def _table(groups: dict[int, str]) -> dict[str, int]:
    return {name: size for size, names in groups.items() for name in names.split()}


# An operator's parsed options. Those of under four bytes, and FULLY_CONNECTED's, are not aligned.
_OPTIONS = _table({
    1: """ARG_MAX ARG_MIN DIV L2_NORMALIZATION MEAN MIRROR_PAD MUL REDUCE_ALL REDUCE_MAX REDUCE_MIN
        SHAPE SUM""",
    2: "ADD CAST CUMSUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SUB",
    3: "BATCH_MATMUL",
    4: "CALL_ONCE DEPTH_TO_SPACE LEAKY_RELU SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V",
    5: "FULLY_CONNECTED",
    8: "CONCATENATION GATHER IF PACK SVDF UNPACK VAR_HANDLE WHILE",
    16: "TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM",
    24: "STRIDED_SLICE",
    28: "CONV_2D DEPTHWISE_CONV_2D",
    36: "RESHAPE SQUEEZE",
    40: "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
})  # fmt: skip
# The kernel's own structure.
_STATE = _table({
    1: "SELECT_V2",
    4: "L2_NORMALIZATION SPACE_TO_BATCH_ND VAR_HANDLE SignalPCAN",
    8: "CALL_ONCE CIRCULAR_BUFFER IF RELU6 WHILE SignalEnergy SignalFilterBankLog SignalWindow",
    12: "ethos-u",
    16: "BATCH_MATMUL LOGISTIC TANH",
    20: "HARD_SWISH MIRROR_PAD SignalDelay",
    24: "CONCATENATION LEAKY_RELU SignalIrfft SignalOverlapAdd",
    28: "ABS DIV PRELU RELU RSQRT SignalFramer",
    32: """AVERAGE_POOL_2D DEQUANTIZE EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL MAX_POOL_2D
        NOT_EQUAL QUANTIZE SignalRfft""",
    36: "MUL SVDF SignalFilterBank SignalStacker",
    44: "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM SignalFilterBankSpectralSubtraction",
    48: "FULLY_CONNECTED",
    52: "SUB",
    56: "CONV_2D DEPTHWISE_CONV_2D PAD PADV2 SOFTMAX",
    60: "ADD",
    72: "TRANSPOSE_CONV",
    84: "STRIDED_SLICE",
    112: "SQUARED_DIFFERENCE TFLite_Detection_PostProcess",
    256: "ELU",
    688: "UNIDIRECTIONAL_SEQUENCE_LSTM",
})  # fmt: skip
_CMSIS_NN_STATE = _STATE | _table({
    36: "AVERAGE_POOL_2D BATCH_MATMUL MAX_POOL_2D",
    40: "SVDF",
    60: "CONV_2D DEPTHWISE_CONV_2D",
    64: "SOFTMAX",
    72: "FULLY_CONNECTED",
    76: "TRANSPOSE_CONV",
    912: "UNIDIRECTIONAL_SEQUENCE_LSTM",
})  # fmt: skip
_OWN_KERNEL = 128  # allowed for the state of a team's custom operator
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL")
_RESHAPING = ("DEPTH_TO_SPACE", "GATHER", "GATHER_ND", "L2_POOL_2D", "SPACE_TO_DEPTH")
_Sizes = tuple[list[int], list[int]]  # a kernel's tables, and its scratch buffers


class Footprint(Struct, frozen=True, gc=False):
    options: int
    state: list[int]  # kept for good, and taken before any kernel is prepared
    tables: list[int]  # kept for good, and taken when this one is prepared
    scratch: list[int]  # planned with the tensors. One of size 0 is still asked for and placed
    preparing: int  # held only while it is prepared


def aligned(size: int) -> int:
    return up(size, ALIGNMENT)


def described(tensor: Tensor) -> int:
    """The size of a full TfLiteTensor, which holds a zero point for each scale."""
    return 48 + 4 * tensor.scales if tensor.scales else 32


def operands(graph: Graph, operator: Operator) -> tuple[list[Tensor], Tensor]:
    """The inputs by position, with ABSENT for any that it lacks, and the first output."""
    tensors = graph.subgraphs[operator.subgraph].tensors
    inputs = [tensors[i] if i >= 0 else ABSENT for i in operator.inputs] + [ABSENT] * 24
    return inputs, next(iter(graph.outputs_of(operator)), ABSENT)


def footprint(graph: Graph, operator: Operator, build: Kernels, known: bool = True) -> Footprint:
    """`known` says that TFLite Micro has a kernel for it."""
    inputs, output = operands(graph, operator)
    states = _STATE if build == "reference" else _CMSIS_NN_STATE
    state = [states.get(operator.type, 0 if known else _OWN_KERNEL)]
    if operator.custom:
        state += _more_state(operator, inputs[0], output)
        tables, scratch = _custom(operator, inputs, output)
    else:
        tables, scratch = _builtin(operator, inputs, output, build)
    every = graph.tensors_of(operator)
    preparing = sum(map(described, _inspected(operator.type, inputs, output, every, build)))
    options = _OPTIONS.get(operator.type, 0)
    return Footprint(options, list(filter(None, state)), tables, scratch, preparing)


def _inspected(
    type: str, inputs: list[Tensor], output: Tensor, every: list[Tensor], build: Kernels
) -> list[Tensor]:
    """The tensors that a kernel describes in full while it is prepared, some of them twice."""
    match type:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            return [*inputs[:2], output, *every]
        case "TRANSPOSE_CONV":
            return [*inputs[1:3], output, *([] if inputs[2].is_float else every[1:])]
        case "CONCATENATION" | "TANH":
            return [inputs[0], *every]
        case "ethos-u":
            return inputs[:1]
    twice = type in _REDUCTIONS or (type == "AVERAGE_POOL_2D" and build != "reference")
    return every + every if twice else every


def _shape(tensor: Tensor) -> int:
    return 4 + 4 * len(tensor.shape)


def _builtin(operator: Operator, inputs: list[Tensor], output: Tensor, build: Kernels) -> _Sizes:
    data, second = inputs[:2]
    channels, is_int8 = side(output, -1), data.type == "int8"
    match operator.type:
        case "CONV_2D" | "DEPTHWISE_CONV_2D":
            tables = [] if data.is_float and build != "reference" else [4 * channels] * 2
            if build == "reference":
                return tables, [second.elements] if second.type == "int4" else []
            window = Window.of(operator, data, second, output)
            if operator.type == "CONV_2D":
                return tables, convolution_scratch(window, data.type, build)
            scratch = depthwise_scratch(window, data, second, channels, build) if is_int8 else []
            return tables, scratch
        case "FULLY_CONNECTED":
            return _dense(inputs, output, build)
        case "TRANSPOSE_CONV":
            return [4 * channels] * 2, _transposed(operator, inputs, output, build)
        case "BATCH_MATMUL":
            adjoint_x, adjoint_y = operator.settings[:2].ljust(2, b"\0")
            sides = (data, adjoint_x), (second, not adjoint_y)
            copies = [tensor for tensor, is_copied in sides if is_copied]
            tables = [size for each in copies for size in (12, _shape(each), each.size)]
            tables += [_shape(output)] if data.is_float else [_shape(output), 28]
            return tables, [4 * channels] if is_int8 and build == "helium" else []
        case "SVDF":
            filters = 4 * side(second, 0)
            if data.is_float:
                return [], [side(data, 0) * filters]
            sums = [filters] if build == "helium" else []
            return sums, [side(data, 0) * filters, 4 * output.elements]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            width = {"int8": 4, "int16": 8}.get(data.type)
            if build == "reference" or width is None:
                return [], [inputs[19].size] * 4  # one for each gate, as large as the cell state
            return [width * channels] * 8, [inputs[19].size] * 3
        case "AVERAGE_POOL_2D" if build == "dsp" and not data.is_float:
            return [], [4 * side(data, -1)]
    return _in_every_build(operator, data, second, output)


def _in_every_build(operator: Operator, data: Tensor, second: Tensor, output: Tensor) -> _Sizes:
    if operator.type in _REDUCTIONS:
        adds = operator.type in ("MEAN", "SUM") and data.type in ("int8", "int16")
        axes = [4 * len(data.shape), 4 * second.elements]
        return [], [4 * output.elements, *axes] if adds else axes
    if operator.type in _RESHAPING:
        return [_shape(output)], []
    match operator.type, data.type:
        case "ADD_N", type:
            return [40] if type == "int8" else [], [4 * len(operator.inputs)]
        case "CUMSUM", "int8":
            return [36], []
        case "EMBEDDING_LOOKUP", _:
            return [_shape(output), 8], []
        case "LOG_SOFTMAX", "int8":
            return [28], []
        case "MIRROR_PAD", _:
            return [], [4 * len(data.shape)] * 2
        case "SOFTMAX", "int16":
            return [1026] * 2, []
    return [], []


def convolution_scratch(window: Window, type: str, build: Kernels) -> list[int]:
    if type == "int16":
        return [4 * window.size if build == "dsp" else 8 * up(window.size, 8)]
    path = paths.convolution(window, build)
    if type != "int8" or path == "pointwise":
        return []
    if path == "general":
        return [4 * up(window.size, 4 if build == "dsp" else 16)]
    row = window.width
    trailing = row.ends[1] if row.odd else row.leading
    return [max(row.kernel + row.leading, row.kernel - 1 + trailing) * window.depth]


def depthwise_scratch(
    window: Window, data: Tensor, weights: Tensor, channels: int, build: Kernels
) -> list[int]:
    match paths.depthwise(window, data, weights, channels, build):
        case "convolution":
            columns = 0 if window.area == 1 and window.undilated else 4 * up(window.size, 16)
            return [window.area * channels + columns]
        case "plain":
            return [2 * window.size if build == "dsp" else 496 * window.area]
    return []


def _dense(inputs: list[Tensor], output: Tensor, build: Kernels) -> _Sizes:
    data, weights, bias = inputs[:3]
    sums = 4 * side(output, -1)
    tables = [4 * weights.scales] * 2 if weights.scales > 1 and not data.is_float else []
    if build == "reference":
        return tables, [weights.elements] if weights.type == "int4" else []
    if not data.type == weights.type == "int8":
        return tables, []
    if paths.is_dense_a_convolution(weights, output):
        return tables, [] if weights.scales > 1 else [2 * sums]
    if build == "dsp":
        return tables, []
    constant = weights.constant and (bias is ABSENT or bias.constant)
    return ([*tables, sums], []) if constant else (tables, [sums])


def _transposed(
    operator: Operator, inputs: list[Tensor], output: Tensor, build: Kernels
) -> list[int]:
    weights, data, bias = inputs[1:4]
    channels = side(output, -1)
    if data.type == "int16":
        sums = 8 * output.elements
        return [sums, 8 * channels] if bias.type == "int16" else [sums]
    if data.type != "int8":
        return []
    if build == "reference":
        return [4 * output.elements]
    return transposed_scratch(Window.of(operator, data, weights, output), channels, build)


def transposed_scratch(window: Window, channels: int, build: Kernels) -> list[int]:
    height, width = window.height, window.width
    if paths.is_transposed_a_convolution(window):
        return [4 * up(window.size, 4 if build == "dsp" else 16), window.size * channels]
    columns = (width.input - 1) * width.stride + max(width.kernel, height.stride)
    return [4 * channels * columns * max(height.kernel, height.stride), 0]


def _more_state(operator: Operator, data: Tensor, output: Tensor) -> list[int]:
    width, length = _sample_width(data), side(output, -1)
    match operator.type:
        case "SignalRfft":
            return [276 + 5 * width * max(length - 2, 0) // 2]
        case "SignalIrfft":
            return [(284 if data.is_float else 276) + 5 * width * length // 2]
        case "SignalFilterBank":
            return [8 * (output.elements + 1)]
        case "SignalFilterBankSpectralSubtraction":
            return [4 * output.elements]
        case "SignalStacker":
            return [_ring(output.elements)]
    return []


def _custom(operator: Operator, inputs: list[Tensor], output: Tensor) -> _Sizes:
    data = inputs[0]
    match operator.type:
        case "ethos-u":  # the address and the size of each tensor
            count = len(operator.inputs) + len(operator.outputs)
            return [], [8 * count, 4 * count]
        case "SignalRfft":
            return [], [_sample_width(data) * max(side(output, -1) - 2, 0)]
        case "SignalDelay":
            delay = flexbuffer.integers(operator.settings).get("delay_length", 0)
            return _rows(data.shape[:-1], _ring(side(data, -1) + delay), lists=2), []
        case "SignalFramer":
            step = flexbuffer.integers(operator.settings).get("frame_step") or 1
            return _rows(data.shape[:-1], _ring(up(side(output, -1), step)), lists=2), []
        case "SignalOverlapAdd":
            return _rows(data.shape[:-2], _sample_width(data) * side(data, -1), lists=1), []
        case "TFLite_Detection_PostProcess":
            return [], _detection(operator, side(data, 1), inputs[1].elements)
        case "TFLM_DECODE":  # as on a 64-bit host, which errs high
            return [96 * len(operator.outputs)], []
    return [], []


def _sample_width(data: Tensor) -> int:
    return 2 if data.type == "int16" else 4


def _ring(samples: int) -> int:
    """A circular buffer holds each 16-bit sample twice."""
    return 24 + 4 * samples


def _rows(outer: tuple[int, ...], size: int, lists: int) -> list[int]:
    """Lists of a pointer for each row, and a buffer of this size for each row."""
    count = math.prod(outer)
    return [*[4 * count] * lists, aligned(size) * count]


def _detection(operator: Operator, boxes: int, scores: int) -> list[int]:
    options = flexbuffer.integers(operator.settings)
    most, classes = options.get("max_detections", 0), options.get("num_classes", 0)
    words = [1, 1, most, most, 1, most, max(classes, most), min(boxes, most)]  # for each box
    return [boxes, 16 * boxes, 4 * scores] + [4 * boxes * count for count in words]
