"""Targets by name: built-in ones, boards under [profiles], and MLIA's profile files."""

import os
import posixpath
import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from mlia_gate.data import units
from mlia_gate.data.targets import BOARDS, BUILT_IN, Board, Target
from mlia_gate.errors import GateError, suggest
from mlia_gate.policy.section import Section
from mlia_gate.rules import values
from mlia_gate.system.files import text_of

Read = Callable[[str], bytes]  # a file's bytes, by its path from the policy's folder
KEYS = (
    "accelerator", "vela-config", "system-config", "memory-mode", "optimise", "arena-cache-size",
    "ignore-ops",
)  # fmt: skip
OPTIMISE = ["Performance", "Size"]
# Vela's own file gives this mode no size, and MLIA's does.
_MLIA_DEDICATED_SRAM = 384 * 1024


def resolve(name: str, profiles: Mapping[str, Target], read: Read) -> Target:
    if name.lower().endswith(".toml"):
        return _mlia_profile(posixpath.normpath(values.path(name)), read)
    known = {key.lower(): target for key, target in (*BUILT_IN.items(), *profiles.items())}
    if target := profiles.get(name) or known.get(name.lower()):
        return target
    raise GateError(f"unknown target `{name}`. {suggest(name, [*BUILT_IN, *profiles])}")


def own_boards(section: Section, read: Read) -> dict[str, Target]:
    boards = {}
    for name in section.values:
        if name.lower() in BUILT_IN:
            raise section.error(name, "this is a built-in target. Give the profile another name.")
        boards[name] = Target(name, "ethos-u", _board(section.table(name), read))
    return boards


def _board(section: Section, read: Read) -> Board:
    section.only(KEYS)
    usual = section.need("accelerator", _accelerator, '"ethos-u55-128"')
    board = replace(
        _memory_system(section, usual, ("vela-config", "system-config", "memory-mode"), read),
        optimise=section.get("optimise", lambda v: values.choice(v, OPTIMISE)) or usual.optimise,
        arena_cache_size=section.get("arena-cache-size", units.parse_size),
        ignore_ops=section.get("ignore-ops", _operators) or (),
    )
    return _validated(section, board)


def _mlia_profile(name: str, read: Read) -> Target:
    top = Section.parse(read(name), name)
    flat = not isinstance(top.values.get("config"), dict)
    key = "target_type" if "target_type" in top.values else "target"
    family = top.need(key, values.text, '"ethos-u55"').lower()
    if family == "cortex-a":
        return Target(name, "cortex-a")
    if not family.startswith("ethos-u"):
        raise top.error(key, "only Ethos-U and Cortex-A profiles name a target. TOSA is a rule.")
    section = top if flat else top.table("config")
    usual = section.need("mac", lambda mac: _accelerator(f"{family}-{mac}"), "128")
    board = _memory_system(
        section,
        usual,
        ("config", "system_config", "memory_mode"),
        lambda path: read(os.path.join(os.path.dirname(name), path)),
    )
    if board.ini is None and board.memory_mode == "Dedicated_Sram":
        board = replace(board, arena_cache_size=_MLIA_DEDICATED_SRAM)
    return Target(name, "ethos-u", _validated(section, board))


def _accelerator(value: object) -> Board:
    return BOARDS[values.choice(value, list(BOARDS))]


def _operators(value: object) -> tuple[str, ...]:
    from mlia_gate.formats.tflite.schema import BUILTINS

    names = (re.sub("(?i)^argmax$", "ARG_MAX", name) for name in values.words(value))
    return tuple(values.choice(name, BUILTINS) for name in names)


def _memory_system(section: Section, usual: Board, keys: tuple[str, str, str], read: Read) -> Board:
    def contents(value: object) -> str | None:
        path = values.path(value)
        try:
            return text_of(read(path))
        except GateError:
            if path == "Arm/vela.ini":  # how the `vela` command names its own
                return None
            raise

    file, system, mode = keys
    return replace(
        usual,
        ini=section.get(file, contents),
        system_config=section.get(system, values.text) or usual.system_config,
        memory_mode=section.get(mode, values.text) or usual.memory_mode,
    )


def _validated(section: Section, board: Board) -> Board:
    from mlia_gate.engines.vela import config as vela_config

    try:
        vela_config.resolve(board)
    except GateError as error:
        raise section.error("", str(error)) from None
    return board
