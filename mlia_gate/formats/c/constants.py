"""The constants of a preprocessed file, and each value that they may have."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.formats.c import arithmetic, cpp
from mlia_gate.formats.c.tokens import split

Scope = tuple[str, ...]
_REACH = 64  # tokens in a declaration, scopes around it, and values of one name
_STEPS = 20_000
_SCOPES = ("namespace", "class", "struct")


class Definition(Struct, frozen=True):
    name: str  # as it was written, which may know its place
    scope: Scope
    type: list[str]
    body: list[str]
    depends: tuple[str, ...]  # the build's macros that decide whether it is compiled
    is_macro: bool = False
    is_fixed: bool = True  # if not, it is a variable that starts with this value


class Value(Struct, frozen=True):
    tokens: list[str]  # with numbers for the names that are known
    depends: tuple[str, ...] = ()

    @property
    def number(self) -> int | None:
        return arithmetic.value(self.tokens)


class Constants:
    def __init__(self, unit: cpp.Unit) -> None:
        self._unit, self._steps = unit, 0
        self.by_name: dict[str, list[Definition]] = defaultdict(list)
        for macro in unit.defined:
            if macro.parameters is None:
                found = Definition(macro.name, (), [], macro.body, macro.depends, is_macro=True)
                self.by_name[macro.name].append(found)
        self._starts, self._scopes = [0], list[Scope]([()])
        self._read(unit.tokens)

    def scope_at(self, index: int) -> Scope:
        return self._scopes[bisect.bisect_right(self._starts, index) - 1]

    def named(self, name: str) -> list[Definition]:
        """Every constant of this name in any scope, unless it is written as `scope::name`."""
        *owners, last = name.removeprefix("::").split("::")
        found = (each for each in self.by_name.get(last, ()) if each.is_fixed)
        return [each for each in found if _ends_with(each.scope, owners)]

    def of(self, definition: Definition) -> list[Value]:
        self._steps = _STEPS
        return list(self._of(definition, ()))

    def values(self, tokens: list[str], index: int) -> list[Value]:
        """What an expression at this place may come to."""
        self._steps = _STEPS
        return list(self._values(tokens, self.scope_at(index), ()))

    def _of(self, definition: Definition, active: tuple[str, ...]) -> Iterator[Value]:
        if definition.is_macro and definition.name in definition.depends:  # the build may set it
            yield Value([definition.name], definition.depends)
        body = self._unit.macros.expand(definition.body) if definition.is_macro else definition.body
        for found in self._values(body, definition.scope, (*active, definition.name)):
            tokens = found.tokens
            if not definition.is_macro and found.number is not None:
                number = arithmetic.converted(found.number, definition.type)
                tokens = ["?"] if number is None else str(number).replace("-", "- ").split()
            elif not definition.is_macro and len(tokens) > 1:
                tokens = ["(", *tokens, ")"]
            yield Value(tokens, (*definition.depends, *found.depends))

    def _values(self, tokens: list[str], scope: Scope, active: tuple[str, ...]) -> Iterator[Value]:
        choices: list[list[Value]] = []
        owners: list[str] = []
        for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
            if "::" in (token, following):
                owners += [token] if token != "::" else []
                continue
            self._steps -= 1
            may_go_on = self._steps > 0 and len(active) < _REACH and token not in active
            visible = self._visible(token, owners, scope) if may_go_on else []
            found = (value for each in visible[:_REACH] for value in self._of(each, active))
            choices.append(list(found) or [Value([token])])
            owners = []
        for count, parts in enumerate(itertools.product(*choices)):
            written = [token for part in parts for token in part.tokens][:300]
            self._steps -= len(written)
            if count > _REACH or self._steps < 0:
                yield Value(["?"])
                return
            yield Value(written, tuple({name: 0 for part in parts for name in part.depends}))

    def _visible(self, name: str, owners: list[str], scope: Scope) -> list[Definition]:
        """The innermost definitions that a use can see."""
        found = self.named("::".join([*owners, name])) if name in self.by_name else []
        if owners:
            return found
        around = [each for each in found if scope[: len(each.scope)] == each.scope]
        depth = max((len(each.scope) for each in around), default=0)
        return [each for each in around if each.is_macro or len(each.scope) == depth]

    def _read(self, tokens: list[str]) -> None:
        stack: list[tuple[Scope, bool]] = [((), False)]  # each open brace, and if it is an enum's
        branches: list[list[tuple[Scope, bool]]] = []
        depends: tuple[str, ...] = ()
        start = nesting = 0
        for index, token in enumerate(tokens):
            nesting += (token == "(") - (token == ")")
            if token in (cpp.IF, cpp.ELSE, cpp.END):
                depends = self._unit.depends[index]
                if token == cpp.IF:
                    branches.append(stack)
                elif token == cpp.ELSE:  # each branch may open the same brace
                    stack = branches[-1]
                else:
                    branches.pop()
            elif token in ("{", "}", ";"):
                if token == "{":
                    head = tokens[max(start, index - _REACH) : index]
                    inner = (*stack[-1][0], *_opened(head, index))[:_REACH]
                    stack = [*stack[-_REACH * 4 :], (inner, "enum" in head)]
                elif token == "}":
                    stack = stack[:-1] or stack
                self._starts.append(index)
                self._scopes.append(stack[-1][0])
                start, nesting = index + 1, 0
            elif not nesting and token.isidentifier():
                head = tokens[max(start, index - _REACH) : index]
                self._declaration(head, index, *stack[-1], depends)

    def _declaration(
        self, head: list[str], index: int, scope: Scope, in_enum: bool, depends: tuple[str, ...]
    ) -> None:
        tokens, name = self._unit.tokens, self._unit.tokens[index]
        after = tokens[index + 1 : index + 4]
        is_fixed = in_enum or "const" in head or "constexpr" in head
        type = list(filter(arithmetic.is_type, head))
        is_declared = in_enum or (bool(head) and (head[-1].isidentifier() or head[-1] in ",*)"))
        if not is_declared or ("=" in head and head[-1] != ",") or not (is_fixed or type):
            return
        if after == ["[", "]", "="]:  # a string
            start = index + 4
        elif after[:1] == ["["] and arithmetic.width(type) == 1 and "*" not in head:
            start, type, is_fixed = index + 2, [], True  # a buffer of bytes stands for its size
        elif after[:1] in (["="], ["{"]) or (after[:1] == ["("] and is_fixed and type):
            start = index + 2
        else:
            return
        (body, *_), end = split(tokens, start, 300)
        if after[:1] == ["["] and tokens[end : end + 1] == ["["]:
            body = ["?"]
        if body:
            found = Definition(name, scope, type, body, depends, is_fixed=is_fixed)
            self.by_name[name].append(found)


def _ends_with(scope: Scope, owners: list[str]) -> bool:
    return not owners or list(scope[-len(owners) :]) == owners


def _opened(head: list[str], index: int) -> list[str]:
    """The scopes that a brace opens. A block's has a name that nothing can refer to."""
    if head[-1:] in (["namespace"], ['"C"']) or "enum" in head:
        return []
    if "namespace" in head:
        return [word for word in head[head.index("namespace") + 1 :] if word != "::"]
    keys = [at for at, word in enumerate(head[:-1]) if word in _SCOPES]
    if "(" not in head:
        return [head[keys[-1] + 1]] if keys else [f"#{index}"]
    at = head.index("(")
    owner = [head[at - 3]] if at > 2 and head[at - 2] == "::" else []
    return [*owner, f"#{index}"]
