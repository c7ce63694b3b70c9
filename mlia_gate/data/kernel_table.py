"""The kernels that TFLite Micro has, and the types that each one takes."""

from msgspec import Struct

_F = ("float32",)
_F8 = (*_F, "int8")
_F8_16 = (*_F8, "int16")
_F8_32 = (*_F8, "int32")
_F8_16_32 = (*_F8_16, "int32")
_ORDERED = (*_F8_32, "int64")
_NUMBERS = (*_F8_16_32, "int64")
_CASTS = (*_F8_16_32, "uint32", "bool")
_I32 = ("int32",)
_INDICES = ("int32", "int64")
_BOOL = ("bool",)
_ANY: tuple[str, ...] = ()


class Kernel(Struct, frozen=True):
    method: str
    types: tuple[str, ...]  # of its data; empty if it takes any
    data: int = 0  # which input is the data
    constant: tuple[int, ...] = ()  # inputs that must be constants
    index: tuple[int, tuple[str, ...]] | None = None  # an input of axes or indices, and its types
    ranks: tuple[int, int] | None = None  # the data's fewest and most dimensions


BUILTIN = {
    "ABS": Kernel("AddAbs", _F8_16),
    "ADD": Kernel("AddAdd", _F8_16_32),
    "ADD_N": Kernel("AddAddN", _F8),
    "ARG_MAX": Kernel("AddArgMax", _F8, index=(1, _I32)),
    "ARG_MIN": Kernel("AddArgMin", _F8, index=(1, _I32)),
    "ASSIGN_VARIABLE": Kernel("AddAssignVariable", _ANY),
    "AVERAGE_POOL_2D": Kernel("AddAveragePool2D", _F8_16),
    "BATCH_MATMUL": Kernel("AddBatchMatMul", _F8_16, ranks=(2, 5)),
    "BATCH_TO_SPACE_ND": Kernel("AddBatchToSpaceNd", _F8, ranks=(3, 4)),
    "BROADCAST_ARGS": Kernel("AddBroadcastArgs", _INDICES),
    "BROADCAST_TO": Kernel("AddBroadcastTo", _ANY, 0, (1,), (1, _INDICES), (0, 5)),
    "CALL_ONCE": Kernel("AddCallOnce", _ANY),
    "CAST": Kernel("AddCast", _CASTS),
    "CEIL": Kernel("AddCeil", _F),
    "CONCATENATION": Kernel("AddConcatenation", (*_NUMBERS, "bool"), ranks=(0, 6)),
    "CONV_2D": Kernel("AddConv2D", _F8_16),
    "COS": Kernel("AddCos", _F),
    "CUMSUM": Kernel("AddCumSum", _F8, index=(1, _I32)),
    "DEPTHWISE_CONV_2D": Kernel("AddDepthwiseConv2D", _F8_16),
    "DEPTH_TO_SPACE": Kernel("AddDepthToSpace", _F8),
    "DEQUANTIZE": Kernel("AddDequantize", ("int8", "uint8", "int16")),
    "DIV": Kernel("AddDiv", _F8_32),
    "DYNAMIC_UPDATE_SLICE": Kernel(
        "AddDynamicUpdateSlice", _F8_16_32, index=(2, _INDICES), ranks=(1, 6)
    ),
    "ELU": Kernel("AddElu", _F8),
    "EMBEDDING_LOOKUP": Kernel("AddEmbeddingLookup", _F8, data=1, index=(0, _I32)),
    "EQUAL": Kernel("AddEqual", (*_ORDERED, "bool")),
    "EXP": Kernel("AddExp", _F),
    "EXPAND_DIMS": Kernel("AddExpandDims", _F8_16, constant=(1,), index=(1, _I32)),
    "FILL": Kernel("AddFill", _F8_32, data=1, constant=(0,)),
    "FLOOR": Kernel("AddFloor", _F),
    "FLOOR_DIV": Kernel("AddFloorDiv", _F),
    "FLOOR_MOD": Kernel("AddFloorMod", _F),
    "FULLY_CONNECTED": Kernel("AddFullyConnected", _F8_16),
    "GATHER": Kernel("AddGather", _F8, index=(1, _I32)),
    "GATHER_ND": Kernel("AddGatherNd", _F8, index=(1, _I32)),
    "GREATER": Kernel("AddGreater", _NUMBERS),
    "GREATER_EQUAL": Kernel("AddGreaterEqual", _ORDERED),
    "HARD_SWISH": Kernel("AddHardSwish", _F8),
    "IF": Kernel("AddIf", _BOOL),
    "L2_NORMALIZATION": Kernel("AddL2Normalization", _F8, ranks=(0, 4)),
    "L2_POOL_2D": Kernel("AddL2Pool2D", _F),
    "LEAKY_RELU": Kernel("AddLeakyRelu", _F8_16),
    "LESS": Kernel("AddLess", _ORDERED),
    "LESS_EQUAL": Kernel("AddLessEqual", _ORDERED),
    "LOG": Kernel("AddLog", _F),
    "LOGICAL_AND": Kernel("AddLogicalAnd", _BOOL),
    "LOGICAL_NOT": Kernel("AddLogicalNot", _BOOL),
    "LOGICAL_OR": Kernel("AddLogicalOr", _BOOL),
    "LOGISTIC": Kernel("AddLogistic", _F8_16),
    "LOG_SOFTMAX": Kernel("AddLogSoftmax", _F8),
    "MAXIMUM": Kernel("AddMaximum", _NUMBERS),
    "MAX_POOL_2D": Kernel("AddMaxPool2D", _F8_16),
    "MEAN": Kernel("AddMean", _F8_16, index=(1, _I32)),
    "MINIMUM": Kernel("AddMinimum", _NUMBERS),
    "MIRROR_PAD": Kernel("AddMirrorPad", _F8),
    "MUL": Kernel("AddMul", _F8_16_32),
    "NEG": Kernel("AddNeg", _F),
    "NOT_EQUAL": Kernel("AddNotEqual", (*_ORDERED, "bool")),
    "PACK": Kernel("AddPack", _NUMBERS),
    "PAD": Kernel("AddPad", _F8_16_32, 0, (1,), (1, _I32), (0, 5)),
    "PADV2": Kernel("AddPadV2", _F8_16_32, 0, (1,), (1, _I32), (0, 5)),
    "PRELU": Kernel("AddPrelu", _F8, ranks=(0, 4)),
    "QUANTIZE": Kernel("AddQuantize", (*_F8_16_32, "uint8")),
    "READ_VARIABLE": Kernel("AddReadVariable", _ANY),
    "REDUCE_ALL": Kernel("AddReduceAll", _BOOL, index=(1, _I32)),
    "REDUCE_MAX": Kernel("AddReduceMax", _F8, index=(1, _I32)),
    "REDUCE_MIN": Kernel("AddReduceMin", _F8, index=(1, _I32)),
    "RELU": Kernel("AddRelu", _F8_16),
    "RELU6": Kernel("AddRelu6", _F8_16),
    "RESHAPE": Kernel("AddReshape", _ANY),
    "RESIZE_BILINEAR": Kernel("AddResizeBilinear", _F8, 0, (1,), (1, _I32), (4, 4)),
    "RESIZE_NEAREST_NEIGHBOR": Kernel(
        "AddResizeNearestNeighbor", _F8_16, 0, (1,), (1, _I32), (4, 4)
    ),
    "REVERSE_V2": Kernel(
        "AddReverseV2", (*_NUMBERS, "uint8", "bool"), index=(1, _I32), ranks=(0, 6)
    ),
    "ROUND": Kernel("AddRound", _F),
    "RSQRT": Kernel("AddRsqrt", _F8_16),
    "SELECT_V2": Kernel("AddSelectV2", _F8_16, data=1),
    "SHAPE": Kernel("AddShape", _ANY),
    "SIN": Kernel("AddSin", _F),
    "SLICE": Kernel("AddSlice", (*_F8_16_32, "bool"), index=(1, _INDICES), ranks=(0, 5)),
    "SOFTMAX": Kernel("AddSoftmax", _F8_16),
    "SPACE_TO_BATCH_ND": Kernel("AddSpaceToBatchNd", _F8, ranks=(3, 4)),
    "SPACE_TO_DEPTH": Kernel("AddSpaceToDepth", _F8),
    "SPLIT": Kernel("AddSplit", _F8_16_32, data=1, constant=(0,)),
    "SPLIT_V": Kernel("AddSplitV", _F8_16_32, constant=(2,)),
    "SQRT": Kernel("AddSqrt", _F),
    "SQUARE": Kernel("AddSquare", _F),
    "SQUARED_DIFFERENCE": Kernel("AddSquaredDifference", _F8_16_32),
    "SQUEEZE": Kernel("AddSqueeze", _ANY, ranks=(0, 8)),
    "STRIDED_SLICE": Kernel(
        "AddStridedSlice", (*_F8_16_32, "bool"), 0, (1, 2, 3), (1, _I32), (0, 4)
    ),
    "SUB": Kernel("AddSub", _F8_16_32),
    "SUM": Kernel("AddSum", _F8_16, index=(1, _I32)),
    "SVDF": Kernel("AddSvdf", _F8),
    "TANH": Kernel("AddTanh", _F8_16),
    "TRANSPOSE": Kernel("AddTranspose", _F8_16, constant=(1,), ranks=(0, 5)),
    "TRANSPOSE_CONV": Kernel("AddTransposeConv", _F8_16, data=2),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Kernel("AddUnidirectionalSequenceLSTM", _F8_16),
    "UNPACK": Kernel("AddUnpack", _F8_16_32),
    "VAR_HANDLE": Kernel("AddVarHandle", _ANY),
    "WHILE": Kernel("AddWhile", _ANY),
    "ZEROS_LIKE": Kernel("AddZerosLike", _ORDERED),
}

