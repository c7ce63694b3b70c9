"""Measure an ExecuTorch program: what it leaves on the CPU, and the two pools that it runs in."""

from mlia_gate.data.facts import Build, Memory, Placed
from mlia_gate.data.graph import Graph, Method, Operator, Program, Subgraph
from mlia_gate.data.targets import memory_kind
from mlia_gate.engines.executorch import cores

_NOT_DELEGATED = ("The export did not delegate it to the NPU",)
# The runtime's records, in bytes. They are above a 64-bit host's, which are above a 32-bit core's.
_METHOD, _VALUE, _TENSOR, _DIMENSION = 512, 32, 96, 12
_INSTRUCTION, _ARGUMENT, _LIST_ITEM, _DELEGATE = 32, 8, 32, 256
_ALIGNMENT = 16


def measure(graph: Graph, program: Program) -> Build:
    kernels = [op for op in graph.operators() if not op.is_npu and op.type not in program.backends]
    methods = list(zip(program.methods, graph.subgraphs, strict=True))
    scratch = max(method.scratch for method in program.methods)
    kinds = set(map(memory_kind, program.memory_modes))
    in_sram = not graph.compiled or (bool(kinds) and kinds <= {"Shared_Sram", "Sram_Only"})
    memory = Memory(
        graph.size,
        max(sum(method.buffers) for method in program.methods),
        max(_method_pool(*pair) for pair in methods),
        scratch if graph.compiled and in_sram else None,
        in_sram,
        scratch=scratch,
        temp_pool=max([scratch, *(_workspace(graph, op) for op in kernels)]),
    )
    return Build(
        tuple(Placed(*op.key, "compiled", _NOT_DELEGATED) for op in kernels),
        sum(op.is_npu for op in graph.operators()),
        memory=memory,
    )


def _method_pool(method: Method, subgraph: Subgraph) -> int:
    tensors = [tensor for tensor in subgraph.tensors if tensor.type]
    records = _METHOD + _VALUE * len(subgraph.tensors) + _DELEGATE * method.delegates
    records += sum(_TENSOR + _DIMENSION * len(tensor.shape) for tensor in tensors)
    records += sum(_INSTRUCTION + _ARGUMENT * len(call.arguments) for call in method.calls)
    records += _LIST_ITEM * method.list_items
    return sum(size + 32 for size in method.buffers) + method.unplanned + records


def _workspace(graph: Graph, op: Operator) -> int:
    """What a kernel borrows from the temp pool: a sorted row, or CMSIS-NN's columns."""
    inputs = graph.inputs_of(op)
    if inputs and op.type.startswith(("aten::topk", "aten::sort")):
        return 16 * max(inputs[0].shape, default=1)
    return min(sum(size + _ALIGNMENT for size in cores.borrowed(graph, op) if size), 1 << 60)
