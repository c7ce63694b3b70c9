"""A TOML table that knows where it is, so that each error can name the place."""

import re
import tomllib
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from mlia_gate.errors import GateError, suggest

_T = TypeVar("_T")


class PolicyError(GateError):
    """An error that already names its place."""


class Section:
    def __init__(self, values: dict[str, Any], file: str, place: str = "") -> None:
        self.values, self._file, self._place = values, file, place

    @classmethod
    def parse(cls, data: bytes, file: str) -> "Section":
        try:
            return cls(tomllib.loads(data.decode("utf-8-sig")), file)
        except UnicodeDecodeError:
            raise PolicyError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            hint = 'Text and units go in straight quotes, as in `max-sram = "512 KiB"`.'
            if re.search(rb"\r(?!\n)|\xc2\xa0|```", data):
                hint = "Look for a no-break space, a lone carriage return or a Markdown fence."
            elif "\\" in str(error) or "hex" in str(error):
                hint = "A backslash in double quotes starts an escape. Write paths with `/`."
            elif "overwrite" in str(error) or "twice" in str(error):
                hint = "A key or a table may be given only once."
            raise PolicyError(f"{file} is not valid TOML: {error}. {hint}") from None

    def error(self, key: str, message: str) -> PolicyError:
        place = f"{self._place}{key}".removesuffix(".")
        return PolicyError(": ".join(filter(None, (self._file, place, message))))

    def only(self, keys: Collection[str], noun: str = "key") -> None:
        for key in self.values:
            if key not in keys:
                raise self.error(key, f"unknown {noun}. {suggest(key, keys)}")

    def get(self, key: str, parse: Callable[[Any], _T]) -> _T | None:
        try:
            return parse(self.values[key]) if key in self.values else None
        except PolicyError:
            raise
        except GateError as error:
            raise self.error(key, str(error)) from None

    def need(self, key: str, parse: Callable[[Any], _T], example: str) -> _T:
        value = self.get(key, parse)
        if value is None:
            raise self.error(key, f"this key is missing. Add it, as in `{key} = {example}`.")
        return value

    def table(self, key: str) -> "Section":
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            raise self.error(key, f"this takes a table, written [{self._place}{key}].")
        return Section(values, self._file, f"{self._place}{key}.")

    def tables(self, key: str) -> Iterator["Section"]:
        items = self.values.get(key, [])
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise self.error(key, f"this takes tables, each written [[{key}]].")
        for number, item in enumerate(items, 1):
            yield Section(item, self._file, f"{self._place}{key}[{number}].")
