"""The kinds of value that a rule takes: how each is read, shown and compared."""

import operator
from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from mlia_gate.data import units
from mlia_gate.errors import GateError, Unknown, suggest
from mlia_gate.formats.tflite.schema import TYPES

Schema = dict[str, Any]


class Kind(Struct, frozen=True, eq=False):
    parse: Callable[[object], Any]
    schema: Schema
    show: Callable[[Any], str] = str
    # Whether the first value lets through what the second does not.
    looser: Callable[[Any, Any], bool] = operator.ne

    @property
    def numeric(self) -> bool:
        return "minimum" in self.schema


class Growth(Struct, frozen=True):
    """How much a figure may grow: a share of the base's, or an amount."""

    share: float = 0.0
    amount: float = 0.0

    def allowed(self, before: float) -> float:
        return before * self.share + self.amount


class Text(Struct, frozen=True):
    """The file that a limit of the kind PATH names, as its rule is given it."""

    name: str
    contents: str | Unknown


def text(value: object) -> str:
    if isinstance(value, list):
        raise GateError("this takes one value, not a list.")
    if not isinstance(value, str) or not value.strip():
        raise GateError("this takes text in quotes.")
    return value.strip()


def texts(value: object) -> tuple[str, ...]:
    """A list of strings. One string is a list of one."""
    if not isinstance(value, str | list):
        raise GateError('this takes a list of text in quotes, such as ["a", "b"].')
    return tuple(map(text, [value] if isinstance(value, str) else value))


def path(value: object) -> str:
    if not isinstance(value, str):
        raise GateError("this takes a path in quotes.")
    if any(character < " " for character in value):
        raise GateError("a backslash in double quotes starts an escape. Write paths with `/`.")
    return text(value).replace("\\", "/")


def choice(value: object, options: Collection[str]) -> str:
    name = text(value)
    for option in options:
        if option.lower() == name.lower():
            return option
    raise GateError(f"`{name}` is not known. {suggest(name, options)}")


def words(value: object) -> tuple[str, ...]:
    """Names that hold no comma, so that `"a, b"` can only mean two."""
    return tuple(text(word) for item in texts(value) for word in item.split(","))


def _flag(value: object) -> bool:
    if value is not True:
        raise GateError("this takes true or false, without quotes.")
    return True


def _types(value: object) -> tuple[str, ...]:
    if not (names := words(value)):
        raise GateError('this needs at least one type, such as ["int8"].')
    return tuple(choice(name, TYPES) for name in names)


def _change(value: object) -> float:
    """A ratio by which something may move, where a bare 1 hardly means all of it."""
    ratio = units.parse_ratio(value)
    if ratio == 1 and "%" not in str(value):
        raise GateError('1 is ambiguous. Write "1%" or "100%".')
    return ratio


def _growth(parse_amount: Callable[[object], float], show: Callable[[float], str]) -> Kind:
    def parse(value: object) -> Growth:
        if isinstance(value, str) and value.strip().endswith("%"):
            return Growth(share=units.parse_ratio(value, most=1e6))
        if value == 0 or (isinstance(value, float) and value <= 1):
            return Growth(share=_change(value))
        return Growth(amount=parse_amount(value))

    return Kind(
        parse,
        _QUANTITY,
        lambda growth: show(growth.amount) if growth.amount else _percent(growth.share),
        lambda new, old: bool(new.share > old.share or new.amount > old.amount),
    )


def _percent(ratio: float) -> str:
    return f"{ratio * 100:.10g}%"


def _list(parse: Callable[[object], tuple[str, ...]]) -> Kind:
    return Kind(
        parse,
        TEXTS,
        lambda names: ", ".join(names) or "none",
        lambda new, old: bool({*new} - {*old}),
    )


def one_of(options: Collection[str]) -> Kind:
    return Kind(lambda value: choice(value, options), {"enum": list(options)})


TEXTS: Schema = {"type": ["array", "string"], "items": {"type": "string"}}
_QUANTITY: Schema = {"type": ["string", "number"], "minimum": 0}
_RATIO = _QUANTITY | {"maximum": 1}

FLAG = Kind(_flag, {"const": True})
TEXT = Kind(text, {"type": "string"})
PATH = Kind(path, {"type": "string"})
MIN_RATIO = Kind(units.parse_ratio, _RATIO, _percent, operator.lt)
MAX_RATIO = Kind(_change, _RATIO, _percent, operator.gt)
COUNT = Kind(units.parse_count, _QUANTITY, units.show_count, operator.gt)
NUMBER = Kind(units.parse_number, _QUANTITY, "{:g}".format, operator.gt)
SIZE = Kind(units.parse_size, _QUANTITY, units.show_limit, operator.gt)
TIME = Kind(units.parse_time, _QUANTITY | {"type": "string"}, "{:g} ms".format, operator.gt)
SIZE_GROWTH = _growth(units.parse_size, units.show_limit)
TIME_GROWTH = _growth(units.parse_time, "{:g} ms".format)
OPERATORS = _list(words)
TENSOR_TYPES = _list(_types)
