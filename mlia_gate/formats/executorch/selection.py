"""The kernels that a firmware's selective build registers."""

import re
from typing import Literal

from msgspec import Struct

from mlia_gate.data.units import quoted
from mlia_gate.errors import GateError, NotFound

_COMMAND = r'(?ims)^[ \t]*+(\w++)[ \t]*+\(((?:"(?:[^"\\]|\\.)*+"|[^")])*+)\)'
_COMMENT = r'(?s)("(?:[^"\\]|\\.)*+")|#\[(=*)\[.*?(?:\]\2\]|\Z)|#[^\n]*'
_OPENS, _CLOSES = (
    ("if", "function", "macro", "foreach"),
    ("endif", "endfunction", "endmacro", "endforeach"),
)


class Selection(Struct, frozen=True):
    style: Literal["policy", "yaml", "cmake", "setting"]
    file: str
    name: str
    kernels: frozenset[str]
    maybe: frozenset[str] = frozenset()  # in some builds only. `$` stands for unknown ones
    everything: bool = False
    also: tuple[str, ...] = ()  # that the policy says the firmware gets in another way

    def lines(self, missing: list[str]) -> list[str]:
        """What to write, to have these too."""
        every = sorted({*missing, *(each for each in self.kernels if "." in each)})
        return {
            "policy": [f"executorch-kernels = [{', '.join(map(quoted, every))}]"],
            "yaml": [f"- op: {kernel}" for kernel in missing],
            "cmake": [f'set({self.name} "{",".join(every)}")'],
            "setting": [f'{self.name}="{",".join(every)}"'],
        }[self.style]


def names(text: str) -> frozenset[str]:
    return frozenset(filter(None, re.split(r"[\s,;\"'\\]+", text)))


def read(text: str, file: str, name: str) -> Selection:
    if not name and file.lower().endswith((".yaml", ".yml")):
        return _yaml(text, file)
    if not name:
        raise GateError(f"`{file}` is no `.yaml` file. Give the rule its variable as `name`.")
    if file.lower().endswith(("cmakelists.txt", ".cmake")):
        return _cmake(text, file, name)
    operand = r"""("[^"]*+"|'[^']*+'|\S*+)"""
    code = re.sub(r"(?m)^\s*#.*", "", text)
    found = re.findall(
        rf"""(?:\b|-D){re.escape(name)}(?::\w+)?(?:[ \t]*[:?]?=[ \t]*|"\s*:\s*){operand}""", code
    )
    if not found:
        raise NotFound(f"`{file}` does not set `{name}`.")
    lists = list(map(names, found))
    return _selection(
        "setting", file, name, frozenset.intersection(*lists), frozenset().union(*lists)
    )


def _selection(
    style: Literal["cmake", "setting"],
    file: str,
    name: str,
    sure: frozenset[str],
    maybe: frozenset[str],
) -> Selection:
    unknown = {each for each in sure | maybe if "$" in each}
    return Selection(
        style, file, name, sure - unknown, maybe - unknown | ({"$"} if unknown else set())
    )


def _yaml(text: str, file: str) -> Selection:
    """A list of `op:` and `func:` entries, or the `selected_operators.yaml` that a build writes."""
    entries = re.findall(r"""(?m)^[ \t-]*+(?:op|func):[ \t]*+["']?([\w:.]++)""", text)
    entries += re.findall(r"(?m)^[ \t]++(\w++::[\w.]++):", text)
    everything = bool(re.search(r"(?m)^include_all_operators:[ \t]*true", text))
    kernels = frozenset(each if "::" in each else f"aten::{each}" for each in entries)
    return Selection("yaml", file, "", kernels, everything=everything)


def _cmake(text: str, file: str, name: str) -> Selection:
    # For each variable, what it is sure to hold and what it may hold.
    known: dict[str, tuple[frozenset[str], frozenset[str]]] = {}
    depth = 0
    code = re.sub(_COMMENT, lambda match: match[1] or "", text)
    for command, arguments in re.findall(_COMMAND, code):
        command, words = command.lower(), arguments.split()
        depth += (command in _OPENS) - (command in _CLOSES)
        appends = command in ("list", "string") and words[:1] == ["APPEND"]
        if not ((command == "set" or appends) and words[appends:]):
            continue
        variable, *rest = words[appends:]
        written = re.split(r"\s(?:CACHE|PARENT_SCOPE)\b", " " + " ".join(rest))[0]
        sure = maybe = names(re.sub(r"(\$\{\w+\})", r" \1 ", written))
        for used in [each for each in sure if each[2:-1] in known and each.startswith("${")]:
            sure = sure - {used} | known[used[2:-1]][0]
            maybe = maybe - {used} | known[used[2:-1]][1]
        was, might = known.get(variable, (frozenset() if appends else sure, frozenset()))
        if appends:
            known[variable] = was if depth > 0 else was | sure, might | maybe
        else:
            known[variable] = (was & sure, might | maybe) if depth > 0 else (sure, maybe)
        if len(maybe) > 10_000:
            raise GateError(f"`{variable}` in `{file}` has over 10,000 names.")
    if name not in known:
        raise NotFound(f"`{file}` does not set `{name}`.")
    return _selection("cmake", file, name, *known[name])
