"""Find each value that a variable can have in a CMake file.

No condition is decided, so each branch of an `if` counts. Loops, functions and other files are not
run. Whatever they may write becomes unknown.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.formats.executorch import cmake_effects, cmake_syntax
from mlia_gate.formats.executorch.cmake_effects import UNKNOWN
from mlia_gate.formats.executorch.cmake_syntax import Argument, Command

_MOST_VALUES = 1024
_MOST_WORK = 20_000_000  # in characters
_STEP = 20  # what handling one value costs, besides its characters
_BLOCKS = ("foreach", "while", "block", "function", "macro")
_SETTERS = ("set", "unset", "list", "string")
_REFERENCE = r"\$\{([\w./+-]*)\}"
_NOT_PLAIN = r'[$@\\"\[\]]'

_Values = frozenset[str | None]  # None where the variable is not set
_Words = tuple[str, ...]
_UNSET: _Values = frozenset([None])
_ANY: _Values = frozenset([UNKNOWN])


class Possible(Struct, frozen=True):
    """The values of a variable. `UNKNOWN` in one stands for any text."""

    values: frozenset[str]
    doubt: str  # the command that left it with several values, or with an unknown one


class _Variable(Struct, frozen=True):
    normal: _Values = _UNSET
    cached: _Values = _UNSET
    doubt: str = ""

    @property
    def values(self) -> _Values:
        """The cache is hidden wherever the normal variable is set."""
        return self.normal - _UNSET | self.cached if None in self.normal else self.normal


_Variables = dict[str, _Variable]


class _OpenIf(Struct):
    command: Command
    before: _Variables
    after_branches: list[_Variables] = []
    has_else: bool = False


def possible_values(text: str, name: str) -> Possible | None:
    """Return what a variable may hold once the file has set it, or None if it never names it.

    That is where `gen_selected_ops` takes it, or else at the end of the file.
    """
    if not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text):
        return None
    commands = list(cmake_syntax.commands(text))
    if not any(argument.text == name for command in commands for argument in command.arguments):
        return None
    return _Run(name, commands).result()


class _Run:
    """Goes through a file once, with all the values that each variable may have."""

    def __init__(self, name: str, commands: Sequence[Command]) -> None:
        self._name, self._commands = name, commands
        setters = (c for c in commands if c.name in _SETTERS)
        names = (argument.text for command in setters for argument in command.arguments[:4])
        self._variables = dict.fromkeys([name, *filter(str.isidentifier, names)], _Variable())
        self._ifs: list[_OpenIf] = []
        self._defined: set[str] = set()  # the file's own functions and macros
        self._bodies: list[Command] = []  # all their commands
        self._outcomes: list[_Variable] = []  # the wanted variable, wherever the build may take it
        self._is_always_taken = False
        self._work = 0

    def result(self) -> Possible:
        remaining = iter(self._commands)
        for command in remaining:
            if command.name in _BLOCKS:
                self._pass_over(command, _body(command, remaining))
            elif command.name in ("if", "elseif", "else", "endif"):
                self._branch(command)
            else:
                self._run(command)
        if self._ifs:
            raise GateError(f"{self._ifs[-1].command} has no `endif`.")
        self._may_end()
        values = frozenset(value or "" for one in self._outcomes for value in one.values)
        doubts = (one.doubt for one in self._outcomes if one.doubt)
        return Possible(values, next(doubts, "the place where the build takes it"))

    def _run(self, command: Command) -> None:
        if command.name in self._defined:
            self._forget_writes([command], command)
            return
        ways = self._ways_to_expand(command.arguments)
        if command.name in _SETTERS and ways:
            self._merge([self._after(command, words) for words in ways], command)
        else:
            self._forget_writes([command], command)
        self._is_always_taken |= self._takes_the_list(command) and not self._ifs

    def _takes_the_list(self, command: Command) -> bool:
        uses_it = any(f"${{{self._name}}}" in argument.text for argument in command.arguments)
        return uses_it and command.name == "gen_selected_ops"

    def _after(self, command: Command, words: _Words) -> _Variables:
        """Return the variables that a command changes, given its arguments as plain words."""
        name = _output(command.name, words)
        if name is None or UNKNOWN in name:
            return self._forgotten(cmake_effects.written(command.name, words), command)
        old = self._variables.get(name, _Variable(_ANY, _ANY))
        if command.name == "set" and words[-1] == "PARENT_SCOPE":
            if name == self._name:
                self._outcomes.append(_Variable(frozenset([";".join(words[1:-1])])))
            return {}
        if command.name == "set":
            new = _after_set(old, words[1:])
        elif command.name == "unset":
            new = _Variable(_UNSET, old.cached) if len(words) == 1 else _Variable(_ANY, _ANY)
        else:
            is_list = command.name == "list"
            change = cmake_effects.changed_list if is_list else cmake_effects.changed_string
            given = self._variables.get(words[1], _Variable(_ANY)).values if is_list else old.values
            self._spend(words, times=len(given), besides=given)
            new = _Variable(frozenset(change(value or "", words) for value in given), old.cached)
        starts_afresh = command.name == "set" and "CACHE" not in words
        earlier_doubt = "" if starts_afresh else old.doubt
        return {name: _with_doubt(new, earlier_doubt or str(command))}

    def _branch(self, command: Command) -> None:
        self._spend((), besides=self._variables)
        if command.name == "if":
            self._ifs.append(_OpenIf(command, dict(self._variables)))
            return
        if not self._ifs:
            raise GateError(f"{command} has no `if`.")
        current = self._ifs[-1]
        current.after_branches.append(self._variables)
        current.has_else |= command.name == "else"
        self._variables = dict(current.before)
        if command.name == "endif":
            self._ifs.pop()
            ways = current.after_branches + ([] if current.has_else else [current.before])
            self._merge(ways, current.command)

    def _merge(self, ways: list[_Variables], command: Command) -> None:
        """Give each variable all the values that it has in any of these ways."""
        before = self._variables
        changed = {name for way in ways for name in way if way[name] is not before.get(name)}
        for name in changed & before.keys():
            versions = [way.get(name, before[name]) for way in ways]
            normal = [value for one in versions for value in one.normal]
            cached = [value for one in versions for value in one.cached]
            self._spend((), besides=normal + cached)
            doubt = next((one.doubt for one in versions if one.doubt), before[name].doubt)
            merged = _Variable(frozenset(normal), frozenset(cached))
            before[name] = _with_doubt(merged, doubt or str(command))

    def _pass_over(self, opening: Command, body: list[Command]) -> None:
        """Note a function or a macro for its calls, or forget what a loop may write."""
        if opening.name not in ("function", "macro"):
            self._forget_writes([opening, *body], opening)
            return
        self._defined.update(argument.text.lower() for argument in opening.arguments[:1])
        if opening.name == "function":  # its `return` ends only itself
            body = [command for command in body if command.name != "return"]
        self._bodies += body

    def _forget_writes(self, commands: Sequence[Command], cause: Command) -> None:
        """Make unknown whatever these commands may write, however often they run.

        A call of one of the file's own functions or macros may lead to any other.
        """
        if any(command.name in self._defined for command in commands):
            commands = [*commands, *self._bodies]
        names = []
        for command in commands:
            first = command.arguments[0].text if command.arguments else ""
            is_own = command.name in self._defined
            if not is_own and cmake_effects.runs_other_code(command.name, first):
                names.append(UNKNOWN)
            ways = self._ways_to_expand(command.arguments)
            if command is not cause or not ways:  # its variables may have other values by then
                ways.append(_expanded(command.arguments, {}))
            names += (name for way in ways for name in cmake_effects.written(command.name, way))
        self._variables |= self._forgotten(names, cause)
        if any(map(self._takes_the_list, commands)):
            self._outcomes.append(self._variables[self._name])
        if any(command.name in ("return", "cmake_language") for command in commands):
            self._may_end(str(cause))

    def _forgotten(self, names: Iterable[str], cause: Command) -> _Variables:
        """Return these variables as unknown. A name that is partly unknown may be any that fits."""
        found = set()
        for name in set(names):
            if UNKNOWN in name:
                self._spend((), besides=self._variables)
                start, *_, end = name.split(UNKNOWN)
                found |= {n for n in self._variables if n.startswith(start) and n.endswith(end)}
            elif name in self._variables:
                found.add(name)
        return dict.fromkeys(found, _Variable(_ANY, _ANY, str(cause)))

    def _may_end(self, doubt: str = "") -> None:
        if not self._is_always_taken:
            last = self._variables[self._name]
            self._outcomes.append(_Variable(last.normal, last.cached, last.doubt or doubt))

    def _ways_to_expand(self, arguments: Sequence[Argument]) -> list[_Words]:
        """Return the words that a command may be given, or nothing if there are too many ways."""
        texts = [argument.text for argument in arguments]
        self._spend(texts)
        uses = [name for text in texts for name in re.findall(_REFERENCE, text)]
        choices = {name: self._readable(name) for name in dict.fromkeys(uses)}
        if math.prod(map(len, choices.values())) > _MOST_VALUES:
            return []
        ways = []
        for chosen in itertools.product(*choices.values()):
            values = dict(zip(choices, chosen, strict=True))
            self._spend(texts, besides=[values[name] for name in uses])
            ways.append(_expanded(arguments, values))
        return ways

    def _readable(self, name: str) -> list[str]:
        """Return a variable's values. One that this file has not set may come from anywhere."""
        values = self._variables.get(name, _Variable()).values
        self._spend((), besides=values)
        return sorted({UNKNOWN if value is None else value for value in values})

    def _spend(
        self, texts: Iterable[str], times: int = 1, besides: Iterable[str | None] = ()
    ) -> None:
        """Count the work that these texts cause, and raise once there has been too much."""
        self._work += _STEP + times * sum(_STEP + len(text) for text in texts)
        self._work += sum(_STEP + len(text or "") for text in besides)
        if self._work > _MOST_WORK:
            raise GateError("it takes too much work to follow.")


