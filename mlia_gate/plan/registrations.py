"""Choose the resolver that a reference means, and refuse one that the code does not show whole."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.references import Reference, Refusal, WayOut
from mlia_gate.data.units import some
from mlia_gate.formats.c import calls, interpreter, resolver
from mlia_gate.formats.c.constants import Constants
from mlia_gate.formats.c.findings import Interpreter, Resolver
from mlia_gate.formats.limits import undecided
from mlia_gate.plan.c_code import Code
from mlia_gate.plan.firmware_files import is_the_runtimes
from mlia_gate.rules.resolver import Registrations


class _Undecided(Struct, frozen=True):
    """A macro that was left unexpanded, and that may hold a call or may drop one."""

    name: str
    depends: list[str]
    holder: str  # the file in which it holds a whole resolver, if it does


class _Scanned(Struct, frozen=True):
    resolvers: list[Resolver]
    interpreters: list[Interpreter]
    names_the_type: bool  # so a resolver with no size is declared in a way that was not read
    passed_on: list[str]  # the resolvers that are the last argument of some call
    macros: list[_Undecided]


def _scan(code: Code) -> _Scanned:
    unit, constants = code.preprocessed.unit, code.preprocessed.constants
    layout, resolvers = constants.layout, resolver.registered(unit, constants)
    uses = (at for one in resolvers for at in layout.uses.get(one.variable, ()))
    return _Scanned(
        resolvers,
        interpreter.built(constants),
        resolver.MUTABLE in layout.uses,
        [layout.tokens[at] for at in uses if layout.tokens[at + 1] == ")"],
        list(_undecided_macros(constants)),
    )


def _undecided_macros(constants: Constants) -> Iterator[_Undecided]:
    layout, history = constants.layout, constants.macros.history
    around_calls = {word for at in layout.few_uses(*calls.METHODS) for word in layout.head(at)}
    for name in (name for name in history if layout.uses.get(name)):
        words = {word for macro in history[name] for word in macro.body}
        may_hold = not words.isdisjoint({*calls.METHODS, resolver.MUTABLE})
        may_drop = any(m.parameters and {*m.parameters}.isdisjoint(m.body) for m in history[name])
        depends = [cause for macro in history[name] for cause in macro.depends]
        if depends and (may_hold or (may_drop and name in around_calls)):
            holders = (macro.name for macro in history[name] if resolver.MUTABLE in macro.body)
            yield _Undecided(name, depends, getattr(next(holders, ""), "file", ""))


def registrations(code: Code, where: Reference) -> Registrations:
    scanned = code.preprocessed.answer("resolvers", _Scanned, lambda: _scan(code))
    for macro in scanned.macros:
        what = f"the macro `{macro.name}` in `{where.path}` may differ from build to build."
        holder = replace(where, path=code.shown(macro.holder) or where.path)
        ways = [WayOut("If your build uses the resolver in that macro:", holder)] * (
            holder != where
        )
        raise undecided.refusal(what, where, macro.depends, code.definers(macro.depends), *ways)
    if not scanned.resolvers and scanned.names_the_type:
        form = "tflite::MicroMutableOpResolver<N> name;"
        raise Refusal(f"`{where.path}` has no op resolver in the form `{form}`. Declare it so.")
    one = _chosen(scanned.resolvers, where, code)
    _refuse_unseen_rival(one, where, code)
    is_passed_on = one.variable in scanned.passed_on
    if is_passed_on and not (one.calls or one.has_everything or where.also):
        raise Refusal(
            f"`{where.path}` passes `{one.variable}` to a function that it does not show. Name the "
            "file of that function, or list the operators that it registers under `also`."
        )
    if _may_lack_room(one):
        _refuse_unknown_size(one, where, code, scanned.names_the_type)
    doubtful = [call for call in one.calls if call.certainty != "always"]
    macros = {macro for call in doubtful for macro in call.depends}
    macros.update(macro for size in one.sizes for macro in size.depends)
    return Registrations(where, one, scanned.interpreters, code.definers(macros), is_passed_on)


def _chosen(resolvers: list[Resolver], where: Reference, code: Code) -> Resolver:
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
        raise undecided.refusal(what, where, macros, code.definers(macros), *ways)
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
    """Tell whether there is just one, or the very same calls fill them all, at one size."""
    kinds = {(one.calls, tuple(size.number for size in one.sizes)) for one in resolvers}
    return len(resolvers) == 1 or (len(kinds) == 1 and bool(resolvers[0].calls))


def _refuse_unseen_rival(one: Resolver, where: Reference, code: Code) -> None:
    """Raise if a header that was not read may put another resolver in this one's place."""
    definers = code.definers(one.depends)
    in_headers = {macro for macro, definer in definers.items() if definer.kind == "header"}
    if macros := [macro for macro in one.depends if macro in in_headers]:
        what = f"only some builds of `{where.path}` have the resolver `{one.variable}`."
        raise undecided.refusal(what, where, macros, definers)


def _may_lack_room(one: Resolver) -> bool:
    """Tell whether a resolver's size is not known, and matters. Any has room for one kernel."""
    if one.sizes:
        return any(size.number is None and not size.depends for size in one.sizes)
    has_several = len({call.registers for call in one.calls}) > 1
    return has_several and not (one.has_everything or one.is_generic)


def _refuse_unknown_size(one: Resolver, where: Reference, code: Code, names_the_type: bool) -> None:
    """Raise, unless nothing suggests that the size is written anywhere."""
    needed = [word for size in one.sizes for word in size.tokens if word.isidentifier()]
    header = code.lost_header_with(needed or [one.variable])
    operands = dict.fromkeys(code.preprocessed.outline.passed_over)
    lost = [name.strip('"') for name in operands if name[:1] == '"' and not is_the_runtimes(name)]
    reason = f"the size of the resolver `{one.variable}` in `{where.path}` is not known."
    if header and header.kind == "misspelt":
        remedy = "whose `#include` has it in another case. Spell it as the file does."
        raise Refusal(f"{reason} It may be in `{header.file}`, {remedy}")
    if header:
        ways = undecided.finding(where, [one.variable], {one.variable: header})
        raise Refusal(f"{reason} It may be in `{header.file}`, which was not found.", *ways)
    if lost:
        with_folder = replace(where, include_dirs=(*where.include_dirs, "FOLDER"))
        raise Refusal(
            f"{reason} It may be in a header that was not found: {some(lost, 5)}.",
            WayOut("Give that header's folder, which has to be in the repository:", with_folder),
        )
    if names_the_type:
        form = f"tflite::MicroMutableOpResolver<N> {one.variable};"
        raise Refusal(f"{reason} Declare it as `{form}`, with `N` in integer arithmetic.")
