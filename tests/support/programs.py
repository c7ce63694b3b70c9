"""Build small ExecuTorch programs, slot by slot."""

import struct
from typing import NamedTuple

import flatbuffers
import numpy as np

QUANTIZE, DEQUANTIZE = (f"cortex_m::{name}quantize_per_tensor.out" for name in ("", "de"))
CONFIGS = {"ethos-u55-128": 7, "ethos-u85-256": 2 << 28 | 8}


class Writer:
    def __init__(self):
        self.builder = flatbuffers.Builder(1024)

    def table(self, *fields):
        """A field is None, text, bytes, an array, a list of tables, a table, or (code, number)."""
        made = [self.value(field) for field in fields]
        self.builder.StartObject(len(fields))
        for slot, value in enumerate(made):
            if isinstance(value, tuple):
                getattr(self.builder, f"Prepend{value[0]}Slot")(slot, value[1], None)
            elif value is not None:
                self.builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return self.builder.EndObject()

    def value(self, field):
        if isinstance(field, str):
            return self.builder.CreateString(field)
        if isinstance(field, bytes):
            self.builder.Prep(16, len(field))
            return self.builder.CreateByteVector(field)
        if isinstance(field, np.ndarray):
            return self.builder.CreateNumpyVector(field)
        if isinstance(field, list):
            self.builder.StartVector(4, len(field), 4)
            for offset in reversed(field):
                self.builder.PrependUOffsetTRelative(offset)
            return self.builder.EndVector()
        return field

    def file(self, root, identifier):
        self.builder.Finish(root, identifier)
        return bytes(self.builder.Output())


def ints(*values, type="int32"):
    return np.array(values, type)


def records(ports):
    """The block of an NPU's inputs or outputs. Each port is a shape and its element's size."""
    words = [word for shape, size in ports for word in (*shape, size, 0, 1)]
    return ints(len(ports), *words).tobytes()


def payload(npu, scratch, weights, external=None, old=False, ports=None):
    def block(name, data=b"", is_key=0):
        return (
            struct.pack("<16sIB11x", name.encode(), len(data), is_key)
            + data
            + bytes(-len(data) % 16)
        )

    parts = [
        block("vela_bin_stream"),
        block("cmd_data", b"COP1" + struct.pack("<II", 0, CONFIGS[npu])),
        block("weight_data", external.encode(), 1)
        if external
        else block("weight_data", bytes(weights)),
        block("scratch_data", bytes(scratch))
        if old
        else block("scratch_size", struct.pack("<I", scratch)),
        *(map(block, ("inputs", "outputs"), map(records, ports)) if ports else ()),
        block("vela_end_stream"),
    ]
    return b"".join(parts)


def exported(*kernels, npu="ethos-u55-128", mode="Shared_Sram", floats=True, **more):
    """Quantize, the NPU, dequantize, and then these kernels.

    `more` takes `scratch`, `weights`, `external` (a key), `old`, `scale` and `order`.
    """
    w = Writer()
    steps = [QUANTIZE, None, DEQUANTIZE] if floats else [None]
    steps = [*(steps if npu else ()), *kernels]
    types = [6 if floats else 1]
    types += [{QUANTIZE: 1, None: 1, DEQUANTIZE: 6}.get(step, 6) for step in steps]
    order = ints(*more.get("order", (0, 1, 2)), type="uint8")

    def tensor(type):
        place = w.table(("Uint32", 1))
        fields = ("Int8", type), None, ints(1, 8, 8), order, None, None, place
        return w.table(("Uint8", 5), w.table(*fields))

    values = [tensor(type) for type in types]
    values.append(w.table(("Uint8", 4), w.table(("Float64", more.get("scale", 0.05)))))
    values.append(w.table(("Uint8", 2), w.table(("Int64", 3))))
    names = sorted(filter(None, set(steps)))
    instructions = []
    for number, step in enumerate(steps):
        numbers = (len(types), len(types) + 1) if step in (QUANTIZE, DEQUANTIZE) else ()
        call = w.table(
            ("Int32", names.index(step) if step else 0), ints(number, *numbers, number + 1)
        )
        instructions.append(w.table(("Uint8", 1 if step else 2), call))
    delegates, inline = [], []
    if npu:
        flags = f"--accelerator-config={npu} --memory-mode {mode}".encode()
        backend = "ArmBackend" if more.get("old") else "EthosUBackend"
        delegates = [w.table(backend, w.table(), [w.table("compile_flags", flags)])]
        sizes = more.get("scratch", 4000), more.get("weights", 16)
        inline = [w.table(payload(npu, *sizes, more.get("external"), more.get("old")))]
    plan = w.table(
        "forward",
        None,
        values,
        ints(0),
        ints(len(steps)),
        [w.table(None, None, instructions)],
        [w.table(*name.split(".")) for name in names],
        delegates,
        ints(0, 512, type="int64"),
    )
    return w.file(w.table(None, [plan], None, inline), b"ET12")


