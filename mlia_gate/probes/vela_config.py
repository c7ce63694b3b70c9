"""Turn a Board into the two texts that Vela's core takes, as the `vela` command does."""

import configparser
import importlib.util
import os
from collections.abc import Mapping

from msgspec import Struct

from mlia_gate.errors import GateError
from mlia_gate.files import read_bytes, text_of
from mlia_gate.targets import Board


class System(Struct, frozen=True):
    architecture: str
    config: str
    options: str
    clock_hz: float
    arena_in_sram: bool
    weights_in_sram: bool  # Vela reports these as on-chip flash


def bundled_ini() -> str:
    spec = importlib.util.find_spec("ethosu")
    for folder in (spec and spec.submodule_search_locations) or ():
        if os.path.exists(path := os.path.join(folder, "config_files", "Arm", "vela.ini")):
            return text_of(read_bytes(path))
    raise GateError("Vela is not installed. Run `pip install 'ethos-u-vela>=5.2,<5.3'`.")


def resolve(board: Board) -> System:
    ini = bundled_ini() if board.ini is None else board.ini
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(ini)
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
        raise GateError(
            f"line {line} of the Vela configuration is not valid there: it needs [sections] "
            "of `key=value` lines, with no section or key twice."
        ) from None
    system = _section(parser, "System_Config", board.system_config)
    mode = _section(parser, "Memory_Mode", board.memory_mode)

    def memory(area: str) -> str:
        port = mode.get(f"{area}_mem_area", "Axi0")
        if port not in ("Axi0", "Axi1"):
            raise GateError(f"`{area}_mem_area` in the Vela configuration must be Axi0 or Axi1.")
        return system.get(f"{port.lower()}_port", "Sram")

    if memory("cache") != "Sram" or memory("arena") not in ("Sram", "Dram"):
        raise GateError(
            f"`{board.memory_mode}` does not suit `{board.system_config}`: Vela needs the cache "
            "in Sram, and the arena in Sram or Dram."
        )
    addressable = 1 << (32 if board.family == "U55" else 40)
    try:
        clock_hz = float(system.get("core_clock", ""))
        cache_size = int(mode.get("arena_cache_size", addressable))
    except ValueError:
        clock_hz = cache_size = 0
    if not 0 < clock_hz < 1e15:
        raise GateError(
            "the Vela configuration needs a plain number for `core_clock`, and for "
            "`arena_cache_size` if it has one. A comment takes a line of its own."
        )
    if board.arena_cache_size is not None:
        cache_size = board.arena_cache_size
    if not 0 <= cache_size <= addressable:
        raise GateError(f"the arena cache size must be from 0 to {addressable} bytes.")
    return System(
        f"Ethos{board.family}",
        _config(board) + ini,
        _options(board, cache_size),
        clock_hz,
        arena_in_sram=memory("arena") == "Sram",
        weights_in_sram=memory("const") == "Sram",
    )


def _section(parser: configparser.ConfigParser, kind: str, name: str) -> Mapping[str, str]:
    """Return a section's keys, with those that it inherits."""
    keys: dict[str, str] = {}
    seen: list[str] = []
    section: str | None = f"{kind}.{name}"
    while section:
        if section in seen:
            raise GateError(f"[{section}] in the Vela configuration inherits from itself.")
        if not parser.has_section(section):
            names = [s.partition(".")[2] for s in parser.sections() if s.startswith(f"{kind}.")]
            raise GateError(
                f"the Vela configuration has no [{section}]. "
                f"Its {kind} sections are: {', '.join(names) or 'none'}."
            )
        seen.append(section)
        keys = dict(parser[section]) | keys
        section = parser[section].get("inherit")
    return keys


def _config(board: Board) -> str:
    cores = 2 if board.accelerator == "ethos-u65-512" else 1
    return (
        f"[architecture]\nmacs={board.macs // cores}\ncores={cores}\n[vela]\n"
        f"system_config_name={board.system_config}\nmemory_mode_name={board.memory_mode}\n"
    )


def _options(board: Board, cache_size: int) -> str:
    ignored = ",".join(board.ignore_ops).replace("ARG_MAX", "ARGMAX")
    return (
        "[compiler]\nenable_db=true\noutput_format=TFLite\ncop_format=COP1\n"
        f"[scheduler]\noptimize={board.optimise}\narena_size_limit={cache_size}\n"
        "disable_feature=\ncpu_tensor_alignment=16\ntensor_allocator=HillClimb\n"
        "[graph]\nsoftmax_int16_neg_exp_range=10.0\n"
    ) + (f"ignore_ops={ignored}\n" if ignored else "")
