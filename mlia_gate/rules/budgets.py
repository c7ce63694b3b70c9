"""Rules on memory and time."""

from collections.abc import Callable

from msgspec.structs import replace

from mlia_gate.data import figures
from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.targets import KERNELS
from mlia_gate.data.units import plural, show_bytes, show_limit, show_ratio, show_size, show_time
from mlia_gate.errors import ModelError, Unknown
from mlia_gate.rules import remedies, wording
from mlia_gate.rules.placement import blaming, busy_cpu_ops
from mlia_gate.rules.rule import MICRO, NPU, Finding, fails, passes, pointed_at, rule
from mlia_gate.rules.subject import Subject, need
from mlia_gate.rules.values import BUDGET, TIME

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
      BUDGET, '"512 KiB"', MICRO, "figures", figures.SRAM)  # fmt: skip
def max_sram(subject: Subject, limit: int) -> Finding:
    return fits(subject, sram(subject), limit, blame_memory)


@rule("max-arena", "the tensor arena that the firmware must allocate fits",
      BUDGET, '"256 KiB"', MICRO, "figures", figures.ARENA)  # fmt: skip
def max_arena(subject: Subject, limit: int) -> Finding:
    finding, temp_pool = (
        fits(subject, arena(subject), limit, blame_memory),
        subject.memory.temp_pool,
    )
    if temp_pool and not subject.has_own_temp_pool:
        both = f"; {show_size(temp_pool)} of it is the temp pool, as there is no `max-temp-pool`"
        return replace(finding, message=finding.message + both)
    return finding


@rule("max-flash", "the file that gets flashed fits",
      BUDGET, '"1 MiB"', MICRO, "figures", figures.FLASH)  # fmt: skip
def max_flash(subject: Subject, limit: int) -> Finding:
    return fits(subject, flash(subject), limit, blame_weights)


@rule("max-npu-latency", "Vela's estimate fits, and no work that it leaves out is on the CPU",
      TIME, '"20 ms"', NPU, "figures", figures.TIME)  # fmt: skip
def max_npu_latency(subject: Subject, limit: float) -> Finding:
    time = latency(subject)
    if not subject.build.segments:
        return blaming(subject, False, "nothing runs on the NPU, so Vela has no estimate")
    figure = f"{show_time(time)}, limit {limit:g} ms"
    if busy := busy_cpu_ops(subject):
        left_out = f"leaves out the work of {plural(len(busy), 'operator')} on the CPU"
        return blaming(subject, False, f"{figure}, but that {left_out}", busy)
    if time <= limit:
        return passes(f"{figure}: {show_time(limit - time)} left")
    return blame_time(subject, f"{figure}: {show_time(time - limit)} over")


def fits(subject: Subject, size: int, limit: int, blame: Blame) -> Finding:
    message = f"{show_bytes(size)}, limit {show_limit(limit)}: {show_size(abs(limit - size))}"
    return passes(f"{message} left") if size <= limit else blame(subject, f"{message} over")


def blame_weights(subject: Subject, message: str) -> Finding:
    graph = subject.graph
    sizes = {op.key: _bytes(graph, op, constant=True) for op in graph.operators()}
    remedy = "Give the layers with the most weights fewer filters or units."
    return _largest(graph, message, sizes, "Has the most weights", remedy)


def blame_memory(subject: Subject, message: str) -> Finding:
    """Vela knows what its own layers take. For one on the CPU, it is the layer's tensors."""
    speed, graph = subject.build.performance, subject.graph
    sizes = {op.key: _bytes(graph, op, constant=False) for op in subject.cpu_operators()}
    for layer in speed.layers if speed else ():
        op = graph.subgraphs[layer.subgraph].operators[layer.index]
        sizes[op.key] = layer.sram if subject.memory.arena_in_sram else _bytes(graph, op, False)
    remedy = "Shrink the largest feature maps: a smaller input, an earlier stride or fewer filters."
    needs = subject.memory.by_build
    worst = max(needs, key=needs.__getitem__, default=None)
    smaller = {
        build: f"needs {size:,} B" for build, size in needs.items() if size < max(needs.values())
    }
    if not (worst and smaller):
        return _largest(graph, message, sizes, "Takes the most memory", remedy)
    message += f", in a build with {KERNELS[worst]}"
    others = remedies.for_other_builds(smaller)
    return _largest(graph, message, sizes, "Takes the most memory", others, remedy)


def blame_time(subject: Subject, message: str) -> Finding:
    speed, ops = subject.build.performance, []
    for layer in sorted(speed.layers, key=lambda layer: -layer.cycles)[:3] if speed else ():
        if speed and layer.cycles:
            op = subject.graph.subgraphs[layer.subgraph].operators[layer.index]
            ops.append(pointed_at(op, f"{show_ratio(layer.cycles / speed.cycles)} of the cycles"))
    remedy = "Give the slowest layers fewer filters, a smaller kernel or a smaller input."
    return fails(message, ops, remedy)


def _bytes(graph: Graph, op: Operator, constant: bool) -> int:
    tensors = graph.inputs_of(op) + graph.outputs_of(op)
    return sum(tensor.size for tensor in tensors if tensor.constant == constant)


def _largest(
    graph: Graph, message: str, sizes: dict[tuple[int, int], int], what: str, *advice: str
) -> Finding:
    if graph.compiled:
        remedy = "Fix its source, and compile that again with the options of the target's profile."
        return fails(message, (), remedy)
    ops = [
        pointed_at(graph.subgraphs[subgraph].operators[index], f"{what}, {show_size(size)}")
        for (subgraph, index), size in sorted(sizes.items(), key=lambda item: -item[1])[:1]
    ]
    floats = wording.of(graph).for_floats(graph)
    if floats == wording.of(graph).island:  # it is quantized already
        return fails(message, ops, *advice)
    return fails(message, ops, floats, *advice)
