"""Try changes that could fix a failed rule, by compiling again. Only what helps is advised."""

import time
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mlia_gate.data.facts import Build, Refusal
from mlia_gate.data.graph import Graph
from mlia_gate.data.results import Check, Metrics, Result, Trial
from mlia_gate.data.targets import BOARDS, Board, Target
from mlia_gate.data.units import FIGURES
from mlia_gate.formats.tflite import edits, weights
from mlia_gate.formats.tflite.edits import Edit
from mlia_gate.gate import judge, measure
from mlia_gate.gate.cases import Case
from mlia_gate.gate.session import Session, Task
from mlia_gate.policy.settings import Limit
from mlia_gate.rules.subject import Subject
from mlia_gate.rules.table import RULES
from mlia_gate.rules.values import Growth

RETRAIN = "Accuracy was not measured, and the model needs retraining with this."
_MEMORY = ("sram_needed_bytes", "arena_needed_bytes")


class Change(Struct, frozen=True):
    family: str  # of its changes that fix a rule, only the first is advised
    label: str
    board: Board
    edit: Edit | None = None
    note: str = ""


def other_npus(board: Board) -> list[Change]:
    """Smallest first."""
    others = sorted(BOARDS.values(), key=lambda other: (other.macs, other.family))
    return [
        Change(
            "npu",
            other.accelerator,
            other,
            note="" if other.family == "U55" else "Its arena is in DRAM.",
        )
        for other in others
        if other.accelerator != board.accelerator
    ]


def schedules(board: Board, cache_sizes: Sequence[int]) -> list[Change]:
    fast = replace(board, optimise="Performance")
    changes = [
        Change("schedule", f"arena-cache-size = {size}", replace(fast, arena_cache_size=size))
        for size in cache_sizes
        if size > 0
    ]
    other = "Size" if board.optimise == "Performance" else "Performance"
    return [*changes, Change("schedule", f'optimise = "{other}"', replace(board, optimise=other))]


def integer_io(subject: Subject, board: Board) -> list[Change]:
    change = Change("io", "int8 inputs and outputs", board, Edit(integer_io=True))
    return [change] if edits.io_conversions(subject.graph) else []


def reweighted(board: Board, prune: float = 0.0, clusters: int = 0) -> Change:
    parts = [prune and f"{prune * 100:g}% pruning", clusters and f"{clusters} clusters"]
    label = " and ".join(part for part in parts if isinstance(part, str))
    return Change(
        "prune" if prune else "cluster", label, board, Edit(False, prune, clusters), RETRAIN
    )


def weight_changes(subject: Subject, board: Board) -> list[Change]:
    """Mildest first."""
    types = {tensor.type for _, tensor in weights.editable(subject.graph)}
    if not subject.build.segments or not types & {"int8", "uint8"}:
        return []
    return [
        *(reweighted(board, prune=share) for share in (0.5, 0.6, 0.7, 0.8, 0.9)),
        *(reweighted(board, clusters=count) for count in (32, 16, 8, 4)),
        Change("2:4", "2:4 sparsity", board, Edit(prune="2:4"), RETRAIN),
    ]


def _candidates(subject: Subject, board: Board, limit: Limit) -> Iterator[Change]:
    rule = limit.rule
    yield from integer_io(subject, board)
    if rule.figure in _MEMORY:
        yield from schedules(board, _cache_sizes(subject, limit))
    elif rule.figure == "npu_latency_ms" and board.optimise == "Size":
        yield from schedules(board, ())
    if rule.figure in ("flash_bytes", "npu_latency_ms"):
        yield from weight_changes(subject, board)
    if rule.base or not rule.targets or rule.figure == "flash_bytes":
        return
    # Placement is the same on every U55 and U65, and on every U85.
    smallest = ("ethos-u55-32", "ethos-u85-128")
    for change in other_npus(board):
        if rule.needs == "figures" or change.label == smallest[board.family != "U85"]:
            yield change


