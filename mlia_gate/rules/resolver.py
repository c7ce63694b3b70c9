"""The rule on what the firmware registers with TFLite Micro."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.graph import ETHOS_U
from mlia_gate.data.kernel_table import BUILTIN, CUSTOM
from mlia_gate.data.references import Reference, Refusal, WayOut
from mlia_gate.data.units import plural
from mlia_gate.engines.micro import kernels
from mlia_gate.errors import GateError, Unknown
from mlia_gate.formats.c.findings import UNREAD, Interpreter, Resolver
from mlia_gate.formats.limits import undecided
from mlia_gate.formats.limits.undecided import Definers
from mlia_gate.rules.registered import no_room_for_state, wrong_kernels
from mlia_gate.rules.rule import MICRO, Finding, Shortfall, fails, passes, pointed_at, rule
from mlia_gate.rules.subject import Subject
from mlia_gate.rules.values import COUNT, RESOLVER

# AllOpsResolver was removed in May 2023. It never had these, nor any `Signal...` operator.
_TOO_NEW = (
    "BATCH_MATMUL", "DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP", "REDUCE_ALL", "REDUCE_MIN",
    "REVERSE_V2", "TFLM_DECODE",
)  # fmt: skip
_RULE = "op-resolver"
_ADD_NPU = "AddEthosU"
_DOUBTS = {
    "run-time": "the call on line {line} is under a run-time condition that the others are not",
    "untraced": "the gate cannot tell which resolver the call on line {line} is for",
}


class Registrations(Struct, frozen=True):
    where: Reference
    resolver: Resolver
    interpreters: list[Interpreter]
    definers: Definers
    is_passed_on: bool  # to some function, which may lie in another file

    @property
    def path(self) -> str:
        return self.where.path


@rule(_RULE, "a resolver in this file registers each operator that the deployed model needs",
      RESOLVER, '"src/main.cc"', MICRO, "placement", only="tflite",
      lists_operators=True, excess=COUNT)  # fmt: skip
def op_resolver(subject: Subject, file: Registrations) -> Finding:
    # Each operator that the deployed model needs, and the method that registers it.
    needed = {ETHOS_U: _ADD_NPU} if subject.build.segments else {}
    for op in subject.cpu_operators():
        needed[op.type] = kernels.method(op) or ("AddCustom" if op.custom else "")
    count = plural(len(needed), "needed operator")
    also = {name.lower() for name in file.where.also}
    needed = {kind: method for kind, method in needed.items() if kind.lower() not in also}
    resolver = file.resolver
    missing = {kind: needed[kind] for kind in _missing(resolver, needed)}
    if failure := _first_failure(subject, file, missing):
        return replace(failure, shortfall=_shortfall(subject, file, missing))
    is_sized = resolver.has_everything or resolver.sizes
    caveat = "" if is_sized else "; the file does not show its size"
    return passes(f"`{file.path}` registers {count}{caveat}")


def _first_failure(
    subject: Subject, file: Registrations, missing: dict[str, str]
) -> Finding | None:
    try:
        if missing or _overfull(file):
            _refuse_if_they_may_be_there(file, missing)
            return _lacking(subject, file, missing)
        _require_room_in_every_build(file)
    except Refusal as refusal:
        raise refusal.for_rule(_RULE) from None
    return next(_failures_once_registered(subject, file), None)


def _failures_once_registered(subject: Subject, file: Registrations) -> Iterator[Finding]:
    yield from wrong_kernels(subject, file.path, file.resolver)
    if failure := no_room_for_state(subject, file.path, file.resolver, file.interpreters):
        yield failure


def _shortfall(
    subject: Subject, file: Registrations, missing: dict[str, str]
) -> Shortfall | Unknown:
    """Return every fault of a resolver, also those that lie behind the one that is reported."""
    try:
        excess = _kernels_without_room(file)
        unfit = {op.type for one in _failures_once_registered(subject, file) for op in one.ops}
    except GateError as error:
        return Unknown.of(error)
    return Shortfall(tuple(sorted({*missing, *unfit})), excess)


def _kernels_without_room(file: Registrations) -> int:
    """Count the kernels that do not fit, in the worst build. It raises if all may or may not."""
    if not _overfull(file):
        _require_room_in_every_build(file)
        return 0
    return _slots(file, at_most=True) - min(size.number or 0 for size in file.resolver.sizes)


def _registered(resolver: Resolver) -> set[str]:
    """Return what every build registers.

    Firmware guards `AddEthosU` with whether the build has an NPU, and only such a build needs it.
    """
    return {
        call.registers
        for call in resolver.calls
        if call.certainty == "always"
        or (call.certainty, call.registers) == ("some-builds", _ADD_NPU)
    }


def _slots(file: Registrations, at_most: bool = False) -> int:
    """Count the kernels that are sure to take room in a resolver, or all that may."""
    resolver = file.resolver
    names = _registered(resolver)
    traced = [call for call in resolver.calls if call.certainty != "untraced"]
    calls = traced if at_most else [call for call in traced if call.registers in names]
    unread = sum(call.registers == UNREAD and (at_most or not call.depends) for call in calls)
    shown = {call.registers for call in calls} - {UNREAD}
    # An operator under `also` takes room too, and may be one whose name was not read.
    also = {_method_of(name) for name in file.where.also} - shown
    return len(shown) + max(unread, len(also))


def _method_of(name: str) -> str:
    kernel = BUILTIN.get(name.upper()) or CUSTOM.get(name)
    return kernel.method if kernel else name


def _missing(resolver: Resolver, needed: dict[str, str]) -> list[str]:
    registered = _registered(resolver)

    def has(kind: str, method: str) -> bool:
        is_built_in = method not in ("", "AddCustom")
        is_old = kind not in _TOO_NEW and not kind.startswith("Signal")
        is_included = resolver.has_everything and is_old
        return kind in registered or (is_built_in and (is_included or method in registered))

    return [kind for kind, method in needed.items() if not has(kind, method)]


def _overfull(file: Registrations) -> bool:
    """Tell whether it lacks the room for its calls, whichever size it has."""
    slots, sizes = _slots(file), [size.number for size in file.resolver.sizes]
    return bool(sizes) and all(size is not None and size < slots for size in sizes)


def _refuse_if_they_may_be_there(file: Registrations, missing: dict[str, str]) -> None:
    """Raise if each missing operator has a call that may register it, for all the gate can see."""
    unread = [call for call in file.resolver.calls if call.registers == UNREAD]
    doubts = {}
    for kind, method in missing.items():
        calls = [call for call in file.resolver.calls if call.registers in (kind, method)]
        # Without `defines`, a call that only some builds make counts as missing.
        calls = [c for c in calls if c.certainty != "some-builds" or file.where.defines is not None]
        doubts[kind] = calls or (unread if method == "AddCustom" else [])
    if not doubts or not all(doubts.values()) or _overfull(file):
        return
    first = next(iter(doubts.values()))[0]
    what = f"`{file.path}` may not register {', '.join(missing)}"
    if first.certainty == "some-builds" and first.registers != UNREAD:
        raise undecided.refusal(f"{what}.", file.where, first.depends, file.definers)
    cause = _DOUBTS.get(first.certainty, "the call on line {line} takes its name from other code")
    with_also = replace(file.where, also=(*file.where.also, *missing))
    way = WayOut("If your firmware does register that:", with_also)
    raise Refusal(f"{what}: {cause.format(line=first.line)}.", way)


def _lacking(subject: Subject, file: Registrations, missing: dict[str, str]) -> Finding:
    """Word the failure of a resolver that lacks these operators, or the room for its own."""
    path, resolver, kinds = file.path, file.resolver, ", ".join(missing)
    first = {op.type: op for op in reversed(subject.cpu_operators())}
    ops = [pointed_at(first[kind], "Not registered") for kind in missing if kind in first]
    if resolver.has_everything and set(missing.values()) - {"", "AddCustom"}:
        return fails(
            f"the `AllOpsResolver` in `{path}` does not have {kinds}",
            ops,
            "That class was removed in May 2023, and has only the kernels of its day. Replace the "
            "layer, or move to a current TFLite Micro and a `MicroMutableOpResolver`.",
        )
    lines = [
        f'{resolver.access}AddCustom("{kind}", /* its registration */);'
        if method == "AddCustom"
        else f"{resolver.access}{method}();"
        for kind, method in missing.items()
        if method
    ]
    room = max((size.number or 0 for size in resolver.sizes), default=0)
    size = max(_slots(file) + len(lines), room)
    more = " and these lines. Each line that another model asks for takes one more" if lines else ""
    overfull = f"registers {size} kernels in room for {room}"
    fault = f"does not register {kinds}" if missing else overfull
    return fails(
        f"`{path}` {fault}",
        ops,
        *_other_remedies(file, missing),
        f"Give the resolver in `{path}` this size{more}:",
        code=(f"tflite::MicroMutableOpResolver<{size}> {resolver.variable};", *lines),
    )


def _other_remedies(file: Registrations, missing: dict[str, str]) -> Iterator[str]:
    in_some = {call.registers for call in file.resolver.calls if call.certainty == "some-builds"}
    if guarded := [kind for kind, method in missing.items() if {kind, method} & in_some]:
        remedy = "Give your build's `defines` with this rule, or move that out of its `#if`."
        yield f"Only some builds register {', '.join(guarded)}. {remedy}"
    elif file.where.defines is not None and any(missing.values()):
        yield "If the file has these calls under an `#if`, correct `defines` instead."
    if absent := [kind for kind, method in missing.items() if not method]:
        yield f"TFLite Micro has no kernel for {', '.join(absent)}. Replace the layer."
    if missing and file.is_passed_on:
        yield "If code that this file does not show registers them, list them under `also`."


def _require_room_in_every_build(file: Registrations) -> None:
    resolver, most = file.resolver, _slots(file, at_most=True)
    if all(size.number is not None and size.number >= most for size in resolver.sizes):
        return
    what = f"the resolver in `{file.path}` may be too small for the {most} kernels that it may get."
    macros = [macro for size in resolver.sizes for macro in size.depends]
    macros += (m for call in resolver.calls if call.certainty != "always" for m in call.depends)
    if macros:
        raise undecided.refusal(what, file.where, macros, file.definers)
    raise Refusal(f"{what} Give it that size.")
