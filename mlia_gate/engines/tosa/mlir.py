"""Read the operations out of MLIR text."""

import re
from typing import NamedTuple

from mlia_gate.errors import GateError

_OPERATION = re.compile(r'( *)(?:%[^=]*= )?"?([A-Za-z_][\w.]*)')
_STRUCTURE = ("module", "func", "return", "call")
# Constants and terminators.
NO_OPERATORS = {
    "tfl.no_value", "tfl.pseudo_const", "tfl.pseudo_qconst", "tfl.yield", "arith.constant",
}  # fmt: skip


class Operation(NamedTuple):
    name: str
    legal: bool
    tensor: str  # its output's name in the model; empty if unknown, and for a legal operation


def operations(text: str) -> list[Operation]:
    """Every line must be understood: an operation that was overlooked would be a wrong pass."""
    lines = text.split("\n")
    definitions = (line.partition(" = ") for line in lines if line.startswith("#loc"))
    aliases = {alias: _step(location) for alias, _, location in definitions}
    found: list[Operation] = []
    open_regions: dict[int, int] = {}  # an operation with regions has its location at their end
    for line in lines:
        head = line[:2000].lstrip()
        if head.startswith("}"):
            indent = len(line) - len(line.lstrip())
            if line.endswith(")") and indent in open_regions:
                place = open_regions.pop(indent)
                found[place] = found[place]._replace(tensor=_tensor(line, aliases))
        elif head and not head.startswith(("#", "^", "!")):
            match = _OPERATION.match(line)
            if not match:
                raise GateError("the TOSA engine wrote MLIR that the gate cannot read.")
            name = match[2]
            legal = _is_legal(name, line)
            opens = line.endswith("{")
            found.append(Operation(name, legal, "" if legal or opens else _tensor(line, aliases)))
            if opens and not legal:
                open_regions[len(match[1])] = len(found) - 1
    if not any(operation.name == "func.func" for operation in found) or not text.count("\n}"):
        raise GateError("the TOSA engine wrote no complete program.")
    return found


def tosa_operators(found: list[Operation]) -> tuple[str, ...]:
    return tuple(sorted({op.name for op in found if op.legal and op.name.startswith("tosa.")}))


def tensor_in(location: str) -> str:
    """The first name in a location that is written out, as in `loc("name"("file":0:0))`."""
    match = re.search(r'"([^"]*)"\(', location)
    return match[1] if match else ""


def elided(text: str) -> str:
    """Shorten large constants and the metadata."""
    text = re.sub(r'dense<(?:"[^"]{100,}+"|\[[^<>]{100,}+)>', "dense<...>", text)
    return re.sub(r'(?<=_METADATA = )"[^"]*"', '"..."', text)


def _is_legal(name: str, line: str) -> bool:
    if name == "builtin.unrealized_conversion_cast":  # models with variables have these
        before, _, after = line.rpartition(" loc(")[0].partition(" : ")[2].partition(" to ")
        return before == after != ""
    dialect = name.partition(".")[0]
    is_tosa = dialect == "tosa" and name != "tosa.custom"
    return is_tosa or name in NO_OPERATORS or dialect in _STRUCTURE


def _step(location: str) -> tuple[str, str]:
    """Return the alias that a location leads to, or else its name."""
    alias = re.search(r"#loc\d*", location)
    if alias and not location.startswith(('"', 'loc("')):
        return alias[0], ""
    return "", tensor_in(location)


def _tensor(line: str, aliases: dict[str, tuple[str, str]]) -> str:
    """Follow a location to its first name: the callee of a call site, the first of a fusion."""
    alias, name = _step(line.rpartition(" loc(")[2])
    for _ in range(20):
        if alias:
            alias, name = aliases.get(alias, ("", ""))
    return name
