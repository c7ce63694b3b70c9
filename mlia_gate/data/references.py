"""A place in the firmware that the policy names in place of a value."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.results import Origin
from mlia_gate.data.units import quoted
from mlia_gate.errors import GateError, Unknown

_PLACEHOLDER = r"\{(folder|stem)\}"


class Reference(Struct, frozen=True):
    path: str = ""  # from the policy's folder
    name: str = ""
    defines: tuple[str, ...] | None = None
    include_dirs: tuple[str, ...] = ()
    also: tuple[str, ...] = ()  # the kernels that the firmware has besides those listed there
    pattern: str = ""  # a regular expression with one group, in place of a name

    def filled(self, folder: str, stem: str) -> "Reference":
        """With a model's own `{folder}` and `{stem}`."""

        def fill(text: str, written: Callable[[str], str] = str) -> str:
            values = {"folder": written(folder), "stem": written(stem)}
            return re.sub(_PLACEHOLDER, lambda match: values[match[1]], text)

        return replace(
            self,
            path=fill(self.path).removeprefix("./"),
            name=fill(self.name),
            defines=self.defines and tuple(map(fill, self.defines)),
            include_dirs=tuple(map(fill, self.include_dirs)),
            pattern=fill(self.pattern, re.escape),
        )

    def with_paths(self, moved: Callable[[str], str]) -> "Reference":
        """Return it with its file and each of its include folders under another name."""
        folders = tuple(map(moved, self.include_dirs))
        return replace(self, path=moved(self.path), include_dirs=folders)

    def as_toml(self) -> str:
        """Return the table that a policy writes for this."""
        texts = {"from": self.path, "name": self.name, "pattern": self.pattern}
        lists = {
            "defines": self.defines,
            "include-dirs": self.include_dirs or None,
            "also": self.also or None,
        }
        keys = [f"{key} = {_as_string(text)}" for key, text in texts.items() if text]
        for key, items in lists.items():
            if items is not None:
                keys.append(f"{key} = [{', '.join(map(_as_string, items))}]")
        return f"{{ {', '.join(keys)} }}"

    def __str__(self) -> str:
        parts = (self.name, self.pattern, self.path)
        place = " in ".join(f"`{part}`" for part in parts if part) or "true"
        if self.also:
            place += f" and also {', '.join(self.also)}"
        if self.defines is None:
            return place
        return f"{place} with the defines [{', '.join(self.defines)}]"


class WayOut(Struct, frozen=True):
    """Another reference that the gate can follow, where it cannot follow the policy's."""

    when: str  # a sentence that says what it does, or when it is the right one
    reference: Reference


class Refusal(GateError):
    """The firmware does not show a value for certain. The message names the cause."""

    def __init__(
        self, reason: str, *ways_out: WayOut, is_gone: bool = False, macros: Iterable[str] = ()
    ) -> None:
        """`is_gone` says that the file, or the name, is not in the firmware at all.

        `macros` are those that the value waits for, and that the build may define.
        """
        super().__init__(reason)
        self.ways_out, self.is_gone, self.macros = ways_out, is_gone, tuple(macros)

    def for_rule(self, rule: str) -> Unknown:
        """Return this as a rule's error, with each way out as a line of the policy."""
        if not self.ways_out:
            return Unknown("unchecked", str(self))
        lines: list[str] = []
        for way in self.ways_out:
            lines += (f"# {way.when}", f"{rule} = {way.reference.as_toml()}")
        advice = f"Write {'this' if len(self.ways_out) == 1 else 'one of these'} in the policy:"
        return Unknown("unchecked", str(self), advice, code=tuple(lines))


def _as_string(text: str) -> str:
    """Write a string in TOML. Single quotes spare a pattern's backslashes an escape."""
    is_plainer = re.search(r'["\\]', text) and text.isprintable() and "'" not in text
    return f"'{text}'" if is_plainer else quoted(text)


class Reading(Struct, frozen=True):
    """What a reference stands for in the firmware."""

    value: Any  # an Unknown or a Refusal, if it could not be read
    files: frozenset[str]  # each path that was looked at, also where nothing was found
    origin: Origin | None = None
    is_gone: bool = False  # the file or the name is not in the firmware