class Tensor(NamedTuple):
    type: str
    shape: tuple
    order: tuple = ()
    data: bytes = b""  # of a constant
    is_dynamic: bool = False


class Call(NamedTuple):
    """An argument is a Tensor, an integer, a list of integers or None."""

    kernel: str | None  # None for the NPU
    inputs: list
    output: Tensor
    ports: tuple = ()  # of the NPU: its inputs, and its outputs


def of_calls(*calls):
    """A program of these calls, none of which feeds another."""
    w, values, constants, inputs, outputs = Writer(), [], [b""], [], []
    types = {"uint8": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "float32": 6}

    def tensor(type, shape, order, data, is_dynamic):
        constants.extend([data] if data else [])
        order = ints(*order or range(len(shape)), type="uint8")
        place = (("Uint32", len(constants) - 1), None) if data else (None, w.table(("Uint32", 1)))
        dynamism = ("Int8", is_dynamic)
        fields = ("Int8", types[type]), None, ints(*shape), order, None, *place, None, dynamism
        return w.table(*fields)

    def value(argument):
        if isinstance(argument, Tensor):
            kind, table = 5, tensor(*argument)
        elif isinstance(argument, list):
            kind, table = 7, w.table(ints(*map(value, argument), type="int64"))
        else:
            kind, table = (1, w.table()) if argument is None else (2, w.table(("Int64", argument)))
        values.append(w.table(("Uint8", kind), table))
        return len(values) - 1

    names = sorted({call.kernel for call in calls} - {None})
    instructions, delegates, payloads = [], [], []
    for call in calls:
        given, output = list(map(value, call.inputs)), value(call.output)
        inputs.append(given[0]), outputs.append(output)
        if call.kernel:  # it is given its output, and returns it
            made = w.table(("Int32", names.index(call.kernel)), ints(*given, output, output))
        else:
            made = w.table(("Int32", len(delegates)), ints(*given, output))
            delegates.append(w.table("EthosUBackend", w.table(None, ("Uint32", len(payloads)))))
            payloads.append(w.table(payload("ethos-u55-128", 64, 16, ports=call.ports)))
        instructions.append(w.table(("Uint8", 1 if call.kernel else 2), made))
    chains = [w.table(None, None, instructions)]
    kernels = [w.table(*name.split(".")) for name in names]
    ports, buffers = (ints(*inputs), ints(*outputs)), ints(0, 512, type="int64")
    plan = w.table("forward", None, values, *ports, chains, kernels, delegates, buffers)
    return w.file(w.table(None, [plan], list(map(w.table, constants)), payloads), b"ET12")


def image(*shape, order=(0, 2, 3, 1), type="int8"):
    return Tensor(type, shape, order)


def convolution(layer, data, weights, output, *scratch, stride=1, padding=1):
    """A `cortex_m::` convolution, with these sizes of scratch."""
    filter = Tensor("int8", weights, data=bytes(int(np.prod(weights))))
    lists = [[stride] * 2, [padding] * 2, [1, 1]]
    buffers = [Tensor("uint8", (size,)) for size in scratch]
    last = [list(weights)] if "packed" in layer else []
    if "packed" in layer:
        filter = filter._replace(shape=(len(filter.data),))
    arguments = [data, filter, None, *lists, 0, 0, *buffers, *last]
    return Call(f"cortex_m::quantized_{layer}.out", arguments, output)


def dense(bias=None, sums=None):
    """A `cortex_m::` dense layer whose weights alone give the sums 20 and -40."""
    weights = Tensor("int8", (2, 4), data=ints(1, 2, 3, 4, -5, -5, -5, -5, type="int8").tobytes())
    tables = [each and Tensor("int32", (2,), data=ints(*each).tobytes()) for each in (bias, sums)]
    arguments = [Tensor("int8", (1, 4)), weights, *tables, 2, 0, 0]
    return Call("cortex_m::quantized_linear.out", arguments, Tensor("int8", (1, 2)))


def segment(data, output, inputs, outputs):
    return Call(None, [data], output, (inputs, outputs))


def of_every_kind():
    """One call of each kind whose arguments the gate reads."""
    data, port = image(1, 4, 8, 8), ((1, 1, 1, 4, 8, 8), 1)
    layers = "conv2d", "conv2d_packed", "depthwise_conv2d", "transpose_conv2d"
    return of_calls(
        *(convolution(layer, data, (4, 3, 3, 4), data, 16) for layer in layers),
        convolution("conv2d", data, (4, 3, 3, 4), data),
        dense(sums=(20, -40)),
        segment(data, data, [port], [port]),
        Call("cortex_m::quantized_avg_pool2d.out", [data], data),
        Call("aten::add.out", [data, data], data),
    )


def weights(key):
    """A `.ptd`. Its header goes between the identifier and the rest."""
    w = Writer()
    data = w.file(w.table(None, [], [w.table(key)]), b"FT01")
    (root,) = struct.unpack_from("<I", data)
    return struct.pack("<I4s4sI40x", root + 48, b"FT01", b"FH01", 40) + data[8:]
