"""The constants of a preprocessed file, and each value that they may have."""

import functools
import itertools
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.formats.c import arithmetic, cpp
from mlia_gate.formats.c.findings import Value
from mlia_gate.formats.c.layout import Block, Layout
from mlia_gate.formats.c.tokens import outside_brackets, split

ANYWHERE = -1  # the place of a name that the policy gives, which may mean one in any scope
_DEEPEST, _STEPS, _LONGEST = 64, 20_000, 300
_MOST_MEANINGS = 64  # a name with more than these has no known value
_UNKNOWN = ["?"]
_NOT_IN_A_TYPE = {"return", "else", "do", "case", "throw", "sizeof", "typedef"}
_NOT_IN_A_TYPE |= {"static_cast", "reinterpret_cast", "const_cast"}


class Definition(Struct, frozen=True):
    name: str  # as it was written, which may know its file and its line
    body: list[str]  # for an array, its size in bytes
    depends: tuple[str, ...]  # the build's macros that decide whether it is compiled
    index: int = ANYWHERE  # of its name among the tokens
    block: Block | None = None  # a macro has none
    type: list[str] = []
    is_fixed: bool = True  # if not, it is a variable
    is_array: bool = False

    @property
    def is_local(self) -> bool:
        return self.block is not None and self.block.is_local

    def shadows(self, other: "Definition") -> bool:
        """Tell whether it is declared in a function that could otherwise see a namesake."""
        if not (self.block and self.is_local):
            return False
        return not other.is_local or other.block in list(self.block.outward())


