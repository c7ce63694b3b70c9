"""The table of all operators."""

from typing import Any

from mlia_gate.data.results import Layer
from mlia_gate.rules.subject import Subject, known


def of(subject: Subject) -> tuple[Layer, ...]:
    graph, rows = subject.graph, {}
    for subgraph in graph.subgraphs:
        producers = {tensor: op.index for op in subgraph.operators for tensor in op.outputs}
        for op in subgraph.operators:
            side = "cpu" if op.type in graph.backends else "npu"
            rows[op.key] = dict[str, Any](
                type=op.type,
                name=op.name,
                inputs=tuple(tensor.signature for tensor in graph.data_of(op)),
                outputs=tuple(tensor.signature for tensor in graph.outputs_of(op)),
                after=tuple(sorted({producers[i] for i in op.inputs if i >= 0 and i in producers})),
                runs_on=side if known(subject.placement) else None,
                macs=subject.network.macs[op.key],
            )
    if placement := known(subject.placement):
        for placed in placement.cpu_ops:
            rows[placed.subgraph, placed.index]["runs_on"] = "cpu"
    build = known(subject.figures)
    for step, (number, index, size) in enumerate(
        build.memory.in_use if build and build.memory else ()
    ):
        rows[number, index].update(sram_bytes=size, step=step)
    if build and build.performance:
        for step, cost in enumerate(build.performance.layers):
            rows[cost.subgraph, cost.index].update(
                cycles=cost.cycles,
                utilization=round(cost.utilization, 4) if cost.macs else None,
                memory_bound=cost.memory_bound,
                sram_bytes=cost.sram,
                step=step,
            )
    if tosa := known(subject.tosa):
        faults = {each.operator for each in tosa.operations if each.fault}
        # An engine that stopped at a fault, or could not place one, has cleared no other operator.
        cleared = tosa.compatible or bool(tosa.used and faults and None not in faults)
        for key, row in rows.items():
            row["tosa"] = False if key in faults else cleared or None
        for each in tosa.operations:
            if each.operator:
                rows[each.operator]["tosa_operation"] = f"{each.name} {{{each.attributes}}}"
    return tuple(Layer(*key, **row) for key, row in rows.items())
