"""Small models with one trait each."""

import csv
import os
import subprocess
import sys

import numpy as np
from builder import Net, classifier

GOOD = classifier(stride=2)
REGRESSED = classifier(stride=4)  # conv2, operator 1 of 5, falls off a U55


def with_operator(op, name="odd", **fields):
    """Two convolutions with one operator between them."""
    net = Net()
    x = net.conv(net.input([1, 8, 8, 4]), name="first")
    x = net.op(op, [x], [net.tensor(net.shape(x), name=name)], **fields)
    return net.build(net.conv(x, name="last"))


def chain(ops, names=None):
    """A convolution before each of these operators."""
    net = Net()
    x = net.input([1, 8, 8, 4], name=names and names(0))
    for number, op in enumerate(ops):
        x = net.conv(x, 4, name=names and names(number))
        x = net.unary(op, x, name=names and names(number))
    return net.build(x)


def float_io():
    net = Net()
    x = net.unary("QUANTIZE", net.input([1, 8, 8, 3], "float32"), "int8")
    return net.build(net.unary("DEQUANTIZE", net.conv(x), "float32", name="scores"))


def hybrid():
    net = Net()
    return net.build(net.dense(net.input([1, 64], "float32"), 32, weight_type="int8"))


def per_channel_dense():
    net = Net()
    return net.build(net.dense(net.input([1, 16]), per_channel=True, name="dense"))


def long_stride():
    """On a U55 from Vela 5.0 on."""
    net = Net()
    x = net.conv(net.input([1, 21, 21, 8]), kernel=5, stride=4, padding="VALID", name="down")
    return net.build(x)


def big_input():
    net = Net()
    return net.build(net.conv(net.input([1, 640, 640, 3]), 4, name="stem"))


def coarse_output(scale=0.915, dequantized=False):
    net = Net()
    x = net.dense(net.input([1, 16]), name="boxes_and_scores")
    net.tensors[x]["scale"] = scale
    return net.build(net.unary("DEQUANTIZE", x, "float32") if dequantized else x)


def computed_shape():
    net = Net()
    x = net.input([1, 4, 4], signature=[-1, 4, 4])
    shape = net.op("SHAPE", [x], [net.tensor([3], "int32", scale=None)], "ShapeOptions", OutType=2)
    return net.build(net.op("RESHAPE", [x, shape], [net.tensor([1, 4, 4], signature=[-1, 4, 4])]))


def dynamic_length():
    net = Net()
    x = net.input([1, 1, 8], signature=[1, -1, 8])
    return net.build(net.unary("RELU", x, signature=[1, -1, 8]))


def loop(op="FLOOR"):
    """A WHILE whose body holds one operator."""
    net, condition, body = Net(), Net(), Net()
    x = net.input([], "float32")
    result = net.tensor([], "float32", "looped")
    net.op("WHILE", [x], [result], "WhileOptions", CondSubgraphIndex=1, BodySubgraphIndex=2)
    x, limit = condition.input([], "float32"), condition.constant(0.0, "float32")
    condition.outputs = [condition.op("LESS", [x, limit], [condition.tensor([], "bool", "less")])]
    body.outputs = [body.unary(op, body.input([], "float32"), name="inner")]
    return net.build(result, others=[condition, body])


def heavy_cpu_conv():
    """Nine light operators on a U55, and one that does nearly all the work off it."""
    net = Net()
    x = net.conv(net.input([1, 32, 32, 16]), 16, kernel=1)
    x = net.conv(x, 64, kernel=9, stride=4, name="heavy")
    for _ in range(8):
        x = net.conv(x, 4, kernel=1)
    return net.build(x)


def wide(size=64, filters=32):
    """Large enough for Vela's scheduling options to matter."""
    net = Net()
    x = net.input([1, size, size, 3])
    for stride in (1, 1, 2, 2):
        x = net.conv(x, filters, stride=stride)
    return net.build(x)


def weight_sum(value):
    """One output sums 70,000 weights. Vela's limit is 8,323,072."""
    net = Net()
    weights = net.constant(np.full((1, 1, 2, 35000), value), "int8", scale=0.01)
    x = net.input([1, 1, 2, 35000])
    output = net.tensor([1, 1, 1, 1], name="sum")
    bias = net.constant([0], scale=0.0005)
    options = {"Padding": 1, "StrideW": 1, "StrideH": 1}
    return net.build(net.op("CONV_2D", [x, weights, bias], [output], "Conv2DOptions", **options))


def as_c_array(model, name="g_model"):
    rows = (", ".join(f"0x{b:02x}" for b in model[at : at + 12]) for at in range(0, len(model), 12))
    return f"alignas(16) const unsigned char {name}[] = {{\n  " + ",\n  ".join(rows) + "\n};\n"


def vela(model, folder, accelerator="ethos-u55-128", *options, release=None):
    """Run the real `vela` command, from the folder `release`. Return the model and its summary."""

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "m.tflite").write_bytes(model)
    command = [sys.executable, "-m", "ethosu.vela", "m.tflite", "--output-dir", "."]
    command += ["--accelerator-config", accelerator, *map(str, options)]
    environment = os.environ | {"PYTHONPATH": release or ""}
    command.insert(1, "-S" if release else "-P")
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    with next(folder.glob("*summary*.csv")).open() as summary:
        return (folder / "m_vela.tflite").read_bytes(), next(csv.DictReader(summary))
