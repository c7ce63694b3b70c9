"""Rules on memory and time."""

import heapq
from collections.abc import Callable

from msgspec.structs import replace

from mlia_gate.data import figures
from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.results import Op
from mlia_gate.data.targets import KERNELS
from mlia_gate.data.units import plural, show_bytes, show_limit, show_ratio, show_size, show_time
from mlia_gate.errors import ModelError, Unknown
from mlia_gate.rules import remedies, wording
from mlia_gate.rules.placement import blaming, busy_cpu_ops
from mlia_gate.rules.rule import MICRO, NPU, Finding, Shortfall, fails, passes, pointed_at, rule
from mlia_gate.rules.subject import Subject, need
from mlia_gate.rules.values import BUDGET, SIZE, TIME

# Makes the finding for a figure that is too large, with the layers that are to blame.
Blame = Callable[[Subject, str], Finding]


def flash(subject: Subject) -> int:
    return subject.memory.flash


def arena(subject: Subject) -> int:
    return _planned(subject, subject.metrics.arena_needed_bytes)


def sram(subject: Subject) -> int:
    if not subject.memory.arena_in_sram and not subject.build.segments:
        reason = "nothing runs on the NPU and the arena is in DRAM, so use `max-arena`"
        raise Unknown("inapplicable", reason)
    if subject.memory.temp_pool is not None and not subject.memory.arena_in_sram:
        raise Unknown("hidden", "in this memory mode, the file does not show the SRAM that it uses")
    return _planned(subject, subject.metrics.sram_needed_bytes)


def latency(subject: Subject) -> float:
    if need(subject.figures).performance is None:
        raise Unknown("hidden", "a compiled model holds no estimate of its time")
    return subject.metrics.npu_latency_ms or 0.0


def _planned(subject: Subject, size: int | None) -> int:
    if size is not None:
        return size
    if subject.memory.arena is not None:
        raise ModelError(f"{remedies.WEIGHTS_OUTSIDE}. {remedies.WEIGHTS_INSIDE}")
    raise ModelError(
        f"a shape is only known at run time, and so is the memory. {remedies.FIX_BATCH}"
    )


@rule("max-sram", "all the SRAM that the model needs fits",
      BUDGET, '"512 KiB"', MICRO, "figures", figures.SRAM, excess=SIZE)  # fmt: skip
def max_sram(subject: Subject, limit: int) -> Finding:
    return fits(subject, sram(subject), limit, blame_sram)


@rule("max-arena", "the tensor arena that the firmware must allocate fits",
      BUDGET, '"256 KiB"', MICRO, "figures", figures.ARENA, excess=SIZE)  # fmt: skip
def max_arena(subject: Subject, limit: int) -> Finding:
    finding = fits(subject, arena(subject), limit, blame_memory)
    temp_pool = subject.memory.temp_pool
    if temp_pool and not subject.has_own_temp_pool:
        both = f"; {show_size(temp_pool)} of it is the temp pool, as there is no `max-temp-pool`"
        return replace(finding, message=finding.message + both)
    return finding


@rule("max-flash", "the file that gets flashed fits",
      BUDGET, '"1 MiB"', MICRO, "figures", figures.FLASH, excess=SIZE)  # fmt: skip
def max_flash(subject: Subject, limit: int) -> Finding:
    return fits(subject, flash(subject), limit, blame_weights)


@rule("max-npu-latency", "Vela's estimate fits, and no work that it leaves out is on the CPU",
      TIME, '"20 ms"', NPU, "figures", figures.TIME)  # fmt: skip
def max_npu_latency(subject: Subject, limit: float) -> Finding:
    time = latency(subject)
    if not subject.build.segments:
        return blaming(subject, False, "nothing runs on the NPU, so Vela has no estimate")
    figure = f"{figures.TIME.in_full(subject.metrics)}, limit {TIME.show(limit)}"
    if busy := busy_cpu_ops(subject):
        left_out = f"leaves out the work of {plural(len(busy), 'operator')} on the CPU"
        return blaming(subject, False, f"{figure}, but that {left_out}", busy)
    message = f"{figure}: {margin(time, limit, show_time)}"
    return passes(message) if time <= limit else blame_time(subject, message)


def fits(subject: Subject, size: int, limit: int, blame: Blame) -> Finding:
    message = f"{show_bytes(size)}, limit {show_limit(limit)}: {margin(size, limit, show_size)}"
    if size <= limit:
        return passes(message)
    return replace(blame(subject, message), shortfall=Shortfall(excess=size - limit))


