"""Write the shortest reference that reads a size or a resolver as the project builds it."""

import contextlib
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.advise.first_policy import branches
from mlia_gate.advise.first_policy.projects import Project
from mlia_gate.data.references import Reading, Reference, Refusal
from mlia_gate.errors import GateError
from mlia_gate.formats.limits.offers import is_counted
from mlia_gate.plan.firmware import Firmware
from mlia_gate.rules import values
from mlia_gate.rules.resolver import Registrations

_MOST_ROUNDS = 24
ADD_NPU = "AddEthosU"
_PROBE = 4096  # a value for a macro, to see what the size makes of it


class Wire(Struct, frozen=True):
    """A limit that the gate can read from the firmware."""

    reference: Reference
    size: int = 0  # today, if it is one
    doubt: str = ""  # why the build may have another
    registers: frozenset[str] = frozenset()  # what its calls register, if it is a resolver


class Reader:
    """Reads through one project. Its methods raise a GateError that says why they cannot."""

    def __init__(self, firmware: Firmware, project: Project) -> None:
        self._firmware, self._project = firmware, project

    def sizes(self, where: Reference) -> list[Wire]:
        """Return a size. If projects set the macro that gives it, return the size in each."""
        if where.path.lower().endswith(".conf"):
            return list(self._followed(where)) or [self._resolved(values.BUDGET, where)]
        wire = self._resolved(values.BUDGET, where)
        for define in wire.reference.defines or ():
            if factor := self._factor(wire.reference, define):
                return [_times(one, factor) for one in self._set_by_project(_macro(define))]
        return [wire]

    def resolver(self, where: Reference, variable: str) -> Wire:
        """Return a file's resolver. It is named only if the file has several."""
        try:
            return self._resolved(values.RESOLVER, where)
        except GateError:
            with contextlib.suppress(GateError):
                return self._resolved(values.RESOLVER, replace(where, name=variable))
            raise

    def _resolved(self, kind: values.Kind, where: Reference) -> Wire:
        """Add the folders and the macros that the gate asks for, until it can read."""
        doubt = ""
        for _ in range(_MOST_ROUNDS):
            value = self._firmware.read(kind, where).value
            macros = value.macros if isinstance(value, Refusal) else _deciding_macros(value)
            better, why = self._with_macros(where, macros, only_set=True)
            if better == where:
                better = _with_folders(where, value)
            if better == where and macros:
                better, why = self._with_macros(where, macros, only_set=False)
            if better == where:
                break
            if isinstance(value, Registrations) and self._has_no_resolver(better):
                better = _with_last_macro_set(better)
            where, doubt = better, doubt or why
        if isinstance(value, Exception):
            raise value.with_traceback(None)
        if isinstance(value, Registrations):
            return Wire(where, 0, doubt, frozenset(call.registers for call in value.resolver.calls))
        return Wire(where, value, doubt)

    def _has_no_resolver(self, where: Reference) -> bool:
        value = self._firmware.read(values.RESOLVER, where).value
        return isinstance(value, Refusal) and value.is_gone

    def _with_macros(
        self, where: Reference, macros: tuple[str, ...], only_set: bool
    ) -> tuple[Reference, str]:
        """Decide one more macro as the project does, and say if that is in doubt.

        A macro that nothing sets is left to `defines = []` where that will do. Unlike `"!NAME"`,
        it lets the gate notice when the project starts to set it.
        """
        defines = where.defines or ()
        for macro in (macro for macro in macros if macro not in map(_macro, defines)):
            if sizes := self._set_by_project(macro):
                first = sizes[0]
                return replace(where, defines=(*defines, f"{macro}={first.size}")), first.doubt
            found = self._project.definition(macro)
            doubt = f"if your build has `{found.define}`" if found.is_conditional else ""
            if found.define.startswith("!") and only_set:
                continue
            if found.define.startswith("!") and where.defines is None:
                return replace(where, defines=()), ""
            return replace(where, defines=(*defines, found.define)), doubt
        return where, ""

    def _factor(self, where: Reference, define: str) -> int:
        """Return the bytes for each unit of a macro's value, or 0 if the size ignores it."""
        macro = _macro(define)
        if define.startswith("!"):
            return 0

        def size(value: int) -> object:
            defines = [f"{macro}={value}" if one == define else one for one in where.defines or ()]
            return self._firmware.read(values.BUDGET, replace(where, defines=tuple(defines))).value

        once, twice = size(_PROBE), size(2 * _PROBE)
        if not (isinstance(once, int) and isinstance(twice, int)) or once == twice:
            return 0
        if twice != 2 * once or once % _PROBE or not self._set_by_project(macro):
            raise GateError(f"it is worked out from the project's `{macro}`. Name the ELF file.")
        return once // _PROBE

    def _set_by_project(self, macro: str) -> list[Wire]:
        """Return each place where the project gives a macro a number."""
        prj_conf = self._project.prj_conf
        is_option = prj_conf is not None and macro.startswith("CONFIG_")
        files = [prj_conf or ""] if is_option else self._project.mentioning(macro)
        return [wire for file in files for wire in self._followed(Reference(file, macro))]

    def _followed(self, where: Reference) -> Iterator[Wire]:
        """Read a size in a build's file, or else by the ways out that the gate offers."""
        value = self._firmware.read(values.BUDGET, where).value
        if isinstance(value, int):
            yield Wire(where, value)
        ways = _ways_out(value)
        found = [(way, self._firmware.read(values.BUDGET, way)) for way in ways]
        read = [(way, reading) for way, reading in found if isinstance(reading.value, int)]
        if len(read) == 1 and not is_counted(read[0][0].pattern):
            yield Wire(read[0][0], read[0][1].value)
        elif read:
            yield from self._one_for_each_build(where.name, read)
        else:  # as from a variable to Zephyr's option, and from that to an overlay
            elsewhere = (way for way in ways if way.path != where.path)
            yield from (wire for way in elsewhere for wire in self._followed(way))

    def _one_for_each_build(self, name: str, read: list[tuple[Reference, Reading]]) -> list[Wire]:
        """Return each of a name's values under its heading, or else only offer the largest."""
        wires = []
        for way, reading in read:
            line = reading.origin.line if reading.origin else 0
            if not way.pattern and way.name == name:  # the whole file has one value
                wires.append(Wire(way, reading.value))
            elif wire := self.under_its_heading(way.path, name, line):
                wires += [wire] if wire.size == reading.value else []
        if len(wires) == len(read):
            return wires
        way, reading = max(read, key=lambda pair: pair[1].value)
        return [Wire(way, reading.value, f"if your build takes that one of {len(read)} values")]

    def under_its_heading(self, file: str, name: str, line: int) -> Wire | None:
        """Read the value on one line by the branch or the section that it is in."""
        for pattern in branches.patterns(self._project.code(file), name, line):
            reading = self._firmware.read(values.BUDGET, where := Reference(file, pattern=pattern))
            if reading.origin and reading.origin.line == line:
                return Wire(where, reading.value)
        return None


