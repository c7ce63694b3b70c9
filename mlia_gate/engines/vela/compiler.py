"""Compile a model with Vela, and read the placement and the figures."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from mlia_gate.data.facts import Build, Edit, LayerCost, Performance, Placed
from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Board, Kernels
from mlia_gate.engines import as_is, installed, vela_config
from mlia_gate.engines.cpu import estimate
from mlia_gate.engines.vela import trace
from mlia_gate.engines.vela_config import System
from mlia_gate.errors import GateError, Unknown
from mlia_gate.formats.tflite import edits, names, weights
from mlia_gate.formats.tflite.reader import read
from mlia_gate.system import workers
from mlia_gate.system.contents import Snapshot
from mlia_gate.system.files import sha256

_Placements = dict[tuple[int, int], Placed]  # by the place in the compiled file


def measure(model: Snapshot, board: Board, builds: Sequence[Kernels], figures: bool) -> Build:
    """Without `figures`, only the placement is wanted, and the weights need not be encoded."""
    data = model.read()
    graph = read(data)
    if not figures and weights.are_plain(graph):
        with contextlib.suppress(Unknown):  # only the real model can be refused
            return _build(weights.blanked(data, graph) or data, graph, board, builds, figures=False)
    return _build(data, graph, board, builds)


def measure_edited(
    model: Snapshot, board: Board, builds: Sequence[Kernels], _figures: bool, edit: Edit
) -> tuple[Graph, Build]:
    data = model.read()
    data = edits.apply(edit, data, read(data))
    graph = read(data)
    return graph, _build(data, graph, board, builds)


def earlier_layers(model: Snapshot, board: Board) -> list[LayerCost]:
    """Vela keeps per-layer figures for the last subgraph only. Make each entry the last in turn."""
    data = model.read()
    graph, system = read(data), vela_config.resolve(board)
    return [
        layer
        for entry in graph.entries
        if entry < len(graph.subgraphs) - 1
        for layer in _layers(_compile(edits.first_subgraphs(data, entry + 1), system), graph, board)
    ]


def constraints(board: Board) -> dict[str, list[str]]:
    """Each operator that the NPU has, with the conditions on it."""
    from ethosu import regor  # noqa: PLC0415

    table = regor.tflite_operator_constraints("EthosU85" if board.family == "U85" else "EthosU55")
    return {name.replace("ARGMAX", "ARG_MAX"): list(table[name]) for name in sorted(table)}


def _compile(data: bytes | memoryview, system: System) -> Any:
    from ethosu import regor  # noqa: PLC0415

    workers.printed()
    try:
        return regor.compile(
            system.architecture, data, "TFLITE", system.config, system.options, verbose=False
        )
    except (RuntimeError, ValueError, IndexError, OverflowError) as error:
        reason = " ".join(str(error).removeprefix("Compilation failed:").split())
        if "bad_alloc" in reason:
            raise MemoryError from None
        if "ignore_ops" in reason:
            raise GateError(f"Vela does not take the profile's `ignore-ops`: {reason}.") from None
        if not isinstance(error, RuntimeError):
            reason = f"it gave no reason but `{reason}`"
        reason = reason.removeprefix("Error: ").removesuffix(" Failed to parse TFLite file")
        raise Unknown("refused", f"Vela cannot compile this model: {reason}") from None


def _build(
    data: bytes | memoryview,
    graph: Graph,
    board: Board,
    builds: Sequence[Kernels],
    figures: bool = True,
) -> Build:
    """Without `figures`, it measures only the placement and the work that is left to the CPU."""
    system = vela_config.resolve(board, figures=figures)
    written, log, performance = _run(data, board, system)
    compiled = read(written)
    placed = _trace(graph, compiled, log, board)
    if placed and not names.are_distinct(graph):
        placed = _trace_renamed(bytes(data), graph, board, system, placed)
    order = tuple(
        (op.subgraph, -1 if op.is_npu else placed[op.key].index) for op in compiled.operators()
    )
    cpu_ops = tuple(sorted(placed.values(), key=lambda each: (each.subgraph, each.index)))
    segments = len(order) - len(cpu_ops)
    cpu_work = estimate.cpu_work(compiled, graph, order, builds)
    if not figures:
        return Build(cpu_ops, segments, order, cpu_work=cpu_work)
    speed = performance(graph, compiled)
    sram = next((used for name, used, _ in speed.areas if name == "Sram"), 0) if segments else None
    memory = as_is.memory(compiled, graph, sram, system.arena_in_sram, builds)
    return Build(cpu_ops, segments, order, memory, speed, sha256(written), cpu_work)


def _run(
    data: bytes | memoryview, board: Board, system: System
) -> tuple[bytes, str, Callable[[Graph, Graph], Performance]]:
    """Return the compiled file, what Vela printed, and a way to its figures."""
    if not installed.uses_core(board):
        from mlia_gate.engines.vela import command  # noqa: PLC0415

        done = command.run(bytes(data), board)
        return done.model, done.log, functools.partial(command.performance, done, board=board)
    output = _compile(data, system)

    def performance(graph: Graph, compiled: Graph) -> Performance:
        report, layers = output.perf_report, _layers(output, graph, board)
        areas = _areas(report, system) if compiled.compiled else ()
        return Performance(
            report.totalCycles, system.clock_hz, report.readOnlyPeakUsage, areas, layers
        )

    return bytes(output.model), workers.printed(), performance


def _trace(graph: Graph, compiled: Graph, log: str, board: Board) -> _Placements:
    if all(operator.is_npu for operator in compiled.operators()):
        return {}
    return trace.trace(graph, compiled, log, board, set(constraints(board)))


def _trace_renamed(
    data: bytes, graph: Graph, board: Board, system: System, first: _Placements
) -> _Placements:
    """New names change the file's size, so this second compile serves for tracing alone."""
    renamed = names.made_distinct(bytes(weights.blanked(data, graph) or data))
    try:
        written, log, _ = _run(renamed, board, system)
    except Unknown:
        return first
    again = _trace(read(renamed), read(written), log, board)
    if len(again) != len(first):
        return first
    return {key: again[other] for key, other in zip(sorted(first), sorted(again), strict=True)}


