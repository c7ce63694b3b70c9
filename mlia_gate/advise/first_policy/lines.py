"""Say what the policy asks of one model, and of the next one in its home, as keys and values."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from mlia_gate.advise.first_policy.hardware import OFF, Board
from mlia_gate.advise.first_policy.wiring import ARENA, Home, Use, Wiring
from mlia_gate.data.targets import TargetKind
from mlia_gate.data.units import quoted
from mlia_gate.rules import contract
from mlia_gate.rules.table import RULES

COMMENTED = "# "
_EVERYWHERE = {
    "no-flex-ops": "true",
    "tflm-kernels": "true",
    "cortex-a-compatible": "true",
    "same-io-shapes": "true",
    "max-output-scale-growth": '"700%"',
    "no-new-cpu-ops": "true",
    "max-flash-growth": '"10%"',
    "max-arena-growth": '"10%"',
    "max-cpu-instructions-growth": '"10%"',
}
_ARRAYS, _PORTS = "aligned-const-array", ("inputs", "outputs")
_FOR_ANY_NEWCOMER = {"vela-version", *(f"rules.{rule}" for rule in (*_EVERYWHERE, _ARRAYS))}
_NOT_IN_GIT = "not in git, so a rule against the base needs `base-dir`"


class Key(Struct, frozen=True):
    name: str  # as an override writes it. It starts with COMMENTED if it is only offered
    on: str = ""  # its target, if it is for only one

    @property
    def rule(self) -> str:
        """The rule that it sets, if it sets one."""
        return self.name.partition("rules.")[2]


@dataclasses.dataclass(frozen=True)
class Line:
    value: str
    comment: str = dataclasses.field(default="", compare=False)
    size: int = dataclasses.field(default=0, compare=False)


Lines = dict[Key, Line]


class Wanted(Struct, frozen=True):
    """The settings of a model. A rule that is not among them is off."""

    boards: tuple[Board, ...]
    lines: Lines

    def cares_about(self, key: Key) -> bool:
        """Tell whether a key has any effect on these boards."""
        boards = [board for board in self.boards if not key.on or board.name == key.on]
        kinds: tuple[TargetKind, ...] = RULES[key.rule].targets if key.rule else ()
        if key.name == "vela-version":
            kinds = ("ethos-u",)
        return any(board.kind in kinds or not kinds for board in boards)


TARGETS, ARENA_GROWTH, _ARENA = Key("targets"), Key("rules.max-arena-growth"), Key(f"rules.{ARENA}")


def listed(names: Iterable[str], key: str = "models") -> str:
    """Write a list on one line if it fits there after its key."""
    items = list(map(quoted, names))
    line = f"[{', '.join(items)}]"
    if len(items) == 1 or len(f"{key} = {line}") <= 100:
        return line
    return "[\n" + "".join(f"    {item},\n" for item in items) + "]"


def boards_by_use(wiring: Wiring) -> list[tuple[Use, list[Board]]]:
    """Give each use targets of its own, if their limits differ. Then every limit holds."""
    uses = wiring.uses
    if _can_share_targets(uses):
        return [(use, wiring.boards) for use in uses]
    if sum(len(use.boards) for use in uses) == len(wiring.boards):
        return [(use, use.boards) for use in uses]
    found = []
    for number, use in enumerate(uses):
        name = use.application.name if use.application and use.application.folder else "build"
        if namesakes := sum(other.application is use.application for other in uses[:number]):
            name += f"-{namesakes + 1}"
        found.append((use, [board.for_application(name) or board for board in use.boards]))
    return found


def _can_share_targets(uses: Sequence[Use]) -> bool:
    """Tell whether each rule has one limit, and no use would put its limit on another's board."""
    rules = {rule for use in uses for rule in use.bounds}
    limits = {(rule, bound.wire.reference) for use in uses for rule, bound in use.bounds.items()}
    have_all_rules = all(use.bounds.keys() == rules for use in uses)
    have_one_board = all(use.boards == uses[0].boards for use in uses)
    return len(limits) == len(rules) and (have_all_rules or have_one_board)


