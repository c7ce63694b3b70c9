"""Try the gate's own Vela on the layers that an older, pinned release leaves on the CPU."""

import re

from msgspec.structs import replace

from mlia_gate.data.targets import Board
from mlia_gate.data.units import some
from mlia_gate.engines import installed
from mlia_gate.report.text import op_label
from mlia_gate.rules.subject import Subject
from mlia_gate.what_if.changes import TrialChange

_MOST_LAYERS = 5


def upgrades(subject: Subject, board: Board) -> list[TrialChange]:
    """Return the change to the gate's own Vela, if that is newer and has a layer to take."""
    own = installed.version(installed.VELA)
    is_newer = own and board.release and _numbers(own) > _numbers(board.release)
    if is_newer and any(placed.cause != "ignored" for placed in subject.build.cpu_ops):
        return [TrialChange("vela", f"Vela {own}", replace(board, release=""))]
    return []


def with_its_layers(change: TrialChange, before: Subject, after: Subject) -> TrialChange | None:
    """Return a measured upgrade with a note of the layers that move, or None if it takes none."""
    taken, lost = _only_on_the_cpu_in(before, after), _only_on_the_cpu_in(after, before)
    if not taken:
        return None
    assert before.target and before.target.board
    pinned = before.target.board.release
    note = f"{change.label} takes {taken}, which the pinned {pinned} leaves on the CPU."
    if lost:
        note += f" In turn, it leaves {lost} there."
    note += " To use it, upgrade the Vela of your build and `vela-version` together."
    return replace(change, note=note)


def _only_on_the_cpu_in(one: Subject, other: Subject) -> str:
    """Name the layers that one compile leaves on the CPU and the other does not."""
    theirs = {operator.key for operator in other.cpu_operators()}
    names = [op_label(operator) for operator in one.cpu_operators() if operator.key not in theirs]
    return some(names, _MOST_LAYERS)


def _numbers(release: str) -> list[int]:
    """Return the three numbers of a release, without an ending such as `rc1`."""
    return [int(number) for number in re.findall(r"\d+", release)[:3]]
