"""What each of TFLite Micro's reference kernels takes from the arena, on a 64-bit host."""

import math

from msgspec import Struct

from mlia_gate.data.graph import Graph, Operator, Tensor
from mlia_gate.formats.tflite import flexbuffer

ALIGNMENT = 16

# An operator's parsed options and its kernel's own structure, with their padding.
_STATE = {
    0: """BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CEIL COS DYNAMIC_UPDATE_SLICE EXP
        EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM
        MINIMUM NEG READ_VARIABLE REVERSE_V2 ROUND SIN SLICE SQRT SQUARE TRANSPOSE ZEROS_LIKE
        SignalFftAutoScale SignalFilterBankSquareRoot TFLM_DECODE""",
    16: """ARG_MAX ARG_MIN ASSIGN_VARIABLE CAST CIRCULAR_BUFFER LOGISTIC PACK RELU6
        RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SELECT_V2 SHAPE SPACE_TO_BATCH_ND SPLIT SPLIT_V TANH
        UNPACK SignalEnergy SignalFilterBankLog SignalPCAN SignalWindow ethos-u""",
    32: """ABS CALL_ONCE DEQUANTIZE EQUAL GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF
        L2_NORMALIZATION LESS LESS_EQUAL NOT_EQUAL PRELU QUANTIZE RELU RSQRT VAR_HANDLE WHILE
        SignalDelay SignalIrfft SignalOverlapAdd""",
    40: "DEPTH_TO_SPACE DIV GATHER LEAKY_RELU MIRROR_PAD RESHAPE SPACE_TO_DEPTH SQUEEZE",
    56: """ADD_N CUMSUM EMBEDDING_LOOKUP LOG_SOFTMAX MEAN MUL REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM
        SignalFramer SignalRfft""",
    72: """ADD AVERAGE_POOL_2D BATCH_MATMUL L2_POOL_2D MAX_POOL_2D PAD PADV2 SUB SVDF
        SignalFilterBank SignalFilterBankSpectralSubtraction SignalStacker""",
    88: "CONCATENATION SOFTMAX",
    120: """CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED SQUARED_DIFFERENCE STRIDED_SLICE
        TRANSPOSE_CONV TFLite_Detection_PostProcess""",
    256: "ELU",
    704: "UNIDIRECTIONAL_SEQUENCE_LSTM",
}
_STATE_OF = {name: size for size, names in _STATE.items() for name in names.split()}
_UNKNOWN_STATE = 128
_ABSENT = Tensor("", "int8", (0,), (0,), False, 0, 0.0, 0, 0, 0, 0)


class Footprint(Struct, frozen=True, gc=False):
    state: int  # kept for good, and taken before any kernel is prepared
    tables: int  # kept for good, and taken when this one is prepared
    scratch: list[int]  # buffers that are planned with the tensors, and held while it runs
    preparing: int  # held only while it is prepared


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def described(tensor: Tensor) -> int:
    """The size of a full TfLiteTensor, which holds a zero point for each scale."""
    return 96 + 4 * tensor.scales if tensor.scales else 64


def footprint(graph: Graph, operator: Operator) -> Footprint:
    tensors = graph.subgraphs[operator.subgraph].tensors
    inputs = [tensors[i] if i >= 0 else _ABSENT for i in operator.inputs]
    outputs = graph.outputs_of(operator)
    tables, scratch = (_custom if operator.custom else _builtin)(
        operator, inputs + [_ABSENT] * 20, outputs[0] if outputs else _ABSENT
    )
    return Footprint(
        _STATE_OF.get(operator.type, _UNKNOWN_STATE),
        sum(map(aligned, tables)),
        scratch,
        sum(map(described, _inspected(operator.type, graph.inputs_of(operator), outputs))),
    )


