"""Whether TFLite Micro can run an operator, and how firmware registers its kernel."""

import math
from collections.abc import Iterator, Sequence

from mlia_gate.data import kernel_table as table
from mlia_gate.data.graph import WEIGHTED, Graph, Operator, Tensor
from mlia_gate.data.targets import Kernels
from mlia_gate.engines.micro import cmsis_nn, silent
from mlia_gate.engines.micro.cmsis_nn import Fault
from mlia_gate.engines.micro.footprint import footprint

_MAX_CONCATENATED = 10
_NPU_REQUESTS = 2  # the scratch buffers of an `ethos-u` operator
_ZERO_POINT = Fault(
    "TFLite Micro halts at an assertion on dense weights that have a zero point",
    "Quantize the weights symmetrically, as the TFLite converter does.",
    assertion=True,
)
_NEVER_CALLED = Fault(
    "TFLite Micro's planner crashes on scratch memory in a subgraph that the first does not call",
    "Export each signature as a model of its own.",
)
_LSTM_REQUIRED = (*range(1, 9), *range(12, 16), 18, 19)
_SYMMETRIC_INT16 = {
    "ABS", "BATCH_MATMUL", "CONCATENATION", "LOGISTIC", "MUL", "RELU", "RSQRT", "SOFTMAX",
    "SQUARED_DIFFERENCE", "TANH",
}  # fmt: skip
# These need a scale on their quantized inputs.
_SCALED = {
    "ABS", "ADD", "ADD_N", "CONV_2D", "CUMSUM", "DEPTHWISE_CONV_2D", "LOG_SOFTMAX", "RSQRT",
    "SOFTMAX", "SQUARED_DIFFERENCE", "SUB", "TRANSPOSE_CONV", "EQUAL", "NOT_EQUAL", "GREATER",
    "GREATER_EQUAL", "LESS", "LESS_EQUAL",
}  # fmt: skip


def method(operator: Operator) -> str | None:
    """Return the resolver's `Add...` method, or None if there is no kernel."""
    kernel = _kernel(operator)
    return kernel.method if kernel else None


def faults(
    graph: Graph, order: Sequence[tuple[int, int]], build: Kernels
) -> Iterator[tuple[Operator | None, Fault]]:
    """What keeps one build from running the deployed operators. None is an NPU segment."""
    called = {0, *(subgraph for op in graph.operators() for subgraph in op.calls)}
    requests = 0
    for subgraph, index in order:
        op = graph.operator(subgraph, index) if index >= 0 else None
        scratch = len(footprint(graph, op, build).scratch) if op else _NPU_REQUESTS
        if op and (refusal := fault(graph, op)):
            yield op, refusal
        elif op:
            yield from ((op, each) for each in silent.faults(graph, op))
            if op.type == "FULLY_CONNECTED" and graph.inputs_of(op)[1].zero_point:
                yield op, _ZERO_POINT
            if build != "reference":
                yield from ((op, each) for each in cmsis_nn.faults(graph, op, build, requests))
        if scratch and subgraph not in called:
            yield op, _NEVER_CALLED
        requests += scratch


def fault(graph: Graph, operator: Operator) -> Fault | None:
    """Say why the reference kernel does not run this operator, or return None if it does."""
    kernel = _kernel(operator)
    if kernel is None:
        return Fault("TFLite Micro has no kernel for it")
    return next(_refusals(graph, operator, kernel), None)


def _not_taken(what: str, hybrid: bool = False) -> Fault:
    return Fault(f"TFLite Micro's kernel does not take {what}", hybrid=hybrid)


def _kernel(operator: Operator) -> table.Kernel | None:
    return (table.CUSTOM if operator.custom else table.BUILTIN).get(operator.type)


def _refusals(graph: Graph, operator: Operator, kernel: table.Kernel) -> Iterator[Fault]:
    """Only the first is used, so each check may rely on those before it."""
    if operator.type in ("CALL_ONCE", "VAR_HANDLE", "WHILE"):
        return
    tensors = graph.subgraphs[operator.subgraph].tensors
    inputs = {place: tensors[i] for place, i in enumerate(operator.inputs) if i >= 0}
    outputs = graph.outputs_of(operator)
    required = {kernel.data, *kernel.constant, kernel.index[0] if kernel.index else kernel.data}
    if operator.type in table.WEIGHTS:
        required.add(1)
    if missing := required - inputs.keys():
        yield _not_taken(f"an operator without input {min(missing)}")
    data = inputs[kernel.data]
    if kernel.types and data.type not in kernel.types:
        yield _not_taken(_other(data, "input", kernel.types))
    if operator.type in ("ASSIGN_VARIABLE", "IF") or operator.custom:
        return
    if not outputs:
        yield _not_taken("an operator without an output")
    has_weights = table.WEIGHTS.get(operator.type, {}).get(data.type)
    if has_weights and data.is_float and "int" in inputs[1].type:
        types = f"{data.type} input, {inputs[1].type} weights"
        yield _not_taken(f"hybrid operators ({types})", hybrid=True)
    yield from map(_not_taken, _types(operator, kernel, inputs, outputs[0]))
    yield from map(_not_taken, _form(operator, kernel, inputs, outputs[0]))
    if data.type in ("int8", "int16"):
        misquantized = _quantization(operator.type, data, list(inputs.values()), outputs[0])
        yield from map(_not_taken, misquantized)
    if any(tensors[i].size for i in operator.intermediates if i >= 0):
        yield _not_taken("intermediate tensors that are not empty")


