"""Trace the operators that Vela left on the CPU to the source model, and find its reasons.

The compiled file says which they are. The printed warnings only say why.
"""

import re
from collections import defaultdict
from collections.abc import Callable

from mlia_gate.data.facts import Placed
from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.targets import Board
from mlia_gate.errors import GateError

_HEADING = re.compile(r"Warning \(supported operators\) operator: (\w+), ofm: '(.*)'")
# Vela names a tensor in its reasons, which would keep equal causes from being grouped.
_TENSOR_NAME = re.compile(
    r"(?<=DataType )(\w+) \(.*\)$|(?<=on tensor) .*$|(?<=has tensor) .*(?= with m)"
)
_NO_SUCH_OPERATOR = "Unsupported opType"


def trace(
    source: Graph, compiled: Graph, log: str, board: Board, supported: set[str]
) -> tuple[Placed, ...]:
    warnings = parse_warnings(log)

    def reasons(operator: Operator) -> tuple[str, ...]:
        if operator.type in board.ignore_ops:
            return ("The profile lists it under `ignore-ops`",)
        name = operator.name
        given = warnings.get(name, []) + warnings.get(f"{name}_act", [])
        found = next((why for kind, why in given if kind == operator.type), None)
        found = found or next((why for _, why in given), (_NO_SUCH_OPERATOR,))
        if found[0] != _NO_SUCH_OPERATOR:
            return found
        if operator.custom or operator.type not in supported:
            return (f"{_NO_SUCH_OPERATOR}: the Ethos-{board.family} has no such operator",)
        return ("Vela left it on the CPU and named no constraint",)

    return tuple(Placed(*op.key, reasons(op)) for op in _originals(source, compiled))


def parse_warnings(log: str) -> dict[str, list[tuple[str, tuple[str, ...]]]]:
    """Map each output tensor's name to the operator types and the reasons printed for it."""
    found = defaultdict(list)
    for block in log.split("\n\n"):
        lines = block.strip().split("\n")
        for number, line in enumerate(lines[:-1]):
            if heading := _HEADING.fullmatch(line):
                detail = lines[number + 1].removeprefix("Reason: ")[:500]
                constraint = " ".join(
                    " ".join(_constraint(lines[number + 2 : number + 40])).split()
                )
                why = (_TENSOR_NAME.sub(r"\1", detail), constraint)
                found[heading[2]].append((heading[1], tuple(filter(None, why)) or ("?",)))
    return found


def _constraint(lines: list[str]) -> list[str]:
    """A constraint is one line and the indented ones after it. Other messages may follow."""
    if not lines or lines[0].startswith(("Tensor '", "TfLiteReader", "Warning")):
        return []
    end = next((n for n, line in enumerate(lines) if n and not line.startswith(" ")), len(lines))
    return lines[:end]


def _originals(source: Graph, compiled: Graph) -> list[Operator]:
    """Match by output name where that is possible, then by input names, then by shape."""
    keys: list[Callable[[Graph, Operator], object]] = [
        lambda graph, op: (op.type, [t.name for t in graph.outputs_of(op) or graph.inputs_of(op)]),
        lambda graph, op: (op.type, [t.name for t in graph.inputs_of(op)]),
        lambda graph, op: (op.type, [t.shape for t in graph.outputs_of(op)]),
        lambda graph, op: op.type,
        lambda graph, op: op.name.removesuffix("_act"),
    ]
    left = [operator for operator in compiled.operators() if not operator.is_npu]
    taken: dict[tuple[int, int], Operator] = {}
    for key in keys:
        if not left:
            break
        candidates = defaultdict(list)
        for operator in reversed(list(source.operators())):
            if operator.key not in taken:
                candidates[operator.subgraph, repr(key(source, operator))].append(operator)
        unmatched = []
        for operator in left:
            if matches := candidates[operator.subgraph, repr(key(compiled, operator))]:
                original = matches.pop()
                taken[original.key] = original
            else:
                unmatched.append(operator)
        left = unmatched
    if left:
        raise GateError(f"Vela left a {left[0].type} on the CPU that is not in the source model.")
    return [taken[key] for key in sorted(taken)]
