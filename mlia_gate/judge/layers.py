"""The table of all operators."""

from collections.abc import Iterator

from msgspec.structs import replace

from mlia_gate.data.facts import Build, Tosa
from mlia_gate.data.results import Layer
from mlia_gate.rules.subject import Subject, known

_Rows = dict[tuple[int, int], Layer]  # by subgraph and index


def of(subject: Subject) -> tuple[Layer, ...]:
    """Return a row for each operator, with all that was measured of it."""
    rows = {(row.subgraph, row.index): row for row in _from_graph(subject)}
    if placement := known(subject.placement):
        for key in ((placed.subgraph, placed.index) for placed in placement.cpu_ops):
            rows[key] = replace(rows[key], runs_on="cpu")
        for layer in placement.cpu_work.layers if placement.cpu_work else ():
            rows[0, layer.index] = replace(
                rows[0, layer.index], cpu_instructions=layer.instructions, costed_as=layer.costed_as
            )
    if build := known(subject.figures):
        _add_figures(rows, build)
    if tosa := known(subject.tosa):
        _add_tosa(rows, tosa)
    return tuple(rows.values())


def _from_graph(subject: Subject) -> Iterator[Layer]:
    graph, is_placed = subject.graph, known(subject.placement) is not None
    for subgraph in graph.subgraphs:
        producers = {tensor: op.index for op in subgraph.operators for tensor in op.outputs}
        for op in subgraph.operators:
            feeding = {producers[i] for i in op.inputs if i >= 0 and i in producers}
            yield Layer(
                *op.key,
                type=op.type,
                name=op.name,
                inputs=tuple(tensor.signature for tensor in graph.data_of(op)),
                outputs=tuple(tensor.signature for tensor in graph.outputs_of(op)),
                after=tuple(sorted(feeding)),
                runs_on=("cpu" if op.type in graph.backends else "npu") if is_placed else None,
                macs=subject.network.macs[op.key],
            )


def _add_figures(rows: _Rows, build: Build) -> None:
    if build.memory:
        for step, (subgraph, index, size) in enumerate(build.memory.in_use):
            rows[subgraph, index] = replace(rows[subgraph, index], sram_bytes=size, step=step)
    if build.performance:
        for step, cost in enumerate(build.performance.layers):
            rows[cost.key] = replace(
                rows[cost.key],
                cycles=cost.cycles,
                utilization=round(cost.utilization, 4) if cost.macs else None,
                memory_bound=cost.memory_bound,
                sram_bytes=cost.sram,
                step=step,
            )


def _add_tosa(rows: _Rows, tosa: Tosa) -> None:
    faulty = {operation.operator for operation in tosa.operations if operation.fault}
    # An engine that stopped at a fault, or could not place one, has cleared no other operator.
    clears_the_rest = tosa.compatible or bool(tosa.used and faulty and None not in faulty)
    for key, row in rows.items():
        if key in faulty or clears_the_rest:
            rows[key] = replace(row, tosa=key not in faulty)
    for operation in tosa.operations:
        if key_of_it := operation.operator:
            text = f"{operation.name} {{{operation.attributes}}}"
            rows[key_of_it] = replace(rows[key_of_it], tosa_operation=text)
