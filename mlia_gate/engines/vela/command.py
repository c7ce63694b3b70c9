"""Compile with the `vela` command, which is what every release documents."""

import csv
import glob
import os
import re
import sys
from collections import defaultdict
from typing import NamedTuple

from mlia_gate.data.facts import LayerCost, Performance
from mlia_gate.data.graph import Graph
from mlia_gate.data.targets import Board
from mlia_gate.engines import installed, vela_config
from mlia_gate.engines.vela import releases
from mlia_gate.errors import GateError, ModelError, Unknown
from mlia_gate.system import programs, workers
from mlia_gate.system.files import Scratch, read_bytes, text_of
from mlia_gate.system.programs import Program

_AREAS = {
    "Sram": "sram",
    "Dram": "dram",
    "OnChipFlash": "on_chip_flash",
    "OffChipFlash": "off_chip_flash",
}
_Row = dict[str, str]


class Output(NamedTuple):
    model: bytes
    log: str
    summary: _Row
    steps: list[_Row]


def program(board: Board) -> Program:
    """Return the board's release of Vela."""
    folders = sys.path if installed.is_own_vela(board) else [releases.folder(board.release)]
    return Program("ethosu.vela", tuple(folders))


def run(data: bytes, board: Board) -> Output:
    try:
        return _run(data, board, "--verbose-performance")
    except Unknown as why:
        if why.cause not in ("refused", "crashed"):
            raise
    return _run(data, board)  # the table of layers may be all that it failed at


def _run(data: bytes, board: Board, *options: str) -> Output:
    title = f"Vela {installed.vela_release(board)}"
    with Scratch(workers.scratch_folder()) as scratch:
        os.mkdir(folder := scratch.path())
        for name, contents in (("m.tflite", data), ("board.ini", _ini(board).encode())):
            with open(os.path.join(folder, name), "wb") as file:
                file.write(contents)
        ini = os.path.join(folder, "board.ini")
        arguments = ["m.tflite", "--output-dir", ".", *board.arguments(ini), *options]
        code, log = programs.run(program(board), arguments, folder)
        written, summary = os.path.join(folder, "m_vela.tflite"), _table(folder, "m_summary*")
        if code or not (os.path.exists(written) and summary):
            raise _failure(title, code, log.replace(folder + os.sep, ""))
        return Output(read_bytes(written), log, summary[-1], _table(folder, "m_per-layer"))


def _ini(board: Board) -> str:
    """The board's own file, or else the release's with any section that it lacks."""
    if board.ini is not None or installed.is_own_vela(board):
        return board.ini or installed.vela_ini()
    folder = releases.folder(board.release)
    own = text_of(read_bytes(os.path.join(folder, "ethosu", "config_files", "Arm", "vela.ini")))
    return own + vela_config.sections_missing_from(own, board)


def _table(folder: str, name: str) -> list[_Row]:
    for path in glob.glob(f"{name}.csv", root_dir=folder):
        with open(
            os.path.join(folder, path), encoding="utf-8", errors="replace", newline=""
        ) as file:
            return list(csv.DictReader(file, restval=""))
    return []


def _failure(title: str, code: int, log: str) -> Exception:
    lines = [line for line in log.splitlines() if line.strip()] or ["it gave no reason"]
    last = " ".join(lines[-1].split())[:300]
    if re.search(r"MemoryError|bad_alloc|[Uu]nable to allocate", last):
        return MemoryError()
    if code < 0:
        cause, what = workers.fate(code)
        return Unknown(cause, f"{title} {what}")
    if npu := re.search(r"--accelerator-config: invalid choice: '([\w-]+)'", last):
        return ModelError(f"{title} has no {npu[1]}. Pin a later `vela-version` for that target.")
    if option := re.search(r"error: (unrecognized arguments: \S+|argument .*)", last):
        return GateError(f"{title} does not take the profile's options: {option[1]}.")
    if re.search(
        r"ImportError|ModuleNotFoundError|OSError|OptionError|[Ii]ncorrect argument|Invalid config",
        last,
    ):
        return GateError(
            f"{title} could not run: {last}. Check the profile, or delete the gate's cache."
        )
    return Unknown("refused", f"{title} cannot compile this model: {last.removeprefix('Error: ')}")


def performance(output: Output, source: Graph, compiled: Graph, board: Board) -> Performance:
    row = {
        name: float(value)
        for name, value in output.summary.items()
        if re.fullmatch(r"[\d.e+-]+", value)
    }
    areas = [
        (name, round(row[f"{column}_memory_used"] * 1024), round(row[f"{column}_total_bytes"]))
        for name, column in _AREAS.items()
    ]
    flash = {
        tensor.buffer: tensor.size
        for op in compiled.operators()
        if op.is_npu
        for tensor in compiled.inputs_of(op)[1:2]
    }
    return Performance(
        round(row["cycles_total"]),
        row["core_clock"],
        sum(flash.values()),
        tuple(area for area in areas if area[1]) if flash else (),
        _layers(output.steps, source, board),
    )


def _layers(steps: list[_Row], graph: Graph, board: Board) -> tuple[LayerCost, ...]:
    """The table names each step by its output, which mostly starts with its operator's name."""
    named, of_type = defaultdict(list), defaultdict(list)
    for op in graph.operators():
        named[op.name].append(op.key)
        of_type[op.type].append(op.key)
    by_operator = defaultdict(list)
    for step in steps:
        name = step.get("Name", "")
        starts = (
            name[:end] for end in range(len(name), 0, -1) if name[end : end + 1] in ("", "_", "/")
        )
        keys = next((named[start] for start in starts if start in named), [])
        keys = keys or of_type[step.get("TFLite_operator", "")]
        if len(keys) == 1 and step["NNG Operator"] != "Passthrough":
            memory = step.get("SRAM Usage") or step.get("Staging Usage") or "0"
            figures = step["Op Cycles"], step["NPU"], step["MAC Count"], memory
            by_operator[keys[0]].append(tuple(round(float(figure)) for figure in figures))
    return tuple(LayerCost.of(key, rows, board.macs) for key, rows in by_operator.items())
