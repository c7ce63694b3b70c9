"""Measure a file that is deployed as it is: on a Cortex-M alone, or already compiled by Vela."""

from mlia_gate.data.facts import Build, Memory, Placed
from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Board
from mlia_gate.engines.micro import arena
from mlia_gate.engines.vela import config as vela_config
from mlia_gate.formats.tflite import work
from mlia_gate.formats.tflite.reader import read
from mlia_gate.system.contents import Snapshot

_FAST_SCRATCH = 3  # among an ethos-u operator's inputs


def measure(model: Snapshot, board: Board | None) -> Build:
    graph = read(model.read())
    npu = [operator for operator in graph.operators() if operator.is_npu]
    reasons = ("Vela left it on the CPU when it compiled this file",) if npu else ()
    cpu_ops = tuple(Placed(*op.key, reasons) for op in graph.operators() if not op.is_npu)
    if board is None:
        return Build(cpu_ops, 0, memory(graph, graph, None, arena_in_sram=True))
    arena_in_sram = vela_config.resolve(board).arena_in_sram
    cache = max(graph.inputs_of(operator)[_FAST_SCRATCH].size for operator in npu)
    sram = arena.planned(graph) if arena_in_sram else cache
    return Build(cpu_ops, len(npu), memory(graph, graph, sram, arena_in_sram))


def memory(deployed: Graph, source: Graph, sram: int | None, arena_in_sram: bool) -> Memory:
    if work.has_dynamic_shapes(source):
        return Memory(deployed.size, None, None, sram, arena_in_sram)
    needed = None if deployed.external_weights else arena.needed(deployed)
    return Memory(deployed.size, arena.planned(deployed), needed, sram, arena_in_sram)
