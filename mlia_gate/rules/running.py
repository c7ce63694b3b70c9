"""Rules on what the runtimes do with a model, when it is run on the host."""

from typing import TypeVar

from mlia_gate.data import figures
from mlia_gate.data.units import plural, show_ratio
from mlia_gate.engines.micro import kernels, silent
from mlia_gate.errors import Unknown
from mlia_gate.rules import remedies
from mlia_gate.rules.rule import (
    MICRO,
    Finding,
    fails,
    kinds_of,
    override,
    passes,
    pointed_at,
    rule,
)
from mlia_gate.rules.subject import Subject, need
from mlia_gate.rules.values import MIN_RATIO

_Fact = TypeVar("_Fact")


def undecided(subject: Subject, why: Unknown, name: str) -> Unknown:
    """Where no runtime can answer, show how to leave the rule out."""
    if why.cause not in ("faulty", "crashed", "unchecked") or why.advice:
        return why
    advice = f"If this model cannot be judged so, turn `{name}` off for it:"
    code = override(subject.name, f"rules.{name} = false")
    return Unknown(why.cause, why.reason, advice, code=code)


def need_of_runtime(subject: Subject, fact: _Fact | Unknown, name: str) -> _Fact:
    """Return a fact. If the model broke the runtime, the error shows how to leave the rule out."""
    if isinstance(fact, Unknown) and fact.cause in ("faulty", "crashed"):
        raise undecided(subject, fact, name)
    return need(fact)


@rule("tflm-matches-litert", "what is on the CPU runs in TFLite Micro, and gives LiteRT's outputs",
      targets=MICRO, needs="agreement", only="tflite")  # fmt: skip
def tflm_matches_litert(subject: Subject, _: bool) -> Finding:
    operators = subject.cpu_operators()
    if not operators:
        return passes("no operator runs on the CPU")
    if isinstance(found := subject.disagreement, Unknown):
        raise undecided(subject, found, "tflm-matches-litert")
    if found is None:
        return passes(
            f"{plural(len(operators), 'operator')} on the CPU gave LiteRT's outputs on the host"
        )
    if found.index is None:
        return fails(f"{found.reason}: {remedies.WEIGHTS_OUTSIDE}", (), remedies.WEIGHTS_INSIDE)
    op = subject.graph.operator(0, found.index)
    if op.custom and not op.is_flex and not kernels.method(op):
        why = Unknown("unchecked", f"only your firmware has the kernel for `{op.type}`.")
        raise undecided(subject, why, "tflm-matches-litert")
    inner = sum(len(each.operators) for each in subject.graph.subgraphs[1:])
    if op.calls and inner > sum(each.subgraph > 0 for each in operators):
        why = Unknown("unchecked", f"it goes wrong in {op.type}, part of which is on the NPU.")
        raise undecided(subject, why, "tflm-matches-litert")
    remedy = remedies.REPLACE.format("cortex-m")
    if op.type == "SOFTMAX":
        remedy = (
            "An int8 SOFTMAX aborts on 512 or more classes with nearly equal scores. End the model "
            "at its logits, or train it further."
        )
    seen = [fault.remedy for fault in silent.faults(subject.graph, op)]
    verb = "first differs from LiteRT" if found.cause == "differs" else "stops"
    return fails(
        f"TFLite Micro {verb} at {op.type}", [pointed_at(op, found.reason)], *seen or [remedy]
    )


@rule("min-xnnpack-ratio", "XNNPACK takes at least this share of the operators, on the host",
      MIN_RATIO, '"95%"', ("cortex-a",), "delegated", figures.XNNPACK_RATIO)  # fmt: skip
def min_xnnpack_ratio(subject: Subject, limit: float) -> Finding:
    taken = set(need_of_runtime(subject, subject.delegated, "min-xnnpack-ratio"))
    graph, ratio = subject.graph, subject.metrics.xnnpack_ratio or 0.0
    total = len(subject.network.macs)
    message = (
        f"{show_ratio(ratio)} ({len(taken)} of {total} operators), needs {MIN_RATIO.show(limit)}"
    )
    if round(ratio, 12) >= limit:
        return passes(message)
    left = [op for op in graph.subgraphs[0].operators if op.index not in taken]
    if total and round(1 - len(left) / total, 12) >= limit:
        why = Unknown("unchecked", f"{message}, but LiteRT shows only its first subgraph.")
        raise undecided(subject, why, "min-xnnpack-ratio")
    ops = []
    for op in left:
        type = next((tensor.type for tensor in graph.inputs_of(op)), "no")
        ops.append(pointed_at(op, f"XNNPACK does not take it, with {type} input"))
    return fails(
        f"{message}; left out: {kinds_of(left, 8)}",
        ops,
        "These run on slower kernels. XNNPACK takes most float32 layers and fewer int8 "
        "ones, with fixed shapes and constant weights, and none in int16.",
    )
