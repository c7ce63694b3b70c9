"""Rules on memory and time."""

from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.results import Op
from mlia_gate.data.units import plural, show_bytes, show_limit, show_ratio, show_size, show_time
from mlia_gate.errors import GateError
from mlia_gate.rules import remedies
from mlia_gate.rules.placement import blaming, busy_cpu_ops
from mlia_gate.rules.subject import Finding, Hidden, Skip, Subject, pointed_at


def flash(subject: Subject) -> int:
    return subject.memory.flash


def arena(subject: Subject) -> int:
    if subject.memory.arena_needed is None:
        raise _unknown(subject)
    return subject.memory.arena_needed


def sram(subject: Subject) -> int:
    if not subject.memory.arena_in_sram and not subject.build.segments:
        raise Skip("nothing runs on the NPU and the arena is in DRAM, so use `max-arena`")
    if subject.metrics.sram_needed_bytes is None:
        raise _unknown(subject)
    return subject.metrics.sram_needed_bytes


def latency(subject: Subject) -> float:
    if subject.build.performance is None:
        if subject.graph.compiled:
            raise Hidden("a compiled model holds no estimate of its time")
        raise GateError("its time was not measured.")
    return subject.metrics.npu_latency_ms or 0.0


def _unknown(subject: Subject) -> GateError:
    if subject.memory.arena is not None:
        return GateError(
            "its weights are stored after the flatbuffer, where TFLite Micro does not find them. "
            "Export it without `_experimental_use_buffer_offset`."
        )
    return GateError(
        f"a shape is only known at run time, and so is the memory. {remedies.FIX_BATCH}"
    )


def max_flash(subject: Subject, limit: int) -> Finding:
    return _within(flash(subject), limit) or _over(flash(subject), limit, *flash_causes(subject))


def max_arena(subject: Subject, limit: int) -> Finding:
    return _within(arena(subject), limit) or _over(arena(subject), limit, *memory_causes(subject))


def max_sram(subject: Subject, limit: int) -> Finding:
    return _within(sram(subject), limit) or _over(sram(subject), limit, *memory_causes(subject))


def max_npu_latency(subject: Subject, limit: float) -> Finding:
    time = latency(subject)
    if not subject.build.segments:
        return blaming(subject, False, "nothing runs on the NPU, so Vela has no estimate")
    figure = f"{show_time(time)}, limit {limit:g} ms"
    if busy := busy_cpu_ops(subject):
        left_out = f"leaves out the work of {plural(len(busy), 'operator')} on the CPU"
        return blaming(subject, False, f"{figure}, but that {left_out}", busy)
    if time <= limit:
        return Finding(True, f"{figure}: {show_time(limit - time)} left")
    return Finding(False, f"{figure}: {show_time(time - limit)} over", *time_causes(subject))


def _within(size: int, limit: int) -> Finding | None:
    message = f"{show_bytes(size)}, limit {show_limit(limit)}: {show_size(limit - size)} left"
    return Finding(True, message) if size <= limit else None


def _over(size: int, limit: int, ops: tuple[Op, ...], advice: tuple[str, ...]) -> Finding:
    message = f"{show_bytes(size)}, limit {show_limit(limit)}: {show_size(size - limit)} over"
    return Finding(False, message, ops, advice)


Causes = tuple[tuple[Op, ...], tuple[str, ...]]


def _bytes(graph: Graph, op: Operator, constant: bool) -> int:
    tensors = graph.inputs_of(op) + graph.outputs_of(op)
    return sum(tensor.size for tensor in tensors if tensor.constant == constant)


def _largest(graph: Graph, sizes: dict[tuple[int, int], int], what: str) -> tuple[Op, ...]:
    if not sizes or graph.compiled:
        return ()
    (subgraph, index), size = max(sizes.items(), key=lambda item: item[1])
    return (pointed_at(graph.subgraphs[subgraph].operators[index], f"{what}, {show_size(size)}"),)


def _advice(subject: Subject, remedy: str) -> tuple[str, ...]:
    if subject.graph.compiled:
        return ("Fix its source, and compile that again with the options of the target's profile.",)
    floats = remedies.for_floats(subject.graph)
    return (remedy,) if floats == remedies.FLOAT_ISLAND else (floats, remedy)


def flash_causes(subject: Subject) -> Causes:
    graph = subject.graph
    sizes = {op.key: _bytes(graph, op, constant=True) for op in graph.operators()}
    remedy = "Give the layers with the most weights fewer filters or units."
    return _largest(graph, sizes, "Has the most weights"), _advice(subject, remedy)


def memory_causes(subject: Subject) -> Causes:
    """Vela knows what its own layers take. For one on the CPU, it is the layer's tensors."""
    speed, graph = subject.build.performance, subject.graph
    sizes = {op.key: _bytes(graph, op, constant=False) for op in subject.cpu_operators()}
    for layer in speed.layers if speed else ():
        op = graph.subgraphs[layer.subgraph].operators[layer.index]
        sizes[op.key] = layer.sram if subject.memory.arena_in_sram else _bytes(graph, op, False)
    remedy = "Shrink the largest feature maps: a smaller input, an earlier stride or fewer filters."
    return _largest(graph, sizes, "Takes the most memory"), _advice(subject, remedy)


def time_causes(subject: Subject) -> Causes:
    speed, graphs = subject.build.performance, subject.graph.subgraphs
    layers = sorted(speed.layers, key=lambda layer: -layer.cycles)[:3] if speed else []
    ops = tuple(
        pointed_at(
            graphs[layer.subgraph].operators[layer.index],
            f"{show_ratio(layer.cycles / speed.cycles)} of the cycles",
        )
        for layer in layers
        if speed and layer.cycles
    )
    return ops, ("Give the slowest layers fewer filters, a smaller kernel or a smaller input.",)
