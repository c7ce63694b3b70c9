"""Find the op resolvers in a C++ file, and what each one registers.

This follows declarations and scopes, but it is no compiler: it takes every statement as run.
"""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from mlia_gate.data.kernel_table import BUILTIN, CUSTOM
from mlia_gate.formats.c import cpp
from mlia_gate.formats.c.constants import Constants, Value

_MUTABLE, _EVERYTHING = "MicroMutableOpResolver", "AllOpsResolver"
_NOT_TYPES = {"return", "else", "do", "case", "goto", "delete", "throw", "new", "sizeof", "extern"}
_WRAPPERS = {"&", "*", ">", "const"}  # what may stand between a type and the name that it declares
_AFTER_A_DECLARATION = {";", "=", "(", "{", ",", ")", "[", "__attribute__"}
# These keep the time linear. No real file comes near them.
_REACH = 64  # tokens in a declaration or a receiver, and scopes or branches around it
_MAX_RESOLVERS = 256


class Resolver(Struct, frozen=True):
    name: str  # the variable, as it is called
    access: str  # "." or "->"
    sizes: tuple[Value, ...]  # what the template's argument may be, as far as the file shows it
    methods: frozenset[str]
    custom: frozenset[str]  # the names given to AddCustom
    everything: bool  # an AllOpsResolver
    # Methods and custom names that only some builds register, as they stand under an `#if`.
    conditional: frozenset[str]
    choice: int  # not 0, and the same, for the declarations among which an `#if` chooses

    @property
    def size(self) -> int | None:
        numbers = {each.number for each in self.sizes}
        return numbers.pop() if len(numbers) == 1 else None


def registered(unit: cpp.Unit, constants: Constants) -> list[Resolver]:
    """Return the resolvers in the order of their first appearance."""
    if found := list(islice(_Reader(unit.tokens, constants).resolvers(), _MAX_RESOLVERS)):
        return found
    tokens = list(unit.tokens)
    for body in (macro.body for macro in unit.defined if not macro.used):
        if _MUTABLE in body or _EVERYTHING in body:  # a whole resolver, for another file to expand
            tokens += [";", "{", *body, ";", "}"]
    return list(islice(_Reader(tokens, constants).resolvers(), _MAX_RESOLVERS))


_Call = tuple[str, str]  # "method", "custom" or "helper", and its name
_NPU = ("method", "AddEthosU")


class _Type(Struct, frozen=True):
    sizes: tuple[Value, ...] = ()
    everything: bool = False


class _Branch:
    """Code that is compiled together or not at all."""

    def __init__(self, parent: "_Branch | None") -> None:
        self.parent = parent
        self.calls: dict[_Variable, set[_Call]] = {}
        self.declares: set[_Variable] = set()

    def absorb(self, branches: list["_Branch"]) -> None:
        """Take the calls that every branch of an `#if` makes.

        `AddEthosU` needs only one: firmware guards it with whether the build has an NPU, and only
        such a build needs it.
        """
        for variable, calls in branches[0].calls.items():
            if all(variable in branch.calls for branch in branches):
                always = calls.intersection(*(branch.calls[variable] for branch in branches))
                self.calls.setdefault(variable, set()).update(always)
        for branch in branches:
            for variable, calls in branch.calls.items():
                if _NPU in calls and variable not in branch.declares:
                    self.calls.setdefault(variable, set()).add(_NPU)


class _Variable:
    def __init__(self, name: str, type: _Type | None, branch: _Branch) -> None:
        self.name, self.access = name, "."
        self.declarations = [(type, branch)]  # several when `#if` chooses among them
        self.calls: set[_Call] = set()  # in any branch
        self.parts: dict[str, _Variable] = {}  # `.member`, `[0]` and the like
        self.declared = False
        self.parameter_of = ""


class _Scope:
    def __init__(self, parent: "_Scope | None", branch: _Branch) -> None:
        self.parent, self.branch = parent, branch
        self.names: dict[str, _Variable] = {}
        self.types: dict[str, _Type] = {}
        self.in_function: bool = parent.in_function if parent else False
        # Where a name that the file never declares belongs: to the class, else to the function.
        self.home: _Scope = parent.home if parent else self
        self.members: _Scope | None = None  # the class of a method that is defined outside it

    def share(self, other: "_Scope") -> None:
        """Make this block declare into another, as a namespace does."""
        self.names, self.types = other.names, other.types

    def outward(self) -> Iterator["_Scope"]:
        scope: _Scope | None = self
        for _ in range(_REACH):
            if scope is None:
                return
            yield scope
            if scope.members:
                yield scope.members
            scope = scope.parent


