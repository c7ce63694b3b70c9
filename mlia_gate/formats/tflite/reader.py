"""Read a `.tflite` file into a Graph, or say in one line why it is not one."""

import math
from struct import unpack_from

from mlia_gate.data.graph import Graph, Operator, Subgraph, Tensor
from mlia_gate.errors import ModelError
from mlia_gate.formats import command_stream
from mlia_gate.formats.flatbuffer import Buffer, Table, at, damaged, limit_operators
from mlia_gate.formats.tflite import schema

_MAX_RANK = 32
_MAX_SETTINGS = 1024
_METADATA = "OfflineMemoryAllocation", "vela_version"
_Span = tuple[int, int]


def read(data: bytes, max_operators: float = math.inf) -> Graph:
    _identify(data)
    buffer = Buffer(data)
    model = buffer.root()
    model.text(3)
    model.span(5, 4)
    codes = [_operator_code(table) for table in model.tables(1)]
    spans = [_span(table, len(data)) for table in model.tables(4)]
    tables = model.tables(2)
    if not tables:
        raise ModelError("the model has no subgraphs, so there is nothing to run. Export it again.")
    limit_operators(sum(table.span(3, 4)[1] for table in tables), max_operators)
    subgraphs = tuple(
        _subgraph(index, table, codes, spans, len(tables), data)
        for index, table in enumerate(tables)
    )
    for subgraph in subgraphs:  # reports repeat a name wherever it is used
        ports = subgraph.inputs + subgraph.outputs
        buffer.spend(sum(len(subgraph.tensors[index].name) for index in ports))
        buffer.spend(sum(len(op.type) + len(op.name) for op in subgraph.operators))
    plan, release = (_metadata(model, name, data, spans) for name in _METADATA)
    graph = Graph(
        subgraphs,
        len(data),
        _entries(model, len(subgraphs)),
        _plan(plan, sum(len(subgraph.tensors) for subgraph in subgraphs)),
        _accelerators(data, subgraphs),
        any(start + size > buffer.end for start, size in spans),
        release.decode(errors="replace")[:40].strip("\0") if release else "",
        signature_outputs=tuple(
            (port.text(0), port.number(1, "I"))
            for signature in model.tables(7)
            if signature.number(4, "I") == 0
            for port in signature.tables(1)
        ),
    )
    # Labels and other metadata files come as a zip archive after the model.
    tail = data[max([buffer.end, *(start + size for start, size in spans)]) :].lstrip(b"\0")
    if tail and b"PK\3\4".startswith(tail[:4]) and not 0 <= tail.rfind(b"PK\5\6") <= len(tail) - 22:
        raise damaged("the files attached to it end early")
    return graph


def _identify(data: bytes) -> None:
    if data[4:8] == b"TFL3":
        return
    if not data:
        raise ModelError("the file is empty. Copy or export the model again.")
    if data[:64].lstrip().startswith(b"<"):
        raise ModelError("this is a web page, not a TFLite model. Download the raw file.")
    if data[0] == 0x08 and data[2:3] in (b"\x12", b"\x1a", b"\x3a"):
        raise ModelError("this looks like an ONNX model, not TFLite. Convert it to TFLite.")
    if data.startswith((b"PK\3\4", b"\x89HDF", b"\x1f\x8b")):
        raise ModelError(
            "this is an archive or a Keras file, not TFLite. Unpack it, or correct its extension."
        )
    raise ModelError(
        "this is not a TFLite model, nor a `.pte`: it lacks their identifiers. Export it again."
    )


def _within(indices: tuple[int, ...], low: int, count: int, what: str) -> tuple[int, ...]:
    if indices and (min(indices) < low or max(indices) >= count):
        raise damaged(f"it refers to {what} that does not exist")
    return indices


def _name(names: list[str], number: int, prefix: str) -> str:
    return names[number] if 0 <= number < len(names) else f"{prefix}_{number}"


def _operator_code(table: Table) -> tuple[str, bool]:
    name = _name(schema.BUILTINS, max(table.number(0, "b"), table.number(3, "i")), "BUILTIN")
    custom_code = table.text(1)
    return (custom_code or name, True) if name == "CUSTOM" else (name, False)


def _span(table: Table, file_size: int) -> _Span:
    """Locate a buffer's bytes: inside the flatbuffer, or after it."""
    start, size = table.number(1, "Q"), table.number(2, "Q")
    if start <= 1:
        return table.span(0)
    if start + size > file_size:
        raise damaged("its weights end past the end of the file")
    return start, size


def _tensor(table: Table, spans: list[_Span]) -> Tensor:
    shape = table.numbers(0, "i")
    signature = table.numbers(7, "i") or shape
    if max(len(shape), len(signature)) > _MAX_RANK:
        raise damaged(f"a tensor has more than {_MAX_RANK} dimensions")
    if shape and min(shape) < 0:  # how old converters wrote a dynamic dimension
        signature, shape = shape, tuple(1 if size < 0 else size for size in shape)
    buffer = table.number(2, "I")
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    if quantization := table.table(4):
        quantization.span(0, 4)
        quantization.span(1, 4)
        scales, zero_points = quantization.numbers(2, "f"), quantization.numbers(3, "q")
    return Tensor(
        table.text(3),
        _name(schema.TYPES, table.number(1, "b"), "type"),
        shape,
        signature,
        bool(table.number(5, "B")),
        len(scales),
        max(scales, default=0.0),
        zero_points[0] if zero_points else 0,
        buffer,
        *at(spans or [(0, 0)], buffer, "a buffer"),
        len(zero_points) == len(scales) and len(set(zero_points)) <= 1,
        table.table(6) is not None,
    )


