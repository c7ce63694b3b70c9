"""The rule on what the firmware registers with TFLite Micro."""

import re

from msgspec import Struct

from mlia_gate.data.graph import Operator
from mlia_gate.data.units import plural
from mlia_gate.engines.micro import kernels
from mlia_gate.errors import GateError
from mlia_gate.formats.c.interpreter import Interpreter
from mlia_gate.formats.c.resolver import Resolver
from mlia_gate.formats.limits.in_c import how_to_settle
from mlia_gate.rules.rule import MICRO, Finding, fails, passes, pointed_at, rule
from mlia_gate.rules.subject import Subject
from mlia_gate.rules.values import RESOLVER

# AllOpsResolver was removed in May 2023. It never had these, nor any `Signal...` operator.
_TOO_NEW = (
    "BATCH_MATMUL", "DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP", "REDUCE_ALL", "REDUCE_MIN",
    "REVERSE_V2", "TFLM_DECODE",
)  # fmt: skip
_DEFINES = "Give the `defines` of your build with this rule, or `defines = []` for none."


class Registrations(Struct, frozen=True):
    path: str
    has_defines: bool
    resolvers: list[Resolver]
    interpreters: list[Interpreter]


@rule("op-resolver",
      "a resolver in this file registers each operator that the deployed model needs",
      RESOLVER, '"src/main.cc"', MICRO, "placement", only="tflite")  # fmt: skip
def op_resolver(subject: Subject, file: Registrations) -> Finding:
    path, resolvers = file.path, file.resolvers
    # Each operator that the deployed model needs, and the method that registers it.
    needed = {"ethos-u": "AddEthosU"} if subject.build.segments else {}
    first: dict[str, Operator] = {}
    for op in subject.cpu_operators():
        needed[op.type] = kernels.method(op) or ("AddCustom" if op.custom else "")
        first.setdefault(op.type, op)
    used = [each for each in resolvers if any(_is_given(each, i) for i in file.interpreters)]
    nearest = min(
        used or resolvers, key=lambda each: (len(_missing(each, needed)), _overfull(each))
    )
    missing = _missing(nearest, needed)
    if not missing and not _overfull(nearest):
        _require_certainty(file, nearest, needed)
        unsized = "" if nearest.everything or nearest.sizes else "; the file does not show its size"
        registers = f"`{path}` registers {plural(len(needed), 'needed operator')}{unsized}"
        return _no_room_for_state(subject, file, nearest) or passes(registers)
    ops = [pointed_at(first[kind], "Not registered") for kind in missing if kind in first]
    if nearest.everything and any(needed[kind] not in ("", "AddCustom") for kind in missing):
        return fails(
            f"the `AllOpsResolver` in `{path}` does not have {', '.join(missing)}",
            ops,
            "That class was removed in May 2023, and has only the kernels of its day. Replace the "
            "layer, or move to a current TFLite Micro and a `MicroMutableOpResolver`.",
        )
    call = nearest.name + nearest.access
    lines = [
        f'{call}AddCustom("{kind}", /* its registration */);'
        if needed[kind] == "AddCustom"
        else f"{call}{needed[kind]}();"
        for kind in missing
        if needed[kind]
    ]
    size = max(len(nearest.methods) + len(nearest.custom) + len(lines), nearest.size or 0)
    more = " and these lines. Each line that another model asks for takes one more" if lines else ""
    advice = [f"Give the resolver in `{path}` this size{more}:"]
    if absent := [kind for kind in missing if not needed[kind]]:
        advice.insert(0, f"TFLite Micro has no kernel for {', '.join(absent)}. Replace the layer.")
    if guarded := [kind for kind in missing if {kind, needed[kind]} & nearest.conditional]:
        remedy = "Give your build's `defines` with this rule, or move that out of its `#if`."
        advice.insert(0, f"Only some builds register {', '.join(guarded)}. {remedy}")
    elif file.has_defines and lines:
        advice.insert(0, "If the file has these calls under an `#if`, correct `defines` instead.")
    room = max((each.number or 0 for each in nearest.sizes), default=0)
    fault = (
        f"does not register {', '.join(missing)}"
        if missing
        else f"registers {size} kernels in room for {room}"
    )
    return fails(
        f"`{path}` {fault}",
        ops,
        *advice,
        code=(f"tflite::MicroMutableOpResolver<{size}> {_variable(nearest)};", *lines),
    )


