"""Which engines are installed, found without importing them."""

import functools
import os
import sys

from mlia_gate.data.targets import Board
from mlia_gate.errors import GateError

VELA = "ethos-u-vela"
LITERT, MICRO = "ai-edge-litert", "tflite-micro"
TOSA_ENGINES = {"converter": "tosa-converter-for-tflite", "tosa-checker": "tosa-checker"}


@functools.cache
def _records() -> dict[str, str]:
    """The `.dist-info` folder of each installed distribution, by its name."""
    found: dict[str, str] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info"):
                name = entry.partition("-")[0].lower().replace("_", "-")
                found.setdefault(name, os.path.join(folder, entry))
    return found


@functools.cache
def _installed() -> dict[str, str]:
    """The version of each installed distribution, by its name."""
    return {
        name: os.path.basename(record).removesuffix(".dist-info").partition("-")[2]
        for name, record in _records().items()
    }


def version(*distributions: str) -> str | None:
    """The version of the first of these that is installed."""
    return next(filter(None, map(_installed().get, distributions)), None)


def installer(distribution: str) -> str:
    """The tool that installed it, such as `pip` or `uv`. It is empty if that is not recorded."""
    try:
        with open(os.path.join(_records()[distribution], "INSTALLER"), encoding="utf-8") as file:
            return file.read().strip()
    except (KeyError, OSError):
        return ""


@functools.cache
def vela_ini() -> str:
    """The text of the configuration file that comes with Vela, which people do edit."""
    for folder in sys.path:
        if os.path.exists(
            path := os.path.join(folder, "ethosu", "config_files", "Arm", "vela.ini")
        ):
            with open(path, encoding="utf-8-sig") as file:
                return file.read()
    raise GateError("Vela is not installed. Run `pip install 'ethos-u-vela>=5.2,<5.3'`.")


def vela_release(board: Board) -> str:
    return board.release or version(VELA) or ""


def is_own_vela(board: Board) -> bool:
    return board.release in ("", version(VELA))


def uses_core(board: Board) -> bool:
    """Whether the gate can call Vela's core for this board, which is quicker than its command."""
    return is_own_vela(board) and not board.options


def how_to_add(extra: str) -> str:
    """The extra that is there already has to stay, since a hook has an environment of its own."""
    has = {"tensorflow": tensorflow_version(), "run": version(LITERT)}
    extras = ",".join(name for name in has if name == extra or has[name])
    hook = f"use the hook `mlia-gate-{extra}`"
    if extras != extra:
        hook = f'give the hook `additional_dependencies: [".[{extras}]"]`'
    return (
        f"Run `pip install '.[{extras}]'` in a clone of mlia-gate, or "
        f"`pip install 'mlia-gate[{extras}] @ git+URL'`; in pre-commit, {hook}."
    )


def tensorflow_version() -> str | None:
    return version("tensorflow", "tensorflow-cpu")