def of_model(wiring: Wiring, pin: str, with_arrays: bool) -> Wanted:
    """Return a model's settings. `with_arrays` says that some of the policy's models are arrays."""
    uses = boards_by_use(wiring)
    boards = tuple(dict.fromkeys(board for _, own in uses for board in own))
    lines = {TARGETS: _targets(boards)} | dict(_origin(wiring, pin))
    rules = dict(_rules(wiring, boards)) | ({_ARRAYS: "true"} if with_arrays else {})
    for rule, value in rules.items():
        lines[Key(f"rules.{rule}")] = _rule_line(wiring, rule, value)
    for use, own in uses:
        targets = [""] if set(own) == set(boards) else [board.name for board in own]
        for on, (rule, bound) in itertools.product(targets, use.bounds.items()):
            key = Key(f"{COMMENTED if bound.doubt else ''}rules.{rule}", on)
            line = Line(bound.wire.reference.as_toml(), bound.doubt, bound.wire.size)
            lines[key] = min(line, lines.get(key, line), key=lambda one: one.size)
    if all(_ARENA in lines or Key(_ARENA.name, board.name) in lines for board in boards):
        del lines[ARENA_GROWTH]
    wanted = Wanted(boards, lines)
    return Wanted(boards, {key: line for key, line in lines.items() if wanted.cares_about(key)})


def _origin(wiring: Wiring, pin: str) -> Iterator[tuple[Key, Line]]:
    """Yield the lines that say what a model is made from, and by which Vela."""
    if pin and wiring.is_unpinned:
        yield Key("vela-version"), Line(OFF, "another release or other options made it")
    elif pin:
        yield Key("vela-version"), Line(quoted(pin))
    if wiring.origin.is_written and wiring.origin.source:
        yield Key("source"), Line(quoted(wiring.origin.source.name))
    elif wiring.origin.is_written:
        yield Key("source"), Line(OFF, "not made from another application's model")


def _rule_line(wiring: Wiring, rule: str, value: str) -> Line:
    if rule in wiring.off:
        return Line(OFF, wiring.off[rule])
    if wiring.model.is_built and RULES[rule].needs_base:
        return Line(OFF, _NOT_IN_GIT)
    return Line(value, _NOT_IN_GIT if rule in _PORTS else "")


def _targets(boards: Iterable[Board]) -> Line:
    return Line(listed(sorted(board.name for board in boards), "targets"))


def _rules(wiring: Wiring, boards: Sequence[Board]) -> Iterator[tuple[str, str]]:
    """Yield the rules that need nothing from the firmware, with their values."""
    model = wiring.model
    yield from _EVERYWHERE.items()
    if model.graph.compiled:
        yield "compiled", "true"
    elif not (model.is_compiled or model.is_array) and any(board.npu for board in boards):
        yield "min-npu-ratio", f'"{wiring.npu_percent}%"'
        yield "tosa-compatible", "true"
        yield "max-npu-latency-growth", '"10%"'
    if model.is_built:
        for side, ports in zip(_PORTS, model.graph.ports(), strict=True):
            yield side, contract.in_toml(map(contract.described, ports))


def of_newcomer(home: Home, members: Sequence[Wanted]) -> Wanted:
    """Return what the next model in a home gets. A copy of any model that ships there meets it."""
    boards = tuple(dict.fromkeys(board for member in members for board in member.boards))
    lines = {TARGETS: _targets(boards)}
    for key in dict.fromkeys(key for member in members for key in member.lines):
        # A model whose tie is in doubt has no say.
        offered = Key(COMMENTED + key.name, key.on)
        voters = [one for one in members if one.cares_about(key) and offered not in one.lines]
        line = _agreed(key, [one.lines.get(key) for one in voters], home)
        if line and key.name not in ("targets", "source"):
            lines[key] = line
    if _ARENA in lines:
        lines.pop(ARENA_GROWTH, None)
    return Wanted(boards, lines)


def _agreed(key: Key, found: Sequence[Line | None], home: Home) -> Line | None:
    """Return the line that a home's models have for a key. Of sizes, it is the largest."""
    present = [line for line in found if line]
    if key.name in _FOR_ANY_NEWCOMER:
        return min(present, key=lambda line: line.value == OFF, default=None)
    if not present or len(present) < len(found):
        return None
    if len(set(present)) == 1:
        return present[0]
    if home.application and all(line.size for line in present):
        largest = max(present, key=lambda line: line.size)
        return dataclasses.replace(largest, comment=largest.comment or "the largest")
    return None
