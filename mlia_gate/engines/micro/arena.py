"""How large a tensor arena TFLite Micro needs.

The arena fills from both ends. What is kept for good grows down from the top. The bottom serves in
turn to prepare each kernel, to work out the plan, and to hold the planned tensors, and any of the
three can set the size. Sizes are a 64-bit host's, which are never below a 32-bit device's.
"""

from itertools import chain, repeat

from mlia_gate.data.graph import Graph, Tensor
from mlia_gate.engines.micro import planner
from mlia_gate.engines.micro.footprint import Footprint, aligned, described, footprint
from mlia_gate.engines.micro.lifetimes import Lifetimes

_ALLOCATOR = 512  # its own objects, and aligning the arena
_SUBGRAPH = 32
_TENSOR = 24
_NODE = 64
_RESOURCE = 40
_SCRATCH_HANDLE = 8
_SCRATCH_REQUEST, _SPARE_REQUESTS = 16, 12
_LIFETIME = 32  # while planning, for each tensor and scratch buffer
_PLACEMENT = 40  # and for each that is to be placed
_PREPARING = 512  # tensors that a kernel describes a second time
# These structures grow a little from one release to the next.
_MARGIN, _MARGIN_EACH_OPERATOR = 256, 8
# A damaged file can ask for any size, and facts are stored in 64 bits.
_MOST = 1 << 62

_Footprints = dict[tuple[int, int], Footprint]


def planned(graph: Graph) -> int:
    """Return where the memory plan ends.

    That is Vela's plan if the file has one, else TFLite Micro's own, kernel scratch included.
    """
    if graph.plan:
        places = zip(graph.plan, _tensors(graph), strict=True)
        return max((offset + tensor.size for offset, tensor in places if offset >= 0), default=0)
    return min(planner.extent(_buffers(graph, _footprints(graph))), _MOST)


def needed(graph: Graph) -> int:
    """Return the size of an arena in which the model loads and runs."""
    tensors, kernels, resources = _tensors(graph), _footprints(graph), _resources(graph)
    kept = _ALLOCATOR + _SUBGRAPH * len(graph.subgraphs) + _TENSOR * len(tensors)
    kept += _RESOURCE * len(resources) + sum(_NODE + kernel.state for kernel in kernels.values())

    preparing = requests = 0
    for key, kernel in kernels.items():
        kept += kernel.tables + resources.get(key, 0)
        requests += len(kernel.scratch)
        held = _SCRATCH_REQUEST * (requests + _SPARE_REQUESTS)
        preparing = max(preparing, kept + held + kernel.preparing + _PREPARING)

    offsets = chain(graph.plan, repeat(-1))
    kept += _SCRATCH_HANDLE * requests
    kept += sum(aligned(t.size) for t in tensors if next(offsets) < 0 and t.variable)
    buffers = _buffers(graph, kernels)
    planning = kept + _SCRATCH_REQUEST * (requests + _SPARE_REQUESTS)
    planning += _LIFETIME * (len(tensors) + requests) + _PLACEMENT * len(buffers)

    main = graph.subgraphs[0]
    kept += sum(16 + described(main.tensors[i]) for i in main.inputs + main.outputs)
    running = kept + max(planner.extent(buffers), planned(graph) if graph.plan else 0)
    margin = _MARGIN + _MARGIN_EACH_OPERATOR * len(kernels)
    return min(aligned(max(preparing, planning, running) + margin), _MOST)


def _tensors(graph: Graph) -> list[Tensor]:
    return [tensor for subgraph in graph.subgraphs for tensor in subgraph.tensors]


def _footprints(graph: Graph) -> _Footprints:
    return {operator.key: footprint(graph, operator) for operator in graph.operators()}


def _buffers(graph: Graph, kernels: _Footprints) -> list[planner.Buffer]:
    """What the planner places, in the runtime's order, which settles ties."""
    lives = Lifetimes(graph)
    offsets = chain(graph.plan, repeat(-1))
    buffers = []
    for subgraph, firsts, lasts in zip(graph.subgraphs, lives.first, lives.last, strict=True):
        handles = {i for op in subgraph.operators if op.type == "VAR_HANDLE" for i in op.outputs}
        for index, tensor in enumerate(subgraph.tensors):
            offset = max(next(offsets), -1)
            elsewhere = offset < 0 if tensor.variable else tensor.constant or index in handles
            if not elsewhere and (size := tensor.size):
                buffers.append((aligned(size), firsts[index], lasts[index], offset))
    for (number, index), kernel in kernels.items():
        first, last = lives.runs[number][index]
        buffers += [(aligned(size), first, last, -1) for size in kernel.scratch if size]
    return buffers


def _resources(graph: Graph) -> dict[tuple[int, int], int]:
    """The size of each resource variable, by the operator that first assigns to it."""
    sizes = {}
    seen = set()
    names: dict[tuple[int, int], bytes] = {}  # by subgraph and tensor; empty if it may be several
    for operator in graph.operators():
        here = operator.subgraph
        if operator.type == "VAR_HANDLE" and operator.outputs:
            names[here, operator.outputs[0]] = operator.settings
        elif operator.type == "ASSIGN_VARIABLE" and len(graph.inputs_of(operator)) > 1:
            handle = here, operator.inputs[0]
            variable = names.get(handle) or handle
            if variable not in seen:
                seen.add(variable)
                sizes[operator.key] = aligned(graph.inputs_of(operator)[1].size)
        for called in operator.calls:
            passed = operator.inputs[operator.type == "IF" :]  # after its condition
            for outer, inner in zip(passed, graph.subgraphs[called].inputs, strict=False):
                name = names.get((here, outer), b"")
                if names.setdefault((called, inner), name) != name:
                    names[called, inner] = b""
    return sizes
