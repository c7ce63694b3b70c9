"""The changes that can be tried by compiling again, and which of them could help a rule."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.facts import Edit
from mlia_gate.data.figures import ARENA, FLASH, LATENCY, SRAM, TIME, Figure
from mlia_gate.data.targets import BOARDS, Board
from mlia_gate.data.units import quoted
from mlia_gate.formats.tflite import weights
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.subject import Subject, known
from mlia_gate.rules.values import Growth


class Setting(Struct, frozen=True):
    """A key of a profile with its value. Vela has an option of the same name."""

    key: str
    value: int | str

    def in_toml(self) -> str:
        value = quoted(self.value) if isinstance(self.value, str) else self.value
        return f"{self.key} = {value}"


class TrialChange(Struct, frozen=True):
    # Of a family's changes that fix a rule, only the first is advised.
    family: Literal["npu", "vela", "schedule", "io", "prune", "cluster", "2:4"]
    label: str
    board: Board
    edit: Edit | None = None
    note: str = ""
    setting: Setting | None = None  # that makes this change in a profile

    @property
    def changes_weights(self) -> bool:
        return bool(self.edit and self.edit.changes_weights)


def other_npus(board: Board) -> list[TrialChange]:
    """Smallest first."""
    knows_the_u85 = not board.release.startswith("3.")
    npus = (each for each in BOARDS.values() if knows_the_u85 or each.family != "U85")
    others = [replace(each, release=board.release) for each in npus]
    others.sort(key=lambda other: (other.macs, other.family))
    in_dram = "Its arena is in DRAM."
    return [
        TrialChange("npu", other.accelerator, other, note="" if other.family == "U55" else in_dram)
        for other in others
        if other.accelerator != board.accelerator
    ]


def schedules(board: Board, cache_sizes: Sequence[int]) -> list[TrialChange]:
    fast = replace(board, optimise="Performance")
    changes = [
        _schedule(Setting("arena-cache-size", size), replace(fast, arena_cache_size=size))
        for size in cache_sizes
        if size > 0
    ]
    other = "Size" if board.optimise == "Performance" else "Performance"
    return [*changes, _schedule(Setting("optimise", other), replace(board, optimise=other))]


def _schedule(setting: Setting, board: Board) -> TrialChange:
    return TrialChange("schedule", setting.in_toml(), board, setting=setting)


def integer_io(subject: Subject, board: Board) -> list[TrialChange]:
    change = TrialChange("io", "int8 inputs and outputs", board, Edit(integer_io=True))
    return [change] if subject.graph.io_conversions() else []


def reweighted(board: Board, prune: float = 0.0, clusters: int = 0) -> TrialChange:
    pruning = f"{prune * 100:g}% pruning" if prune else ""
    clustering = f"{clusters} clusters" if clusters else ""
    label, edit = " and ".join(filter(None, (pruning, clustering))), Edit(False, prune, clusters)
    return TrialChange("prune" if prune else "cluster", label, board, edit)


def weight_changes(subject: Subject, board: Board) -> list[TrialChange]:
    """Mildest first."""
    types = {tensor.type for _, tensor in weights.editable(subject.graph)}
    if not subject.build.segments or not types & {"int8", "uint8"}:
        return []
    return [
        *(reweighted(board, prune=share) for share in (0.5, 0.6, 0.7, 0.8, 0.9)),
        *(reweighted(board, clusters=count) for count in (32, 16, 8, 4)),
        TrialChange("2:4", "2:4 sparsity", board, Edit(prune="2:4")),
    ]


def candidates(subject: Subject, board: Board, limit: Limit) -> Iterator[TrialChange]:
    rule = limit.rule
    if rule.needs in ("score", "agreement"):
        return
    yield from integer_io(subject, board)
    if rule.figure and rule.figure in (SRAM, ARENA):
        yield from schedules(board, _cache_sizes(subject, rule.figure, limit.value))
    elif rule.figure in (TIME, LATENCY) and board.optimise == "Size":
        yield from schedules(board, ())
    if rule.figure in (FLASH, TIME, LATENCY):
        yield from weight_changes(subject, board)
    if rule.needs_base or not rule.targets or rule.figure is FLASH:
        return
    # Placement is the same on every U55 and U65, and on every U85.
    of_the_other_kind = "ethos-u55-32" if board.family == "U85" else "ethos-u85-128"
    for change in other_npus(board):
        if rule.needs == "figures" or change.board.accelerator == of_the_other_kind:
            yield change


def _cache_sizes(subject: Subject, figure: Figure, limit: float | Growth) -> list[int]:
    """Vela takes the size as a hint, so also aim lower."""
    metrics, base = subject.metrics, known(subject.old)
    before = figure.of(base.metrics if base else None) or 0
    budget = before + limit.allowed(before) if isinstance(limit, Growth) else limit
    planned = metrics.sram_bytes if figure is SRAM else metrics.arena_bytes
    room = budget - ((figure.of(metrics) or 0) - (planned or 0))
    step = 1024 if room > 16384 else 16
    return [int(room * share) // step * step for share in (1, 0.9, 0.75)]
