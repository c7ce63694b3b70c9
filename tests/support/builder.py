"""Build small TFLite models with Vela's generated bindings, which share no code with the gate."""

import importlib
import math

import flatbuffers
import numpy as np
from ethosu.vela.tflite.ActivationFunctionType import ActivationFunctionType
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.BuiltinOptions import BuiltinOptions
from ethosu.vela.tflite.TensorType import TensorType

PADDING = {"SAME": 0, "VALID": 1}


class Net:
    """One subgraph. Methods return tensor indices; `build` makes a model of it and others."""

    def __init__(self, seed=0):
        self.tensors, self.operators, self.inputs, self.outputs = [], [], [], []
        self.random = np.random.default_rng(seed)

    def tensor(self, shape, type="int8", name=None, data=None, scale=0.05, zero_point=0, **more):
        """`more` takes `signature`, `variable`, `axis`, and `buffer_of`, a tensor to share with."""
        if type.startswith("float") or type in ("bool", "resource"):
            scale = None
        name = f"t{len(self.tensors)}" if name is None else name
        fields = {"shape": list(shape), "type": type, "name": name, "data": data, "scale": scale}
        self.tensors.append(fields | {"zero": zero_point} | more)
        return len(self.tensors) - 1

    def input(self, shape, type="int8", **more):
        self.inputs.append(self.tensor(shape, type, **({"name": "input"} | more)))
        return self.inputs[-1]

    def constant(self, values, type="int32", **more):
        values = np.asarray(values, dtype=type)
        return self.tensor(values.shape, type, data=values.tobytes(), **({"scale": None} | more))

    def weights(self, shape, type="int8", **more):
        if type.startswith("float"):
            return self.constant(self.random.normal(size=shape), type)
        values = self.random.normal(0, 40, size=shape).clip(-127, 127)
        if type == "uint8":
            values, more = values + 128, {"zero_point": 128} | more
        return self.constant(values, type, **({"scale": 0.01} | more))

    def shape(self, tensor):
        return self.tensors[tensor]["shape"]

    def type(self, tensor):
        return self.tensors[tensor]["type"]

    def op(self, type, inputs, outputs, options=None, **fields):
        """`type` is a builtin's name, its number, or a custom code. `options` names a table."""
        self.operators.append((type, list(inputs), list(outputs), options, fields))
        return outputs[0] if outputs else None

    def unary(self, op, x, type=None, name=None, **more):
        return self.op(op, [x], [self.tensor(self.shape(x), type or self.type(x), name, **more)])

    def _bias(self, x, count, scales=1):
        if self.type(x) == "float32":
            return self.constant(np.zeros(count), "float32")
        type = "int64" if self.type(x) == "int16" else "int32"
        return self.constant(np.ones(count), type, scale=[self.tensors[x]["scale"] * 0.01] * scales)

    def _weight_type(self, x):
        return "int8" if self.type(x) == "int16" else self.type(x)

    def conv(self, x, filters=8, kernel=3, stride=1, padding="SAME", name=None, **more):
        """`more` takes `activation` and `weights`."""
        batch, height, width, depth = self.shape(x)
        lost = 0 if padding == "SAME" else kernel - 1
        size = [math.ceil((side - lost) / stride) for side in (height, width)]
        weights = more.get("weights") or self.weights(
            (filters, kernel, kernel, depth), self._weight_type(x)
        )
        return self.op(
            "CONV_2D",
            [x, weights, self._bias(x, filters)],
            [self.tensor([batch, *size, filters], self.type(x), name)],
            "Conv2DOptions",
            Padding=PADDING[padding],
            StrideW=stride,
            StrideH=stride,
            FusedActivationFunction=getattr(ActivationFunctionType, more.get("activation", "NONE")),
        )

    def dense(self, x, units=4, name=None, per_channel=False, weight_type=None, weights=None):
        scales = units if per_channel else 1
        weights = weights or self.weights(
            (units, self.shape(x)[-1]), weight_type or self._weight_type(x), scale=[0.01] * scales
        )
        output = self.tensor([self.shape(x)[0], units], self.type(x), name)
        inputs = [x, weights, self._bias(x, units, scales)]
        return self.op("FULLY_CONNECTED", inputs, [output], "FullyConnectedOptions")

    def flatten(self, x, name=None):
        shape = [1, math.prod(self.shape(x))]
        return self.op(
            "RESHAPE", [x, self.constant(shape)], [self.tensor(shape, self.type(x), name)]
        )

    def build(self, *outputs, others=()):
        self.outputs = list(outputs) or self.outputs
        return _Writer().model([self, *others])


