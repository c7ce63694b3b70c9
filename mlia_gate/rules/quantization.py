"""Rules on a model's types, scales and shapes."""

from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.units import show_shape
from mlia_gate.errors import Unknown
from mlia_gate.formats.tflite import PER_TENSOR, work
from mlia_gate.rules import remedies, wording
from mlia_gate.rules.rule import Finding, fails, none_of, passes, pointed_at, rule
from mlia_gate.rules.subject import Subject
from mlia_gate.rules.values import TENSOR_TYPES

# Which input decides the shape of the output.
_SHAPE_INPUT = {
    "BROADCAST_TO": 1, "CONV_3D_TRANSPOSE": 0, "EXPAND_DIMS": 1, "FILL": 0, "MIRROR_PAD": 1,
    "PAD": 1, "PADV2": 1, "RANGE": 1, "RESHAPE": 1, "RESIZE_BILINEAR": 1,
    "RESIZE_NEAREST_NEIGHBOR": 1, "SCATTER_ND": 2, "SLICE": 2, "TILE": 1, "TRANSPOSE_CONV": 0,
}  # fmt: skip
_SHAPE_OPERATORS = ("SHAPE", "BROADCAST_ARGS", "WHERE", "UNIQUE")


def _skip_our_export(subject: Subject) -> None:
    if subject.conversion:
        raise Unknown(
            "inapplicable",
            "this would judge the gate's own export settings, so check the `.tflite` you ship",
        )


def _converts_port(graph: Graph, op: Operator) -> bool:
    subgraph = graph.subgraphs[op.subgraph]
    if op.subgraph not in graph.entries or op.custom:
        return False
    if op.converts == "QUANTIZE":
        return set(op.inputs) <= set(subgraph.inputs)
    return op.converts == "DEQUANTIZE" and set(op.outputs) <= set(subgraph.outputs)


@rule("fully-quantized",
      "nothing computes in float, apart from converting the model's inputs and outputs",
      lists_operators=True)  # fmt: skip
def fully_quantized(subject: Subject, _: bool) -> Finding:
    subject.require("arithmetic")
    graph, ops = subject.graph, []
    for op in graph.operators():
        if remedies.is_hybrid(graph, op):
            ops.append(pointed_at(op, "Hybrid: integer weights, float arithmetic"))
        elif remedies.is_float(graph, op) and not _converts_port(graph, op):
            ops.append(pointed_at(op, "Computes in float"))
    return none_of(ops, "float operator", wording.of(graph).for_floats(graph) if ops else "")


@rule("io-types", "every input and output has one of these types", TENSOR_TYPES, '["int8"]')
def io_types(subject: Subject, allowed: tuple[str, ...]) -> Finding:
    _skip_our_export(subject)
    wrong = [
        f"{side} `{port.name}` is {port.type}"
        for side, ports in zip(("input", "output"), subject.graph.ports(), strict=True)
        for port in ports
        if port.type not in allowed
    ]
    if not wrong:
        return passes(f"every input and output is {' or '.join(allowed)}")
    remedy = wording.of(subject.graph).for_ports(allowed[0])
    return fails(f"{', '.join(wrong[:6])}; needs {' or '.join(allowed)}", (), remedy)


@rule("no-per-channel-dense", "no FULLY_CONNECTED has a scale for each channel")
def no_per_channel_dense(subject: Subject, _: bool) -> Finding:
    _skip_our_export(subject)
    subject.require("weights")
    graph = subject.graph
    ops = (
        pointed_at(op, "Its weights have a scale for each channel")
        for op in graph.operators()
        if op.type == "FULLY_CONNECTED" and any(t.scales > 1 for t in graph.inputs_of(op))
    )
    return none_of(ops, "per-channel dense layer", PER_TENSOR)


def _shape_fault(graph: Graph, op: Operator) -> str:
    if op.type in _SHAPE_OPERATORS:
        return "Computes a shape at run time"
    position = _SHAPE_INPUT.get(op.type, len(op.inputs))
    if position < len(op.inputs) and op.inputs[position] >= 0:
        shape = graph.subgraphs[op.subgraph].tensors[op.inputs[position]]
        if not shape.constant and shape.elements:
            return "Takes a shape that is computed at run time"
    if any(map(work.is_dynamic, graph.outputs_of(op))):
        return "Its output has a dynamic dimension besides the batch"
    return ""


@rule("static-shapes", "no shape is computed at run time, and only the batch may be dynamic")
def static_shapes(subject: Subject, _: bool) -> Finding:
    """A converted model goes by its source's signature, which is known even if it is refused."""
    inputs, outputs = subject.ports()
    faults = [
        f"`{port.name}` has the shape {show_shape(port.shape)}"
        for port in inputs + outputs
        if min(port.shape[1:], default=0) < 0
    ]
    operators = () if subject.conversion else subject.graph.operators()
    ops = [pointed_at(op, why) for op in operators if (why := _shape_fault(subject.graph, op))]
    if faults or ops:
        message = ", ".join(faults[:6]) or "shapes are only known at run time"
        in_keras = subject.conversion is not None
        remedy = remedies.FIX_BATCH if in_keras else wording.of(subject.graph).fixed_shapes
        return fails(message, ops, remedy)
    return passes("every shape is fixed, apart from the batch")
