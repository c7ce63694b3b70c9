"""The table of all operators, and the memory areas."""

from mlia_gate.data.facts import Build, Performance, Tosa
from mlia_gate.data.results import Layer, MemoryArea
from mlia_gate.rules.subject import Subject


def areas(speed: Performance) -> tuple[MemoryArea, ...]:
    return tuple(MemoryArea(*area) for area in speed.areas)


def of(subject: Subject) -> tuple[Layer, ...]:
    graph, macs = subject.graph, subject.model.macs
    build = subject.build_fact if isinstance(subject.build_fact, Build) else None
    on_cpu = {(op.subgraph, op.index) for op in build.cpu_ops} if build else set()
    schedule = build.performance.layers if build and build.performance else ()
    costs = {(cost.subgraph, cost.index): (step, cost) for step, cost in enumerate(schedule)}
    tosa = subject.tosa_fact if isinstance(subject.tosa_fact, Tosa) else None
    operations = {each.operator: each for each in tosa.operations} if tosa else {}
    faults = {each.operator for each in tosa.operations if each.fault} if tosa else set()
    # An engine that stopped at a fault, or could not place one, has cleared no other operator.
    cleared = tosa is not None and (
        tosa.compatible or bool(tosa.used and faults and None not in faults)
    )
    rows = []
    for subgraph in graph.subgraphs:
        producers = {tensor: op.index for op in subgraph.operators for tensor in op.outputs}
        for op in subgraph.operators:
            key = op.key
            step, cost = costs.get(key, (None, None))
            operation = operations.get(key)
            inputs = graph.inputs_of(op)[4 if op.is_npu else 0 :]  # after Vela's own memory areas
            rows.append(
                Layer(
                    *key,
                    op.type,
                    op.name,
                    tuple(tensor.signature for tensor in inputs if not tensor.constant),
                    tuple(tensor.signature for tensor in graph.outputs_of(op)),
                    tuple(sorted({producers[i] for i in op.inputs if i >= 0 and i in producers})),
                    None if build is None else "cpu" if key in on_cpu else "npu",
                    macs[key],
                    cycles=cost.cycles if cost else None,
                    utilization=round(cost.utilization, 4) if cost and cost.macs else None,
                    memory_bound=bool(cost and cost.memory_bound),
                    sram_bytes=cost.sram if cost else None,
                    step=step,
                    tosa=False if key in faults else cleared or None,
                    tosa_operation=f"{operation.name} {{{operation.attributes}}}"
                    if operation
                    else "",
                )
            )
    return tuple(rows)
