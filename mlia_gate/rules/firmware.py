"""The rule on whether TFLite Micro's kernels run the model."""

from collections import defaultdict

from mlia_gate.data.graph import ETHOS_U, Graph, Operator
from mlia_gate.data.results import Op
from mlia_gate.data.targets import KERNELS, Kernels
from mlia_gate.data.units import plural
from mlia_gate.engines.micro import kernels
from mlia_gate.engines.micro.cmsis_nn import Fault
from mlia_gate.rules import remedies
from mlia_gate.rules.rule import (
    MICRO,
    Finding,
    fails,
    for_its_operators,
    kinds_of,
    passes,
    pointed_at,
    rule,
)
from mlia_gate.rules.subject import Subject


@rule("tflm-kernels", "TFLite Micro has a kernel for each operator on the CPU, for its types",
      targets=MICRO, needs="placement", only="tflite", lists_operators=True)  # fmt: skip
def tflm_kernels(subject: Subject, _: bool) -> Finding:
    graph, operators = subject.graph, subject.cpu_operators()
    if graph.external_weights and not subject.on_npu:
        return fails(remedies.WEIGHTS_OUTSIDE, (), remedies.WEIGHTS_INSIDE)
    target = subject.target
    assert target
    found: dict[tuple[Operator | None, Fault], list[Kernels]] = defaultdict(list)
    for build in target.builds:
        for op, fault in kernels.faults(graph, subject.build.order, build):
            is_the_teams = op and op.custom and not kernels.method(op) and subject.has_resolver_rule
            if not is_the_teams and (target.assertions or not fault.assertion):
                found[op, fault].append(build)
    if not found:
        return passes(f"{plural(len(operators), 'operator')} on the CPU, none without a kernel")
    ops = [
        pointed_at(op, each.reason) if op else Op(None, None, ETHOS_U, "", (each.reason,))
        for op, each in found
    ]
    floats = remedies.for_floats(graph)
    advice = [
        fault.remedy or (op and _remedy(graph, op, fault, floats)) or "" for op, fault in found
    ]
    if all(fault.assertion for _, fault in found):
        advice.append(
            "Only an assertion stands in the way. If your firmware is built with `NDEBUG`, "
            "set `assertions = false` in a profile."
        )
    failing = [build for build in target.builds if any(build in each for each in found.values())]
    if others := [build for build in target.builds if build not in failing]:
        advice.append(remedies.for_other_builds(dict.fromkeys(others, "runs it")))
    builds = " or ".join(KERNELS[build] for build in failing)
    where = f" in a build with {builds}" if any(fault.in_cmsis_nn for _, fault in found) else ""
    return for_its_operators(fails(f"no kernel runs {kinds_of(ops)}{where}", ops, *advice))


def _remedy(graph: Graph, op: Operator, fault: Fault, floats: str) -> str:
    types = {tensor.type for tensor in graph.tensors_of(op)}
    if op.custom:
        return remedies.for_custom(op.type)
    if fault.hybrid or "float16" in types:
        return floats
    if "uint8" in types:
        return f"TFLite Micro computes in int8, not uint8. {remedies.QUANTIZE}"
    if op.type in ("ARG_MAX", "ARG_MIN"):
        return "Ask for 32-bit indices, as in `tf.argmax(x, output_type=tf.int32)`."
    return remedies.REPLACE.format("cortex-m")
