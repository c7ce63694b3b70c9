"""Read the list of kernels from the files of a selective build."""

import re
from collections.abc import Collection
from typing import Literal

from mlia_gate.errors import GateError, NotFound
from mlia_gate.formats.executorch import cmake
from mlia_gate.formats.executorch.cmake_effects import UNKNOWN
from mlia_gate.formats.executorch.selected import WAY_OUT, Selection

_YAML_ENTRY = r"""(?m)^[ \t{-]*+["']?(?:op|func)["']?[ \t]*+:[ \t]*+["']?(?P<kernel>[\w:.]*+)"""


def read(text: str, file: str, name: str) -> Selection:
    if not name and file.lower().endswith((".yaml", ".yml")):
        return _yaml(text, file)
    if not name:
        raise GateError(f"`{file}` is no `.yaml` file. Give the rule its variable as `name`.")
    if file.lower().endswith(("cmakelists.txt", ".cmake")):
        return _cmake(text, file, name)
    return _setting(text, file, name)


def _yaml(text: str, file: str) -> Selection:
    """Read `op:` and `func:` entries, or the `selected_operators.yaml` that a build writes."""
    entries = re.findall(r"(?m)^[ \t]++(\w++::[\w.]++):", text)
    for entry in re.finditer(_YAML_ENTRY, text):
        if not entry["kernel"]:
            line = text.count("\n", 0, entry.start()) + 1
            raise GateError(
                f"line {line} of `{file}` names no kernel. Write it as `- op: add.out`, on one "
                "line and with plain spaces."
            )
        entries.append(entry["kernel"])
    everything = bool(re.search(r"(?m)^include_all_operators:[ \t]*true", text))
    kernels = frozenset(each if "::" in each else f"aten::{each}" for each in entries)
    return Selection("yaml", file, "", kernels, everything=everything)


def _cmake(text: str, file: str, name: str) -> Selection:
    try:
        possible = cmake.possible_values(text, name)
    except GateError as error:
        raise GateError(f"`{file}` cannot be read: {error} {WAY_OUT}") from None
    if possible is None:
        raise NotFound(f"`{file}` does not set `{name}`.")
    return _selection("cmake", file, name, possible.values, possible.doubt)


def _setting(text: str, file: str, name: str) -> Selection:
    """Read each `NAME=...` of a script, or `"NAME": "..."` of a preset."""
    operand = r"""(?:\\?"([^"]*+)"|'([^']*+)'|([^\s"']*+))"""
    code = re.sub(r"(?m)^[ \t]*+#.*|\\\n", "", text)
    found = re.findall(
        rf"""(?:\b|-D){re.escape(name)}(?::\w+)?(?:[ \t]*[:?]?=[ \t]*|"\s*:\s*){operand}""", code
    )
    if not found:
        raise NotFound(f"`{file}` does not set `{name}`.")
    values = {"".join(forms).replace("\\", "").replace("$", UNKNOWN) for forms in found}
    return _selection("setting", file, name, values, "the build")


def _selection(
    style: Literal["cmake", "setting"], file: str, name: str, values: Collection[str], doubt: str
) -> Selection:
    """Return the kernels of a list that has any one of these values."""
    builds = [_as_executorch_splits(value) for value in values]
    in_any = frozenset().union(*builds)
    known = {entry for entry in in_any if UNKNOWN not in entry}
    run_together = {entry for entry in known if len(entry.split()) > 1}
    names = frozenset(known - run_together)
    in_all = names.intersection(*builds)
    lost = frozenset(part for entry in run_together for part in entry.split())
    return Selection(style, file, name, in_all, names - in_all, known != in_any, doubt, lost)


def _as_executorch_splits(value: str) -> frozenset[str]:
    """Split on commas if there is one, and else on spaces. CMake turns a `;` into a space."""
    if UNKNOWN in value and "," not in value:  # the unknown part may bring a comma
        return frozenset([UNKNOWN])
    entries = value.replace(";", " ").split("," if "," in value else " ")
    return frozenset(filter(None, map(str.strip, entries)))
