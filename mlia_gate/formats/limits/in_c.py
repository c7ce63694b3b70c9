"""Find a size in C or C++: a constant, a macro, an array, or an expression of those."""

import difflib
import itertools
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.references import Reference, Refusal, WayOut
from mlia_gate.data.units import some
from mlia_gate.formats.c import arithmetic, cpp, tokens
from mlia_gate.formats.c.constants import Constants, Definition, terms
from mlia_gate.formats.c.findings import Value
from mlia_gate.formats.limits import undecided
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.undecided import Definers

_MOST_SUGGESTED = 20_000  # names, among which one is sought that is like a wrong one
_ZEPHYR = {
    "KB": "KB(x)=((x) * 1024)",
    "MB": "MB(x)=((x) * 1024 * 1024)",
    "MAX": "MAX(a, b)=((a) > (b) ? (a) : (b))",
    "MIN": "MIN(a, b)=((a) < (b) ? (a) : (b))",
}
_KEYWORDS = ("sizeof", "static_cast", "std", "const", "signed", "true", "false")


class Question(Struct, frozen=True):
    constants: Constants
    where: Reference
    definers: Callable[[Iterable[str]], Definers]  # looks for the files that define these names
    shown: Callable[[str], str]  # gives a path as reports write it


def in_c(question: Question) -> Found:
    constants, name = question.constants, question.where.name
    written = [token for line in tokens.lines(name, "") for token in line]
    bare = [token for token in written if token != "sizeof"]
    names = [term for term in terms(bare) if _is_own_name(term[-1])]
    meanings = [constants.meanings(term) for term in names]
    values = constants.values(constants.expanded(written) if len(written) > 1 else written)
    numbers = {value.number for value in values}
    definitions = [definition for each in meanings for definition in each]
    if len(numbers) == 1 and (size := numbers.pop()) is not None and 0 <= size < 2**60:
        return _at(definitions[0], size) if definitions else Found(size, 0)
    for term, found in zip(names, meanings, strict=True):
        if not found and not constants.macros.known.get(term[-1]):
            raise _not_found(question, "".join(term))
    raise _refusal(question, values, definitions)


def _is_own_name(word: str) -> bool:
    return word.isidentifier() and not arithmetic.is_type(word) and word not in _KEYWORDS


def _at(definition: Definition, size: int = 0) -> Found:
    """Return a size with the place of a definition. One of the policy's `defines` has none."""
    file, line = getattr(definition.name, "file", ""), getattr(definition.name, "line", 0)
    return Found(size, line, file)


def _not_found(question: Question, name: str) -> Refusal:
    constants, where = question.constants, question.where
    if any(definition.block for definition in constants.definitions(name)):
        reason = f"`{name}` is a variable or a pointer. Name a constant, a macro or an array."
        return Refusal(reason, *_exact_ways(question))
    definers = question.definers([name])
    ways = [*_in_its_definer(question, name), *undecided.finding(where, [name], definers)]
    others = [*constants.macros.history, *constants.layout.uses][:_MOST_SUGGESTED]
    for like in difflib.get_close_matches(name, others, cutoff=0.7):
        if constants.meanings([like]):
            corrected = replace(where, name=where.name.replace(name, like))
            ways.append(WayOut(f"If you mean {like}:", corrected))
    if name in constants.layout.uses and not ways:
        reason = f"`{name}` is not declared in a form that the gate reads."
        return Refusal(reason, *_exact_ways(question), macros=[name])
    if where.defines is not None and not definers:
        without = replace(where, defines=None)
        ways.append(WayOut("If it is under an `#if`, this shows which macros it needs:", without))
    reason = f"no constant, macro or array `{name}` is compiled in it or its includes."
    cause = undecided.causes([name], definers) or "Correct the name."
    return Refusal(f"{reason} {cause}", *ways, is_gone=True, macros=[name])


