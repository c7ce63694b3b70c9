"""Rules on which operators a model may hold."""

from collections.abc import Callable

from mlia_gate.data.facts import TosaOperation
from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.results import Op
from mlia_gate.rules import keyless, remedies, wording
from mlia_gate.rules.rule import (
    Finding,
    fails,
    for_its_operators,
    kinds_of,
    none_of,
    passes,
    pointed_at,
    rule,
)
from mlia_gate.rules.subject import Subject, need

_TOSA_REMEDIES = {
    "LSTM": remedies.UNROLL,
    "RNN": remedies.UNROLL,
    "IF": "Decide in the firmware with a model for each side, or compute both and use `tf.where`.",
}


def _forbidding(
    subject: Subject, what: str, error: str, test: Callable[[Operator], bool]
) -> Finding:
    """A model that does not convert can still be seen to need such an operator."""
    errors = subject.conversion.errors if subject.conversion else ()
    if asked_for := [keyless.op_of(each) for each in errors if each.kind == error]:
        return none_of(asked_for, what, remedies.for_custom(what))
    ops = [pointed_at(op) for op in subject.graph.operators() if test(op)]
    return none_of(ops, what, *(wording.of(subject.graph).for_custom(op.type) for op in ops))


@rule("no-flex-ops", "no subgraph has a Flex (TensorFlow Select) operator",
      only="tflite", lists_operators=True)  # fmt: skip
def no_flex_ops(subject: Subject, _: bool) -> Finding:
    return _forbidding(subject, "Flex operator", "NEEDS_FLEX_OPS", lambda op: op.is_flex)


@rule("no-custom-ops", "no subgraph has a custom operator, apart from Flex operators and `ethos-u`",
      lists_operators=True)  # fmt: skip
def no_custom_ops(subject: Subject, _: bool) -> Finding:
    def is_own(op: Operator) -> bool:
        return op.custom and not op.is_flex and not op.is_npu

    return _forbidding(subject, "custom operator", "NEEDS_CUSTOM_OPS", is_own)


@rule("tosa-compatible", "every operator legalizes to TOSA, and `tosa.custom` does not count",
      needs="tosa", only="tflite", lists_operators=True)  # fmt: skip
def tosa_compatible(subject: Subject, _: bool) -> Finding:
    tosa = need(subject.tosa)
    if tosa.compatible:
        return passes(f"every operator legalizes ({tosa.engine})")
    faults = dict(_fault(subject.graph, each) for each in tosa.operations if each.fault)
    message = f"cannot legalize {kinds_of(faults) or 'the model'} ({tosa.engine})"
    finding = fails(message, faults, *faults.values())
    # An operation without a name is where the engine stopped, so there may be more faults.
    lists_all = all(each.name and each.operator for each in tosa.operations if each.fault)
    return for_its_operators(finding) if lists_all else finding


def _fault(graph: Graph, operation: TosaOperation) -> tuple[Op, str]:
    remedy = (
        "Build the layer from simpler operators. `mlia-gate explain --mlir` shows what is left."
    )
    reasons = [operation.fault]
    if operation.attributes:
        reasons.append(f"`{operation.name} {{{operation.attributes[:400]}}}`")
    if operation.operator is None:
        return Op(None, None, operation.name or "?", operation.location, tuple(reasons)), remedy
    operator = graph.operator(*operation.operator)
    if operator.custom:
        remedy = remedies.for_custom(operator.type)
    remedy = _TOSA_REMEDIES.get(operator.type.rpartition("_")[2], remedy)
    return pointed_at(operator, *reasons), remedy
