"""Targets by name: built-in ones, boards under [profiles], and MLIA's profile files."""

import posixpath
import re
from typing import Annotated, Any, ClassVar

from msgspec import Struct
from msgspec.structs import astuple, replace

from mlia_gate.data.targets import BOARDS, BUILT_IN, CORES, DEFAULT, VELAS_INI, Board, Target
from mlia_gate.data.units import parse_clock, parse_number
from mlia_gate.engines import vela_config
from mlia_gate.errors import GateError, Unknown, suggest
from mlia_gate.formats.tflite.schema import BUILTINS
from mlia_gate.policy import tables
from mlia_gate.policy.tables import BadKey, Context, Key, of, under
from mlia_gate.rules import values
from mlia_gate.system.files import text_of

# Vela's own file gives this mode no size, and MLIA's does.
_MLIA_DEDICATED_SRAM = 384 * 1024
_ALLOCATORS = ["LinearAlloc", "Greedy", "HillClimb"]
_FEWEST_CYCLES = 0.1  # for an instruction
_SEE_THE_OPERATORS = "`mlia-gate operators --target NAME` lists those that an NPU takes."
_SEE_THE_TARGETS = "`mlia-gate targets` lists the targets."


class _Ini(Struct, frozen=True):
    """A configuration file of Vela."""

    name: str = VELAS_INI
    text: str | None = None  # None for Vela's own
    unbuilt: str = ""  # in the hook, why it is missing


def _ini(value: object, context: Context) -> _Ini:
    path = values.path(value)
    try:
        return _Ini(path, text_of(context.read(path)))
    except GateError as error:
        if path == VELAS_INI:
            return _Ini()
        if _is_unbuilt(error):
            return _Ini(path, unbuilt=str(error))
        raise


def _is_unbuilt(error: GateError) -> bool:
    return isinstance(error, Unknown) and error.cause == "unbuilt"


def release(value: object) -> str:
    """Only ever a version, since a pull request writes it."""
    number = r"(0|[1-9][0-9]{0,3})"
    found = re.fullmatch(rf"v?({number}\.{number}\.{number})", str(value).strip())
    if not (found and isinstance(value, str)):
        raise GateError('this takes one exact release, such as "4.2.0".')
    if (int(found[2]), int(found[3])) < (3, 9):
        raise GateError("the gate can run Vela from 3.9.0 on.")
    return found[1]


RELEASE = Key(
    lambda value, _: "" if value is False else release(value),
    {"anyOf": [values.TEXT.schema, {"const": False}]},
)


def _operators(value: object, _: Context) -> tuple[str, ...]:
    names = (re.sub("(?i)^argmax$", "ARG_MAX", name) for name in values.words(value))
    return tuple(values.choice(name, BUILTINS, _SEE_THE_OPERATORS) for name in names)


def _cycles(value: object, _: Context) -> float:
    if (cycles := parse_number(value)) < _FEWEST_CYCLES:
        raise GateError(f"no core is that fast. It takes {_FEWEST_CYCLES} or more, such as 2.3.")
    return cycles


_CLOCK = Key(lambda value, _: parse_clock(value), values.TEXT.schema)
_CYCLES = Key(_cycles, values.NUMBER.schema | {"minimum": _FEWEST_CYCLES})
_SWITCH = Key(lambda value, _: value is not False and values.FLAG.parse(value), {"type": "boolean"})


class Profile(Struct, frozen=True):
    cpu: Annotated[str, of(values.one_of(CORES))] = ""
    kernels: Annotated[str, of(values.one_of(["cmsis-nn", "reference"]))] = "cmsis-nn"
    assertions: Annotated[bool, _SWITCH] = True
    cpu_clock: Annotated[float | None, _CLOCK] = None
    cycles_per_instruction: Annotated[float | None, _CYCLES] = None
    # The rest are Vela's.
    accelerator: Annotated[str, of(values.one_of(BOARDS))] = ""
    vela_version: Annotated[str | None, RELEASE] = None
    vela_config: Annotated[_Ini, Key(_ini, values.PATH.schema)] = _Ini()
    system_config: Annotated[str, of(values.TEXT)] = ""
    memory_mode: Annotated[str, of(values.TEXT)] = ""
    optimise: Annotated[str, of(values.one_of(["Performance", "Size"]))] = "Performance"
    arena_cache_size: Annotated[int | None, of(values.SIZE)] = None
    ignore_ops: Annotated[tuple[str, ...], Key(_operators, values.TEXTS)] = ()
    # From here on they go to the `vela` command as they are.
    tensor_allocator: Annotated[str | None, of(values.one_of(_ALLOCATORS))] = None
    cpu_tensor_alignment: Annotated[int | None, of(values.SIZE)] = None
    cop_format: Annotated[str | None, of(values.one_of(["COP1", "COP2"]))] = None
    max_block_dependency: Annotated[int | None, of(values.COUNT)] = None
    hillclimb_max_iterations: Annotated[int | None, of(values.COUNT)] = None
    recursion_limit: Annotated[int | None, of(values.COUNT)] = None
    experimental_softmax_int16_neg_exp_range: Annotated[float | None, of(values.NUMBER)] = None
    force_symmetric_int_weights: Annotated[bool, _SWITCH] = False
    separate_io_regions: Annotated[bool, _SWITCH] = False
    disable_chaining: Annotated[bool, _SWITCH] = False
    disable_fwd: Annotated[bool, _SWITCH] = False
    disable_cascading: Annotated[bool, _SWITCH] = False
    disable_buffering: Annotated[bool, _SWITCH] = False
    disable_ifm_reuse: Annotated[bool, _SWITCH] = False

    otherwise: ClassVar = "`mlia-gate schema` lists the keys of a profile."


