"""Word the refusal of something that depends on the build's macros, with the ways out."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.references import Reference, Refusal, WayOut
from mlia_gate.data.units import some


class Definer(Struct, frozen=True):
    """A file that may define a macro, and that the preprocessor has not read."""

    file: str  # as reports name it
    kind: Literal["project", "header", "misspelt", "unbuilt", "toolchain"]
    include_dirs: tuple[str, ...] = ()  # with which a header would be found


Definers = Mapping[str, Definer]  # by the macro's name
_CAUSES = {
    "project": "`{file}` may define `{macro}`.",
    "header": "`{file}` defines `{macro}`, and its `#include` was not found.",
    "misspelt": "`{file}` defines `{macro}`, and its `#include` has it in another case.",
    "toolchain": "The compiler or Zephyr may define `{macro}`.",
    "unbuilt": "`{file}` is not built, and may define `{macro}`. Build it first.",
}


def refusal(
    what: str, where: Reference, macros: Iterable[str], definers: Definers, *more: WayOut
) -> Refusal:
    """Say that these macros decide `what`, and who may define them. `more` are offered first."""
    macros = sorted(dict.fromkeys(macros), key=lambda macro: macro not in definers)
    if not macros:
        return Refusal(f"{what} That depends on an `#if` that the gate cannot work out.", *more)
    known = [macro for macro in macros if macro in definers]
    first, given = macros[0], where.defines or ()
    # A way that reads this very macro's value is better than a copy of that value.
    is_read_elsewhere = any(
        way.reference.name == first and way.reference.path != where.path for way in more
    )
    is_set = replace(where, defines=(*given, f"{first}=1"))
    is_not_set = replace(where, defines=(*given, *(f"!{macro}" for macro in known)))
    ways = [*more, *finding(where, known, definers)]
    if not is_read_elsewhere:
        ways.append(WayOut(f"If your build sets {first}, with its value in place of 1:", is_set))
    ways.append(WayOut(f"If your build does not set {' or '.join(macros[:8])}:", is_not_set))
    reason = f"{what} That depends on {some(macros, 8)}. {causes(known, definers)}"
    return Refusal(reason.strip(), *ways, macros=macros)


def causes(macros: Iterable[str], definers: Definers) -> str:
    """Name the files that may define the first few of these macros."""
    known = [(macro, definers[macro]) for macro in macros if macro in definers][:3]
    return " ".join(_CAUSES[one.kind].format(file=one.file, macro=macro) for macro, one in known)


def finding(where: Reference, macros: Iterable[str], definers: Definers) -> list[WayOut]:
    """Offer the include folders of the first header that defines one of these macros."""
    headers = (definers[macro] for macro in macros if macro in definers)
    folders = next((header.include_dirs for header in headers if header.include_dirs), ())
    if not folders:
        return []
    reference = replace(where, include_dirs=tuple(dict.fromkeys((*where.include_dirs, *folders))))
    return [WayOut("If your build finds that header:", reference)]
