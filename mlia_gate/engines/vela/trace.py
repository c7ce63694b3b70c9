"""Trace the operators that Vela left on the CPU to the source model, and find its reasons.

The compiled file says which they are. The printed warnings only say why.
"""

import re
from collections import defaultdict
from collections.abc import Callable

from mlia_gate.data.facts import CpuCause, Placed
from mlia_gate.data.graph import Graph, Operator
from mlia_gate.data.targets import Board
from mlia_gate.errors import GateError

_HEADING = re.compile(r"Warning \(supported operators\) operator: ?(\w+),? ofm:(?: '(.*)'|(.*))")
# The Python compiler, which up to 4.5 has the Ethos-U55 and U65, puts its reason on indented lines.
_OLD_WARNING = re.compile(
    r"(?m)^Warning: (?:Unsupported TensorFlow Lite semantics for )?(\w+) '(.*)'"
    r"(?: is not supported on the NPU)?\. Placing on CPU instead\n - "
    # The constraint is a docstring, whose later lines lose their indent from Python 3.13 on.
    r"(.*(?:(?:\n(?!Warning|Info)\S.*){0,12}\n .*)*)"
)
_OLD_LACKING = re.compile(r"(?m)^Info: (\w+) '.*' is a CPU only op$")
# Vela names a tensor in its reasons, which would keep equal causes from being grouped.
_TENSOR_NAME = re.compile(
    r"(?<=DataType )(\w+) \(.*\)$|(?<=on tensor) .*$|(?<=has tensor) .*(?= with m)"
)
_OLD_NAMES = re.compile(r"(?m)^   (?:Op has [\w -]*tensor|The following tensor|Tensor ').*$")
_NO_SUCH_OPERATOR = "Unsupported opType"


def trace(
    source: Graph, compiled: Graph, log: str, board: Board, supported: set[str]
) -> dict[tuple[int, int], Placed]:
    """The source operator of each one that the compiled file has on the CPU."""
    warnings, supported = parse_warnings(log), supported - set(_OLD_LACKING.findall(log))

    def explain(operator: Operator) -> tuple[CpuCause, tuple[str, ...]]:
        if operator.type in board.ignore_ops:
            return "ignored", ("The profile lists it under `ignore-ops`",)
        name = operator.name
        given = warnings.get(name, []) + warnings.get(f"{name}_act", [])
        found = next((why for kind, why in given if kind == operator.type), None)
        found = found or next((why for _, why in given), (_NO_SUCH_OPERATOR,))
        lacking = operator.custom or operator.type not in supported
        if found[0] != _NO_SUCH_OPERATOR and not (lacking and board.release):
            return "constraint", found
        if lacking or (given and board.release):  # `supported` is by the gate's own release
            under = f" under Vela {board.release}" if board.release else ""
            return "unsupported", (f"{_NO_SUCH_OPERATOR}: this NPU has no such operator{under}",)
        return "unexplained", ("Vela left it on the CPU and named no constraint",)

    return {key: Placed(*op.key, *explain(op)) for key, op in _originals(source, compiled).items()}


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
                name = heading[3] if heading[2] is None else heading[2]
                found[name].append((heading[1], tuple(filter(None, why)) or ("?",)))
    for kind, name, reason in _OLD_WARNING.findall(log):
        # The last line has this operator's own values, or the names of its tensors.
        found[name].append((kind, (" ".join(_OLD_NAMES.sub("", reason).split())[:500],)))
    return found


def _constraint(lines: list[str]) -> list[str]:
    """A constraint is one line and the indented ones after it. Other messages may follow."""
    if not lines or lines[0].startswith(("Tensor '", "TfLiteReader", "Warning")):
        return []
    end = next((n for n, line in enumerate(lines) if n and not line.startswith(" ")), len(lines))
    return lines[:end]


def _originals(source: Graph, compiled: Graph) -> dict[tuple[int, int], Operator]:
    """Match by output name where that is possible, then by input names, then by shape."""
    keys: list[Callable[[Graph, Operator], object]] = [
        lambda graph, op: (op.type, [t.name for t in graph.outputs_of(op) or graph.inputs_of(op)]),
        lambda graph, op: (op.type, [t.name for t in graph.inputs_of(op)]),
        lambda graph, op: (op.type, [t.shape for t in graph.outputs_of(op)]),
        lambda graph, op: op.type,
        lambda graph, op: op.name.removesuffix("_act"),
    ]
    left = [operator for operator in compiled.operators() if not operator.is_npu]
    originals: dict[tuple[int, int], Operator] = {}
    taken: set[tuple[int, int]] = set()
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
                originals[operator.key] = matches.pop()
                taken.add(originals[operator.key].key)
            else:
                unmatched.append(operator)
        left = unmatched
    if left:
        raise GateError(f"Vela left a {left[0].type} on the CPU that is not in the source model.")
    return originals