def _target(name: str, profile: Profile) -> Target:
    core = profile.cpu or ("cortex-m55" if profile.accelerator else "cortex-m")
    builds = CORES[core] if profile.kernels == "cmsis-nn" else ("reference",)
    speed = profile.cpu_clock, profile.cycles_per_instruction
    on_cpu = Target(name, "cortex-m", None, builds, profile.assertions, "", core, *speed)
    if profile.accelerator and (why := profile.vela_config.unbuilt):
        return replace(BUILT_IN[profile.accelerator], name=name, unbuilt=why)
    if profile.accelerator:
        return replace(on_cpu, kind="ethos-u", board=_board(profile))
    only_a_core = Profile(profile.cpu, profile.kernels, profile.assertions, *speed)
    if profile != only_a_core or (not profile.cpu and profile.kernels == "cmsis-nn"):
        remedy = 'Add it, as in `accelerator = "ethos-u55-128"`. With no NPU, give `cpu` alone.'
        raise BadKey("accelerator", f"this key is missing. {remedy}")
    return on_cpu


def _board(profile: Profile) -> Board:
    usual, options = BOARDS[profile.accelerator], []
    keys = list(zip(tables.keys_of(Profile), astuple(profile), strict=True))
    for key, value in keys[Profile.__struct_fields__.index("tensor_allocator") :]:
        if value is not None and value is not False:
            options.append(f"--{key}" if value is True else f"--{key}={value}")
    board = Board(
        profile.accelerator,
        profile.system_config or usual.system_config,
        profile.memory_mode or usual.memory_mode,
        profile.vela_config.text,
        profile.optimise,
        profile.arena_cache_size,
        profile.ignore_ops,
        tuple(options),
        profile.vela_config.name,
    )
    vela_config.resolve(board)
    return board


def _own_boards(value: object, context: Context) -> dict[str, Target]:
    for name, keys in tables.entries(value).items():
        with under(name):
            if name.lower() in ("cortex-m", "cortex-a", *BOARDS):
                raise GateError("this is a built-in target. Give the profile another name.")
            profile = tables.read(Profile, keys, context)
            context.profiles[name] = _target(name, profile)
        if profile.vela_version is not None:
            context.releases[name] = profile.vela_version
    return context.profiles


def _mlia_profile(name: str, context: Context) -> Target:
    top = tables.parse(context.read(name))
    family = str(top.get("target_type", top.get("target"))).strip().lower()
    if family == "cortex-a":
        return Target(name, "cortex-a")
    if not family.startswith("ethos-u"):
        raise GateError("its `target` must be an Ethos-U or `cortex-a`. TOSA is a rule.")
    theirs = top["config"] if isinstance(top.get("config"), dict) else top
    if "mac" not in theirs:
        raise GateError("`mac` is missing. Add it, as in `mac = 128`.")
    keys: dict[str, Any] = {"accelerator": f"{family}-{theirs['mac']}"}
    for key in ("system_config", "memory_mode"):
        if key in theirs:
            keys[key.replace("_", "-")] = theirs[key]
    if "config" in theirs:
        path = values.path(theirs["config"])
        beside = posixpath.join(posixpath.dirname(name), path)
        if path != VELAS_INI or context.reader(context.note(beside)) is not None:
            keys["vela-config"] = beside
    profile = tables.read(Profile, keys, context)
    if profile.vela_config.text is None and profile.memory_mode == "Dedicated_Sram":
        profile = replace(profile, arena_cache_size=_MLIA_DEDICATED_SRAM)
    return _target(name, profile)


def resolve(name: str, context: Context) -> Target:
    if name.lower().endswith(".toml"):
        try:
            return _mlia_profile(posixpath.normpath(values.path(name)), context)
        except GateError as error:
            if _is_unbuilt(error):
                return replace(BUILT_IN[DEFAULT], name=name, unbuilt=str(error))
            raise GateError(f"{name}: {error}") from None
    known = BUILT_IN | context.profiles
    folded = {key.lower(): target for key, target in known.items()}
    if target := known.get(name) or folded.get(name.lower()):
        return target
    raise GateError(f"unknown target `{name}`. {suggest(name, known, _SEE_THE_TARGETS)}")


def _targets(value: object, context: Context) -> tuple[Target, ...]:
    return tuple(dict.fromkeys(resolve(name, context) for name in values.words(value)))


def _on(value: object, context: Context) -> tuple[str, ...]:
    if not (targets := _targets(value, context)):
        raise GateError("this names no target. Leave it out to mean all of them.")
    return tuple(sorted(target.name for target in targets))


_SCHEMA = {"type": "object", "additionalProperties": tables.table(Profile).schema}
PROFILES = Key(_own_boards, _SCHEMA)
TARGETS = Key(_targets, values.TEXTS)
ON = Key(_on, values.TEXTS)
