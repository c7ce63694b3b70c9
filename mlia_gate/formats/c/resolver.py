"""Find the op resolvers of a C++ file, and the calls that fill each, in a flat scan."""

import re
from collections.abc import Iterator
from itertools import count, takewhile

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.errors import GateError
from mlia_gate.formats.c import calls, cpp
from mlia_gate.formats.c.calls import Route
from mlia_gate.formats.c.constants import Constants
from mlia_gate.formats.c.findings import Resolver
from mlia_gate.formats.c.layout import Block

MUTABLE, _EVERYTHING = "MicroMutableOpResolver", "AllOpsResolver"
_TYPES = {MUTABLE, _EVERYTHING}
# `a.b->name[0]` or `name()`, in tokens that are joined by spaces.
_EXPRESSION = r"(?:this -> )?((?:\w+ (?:\( \) )?(?:\.|->) )*)(\w+)( \[ \w+ \])?(?: \( \))?"
_SETTING = r"[&*] \w+ = [&*]? ?(\w+)|\S+ \w+ = & (\w+)"  # of a reference or a pointer
_NO_NAMES, _MAKERS = ("const", "__attribute__"), {"new", "make_unique", "make_shared"}
_MOST_HELPERS, _MOST_STEPS = 20, 5000  # between one call and its resolver, and for all calls


class _Object(Struct, frozen=True):
    name: str
    index: int  # where it is declared, or 0 if the file does not show that
    block: Block | None  # in which its name is known, if not everywhere
    type: int | None  # where its type is named
    part: str = ""  # what tells `a.r` from `b.r`, and `r[0]` from `r[1]`
    is_parameter: bool = False


def registered(unit: cpp.Unit, constants: Constants) -> list[Resolver]:
    """Return the resolvers of a file, or else those of a macro that another file is to expand."""
    if found := _Scan(constants).resolvers():
        return found
    macros = (macro for namesakes in unit.macros.history.values() for macro in namesakes)
    bodies = [macro.body for macro in macros if not macro.used and _TYPES & {*macro.body}]
    more = [token for body in bodies for token in (";", "{", *constants.expanded(body), ";", "}")]
    return _Scan(Constants(replace(unit, tokens=unit.tokens + more))).resolvers() if more else []