class Constants:
    def __init__(self, unit: cpp.Unit) -> None:
        self.macros, self.layout, self._steps = unit.macros, Layout(unit.tokens), 0
        self.definitions = functools.cache(self._definitions)
        self._redefined = {name for name, all in self.macros.history.items() if len(all) > 1}

    def values(self, tokens: list[str], index: int = ANYWHERE) -> list[Value]:
        """Return what an expression at this place may come to."""
        self._steps = _STEPS
        return list(self._values(tokens, index, ()))

    def of(self, definition: Definition) -> list[Value]:
        """Return what a definition may come to. A variable has the value that it starts with."""
        self._steps = _STEPS
        return list(self._of(replace(definition, is_fixed=True), ANYWHERE, ()))

    def expanded(self, tokens: list[str], index: int = ANYWHERE) -> list[str]:
        """Expand macros. Within the code, it is not known which of several definitions held."""
        self.macros.kept = set() if index == ANYWHERE else self._redefined
        return self.macros.expand(tokens)

    def _of(self, found: Definition, index: int, active: tuple[str, ...]) -> Iterator[Value]:
        if found.block is None:  # a macro is text, which is read where it is used
            if found.name in found.depends:  # the build may set it
                yield Value([found.name], found.depends)
            body = self.expanded(found.body, index)
            for value in self._values(body, index, (*active, found.name)):
                yield Value(value.tokens, (*found.depends, *value.depends))
            return
        for value in self._values(found.body, found.index, (*active, found.name)):
            number = arithmetic.converted(value.number, found.type) if found.is_fixed else None
            unsolved = ["(", *value.tokens, "?", ")"] if found.is_fixed else [found.name]
            tokens = unsolved if number is None else str(number).replace("-", "- ").split()
            yield Value(tokens, (*found.depends, *value.depends))

    def _values(self, tokens: list[str], index: int, active: tuple[str, ...]) -> Iterator[Value]:
        choices = [self._choices(term, index, active) for term in terms(tokens)]
        for count, parts in enumerate(itertools.product(*choices)):
            written = [token for part in parts for token in part.tokens][:_LONGEST]
            self._steps -= len(written)
            if count > _MOST_MEANINGS or self._steps < 0:
                yield Value(_UNKNOWN)
                return
            yield Value(written, tuple({name: 0 for part in parts for name in part.depends}))

    def _choices(self, term: list[str], index: int, active: tuple[str, ...]) -> list[Value]:
        """Return what one term may stand for. In code, an array has a value only under `sizeof`."""
        self._steps -= 1
        is_size = term[0] == "sizeof" and len(term) > 1
        name = [token for token in term[is_size:] if token not in ("(", ")")] or term
        may_go_on = self._steps > 0 and len(active) < _DEEPEST and name[-1] not in active
        found = self.meanings(name, index) if may_go_on else []
        may_be_bare = index == ANYWHERE and not is_size
        if not found or not (may_be_bare or all(each.is_array == is_size for each in found)):
            return [Value(term, term[0].depends if isinstance(term[0], cpp.Marker) else ())]
        return [value for each in found for value in self._of(each, index, active)]

    def meanings(self, name: list[str], index: int = ANYWHERE) -> list[Definition]:
        """Return each definition that a name, with any `scope::` before it, may mean at a place.

        Only one in the very block or scope of the use is sure to hide the others. Beyond that,
        `using` and base classes may bring in any, so all of them count.
        """
        *owners, last = [token for token in name if token != "::"] or [""]
        found = self.definitions(last) if last.isidentifier() else []
        macros = [each for each in found if each.block is None and not owners]
        declared = [(each, each.block) for each in found if each.block]
        if owners or name[0] == "::":
            start = 0 if name[0] == "::" else -len(owners)
            inside = [each for each, block in declared if [*block.scope[start:]] == owners]
            return [each for each in inside if not each.is_local] or inside
        if index == ANYWHERE:  # which for a macro is the end of the file
            if last in self.macros.known:
                macros = macros[-1:] if self.macros.known[last] else []
            return macros + _worth_naming([each for each, _ in declared])
        here, visible = self.layout.at(index).block, macros
        earlier = [(each, block) for each, block in declared if each.index < index]
        for around in here.outward():
            if last in around.parameters:
                return []
            visible += (each for each, block in earlier if block is around and block.is_local)
            if any(each.block and not each.depends for each in visible):
                return visible
        own = [each for each, block in earlier if block.scope == here.scope and not block.is_local]
        if not here.is_local and any(not each.depends for each in own):
            return visible + own
        reachable = self._opened_scopes.union(here.scope)
        shared = ((each, block.scope) for each, block in declared if not block.is_local)
        return visible + [each for each, scope in shared if reachable.issuperset(scope[-1:])]

    @functools.cached_property
    def _opened_scopes(self) -> set[str]:
        """The words of each `using`, each `typedef` and each list of base classes."""
        layout, words = self.layout, set[str]()
        for key in ("using", "typedef", "namespace", "class", "struct"):
            for index in layout.uses[key]:
                following = layout.tokens[index : index + _DEEPEST]
                statement = [*itertools.takewhile(lambda token: token not in ";{", following)]
                if key == "using" or (key == "typedef" and "struct" not in statement):
                    words.update(statement)
                elif {":", "="}.intersection(statement):
                    words.update(statement[2:])
        return words

    def _definitions(self, name: str) -> list[Definition]:
        macros = self.macros.history.get(name, [])
        found = [Definition(m.name, m.body, m.depends) for m in macros if m.parameters is None]
        declared = (
            _declaration(self.layout, index) or _other_local(self.layout, index)
            for index in self.layout.uses.get(name, ())
        )
        found += itertools.islice(filter(None, declared), _MOST_MEANINGS + 1)
        return [Definition(name, _UNKNOWN, ())] if len(found) > _MOST_MEANINGS else found


def _worth_naming(namesakes: list[Definition]) -> list[Definition]:
    """Return the constants, and each variable that an `#if` or a function has in place of one."""
    constants = [each for each in namesakes if each.is_fixed]
    return [
        each
        for each in namesakes
        if each.is_fixed
        or (each.depends and not each.is_local)
        or any(map(each.shadows, constants))
    ]


def _other_local(layout: Layout, index: int) -> Definition | None:
    """Read the declaration of a function's variable of any type, also in the head of a loop."""
    place, head, after = layout.at(index), layout.head(index), layout.tokens[index + 1]
    type = next((word for word in reversed(head) if word not in ("*", "&", "&&", ">")), "")
    if not (place.block.is_local and type.isidentifier()) or type in _NOT_IN_A_TYPE:
        return None
    # `a * n;` may be a product, but nothing is assigned to one.
    is_declared = after == "=" or (type in (head[-1], "auto") and after in (";", "{", "(", ":"))
    if not is_declared or "extern" in head:
        return None
    name = layout.tokens[index]
    return Definition(name, _UNKNOWN, place.depends, index, place.block, is_fixed=False)