def _subgraph(
    number: int,
    table: Table,
    codes: list[tuple[str, bool]],
    spans: list[_Span],
    subgraphs: int,
    data: bytes,
) -> Subgraph:
    tensors = tuple(_tensor(tensor, spans) for tensor in table.tables(0))

    def indices(owner: Table, slot: int, low: int = -1) -> tuple[int, ...]:
        return _within(owner.numbers(slot, "i"), low, len(tensors), "a tensor")

    operators = []
    for index, operator in enumerate(table.tables(3)):
        type, is_custom = at(codes, operator.number(0, "I"), "an operator code")
        outputs = indices(operator, 2)
        operator.table(12)
        activation, calls, window = _options(operator)
        operators.append(
            Operator(
                number,
                index,
                type,
                tensors[outputs[0]].name if outputs and outputs[0] >= 0 else "",
                is_custom,
                indices(operator, 1),
                outputs,
                indices(operator, 8),
                activation,
                _within(calls, 0, subgraphs, "a subgraph"),
                window,
                _settings(operator, type),
                *_steps(operator),
                _numbers(operator, type, tensors, data),
            )
        )
    table.text(4)
    return Subgraph(tensors, tuple(operators), indices(table, 1, 0), indices(table, 2, 0))


def _options(operator: Table) -> tuple[str, tuple[int, ...], int]:
    """Return an operator's fused activation, the subgraphs it calls, and its pooling window."""
    kind, options = operator.number(3, "B"), operator.table(4)
    if options is None:
        return "NONE", (), 0
    slot = schema.ACTIVATION_SLOT.get(kind)
    return (
        _name(schema.ACTIVATIONS, 0 if slot is None else options.number(slot, "b"), "ACTIVATION"),
        tuple(options.number(slot, "i") for slot in schema.SUBGRAPH_SLOTS.get(kind, ())),
        _window(options) if kind == schema.POOL_OPTIONS else 0,
    )


def _steps(operator: Table) -> tuple[tuple[int, int], tuple[int, int]]:
    """A convolution's or a pool's strides and dilations."""
    slots = schema.STEP_SLOTS.get(operator.number(3, "B"))
    options = operator.table(4) if slots else None
    found = [options.number(slot, "i") or 1 for slot in slots or ()] if options else []
    height, width, tall, wide = (*found, 1, 1, 1, 1)[:4]
    return (height, width), (tall, wide)


def _numbers(
    operator: Table, type: str, tensors: tuple[Tensor, ...], data: bytes
) -> tuple[float, ...]:
    if type == "SOFTMAX" and (options := operator.table(4)):
        return (options.number(0, "f"),)
    if type.endswith("POOL_2D") and (options := operator.table(4)):
        return options.number(4, "i"), options.number(3, "i")
    if type not in schema.NUMBER_INPUTS:
        return ()
    given = (tensors[index] for index in operator.numbers(1, "i")[schema.NUMBER_INPUTS[type]])
    return tuple(
        number
        for each in given
        for number in unpack_from(f"<{min(each.data_size // 4, 8)}i", data, each.data_start)
    )


def _window(options: Table) -> int:
    width, height = options.number(3, "i"), options.number(4, "i")
    if min(width, height) < 0:
        raise damaged("a pooling window has a negative size")
    return width * height


def _settings(operator: Table, type: str) -> bytes:
    if 0 < operator.span(5)[1] <= _MAX_SETTINGS and not type.startswith("Flex"):
        return bytes(operator.numbers(5, "B"))
    if type == "BATCH_MATMUL" and (options := operator.table(4)):
        return bytes([options.number(0, "B"), options.number(1, "B")])
    if type == "VAR_HANDLE" and (options := operator.table(4)):
        return f"{options.text(0)}\0{options.text(1)}".encode()
    return b""


def _entries(model: Table, subgraphs: int) -> tuple[int, ...]:
    entries = {0}
    for signature in model.tables(7):
        signature.text(2)
        for port in signature.tables(0) + signature.tables(1):
            port.text(0)
        entries.add(signature.number(4, "I"))
    return _within(tuple(sorted(entries)), 0, subgraphs, "a subgraph")


def _metadata(model: Table, name: str, data: bytes, spans: list[_Span]) -> bytes | None:
    for entry in model.tables(6):
        if entry.text(0) == name:
            start, size = at(spans, entry.number(1, "I"), "a buffer")
            return data[start : start + size]
    return None


def _plan(words: bytes | None, tensors: int) -> tuple[int, ...]:
    if words is None:
        return ()
    count = min(len(words) // 4 - 3, tensors)  # after a header of three words
    if count < 0:
        raise damaged("its memory plan is incomplete")
    return unpack_from(f"<{count}i", words, 12) + (-1,) * (tensors - count)


def _accelerators(data: bytes, subgraphs: tuple[Subgraph, ...]) -> tuple[str, ...]:
    """Read from each command stream's header which NPU it was made for."""
    found = set()
    for subgraph in subgraphs:
        for operator in subgraph.operators:
            if not operator.is_npu:
                continue
            if len(operator.inputs) < 4 or min(operator.inputs[:4]) < 0:
                raise damaged("an ethos-u operator lacks its command stream or memory areas")
            stream = subgraph.tensors[operator.inputs[0]]
            start = stream.data_start
            found.add(command_stream.accelerator(data[start : start + min(stream.data_size, 64)]))
    return tuple(sorted(found))
