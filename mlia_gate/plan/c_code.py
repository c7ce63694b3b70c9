"""Preprocess a C or C++ file of the firmware, with all that is known of its build."""

from collections.abc import Iterable

from msgspec.structs import replace

from mlia_gate.data.references import Reference, Refusal, WayOut
from mlia_gate.data.units import some
from mlia_gate.formats.c import cpp, interpreter, resolver
from mlia_gate.formats.c.constants import Constants
from mlia_gate.formats.c.resolver import Resolver
from mlia_gate.formats.limits import undecided
from mlia_gate.formats.limits.found import Found
from mlia_gate.formats.limits.in_c import Question, in_c
from mlia_gate.formats.limits.undecided import Definer
from mlia_gate.plan.definers import DefinerSearch
from mlia_gate.plan.firmware_files import FirmwareFiles, is_the_runtimes
from mlia_gate.rules.resolver import Registrations

_MOST_ROUNDS = 16


def predefined(path: str) -> list[str]:
    """Return the macros of GCC for Arm that firmware commonly asks about."""
    is_c = path.lower().endswith((".c", ".h"))
    return ["__GNUC__=12", "__arm__", *([] if is_c else ["__cplusplus=201703L"])]


class Code:
    """One file under one set of defines. What it opens is noted in `files`."""

    def __init__(self, files: FirmwareFiles, where: Reference, search: DefinerSearch) -> None:
        self._files, self._search, self._path = files, search, files.policy.locate(where.path)
        text, include = files.text(where.path), files.includer(where.include_dirs)
        defines = None if where.defines is None else [*predefined(self._path), *where.defines]
        # A macro that some file may define is not taken as undefined. Its branches may then
        # include further headers, or ask about further macros.
        self._in_doubt: dict[str, Definer] = {}
        for _ in range(_MOST_ROUNDS):
            self._unit = cpp.preprocess(text, self._path, defines, include, self._in_doubt)
            if not (more := self._definers(self._unit.macros.assumed, may_be_unbuilt=True)):
                break
            self._in_doubt |= more
        else:
            raise Refusal(f"too many of its macros are in doubt, such as {some(sorted(more), 4)}.")
        self._constants = Constants(self._unit)

    def size(self, where: Reference) -> Found:
        return in_c(Question(self._constants, where, self._definers, self._files.shown))

    def registrations(self, where: Reference) -> Registrations:
        """Return the resolver that a reference means."""
        one = self._chosen(resolver.registered(self._unit, self._constants), where)
        self._require_size(one, where)
        doubtful = [call for call in one.calls if call.certainty != "always"]
        macros = {macro for call in doubtful for macro in call.depends}
        macros.update(macro for size in one.sizes for macro in size.depends)
        interpreters = interpreter.built(self._constants)
        return Registrations(where, one, interpreters, self._definers(macros))

    @property
    def _lost(self) -> list[str]:
        return [operand[1:-1] for operand in self._unit.passed_over]

    def _definers(self, names: Iterable[str], may_be_unbuilt: bool = False) -> dict[str, Definer]:
        """Look for the files that may define these names. A header that is not built may."""
        names, files = set(names), self._files
        found = self._search.find(names, self._path, self._lost, files.looked_at)
        if names and may_be_unbuilt and (products := files.missing_products()):
            found = dict.fromkeys(names, Definer(files.shown(min(products)), "unbuilt")) | found
        return found | {name: self._in_doubt[name] for name in names & self._in_doubt.keys()}

    def _require_size(self, one: Resolver, where: Reference) -> None:
        """Refuse a resolver whose size may be in a header that was not found."""
        is_unsolved = any(size.number is None and not size.depends for size in one.sizes)
        is_unseen = not (one.sizes or one.has_everything or one.is_generic)
        if not (is_unsolved or (is_unseen and len({call.registers for call in one.calls}) > 1)):
            return
        quoted = (operand.strip('"') for operand in self._unit.passed_over if operand[:1] == '"')
        lost = [name for name in dict.fromkeys(quoted) if not is_the_runtimes(name)]
        headers = self._search.lost_headers(self._path, self._lost)
        words = [word for size in one.sizes for word in size.tokens if word.isidentifier()]
        words = words or [one.variable]
        found = next(
            (h for path, h in headers if any(self._search.mentions(path, word) for word in words)),
            None,
        )
        if not (lost or found or "MicroMutableOpResolver" in self._constants.layout.uses):
            return
        reason = f"the size of the resolver `{one.variable}` in `{where.path}` is not known."
        if found and found.include_dirs:
            folders = tuple(dict.fromkeys((*where.include_dirs, *found.include_dirs)))
            way = WayOut("If your build finds that header:", replace(where, include_dirs=folders))
            raise Refusal(f"{reason} It may be in `{found.file}`, which was not found.", way)
        if found and found.kind == "misspelt":
            remedy = "whose `#include` has it in another case. Spell it as the file does."
            raise Refusal(f"{reason} It may be in `{found.file}`, {remedy}")
        if not lost:
            form = f"tflite::MicroMutableOpResolver<N> {one.variable};"
            raise Refusal(f"{reason} Declare it as `{form}`, with `N` in integer arithmetic.")
        raise Refusal(
            f"{reason} It may be in a header that was not found: {some(lost, 5)}.",
            WayOut(
                "Give that header's folder, which has to be in the repository:",
                replace(where, include_dirs=(*where.include_dirs, "FOLDER")),
            ),
        )

    def _chosen(self, resolvers: list[Resolver], where: Reference) -> Resolver:
        """Return the file's one resolver, or the one that `name` gives."""
        if not resolvers:
            reason = "has no op resolver. Name the file that calls `AddConv2D()` and the like."
            raise Refusal(f"`{where.path}` {reason}", is_gone=True)
        named = _named(resolvers, where.name)
        if _are_one(named):
            return named[0]
        names = {_telling_name(one, resolvers): one.variable for one in resolvers[:8]}
        ways = [
            WayOut(f"The resolver `{variable}`:", replace(where, name=name))
            for name, variable in names.items()
            if name
        ]
        if not named:
            raise Refusal(f"`{where.path}` has no resolver `{where.name}`.", *ways, is_gone=True)
        what = f"`{where.path}` has {len(named)} resolvers."
        shared = set.intersection(*(set(one.depends) for one in named)) if ways else set()
        if macros := [macro for one in named for macro in one.depends if macro not in shared]:
            raise undecided.refusal(what, where, macros, self._definers(macros), *ways)
        remedy = "Say which one runs this model." if ways else "Give them different names."
        raise Refusal(f"{what} {remedy}", *ways)


def _named(resolvers: list[Resolver], name: str) -> list[Resolver]:
    """Keep those that have each part of a name such as `setup::ops`. A variable's name is first."""
    parts = set(filter(None, name.split("::")))
    by_variable = [one for one in resolvers if parts == {one.variable}]
    return by_variable or [one for one in resolvers if parts.issubset(one.names)]


def _telling_name(one: Resolver, resolvers: list[Resolver]) -> str:
    """Return the shortest name that means this resolver alone, if there is one."""
    names = [*one.names, *(f"{outer}::{one.variable}" for outer in one.names[1:])]
    return next((name for name in names if _are_one(_named(resolvers, name))), "")


def _are_one(resolvers: list[Resolver]) -> bool:
    """Tell whether there is just one, or one helper fills them all and they are of one size."""
    kinds = {(one.calls, tuple(size.number for size in one.sizes)) for one in resolvers}
    calls = (call for one in resolvers for call in one.calls)
    return len(resolvers) == 1 or (len(kinds) == 1 and any(call.is_in_helper for call in calls))