def _body(opening: Command, remaining: Iterator[Command]) -> list[Command]:
    """Take the commands of a block, up to its end."""
    body: list[Command] = []
    depth = 1
    for command in remaining:
        depth += (command.name == opening.name) - (command.name == f"end{opening.name}")
        if depth == 0:
            return body
        body.append(command)
    raise GateError(f"{opening} has no `end{opening.name}`.")


def _output(command: str, words: _Words) -> str | None:
    """Return the variable that a command writes, if it has a form that can be followed."""
    if command == "string":
        return cmake_effects.output_of_string(words)
    if command != "list":
        return words[0] if words else None
    if len(words) == 4 and words[0] == "JOIN":
        return words[3]
    followed = ("APPEND", "PREPEND", "REMOVE_ITEM", "REMOVE_DUPLICATES", "SORT")
    return words[1] if len(words) > 1 and words[0] in followed else None


def _after_set(old: _Variable, words: _Words) -> _Variable:
    """Return a variable after `set`, given the words that follow its name."""
    if "CACHE" not in words:
        return _Variable(frozenset([";".join(words)]) if words else _UNSET, old.cached)
    at = words.index("CACHE")
    value, options = ";".join(words[:at]), words[at + 1 :]
    if len(options) < 2 or options[2:] not in ((), ("FORCE",)):
        return _Variable(_ANY, _ANY)
    is_forced = options[0] == "INTERNAL" or len(options) == 3
    cached = frozenset(value if is_forced or was is None else was for was in old.cached)
    # Whether a normal variable of that name survives depends on the version of CMake.
    return _Variable(old.normal | _UNSET, cached)


def _with_doubt(variable: _Variable, doubt: str) -> _Variable:
    """Return a variable with the cause of its doubt, if it has any."""
    if max(len(variable.normal), len(variable.cached)) > _MOST_VALUES:
        return _Variable(_ANY, _ANY, doubt)
    value, *others = variable.values
    is_certain = not others and UNKNOWN not in (value or "")
    return _Variable(variable.normal, variable.cached, "" if is_certain else doubt)


def _words(argument: Argument, values: dict[str, str]) -> list[str]:
    """Expand an argument. One with an escape or anything else that is not plain is unknown."""
    if argument.style == "bracket":
        return [UNKNOWN if re.search(_NOT_PLAIN, argument.text) else argument.text]
    if re.search(_NOT_PLAIN, re.sub(_REFERENCE, "", argument.text)):
        return [UNKNOWN]
    text = re.sub(_REFERENCE, lambda match: values.get(match[1], UNKNOWN), argument.text)
    return [text] if argument.style == "quoted" else cmake_effects.elements(text)


def _expanded(arguments: Sequence[Argument], values: dict[str, str]) -> _Words:
    """Expand arguments. A variable that is not among the values is unknown."""
    return tuple(word for argument in arguments for word in _words(argument, values))
