"""Cut some of a model's operators out as a model of their own."""

from collections.abc import Sequence

import flatbuffers
from tflite_micro.tensorflow.lite.micro.python.schema_py_generated import ModelT

from mlia_gate.data.graph import Graph, Subgraph


def ends(main: Subgraph, kept: Sequence[int]) -> tuple[list[int], list[int]]:
    """The tensors that these operators are given, and those that they hand on."""
    inside = [main.operators[index] for index in kept]
    made = {tensor for op in inside for tensor in op.outputs}
    others = (op for op in main.operators if op.index not in kept)
    wanted = {*main.outputs, *(tensor for op in others for tensor in op.inputs)}

    def flows(index: int) -> bool:
        tensor = main.tensors[index]
        return index >= 0 and not (tensor.constant or tensor.variable or tensor.type == "resource")

    used = {tensor for op in inside for tensor in op.inputs}
    return sorted(filter(flows, used - made)), sorted(filter(flows, made & wanted))


def cut(data: bytes, graph: Graph, kept: Sequence[int]) -> bytes:
    """Tensors keep their numbers."""
    model = ModelT.InitFromPackedBuf(data)
    first = model.subgraphs[0]
    first.operators = [first.operators[index] for index in kept]
    first.inputs, first.outputs = ends(graph.subgraphs[0], kept)
    called = {number for index in kept for number in graph.operator(0, index).calls}
    for _ in graph.subgraphs:
        called |= {n for each in called for op in graph.subgraphs[each].operators for n in op.calls}
    for number, subgraph in enumerate(model.subgraphs):
        if number and number not in called:
            subgraph.operators = subgraph.inputs = subgraph.outputs = []
    model.signatureDefs = model.metadata = None
    # A runtime looks for a kernel for each code, used or not.
    operators = [op for subgraph in model.subgraphs for op in subgraph.operators or ()]
    codes = sorted({op.opcodeIndex for op in operators})
    model.operatorCodes = [model.operatorCodes[code] for code in codes]
    for op in operators:
        op.opcodeIndex = codes.index(op.opcodeIndex)
    builder = flatbuffers.Builder(len(data))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
