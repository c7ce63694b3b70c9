import json

import micro_models as models
import micro_runtime as runtime
import numpy as np
import pytest
from builder import Net

from mlia_gate.data import kernel_table as table
from mlia_gate.engines.micro import kernels
from mlia_gate.formats.tflite.reader import read

OPERATORS = [op for op in table.BUILTIN if op not in models.CONTROL]


def faults(model):
    graph = read(model)
    return [fault.reason for op in graph.operators() if (fault := kernels.fault(graph, op))]


def assert_agree(named):
    runs = runtime.runs(list(named.values()))
    verdicts = zip(named, map(faults, named.values()), runs, strict=True)
    assert [(name, found) for name, found, ran in verdicts if ran == bool(found)] == []
    assert set(runs) == {True, False}


def test_each_operator_with_each_type():
    # The logical kernels check no type and would read anything as booleans.
    assert_agree(
        {
            (op, type): models.single(op, type)
            for op in OPERATORS
            for type in models.TYPES
            if type == "bool" or op not in ("LOGICAL_AND", "LOGICAL_OR")
        }
    )


def test_custom_operators():
    custom = sorted(table.CUSTOM.keys() - {"ethos-u", "TFLM_DECODE"})
    types = ["float32", "int8", "int16", "int32", "uint32", "uint64"]
    assert_agree({(op, type): models.custom(op, type=type) for op in custom for type in types})


def test_weights_outputs_and_indices():
    named = {
        (op, type, weights): models.single(op, type, second=weights)
        for op in table.WEIGHTS
        for type in ("int8", "int16")
        for weights in ("int8", "int16", "int4")
        if (op, weights) != ("BATCH_MATMUL", "int4")
    }
    named |= {op: models.single(op, "float32", second="int8") for op in [*models.WEIGHTED, "SVDF"]}
    named |= {
        (op, type, "to", output): models.single(op, type, output=output)
        for op in ("QUANTIZE", "CAST", "ARG_MAX", "SHAPE", "FULLY_CONNECTED")
        for type in ("float32", "int8", "uint8", "int16", "int32")
        for output in ("int8", "uint8", "int16", "int32", "int64")
    }
    named |= {
        (op, "int64"): models.single(op, "float32", second="int64")
        for op in OPERATORS
        if table.BUILTIN[op].index
    }
    for op in models.WEIGHTED[:4]:
        named[op, "no bias"] = models.single(op, "int8", bias="none")
    # The package is built without assertions, and misreads this bias in the two other kernels.
    for op in ("CONV_2D", "TRANSPOSE_CONV"):
        named[op, "bias"] = models.single(op, "int16", bias="int16")
    named["int4"] = models.single("FULLY_CONNECTED", "int8", second="int4", per_channel=True)
    named["cell"] = models.single("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8", state="int8")
    assert_agree(named)


def altered(op, type, change):
    net = Net()
    outputs = models.add(net, op, type)
    change(net, net.operators[0][1], outputs)
    return net.build(*outputs)


def test_scales_and_zero_points():
    ops = {op for op, _, _ in table.FIXED_RANGES} | {"MAX_POOL_2D", "AVERAGE_POOL_2D", "MUL", "ADD"}
    ops |= {"CONCATENATION", "REDUCE_MAX", "REDUCE_MIN", "ABS", "RELU", "BATCH_MATMUL", "PADV2"}
    named = {
        (op, type, key): altered(op, type, lambda net, _, out, c=c: net.tensors[out[0]].update(c))
        for op in ops
        for type in ("int8", "int16")
        for key, c in {"scale": {"scale": 0.011}, "zero": {"zero": 3}}.items()
    }
    for op in ("ADD", "CONV_2D", "SOFTMAX", "LESS", "RESHAPE"):
        named[op] = altered(op, "int8", lambda net, ins, _: net.tensors[ins[0]].update(scale=None))
    assert_agree(named)


def computed(place):
    def change(net, inputs, _):
        tensor = net.tensors[inputs[place]]
        values = np.frombuffer(tensor["data"], "int32").reshape(tensor["shape"])
        net.operators.insert(0, ("RESHAPE", [net.constant(values)], [inputs[place]], None, {}))
        tensor["data"] = None

    return change


def shaped(op, rank, constants=(), copies=1, options=None):
    net = Net()
    inputs = [models.source(net, [1] * rank, "float32") for _ in range(copies)]
    output = net.tensor([copies] + [1] * (rank - 1), "float32")
    return net.build(net.op(op, [*inputs, *map(net.constant, constants)], [output], options))


def test_the_form_of_an_operator():
    named = {
        (op, place): altered(op, "float32", computed(place))
        for op in OPERATORS
        for place in table.BUILTIN[op].constant
    }
    named["MEAN"] = altered("MEAN", "float32", computed(1))
    for op in ("CONCATENATION", "L2_NORMALIZATION", "CONV_2D"):
        named[op, "fused"] = models.single(op, "float32", fields={"FusedActivationFunction": 1})
    for count in (10, 11):
        named[count] = shaped("CONCATENATION", 2, copies=count, options="ConcatenationOptions")
    for rank in range(4, 8):
        zeros, ones = [0] * rank, [1] * rank
        named["transpose", rank] = shaped("TRANSPOSE", rank, [range(rank)])
        named["pad", rank] = shaped("PAD", rank, [[[0, 0]] * rank])
        named["slice", rank] = shaped("SLICE", rank, [zeros, ones])
        named["broadcast", rank] = shaped("BROADCAST_TO", rank, [ones])
        named["strided", rank] = shaped(
            "STRIDED_SLICE", rank, [zeros, ones, ones], options="StridedSliceOptions"
        )
    named["peephole"] = altered(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", "float32", lambda _, ins, __: ins.__setitem__(9, ins[12])
    )
    named |= {"if": models.branches(), "while": models.loop(), "variables": models.stateful()}
    assert_agree(named)


@pytest.mark.parametrize(
    ("op", "type", "more", "refused"),
    [
        ("CONV_2D", "uint8", {}, "uint8 input; it takes float32, int8, int16"),
        ("SQRT", "int8", {}, "int8 input; it takes float32"),
        ("ARG_MAX", "int8", {"output": "int64"}, "int64 output with int8 input; it takes int32"),
        ("SVDF", "float32", {"second": "int8"}, "hybrid operators (float32 input, int8 weights)"),
        (
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            "float32",
            {"second": "int8"},
            "hybrid operators (float32 input, int8 weights)",
        ),
    ],
)
def test_reasons(op, type, more, refused):
    expected = f"TFLite Micro's kernel does not take {refused}"
    assert faults(models.single(op, type, **more)) == [expected]


@pytest.mark.parametrize("op", ["GELU", "FlexErf", "Mine", 999])
def test_no_kernel(op):
    model = models.single(op, "float32") if isinstance(op, str) else shaped(op, 1)
    assert faults(model) == ["TFLite Micro has no kernel for it"]
    assert [kernels.method(operator) for operator in read(model).operators()] == [None]


def test_methods_equal_the_resolvers_header(shared):
    header = json.loads((shared / "data" / "tflm_ops.json").read_text())
    for ours, theirs in [(table.BUILTIN, "builtin_ops"), (table.CUSTOM, "custom_ops")]:
        methods = {op: entry["method"] for op, entry in header[theirs].items()}
        assert {op: kernel.method for op, kernel in ours.items()} == methods


def test_corpus(shared):
    paths = sorted([*shared.glob("cases/*.tflite"), *shared.glob("corpus/*/*.tflite")])
    files = {path.name: path.read_bytes() for path in paths}
    assert_agree({name: file for name, file in files.items() if not read(file).compiled})
