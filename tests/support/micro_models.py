"""One valid use of each builtin operator that TFLite Micro has, for any type and width."""

import flatbuffers
import numpy as np
from builder import PADDING, Net
from flatbuffers import flexbuffers

from mlia_gate.data.kernel_table import BUILTIN

TYPES = ["float32", "float16", "int8", "uint8", "int16", "int32", "uint32", "int64", "bool"]
_SCALES = {"int8": 1 / 128, "uint8": 1 / 128, "int16": 1 / 32768}


def tensor(net, shape, type, **more):
    return net.tensor(shape, type, **({"scale": _SCALES.get(type)} | more))


def source(net, shape, type, **more):
    net.inputs.append(tensor(net, shape, type, **more))
    return net.inputs[-1]


def ones(net, shape, type, scale=1 / 128, channels=1, **more):
    """A constant. Each int4 byte holds two values."""
    data = np.ones(shape, "int8" if type == "int4" else type).tobytes()
    return net.tensor(shape, type, data=data, scale=scale and [scale] * channels, **more)


def _plain(op, t, n, net, second):
    """Operators that differ only in their operands: inputs, output shapes, and options."""
    full, flat = [1, 4, 4, n], [16, n]

    def x(shape=full):
        return source(net, shape, t)

    def c(values):
        return net.constant(values, second or "int32")

    def pool():
        sizes = {"StrideW": 2, "StrideH": 2, "FilterWidth": 2, "FilterHeight": 2}
        return [x()], [[1, 2, 2, n]], "Pool2DOptions", sizes

    def reduce():
        return [x(), c([1, 2])], [[1, n]], "ReducerOptions", {}

    def binary(options=None):
        return lambda: ([x(), source(net, full, second or t)], [full], options, {})

    def unary(options=None, **fields):
        return lambda: ([x()], [full], options, fields)

    def filled():
        return ones(net, [], t, _SCALES.get(t))

    edges, blocks = [[0, 0], [1, 1], [1, 1], [0, 0]], [[0, 0], [0, 0]]
    recipes = {
        "ADD": binary("AddOptions"),
        "SUB": binary("SubOptions"),
        "MUL": binary("MulOptions"),
        "DIV": binary("DivOptions"),
        "ADD_N": lambda: ([x(), x(), x()], [full], None, {}),
        "ARG_MAX": lambda: ([x(), c([3])], [[1, 4, 4]], "ArgMaxOptions", {"OutputType": 2}),
        "ARG_MIN": lambda: ([x(), c([3])], [[1, 4, 4]], "ArgMinOptions", {"OutputType": 2}),
        "BATCH_TO_SPACE_ND": lambda: ([x([4, 2, 2, n]), c([2, 2]), c(blocks)], [full], None, {}),
        "SPACE_TO_BATCH_ND": lambda: ([x(), c([2, 2]), c(blocks)], [[4, 2, 2, n]], None, {}),
        "BROADCAST_ARGS": lambda: ([x([2]), x([2])], [[2]], None, {}),
        "BROADCAST_TO": lambda: ([x([1, 1, 1, n]), c(full)], [full], None, {}),
        "CONCATENATION": lambda: ([x(), x()], [[2, 4, 4, n]], "ConcatenationOptions", {}),
        "CUMSUM": lambda: ([x(), c(1)], [full], "CumsumOptions", {}),
        "DEPTH_TO_SPACE": lambda: (
            [x([1, 2, 2, 4 * n])], [full], "DepthToSpaceOptions", {"BlockSize": 2}),
        "SPACE_TO_DEPTH": lambda: (
            [x()], [[1, 2, 2, 4 * n]], "SpaceToDepthOptions", {"BlockSize": 2}),
        "DYNAMIC_UPDATE_SLICE": lambda: ([x(flat), x([1, n]), c([0, 0])], [flat], None, {}),
        "EMBEDDING_LOOKUP": lambda: ([c([0, 1]), x(flat)], [[2, n]], None, {}),
        "EXPAND_DIMS": lambda: ([x(flat), c([0])], [[1, *flat]], None, {}),
        "FILL": lambda: ([c(full), filled()], [full], None, {}),
        "GATHER": lambda: ([x(flat), c([0, 1])], [[2, n]], "GatherOptions", {}),
        "GATHER_ND": lambda: ([x(flat), c([[0], [1]])], [[2, n]], None, {}),
        "L2_NORMALIZATION": unary("L2NormOptions"),
        "LEAKY_RELU": unary("LeakyReluOptions", Alpha=0.1),
        "MIRROR_PAD": lambda: ([x(), c(edges)], [[1, 6, 6, n]], "MirrorPadOptions", {}),
        "PACK": lambda: ([x(flat), x(flat)], [[2, *flat]], "PackOptions", {"ValuesCount": 2}),
        "PAD": lambda: ([x(), c(edges)], [[1, 6, 6, n]], None, {}),
        "PADV2": lambda: ([x(), c(edges), filled()], [[1, 6, 6, n]], None, {}),
        "PRELU": lambda: ([x(), ones(net, [1, 1, n], second or t)], [full], None, {}),
        "RESHAPE": lambda: ([x(), c(flat)], [flat], None, {}),
        "RESIZE_BILINEAR": lambda: (
            [x(), c([8, 8])], [[1, 8, 8, n]], "ResizeBilinearOptions", {}),
        "RESIZE_NEAREST_NEIGHBOR": lambda: (
            [x(), c([8, 8])], [[1, 8, 8, n]], "ResizeNearestNeighborOptions", {}),
        "REVERSE_V2": lambda: ([x(), c([1])], [full], None, {}),
        "SELECT_V2": lambda: ([source(net, full, second or "bool"), x(), x()], [full], None, {}),
        "SHAPE": lambda: ([x()], [[4]], "ShapeOptions", {"OutType": 2}),
        "SLICE": lambda: ([x(flat), c([0, 0]), c([2, n])], [[2, n]], None, {}),
        "SOFTMAX": unary("SoftmaxOptions", Beta=1.0),
        "SPLIT": lambda: ([c(0), x(flat)], [[8, n]] * 2, "SplitOptions", {"NumSplits": 2}),
        "SPLIT_V": lambda: (
            [x(flat), c([8, 8]), c(0)], [[8, n]] * 2, "SplitVOptions", {"NumSplits": 2}),
        "SQUEEZE": lambda: ([x()], [full[1:]], "SqueezeOptions", {"SqueezeDims": [0]}),
        "STRIDED_SLICE": lambda: (
            [x(flat), c([0, 0]), c([2, n]), c([1, 1])], [[2, n]], "StridedSliceOptions", {}),
        "TRANSPOSE": lambda: ([x(flat), c([1, 0])], [flat[::-1]], None, {}),
        "UNPACK": lambda: ([x([2, n])], [[n]] * 2, "UnpackOptions", {"Num": 2}),
    }  # fmt: skip
    recipes |= dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], pool)
    recipes |= dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL"], reduce)
    recipes |= dict.fromkeys([*COMPARISONS, *_BINARY], binary())
    return recipes.get(op, unary())()


COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
_BINARY = [
    "FLOOR_DIV", "FLOOR_MOD", "LOGICAL_AND", "LOGICAL_OR", "MAXIMUM", "MINIMUM",
    "SQUARED_DIFFERENCE",
]  # fmt: skip
WEIGHTED = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"]
RECURRENT = ["SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"]
CONTROL = ["IF", "WHILE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"]
CHOICES = [
    (op, type)
    for op, kernel in BUILTIN.items()
    if op not in CONTROL
    for type in ("float32", "int8", "int16")
    if type in kernel.types and (op, type) != ("QUANTIZE", "int8")
]


def _weighted(op, t, n, net, weights, bias=None, per_channel=None):
    channels = n if (op.endswith(("2D", "CONV")) if per_channel is None else per_channel) else 1
    bias = bias or {"float32": "float32", "float16": "float16", "int16": "int64"}.get(t, "int32")
    b = -1 if bias == "none" else ones(net, [n], bias, _SCALES.get(t, 1) / 128, channels)
    strides = {"StrideW": 1, "StrideH": 1}
    if op == "BATCH_MATMUL":
        inputs = [source(net, [2, 5, 8], t), source(net, [2, 8, n], weights, scale=1 / 128)]
        return inputs, [[2, 5, n]], "BatchMatMulOptions", {}
    if op == "FULLY_CONNECTED":
        inputs = [source(net, [1, 8], t), ones(net, [n, 8], weights, channels=channels), b]
        return inputs, [[1, n]], "FullyConnectedOptions", {}
    if op == "DEPTHWISE_CONV_2D":
        w = ones(net, [1, 3, 3, n], weights, channels=channels, axis=3)
        fields = strides | {"DepthMultiplier": 1}
        return (
            [source(net, [1, 4, 4, n], t), w, b],
            [[1, 4, 4, n]],
            "DepthwiseConv2DOptions",
            fields,
        )
    x, w = source(net, [1, 4, 4, 2], t), ones(net, [n, 3, 3, 2], weights, channels=channels)
    if op == "CONV_2D":
        return [x, w, b], [[1, 4, 4, n]], "Conv2DOptions", strides
    inputs = [net.constant([1, 4, 4, n]), w, x] + [b] * (b >= 0)
    return inputs, [[1, 4, 4, n]], "TransposeConvOptions", strides