CUSTOM = {
    "CIRCULAR_BUFFER": Kernel("AddCircularBuffer", ("int8",)),
    "SignalDelay": Kernel("AddDelay", ("int16",)),
    "SignalEnergy": Kernel("AddEnergy", ("int16",)),
    "SignalFftAutoScale": Kernel("AddFftAutoScale", ("int16",)),
    "SignalFilterBank": Kernel("AddFilterBank", ("uint32",)),
    "SignalFilterBankLog": Kernel("AddFilterBankLog", ("uint32",)),
    "SignalFilterBankSpectralSubtraction": Kernel("AddFilterBankSpectralSubtraction", ("uint32",)),
    "SignalFilterBankSquareRoot": Kernel("AddFilterBankSquareRoot", ("uint64",)),
    "SignalFramer": Kernel("AddFramer", ("int16",)),
    "SignalIrfft": Kernel("AddIrfft", ("float32", "int16", "int32")),
    "SignalOverlapAdd": Kernel("AddOverlapAdd", ("float32", "int16")),
    "SignalPCAN": Kernel("AddPCAN", ("uint32",)),
    "SignalRfft": Kernel("AddRfft", ("float32", "int16", "int32")),
    "SignalStacker": Kernel("AddStacker", ("int16",)),
    "SignalWindow": Kernel("AddWindow", ("int16",)),
    "TFLM_DECODE": Kernel("AddDecode", _ANY),
    "TFLite_Detection_PostProcess": Kernel("AddDetectionPostprocess", _F),
    "ethos-u": Kernel("AddEthosU", _ANY),
}

