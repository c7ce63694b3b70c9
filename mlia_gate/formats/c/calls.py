"""What each call on a resolver registers, and whether it is sure to be made."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from mlia_gate.data.kernel_table import BUILTIN, CUSTOM
from mlia_gate.formats.c.constants import Constants
from mlia_gate.formats.c.findings import UNREAD, Call, Certainty
from mlia_gate.formats.c.layout import Block, Branch, Layout
from mlia_gate.formats.c.skipping import Skipping
from mlia_gate.formats.c.tokens import outside_brackets, split

METHODS = {kernel.method for kernel in (BUILTIN | CUSTOM).values()} | {"AddCustom", "AddBuiltin"}
Route = tuple[int, ...]  # where a method is called, and then each helper on the way to it


def described(
    constants: Constants, routes: list[Route], strays: list[Route], declared_in: Sequence[Branch]
) -> tuple[Call, ...]:
    """Describe the calls on a resolver that is declared in these branches."""
    layout = constants.layout
    functions = {route: layout.at(route[-1]).block.function for route in routes}
    if len(set(functions.values())) > 1:  # each may be called under an `if` of its own
        callers = {route: _callers(layout, functions[route])[:8] for route in routes}
        routes = [way for r in routes for way in [(*r, at) for at in callers[r]] or [r]]
    branches = {r: {branch for at in r for branch in layout.at(at).branches} for r in routes}
    names = {route[0]: _registered(constants, route[0]) for route in (*routes, *strays)}
    skipping = Skipping(layout, METHODS, {at for route in routes for at in route})
    conditions = {r: {c for at in r for c in _conditions(layout, skipping, at)} for r in routes}
    shared = set.intersection(*conditions.values()) if conditions else set()
    paths: dict[str, set[tuple[Branch, ...]]] = {name: set() for name in names.values()}
    for route in (route for route in routes if conditions[route] == shared):
        paths[names[route[0]]].add(tuple(sorted(branches[route].difference(declared_in))))
    always = {name for name in paths if _covers_every_build(paths[name], layout)}

    def call(route: Route) -> Call:
        name, words = names[route[0]], layout.tokens[route[0] : route[0] + 8]
        arguments = takewhile(lambda word: word != ")", words)
        kernel = next((word for word in arguments if word.startswith("Register_")), "")
        certainty: Certainty = "always" if name in always else "some-builds"
        if route not in conditions or (name not in always and conditions[route] != shared):
            certainty = "run-time" if route in conditions else "untraced"
        depends = tuple(macro for at in route for macro in layout.at(at).depends)
        return Call(name, kernel, certainty, depends, getattr(words[0], "line", 0))

    return tuple(map(call, (*routes, *strays)))


def _callers(layout: Layout, function: str) -> list[int]:
    uses = layout.few_uses(function)
    return [at for at in uses if layout.tokens[at + 1] == "(" and layout.at(at).block.is_local]


def _registered(constants: Constants, index: int) -> str:
    tokens = constants.layout.tokens
    first = split(tokens, index + 2)[0][0]
    if tokens[index] == "AddBuiltin":
        kernel = BUILTIN.get("".join(first[-1:]).removeprefix("BuiltinOperator_"))
        return kernel.method if kernel else UNREAD
    if tokens[index] != "AddCustom":
        return tokens[index]
    names = {"".join(each.tokens).strip("(?)") for each in constants.values(first, index)}
    is_read = len(names) == 1 and re.fullmatch('("[^"]*")+', name := min(names))
    return name.replace('"', "") if is_read else UNREAD


def _covers_every_build(paths: set[tuple[Branch, ...]], layout: Layout) -> bool:
    """Tell whether every build compiles the code at the end of one of these paths."""
    return () in paths or any(
        all(
            _covers_every_build({path[1:] for path in paths if path[0] == (group, branch)}, layout)
            for branch in range(layout.branch_counts[group])
        )
        for group in {path[0][0] for path in paths}
    )


def _conditions(layout: Layout, skipping: Skipping, index: int) -> Iterator[int]:
    """Yield a place for each `if`, `else`, `case`, `&&`, `||` or `?:` that decides on a token."""
    place = layout.at(index)
    yield from skipping.causes(index)
    if _is_conditional(layout.head(index)):
        yield place.start
    for block in place.block.outward():
        if block.parent and block.parent.is_local:  # a lambda may be an operand
            yield from skipping.causes(block.start - 1)
        if _is_conditional(block.head):
            yield block.start
        elif "switch" in block.head:
            labels = (*layout.uses["case"], *layout.uses["default"])
            yield max((at for at in labels if at < index), default=index)


def _is_conditional(head: list[str]) -> bool:
    """Tell whether what follows these tokens may not run. The condition of an `if` always does."""
    text = " ".join(outside_brackets(head)).replace("if constexpr", "if")
    if head.count("(") > head.count(")"):
        text = text.removesuffix("else if (").removesuffix("if (")
    return not {"if", "else", "while"}.isdisjoint(text.split())


def arguments(layout: Layout, function: Block, parameter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each call of a function, with what it passes for a reference or a pointer."""
    head, tokens = function.head, layout.tokens
    after_name = head[head.index(function.function) :] if function.function in head else []
    declared = split(after_name, after_name.index("(") + 1)[0] if "(" in after_name else []
    position = next((at for at, words in enumerate(declared) if parameter in words), None)
    namesakes = [block for block in layout.functions if block.function == function.function]
    if position is None or len(namesakes) > 1 or {"&", "&&", "*"}.isdisjoint(declared[position]):
        return
    for at in _callers(layout, function.function):
        yield from ((at, given) for given in split(tokens, at + 2)[0][position : position + 1])