def _is_name(token: str) -> bool:
    return token.isidentifier()


class _Reader:
    def __init__(self, tokens: list[str], constants: Constants) -> None:
        self._tokens, self._constants = [";"] * 4 + tokens + [";"] * 4, constants
        self._methods = {kernel.method for kernel in (BUILTIN | CUSTOM).values()}
        self._branch = _Branch(None)
        self._groups: list[tuple[list[_Branch], _Scope]] = []
        self._scope = _Scope(None, self._branch)
        self._classes: dict[str, _Scope] = {}  # and namespaces
        self._aliases: set[str] = set()  # other names for a resolver's type, in any scope
        self._members: dict[str, _Type | None] = {}  # None when classes disagree
        self._found: dict[_Variable, None] = {}
        self._helpers: dict[str, list[_Variable]] = {}
        self._receivers = self._candidates()
        self._begin(3)
        for index in range(4, len(self._tokens) - 4):
            self._read(index)

    def _candidates(self) -> set[str]:
        """The names that might be resolvers, so that the other declarations can be passed over."""
        names = {"this"}
        for index, token in enumerate(self._tokens):
            if token.startswith("Add") and self._tokens[index - 1] in (".", "->"):
                names.update(filter(_is_name, self._receiver(index - 1)))
        return names

    def _begin(self, index: int) -> None:
        """Start a statement after this token."""
        self._start = index + 1
        self._open: list[int] = []  # its parentheses that are not yet closed
        self._function = 0  # where its first parenthesis is
        self._parameters: dict[str, _Variable] = {}
        self._type: tuple[_Type, int] | None = None  # the last resolver type, and where it ends

    def _read(self, index: int) -> None:
        token = self._tokens[index]
        if token in (cpp.IF, cpp.ELSE, cpp.END):
            self._switch(token)
        elif token == "{":
            self._enter(index)
        elif token in (";", "}"):
            if token == "}":
                self._scope = self._scope.parent or self._scope
            self._begin(index)
        elif token == "(":
            self._open.append(index)
            self._function = self._function or index
        elif token == ")":
            del self._open[-1:]
        elif token == "=" and not self._open:
            self._type = None
        elif _is_name(token):
            if token.startswith("Add") and self._tokens[index + 1] == "(":
                self._call(index)
            elif not self._resolver_type(index):
                self._name(index)

    def _switch(self, marker: str) -> None:
        if marker == cpp.IF:
            self._groups.append(([], self._scope))
            parent = self._branch
        else:
            assert self._branch.parent
            parent = self._branch.parent
        branches, scope = self._groups[-1]
        if marker == cpp.END:
            self._groups.pop()
            self._branch = parent
            if len(self._groups) < _REACH:
                parent.absorb(branches)
        else:
            self._scope = scope  # each branch may open the same brace
            self._branch = _Branch(parent)
            branches.append(self._branch)

    def _enter(self, index: int) -> None:
        tokens, scope = self._tokens, _Scope(self._scope, self._branch)
        head = tokens[self._start : index]
        keys = [at for at, token in enumerate(head[:-1]) if token in ("class", "struct")]
        scope.names = self._parameters
        if head[-1:] in (["namespace"], ['"C"']):
            scope.share(self._scope)
        elif "namespace" in head[:-1]:
            scope.share(self._class(head[-1]))
        elif self._function and not scope.in_function:
            scope.in_function = True
            owner, separator, name = tokens[self._function - 3 : self._function]
            if separator == "::":
                scope.home = scope.members = self._class(owner)
            elif scope.home.parent is None:
                scope.home = scope
            for variable in self._parameters.values():
                variable.parameter_of = name
        elif keys and not self._function:
            scope.home = self._classes[head[keys[-1] + 1]] = scope
            if self._type and head[keys[-1] + 1] not in (_MUTABLE, _EVERYTHING):  # not their own
                scope.names["this"] = _Variable("this", self._type[0], self._branch)
        self._scope = scope
        self._begin(index)

    def _class(self, name: str) -> _Scope:
        return self._classes.setdefault(name, _Scope(None, self._branch))

    def _until(self, start: int, ends: tuple[str, ...]) -> list[str]:
        """The tokens from here to the first of `ends` that is outside parentheses."""
        nesting = 0
        tokens = self._tokens[start : start + _REACH]
        for count, token in enumerate(tokens):
            if token == ";" or (token in ends and not nesting):
                return tokens[:count]
            nesting += (token == "(") - (token == ")")
        return tokens

    def _visible(self, owner: str, before: str) -> Iterator[_Scope]:
        """Where to look up a name that follows these two tokens."""
        if before == "::" and owner in self._classes:
            return iter([self._classes[owner]])
        return self._scope.outward()

    def _resolver_type(self, index: int) -> bool:
        """If a resolver's type starts here, note it and whatever it names or makes."""
        tokens, end = self._tokens, index + 1
        type: _Type | None = None
        if tokens[index] == _MUTABLE:
            size = self._until(index + 2, (">",)) if tokens[end] == "<" else []
            type = _Type(tuple(self._constants.values(size, index - 4)))
            end += len(size) + 2 if size else 0
        elif tokens[index] == _EVERYTHING:
            type = _Type(everything=True)
        elif tokens[index] in self._aliases:
            scopes = self._visible(tokens[index - 2], tokens[index - 1])
            type = next(filter(None, (scope.types.get(tokens[index]) for scope in scopes)), None)
        if type is None:
            return False
        head = tokens[max(self._start, index - _REACH) : index]
        if "typedef" in head or ("using" in head[:-2] and "=" in head):
            alias = tokens[end] if "typedef" in head else head[head.index("using") + 1]
            self._scope.types[alias] = type
            self._aliases.add(alias)
        elif "=" in head[1:] and not self._open:
            self._assign(head[head.index("=", 1) - 1], type)
        elif head[-5:-3] == ["reset", "("] or head[-3:-1] == ["reset", "("]:
            self._assign(head[head.index("reset") - 2], type)
        else:
            self._type = type, end
        return True

    def _assign(self, name: str, type: _Type) -> None:
        """A new resolver takes this name, as in `resolver = new ...`."""
        scope = self._holder(name)
        variable = scope.names.get(name)
        if variable is None or variable.calls:
            variable = scope.names[name] = _Variable(name, type, self._branch)
        variable.declarations = [(type, self._branch)]
        self._found[variable] = None

    def _holder(self, name: str) -> _Scope:
        return next((s for s in self._scope.outward() if name in s.names), self._scope.home)

    def _name(self, index: int) -> None:
        tokens = self._tokens
        name, before, after = tokens[index], tokens[index - 1], tokens[index + 1]
        if after not in _AFTER_A_DECLARATION or before in (".", "::"):
            return
        start = index
        while tokens[start - 1] in _WRAPPERS and index - start < 4:
            start -= 1
        # Attributes and other variables may stand between a type and a name.
        listed = name in self._receivers and not self._open and not self._function
        if self._type and (start <= self._type[1] <= index or listed):
            self._declare(index, self._type[0])
        elif name in self._receivers and (
            ">" in tokens[start:index]
            or (_is_name(tokens[start - 1]) and tokens[start - 1] not in _NOT_TYPES)
        ):
            self._declare(index, None)
        if self._open and self._scope.in_function and after in (",", ")"):
            variable = self._holder(name).names.get(name)
            if variable and before in ("(", ",", "&", "*", "->"):
                self._record(variable, ("helper", tokens[self._open[-1] - 1]))
        if after == "=":
            self._alias(index)

    def _declare(self, index: int, type: _Type | None) -> None:
        name, after = self._tokens[index : index + 2]
        if after == "(" and not self._scope.in_function:
            return  # a function that returns a resolver
        names = self._parameters if self._open else self._scope.names
        variable = names.get(name)
        if variable and not variable.declared:  # a member that a method above it uses
            variable.declarations = [(type, self._branch)]
        elif variable and variable.declarations[-1][1] is not self._branch:
            variable.declarations.append((type, self._branch))
        else:
            variable = names[name] = _Variable(name, type, self._branch)
        variable.declared = True
        self._branch.declares.add(variable)
        if self._tokens[index - 1] == "*":
            variable.access = "->"
        if type and not self._open and not self._scope.in_function:
            self._members[name] = type if self._members.get(name, type) == type else None
        if type and not self._open and self._tokens[index - 1] not in ("*", "&"):
            self._found[variable] = None

    def _alias(self, index: int) -> None:
        """Follow `pointer = &resolver` and `auto& other = resolver`."""
        source = self._until(index + 2, ())
        if len(source) == 2 and source[0] in ("&", "*"):
            del source[0]
        elif self._tokens[index - 1] not in ("&", "*"):
            return
        name = self._tokens[index]
        if len(source) == 1 and _is_name(source[0]) and name in self._receivers:
            self._holder(name).names[name] = self._variable(source)

    def _receiver(self, end: int) -> list[str]:
        """The expression that ends before this `.` or `->`."""
        tokens, start, nesting = self._tokens, end, 0
        while end - start < _REACH and tokens[start - 1] != ";":
            start -= 1
            nesting += (tokens[start] in (")", "]")) - (tokens[start] in ("(", "["))
            before = tokens[start - 1]
            if nesting > 0 or tokens[start] in (".", "->", "::", "["):
                continue
            if tokens[start] == "(" and _is_name(before) and tokens[start + 1] != "*":
                continue
            if before not in (".", "->", "::"):
                break
        return tokens[start:end]

    def _call(self, index: int) -> None:
        name, access = self._tokens[index], self._tokens[index - 1]
        if access in (".", "->"):
            receiver = self._receiver(index - 1)
        elif self._scope.in_function and "this" in self._holder("this").names:
            receiver, access = ["this"], "->"
        else:
            return
        call = self._registration(name, index + 2)
        if call and receiver:
            variable = self._variable(receiver)
            if variable not in self._found or not any(k != "helper" for k, _ in variable.calls):
                variable.name, variable.access = "".join(receiver), access
            self._found[variable] = None
            self._record(variable, call)

    def _registration(self, name: str, start: int) -> _Call | None:
        if name in self._methods:
            return "method", name
        argument = self._until(start, (",", ")"))
        if name == "AddCustom":
            names = {"".join(each.tokens) for each in self._constants.values(argument, start - 4)}
            return "custom", names.pop().replace('"', "") if len(names) == 1 else "?"
        if name == "AddBuiltin" and argument:
            kernel = BUILTIN.get(argument[-1].removeprefix("BuiltinOperator_"))
            return ("method", kernel.method) if kernel else None
        return None

    def _variable(self, receiver: list[str]) -> _Variable:
        if receiver[0] == "(" and receiver[-1] == ")":
            receiver = [token for token in receiver[1:-1] if token != "*"] or receiver
        scope = self._holder(receiver[0])
        if receiver[:2] == ["this", "->"] and len(receiver) > 2:
            scope, receiver = self._scope.home, receiver[2:]
        branch = self._scope.home.branch
        variable = scope.names.setdefault(receiver[0], _Variable("", None, branch))
        if len(receiver) == 1:
            return variable
        type, branch = variable.declarations[-1]
        part = _Variable("", type or self._members.get(receiver[-1]), branch)
        return variable.parts.setdefault("".join(receiver[1:]), part)

    def _record(self, variable: _Variable, call: _Call) -> None:
        variable.calls.add(call)
        self._branch.calls.setdefault(variable, set()).add(call)

    def resolvers(self) -> Iterator[Resolver]:
        for variable in self._found:
            if variable.parameter_of:
                self._helpers.setdefault(variable.parameter_of, []).append(variable)
        passed = {name for v in self._found for kind, name in v.calls if kind == "helper"}
        for number, variable in enumerate(self._found, 1):
            if variable.parameter_of in passed and len(self._helpers[variable.parameter_of]) == 1:
                continue  # it stands for the resolvers that are passed to it
            for type, branch in variable.declarations:
                sure = self._with_helpers(_sure(variable, branch), sure=True)
                maybe = self._with_helpers(variable.calls, sure=False) - sure
                sizes = type.sizes if type else ()
                if variable.parameter_of and not any(each.number for each in sizes):
                    sizes = ()  # a template's, which its caller sets
                yield Resolver(
                    variable.name,
                    variable.access,
                    sizes,
                    frozenset(name for kind, name in sure if kind == "method"),
                    frozenset(name for kind, name in sure if kind == "custom"),
                    bool(type and type.everything),
                    frozenset(name for kind, name in maybe if kind != "helper"),
                    number if len(variable.declarations) > 1 else 0,
                )

    def _with_helpers(self, calls: set[_Call], sure: bool) -> set[_Call]:
        """Add what the file's functions register on a resolver that is passed to them."""
        result, waiting = set(calls), list(calls)
        while waiting:
            kind, name = waiting.pop()
            if kind == "helper" and len(self._helpers.get(name, ())) == 1:
                (parameter,) = self._helpers[name]
                more = _sure(parameter, parameter.declarations[0][1]) if sure else parameter.calls
                waiting += more - result
                result |= more
        return result


def _sure(variable: _Variable, branch: _Branch | None) -> set[_Call]:
    """The calls that are compiled whenever this branch is."""
    calls: set[_Call] = set()
    for _ in range(_REACH):
        if branch:
            calls.update(branch.calls.get(variable, ()))
            branch = branch.parent
    return calls