class _Writer:
    def __init__(self):
        self.builder = flatbuffers.Builder(1024)
        self.buffers = [self.table("Buffer")]
        self.codes = []

    def table(self, kind, **fields):
        module = importlib.import_module(f"ethosu.vela.tflite.{kind}")
        getattr(module, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            if value is not None:
                getattr(module, f"{kind}Add{name}")(self.builder, value)
        return getattr(module, f"{kind}End")(self.builder)

    def numbers(self, values, type="int32"):
        return None if values is None else self.builder.CreateNumpyVector(np.array(values, type))

    def tables(self, offsets):
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def tensor(self, tensor, siblings):
        tensor["buffer"] = siblings[tensor["buffer_of"]]["buffer"] if "buffer_of" in tensor else 0
        if tensor["data"] is not None and not tensor["buffer"]:
            self.builder.Prep(16, len(tensor["data"]))
            tensor["buffer"] = len(self.buffers)
            data = self.builder.CreateByteVector(tensor["data"])
            self.buffers.append(self.table("Buffer", Data=data))
        quantization = None
        if tensor["scale"] is not None:
            scales = np.atleast_1d(tensor["scale"])
            quantization = self.table(
                "QuantizationParameters",
                Scale=self.numbers(scales, "float32"),
                ZeroPoint=self.numbers([tensor["zero"]] * len(scales), "int64"),
                QuantizedDimension=tensor.get("axis"),
            )
        return self.table(
            "Tensor",
            Shape=self.numbers(tensor["shape"]),
            Type=getattr(TensorType, tensor["type"].upper()),
            Buffer=tensor["buffer"],
            Name=self.builder.CreateString(tensor["name"]) if tensor["name"] else None,
            Quantization=quantization,
            IsVariable=tensor.get("variable"),
            ShapeSignature=self.numbers(tensor.get("signature")),
        )

    def field(self, value):
        if isinstance(value, str):
            return self.builder.CreateString(value)
        return self.numbers(value) if isinstance(value, list) else value

    def operator(self, type, inputs, outputs, options, fields):
        if type not in self.codes:
            self.codes.append(type)
        fields = {name: self.field(value) for name, value in fields.items()}
        return self.table(
            "Operator",
            OpcodeIndex=self.codes.index(type),
            Inputs=self.numbers(inputs),
            Outputs=self.numbers(outputs),
            BuiltinOptionsType=options and getattr(BuiltinOptions, options),
            BuiltinOptions=options and self.table(options, **fields),
        )

    def code(self, type):
        number = type if isinstance(type, int) else getattr(BuiltinOperator, type, None)
        custom = self.builder.CreateString(type) if number is None else None
        number = BuiltinOperator.CUSTOM if number is None else number
        return self.table(
            "OperatorCode",
            DeprecatedBuiltinCode=min(number, 127),
            BuiltinCode=number,
            CustomCode=custom,
        )

    def model(self, nets):
        subgraphs = [
            self.table(
                "SubGraph",
                Tensors=self.tables([self.tensor(tensor, net.tensors) for tensor in net.tensors]),
                Inputs=self.numbers(net.inputs),
                Outputs=self.numbers(net.outputs),
                Operators=self.tables([self.operator(*operator) for operator in net.operators]),
                Name=self.builder.CreateString(f"graph{index}" if index else "main"),
            )
            for index, net in enumerate(nets)
        ]
        model = self.table(
            "Model",
            Version=3,
            OperatorCodes=self.tables([self.code(type) for type in self.codes]),
            Subgraphs=self.tables(subgraphs),
            Buffers=self.tables(self.buffers),
        )
        self.builder.Finish(model, b"TFL3")
        return bytes(self.builder.Output())


def classifier(stride=2, type="int8", seed=0, filters=8, size=21, name="conv2"):
    """Five operators. With a stride of 4, the second runs on a U55's CPU but on a U85's NPU."""
    net = Net(seed)
    x = net.conv(net.input([1, size, size, 3], type), filters, name="conv1", activation="RELU")
    x = net.conv(x, 2 * filters, kernel=5, stride=stride, name=name, activation="RELU")
    x = net.conv(x, filters, name="conv3")
    return net.build(net.dense(net.flatten(x, "flatten"), name="logits"))
