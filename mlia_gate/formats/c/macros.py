"""What is known of each macro at one point of a file, and its expansion."""

from collections.abc import Collection

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.formats.c.tokens import split

_MAX_NESTING = 64
_BUDGET = 2_000_000  # the characters that expansion may write


class Macro(Struct, eq=False):
    name: str
    parameters: list[str] | None
    body: list[str]
    depends: tuple[str, ...] = ()  # the build's macros that decide whether this line is compiled
    used: bool = False

    @staticmethod
    def of(tokens: list[str], depends: tuple[str, ...] = ()) -> "Macro":
        """From what follows `#define`."""
        if not (tokens[0].endswith("(") and ")" in tokens):
            return Macro(tokens[0], None, tokens[1:], depends)
        end = tokens.index(")")
        names = "".join(tokens[1:end]).replace("...", "__VA_ARGS__").split(",")
        return Macro(tokens[0][:-1], names, tokens[end + 1 :], depends)


class Macros:
    def __init__(self, unknown: Collection[str] | None) -> None:
        """`unknown` are the macros that the build may define. None stands for any."""
        self.known: dict[str, Macro | None] = {}  # None is known not to be defined
        self.history: dict[str, list[Macro]] = {}  # each `#define` that may be compiled
        self.kept = set[str]()  # the names that are not to be expanded
        self.assumed = set[str]()  # to be undefined, only since nothing was seen to define them
        self._doubtful = set(unknown or ())
        self._is_closed, self._budget = unknown is not None, _BUDGET

    def forget(self, name: str) -> None:
        self.known.pop(name, None)
        self._doubtful.add(name)

    def has(self, name: str) -> bool | None:
        if name in self.known:
            return self.known[name] is not None
        if name in self._doubtful or not self._is_closed:
            return None
        self.assumed.add(name)
        return False

    def expand(self, tokens: list[str], active: tuple[str, ...] = ()) -> list[str]:
        result = []
        index = 0
        while index < len(tokens):
            name = tokens[index]
            index += 1
            macro = self.known.get(name)
            is_called = macro and (macro.parameters is None or tokens[index : index + 1] == ["("])
            if not (macro and is_called) or name in active or name in self.kept:
                result.append(name)
                continue
            arguments: dict[str, list[str]] = {}
            if macro.parameters is not None:
                values, index = split(tokens, index + 1, len(tokens), len(macro.parameters))
                arguments = dict(zip(macro.parameters, values, strict=False))
            macro.used = True
            result += self.expand(self._substitute(macro, arguments, active), (*active, name))
        return result

    def _substitute(
        self, macro: Macro, arguments: dict[str, list[str]], active: tuple[str, ...]
    ) -> list[str]:
        self._spend(macro, sum(map(len, arguments.values())) + 1, active)
        result: list[str] = []
        body = macro.body
        for previous, token, following in zip(["", *body], body, [*body[1:], ""], strict=False):
            part = arguments.get(token, [token])
            if previous == "##" and part and result and result[-1] != ",":
                part = [result.pop() + part[0], *part[1:]]
            elif previous == "#":
                part = ['"' + "".join(part) + '"']
            elif token in arguments and following != "##":
                part = self.expand(part, (*active, ""))
            self._spend(macro, 1 + sum(map(len, part)), active)
            if token not in ("#", "##"):
                result += part
        return result

    def _spend(self, macro: Macro, cost: int, active: tuple[str, ...]) -> None:
        self._budget -= cost
        if self._budget < 0 or len(active) > _MAX_NESTING:
            name = next(filter(None, active), macro.name)
            raise GateError(f"the macro `{name[:80]}` expands to more than the gate will read.")
