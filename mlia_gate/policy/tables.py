"""Read TOML tables into structs. Each field's annotation says how its key is read.

The JSON Schema follows from the same annotations. msgspec's own decoder would need a wrapper class
for each kind of value, and leaves the names of a table's keys out of its errors.
"""

import contextlib
import datetime
import functools
import numbers
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

from msgspec import Struct

from mlia_gate.data.targets import Target
from mlia_gate.data.units import quoted
from mlia_gate.errors import GateError, Unknown, suggest
from mlia_gate.policy.citing import citations
from mlia_gate.rules.values import Kind, Schema

_Table = TypeVar("_Table", bound=Struct)


class Context(Struct):
    """What the keys of one policy share while it is read."""

    folder: str
    reader: Callable[[str], bytes | None]  # by absolute path; None if there is no such file
    profiles: dict[str, Target] = {}
    releases: dict[str, str] = {}  # of Vela, for the profiles that name one
    why_unbuilt: Callable[[list[str]], Unknown | None] = lambda paths: None  # as a Tree has it
    files: set[str] = set()
    written: dict[tuple[str, object], object] = {}  # by a rule and its limit, the value in TOML

    def note(self, name: str) -> str:
        """Remember a file that the policy names, and return its absolute path."""
        path = os.path.normpath(os.path.join(self.folder, name))
        self.files.add(path)
        return path

    def read(self, name: str) -> bytes:
        path = self.note(name)
        data = self.reader(path)
        if data is None:
            missing = GateError(f"`{name}` does not exist. Paths start at the policy's folder.")
            raise self.why_unbuilt([path]) or missing
        return data


class Key(Struct, frozen=True, eq=False):
    read: Callable[[Any, Context], Any]
    schema: Schema
    example: str = ""  # for a key that is required


class BadKey(GateError):
    def __init__(self, place: str, message: str) -> None:
        super().__init__(f"{place}: {message}")
        self.place, self.message = place, message


class BadTable(GateError):
    """An error in one of a list of tables. Its citation says in full where that is."""

    def __init__(self, citation: str, error: GateError) -> None:
        super().__init__(f"in {citation}{',' if isinstance(error, BadKey) else ':'} {error}")


@contextlib.contextmanager
def under(key: str) -> Iterator[None]:
    """Make an error name the key that it is about."""
    try:
        yield
    except BadTable:
        raise
    except BadKey as error:
        raise BadKey(f"{key}.{error.place}", error.message) from None
    except GateError as error:
        raise BadKey(key, str(error)) from None


def parse(data: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise GateError("this is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        hint = 'Text and units go in straight quotes, as in `max-sram = "512 KiB"`.'
        if re.search(rb"\r(?!\n)|\xc2\xa0|```", data):
            hint = "Look for a no-break space, a lone carriage return or a Markdown fence."
        elif "\\" in str(error) or "hex" in str(error):
            hint = "A backslash in double quotes starts an escape. Write paths with `/`."
        elif "overwrite" in str(error) or "twice" in str(error):
            hint = "A key or a table may be given only once."
        raise GateError(f"this is not valid TOML: {error}. {hint}") from None


def from_python(value: object) -> object:
    """Return a value as TOML would give it. Tuples, paths and numpy's numbers are welcome."""
    if isinstance(value, Mapping):
        converted = {}
        for key, item in value.items():
            with under(str(key)):
                converted[str(key)] = from_python(item)
        return converted
    if isinstance(value, list | tuple):
        return list(map(from_python, value))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | bool | datetime.date):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise GateError(
        f"a policy holds text, numbers, flags, lists and mappings, and no `{type(value).__name__}`."
    )


def entries(
    value: object,
    known: Collection[str] | None = None,
    hints: Mapping[str, str] = {},
    otherwise: str = "",
) -> dict[str, Any]:
    """Check that a value is a table.

    `hints` explain keys that belong elsewhere. `otherwise` is said of one that is near no key.
    """
    if not isinstance(value, dict):
        raise GateError("this takes a table, with its name in single brackets.")
    for key in value:
        if known is not None and key not in known:
            unknown = f"this is not known. {suggest(key, known, otherwise)}"
            raise BadKey(key, hints.get(key, unknown))
    return value


@functools.cache
def keys_of(struct: type[Struct]) -> dict[str, Key]:
    return {
        field.replace("_", "-"): annotation.__metadata__[0]
        for field, annotation in struct.__annotations__.items()
        if hasattr(annotation, "__metadata__")
    }


def read(struct: type[_Table], value: object, context: Context, **given: object) -> _Table:
    """Read a table into a struct whose annotations say how."""
    keys = keys_of(struct)
    written = entries(value, keys, getattr(struct, "hints", {}), getattr(struct, "otherwise", ""))
    return struct(**given, **_fields(keys, written, context))


def _fields(keys: Mapping[str, Key], value: object, context: Context) -> dict[str, Any]:
    """Read a table's keys in the given order, so that a later one may refer to an earlier one."""
    written, fields = entries(value, keys), {}
    for name, key in keys.items():
        with under(name):
            if name in written:
                fields[name.replace("-", "_")] = key.read(written[name], context)
            elif key.example:
                raise GateError(f"this key is missing. Add it, as in `{name} = {key.example}`.")
    return fields


def of(kind: Kind, example: str = "") -> Key:
    return Key(lambda value, _: kind.parse(value), kind.schema, example)


def table(struct: type[Struct]) -> Key:
    """Return the key of a table that is read into this struct."""
    return Key(functools.partial(read, struct), _table_schema(keys_of(struct)))


def table_of(build: Callable[..., object], keys: Mapping[str, Key]) -> Key:
    """Return the key of a table with these keys, whose values are passed to `build`."""
    return Key(lambda value, context: build(**_fields(keys, value, context)), _table_schema(keys))


def _table_schema(keys: Mapping[str, Key]) -> Schema:
    schema = closed({name: key.schema for name, key in keys.items()})
    return schema | {"required": [name for name, key in keys.items() if key.example]}


def tables(one_table: Key, noun: str, label: Callable[[dict[str, Any], Context], str]) -> Key:
    """Return the key of a list of tables, which is written with the noun's plural in [[ ]].

    `label` reads what an error cites a table by. It raises if those keys are missing or broken.
    """

    def label_of(item: object, context: Context) -> str:
        try:
            return label(entries(item), context)
        except GateError:
            return ""

    def read_each(value: object, context: Context) -> tuple[object, ...]:
        if not isinstance(value, list):
            raise GateError(f"this takes tables, each written [[{noun}s]].")
        found = []
        for index, item in enumerate(value):
            try:
                found.append(one_table.read(item, context))
            except GateError as error:
                labels = [label_of(other, context) for other in value]
                raise BadTable(citations(noun, labels)[index], error) from None
        return tuple(found)

    return Key(read_each, {"type": "array", "items": one_table.schema})


def as_toml(value: object) -> str:
    """Write a value of a rule as it stands after the `=`."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {as_toml(item)}' for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_toml, value))}]"
    return quoted(value) if isinstance(value, str) else str(value).lower()


def closed(properties: Mapping[str, Schema]) -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": properties}
