"""Find where a C++ file hands an arena to an interpreter, and what else that is given."""

import functools
import itertools
import posixpath
import re
from collections.abc import Iterator

from msgspec import Struct

from mlia_gate.errors import READ_ERRORS
from mlia_gate.formats.c import arithmetic, cpp, tokens
from mlia_gate.plan.c_code import with_predefined

ARENA = r"(?i:arena|activation_?buf)"
NO_ARENA = re.compile(r"(?i).*(size|sz|len|bytes|cache|fast)")  # the last two are the NPU's
_SIZE = re.compile(r"(?i).*(size|sz|len|bytes)")
_INTERPRETER = re.compile(r"\w*MicroInterpreter")
_NO_INTERPRETER = re.compile(r"(?i).*(mem(set|cpy|move)|print|log|cache|mpu|assert|align|fill)")
_NO_NAMES = re.compile(r"sizeof|\w+_cast|const|this|data|size")
_PARAMETER = re.compile(r"(\w+ (:: )?)*\w+ ([*&] )?(const )?[A-Za-z_]\w*")
_SPARE_SPACE = r" (?=\)|::)|(?<=[(:]) |(?<=\w) (?=\()"
_LONGEST_CALL = 200  # tokens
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


class _Arguments(Struct, frozen=True):
    """The arguments of a run, by what they are for. Each is a list of tokens."""

    arena: list[list[str]]  # the pointer and the size
    resolver: list[str]
    others: list[list[str]]  # the model is among these


def runs_in(file: str, text: str, include: cpp.Include) -> list[Run]:
    """Return the runs of a file, each once. `include` finds the headers that decide its `#if`s."""
    return list(dict.fromkeys(_Source(file, text, include).runs()))


