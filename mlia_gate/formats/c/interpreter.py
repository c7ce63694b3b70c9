"""Whether the interpreters that a file builds are given room for resource variables."""

from mlia_gate.formats.c.constants import Constants
from mlia_gate.formats.c.findings import Interpreter
from mlia_gate.formats.c.tokens import split

_TYPES = ("MicroInterpreter", "RecordingMicroInterpreter")
_VARIABLES = "MicroResourceVariables"
_NOTHING = (["nullptr"], ["NULL"], ["0"])


def built(constants: Constants) -> list[Interpreter]:
    layout, tokens = constants.layout, constants.layout.tokens
    places, types = layout.few_uses(_VARIABLES), layout.few_uses(*_TYPES)
    names = {_VARIABLES, *(name for at in places for name in _holders(tokens, at))}
    made = [at for at in places if tokens[at + 1 : at + 4] == ["::", "Create", "("]]
    rooms = [v.number for at in made for v in constants.values(split(tokens, at + 4)[0][-1], at)]
    room = None if None in rooms else max(filter(None, rooms), default=None)
    holders = {tokens[at + 2] for at in types}  # `std::optional` builds one in place
    found = []
    for at in (*types, *(at for at in layout.uses["emplace"] if tokens[at - 2] in holders)):
        start = at + 1 + (tokens[at + 1] == ">" or tokens[at + 1].isidentifier())
        arguments = split(tokens, start + 1)[0] if tokens[start] in ("(", "{") else []
        if len(arguments) >= 3:
            has = _has_variables(arguments, names, "MicroAllocator" in layout.uses)
            found.append(Interpreter(tuple(arguments[1]), has, room))
    return found


def _holders(tokens: list[str], at: int) -> list[str]:
    """The variable that is declared with this type here, or is assigned what it creates."""
    before = [token for token in tokens[max(at - 5, 0) : at] if token not in ("::", "tflite")]
    after = [token for token in tokens[at + 1 : at + 4] if token not in ("*", "&", "const", ">")]
    if tokens[at + 3 : at + 4] == ["="] and tokens[at + 4 : at + 5] in _NOTHING:
        return []
    assigned = before[-2:-1] if before[-1:] == ["="] else []
    return list(filter(str.isidentifier, assigned + after[:1]))


def _has_variables(arguments: list[list[str]], names: set[str], allocator: bool) -> bool | None:
    """They follow the arena and its size, or an allocator, and in old releases a reporter."""
    if any(word in names for argument in arguments[3:] for word in argument):
        return True
    rest = arguments[3 if allocator and len(arguments) == 4 else 4 :]
    rest = [each for each in rest if "report" not in "".join(each).lower()]
    return None if rest and rest[0] not in _NOTHING else False
