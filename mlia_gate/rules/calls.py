"""Whether each call of an ExecuTorch program can run, as a part of `compiled-for-target`."""

from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.targets import CORES, Target
from mlia_gate.engines.executorch import cores, orders, segments
from mlia_gate.engines.executorch.cores import Extension
from mlia_gate.formats.executorch import cortex_m
from mlia_gate.rules.rule import Finding, fails, passes, pointed_at
from mlia_gate.rules.subject import Subject, known

_CORES: dict[Extension, str] = {
    "dsp": "`cortex-m4`, `cortex-m7`, `cortex-m33`",
    "helium": "`cortex-m55`, `cortex-m85`",
    "none": "any `cortex-m` with no DSP extension",
}
_FOR_ORDERS = (
    "Export it again with the module and its example inputs in `torch.contiguous_format`. If a "
    "`permute` or a `transpose` comes before this call, add `.contiguous()` after it."
)
_FOR_CMSIS_NN_ORDERS = "Export it again with example inputs in `torch.channels_last`."
_FOR_SEGMENTS = (
    "Export it again with the Vela that your ExecuTorch pins. See that the operators on both sides "
    "of this segment are quantized, or move the one that is not out of `forward`."
)


class _Fault(Struct, frozen=True):
    operator: Operator
    reason: str  # the rest of a sentence that starts with the call
    remedies: tuple[str, ...]


def finding(graph: Graph, target: Target) -> Finding | None:
    """Fail a program with calls that cannot run. A model of another format has no finding."""
    if graph.program is None:
        return None
    faults = [*_on_every_core(graph, target), *_on_its_core(graph, target)]
    if not faults:
        return passes("none of its calls is known to fail")
    first = faults[0]
    call = f"`{first.operator.type}`, call {first.operator.index} of `{first.operator.name}`,"
    more = f" ({len(faults):,} faults in all)" if len(faults) > 1 else ""
    return fails(
        f"{call} {first.reason}{more}",
        (pointed_at(fault.operator, f"It {fault.reason}") for fault in faults),
        *(remedy for fault in faults for remedy in fault.remedies),
    )


def notes(subject: Subject) -> Iterator[str]:
    """Say which cores and releases a program is bound to, where the target does not tell."""
    graph, target = known(subject.network.graph), subject.target
    if not (graph and graph.program and target):
        return
    if _extension(target) is None and 0 < len(able := _able_cores(graph)) < len(_CORES):
        yield f"Its `cortex_m::` calls run only on {', '.join(able)}."
    if any(cores.borrows(graph, operator) for operator in graph.operators()):
        yield "Its `cortex_m::` calls have no scratch argument, so they need ExecuTorch before 1.4."


def _on_every_core(graph: Graph, target: Target) -> Iterator[_Fault]:
    for operator in graph.operators():
        if reason := segments.fault(graph, operator):
            yield _Fault(operator, reason, (_FOR_SEGMENTS,))
        elif reason := orders.fault(graph, operator, may_be_optimized=target.kind == "cortex-a"):
            remedy = _FOR_CMSIS_NN_ORDERS if cortex_m.layer(operator) else _FOR_ORDERS
            yield _Fault(operator, reason, (remedy,))


def _on_its_core(graph: Graph, target: Target) -> Iterator[_Fault]:
    """Yield the calls that were made for another core. Plain `cortex-m` may be any core."""
    extension = _extension(target)
    reasons = {op: cores.fault(graph, op, extension or "helium") for op in graph.operators()}
    if not any(reasons.values()):
        return
    able = _able_cores(graph)
    if extension is None and able:
        return
    core = target.core if extension else "cortex-m55"
    config = f"CortexMTargetConfig(cpu=CortexM.{core.removeprefix('cortex-').upper()})"
    remedies = [
        f"Export it again for your core with ExecuTorch 1.4 or later, giving `CortexMPassManager` "
        f"`target_config={config}`."
    ]
    if able:
        way = "the profile's `cpu`" if target.board else "the target"
        remedies.append(f"As it is, it runs on {', '.join(able)}. If yours is one, correct {way}.")
    where = f"on {core}" if extension else f"on {core}, and no other core runs the program"
    for operator, reason in reasons.items():
        if reason:
            yield _Fault(operator, f"{reason} {where}", tuple(remedies))


def _extension(target: Target) -> Extension | None:
    """Return what the target's core has, or None if it names no Cortex-M core.

    A profile's `kernels` is about TFLite Micro. These kernels always call CMSIS-NN.
    """
    if target.kind == "cortex-a" or len(CORES[target.core]) > 1:
        return None
    return "helium" if CORES[target.core] == ("helium",) else "dsp"


def _able_cores(graph: Graph) -> list[str]:
    return [
        names
        for extension, names in _CORES.items()
        if not any(cores.fault(graph, operator, extension) for operator in graph.operators())
    ]