def _cache_sizes(subject: Subject, limit: Limit) -> list[int]:
    """Vela takes the size as a hint, so also aim lower."""
    metrics, budget = subject.metrics, limit.value
    if isinstance(budget, Growth) and isinstance(subject.base, Subject):
        before = getattr(subject.base.metrics, limit.rule.figure) or 0
        budget = before + budget.allowed(before)
    planned = metrics.sram_bytes if limit.rule.figure == _MEMORY[0] else metrics.arena_bytes
    room = budget - ((getattr(metrics, limit.rule.figure) or 0) - (planned or 0))
    step = 1024 if room > 16384 else 16
    return [int(room * share) // step * step for share in (1, 0.9, 0.75)]


def _task(session: Session, subject: Subject, change: Change) -> Task:
    model = subject.model
    if change.edit is None:
        return measure.vela_task(session, model, change.board, figures=True)
    return Task(
        measure.board_key(session, "edited", model, change.board, change.edit),
        "Vela",
        "vela.compiler.measure_edited",
        (model.file, change.board, change.edit),
        tuple[Graph, Build | Refusal],
        0,
    )


def tried(
    session: Session, plans: Sequence[tuple[Subject, Sequence[Change]]]
) -> list[list[tuple[Change, Subject | str]]]:
    """Return each subject as each change leaves it, or why that is not known."""
    tasks = [[_task(session, subject, change) for change in changes] for subject, changes in plans]
    # In turn across the models and in the order given, so that all get some of the time.
    ranked = (replace(task, weight=-place) for row in tasks for place, task in enumerate(row))
    deadline = time.monotonic() + session.what_if_seconds
    facts = session.fetch(ranked, deadline)
    session.what_if_seconds = deadline - time.monotonic()

    def outcome(subject: Subject, change: Change, fact: object) -> Subject | str:
        model = subject.model
        if isinstance(fact, tuple):
            model, fact = replace(model, graph=fact[0]), fact[1]
        if not isinstance(fact, Build):
            return getattr(fact, "reason", "Time ran out. Raise `what-if-time` under [limits].")
        target = Target(change.board.accelerator, "ethos-u", change.board)
        return replace(subject, model=model, target=target, build_fact=fact)

    return [
        [
            (change, outcome(subject, change, facts.get(task.key)))
            for change, task in zip(changes, row, strict=True)
        ]
        for (subject, changes), row in zip(plans, tasks, strict=True)
    ]


def trial(change: Change, outcome: Subject | str, limits: Sequence[Limit] = ()) -> Trial:
    if isinstance(outcome, str):
        return Trial(change.label, None, note=outcome)
    fixes = (limit.rule.name for limit in limits if judge.holds(limit.rule, outcome, limit.value))
    return Trial(change.label, outcome.metrics, tuple(fixes), change.note)


def for_failures(session: Session, cases: Sequence[Case], results: list[Result]) -> list[Result]:
    by_place = {(result.model, result.target): result for result in results}
    plans, limits = {}, {}
    for case in cases:
        for subject in case.subjects:
            target = subject.target
            if not (target and target.board and isinstance(subject.build_fact, Build)):
                continue
            place = case.name, target.name
            checks = by_place[place].checks + by_place[case.name, None].checks
            statuses = {check.rule: check.status for check in checks if check.blocking}
            ports = [limit for limit in case.settings.on(None) if limit.rule.name == "io-types"]
            blocking = [limit for limit in (*case.settings.on(target), *ports) if limit.blocking]
            limits[place] = {
                status: [limit for limit in blocking if statuses[limit.rule.name] == status]
                for status in ("fail", "pass")
            }
            failed = [] if subject.graph.compiled else limits[place]["fail"]
            if changes := [
                c for limit in failed for c in _candidates(subject, target.board, limit)
            ]:
                plans[place] = subject, list(dict.fromkeys(changes))
    for place, outcomes in zip(plans, tried(session, list(plans.values())), strict=True):
        by_place[place] = _advised(by_place[place], outcomes, limits[place])
    return list(by_place.values())


def _fair(change: Change, limits: list[Limit]) -> list[Limit]:
    """The base was measured on the model's own NPU, so it is no yardstick for another."""
    return [limit for limit in limits if not (limit.rule.base and change.family == "npu")]


def _advised(
    result: Result, outcomes: list[tuple[Change, Subject | str]], limits: dict[str, list[Limit]]
) -> Result:
    trials = [trial(change, after, _fair(change, limits["fail"])) for change, after in outcomes]
    # For each rule and family, the first change among those that break the fewest other rules.
    best: dict[tuple[str, str], tuple[int, str]] = {}
    for (change, after), found in zip(outcomes, trials, strict=True):
        if isinstance(after, str) or not found.fixes:
            continue
        broken = [
            limit.rule.name
            for limit in _fair(change, limits["pass"])
            if not judge.holds(limit.rule, after, limit.value)
        ]
        line = _sentence(change, found.fixes, result.metrics, after.metrics, broken)
        for place in ((rule, change.family) for rule in found.fixes):
            if place not in best or len(broken) < best[place][0]:
                best[place] = len(broken), line

    def advised(check: Check) -> Check:
        lines = [line for (rule, _), (_, line) in best.items() if rule == check.rule]
        return replace(check, advice=(*check.advice, *lines)) if check.status == "fail" else check

    notes = result.notes
    if missed := [found.note for found in trials if found.metrics is None]:
        notes += (f"{len(missed)} of {len(trials)} changes could not be measured. {missed[0]}",)
    checks = tuple(map(advised, result.checks))
    measured = replace(result, checks=checks, notes=notes, what_if=tuple(trials))
    return judge.with_advice(measured, result.advice)


def _sentence(
    change: Change, fixes: Sequence[str], before: Metrics, after: Metrics, broken: Sequence[str]
) -> str:
    def listed(rules: Sequence[str], verb: str) -> str:
        return " and ".join(f"`{rule}`" for rule in rules) + f" {verb}{'s' * (len(rules) == 1)}"

    def shown(rules: Sequence[str]) -> str:
        fields = dict.fromkeys(RULES[rule].figure or "npu_ratio" for rule in rules)
        return ", ".join(f"{FIGURES[f][0]} {FIGURES[f][1](getattr(after, f) or 0)}" for f in fields)

    how, figures = f"with {change.label}", shown(fixes)
    if change.family == "npu":
        how = f"on {change.label}, the smallest Ethos-U that passes"
    elif change.family == "schedule":
        key, value = change.label.replace('"', "").split(" = ")
        how = f"with `{change.label}` in a profile (`vela --{key} {value}`)"
        if before.npu_cycles and after.npu_cycles:
            share = after.npu_cycles / before.npu_cycles - 1
            figures += (
                f", at {after.npu_cycles:,} cycles against {before.npu_cycles:,} ({share:+.1%})"
            )
    but = f" But then {listed(broken, 'fail')}: {shown(broken)}." if broken else ""
    return f"Measured: {listed(fixes, 'hold')} {how}: {figures}.{but} {change.note}".rstrip()
