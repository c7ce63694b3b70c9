"""Find a size in C or C++."""

from collections.abc import Callable, Iterable

from mlia_gate.data.units import some
from mlia_gate.errors import GateError, NotFound
from mlia_gate.formats.c import arithmetic
from mlia_gate.formats.c.constants import Constants, Value
from mlia_gate.formats.limits.found import Found


def in_c(constants: Constants, name: str, shown: Callable[[str], str]) -> Found:
    """`shown` gives a path as reports write it."""
    definitions = constants.named(name)
    if not definitions and name in constants.by_name:
        raise GateError(f"`{name}` is a variable, which may change. Make it `const`.")
    if not definitions:
        raise NotFound(
            f"no constant, macro or array of bytes `{name}` is compiled in it or its includes. "
            "Correct the name, or give the `defines` or `include-dirs` that the build has."
        )
    options = [(each, value) for each in definitions for value in constants.of(each)]
    numbers = {value.number: each for each, value in reversed(options)}
    places = {
        number: Found(number or 0, getattr(each.name, "line", 0), getattr(each.name, "file", ""))
        for number, each in numbers.items()
    }
    settle = how_to_settle(value for _, value in options)
    if len(numbers) > 1:
        listed = " or ".join(
            "another value" if number is None else f"{number:,} ({shown(at.file)}:{at.line})"
            for number, at in list(places.items())[::-1][:6]
        )
        scoped = sorted({"::".join((*each.scope, each.name)) for each in definitions})
        by_scope = f"Name one of {some(scoped, 6)}." if len(scoped) > 1 else "Keep one of them."
        remedy = settle or (by_scope if "#" not in by_scope else "Give them different names.")
        raise GateError(f"`{name}` may be {listed}. {remedy}")
    ((number, found),) = places.items()
    if number is None or not 0 <= number < 2**60:
        words = [word for word in options[0][1].tokens if word.isidentifier()]
        unknown = [word[:60] for word in words if not arithmetic.is_type(word)]
        raise GateError(
            f"`{name}` needs {some(unknown, 4)}, which the gate cannot work out. Give the "
            "`defines` or `include-dirs` that the build has, or name another constant."
            if unknown
            else f"`{name}` is no size in integer arithmetic, or does not fit its type."
        )
    return found


def how_to_settle(values: Iterable[Value]) -> str:
    macros = list(dict.fromkeys(name for value in values for name in value.depends))
    if not macros:
        return ""
    return (
        f"That depends on {some(macros, 8)}. Give the ones that your build sets, as in "
        f'`defines = ["{macros[0]}=1"]`, or `defines = []` for none.'
    )
