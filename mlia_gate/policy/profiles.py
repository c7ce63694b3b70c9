"""Targets by name: built-in ones, boards under [profiles], and MLIA's profile files."""

import posixpath
import re
from typing import Annotated, Any

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.targets import BOARDS, BUILT_IN, Board, Target
from mlia_gate.errors import GateError, suggest
from mlia_gate.formats.tflite.schema import BUILTINS
from mlia_gate.policy import tables
from mlia_gate.policy.tables import Context, Key, of, under
from mlia_gate.rules import values
from mlia_gate.system.files import text_of

# Vela's own file gives this mode no size, and MLIA's does.
_MLIA_DEDICATED_SRAM = 384 * 1024
_VELAS_OWN = "Arm/vela.ini"  # as the `vela` command names it


def _ini(value: object, context: Context) -> str | None:
    path = values.path(value)
    try:
        return text_of(context.read(path))
    except GateError:
        if path == _VELAS_OWN:
            return None
        raise


def _operators(value: object, _: Context) -> tuple[str, ...]:
    names = (re.sub("(?i)^argmax$", "ARG_MAX", name) for name in values.words(value))
    return tuple(values.choice(name, BUILTINS) for name in names)


class Profile(Struct, frozen=True):
    accelerator: Annotated[str, of(values.one_of(BOARDS), '"ethos-u55-128"')]
    vela_config: Annotated[str | None, Key(_ini, values.PATH.schema)] = None  # the file's text
    system_config: Annotated[str, of(values.TEXT)] = ""
    memory_mode: Annotated[str, of(values.TEXT)] = ""
    optimise: Annotated[str, of(values.one_of(["Performance", "Size"]))] = "Performance"
    arena_cache_size: Annotated[int | None, of(values.SIZE)] = None
    ignore_ops: Annotated[tuple[str, ...], Key(_operators, values.TEXTS)] = ()


def _board(profile: Profile) -> Board:
    from mlia_gate.engines.vela import config  # configparser is slow to import

    usual = BOARDS[profile.accelerator]
    board = Board(
        profile.accelerator,
        profile.system_config or usual.system_config,
        profile.memory_mode or usual.memory_mode,
        profile.vela_config,
        profile.optimise,
        profile.arena_cache_size,
        profile.ignore_ops,
    )
    config.resolve(board)
    return board


def _own_boards(value: object, context: Context) -> dict[str, Target]:
    for name, keys in tables.entries(value).items():
        with under(name):
            if name.lower() in BUILT_IN:
                raise GateError("this is a built-in target. Give the profile another name.")
            board = _board(tables.read(Profile, keys, context))
        context.profiles[name] = Target(name, "ethos-u", board)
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
        if path != _VELAS_OWN or context.reader(context.note(beside)) is not None:
            keys["vela-config"] = beside
    profile = tables.read(Profile, keys, context)
    if profile.vela_config is None and profile.memory_mode == "Dedicated_Sram":
        profile = replace(profile, arena_cache_size=_MLIA_DEDICATED_SRAM)
    return Target(name, "ethos-u", _board(profile))


def resolve(name: str, context: Context) -> Target:
    if name.lower().endswith(".toml"):
        try:
            return _mlia_profile(posixpath.normpath(values.path(name)), context)
        except GateError as error:
            raise GateError(f"{name}: {error}") from None
    known = BUILT_IN | context.profiles
    folded = {key.lower(): target for key, target in known.items()}
    if target := known.get(name) or folded.get(name.lower()):
        return target
    raise GateError(f"unknown target `{name}`. {suggest(name, known)}")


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
