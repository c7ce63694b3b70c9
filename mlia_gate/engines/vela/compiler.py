"""Compile a model with Vela's core, and read the placement and the figures."""

import contextlib
import hashlib
from collections import defaultdict
from typing import Any

from mlia_gate.data.facts import Build, LayerCost, Performance, Placed
from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Board
from mlia_gate.engines import as_is
from mlia_gate.engines.vela import config, trace
from mlia_gate.engines.vela.config import System
from mlia_gate.errors import GateError, Unknown
from mlia_gate.formats.tflite import edits, names, weights
from mlia_gate.formats.tflite.edits import Edit
from mlia_gate.formats.tflite.reader import read
from mlia_gate.system import workers
from mlia_gate.system.contents import Snapshot


def measure(model: Snapshot, board: Board, figures: bool) -> Build:
    """Without `figures`, only the placement is wanted, and the weights need not be encoded."""
    data = model.read()
    graph = read(data)
    if not figures and weights.are_plain(graph):
        with contextlib.suppress(Unknown):  # only the real model can be refused
            return _build(weights.blanked(data, graph) or data, graph, board, figures=False)
    return _build(data, graph, board, figures=True)


def measure_edited(model: Snapshot, board: Board, edit: Edit) -> tuple[Graph, Build]:
    data = model.read()
    data = edits.apply(edit, data, read(data))
    graph = read(data)
    return graph, _build(data, graph, board, figures=True)


def earlier_layers(model: Snapshot, board: Board) -> list[LayerCost]:
    """Vela keeps per-layer figures for the last subgraph only. Make each entry the last in turn."""
    data = model.read()
    graph, system = read(data), config.resolve(board)
    return [
        layer
        for entry in graph.entries
        if entry < len(graph.subgraphs) - 1
        for layer in _layers(_compile(edits.first_subgraphs(data, entry + 1), system), graph, board)
    ]


def constraints(board: Board) -> dict[str, list[str]]:
    """Each operator that the NPU has, with the conditions on it."""
    from ethosu import regor

    table = regor.tflite_operator_constraints("EthosU85" if board.family == "U85" else "EthosU55")
    return {name.replace("ARGMAX", "ARG_MAX"): list(table[name]) for name in sorted(table)}


def _compile(data: bytes, system: System) -> Any:
    from ethosu import regor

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


def _build(data: bytes, graph: Graph, board: Board, figures: bool) -> Build:
    system = config.resolve(board, figures)
    output = _compile(data, system)
    written = bytes(output.model)
    compiled = read(written)
    cpu_ops = _trace(graph, compiled, board)
    if cpu_ops and not names.are_distinct(graph):
        cpu_ops = _trace_renamed(data, graph, system, board, len(cpu_ops)) or cpu_ops
    segments = sum(operator.is_npu for operator in compiled.operators())
    if not figures:
        return Build(cpu_ops, segments)
    report = output.perf_report
    areas = _areas(report, system)
    sram = next((used for name, used, _ in areas if name == "Sram"), 0) if segments else None
    return Build(
        cpu_ops,
        segments,
        as_is.memory(compiled, graph, sram, system.arena_in_sram),
        Performance(
            report.totalCycles,
            system.clock_hz,
            report.readOnlyPeakUsage,
            areas if segments else (),
            _layers(output, graph, board),
        ),
        hashlib.sha256(written).hexdigest(),
    )


def _trace(graph: Graph, compiled: Graph, board: Board) -> tuple[Placed, ...]:
    if all(operator.is_npu for operator in compiled.operators()):
        return ()
    return trace.trace(graph, compiled, workers.printed(), board, set(constraints(board)))


def _trace_renamed(
    data: bytes, graph: Graph, system: System, board: Board, count: int
) -> tuple[Placed, ...]:
    """New names change the file's size, so this second compile serves for tracing alone."""
    renamed = names.made_distinct(weights.blanked(data, graph) or data)
    try:
        cpu_ops = _trace(read(renamed), read(bytes(_compile(renamed, system).model)), board)
    except Unknown:
        return ()
    return cpu_ops if len(cpu_ops) == count else ()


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
            steps[keys[step["source_id"]]].append(step)
    layers = []
    for key, rows in steps.items():
        cycles, computing, macs = (
            sum(int(row[column]) for row in rows)
            for column in ("op_cycles", "npu_cycles", "mac_count")
        )
        utilization = macs / (cycles * board.macs) if cycles else 0.0
        sram = max(int(row["staging_usage"]) for row in rows)
        layers.append(LayerCost(*key, cycles, macs, utilization, cycles > 1.5 * computing, sram))
    return tuple(layers)