def _missing(resolver: Resolver, needed: dict[str, str]) -> list[str]:
    def has(kind: str, method: str) -> bool:
        built_in = method not in ("", "AddCustom")
        had_it = resolver.everything and kind not in _TOO_NEW and not kind.startswith("Signal")
        return kind in resolver.custom or (built_in and (had_it or method in resolver.methods))

    return [kind for kind, method in needed.items() if not has(kind, method)]


def _fits(resolver: Resolver) -> set[bool]:
    """Whether it has room, for each size that it may have."""
    registered = len(resolver.methods) + len(resolver.custom)
    return {each.number is None or each.number >= registered for each in resolver.sizes}


def _overfull(resolver: Resolver) -> bool:
    return _fits(resolver) == {False}


def _variable(resolver: Resolver) -> str:
    return str((re.findall(r"[A-Za-z_]\w*", resolver.name) or ["resolver"])[-1])


def _is_given(resolver: Resolver, interpreter: Interpreter) -> bool:
    return _variable(resolver) in interpreter.resolver


def _require_certainty(file: Registrations, resolver: Resolver, needed: dict[str, str]) -> None:
    """It does not pass while the build may give another resolver, or leave this one no room."""
    place, sizes = f"the resolver in `{file.path}`", [each.number for each in resolver.sizes]
    if sizes and not any(sizes):
        raise GateError(f"the size of {place} is not known. Give its `include-dirs` or `defines`.")
    # A declaration for a build with no NPU says nothing about one that has it, and the reverse.
    others = [each for each in file.resolvers if each.choice and each.choice == resolver.choice]
    alike = (each for each in others if _has_npu(each) == _has_npu(resolver))
    if any(_missing(each, needed) or _overfull(each) for each in alike):
        raise GateError(f"an `#if` chooses {place}, and only some choices will do. {_DEFINES}")
    most = len(resolver.methods | resolver.custom | (set() if others else resolver.conditional))
    if any(size is not None and size < most for size in sizes):
        settle = how_to_settle(resolver.sizes) or _DEFINES
        raise GateError(f"{place} may be too small in some builds. {settle}")


def _has_npu(resolver: Resolver) -> bool:
    return "AddEthosU" in resolver.methods


def _no_room_for_state(subject: Subject, file: Registrations, resolver: Resolver) -> Finding | None:
    handles = [op for op in subject.cpu_operators() if op.type == "VAR_HANDLE"]
    own = [each for each in file.interpreters if _is_given(resolver, each)]
    if not (handles and (built := own or file.interpreters)):
        return None
    count = len({op.settings for op in handles})
    given = [each for each in built if each.has_variables]
    if own and 0 < len(given) < len(own):
        raise GateError(
            f"only some interpreters in `{file.path}` get `MicroResourceVariables`. {_DEFINES}"
        )
    if any(each.room is None or each.room >= count for each in given):
        return None
    if not given and any(each.has_variables is None for each in built):
        raise GateError(
            f"the gate cannot tell whether the interpreter in `{file.path}` is given "
            "`MicroResourceVariables`. Create them there, or give their `include-dirs`."
        )
    fault = f"has room for {given[0].room}" if given else "is not given `MicroResourceVariables`"
    return fails(
        f"the model has {plural(count, 'resource variable')}, and the interpreter in "
        f"`{file.path}` {fault}",
        [pointed_at(handles[0], "Holds state")],
        "Build the interpreter like this:",
        code=(
            "auto* allocator = tflite::MicroAllocator::Create(arena, arena_size);",
            f"auto* variables = tflite::MicroResourceVariables::Create(allocator, {count});",
            f"tflite::MicroInterpreter interpreter(model, {resolver.name}, allocator, variables);",
        ),
    )