# For kernels with weights, which are input 1: the weights' types for each type of data.
_CONVOLUTION: dict[str, tuple[str, ...]] = {
    "float32": _F,
    "int8": ("int8", "int4"),
    "int16": ("int8",),
}
_NO_INT4 = _CONVOLUTION | {"int8": ("int8",)}
WEIGHTS = {
    "BATCH_MATMUL": _NO_INT4 | {"int16": ("int16",)},
    "CONV_2D": _CONVOLUTION,
    "DEPTHWISE_CONV_2D": _CONVOLUTION,
    "FULLY_CONNECTED": _CONVOLUTION,
    "SVDF": _NO_INT4,
    "TRANSPOSE_CONV": _NO_INT4,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _NO_INT4,
}

# The output's types for each type of data, where the two may differ.
_SAME: dict[str, tuple[str, ...]] = {type: (type,) for type in _F8_16}
OUTPUTS: dict[str, dict[str, tuple[str, ...]]] = {
    "ARG_MAX": dict.fromkeys(_F8, _I32),
    "ARG_MIN": dict.fromkeys(_F8, _I32),
    "CAST": dict.fromkeys(_CASTS, _CASTS),
    "DEQUANTIZE": dict.fromkeys(("int8", "uint8", "int16"), _F),
    "EMBEDDING_LOOKUP": {"float32": _F, "int8": _F8},
    "QUANTIZE": {
        "float32": ("int8", "int16"),
        "int8": ("int8", "uint8", "int16", "int32"),
        "uint8": ("int8",),
        "int16": ("int8", "int16", "int32"),
        "int32": ("int8", "int16"),
    },
    "SOFTMAX": _SAME | {"int8": ("int8", "int16")},
    **dict.fromkeys(WEIGHTS, _SAME),
}

# The scale and zero point that an output must have, by operator and the types of input and output.
FIXED_RANGES = {
    ("SOFTMAX", "int8", "int8"): (1 / 256, -128),
    ("SOFTMAX", "int8", "int16"): (1 / 65536, -32768),
    ("SOFTMAX", "int16", "int16"): (1 / 32768, 0),
    ("LOG_SOFTMAX", "int8", "int8"): (1 / 16, 127),
    ("LOGISTIC", "int8", "int8"): (None, -128),
    ("LOGISTIC", "int16", "int16"): (1 / 32768, 0),
    ("TANH", "int16", "int16"): (1 / 32768, 0),
}