def _refusal(question: Question, values: list[Value], definitions: list[Definition]) -> Refusal:
    """Explain why a name has no value, or several."""
    where, numbers = question.where, dict.fromkeys(value.number for value in values)
    unsolved = [value.tokens for value in values if value.number is None]
    needed = [*dict.fromkeys(word[:60] for each in unsolved for word in each if _is_own_name(word))]
    macros = [macro for value in values for macro in value.depends]
    listed = " or ".join("another value" if n is None else f"{n:,}" for n in list(numbers)[:6])
    in_definer = [way for each in unsolved for way in _in_its_definer(question, _bare(each))][:1]
    if len(numbers) > 1 and macros:
        what = f"`{where.name}` may be {listed}."
        return undecided.refusal(what, where, macros, question.definers(macros), *in_definer)
    if len(numbers) > 1:
        return _ambiguous(question, f"`{where.name}` may be {listed}", definitions)
    if any(cpp.IF in each for each in unsolved):
        what = f"`{where.name}` has an `#if` in its value."
        return undecided.refusal(what, where, macros, question.definers(macros))
    if not needed:
        reason = f"`{where.name}` is no size in integer arithmetic, or has a type or an attribute "
        reason += "that the gate does not know, or does not fit its type."
        return Refusal(reason, *_exact_ways(question))
    definers = question.definers(needed)
    reason = f"`{where.name}` needs {some(needed, 4)}, which the gate cannot work out."
    ways = [*in_definer, *undecided.finding(where, needed, definers)] or _exact_ways(question)
    is_called = any((needed[0], "(") in itertools.pairwise(each) for each in unsolved)
    if known := [_ZEPHYR[name] for name in needed if name in _ZEPHYR]:
        defined = replace(where, defines=(*(where.defines or ()), *known))
        ways.insert(0, WayOut("If it is as Zephyr defines it:", defined))
    elif needed[0].isupper() and not (in_definer or is_called):
        defined = replace(where, defines=(*(where.defines or ()), f"{needed[0]}=1"))
        when = f"If your build sets {needed[0]}, with its value in place of 1:"
        ways.append(WayOut(when, defined))
    return Refusal(f"{reason} {undecided.causes(needed, definers)}".strip(), *ways, macros=needed)


def _bare(words: list[str]) -> str:
    """Return an expression without its brackets, or the factor of an array of bytes."""
    return "".join(word for word in words if word not in "(?)").removeprefix("1*")


def _ambiguous(question: Question, what: str, definitions: list[Definition]) -> Refusal:
    """Explain a name that has several values in every build, and offer each of its scopes."""
    places = [_at(definition) for definition in definitions]
    lines = dict.fromkeys(f"{question.shown(place.file)}:{place.line}" for place in places)
    scoped = {
        "::".join((*(each.block.scope or ("",)), each.name))
        for each in definitions
        if each.block and not each.is_local and each.name == question.where.name
    }
    ways = [
        WayOut("The one in this scope:", replace(question.where, name=n)) for n in sorted(scoped)
    ]
    reason = f"{what}, since it is defined at {', '.join(list(lines)[:6])}."
    if len(definitions) == 1:
        cause = "a name that it uses has several meanings"
        reason = f"{what}, since {cause}. Write that with its scope."
    if len(ways) > 1:
        return Refusal(reason, *ways[:6])
    has_a_local = any(each.is_local for each in definitions)
    return Refusal(reason, *(ways if has_a_local else ()), *_exact_ways(question))


def _in_its_definer(question: Question, macro: str) -> Iterator[WayOut]:
    """Offer the file that gives a macro its value, where the limit is just that macro."""
    definer = question.definers([macro]).get(macro)
    if definer and definer.kind in ("project", "misspelt"):
        folder, name = posixpath.split(definer.file)
        # In Zephyr, `prj.conf` leads to the default below it, and to the overlays above it.
        is_layer = macro.startswith("CONFIG_") and name.startswith("Kconfig")
        file = posixpath.join(folder, "prj.conf") if is_layer else definer.file
        yield WayOut("Read it where it is set:", Reference(file, macro))


def _exact_ways(question: Question) -> list[WayOut]:
    """Offer the two ways that need no preprocessor."""
    where = question.where
    name = where.name.rpartition("::")[2]
    pattern = rf"\b{re.escape(name)}\b[\s=]*([^;\n]+)"
    return [
        WayOut(
            "The size of the array in your built image, under any build system:",
            Reference("build/firmware.elf", _array_of(question, name)),
        ),
        WayOut(
            "Or narrow this pattern until its group holds the size, in integer arithmetic:",
            Reference(where.path, pattern=pattern),
        ),
    ]


def _array_of(question: Question, name: str) -> str:
    """Return the array that has this name or just this size, or else a word to replace."""
    constants, words = question.constants, question.constants.layout.tokens
    uses = constants.layout.uses.get(name, ())
    if any(words[at + 1] == "[" for at in uses):
        return name
    for array in (words[at - 2] for at in uses if (words[at - 1], words[at + 1]) == ("[", "]")):
        if any(definition.is_array for definition in constants.definitions(array)):
            return array
    return "YOUR_ARRAY"
