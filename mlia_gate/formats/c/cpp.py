"""Turn one C++ file into tokens, preprocessed as far as the file alone allows.

Comments and branches that are never compiled are dropped, and the file's own macros are expanded.
Where a branch depends on the build, the tokens IF, ELSE and END mark it. Every such group has an
ELSE, empty if the source has none.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

IF, ELSE, END = "#if", "#else", "#endif"

# Each alternative matches once it has begun, closed or not, so nothing is scanned twice.
_TOKEN = r"""(?xs)
    //[^\n]* | /\*.*?(?:\*/|\Z)
  | (?:u8|[uUL])?R"([^\s()\\]{0,16})\(.*?(?:\)\1"|\Z)
  | "(?:[^"\\\n]|\\[^\n])*+"? | '(?:[^'\\\n]|\\[^\n])*+'?
  | \d(?:'?\w|\.)*+ | (?<=define[ \t])\w++\( | \w+
  | -> | :: | \#\# | && | \|\| | [=!<]= | \n | \S
"""
_MAX_NESTING = 32  # of macros in macros, and of parentheses in an expression
# From the loosest to the tightest.
_OPERATORS = (("||",), ("&&",), ("==", "!="), ("<", ">", "<=", ">="), ("+", "-"), ("*",))


class _Macro(Struct):
    parameters: list[str] | None
    body: list[str]
    used: bool = False


class _Group(Struct):
    """One `#if` with its branches."""

    settled: bool  # an earlier branch is sure to be taken, or the whole group is never compiled
    live: bool = False
    marked: bool = False
    changed: list[str] = []  # macros that this branch defines or removes


def preprocess(source: str) -> tuple[list[str], list[list[str]]]:
    """Return the file's tokens, and the bodies of the macros that it defines but never uses."""
    reader = _Preprocessor(budget=4 * len(source) + 100_000)
    for line in _lines(source):
        if line[0] == "#":
            reader.directive(line[1] if len(line) > 1 else "", line[2:])
        elif reader.live:
            reader.waiting += line
    reader.flush()
    return reader.tokens, [macro.body for macro in reader.defined if not macro.used]


def value(tokens: list[str], depth: int = 0) -> int | None:
    """Evaluate an integer expression. None means unknown, though `0 && unknown` is 0."""
    if len(tokens) > 100 or depth > _MAX_NESTING or not tokens:
        return None
    outside, nesting = [], 0
    for index, token in enumerate(tokens):
        nesting += (token == "(") - (token == ")")
        if not nesting:
            outside.append(index)
    if any(tokens[index] in ("?", "|", "&", "^") for index in outside):
        return None
    for operators in _OPERATORS:
        for index in reversed(outside):
            if tokens[index] in operators:
                left, right = tokens[:index], tokens[index + 1 :]
                return _apply(tokens[index], value(left, depth + 1), value(right, depth + 1))
    if tokens[0] == "!":
        return _apply("==", value(tokens[1:], depth + 1), 0)
    if tokens[0] == "(" and outside == [len(tokens) - 1]:
        return value(tokens[1:-1], depth + 1)
    return _literal(tokens[0]) if len(tokens) == 1 else None


def _literal(token: str) -> int | None:
    digits = token.replace("'", "").rstrip("uUlL")
    if token[0].isdigit() and len(digits) < 20:
        try:
            return int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
        except ValueError:
            return None
    return {"true": 1, "false": 0}.get(token)


def _apply(operator: str, a: int | None, b: int | None) -> int | None:
    if operator == "&&" and 0 in (a, b):
        return 0
    if operator == "||" and (a or b):
        return 1
    if a is None or b is None:
        return None
    results = {
        "&&": 1, "||": 0, "==": a == b, "!=": a != b, "<": a < b, ">": a > b, "<=": a <= b,
        ">=": a >= b, "+": a + b, "-": a - b, "*": a * b,
    }  # fmt: skip
    return int(results[operator]) if abs(results[operator]) < 2**64 else None


def _lines(source: str) -> Iterator[list[str]]:
    """A macro's name keeps its `(` if it takes parameters, as only the spacing shows that."""
    text = source.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\\\n", "")
    line: list[str] = []
    for match in re.finditer(_TOKEN, text + "\n"):
        token = match[0]
        if token == "\n":
            if line:
                yield line
            line = []
        elif token == "=" and text[match.start() - 1] == ">" and line[:1] == ["#"]:
            line[-1] = ">="
        elif not token.startswith(("//", "/*")):
            line.append(token)
    if line:
        yield line


class _Preprocessor:
    def __init__(self, budget: int) -> None:
        self.tokens: list[str] = []
        self.waiting: list[str] = []  # not yet expanded, as a macro's arguments may span lines
        self.defined: list[_Macro] = []
        self._macros: dict[str, _Macro | None] = {}  # None: known not to be defined
        self._groups: list[_Group] = []
        self._undecided: list[_Group] = []
        self._budget = budget  # the tokens that expansion may still handle

    @property
    def live(self) -> bool:
        return not self._groups or self._groups[-1].live

    def flush(self) -> None:
        self.tokens += self._expand(self.waiting, ())
        self.waiting = []

    def directive(self, name: str, rest: list[str]) -> None:
        self.flush()
        if name in ("if", "ifdef", "ifndef"):
            self._groups.append(_Group(settled=not self.live))
            self._branch(name, rest)
        elif name in ("elif", "elifdef", "elifndef") and self._groups:
            self._branch(name[2:], rest)
        elif name == "else" and self._groups:
            self._branch("if", ["1"])
        elif name == "endif" and self._groups:
            self._branch("if", ["1"])
            if self._groups.pop().marked:
                self.tokens.append(END)
                self._undecided.pop()
        elif name in ("define", "undef") and rest and self.live:
            key = rest[0].removesuffix("(")
            self._macros[key] = self._define(rest) if name == "define" else None
            if self._undecided:
                self._undecided[-1].changed.append(key)

    def _define(self, tokens: list[str]) -> _Macro:
        if tokens[0].endswith("(") and ")" in tokens:
            end = tokens.index(")")
            names = "".join(tokens[1:end]).replace("...", "__VA_ARGS__").split(",")
            self.defined.append(_Macro(names, tokens[end + 1 :]))
        else:
            self.defined.append(_Macro(None, tokens[1:]))
        return self.defined[-1]

    def _branch(self, kind: str, condition: list[str]) -> None:
        group = self._groups[-1]
        while group.changed:  # outside their branch, these depend on the build
            self._macros.pop(group.changed.pop(), None)
        if kind != "if":
            condition = ["!"] * (kind == "ifndef") + ["defined", *condition]
        holds = 0 if group.settled else self._holds(condition)
        group.live = holds != 0
        group.settled |= bool(holds)
        if group.live and group.marked:
            self.tokens.append(ELSE)
        elif holds is None:
            group.marked = True
            self.tokens.append(IF)
            self._undecided.append(group)

    def _holds(self, condition: list[str]) -> int | None:
        tokens, rest = [], iter(condition)
        for token in rest:
            if token == "defined":
                if (name := next(rest, "")) == "(":
                    name, _ = next(rest, ""), next(rest, "")
                token = str(int(bool(self._macros[name]))) if name in self._macros else "unknown"
            tokens.append(token)
        return value(self._expand(tokens, ()))

    def _expand(self, tokens: list[str], active: tuple[str, ...]) -> list[str]:
        result = []
        index = 0
        while index < len(tokens):
            name = tokens[index]
            index += 1
            macro = self._macros.get(name)
            if not macro or name in active or len(active) > _MAX_NESTING or self._budget < 0:
                result.append(name)
                continue
            arguments: dict[str, list[str]] = {}
            if macro.parameters is not None:
                if tokens[index : index + 1] != ["("]:
                    result.append(name)
                    continue
                start = index
                arguments, index = _arguments(macro.parameters, tokens, index + 1)
                self._budget -= index - start
            macro.used = True
            result += self._expand(self._substitute(macro.body, arguments), (*active, name))
        return result

    def _substitute(self, body: list[str], arguments: dict[str, list[str]]) -> list[str]:
        result: list[str] = []
        previous = ""
        for token in body:
            part = arguments.get(token, [token])
            if previous == "##" and part and result and result[-1] != ",":
                part = [result.pop() + part[0], *part[1:]]
            elif previous == "#":
                part = ['"' + "".join(part) + '"']
            self._budget -= 1 + sum(map(len, part))
            if self._budget < 0:
                return []
            if token not in ("#", "##"):
                result += part
            previous = token
        return result


def _arguments(
    parameters: list[str], tokens: list[str], start: int
) -> tuple[dict[str, list[str]], int]:
    """Read a macro's arguments. Return them by parameter, and the index after them."""
    values: list[list[str]] = [[]]
    nesting, index = 0, start
    for index in range(start, len(tokens)):
        token = tokens[index]
        nesting += (token == "(") - (token == ")")
        if nesting < 0:
            break
        if token == "," and not nesting and len(values) < len(parameters):
            values.append([])
        else:
            values[-1].append(token)
    return dict(zip(parameters, values, strict=False)), index + 1
