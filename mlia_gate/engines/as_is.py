"""Measure a file that is deployed as it is: on a Cortex-M alone, or already compiled by Vela."""

from collections.abc import Sequence

from mlia_gate.data.facts import Build, CpuCause, Memory, Placed
from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Board, Kernels
from mlia_gate.engines import vela_config
from mlia_gate.engines.cpu import estimate
from mlia_gate.engines.micro import arena
from mlia_gate.formats.tflite import work
from mlia_gate.formats.tflite.reader import read
from mlia_gate.system.contents import Snapshot

_FAST_SCRATCH = 3  # among an ethos-u operator's inputs


def measure(model: Snapshot, board: Board | None, builds: Sequence[Kernels]) -> Build:
    graph = read(model.read())
    npu = [operator for operator in graph.operators() if operator.is_npu]
    cause: CpuCause = "compiled" if npu else "no-npu"
    reasons = ("Vela left it on the CPU when it compiled this file",) if npu else ()
    cpu_ops = tuple(Placed(*op.key, cause, reasons) for op in graph.operators() if not op.is_npu)
    order = tuple((op.subgraph, -1 if op.is_npu else op.index) for op in graph.operators())
    sram, arena_in_sram = None, True
    if board:
        arena_in_sram = vela_config.resolve(board).arena_in_sram
        cache = max(graph.inputs_of(operator)[_FAST_SCRATCH].size for operator in npu)
        sram = arena.velas_plan(graph) if arena_in_sram else cache
    sizes = memory(graph, graph, sram, arena_in_sram, builds)
    cpu_work = estimate.cpu_work(graph, graph, order, builds)
    return Build(cpu_ops, len(npu), order, sizes, cpu_work=cpu_work)


def memory(
    deployed: Graph, source: Graph, sram: int | None, arena_in_sram: bool, builds: Sequence[Kernels]
) -> Memory:
    if work.has_dynamic_shapes(source):
        return Memory(deployed.size, None, None, sram, arena_in_sram)
    sizes = {build: arena.sizes(deployed, build) for build in builds}
    planned, needed = max(sizes.values(), key=lambda pair: pair[1])
    if deployed.external_weights:
        return Memory(deployed.size, planned, None, sram, arena_in_sram)
    by_build = {build: pair[1] for build, pair in sizes.items()}
    worst = max(by_build, key=by_build.__getitem__)
    in_use = () if deployed.from_vela else arena.in_use(deployed, worst)
    return Memory(deployed.size, planned, needed, sram, arena_in_sram, by_build, in_use=in_use)