def _recurrent(op, t, n, net, weights, state=None):
    exact = t.startswith("float")
    state = state or (t if exact else "int16")
    bias = t if exact else "int32"
    if op == "SVDF":
        inputs = [
            source(net, [2, 8], t),
            ones(net, [2 * n, 8], weights),
            ones(net, [2 * n, 4], weights if exact else state),
            ones(net, [n], bias, 1 / 128 / 128),
            tensor(net, [2, 8 * n], state, scale=1 / 128, variable=True),
        ]
        return inputs, [[2, n]], "SVDFOptions", {"Rank": 2, "FusedActivationFunction": 1}
    bias = "int64" if t == "int16" else bias
    inputs = [
        source(net, [2, 3, 8], t),
        *(ones(net, [n, 8], weights) for _ in range(4)),
        *(ones(net, [n, n], weights) for _ in range(4)),
        *[-1] * 3,
        *(ones(net, [n], bias, _SCALES.get(t, 1) / 128) for _ in range(4)),
        *[-1] * 2,
        tensor(net, [2, n], t, variable=True),
        tensor(net, [2, n], state, scale=2**-11, variable=True),
        *[-1] * 4,
    ]
    fields = {"FusedActivationFunction": 4}
    return inputs, [[2, 3, n]], "UnidirectionalSequenceLSTMOptions", fields


def _quantization(op, type):
    """Some kernels insist on their output's range."""
    if op in ("SOFTMAX", "LOGISTIC") and type == "int8":
        return {"scale": 1 / 256, "zero_point": -128}
    if op == "LOG_SOFTMAX" and type == "int8":
        return {"scale": 1 / 16, "zero_point": 127}
    if op in ("QUANTIZE", "MUL", "DIV") and type == "int32":
        return {"scale": 0.5}
    return {}


def add(net, op, type, width=4, second=None, output=None, fields=(), **more):
    """Add one operator with inputs of its own. `second` is the type of its weights or indices."""
    if op in WEIGHTED + RECURRENT:
        weights = second or ("int8" if type == "int16" and op != "BATCH_MATMUL" else type)
        recipe = (_weighted if op in WEIGHTED else _recurrent)(
            op, type, width, net, weights, **more
        )
    else:
        recipe = _plain(op, type, width, net, second)
    inputs, shapes, options, own = recipe
    usual = dict.fromkeys(COMPARISONS, "bool") | {"DEQUANTIZE": "float32", "QUANTIZE": "int8"}
    usual |= dict.fromkeys(["ARG_MAX", "ARG_MIN", "SHAPE"], "int32")
    output = output or usual.get(op, type)
    if op == "QUANTIZE" and type == "int32":
        net.tensors[inputs[0]]["scale"] = 0.5
    outputs = [tensor(net, shape, output, **_quantization(op, output)) for shape in shapes]
    net.op(op, inputs, outputs, options, **(own | dict(fields)))
    return outputs


def single(op, type, **more):
    net = Net()
    return net.build(*add(net, op, type, **more))


