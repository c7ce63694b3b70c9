"""The hardware that a model is judged on."""

from typing import Literal

from msgspec import Struct

Kind = Literal["ethos-u", "cortex-m", "cortex-a"]


class Board(Struct, frozen=True):
    """An Ethos-U and its memory system, in the terms of Vela's options."""

    accelerator: str
    system_config: str
    memory_mode: str
    ini: str | None = None  # the text of a configuration file; None for Vela's own
    optimise: str = "Performance"
    arena_cache_size: int | None = None
    ignore_ops: tuple[str, ...] = ()

    @property
    def family(self) -> str:
        """`U55`, `U65` or `U85`."""
        return self.accelerator.split("-")[1].upper()

    @property
    def macs(self) -> int:
        return int(self.accelerator.split("-")[2])


class Target(Struct, frozen=True):
    name: str
    kind: Kind
    board: Board | None = None


_DEDICATED = "Dedicated_Sram_384KB"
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
BUILT_IN = {name: Target(name, "ethos-u", board) for name, board in BOARDS.items()} | {
    "cortex-m": Target("cortex-m", "cortex-m"),
    "cortex-a": Target("cortex-a", "cortex-a"),
}
DEFAULT = "ethos-u55-256"