def _other(tensor: Tensor, role: str, types: tuple[str, ...]) -> str:
    return f"{tensor.type} {role}; it takes {', '.join(types)}"


def _types(
    operator: Operator, kernel: table.Kernel, inputs: dict[int, Tensor], output: Tensor
) -> Iterator[str]:
    data = inputs[kernel.data]
    weights = table.WEIGHTS.get(operator.type, {}).get(data.type)
    if weights and inputs[1].type not in weights:
        yield _other(inputs[1], f"weights with {data.type} input", weights)
    results: tuple[str, ...] = ("int32",) if operator.type == "SHAPE" else ()
    results = table.OUTPUTS.get(operator.type, {}).get(data.type, results)
    if results and output.type not in results:
        yield _other(output, f"output with {data.type} input", results)
    if kernel.index and inputs[kernel.index[0]].type not in kernel.index[1]:
        yield _other(inputs[kernel.index[0]], "axes or indices", kernel.index[1])
    bias = inputs.get(2) if operator.type in WEIGHTED and data.type == "int16" else None
    if bias and bias.type not in ("int32", "int64"):
        yield _other(bias, "bias with int16 input", ("int32", "int64"))


def _form(
    operator: Operator, kernel: table.Kernel, inputs: dict[int, Tensor], output: Tensor
) -> Iterator[str]:
    for place in kernel.constant:
        if not inputs[place].constant:
            yield f"a computed input {place}; it takes a constant"
    if kernel.ranks:
        fewest, most = kernel.ranks
        rank = len((output if operator.type == "BROADCAST_TO" else inputs[kernel.data]).shape)
        if not fewest <= rank <= most:
            limit = f"at least {fewest}" if rank < fewest else f"at most {most}"
            yield f"{rank} dimensions; it takes {limit}"
    match operator.type:
        case "CONCATENATION" | "L2_NORMALIZATION" if operator.activation != "NONE":
            yield f"a fused {operator.activation}"
        case "CONCATENATION" if len(inputs) > _MAX_CONCATENATED:
            yield f"{len(inputs)} inputs; it takes at most {_MAX_CONCATENATED}"
        case "DEPTHWISE_CONV_2D" if operator.inputs[2:3] == (-1,):
            yield "an omitted bias"
        case "FULLY_CONNECTED" if inputs[1].type == "int4" and inputs[1].scales > 1:
            yield "int4 weights with a scale for each channel"
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            if inputs.keys() != {0, *_LSTM_REQUIRED} or len(operator.inputs) != 24:
                yield "peepholes, projection, layer normalization or a coupled input gate"
            if not (inputs[18].variable and inputs[19].variable):
                yield "states that are not variable tensors"
            if not inputs[0].is_float and inputs[19].type != "int16":
                yield _other(inputs[19], "cell state", ("int16",))


def _quantization(type: str, data: Tensor, inputs: list[Tensor], output: Tensor) -> Iterator[str]:
    if type in _SCALED and not data.scales:
        yield f"{data.type} input that has no scale"
    if data.type == "int16" and type in _SYMMETRIC_INT16:
        for tensor in (*inputs, output):
            if tensor.zero_point:
                yield f"int16 with a zero point of {tensor.zero_point}; it takes 0"
    if fixed := table.FIXED_RANGES.get((type, data.type, output.type)):
        scale, zero_point = fixed
        if output.zero_point != zero_point:
            yield f"an output zero point of {output.zero_point}; it takes {zero_point}"
        if scale and not math.isclose(output.scale, scale, rel_tol=0.001):
            yield f"an output scale of {output.scale:g}; it takes 1/{1 / scale:g}"
    alike: list[Tensor] = []
    match type, data.type:
        case ("AVERAGE_POOL_2D" | "MAX_POOL_2D" | "REDUCE_MAX" | "REDUCE_MIN", _):
            alike = [data, output]
        case ("CONCATENATION", "int8"):
            alike = [*inputs, output]
        case ("ADD_N", _):
            alike = inputs
        case ("PAD" | "PADV2", "int8") if len(inputs) > 2:
            alike = [inputs[2], output]
    tolerance = 1e-6 if type.endswith("POOL_2D") else 0
    for tensor in alike[1:]:
        has_other_scale = abs(tensor.scale - alike[0].scale) > tolerance
        if has_other_scale or tensor.zero_point != alike[0].zero_point:
            yield "tensors that differ in scale or zero point"