def _declaration(layout: Layout, index: int) -> Definition | None:
    """Read the declaration of the name at this place, if it is one."""
    before, name, after = (layout.tokens[index + step] for step in (-1, 0, 1))
    if arithmetic.is_type(name) or not (after in "=[{(;,}" or after.isidentifier()):
        return None
    place, head = layout.at(index), layout.head(index)
    found = Definition(name, _UNKNOWN, place.depends, index, place.block)
    initial = split(layout.tokens, index + 2, _LONGEST)[0][0] if after in "={(" else []
    if "enum" in (kind := place.block.head) and (before in "{," or before[0] == "#"):
        is_scoped = "class" in kind or "struct" in kind
        block = place.block if is_scoped else place.block.parent
        return replace(found, body=initial or _UNKNOWN, block=block)

    words = outside_brackets([*head, "the name"])
    start = [*itertools.takewhile(lambda word: word not in ("=", "[", "the name"), words)]
    follows_type = start == words[:-1] and (before in ("*", ")", ">") or before.isidentifier())
    start += _meaning_of_alias(layout, before) if before.isidentifier() else []
    type = list(filter(arithmetic.is_type, start))
    is_of_each_object = "static" not in start and {"class", "struct"} & {*kind} and "(" not in kind
    is_fixed = ("const" in start or "constexpr" in start) and not is_of_each_object
    follows_another = before == "," and start.count("<") <= start.count(">")
    is_declared = words[-1:] == ["the name"] and (follows_type or follows_another)
    has_type = is_fixed or type or (after == "[" and before.isidentifier())
    if not (is_declared and has_type and _NOT_IN_A_TYPE.isdisjoint(start)):
        return None
    if "array" in start and before == ">":
        element, *counts = split(head[:-1], head.index("array") + 2)[0]
        return _as_array(found, element, counts)
    type = type if {"*", "<", "&", "["}.isdisjoint(start) else ["not a number"]
    if after == "[" and (counts := _dimensions(layout.tokens, index + 1)):
        return _as_array(found, type, counts)
    if layout.tokens[index + 1 : index + 4] == ["[", "]", "="]:  # it may be a string
        initial, type = split(layout.tokens, index + 4, _LONGEST)[0][0], ["not a number"]
    if "extern" in start and not initial:
        return None
    return replace(found, body=initial or _UNKNOWN, type=type, is_fixed=is_fixed)


def _meaning_of_alias(layout: Layout, name: str) -> list[str]:
    """Return the type that a `typedef` or a `using` gives this name, where it first stands."""
    statement = layout.head(split(layout.tokens, layout.uses[name][0], 8)[1] - 1)
    is_typedef = statement[:1] == ["typedef"] and not arithmetic.is_type(name) and name != "const"
    return statement[1:] if is_typedef or statement[:2] == ["using", name] else []


def terms(tokens: list[str]) -> list[list[str]]:
    """Split an expression into single tokens, names with their scopes, and `sizeof(name)`."""
    letters = {"sizeof": "s", "::": ":", "(": "(", ")": ")"}
    shape = "".join(letters.get(token, "n" if token.isidentifier() else ".") for token in tokens)
    matches = re.finditer(r"s\(:?n(:n)*\)|:?n(:n)*|.", shape)
    return [tokens[match.start() : match.end()] for match in matches]


def _dimensions(tokens: list[str], start: int) -> list[list[str]]:
    """Return what stands in each pair of square brackets, or nothing if one is empty."""
    found = []
    while tokens[start : start + 1] == ["["] and tokens[start + 1 : start + 2] != ["["]:
        (dimension, *_), start = split(tokens, start + 1, _LONGEST)
        found.append(dimension)
    return found if all(found) else []


def _as_array(found: Definition, element: list[str], counts: list[list[str]]) -> Definition:
    factors = (token for count in counts for token in ("*", "(", *count, ")"))
    size = [str(arithmetic.width(element) or "?"), *factors]
    return replace(found, body=size, type=["size_t"], is_array=True)
