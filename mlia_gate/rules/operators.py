"""Rules on which operators a model may hold."""

from mlia_gate.data.facts import TosaOperation
from mlia_gate.data.graph import Graph
from mlia_gate.data.results import Op
from mlia_gate.rules import remedies
from mlia_gate.rules.subject import Finding, Skip, Subject, kinds_of, none_of, pointed_at

_TOSA_REMEDIES = {
    "LSTM": remedies.UNROLL,
    "RNN": remedies.UNROLL,
    "IF": "Decide in the firmware with a model for each side, or compute both and use `tf.where`.",
}


def _forbidding(ops: list[Op], what: str) -> Finding:
    return none_of(ops, what, *dict.fromkeys(remedies.for_custom(op.type) for op in ops))


def no_flex_ops(subject: Subject, _: bool) -> Finding:
    ops = [pointed_at(op) for op in subject.graph.operators() if op.is_flex]
    return _forbidding(ops, "Flex operator")


def no_custom_ops(subject: Subject, _: bool) -> Finding:
    operators = subject.graph.operators()
    ops = [pointed_at(op) for op in operators if op.custom and not op.is_flex and not op.is_npu]
    return _forbidding(ops, "custom operator")


def tosa_compatible(subject: Subject, _: bool) -> Finding:
    if subject.graph.compiled:
        raise Skip("the model is already compiled, so TOSA applies to its source")
    if subject.tosa.compatible:
        return Finding(True, f"every operator legalizes ({subject.tosa_engine})")
    faults = [_fault(subject.graph, each) for each in subject.tosa.operations if each.fault]
    ops = tuple(dict.fromkeys(op for op, _ in faults))
    kinds = kinds_of(ops) or "the model"
    advice = tuple(dict.fromkeys(remedy for _, remedy in faults))
    return Finding(False, f"cannot legalize {kinds} ({subject.tosa_engine})", ops, advice)


def _fault(graph: Graph, operation: TosaOperation) -> tuple[Op, str]:
    remedy = (
        "Build the layer from simpler operators. `mlia-gate explain --mlir` shows what is left."
    )
    reasons = [operation.fault]
    if operation.attributes:
        reasons.append(f"`{operation.name} {{{operation.attributes[:400]}}}`")
    if operation.operator is None:
        return Op(None, None, operation.name or "?", operation.location, tuple(reasons)), remedy
    subgraph, index = operation.operator
    operator = graph.subgraphs[subgraph].operators[index]
    if operator.custom:
        remedy = remedies.for_custom(operator.type)
    remedy = _TOSA_REMEDIES.get(operator.type.rpartition("_")[2], remedy)
    return pointed_at(operator, *reasons), remedy
