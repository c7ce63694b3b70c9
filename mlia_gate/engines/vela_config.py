"""Turn a Board into the two texts that Vela's core takes."""

import configparser
import difflib
import functools
import itertools
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.targets import BOARDS, VELAS_DEFAULT, Board
from mlia_gate.engines import installed
from mlia_gate.errors import GateError, suggest

_MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_TRAITS = "clock_scale ports_used burst_length read_latency write_latency max_reads max_writes"
_KEYS = (
    *("inherit", "core_clock", "axi0_port", "axi1_port"),
    *(f"{memory}_{trait}" for memory in _MEMORIES for trait in _TRAITS.split()),
    *("const_mem_area", "arena_mem_area", "cache_mem_area", "arena_cache_size"),
)


class System(Struct, frozen=True):
    architecture: str
    config: str
    options: str
    clock_hz: float
    arena_in_sram: bool
    weights_in_sram: bool  # Vela reports these as on-chip flash


def resolve(board: Board, figures: bool = True) -> System:
    board = _named(board)
    parser = _parse(installed.vela_ini() if board.ini is None else board.ini)
    system = _section(parser, "System_Config", board.system_config)
    mode = _section(parser, "Memory_Mode", board.memory_mode)

    def need(keys: Mapping[str, str], key: str) -> str:
        if key not in keys:
            name = board.system_config if keys is system else board.memory_mode
            raise GateError(f"`{name}` in the Vela configuration has no `{key}`. Add it.")
        return keys[key]

    const, arena, cache = (
        need(system, f"{need(mode, f'{area}_mem_area').lower()}_port")
        for area in ("const", "arena", "cache")
    )
    if cache != "Sram" or arena not in ("Sram", "Dram"):
        raise GateError(
            f"`{board.memory_mode}` does not suit `{board.system_config}`: Vela needs the cache "
            "in Sram, and the arena in Sram or Dram."
        )
    addressable = 1 << (32 if board.family == "U55" else 40)
    cache_size = board.arena_cache_size
    if cache_size is None:
        cache_size = int(mode.get("arena_cache_size", addressable))
    if not 0 <= cache_size <= addressable:
        raise GateError(f"the arena cache size must be from 0 to {addressable} bytes.")
    return System(
        f"Ethos{board.family}",
        _config(board, system, mode),
        _options(board, cache_size, figures),
        float(need(system, "core_clock")),
        arena_in_sram=arena == "Sram",
        weights_in_sram=const == "Sram",
    )


def _named(board: Board) -> Board:
    """Put the usual sections in place of Vela's defaults, which use the same memories."""
    usual = BOARDS[board.accelerator]
    if board.system_config == VELAS_DEFAULT:
        board = replace(board, system_config=usual.system_config)
    if board.memory_mode == VELAS_DEFAULT:
        board = replace(board, memory_mode=usual.memory_mode)
    return board


def sections_missing_from(ini: str, board: Board) -> str:
    """Those of the board's two sections that a release's own file lacks, from the gate's Vela."""
    ours, board, text = _parse(installed.vela_ini()), _named(board), ""
    for kind, name in (("System_Config", board.system_config), ("Memory_Mode", board.memory_mode)):
        if f"[{kind}.{name}]" not in ini:
            text += "\n" + _as_ini(f"{kind}.{name}", _section(ours, kind, name))
    return text