def margin(amount: float, limit: float, show: Callable[[float], str]) -> str:
    return f"{show(abs(limit - amount))} {'left' if amount <= limit else 'over'}"


def blame_weights(subject: Subject, message: str) -> Finding:
    graph = subject.graph
    if graph.compiled:
        return fails(message, (), "Give its source fewer weights, and compile that again.")
    sizes = weights_by_layer(graph)
    if 2 * sum(sizes.values()) < flash(subject) <= graph.size:
        remedy = "Most of the file is names and tables. Use fewer layers, or strip the names."
        return fails(message, (), remedy)
    return _largest(graph, message, sizes, "Has the most weights", remedies.FEWER_WEIGHTS)


def weights_by_layer(graph: Graph) -> dict[tuple[int, int], int]:
    return {op.key: _bytes(graph, op, constant=True) for op in graph.operators()}


def blame_sram(subject: Subject, message: str) -> Finding:
    """Where the SRAM is only a cache, Vela chooses how much of it to fill."""
    speed = subject.build.performance
    if subject.memory.arena_in_sram:
        return blame_memory(subject, message)
    remedy = "It is the NPU's cache. Lower `arena-cache-size` in the profile and in your build."
    sizes = {layer.key: layer.sram for layer in speed.layers} if speed else {}
    return fails(message, _peak(subject.graph, sizes, "Takes the most SRAM"), remedy)


def blame_memory(subject: Subject, message: str) -> Finding:
    memory, graph, advice = subject.memory, subject.graph, []
    needs = memory.by_build
    smaller = {
        build: f"needs {size:,} B" for build, size in needs.items() if size < max(needs.values())
    }
    if smaller:
        message += f", in a build with {KERNELS[max(needs, key=needs.__getitem__)]}"
        advice.append(remedies.for_other_builds(smaller))
    tensors = (memory.arena or 0) + (memory.scratch or 0)
    if (records := (memory.arena_needed or 0) - (memory.arena or 0)) > tensors:
        remedy = (
            f"{show_size(records)} of it is the runtime's records, tables and state, and not "
            "feature maps. They shrink with fewer operators, fewer channels and less state."
        )
        return fails(message, (), *advice, remedy)
    if graph.compiled:
        remedy = "Compile its source again with `--optimise Size`, or give that a smaller input."
        return fails(message, (), *advice, remedy)
    advice.append(remedies.SMALLER_MAPS)
    return _largest(graph, message, in_use(subject), "Takes the most memory", *advice)


def in_use(subject: Subject) -> dict[tuple[int, int], int]:
    """The arena while each operator runs, or where no plan says that, its own tensors."""
    speed, graph = subject.build.performance, subject.graph
    sizes = {op.key: _bytes(graph, op, constant=False) for op in graph.operators()}
    sizes |= {(subgraph, index): size for subgraph, index, size in subject.memory.in_use}
    if speed and subject.memory.arena_in_sram:
        on_cpu = {op.key: sizes[op.key] for op in subject.cpu_operators()}
        return on_cpu | {layer.key: layer.sram for layer in speed.layers}
    return sizes


def blame_time(subject: Subject, message: str) -> Finding:
    ops = []
    if speed := subject.build.performance:
        for layer in heapq.nlargest(3, speed.layers, key=lambda layer: layer.cycles):
            if layer.cycles:
                share = f"{show_ratio(layer.cycles / speed.cycles)} of the cycles"
                ops.append(pointed_at(subject.graph.operator(*layer.key), share))
    return fails(message, ops, remedies.FEWER_CYCLES)


def _bytes(graph: Graph, op: Operator, constant: bool) -> int:
    return sum(tensor.size for tensor in graph.tensors_of(op) if tensor.constant == constant)


def _peak(graph: Graph, sizes: dict[tuple[int, int], int], what: str) -> list[Op]:
    largest = heapq.nlargest(1, sizes, key=sizes.__getitem__)
    return [pointed_at(graph.operator(*key), f"{what}, {show_size(sizes[key])}") for key in largest]


def _largest(
    graph: Graph, message: str, sizes: dict[tuple[int, int], int], what: str, *advice: str
) -> Finding:
    ops = _peak(graph, sizes, what)
    words = wording.of(graph)
    if words.is_quantized(graph):
        return fails(message, ops, *advice)
    return fails(message, ops, words.for_floats(graph), *advice)
