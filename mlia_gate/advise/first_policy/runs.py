"""Find where a C++ file hands an arena to an interpreter, and what else that is given."""

import contextlib
import posixpath
import re
from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.errors import READ_ERRORS
from mlia_gate.formats.c import arithmetic, cpp, tokens
from mlia_gate.plan.c_code import with_predefined

ARENA = r"(?i:arena|activation_?buf)"
_SIZE = re.compile(r"(?i).*(size|sz|len|bytes)")
NO_ARENA = re.compile(r"(?i).*(size|sz|len|bytes|cache|fast)")  # the last two are the NPU's
_INTERPRETER = re.compile(r"\w*MicroInterpreter")
_NO_INTERPRETER = re.compile(r"(?i).*(mem(set|cpy|move)|print|log|cache|mpu|assert|align|fill)")
_CASTS = {
    "sizeof",
    "static_cast",
    "reinterpret_cast",
    "const_cast",
    "const",
    "this",
    "data",
    "size",
}
_MOST_STEPS = 4  # from an argument back to the model's own name


class Run(Struct, frozen=True):
    """One call that sets a model up to run."""

    file: str
    sizes: tuple[str, ...]  # what may state the arena's size, the likeliest first
    resolver: str  # the variable or the function that gives it, if it is an argument
    owner: str  # the class whose method or constructor is called
    # What its other arguments lead back to: `name`, `scope::name`, or a file's name in lower case.
    mentions: frozenset[str]
    words: frozenset[str]  # the parts of the names in the call, in lower case
    is_compiled: bool  # unless the build defines some macro


def runs_in(file: str, path: str, text: str, include: cpp.Include) -> list[Run]:
    """Return the runs of a file, each once. `include` finds the headers that decide its `#if`s."""
    return list(dict.fromkeys(_Source(file, path, text, include).runs()))


def words_of(name: str) -> list[str]:
    """Split `faceModel_v2` into `face`, `model` and `v2`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", name)]


class _Source:
    def __init__(self, file: str, path: str, text: str, include: cpp.Include) -> None:
        lines = tokens.lines(text, path)
        self._file = file
        self._tokens = [token for line in lines if line[0] != "#" for token in line]
        self._macros = [line[2:] for line in lines if line[:2] == ["#", "define"] and line[3:]]
        self._compiled_lines: set[int] | None = None  # if the file cannot be preprocessed
        with contextlib.suppress(*READ_ERRORS):
            unit = cpp.preprocess(text, path, with_predefined((), path), include)
            macros = (macro.name for same in unit.macros.history.values() for macro in same)
            own = (name for name in (*unit.tokens, *macros) if getattr(name, "file", "") == path)
            self._compiled_lines = {getattr(name, "line", 0) for name in own}

    def runs(self) -> Iterator[Run]:
        for at, token in enumerate(self._tokens):
            if (
                token in "({"
                and at
                and (self._tokens[at - 1].isidentifier() or self._tokens[at - 1] == ">")
            ):
                yield from self._run_at(at)

    def _run_at(self, at: int) -> Iterator[Run]:
        arguments, head = tokens.split(self._tokens, at + 1, 200)[0], self._head(at)
        is_interpreter = any(map(_INTERPRETER.fullmatch, head)) and len(arguments) >= 3
        if is_interpreter:
            model, resolver, *rest = arguments
            others, arena = [model], self._through_allocator(rest, at)
        elif head and not _NO_INTERPRETER.match(head[-1]) and "MicroAllocator" not in head:
            place = next(
                (n for n in range(len(arguments) - 1) if _is_arena(*arguments[n : n + 2])), -1
            )
            if place < 0:
                return
            arena, others = arguments[place : place + 2], arguments[:place] + arguments[place + 2 :]
            resolver = next((one for one in others if "resolver" in "".join(one).lower()), [])
        else:
            return
        if any(map(_is_parameter, arguments)):
            return
        is_compiled = self._is_compiled(head[-1])
        mentions = self._mentions(
            [token for one in others for token in (*one, ",")], at, is_compiled
        )
        names = [*head, *mentions, *(token for one in arguments for token in one)]
        yield Run(
            self._file,
            _sizes(arena),
            str((_names(resolver) or [""])[-1]),
            "" if is_interpreter else self._owner(at, head),
            frozenset(mentions),
            frozenset(word for name in (*names, self._owner(at, head)) for word in words_of(name)),
            is_compiled,
        )

    def _head(self, at: int) -> list[str]:
        """Return the names of a call's statement that stand right before its bracket."""
        head, in_template = list[str](), False
        for token in reversed(self._tokens[max(at - 24, 0) : at]):
            in_template = token == ">" or (in_template and token != "<")
            if token.isidentifier():
                head.insert(0, token)
            elif not (in_template or token in ("::", ".", "->", "<")):
                break
        return head

    def _owner(self, at: int, head: list[str]) -> str:
        """Return the class of the object that a call makes, or is made on."""
        if self._tokens[at - 2] not in (".", "->") or len(head) < 2:
            return str(
                next((name for name in reversed(head[:-1] or head) if name[0].isupper()), "")
            )
        declared = (
            self._head(place)[-1:] or self._head(place - 1)[-1:]
            for place in range(at - 4, 1, -1)
            if self._tokens[place] == head[-2] and self._tokens[place + 1] in ";({="
        )
        return str(next((types[0] for types in declared if types), ""))

    def _through_allocator(self, arguments: list[list[str]], at: int) -> list[list[str]]:
        """Return an interpreter's arena and size, also where it is given an allocator of them."""
        for value in (arguments[0], *self._values("".join(arguments[0]), at, True)):
            if "Create" in value:
                return tokens.split(value, value.index("Create") + 2)[0][:2]
        return arguments[:2]

    def _mentions(self, words: list[str], at: int, is_compiled: bool) -> set[str]:
        """Follow some tokens back through the file's assignments and macros."""
        found: set[str] = set()
        for _ in range(_MOST_STEPS):
            new = {_mention(words, place) for place in range(len(words))} - found - {""}
            found |= new
            values = (value for name in new for value in self._values(name, at, is_compiled))
            words = [token for value in values for token in (*value, ",")]
        return found

    def _values(self, name: str, at: int, is_compiled: bool) -> list[list[str]]:
        """Return what a macro stands for, or what a variable was last given before some place."""

        def counts(token: str) -> bool:
            return token == name and (self._is_compiled(token) or not is_compiled)

        if bodies := [macro[1:] for macro in self._macros if counts(macro[0])]:
            return bodies
        places = [
            n
            for n, token in enumerate(self._tokens[:-1])
            if counts(token) and self._tokens[n + 1] == "="
        ]
        places = [place for place in places if place < at][-1:] or places
        return [tokens.split(self._tokens, place + 2, 200)[0][0] for place in places]

    def _is_compiled(self, name: str) -> bool:
        return self._compiled_lines is None or getattr(name, "line", 0) in self._compiled_lines