@functools.cache
def _parse(ini: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(
        delimiters="=", interpolation=None, inline_comment_prefixes=(";", "#")
    )
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_file(map(str.strip, ini.splitlines()))  # no value goes on in a second line
    except configparser.Error as error:
        line = getattr(error, "lineno", None) or getattr(error, "errors", [("?",)])[0][0]
        raise GateError(
            f"line {line} of the Vela configuration is not valid there: it needs [sections] "
            "of `key=value` lines in UTF-8, with no section or key twice."
        ) from None
    return parser


def _section(parser: configparser.ConfigParser, kind: str, name: str) -> Mapping[str, str]:
    """Return a section's keys, with those that it inherits, spelled as the core takes them."""
    keys: dict[str, str] = {}
    early: set[str] = set()  # keys above an `inherit`, which the core overwrites with the parent's
    seen = set()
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
        seen.add(section)
        own = {key: value for key, value in parser[section].items() if _is_velas(key)}
        early |= set(itertools.takewhile("inherit".__ne__, own)) if "inherit" in own else set()
        section = own.pop("inherit", None)
        overridden = own.keys() & keys.keys()
        if clash := sorted(key for key in early & overridden if own[key] != keys[key]):
            raise GateError(
                f"Vela ignores `{clash[0]}` above `inherit` in its configuration. "
                "Make `inherit` the section's first key."
            )
        keys = own | keys
    used = {keys.get(f"axi{port}_port", "").lower() for port in "01"}
    idle = tuple(memory for memory in _MEMORIES if memory.lower() not in used)
    try:
        return dict(_entry(*pair) for pair in keys.items() if not pair[0].startswith(idle))
    except GateError as error:
        raise GateError(f"[{kind}.{name}] in the Vela configuration: {error}") from None


def _is_velas(key: str) -> bool:
    """Vela passes over other keys in silence, so one that is nearly its own is an error."""
    if key in _KEYS:
        return True
    if difflib.get_close_matches(key.lower(), [each.lower() for each in _KEYS], cutoff=0.85):
        raise GateError(f"Vela would ignore `{key}` in its configuration. {suggest(key, _KEYS)}")
    return False


def _entry(key: str, value: str) -> tuple[str, str]:
    if key.endswith(("_port", "_mem_area")):
        names = _MEMORIES if key.endswith("_port") else ("Axi0", "Axi1")
        if value.lower() not in map(str.lower, names):
            raise GateError(f"`{key}` cannot be `{value}`. {suggest(value, names)}")
        return key, next(name for name in names if name.lower() == value.lower())
    try:
        number = float(value)
    except ValueError:
        number = -1.0
    if key.endswith(("_clock", "_scale")):
        if 0 < number < 1e15:
            return key, repr(number)
        raise GateError(f"`{key}` takes a number above 0, such as 0.5 or 500e6, not `{value}`.")
    if number >= 0 and number.is_integer():
        return key, str(int(number))
    raise GateError(f"`{key}` takes a whole decimal number with no unit, not `{value}`.")


def _config(board: Board, system: Mapping[str, str], mode: Mapping[str, str]) -> str:
    """Write the two sections anew: the core misreads much that is valid INI, often in silence.

    They keep their names, since `Ethos_U55` in a name changes the core's figures.
    """
    cores = 2 if board.accelerator == "ethos-u65-512" else 1
    sections: dict[str, Mapping[str, object]] = {
        "architecture": {"macs": board.macs // cores, "cores": cores},
        "vela": {"system_config_name": board.system_config, "memory_mode_name": board.memory_mode},
        f"System_Config.{board.system_config}": system,
        f"Memory_Mode.{board.memory_mode}": mode,
    }
    return "".join(_as_ini(name, keys) for name, keys in sections.items())


def _as_ini(section: str, keys: Mapping[str, object]) -> str:
    return f"[{section}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())


def _options(board: Board, cache_size: int, figures: bool) -> str:
    """With `figures`, the `vela` command's. Placement is settled before the rest come into play."""
    return (
        f"[compiler]\nenable_db={str(figures).lower()}\noutput_format=TFLite\ncop_format=COP1\n"
        f"[scheduler]\noptimize={board.optimise}\narena_size_limit={cache_size}\n"
        f"disable_feature={'' if figures else 'Cascading|WeightBuffering|FWD'}\n"
        "cpu_tensor_alignment=16\ntensor_allocator=HillClimb\n"
        "[graph]\nsoftmax_int16_neg_exp_range=10.0\n"
    ) + (f"ignore_ops={board.ignored}\n" if board.ignored else "")
