"""Work out an integer expression of C. None stands for a value that is not known.

Numbers have no types here. So what would depend on one, such as the quotient of a negative number
or anything beyond 32 bits, is not known.
"""

import operator
import re
from collections.abc import Callable

_MOST_TOKENS = 200
_WIDTHS = {"char": 1, "byte": 1, "bool": 1, "short": 2, "float": 4, "double": 8}
_WIDTHS |= dict.fromkeys(["int", "long", "unsigned", "size_t", "uintptr_t"], 4)
_WIDTHS |= {f"{sign}int{8 * size}_t": size for sign in ("", "u") for size in (1, 2, 4, 8)}
_NEED_A_SIGN = ("/", "%", ">>", "<", ">", "<=", ">=")
# From the loosest to the tightest.
_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": operator.lshift, ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.floordiv, "%": operator.mod},
]
_BINARY = {sign: (level, work) for level, row in enumerate(_LEVELS) for sign, work in row.items()}
_UNARY: dict[str, Callable[[int], int]]
_UNARY = {"!": operator.not_, "-": operator.neg, "+": operator.pos, "~": operator.invert}


def value(tokens: list[str]) -> int | None:
    """A name is unknown, though `0 && name` is 0."""
    if len(tokens) > _MOST_TOKENS:
        return None
    # These are two tokens each, since a `>` may also close a template.
    text = re.sub(r"<\0<|>\0[>=]", lambda pair: pair[0][::2], "\0".join(tokens))
    parser = _Parser(text.split("\0"))
    try:
        found = parser.expression()
    except (SyntaxError, RecursionError):
        return None
    return None if parser.rest else found


def width(type: list[str]) -> int | None:
    """Return the bytes of a plain type on a 32-bit core."""
    words = [word for word in type if word not in ("std", "::", "const", "signed")]
    sized = " ".join([word for word in words if word not in ("unsigned", "int")] or words[:1])
    return 8 if sized == "long long" else _WIDTHS.get(sized)


def is_type(word: str) -> bool:
    return word in _WIDTHS


def converted(number: int | None, type: list[str]) -> int | None:
    """A number that its type cannot hold is unknown."""
    size = width(type or ["long", "long"])
    if number is None or size is None or {"float", "double"}.intersection(type):
        return None
    unsigned = any(word.startswith(("u", "size_t", "bool")) for word in type)
    bits = 1 if "bool" in type else 8 * size - (not unsigned)
    return number if (0 if unsigned else -(2**bits)) <= number < 2**bits else None


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.rest = tokens[::-1]

    def _takes(self, *choices: str) -> str:
        return self.rest.pop() if self.rest and self.rest[-1] in choices else ""

    def _closed(self, number: int | None, closing: str) -> int | None:
        if not self._takes(closing):
            raise SyntaxError
        return number

    def expression(self) -> int | None:
        condition = self._binary(0)
        if not self._takes("?"):
            return condition
        yes, no = self._closed(self.expression(), ":"), self.expression()
        if condition is None:
            return yes if yes == no else None
        return yes if condition else no

    def _binary(self, loosest: int) -> int | None:
        left = self._unary()
        while self.rest and _BINARY.get(self.rest[-1], (-1,))[0] >= loosest:
            sign = self.rest.pop()
            left = _apply(sign, left, self._binary(_BINARY[sign][0] + 1))
        return left

    def _type(self) -> list[str]:
        return list(iter(lambda: self._takes(*_WIDTHS, "std", "::", "const", "signed"), ""))

    def _unary(self) -> int | None:
        if sign := self._takes(*_UNARY):
            operand = self._unary()
            return None if operand is None else int(_UNARY[sign](operand))
        if self._takes("sizeof") and self._takes("("):
            return self._closed(width(self._type()), ")")
        if opening := self._takes("(") or (self._takes("static_cast") and self._takes("<")):
            if not (type := self._type()):
                return self._closed(self.expression(), ")")
            self._closed(0, ")" if opening == "(" else ">")
            return converted(self._unary(), type)
        if type := self._type():
            return converted(self._unary(), type)
        if self._takes("{"):
            return self._closed(self.expression(), "}")
        return self._word()

    def _word(self) -> int | None:
        word = self.rest.pop() if self.rest else ""
        if not word[:1].isalnum() and not word.startswith("_"):
            raise SyntaxError
        if word.isidentifier() and self._takes("("):  # a call
            nesting = 1
            while nesting and self.rest:
                nesting += {"(": 1, ")": -1}.get(self.rest.pop(), 0)
            return None
        return _literal(word)


def _literal(token: str) -> int | None:
    digits = token.replace("'", "").lower().rstrip("ulz")
    if re.fullmatch("0x[0-9a-f]{1,16}|0b[01]{1,64}|0[0-7]{0,22}|[1-9][0-9]{0,18}", digits):
        return int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
    return {"true": 1, "false": 0}.get(token)


def _apply(sign: str, a: int | None, b: int | None) -> int | None:
    if sign == "&&" and 0 in (a, b):
        return 0
    if sign == "||" and (a or b):
        return 1
    if a is None or b is None or (sign in ("/", "%") and not b):
        return None
    needs_types = min(a, b) < 0 and sign != "&" and (sign in _NEED_A_SIGN or max(a, b) >= 2**31)
    if needs_types or (sign in ("<<", ">>") and not 0 <= b < 31):
        return None
    result = int(_BINARY[sign][1](a, b))
    return result if abs(result) < 2**32 else None