def _macro(define: str) -> str:
    return re.split(r"[=(]", define.removeprefix("!"))[0]


def _deciding_macros(value: object) -> tuple[str, ...]:
    """Return the macros that decide what a resolver registers, and its size."""
    if not isinstance(value, Registrations):
        return ()
    resolver = value.resolver
    calls = [call for call in resolver.calls if call.certainty == "some-builds"]
    macros = [macro for call in calls if call.registers != ADD_NPU for macro in call.depends]
    return (*macros, *(macro for size in resolver.sizes for macro in size.depends))


def _with_last_macro_set(where: Reference) -> Reference:
    """Set a macro that was taken as not set. A build that has the resolver at all must set it."""
    defines = where.defines or ()
    if not (defines and defines[-1].startswith("!")):
        return where
    return replace(where, defines=(*defines[:-1], _macro(defines[-1])))


def _ways_out(value: object) -> list[Reference]:
    return [way.reference for way in value.ways_out] if isinstance(value, Refusal) else []


def _with_folders(where: Reference, value: object) -> Reference:
    """Return a reference with the first further include folders that a refusal offers."""
    more = (way.include_dirs for way in _ways_out(value) if way.include_dirs > where.include_dirs)
    return replace(where, include_dirs=next(more, where.include_dirs))


def _times(wire: Wire, factor: int) -> Wire:
    if factor == 1:
        return wire
    if wire.reference.pattern:
        raise GateError(f"`{wire.reference.path}` does not give it in bytes. Name the ELF file.")
    reference = replace(wire.reference, name=f"{wire.reference.name} * {factor}")
    return Wire(reference, wire.size * factor, wire.doubt)
