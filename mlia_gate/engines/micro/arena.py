"""How large a tensor arena TFLite Micro needs.

The arena fills from both ends. What is kept for good grows down from the top. The bottom serves in
turn to prepare each kernel, to work out the plan, and to hold the planned tensors, and any of the
three can set the size. Sizes are those of a 32-bit core.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, chain, repeat

from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Kernels
from mlia_gate.engines.micro import kernels, planner
from mlia_gate.engines.micro.footprint import Footprint, aligned, described, footprint
from mlia_gate.engines.micro.lifetimes import Lifetimes
from mlia_gate.engines.micro.window import up

_ALLOCATOR, _OPTIONS_ALLOCATOR = 116, 8
_RESOURCE_TABLE, _RESOURCE = 12, 20
_SUBGRAPH, _TENSOR, _OPERATOR, _POINTER = 8, 12, 32, 4
_SCRATCH_REQUEST, _SPARE_REQUESTS = 12, 12
_LIFETIME = 24  # while planning, for each tensor and scratch buffer
_PLACEMENT = 40  # and for each that is to be placed
# For other compilers and releases. The sum itself can be 16 above the least arena that works.
MARGIN = 256 - 16
# A damaged file can ask for any size, and facts are stored in 64 bits.
_MOST = 1 << 62

_Footprints = dict[tuple[int, int], Footprint]


def sizes(graph: Graph, build: Kernels) -> tuple[int, int]:
    """Return where the memory plan ends, and the size of an arena in which the model runs.

    The plan is Vela's if the file has one, else TFLite Micro's own, kernel scratch included.
    """
    tensors, resources = graph.tensors(), _resources(graph)
    prints = _footprints(graph, build)
    kept = _ALLOCATOR
    if resources:
        kept = _take(kept, (_RESOURCE_TABLE, _RESOURCE * len(resources)))
    kept += _OPTIONS_ALLOCATOR + _SUBGRAPH * len(graph.subgraphs)
    kept += _TENSOR * len(tensors) + _OPERATOR * len(prints)
    for kernel in prints.values():
        kept = up(kept + kernel.options, 4 if kernel.options and kernel.options % 4 == 0 else 1)
    kept = _take(kept, (size for kernel in prints.values() for size in kernel.state))

    preparing = requests = 0
    for key, kernel in prints.items():
        kept = _take(kept, [resources[key]] if key in resources else kernel.tables)
        held = _SCRATCH_REQUEST * (requests + _SPARE_REQUESTS)
        preparing = max(preparing, kept + held + kernel.preparing)
        requests += len(kernel.scratch)

    offsets = chain(graph.plan, repeat(-1))
    kept = up(kept + _POINTER * requests, 4) if requests else kept
    kept = _take(kept, (each.size for each in tensors if next(offsets) < 0 and each.variable))
    buffers = _buffers(graph, prints)
    lives = _SCRATCH_REQUEST * (requests + _SPARE_REQUESTS) + _POINTER * len(graph.subgraphs)
    lives += _LIFETIME * (len(tensors) + requests)
    planning = aligned(kept) + aligned(lives) + _PLACEMENT * len(buffers)

    main = graph.subgraphs[0]
    for ports in (main.inputs, main.outputs):
        kept = aligned(kept + _POINTER * len(ports))
        kept += sum(described(main.tensors[index]) for index in ports)
    extent = planner.extent(buffers)
    plan = velas_plan(graph) if graph.plan else extent
    least = aligned(max(preparing, planning, kept + max(extent, plan)))
    return min(plan, _MOST), min(least + MARGIN, _MOST)


def in_use(graph: Graph, build: Kernels) -> tuple[tuple[int, int, int], ...]:
    """Each operator's subgraph and index, and the planned bytes that are held while it runs."""
    changes = Counter[int]()
    for size, first, last, _ in _buffers(graph, _footprints(graph, build)):
        changes[first] += size
        changes[last + 1] -= size
    held = list(accumulate(changes[step] for step in range(max(changes, default=0) + 1)))
    runs = Lifetimes(graph).runs
    steps = ((op.key, runs[op.subgraph][op.index][0]) for op in graph.operators())
    return tuple((*key, min(held[step], _MOST)) for key, step in steps if 0 < step < len(held))


def _footprints(graph: Graph, build: Kernels) -> _Footprints:
    return {
        op.key: footprint(graph, op, build, bool(kernels.method(op))) for op in graph.operators()
    }


def _take(total: int, blocks: Iterable[int]) -> int:
    for size in blocks:
        total = aligned(total + size)
    return total


def velas_plan(graph: Graph) -> int:
    places = zip(graph.plan, graph.tensors(), strict=False)
    return max((offset + tensor.size for offset, tensor in places if offset >= 0), default=0)


def _buffers(graph: Graph, prints: _Footprints) -> list[planner.Allocation]:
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
    for (number, index), kernel in prints.items():
        first, last = lives.runs[number][index]
        buffers += [(aligned(size), first, last, -1) for size in kernel.scratch]
    return buffers


def _resources(graph: Graph) -> dict[tuple[int, int], int]:
    """The size of each resource variable, by the operator that first assigns to it."""
    found = {}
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
                found[operator.key] = graph.inputs_of(operator)[1].size
        for called in operator.calls:
            passed = operator.inputs[operator.type == "IF" :]  # after its condition
            for outer, inner in zip(passed, graph.subgraphs[called].inputs, strict=False):
                name = names.get((here, outer), b"")
                if names.setdefault((called, inner), name) != name:
                    names[called, inner] = b""
    return found