def words_of(name: str) -> list[str]:
    """Split `faceModel_v2` into `face`, `model` and `v2`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", name)]


class _Source:
    """A file's tokens as they are written, in every branch and with no macro expanded."""

    def __init__(self, file: str, text: str, include: cpp.Include) -> None:
        self._file, self._text, self._include = file, text, include
        lines = tokens.lines(text, file)
        self._tokens = [token for line in lines if line[0] != "#" for token in line]
        self._macros = [line[2:] for line in lines if line[:2] == ["#", "define"] and line[3:]]

    def runs(self) -> Iterator[Run]:
        for at, (before, token) in enumerate(itertools.pairwise(self._tokens), 1):
            is_a_call = token in ("(", "{") and (before.isidentifier() or before == ">")
            if is_a_call and (head := self._head(at)) and (given := self._arguments(at, head)):
                yield self._run(at, head, given)

    def _arguments(self, at: int, head: list[str]) -> _Arguments | None:
        """Sort out the arguments of a call, if it is one that is given an arena."""
        arguments = tokens.split(self._tokens, at + 1, _LONGEST_CALL)[0]
        if any(map(_is_parameter, arguments)):
            return None
        if _is_interpreter(head) and len(arguments) >= 3:
            model, resolver, *rest = arguments
            return _Arguments(self._through_allocator(rest, at), resolver, [model])
        if _NO_INTERPRETER.match(head[-1]) or "MicroAllocator" in head:
            return None
        for place, (pointer, size) in enumerate(itertools.pairwise(arguments)):
            if _is_arena(pointer, size):
                others = arguments[:place] + arguments[place + 2 :]
                resolvers = (one for one in others if "resolver" in "".join(one).lower())
                return _Arguments([pointer, size], next(resolvers, []), others)
        return None

    def _run(self, at: int, head: list[str], given: _Arguments) -> Run:
        is_compiled = self._is_compiled(head[-1])
        owner = "" if _is_interpreter(head) else self._owner(at, head)
        mentions = self._mentions(given.others, at, is_compiled)
        names = (*head, owner, *mentions, *given.resolver, *itertools.chain(*given.arena))
        return Run(
            file=self._file,
            sizes=_sizes(given.arena),
            resolver="".join(_names(given.resolver)[-1:]),
            owner=owner,
            mentions=frozenset(mentions),
            words=frozenset(word for name in names for word in words_of(name)),
            is_compiled=is_compiled,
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
        is_a_method = self._tokens[at - 2] in (".", "->") and len(head) > 1
        if not is_a_method:
            classes = [name for name in head[:-1] or head if name[0].isupper()]
            return "".join(classes[-1:])
        for place in range(at - 4, 1, -1):
            is_declared = self._tokens[place] == head[-2] and self._tokens[place + 1] in ";({="
            # A pointer has a `*` between its class and its name.
            if is_declared and (before := self._head(place) or self._head(place - 1)):
                return str(before[-1])
        return ""

    def _through_allocator(self, arguments: list[list[str]], at: int) -> list[list[str]]:
        """Return an interpreter's arena and size, also where it is given an allocator of them."""
        for value in (arguments[0], *self._values("".join(arguments[0]), at, True)):
            if "Create" in value:
                return tokens.split(value, value.index("Create") + 2)[0][:2]
        return arguments[:2]

    def _mentions(self, expressions: list[list[str]], at: int, is_compiled: bool) -> set[str]:
        """Follow some expressions back through the file's assignments and macros."""
        found: set[str] = set()
        for _ in range(_MOST_STEPS):
            new = {_mention(words, place) for words in expressions for place in range(len(words))}
            new -= {"", *found}
            found |= new
            expressions = [value for name in new for value in self._values(name, at, is_compiled)]
        return found

    def _values(self, name: str, at: int, is_compiled: bool) -> list[list[str]]:
        """Return what a macro stands for, or what a variable was last given before some place.

        For a place that is compiled, only the lines that are compiled count.
        """

        def counts(token: str) -> bool:
            return token == name and (self._is_compiled(token) or not is_compiled)

        if bodies := [macro[1:] for macro in self._macros if counts(macro[0])]:
            return bodies
        pairs = enumerate(itertools.pairwise(self._tokens))
        places = [place for place, (token, after) in pairs if after == "=" and counts(token)]
        places = [place for place in places if place < at][-1:] or places
        return [tokens.split(self._tokens, place + 2, _LONGEST_CALL)[0][0] for place in places]

    def _is_compiled(self, name: str) -> bool:
        return self._compiled_lines is None or getattr(name, "line", 0) in self._compiled_lines

    @functools.cached_property
    def _compiled_lines(self) -> set[int] | None:
        """The lines that are compiled if the build defines nothing, or None if that is unknown."""
        try:
            defines = with_predefined((), self._file)
            unit = cpp.preprocess(self._text, self._file, defines, self._include)
        except READ_ERRORS:
            return None
        macros = (macro.name for namesakes in unit.macros.history.values() for macro in namesakes)
        own = (name for name in (*unit.tokens, *macros) if getattr(name, "file", "") == self._file)
        return {getattr(name, "line", 0) for name in own}


def _is_interpreter(head: list[str]) -> bool:
    return any(map(_INTERPRETER.fullmatch, head))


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
        if not (arithmetic.is_type(token) or _NO_NAMES.fullmatch(token))
    ]


def _is_arena(pointer: list[str], size: list[str]) -> bool:
    """Tell whether two arguments are an arena and its size."""
    name = "".join(_names(pointer)[:1])
    is_named_so = bool(re.search(ARENA, name)) and not NO_ARENA.match(name)
    return is_named_so and any(map(_SIZE.match, size))


def _is_parameter(argument: list[str]) -> bool:
    """Tell the declaration of a parameter, such as `uint8_t* arena`, from an expression."""
    if not _PARAMETER.fullmatch(" ".join(argument)):
        return False
    return arithmetic.is_type(argument[0]) or argument[0] == "const" or argument[-2].isidentifier()


def _sizes(arena: list[list[str]]) -> tuple[str, ...]:
    """Return the size that is passed on, unless it is a bare number, and then the arena's array."""
    if len(arena) < 2:
        return ()
    pointer, size = arena
    passed = _names(size)
    if len(passed) > 1 or (passed and not set("+-*/").isdisjoint(size)):
        passed = [re.sub(_SPARE_SPACE, "", " ".join(size))]
    return tuple(dict.fromkeys(map(str, (*passed, *_names(pointer)[:1]))))
