"""Rules on what TFLite Micro needs in order to run the model."""

import functools
from collections import defaultdict
from typing import TYPE_CHECKING

from mlia_gate.data.graph import ETHOS_U, Graph, Operator
from mlia_gate.data.results import Op
from mlia_gate.data.targets import KERNELS, Kernels
from mlia_gate.data.units import plural
from mlia_gate.errors import GateError
from mlia_gate.rules import remedies
from mlia_gate.rules.rule import MICRO, Finding, fails, kinds_of, passes, pointed_at, rule
from mlia_gate.rules.subject import Subject, need
from mlia_gate.rules.values import PATH, Text

# The kernel table and the reader of C++ are imported when used. They would slow every run by 5%.
if TYPE_CHECKING:
    from mlia_gate.engines.micro.cmsis_nn import Fault
    from mlia_gate.formats.c.resolver import Resolver


@rule("tflm-kernels", "TFLite Micro has a kernel for each operator on the CPU, for its types",
      targets=MICRO, needs="placement")  # fmt: skip
def tflm_kernels(subject: Subject, _: bool) -> Finding:
    from mlia_gate.engines.micro import kernels

    graph, operators = subject.graph, subject.cpu_operators()
    if graph.external_weights and not subject.on_npu:
        return fails(remedies.WEIGHTS_OUTSIDE, (), remedies.WEIGHTS_INSIDE)
    target = subject.target
    assert target
    found: dict[tuple[Operator | None, Fault], list[Kernels]] = defaultdict(list)
    for build in target.builds:
        for op, fault in kernels.faults(graph, subject.build.order, build):
            if target.assertions or not fault.assertion:
                found[op, fault].append(build)
    if not found:
        return passes(f"{plural(len(operators), 'operator')} on the CPU, none without a kernel")
    ops = [
        pointed_at(op, each.reason) if op else Op(None, None, ETHOS_U, "", (each.reason,))
        for op, each in found
    ]
    floats = remedies.for_floats(graph)
    advice = [
        each.remedy or (op and _remedy(graph, op, each.reason, floats)) or "" for op, each in found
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
    return fails(f"no kernel runs {kinds_of(ops)} in a build with {builds}", ops, *advice)


def _remedy(graph: Graph, op: Operator, fault: str, floats: str) -> str:
    types = {tensor.type for tensor in graph.inputs_of(op) + graph.outputs_of(op)}
    if op.custom:
        return remedies.for_custom(op.type)
    if "hybrid" in fault or "float16" in types:
        return floats
    if "uint8" in types:
        return f"TFLite Micro computes in int8, not uint8. {remedies.QUANTIZE}"
    if op.type in ("ARG_MAX", "ARG_MIN"):
        return "Ask for 32-bit indices, as in `tf.argmax(x, output_type=tf.int32)`."
    return "Replace the layer with ones that `mlia-gate operators --target cortex-m` lists."


@functools.lru_cache(maxsize=4)
def _resolvers(source: str) -> list["Resolver"]:
    from mlia_gate.formats.c import resolver

    return resolver.registered(source)


@rule("op-resolver",
      "a resolver in this file registers each operator that the deployed model needs",
      PATH, '"src/main.cc"', MICRO, "placement")  # fmt: skip
def op_resolver(subject: Subject, file: Text) -> Finding:
    from mlia_gate.engines.micro import kernels

    path, resolvers = file.name, _resolvers(need(file.contents))
    if not resolvers:
        raise GateError(
            f"`{path}` has no op resolver. Name the file that calls `AddConv2D()` and the like."
        )
    # Each operator that the deployed model needs, and the method that registers it.
    needed = {"ethos-u": "AddEthosU"} if subject.build.segments else {}
    first: dict[str, Operator] = {}
    for op in subject.cpu_operators():
        needed[op.type] = kernels.method(op) or ("AddCustom" if op.custom else "")
        first.setdefault(op.type, op)
    nearest = min(resolvers, key=lambda each: (len(_missing(each, needed)), _overfull(each)))
    missing = _missing(nearest, needed)
    if not missing and not _overfull(nearest):
        unsized = "" if nearest.size or nearest.everything else "; the file does not show its size"
        return passes(f"`{path}` registers {plural(len(needed), 'needed operator')}{unsized}")
    call = nearest.name + nearest.access
    lines = [
        f'{call}AddCustom("{kind}", /* its registration */);'
        if needed[kind] == "AddCustom"
        else f"{call}{needed[kind]}();"
        for kind in missing
        if needed[kind]
    ]
    size = max(len(nearest.methods) + len(nearest.custom) + len(lines), nearest.size or 0)
    more = " and these lines. Each line that another model asks for takes one more" if lines else ""
    advice = [f"Give the resolver in `{path}` this size{more}:"]
    if absent := [kind for kind in missing if not needed[kind]]:
        advice.insert(0, f"TFLite Micro has no kernel for {', '.join(absent)}. Replace the layer.")
    if guarded := [kind for kind in missing if {kind, needed[kind]} & nearest.conditional]:
        advice.insert(
            0, f"Only some builds register {', '.join(guarded)}. Move that out of its `#if`."
        )
    fault = (
        f"does not register {', '.join(missing)}"
        if missing
        else f"registers {size} kernels in room for {nearest.size}"
    )
    return fails(
        f"`{path}` {fault}",
        (pointed_at(first[kind], "Not registered") for kind in missing if kind in first),
        *advice,
        code=(f"tflite::MicroMutableOpResolver<{size}> {nearest.name};", *lines),
    )


def _missing(resolver: "Resolver", needed: dict[str, str]) -> list[str]:
    def has(kind: str, method: str) -> bool:
        built_in = method not in ("", "AddCustom")
        return kind in resolver.custom or (
            built_in and (resolver.everything or method in resolver.methods)
        )

    return [kind for kind, method in needed.items() if not has(kind, method)]


def _overfull(resolver: "Resolver") -> bool:
    registered = len(resolver.methods) + len(resolver.custom)
    return resolver.size is not None and resolver.size < registered