def _mention(words: list[str], at: int) -> str:
    word = words[at]
    if word.startswith('"'):
        return posixpath.basename(re.sub(r"[\\:]", "/", word.strip('"'))).lower()
    if not word.isidentifier() or words[at + 1 : at + 2] == ["::"]:
        return ""
    return f"{words[at - 2]}::{word}" if at > 1 and words[at - 1] == "::" else str(word)


def _names(argument: list[str]) -> list[str]:
    """Return the names in an argument, without types, casts and scopes."""
    return [
        token
        for token, following in zip(argument, [*argument[1:], ""], strict=False)
        if token.isidentifier() and following != "::"
        if not (arithmetic.is_type(token) or token in _CASTS)
    ]


def _is_arena(pointer: list[str], size: list[str]) -> bool:
    """Tell whether two arguments are an arena and its size."""
    name = "".join(_names(pointer)[:1])
    is_named_so = bool(re.search(ARENA, name)) and not NO_ARENA.match(name)
    return is_named_so and any(map(_SIZE.match, size))


def _is_parameter(argument: list[str]) -> bool:
    return bool(
        re.fullmatch(r"(\w+ (:: )?)*\w+ ([*&] )?(const )?[A-Za-z_]\w*", " ".join(argument))
    ) and (arithmetic.is_type(argument[0]) or argument[0] == "const" or argument[-2].isidentifier())


def _sizes(arena: list[list[str]]) -> tuple[str, ...]:
    """Return the size that is passed on, and then the arena's own array."""
    if len(arena) < 2:
        return ()
    pointer, size = arena
    names = _names(size)
    is_one_name = len(names) == 1 and set("+-*/").isdisjoint(size)
    expression = (
        re.sub(r" (?=\)|::)|(?<=[(:]) |(?<=\w) (?=\()", "", " ".join(size)) if names else ""
    )
    written = (names[0] if is_one_name else expression, *_names(pointer)[:1])
    return tuple(dict.fromkeys(str(one) for one in written if one))
