"""Where each token of a preprocessed file stands: its statement, its block and its `#if`."""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.formats.c import cpp
from mlia_gate.formats.c.tokens import outside_brackets

_DEEPEST, _LONGEST_HEAD, _MOST_USES = 200, 1000, 1000
_STRUCTURE = {"{", "}", ";", "(", ")", cpp.IF, cpp.ELSE, cpp.END}
_ATTRIBUTE = r"\b(alignas|__attribute__|__declspec) \("
_CONTROL = {"if", "else", "for", "while", "switch"}

Branch = tuple[int, int]  # where an `#if` starts, and which of its branches this is


class Block(Struct, frozen=True, eq=False):
    """What a pair of braces holds."""

    start: int = 0  # just after its opening brace
    head: list[str] = []  # the statement before that
    parent: "Block | None" = None
    scope: tuple[str, ...] = ()  # the names of the namespaces and classes around it, and its own
    is_local: bool = False  # it is a function, or lies in one
    function: str = ""  # the name of the nearest function or lambda that it is, or lies in
    parameters: tuple[str, ...] = ()  # also those of a template

    def outward(self) -> Iterator["Block"]:
        yield self
        yield from self.parent.outward() if self.parent else ()


class Position(Struct, frozen=True):
    block: Block
    start: int = 0  # of the statement
    branches: tuple[Branch, ...] = ()
    depends: tuple[str, ...] = ()  # the build's macros that decide whether it is compiled


class Layout:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = [*tokens, ";", ";", ";", ";"]  # so that looking around needs no check
        self.uses: dict[str, list[int]] = defaultdict(list)  # where each token stands
        self.branch_counts = Counter[int]()  # of each `#if`
        self.functions: list[Block] = []
        self._changes, self._places = [0], [Position(Block())]
        for index, token in enumerate(tokens):
            self.uses[token].append(index)
        self._read(sorted(index for token in _STRUCTURE for index in self.uses[token]))

    def at(self, index: int) -> Position:
        return self._places[bisect.bisect_right(self._changes, index) - 1]

    def head(self, index: int) -> list[str]:
        """Return the part of a statement that stands before this token."""
        return self.tokens[max(self.at(index).start, index - _LONGEST_HEAD) : index]

    def few_uses(self, *names: str) -> list[int]:
        """Return where these names stand, for a search that would be slow on very many."""
        found = sorted(index for name in names for index in self.uses.get(name, ()))
        if len(found) > _MOST_USES:
            name = self.tokens[found[0]][:80]
            raise GateError(f"it has `{name}` and the like over {_MOST_USES:,} times.")
        return found

    def _read(self, indexes: list[int]) -> None:
        block, start, branches = self._places[0].block, 0, list[Branch]()
        depends: tuple[str, ...] = ()
        parentheses = [0]  # how many are open, in each open block
        at_each_if: list[tuple[Block, list[int]]] = []
        for index in indexes:
            token = self.tokens[index]
            if token in ("(", ")") or (token == ";" and parentheses[-1]):
                parentheses[-1] = max(parentheses[-1] + (token == "(") - (token == ")"), 0)
                continue
            if token == "{":
                block, parentheses = _opened(index + 1, self.head(index), block), [*parentheses, 0]
                self.functions += [block] if block.parameters and block.function else []
            elif token == "}":
                block, parentheses = block.parent or block, parentheses[:-1] or [0]
            elif token == cpp.IF:
                at_each_if.append((block, [*parentheses]))
                branches.append((index, 0))
            elif token == cpp.ELSE:  # each branch may open the same brace
                block, parentheses = at_each_if[-1][0], [*at_each_if[-1][1]]
                branches[-1] = branches[-1][0], branches[-1][1] + 1
            elif token == cpp.END:
                at_each_if.pop()
                group, last = branches.pop()
                self.branch_counts[group] = last + 1
            if isinstance(token, cpp.Marker):
                depends = token.depends
            else:
                start = index + 1
            if len(parentheses) + len(branches) > _DEEPEST:
                raise GateError(f"its braces and `#if` lines are nested over {_DEEPEST} deep.")
            self._changes.append(index + 1)
            self._places.append(Position(block, start, tuple(branches), depends))


def _opened(start: int, head: list[str], parent: Block) -> Block:
    """Describe the block that a brace opens after this statement."""
    words = re.sub(_ATTRIBUTE, "", " ".join(outside_brackets(head))).split()
    is_local, scope = parent.is_local, parent.scope
    if "namespace" in words or words[-1:] == ['"C"']:
        has_name = "namespace" in words and "inline" not in words
        names = words[words.index("namespace") + 1 :: 2] if has_name else []
        return Block(start, head, parent, (*scope, *names))
    if not _CONTROL.isdisjoint(words):
        return Block(start, head, parent, scope, True, parent.function)
    parameters = tuple(
        name
        for before, name, after in zip(head, head[1:], head[2:], strict=False)
        if (before.isidentifier() or before in ("*", "&", "&&", ">")) and after in (*",)>=[",)
    )
    keys = [at for at, word in enumerate(words) if word in ("class", "struct", "union", "enum")]
    if keys and "(" not in words and "=" not in words[keys[-1] :]:
        name = "".join(words[keys[-1] + 1 :][:1])
        return Block(start, head, parent, (*scope, name), is_local, parameters=parameters)
    named = re.match(r"[^(=]*?\b((?:\w+ :: )*+\w+) [(=]", " ".join(words[:64]))
    *owners, function = named[1].split(" :: ") if named else [""]
    return Block(
        start, head, parent, (*scope, *owners), True, function or parent.function, parameters
    )
