"""Which loops each of TFLite Micro's kernels has."""

from collections.abc import Callable

from mlia_gate.engines.cpu import elements, moves, products, windows
from mlia_gate.engines.cpu.call import Call, Loops, OddShapes, require

_KERNELS: dict[Callable[[Call], Loops], str] = {
    windows.convolution: "CONV_2D",
    windows.depthwise: "DEPTHWISE_CONV_2D",
    windows.transposed: "TRANSPOSE_CONV",
    windows.pool: "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    products.dense: "FULLY_CONNECTED",
    products.batch_matmul: "BATCH_MATMUL",
    products.lstm: "UNIDIRECTIONAL_SEQUENCE_LSTM",
    products.svdf: "SVDF",
    elements.each_element: """ABS CAST CEIL COS DEQUANTIZE ELU EXP FLOOR HARD_SWISH LEAKY_RELU LOG
        LOGICAL_NOT LOGISTIC NEG RELU RELU6 ROUND RSQRT SIN SQRT SQUARE TANH""",
    elements.each_row: "CUMSUM L2_NORMALIZATION LOG_SOFTMAX SOFTMAX",
    elements.each_of_the_largest: """BROADCAST_TO EXPAND_DIMS FILL ZEROS_LIKE TFLM_DECODE
        SignalDelay SignalEnergy SignalFftAutoScale SignalFilterBank SignalFilterBankLog
        SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot SignalFramer
        SignalOverlapAdd SignalPCAN SignalStacker SignalWindow""",
    elements.quantize: "QUANTIZE",
    elements.pairs: """ADD DIV EQUAL FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL
        LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL PRELU SQUARED_DIFFERENCE SUB""",
    elements.add_n: "ADD_N",
    elements.select: "SELECT_V2",
    elements.reduction: "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM",
    elements.arg_max: "ARG_MAX ARG_MIN",
    elements.fourier: "SignalIrfft SignalRfft",
    elements.floor_div: "FLOOR_DIV",
    elements.detections: "TFLite_Detection_PostProcess",
    moves.nothing: "BROADCAST_ARGS CALL_ONCE SHAPE VAR_HANDLE",
    moves.whole: "ASSIGN_VARIABLE CIRCULAR_BUFFER IF READ_VARIABLE RESHAPE SQUEEZE",
    moves.concatenation: "CONCATENATION",
    moves.parted: "PACK SPLIT SPLIT_V UNPACK",
    moves.sliced: "DYNAMIC_UPDATE_SLICE SLICE",
    moves.strided_slice: "STRIDED_SLICE",
    moves.gather: "EMBEDDING_LOOKUP GATHER GATHER_ND",
    moves.reverse: "REVERSE_V2",
    moves.by_pixel: "BATCH_TO_SPACE_ND RESIZE_NEAREST_NEIGHBOR SPACE_TO_BATCH_ND",
    moves.by_channel: "DEPTH_TO_SPACE RESIZE_BILINEAR SPACE_TO_DEPTH",
    moves.mirror_pad: "MIRROR_PAD",
    moves.pad: "PAD PADV2",
    moves.transpose: "TRANSPOSE",
}
LOOPS = {type: function for function, types in _KERNELS.items() for type in types.split()}


def loops_of(call: Call) -> Loops:
    """Return the loops of a call, with a term for the call itself. It raises OddShapes."""
    require(call.output.elements or not call.operator.outputs)
    try:
        loops = LOOPS[call.operator.type](call)
    except ZeroDivisionError:  # one of its inputs is empty
        raise OddShapes from None
    loops.terms["calls"] = 1
    return loops
