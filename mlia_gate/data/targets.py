"""The hardware that a model is judged on."""

import re
from typing import Literal

from msgspec import Struct

TargetKind = Literal["ethos-u", "cortex-m", "cortex-a"]
# A build of TFLite Micro: its own kernels, or CMSIS-NN's for the DSP extension or for Helium.
Kernels = Literal["reference", "dsp", "helium"]
KERNELS: dict[Kernels, str] = {
    "reference": "the reference kernels",
    "dsp": "CMSIS-NN with the DSP extension",
    "helium": "CMSIS-NN with Helium",
}
CORES: dict[str, tuple[Kernels, ...]] = {
    "cortex-m4": ("dsp",),
    "cortex-m7": ("dsp",),
    "cortex-m33": ("dsp",),
    "cortex-m55": ("helium",),
    "cortex-m85": ("helium",),
    "cortex-m": tuple(KERNELS),  # any of them
}
VELAS_INI = "Arm/vela.ini"  # as the `vela` command names its own
VELAS_DEFAULT = "internal-default"  # and the section that it takes when given none
_DEDICATED = "Dedicated_Sram_384KB"


def memory_kind(mode: str) -> str:
    """One of Vela's three memory modes, whatever the size of its cache. Empty for a team's own."""
    kind = "Dedicated_Sram" if re.fullmatch(r"Dedicated_Sram_\d+KB", mode) else mode
    return kind if kind in ("Sram_Only", "Shared_Sram", "Dedicated_Sram") else ""


class Board(Struct, frozen=True):
    """An Ethos-U and its memory system, in the terms of Vela's options."""

    accelerator: str
    system_config: str
    memory_mode: str
    ini: str | None = None  # the text of a configuration file; None for Vela's own
    optimise: str = "Performance"
    arena_cache_size: int | None = None
    ignore_ops: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # any others, as the `vela` command takes them
    ini_name: str = VELAS_INI
    release: str = ""  # of Vela; empty for the one that is installed with the gate

    def arguments(self, ini: str) -> list[str]:
        """The options of the `vela` command, with the configuration file at this path."""
        mode, size = self.memory_mode, self.arena_cache_size
        if self.ini is None and mode == _DEDICATED and self.release.startswith("3."):
            mode, size = "Dedicated_Sram", 384 * 1024 if size is None else size  # it has no other
        values = {
            "accelerator-config": self.accelerator,
            "config": None if self.system_config == mode == VELAS_DEFAULT else ini,
            "system-config": None if self.system_config == VELAS_DEFAULT else self.system_config,
            "memory-mode": None if mode == VELAS_DEFAULT else mode,
            "optimise": None if self.optimise == "Performance" else self.optimise,
            "arena-cache-size": size,
            "ignore-ops": self.ignored or None,
        }
        given = [f"--{name}={value}" for name, value in values.items() if value is not None]
        return [*given, *self.options]

    @property
    def ignored(self) -> str:
        """`ignore_ops` as Vela spells them."""
        return ",".join(self.ignore_ops).replace("ARG_MAX", "ARGMAX")

    @property
    def family(self) -> str:
        """`U55`, `U65` or `U85`."""
        return self.accelerator.split("-")[1].upper()

    @property
    def macs(self) -> int:
        return int(self.accelerator.split("-")[2])


class Target(Struct, frozen=True):
    name: str
    kind: TargetKind
    board: Board | None = None
    builds: tuple[Kernels, ...] = ("helium",)  # the model must suit each. An Ethos-U's usual core
    assertions: bool = True  # the firmware is built without NDEBUG
    unbuilt: str = ""  # in the hook, why its file is missing. The board is then a stand-in
    core: str = "cortex-m55"
    cpu_clock: float | None = None  # in Hz
    cycles_per_instruction: float | None = None

    def cpu_time(self, instructions: int) -> float | None:
        """Return their milliseconds, or None if that takes a figure that the profile lacks."""
        if self.cpu_clock and self.cycles_per_instruction:
            return 1000 * instructions * self.cycles_per_instruction / self.cpu_clock
        return None if instructions else 0.0


_ETHOS_U = [
    ("u55", (32, 64, 128, 256), "Ethos_U55_High_End_Embedded", "Shared_Sram"),
    ("u65", (256, 512), "Ethos_U65_High_End", _DEDICATED),
    ("u85", (128,), "Ethos_U85_SYS_DRAM_Low", _DEDICATED),
    ("u85", (256, 512), "Ethos_U85_SYS_DRAM_Mid", _DEDICATED),
    ("u85", (1024, 2048), "Ethos_U85_SYS_DRAM_High", _DEDICATED),
]
BOARDS = {
    f"ethos-{family}-{macs}": Board(f"ethos-{family}-{macs}", system_config, memory_mode)
    for family, sizes, system_config, memory_mode in _ETHOS_U
    for macs in sizes
}
BUILT_IN = {
    **{name: Target(name, "ethos-u", board) for name, board in BOARDS.items()},
    **{name: Target(name, "cortex-m", builds=builds, core=name) for name, builds in CORES.items()},
    "cortex-a": Target("cortex-a", "cortex-a"),
}
DEFAULT = "ethos-u55-256"