def _areas(report: Any, system: System) -> tuple[tuple[str, int, int], ...]:
    used = {name: area.peakUsage for name, area in report.memories.items()}
    moved = {
        name: sum(access.bytesRead + access.bytesWritten for access in area.accesses.values())
        for name, area in report.memories.items()
    }
    if system.weights_in_sram and "OnChipFlash" not in used:
        used["OnChipFlash"] = report.readOnlyPeakUsage
        used["Sram"] = used.get("Sram", 0) - report.readOnlyPeakUsage
    order = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
    return tuple((name, used[name], moved.get(name, 0)) for name in order if name in used)


def _layers(output: Any, graph: Graph, board: Board) -> tuple[LayerCost, ...]:
    """Add up the cost of the steps that Vela made of each source operator."""
    tables = output.opt_database.tables
    if "perf" not in tables or "source" not in tables:
        return ()
    # The source table lists the operators of all subgraphs in the model's order.
    keys = {
        row[0]: op.key for row, op in zip(tables["source"].data, graph.operators(), strict=False)
    }
    header = tables["perf"].header
    steps = defaultdict(list)
    for row in tables["perf"].data:
        step = dict(zip(header, row, strict=False))
        if step["operator"] != "Passthrough" and step["source_id"] in keys:
            columns = "op_cycles", "npu_cycles", "mac_count", "staging_usage"
            steps[keys[step["source_id"]]].append([int(step[column]) for column in columns])
    return tuple(LayerCost.of(key, rows, board.macs) for key, rows in steps.items())
