"""The kinds of value that a rule takes: how each is read, shown and compared."""

import operator
import posixpath
import re
import warnings
from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct

from mlia_gate.data import units
from mlia_gate.data.references import Reference
from mlia_gate.errors import GateError, suggest
from mlia_gate.formats.tflite.schema import TYPES

Schema = dict[str, Any]


class Kind(Struct, frozen=True, eq=False):
    parse: Callable[[object], Any]
    schema: Schema
    show: Callable[[Any], str] = str
    # Whether the first value lets through what the second does not.
    looser: Callable[[Any, Any], bool] = operator.ne
    plain: "Kind | None" = None  # the same kind, less references to the firmware

    @property
    def numeric(self) -> bool:
        return "minimum" in (self.plain or self).schema


class Growth(Struct, frozen=True):
    """How much a figure may grow: a share of the base's, or an amount."""

    share: float = 0.0
    amount: float = 0.0

    def allowed(self, before: float) -> float:
        return before * self.share + self.amount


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


def model(value: object) -> str:
    """The path of one model."""
    name = posixpath.normpath(path(value))
    if "*" in name:
        raise GateError("this takes one model, not a pattern.")
    return name


def choice(value: object, options: Collection[str], otherwise: str = "") -> str:
    """Return the option that a value names. `otherwise` is as for `suggest`."""
    name = text(value)
    for option in options:
        if option.lower() == name.lower():
            return option
    raise GateError(f"`{name}` is not known. {suggest(name, options, otherwise)}")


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


def _share_of_growth(value: object) -> float:
    """A share by which something may grow, which may be over 100%."""
    if isinstance(value, str) and value.strip().endswith("%"):
        return units.parse_ratio(value, most=1e6)
    if isinstance(value, int | float) and value >= 1:
        raise GateError('this is ambiguous. Write a share, such as "700%" for 8 times as large.')
    return _change(value)


def _growth(parse_amount: Callable[[object], float], show: Callable[[float], str]) -> Kind:
    def parse(value: object) -> Growth:
        if str(value).strip().endswith("%"):
            return Growth(share=_share_of_growth(value))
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


def _time(milliseconds: float) -> str:
    return f"{milliseconds * 1000:g} µs" if 0 < milliseconds < 1 else f"{milliseconds:g} ms"


def _list(parse: Callable[[object], object]) -> Kind:
    return Kind(
        parse,
        TEXTS,
        lambda names: ", ".join(names) or "none",
        lambda new, old: bool({*new} - {*old}),
    )


def _reference(
    value: dict[str, object],
    required: tuple[str, ...],
    optional: Collection[str],
    also: Callable[[object], tuple[str, ...]],
) -> Reference:
    known = (*required, *optional)
    for key in value.keys() - set(known):
        raise GateError(f"`{key}` is not known here. {suggest(key, known)}")
    for key in required:
        if key not in value:
            example = _SIZE_EXAMPLE if "pattern" in optional else _FILE_EXAMPLE
            raise GateError(f"`{key}` is missing, as in `{example}`.")
    if "pattern" in optional and "name" not in value and "pattern" not in value:
        raise GateError(f"`name` is missing, as in `{_SIZE_EXAMPLE}`. Or give a `pattern`.")
    if "pattern" in value and "name" in value:
        raise GateError("`pattern` takes the place of `name`. Keep one of them.")
    defines = None
    if "defines" in value:
        defines = tuple(each.removeprefix("-D") for each in texts(value["defines"]))
    for each in defines or ():
        if not re.fullmatch(r"![A-Za-z_]\w*|[A-Za-z_{][\w{}]*(\([\w, ]*\))?(=[^\n\r]*)?", each):
            raise GateError(f'"{each}" is not a define such as "ARM_NPU", "MODEL=2" or "!BIG".')
    return Reference(
        path(value["from"]) if "from" in value else "",
        text(value["name"]) if "name" in value else "",
        defines,
        tuple(map(path, texts(value.get("include-dirs", [])))),
        also(value.get("also", [])),
        _pattern(value["pattern"]) if "pattern" in value else "",
    )