def convolution(op, types, size, kernel, strides, depths, padding="SAME", groups=1):
    """Each pair is the data's and the weights', the height and the width, or in and out."""
    net = Net()
    inputs, _, options, _ = _weighted(op, types[0], depths[1], net, types[1])
    transposed = op == "TRANSPOSE_CONV"
    net.tensors[inputs[2 * transposed]]["shape"] = [1, *size, depths[0]]
    depthwise = op == "DEPTHWISE_CONV_2D"
    shape = [1, *kernel, depths[1]] if depthwise else [depths[1], *kernel, depths[0] // groups]
    inputs[1] = ones(net, shape, types[1], channels=depths[1], axis=3 * depthwise)
    sides = [
        side * stride if transposed else -(-(side - (padding == "VALID") * (window - 1)) // stride)
        for side, window, stride in zip(size, kernel, strides, strict=True)
    ]
    output = tensor(net, [1, *sides, depths[1]], types[0])
    fields = {"StrideH": strides[0], "StrideW": strides[1], "Padding": PADDING[padding]}
    return net.build(net.op(op, inputs, [output], options, **fields))


def edited(model, change):
    """Return the model after `change` has altered its schema objects."""
    from tflite_micro.tensorflow.lite.micro.python.schema_py_generated import ModelT

    tree = ModelT.InitFromPackedBuf(model)
    change(tree)
    builder = flatbuffers.Builder()
    builder.Finish(tree.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def custom(op, n=40, type=None):
    """A model of one of TFLite Micro's own custom operators. `type` replaces its usual one."""
    fft = 1 << n.bit_length()
    t = type if type and op in ("SignalRfft", "SignalIrfft", "SignalOverlapAdd") else "int16"
    code = {"float32": 0, "int32": 2, "int16": 7}.get(t, 9)
    u32, f32 = "uint32", "float32"
    inputs, outputs, options = {
        "CIRCULAR_BUFFER": (
            [([1, 1, 1, n], "int8")], [([1, 5, 1, n], "int8")], {"cycles_max": 1}),
        "SignalDelay": ([([3, n], t)], [([3, n], t)], {"delay_length": 7 * n}),
        "SignalEnergy": ([([2 * n], t)], [([n], u32)], {"start_index": 0, "end_index": n}),
        "SignalFftAutoScale": ([([n], t)], [([n], t), ([], "int32")], {}),
        "SignalFilterBank": (
            [([n], u32), *[([n + 1], t)] * 5], [([n], "uint64")], {"num_channels": n}),
        "SignalFilterBankLog": (
            [([n], u32)], [([n], t)], {"input_correction_bits": 3, "output_scale": 64}),
        "SignalFilterBankSpectralSubtraction": (
            [([n], u32)], [([n], u32)] * 2,
            {
                "alternate_one_minus_smoothing": 1, "alternate_smoothing": 1, "clamping": 0,
                "min_signal_remaining": 1, "num_channels": n, "one_minus_smoothing": 1,
                "smoothing": 1, "smoothing_bits": 1, "spectral_subtraction_bits": 1}),
        "SignalFilterBankSquareRoot": ([([n], "uint64"), ([], "int32")], [([n], u32)], {}),
        "SignalFramer": (
            [([3, n], t)], [([3, 1, 5 * n + 1], t), ([], "bool")],
            {"frame_size": 5 * n + 1, "frame_step": n, "prefill": False}),
        "SignalIrfft": ([([fft + 2], t)], [([fft], t)], {"T": code, "fft_length": fft}),
        "SignalOverlapAdd": ([([3, 1, 5 * n], t)], [([3, n], t)], {"T": code, "frame_step": n}),
        "SignalPCAN": ([([n], u32), ([n], u32), ([125], t)], [([n], u32)], {"snr_shift": 6}),
        "SignalRfft": ([([n], t)], [([fft + 2], t)], {"T": code, "fft_length": fft}),
        "SignalStacker": (
            [([n], t)], [([5 * n], t), ([], "bool")],
            {"num_channels": n, "stacker_left_context": 1, "stacker_right_context": 3,
             "stacker_step": 1}),
        "SignalWindow": ([([n], t), ([n], t)], [([n], t)], {"shift": 12}),
        "TFLite_Detection_PostProcess": (
            [([1, n, 4], f32), ([1, n, 3], f32), ([n, 4], f32)],
            [([1, 10, 4], f32), ([1, 10], f32), ([1, 10], f32), ([1], f32)],
            {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 2,
             "nms_score_threshold": 0.1, "nms_iou_threshold": 0.5,
             "x_scale": 10.0, "y_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}),
    }[op]  # fmt: skip
    net = Net()
    inputs[0] = inputs[0][0], type or inputs[0][1]
    net.op(op, [source(net, *port) for port in inputs], [tensor(net, *port) for port in outputs])

    def change(tree):
        tree.subgraphs[0].operators[0].customOptions = list(flexbuffers.Dumps(options))

    return edited(net.build(*net.operators[0][2]), change)


def _increment(shape, type, layers):
    net = Net()
    x = source(net, shape, type)
    for _ in range(layers):
        x = net.op("ADD", [x, x], [tensor(net, shape, type)], "AddOptions")
    net.outputs = [x]
    return net


def branches(shape=(1, 64), type="float32", calls=1):
    """IF, called several times on the same two subgraphs."""
    net = Net()
    condition, x = source(net, [1], "bool"), source(net, shape, type)
    for _ in range(calls):
        fields = {"ThenSubgraphIndex": 1, "ElseSubgraphIndex": 2}
        x = net.op("IF", [condition, x], [tensor(net, shape, type)], "IfOptions", **fields)
    return net.build(x, others=[_increment(shape, type, 1), _increment(shape, type, 3)])


def loop(shape=(1, 64), type="float32"):
    """WHILE, which counts to three."""
    net, condition, body = Net(), Net(), Net()
    for each in (net, condition, body):
        source(each, [1], "int32"), source(each, shape, type)
    limit = [0, condition.constant([3])]
    condition.outputs = [condition.op("LESS", limit, [tensor(condition, [1], "bool")])]
    body.outputs = [
        body.op("ADD", [0, body.constant([1])], [tensor(body, [1], "int32")], "AddOptions"),
        body.op("ADD", [1, 1], [tensor(body, shape, type)], "AddOptions"),
    ]
    outputs = [tensor(net, [1], "int32"), tensor(net, shape, type)]
    net.op("WHILE", [0, 1], outputs, "WhileOptions", CondSubgraphIndex=1, BodySubgraphIndex=2)
    return net.build(*outputs, others=[condition, body])


def stateful(sizes=(64, 200), type="float32"):
    """Resource variables that one subgraph sets up and the other reads and writes."""
    net, setup = Net(), Net()
    net.op("CALL_ONCE", [], [], "CallOnceOptions", InitSubgraphIndex=1)

    def handle(owner, number):
        resource = owner.tensor([], "resource", name="")
        return owner.op("VAR_HANDLE", [], [resource], "VarHandleOptions", SharedName=f"v{number}")

    for number, size in enumerate(sizes):
        setup.op("ASSIGN_VARIABLE", [handle(setup, number), ones(setup, [size], type)], [])
        variable = handle(net, number)
        net.outputs.append(net.op("READ_VARIABLE", [variable], [tensor(net, [size], type)]))
        net.op("ASSIGN_VARIABLE", [variable, source(net, [size], type)], [])
    return net.build(others=[setup])


def passed_handle(size):
    """A resource variable that both the caller and the branches of an IF assign to."""
    net, branch = Net(), Net()
    condition, x = source(net, [1], "bool"), source(net, [size], "float32")
    handle = net.op(
        "VAR_HANDLE", [], [net.tensor([], "resource")], "VarHandleOptions", SharedName="v"
    )
    net.op("ASSIGN_VARIABLE", [handle, x], [])
    branch.op(
        "ASSIGN_VARIABLE", [branch.input([], "resource"), ones(branch, [size], "float32")], []
    )
    branch.outputs = [branch.unary("NEG", ones(branch, [1], "float32"))]
    fields = {"ThenSubgraphIndex": 1, "ElseSubgraphIndex": 1}
    result = net.op("IF", [condition, handle], [tensor(net, [1], "float32")], "IfOptions", **fields)
    return net.build(result, others=[branch])


def tangle(seed, operators=40):
    """Concatenations of earlier tensors, so that sizes and lifetimes are irregular."""
    random, net = np.random.default_rng(seed), Net()
    made = [source(net, [1, int(random.integers(1, 400))], "float32") for _ in range(3)]
    for _ in range(operators):
        a, b = (made[int(index)] for index in random.integers(-min(len(made), 12), 0, 2))
        width = net.shape(a)[1] + net.shape(b)[1]
        if width < 2000:
            output = tensor(net, [1, width], "float32")
            made.append(net.op("CONCATENATION", [a, b], [output], "ConcatenationOptions", Axis=1))
        else:
            width = int(random.integers(1, min(net.shape(a)[1], 200) + 1))
            inputs = [a, net.constant([0, 0]), net.constant([1, width])]
            made.append(net.op("SLICE", inputs, [tensor(net, [1, width], "float32")]))
    return net.build(made[-1], made[len(made) // 2])


def medley(seed, choices, operators=12):
    """Unrelated operators of random kinds, types and widths, side by side."""
    random, net = np.random.default_rng(seed), Net()
    for _ in range(operators):
        op, type = choices[random.integers(len(choices))]
        width = int(2 ** random.uniform(0, 9 - 3 * (op in RECURRENT)))
        outputs = add(net, op, type, width)
        net.outputs += outputs * bool(random.integers(2) or not net.outputs)
    return net.build()