class _Scan:
    def __init__(self, constants: Constants) -> None:
        self._constants, self._layout, self._steps = constants, constants.layout, count()
        self._tokens, self._types = constants.layout.tokens, dict[str, int]()
        mentions = self._layout.few_uses(*_TYPES)
        self._objects = [each for at in mentions for each in self._made_at(at, at)]

    def resolvers(self) -> list[Resolver]:
        routes: dict[_Object, list[Route]] = {each: [] for each in self._objects}
        strays: list[Route] = []  # the calls that may be for any resolver
        for at in self._layout.few_uses(*calls.METHODS):
            owners = list(self._owners(self._receiver(at).rstrip(".->) ("), (at,)))
            for owner, route in owners:
                routes.setdefault(owner, []).append(route)
            strays += [] if owners else [(at,)]
        split_up = {replace(each, part="") for each in routes if each.part}
        whole = [each for each in routes if routes[each] or each not in split_up]
        # A header may declare the resolver of a class that this file has nothing to do with.
        used = [each for each in whole if routes[each] or len(self._layout.few_uses(each.name)) > 1]
        return [self._resolver(each, routes[each], strays) for each in used or whole]

    def _made_at(self, index: int, type: int) -> Iterator[_Object]:
        """Yield the object that is made where a resolver's type is named, or an alias of it."""
        head, block = self._layout.head(index), self._layout.at(index).block
        end = index + 1 + (len(size) + 2 if (size := self._size(index)) else 0)
        rest = [*takewhile(lambda word: word not in ";={[,()", self._tokens[end : end + 8])]
        names = [word for word in rest if word.isidentifier() and word not in _NO_NAMES]
        name = min(names, key=str.isupper, default="")  # and not a macro beside it
        target = head[head.index("=") - 1] if "=" in head else ""
        if "typedef" in head or ("using" in head and target):
            for at in self._layout.few_uses(target or name) if index == type else ():
                yield from self._made_at(at, type) if at > end else ()
        elif head.count("(") > head.count(")"):  # a parameter
            self._types[name] = type
        elif target and (self._tokens[end] in "({" or {*_MAKERS, "auto"} & {*head}):
            may_be_a_member = _MAKERS & {*head} and "auto" not in head
            yield _Object(target, end, None if may_be_a_member else block, type)
        elif name:
            self._types[name] = type
            is_function = self._tokens[end + len(rest)] == "(" and not block.is_local
            is_copy = self._tokens[end + len(rest)] == "="  # of one that some function has made
            is_elsewhere = {"*", "&", ">", "::"} & {*rest} or "extern" in head or is_copy
            if not (is_function or is_elsewhere):
                yield _Object(name, end, block, type)

    def _size(self, type: int) -> list[str]:
        following = self._tokens[type + 2 : type + 200] if self._tokens[type + 1] == "<" else []
        ends = (at for at, token in enumerate(following) if token == ">")
        sizes = (following[:end] for end in ends)
        return next((size for size in sizes if size.count("(") == size.count(")")), [])

    def _receiver(self, call: int) -> str:
        """Return what a method is called on, with its `.` or `->`."""
        before = " ".join(self._tokens[max(call - 16, 0) : call])
        found = re.search(rf"(?:\( \* )?\b{_EXPRESSION}(?: \))? (?:\.|->)$", before)
        return found[0] if found else ""

    def _owners(self, text: str, route: Route) -> Iterator[tuple[_Object, Route]]:
        """Yield each resolver that an expression stands for, with the calls that lead to it."""
        if not (expression := re.fullmatch(_EXPRESSION, text.strip("&*( "))):
            return
        prefix, name, subscript = expression.groups("")
        found = self._lookup(name, route[-1], is_member=bool(prefix))
        if found.is_parameter and found.block and self._objects:
            for at, argument in calls.arguments(self._layout, found.block, name):
                if next(self._steps) > _MOST_STEPS or len(route) > _MOST_HELPERS:
                    raise GateError("too many functions pass its resolvers on to each other.")
                yield from self._owners(" ".join(argument), (*route, at))
        elif found.index or not (self._objects and self._may_refer(name)):
            yield replace(found, part=found.part + prefix + subscript), route
        elif len(self._objects) == 1:
            yield self._objects[0], route

    def _lookup(self, name: str, index: int, is_member: bool) -> _Object:
        """Return what a name means at a place: the nearest object, or one that is not shown."""
        here, type = self._layout.at(index).block, self._types.get(name)
        namesakes = [each for each in self._objects if each.name == name]
        earlier = [each for each in namesakes if each.index < index]
        for block in () if is_member else here.outward():
            if name in block.parameters:
                return _Object(name, block.start, block, type, is_parameter=True)
            if local := [each for each in earlier if each.block is block and block.is_local]:
                return local[-1]
        shared = [each for each in earlier or namesakes if not (each.block and each.block.is_local)]
        own = [each for each in shared if each.block and each.block.scope[-1:] == here.scope[-1:]]
        home = here.scope[-1] if here.scope else here.function
        found = (own or shared or [_Object(name, 0, None, type, home)])[-1]
        is_of_a_class = found.block and {"class", "struct"} & {*found.block.head}
        is_inherited = is_of_a_class and not (own or is_member)
        return replace(found, part=home) if is_inherited else found

    def _may_refer(self, name: str) -> bool:
        """Tell whether a name is a pointer, a reference or a getter for a resolver of the file."""
        own = {each.name for each in self._objects}
        own.update(each.block.function for each in self._objects if each.block)
        around = (" ".join(self._tokens[at - 1 : at + 4]) for at in self._layout.few_uses(name))
        settings = filter(None, (re.match(_SETTING, text) for text in around))
        sources = {setting[1] or setting[2] for setting in settings} - {"nullptr", "NULL"}
        return name in own or (bool(sources) and own.issuperset(sources))

    def _resolver(self, one: _Object, routes: list[Route], strays: list[Route]) -> Resolver:
        place = self._layout.at(one.index)
        size = self._size(one.type) if one.type is not None else []
        is_generic = one.is_parameter and "template" in place.block.head
        goes_by_its_calls = routes and (one.part or not one.block)
        here = self._layout.at(routes[0][-1]).block if goes_by_its_calls else place.block
        access = next((self._receiver(route[0]) for route in routes if len(route) == 1), "")
        return Resolver(
            one.name,
            tuple(filter(str.isidentifier, (one.name, here.function, *here.scope[::-1]))),
            access.replace(" ", "") or f"{one.name}.",
            calls.described(self._constants, routes, strays, place.branches),
            tuple(self._constants.values(size, one.type or 0)) if size and not is_generic else (),
            place.depends,
            one.type is not None and self._tokens[one.type] == _EVERYTHING,
            is_generic,
        )