def _pattern(value: object) -> str:
    """Check that a value is a regular expression with one group."""
    example = r"'ARENA_SIZE\s+(\w+)'"
    if not isinstance(value, str) or "\b" in value:
        raise GateError(f"`pattern` takes a regular expression in single quotes, as in {example}.")
    if len(value) > _LONGEST_PATTERN:
        raise GateError(f"`pattern` is over the limit of {_LONGEST_PATTERN:,} characters.")
    try:
        # Python only warns of what it reads otherwise than grep does, such as `[[:digit:]]`.
        with warnings.catch_warnings(action="error"):
            groups = re.compile(value).groups
    except (re.error, Warning, ValueError, OverflowError, RecursionError) as error:
        raise GateError(f"`pattern` is no regular expression of Python's: {error}.") from None
    if groups != 1:
        raise GateError(
            f"`pattern` has {groups} groups. It needs one, around the value, as in {example}. "
            "Write any other as `(?:...)`."
        )
    return value


def _or_reference(
    kind: Kind,
    *required: str,
    more: Schema | None = None,
    also: Callable[[object], tuple[str, ...]] = words,
) -> Kind:
    """A kind that may also be written as a table, which names a place in the firmware."""
    optional = {"defines": TEXTS, "include-dirs": TEXTS, **(more or {})}

    def parse(value: object) -> object:
        if isinstance(value, dict):
            return _reference(value, required, optional, also)
        return kind.parse(value)

    def looser(new: object, old: object) -> bool:
        is_named = isinstance(new, Reference) or isinstance(old, Reference)
        return new != old if is_named else kind.looser(new, old)

    keys = dict.fromkeys(required, TEXT.schema) | optional
    table = {"type": "object", "properties": keys, "additionalProperties": False}
    if "pattern" in optional:
        table["oneOf"] = [{"required": ["name"]}, {"required": ["pattern"]}]
    return Kind(
        parse,
        {"anyOf": [kind.schema, table | {"required": list(required)}]},
        lambda value: str(value) if isinstance(value, Reference) else kind.show(value),
        looser,
        plain=kind,
    )


def _kernels(value: object) -> Reference | tuple[str, ...]:
    if isinstance(value, str) and value.strip().lower().endswith((".yaml", ".yml")):
        return Reference(path(value))
    return _kernel_names(value)


def _kernel_names(value: object) -> tuple[str, ...]:
    names = tuple(name for word in words(value) for name in word.split())
    for name in (name for name in names if "::" not in name):
        raise GateError(f'"{name}" is no kernel, such as "aten::add.out", and no `.yaml` file.')
    return names


def one_of(options: Collection[str], otherwise: str = "") -> Kind:
    return Kind(lambda value: choice(value, options, otherwise), {"enum": list(options)})


TEXTS: Schema = {"type": ["array", "string"], "items": {"type": "string"}}
_FILE_EXAMPLE = '{ from = "src/ops.cc" }'
_SIZE_EXAMPLE = '{ from = "src/main.cc", name = "kTensorArenaSize" }'
_LONGEST_PATTERN = 1000
_QUANTITY: Schema = {"type": ["string", "number"], "minimum": 0}
_RATIO = _QUANTITY | {"maximum": 1}

FLAG = Kind(_flag, {"const": True})
TEXT = Kind(text, {"type": "string"})
PATH = Kind(path, {"type": "string"})
MIN_RATIO = Kind(units.parse_ratio, _RATIO, _percent, operator.lt)
MAX_RATIO = Kind(_change, _RATIO, _percent, operator.gt)
SHARE_GROWTH = Kind(_share_of_growth, _RATIO, _percent, operator.gt)
COUNT = Kind(units.parse_count, _QUANTITY, units.show_count, operator.gt)
NUMBER = Kind(units.parse_number, _QUANTITY, "{:g}".format, operator.gt)
SIZE = Kind(units.parse_size, _QUANTITY, units.show_limit, operator.gt)
TIME = Kind(units.parse_time, _QUANTITY | {"type": "string"}, _time, operator.gt)
SIZE_GROWTH = _growth(units.parse_size, units.show_limit)
TIME_GROWTH = _growth(units.parse_time, _time)
COUNT_GROWTH = _growth(units.parse_count, units.show_count)
BUDGET = _or_reference(SIZE, "from", more={"name": TEXT.schema, "pattern": TEXT.schema})
_NAME_AND_ALSO = {"name": TEXT.schema, "also": TEXTS}
RESOLVER = _or_reference(
    Kind(lambda value: Reference(path(value)), PATH.schema), "from", more=_NAME_AND_ALSO
)
ARRAY = _or_reference(Kind(lambda value: _flag(value) and Reference(), FLAG.schema))
KERNELS = _or_reference(_list(_kernels), "from", more=_NAME_AND_ALSO, also=_kernel_names)
OPERATORS = _list(words)
TENSOR_TYPES = _list(_types)