def _inspected(type: str, inputs: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    """The tensors that a kernel describes in full while it is prepared, some of them twice."""
    if type in ("PACK", "UNPACK", "SPLIT", "SPLIT_V", "IF", "WHILE", "ethos-u"):
        return inputs[:3]
    if type in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"):
        return inputs + outputs + inputs[1:2]
    return inputs * (1 + (type == "CONCATENATION")) + outputs


def _side(tensor: Tensor, axis: int) -> int:
    return tensor.shape[axis] if -len(tensor.shape) <= axis < len(tensor.shape) else 1


def _builtin(
    operator: Operator, inputs: list[Tensor], output: Tensor
) -> tuple[list[int], list[int]]:
    """Return the sizes of a kernel's tables and of its scratch buffers."""
    first, second = inputs[:2]
    unpacked = [second.elements] if second.type == "int4" else []
    match operator.type:
        case "CONV_2D":
            return [4 * _side(second, 0)] * 2, unpacked
        case "DEPTHWISE_CONV_2D":
            return [4 * _side(second, 3)] * 2, unpacked
        case "FULLY_CONNECTED":
            return [4 * second.scales] * 2 if second.scales > 1 else [], unpacked
        case "TRANSPOSE_CONV":
            width = {"int8": 4, "int16": 8}.get(inputs[2].type)
            sums = [width * output.elements] if width else []
            bias = [8 * inputs[3].elements] if inputs[3].type == "int16" else []
            return [4 * _side(second, 0)] * 2, sums + bias
        case "BATCH_MATMUL":
            adjoint_x, adjoint_y = operator.settings[:2].ljust(2, b"\0")
            copies = [first] * bool(adjoint_x) + [second] * (not adjoint_y)
            return [64 + tensor.size for tensor in copies], []
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL":
            adds = operator.type in ("MEAN", "SUM") and first.type in ("int8", "int16")
            return [], [4 * output.elements] * adds + [4 * len(first.shape), 4 * second.elements]
        case "MIRROR_PAD":
            return [], [4 * len(first.shape)] * 2
        case "ADD_N":
            return [], [8 * len(operator.inputs)]
        case "SOFTMAX" if first.type == "int16":
            return [1026] * 2, []
        case "SVDF":
            filters = 4 * _side(first, 0) * _side(second, 0)
            return [], [filters] if first.is_float else [filters, 4 * output.elements]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return [], [inputs[19].size] * 4  # one for each gate, as large as the cell state
    return [], []


def _custom(
    operator: Operator, inputs: list[Tensor], output: Tensor
) -> tuple[list[int], list[int]]:
    first = inputs[0]
    width = 2 if first.type == "int16" else 4
    match operator.type:
        case "ethos-u":  # the address and the size of each tensor
            return [], [8 * (len(operator.inputs) + len(operator.outputs))] * 2
        case "SignalRfft":
            length = _side(output, -1) // 2 * 2 - 2
            return [_fft(length, width)], [max(length, 0) * width]
        case "SignalIrfft":
            return [_fft(_side(output, -1), width)], []
        case "SignalFilterBank":
            return [8 * (output.elements + 1)], []
        case "SignalFilterBankSpectralSubtraction":
            return [4 * output.elements], []
        case "SignalStacker":
            return [_ring(output.elements)], []
        case "SignalDelay":
            delay = flexbuffer.integers(operator.settings).get("delay_length", 0)
            return _rows(first.shape[:-1], _ring(_side(first, -1) + delay)), []
        case "SignalFramer":
            step = flexbuffer.integers(operator.settings).get("frame_step") or 1
            return _rows(first.shape[:-1], _ring(-(-_side(output, -1) // step) * step)), []
        case "SignalOverlapAdd":
            return _rows(first.shape[:-2], aligned(width * _side(first, -1))), []
        case "TFLite_Detection_PostProcess":
            return [], _detection(operator, _side(first, 1), inputs[1].elements)
        case "TFLM_DECODE":
            return [96 * len(operator.outputs)], []
    return [], []


def _fft(length: int, width: int) -> int:
    return 304 + 5 * width * length // 2


def _ring(samples: int) -> int:
    """A circular buffer holds each 16-bit sample twice."""
    return aligned(40 + 4 * samples)


def _rows(outer: tuple[int, ...], size: int) -> list[int]:
    """A buffer of this size for each row, and two lists of pointers to them."""
    count = math.prod(outer)
    return [8 * count, 8 * count, size * count]


def _detection(operator: Operator, boxes: int, scores: int) -> list[int]:
    options = flexbuffer.integers(operator.settings)
    most, classes = options.get("max_detections", 0), options.get("num_classes", 0)
    words = [1, 1, most, most, 1, most, max(classes, most), min(boxes, most)]  # for each box
    return [boxes, 16 * boxes, 4 * scores] + [4 * boxes * count for count in words]
