"""The figures as all the formats show them: with their changes, their limits and their headroom."""

import math
from collections.abc import Iterable, Iterator, Sequence

from mlia_gate.data import figures
from mlia_gate.data.figures import Figure
from mlia_gate.data.results import URGENCY, Check, Metrics, Report, Result

_FIGURES = {figure.field: figure for figure in figures.SHOWN}
_USUAL = (
    figures.NPU_RATIO,
    figures.SRAM,
    figures.ARENA,
    figures.FLASH,
    figures.TIME,
    figures.CPU_INSTRUCTIONS,
    figures.LATENCY,
    *figures.ON_HOST,
)


def figure_rows(result: Result) -> list[tuple[str, str, str, str]]:
    """Label, before, after and change for each figure that is known on either side.

    Before and change are empty without a base, and the change is empty where there is none.
    """
    old, new = result.base_metrics, result.metrics
    return [
        (figure.label, figure.shown(old) if old else "", figure.shown(new), moved(figure, old, new))
        for figure in figures.SHOWN
        if _tells_something(figure, (old, new))
    ]


def _tells_something(figure: Figure, sides: Sequence[Metrics | None]) -> bool:
    """With nothing on the CPU, its instructions are none, and the whole time is the NPU's."""
    values = [figure.of(side) for side in sides]
    if figure is figures.CPU_INSTRUCTIONS:
        return any(values)
    if figure is figures.LATENCY:
        return any(figure.of(side) not in (None, figures.TIME.of(side)) for side in sides)
    return any(value is not None for value in values)


def moved(figure: Figure, before: Metrics | None, after: Metrics | None) -> str:
    if not (gain := figure.gain(before, after)):
        return ""
    return ("+" if (gain > 0) == figure.more_is_better else "−") + figure.amount(gain)


def share_moved(figure: Figure, before: Metrics | None, after: Metrics | None) -> str:
    """The same as a percentage, unless the figure is one itself."""
    change, old, new = moved(figure, before, after), figure.of(before), figure.of(after)
    if not (change and old and new is not None) or "point" in change:
        return change
    return f"{new / old - 1:+.0%}".replace("-", "−") if abs(new / old - 1) >= 0.005 else ""


def tried_figures(result: Result) -> list[Figure]:
    """Those that its what-if table has."""
    sides = [result.metrics, *(trial.metrics for trial in result.what_if)]
    return _distinct([each for each in figures.TRIED if _tells_something(each, sides)], sides)


def _distinct(shown: list[Figure], sides: Sequence[Metrics | None]) -> list[Figure]:
    same = all(figures.ARENA.of(side) == figures.SRAM.of(side) for side in sides)
    return [each for each in shown if not (same and each is figures.ARENA)]


def figure_of(check: Check) -> Figure | None:
    return _FIGURES.get(check.figure or "") or figures.BUDGETS.get(check.rule)


def gated(report: Report, results: Iterable[Result]) -> list[tuple[Result, dict[Figure, Check]]]:
    """With each result, the check that binds each figure. Some of those need no target."""
    general = {each.model: each.checks for each in report.results if each.target is None}
    return [(each, binding((*each.checks, *general.get(each.model, ())))) for each in results]


def binding(checks: Iterable[Check]) -> dict[Figure, Check]:
    """Return for each figure its worst check, and among equals the one with the least room."""

    def order(check: Check) -> tuple[int, float]:
        left = _left(check)
        return URGENCY.index(check.status), math.inf if left is None else left

    found: dict[Figure, Check] = {}
    for check in sorted(checks, key=order):
        if figure := figure_of(check):
            found.setdefault(figure, check)
    return found


def _left(check: Check) -> float | None:
    """Return how far a check's figure is from its limit. Past the limit that is negative."""
    figure = figure_of(check)
    if figure is None or check.value is None or check.bound is None:
        return None
    left = check.value - check.bound if figure.more_is_better else check.bound - check.value
    return round(left, 9)


def excess(check: Check) -> float | None:
    """Return by how much a check's figure is past its limit, if it has both."""
    left = _left(check)
    return None if left is None else max(-left, 0)


def columns(rows: Sequence[tuple[Result, dict[Figure, Check]]]) -> list[Figure]:
    """The usual figures that are known, and each that is gated."""
    gated = {figure for _, own in rows for figure in own}
    sides = [side for result, _ in rows for side in (result.metrics, result.base_metrics)]
    shown = [each for each in figures.SHOWN if each in gated or each in _USUAL]
    shown = [each for each in shown if each in gated or _tells_something(each, sides)]
    shown = [each for each in shown if any(each.of(side) is not None for side in sides)]
    if figures.ARENA not in gated:
        return _distinct(shown, sides)
    is_twice = figures.SRAM not in gated and _distinct(shown, sides) != shown
    return [each for each in shown if not (is_twice and each is figures.SRAM)]


def room(figure: Figure, check: Check | None) -> float | None:
    """Return the share of a limit that is left. It is negative for a check that does not hold."""
    if check is None or check.value is None:
        return None
    left = _left(check)
    share = left / check.bound if left is not None and check.bound else None
    if check.status != "pass":
        return share if share is not None and share < 0 else -1
    is_at_its_best = check.value == (1 if figure.more_is_better else 0)
    return None if is_at_its_best else share


def headroom(figure: Figure, check: Check | None) -> str:
    """Return the limit to show beside a figure, with what is left only if the check holds."""
    if check is None or check.value is None:
        return ""
    left = _left(check)
    if check.status != "pass" and (left is None or left >= 0):
        return f"does not meet {check.rule}"
    if left is None or check.bound is None or not (check.bound or check.value):
        return ""
    limit = f"{'min' if figure.more_is_better else 'max'} {figure.show(check.bound)}"
    limit += " from the base" if check.limit is None else ""
    limit += "" if check.blocking else " (warning)"
    word = "left" if left >= 0 else "short" if figure.more_is_better else "over"
    return f"{limit}, {figure.amount(left)} {word}" if left else limit


def shares(result: Result) -> list[tuple[str, str]]:
    """Return a total's members with what each takes of it, the largest first."""
    known = {_FIGURES[name]: taken for name, taken in result.shares.items() if name in _FIGURES}

    def parts(member: str) -> Iterator[str]:
        for figure, taken in known.items():
            if member in taken:
                label = f"{figure.label} " if len(known) > 1 else ""
                share = taken[member] / (sum(taken.values()) or 1)
                yield f"{label}{figure.show(taken[member])} ({share:.0%})"

    first = next(iter(known.values()), {})
    members = sorted(result.members or (), key=lambda member: -first.get(member, 0))
    return [(member, ", ".join(parts(member))) for member in members]


def movements(result: Result) -> str:
    """The figures that differ from the base, in one line."""
    if result.base_metrics is None:
        return ""
    sides = result.base_metrics, result.metrics
    labels = {figure.label for figure in _distinct(list(figures.SHOWN), sides)}
    labels -= {figures.CYCLES.label, figures.MACS.label}
    rows = (row for row in figure_rows(result) if row[3] and row[0] in labels)
    return ", ".join(f"{label} {old} → {new} ({change})" for label, old, new, change in rows)


def headrooms(result: Result) -> list[str]:
    """Each figure with a budget, and what is left of the limit that binds it, if that holds."""
    budgets = (figures.BUDGETS.get(check.rule) for check in result.checks)
    checks, found = binding(result.checks), dict[Figure, str]()
    for figure in filter(None, budgets):
        check = checks[figure]
        left = _left(check)
        if check.status == "pass" and check.value is not None and left is not None:
            room_left = f"{figure.show(left)} left{_of_what(check)}"
            found[figure] = f"{figure.show(check.value)} ({room_left})"
    if found.get(figures.ARENA) == found.get(figures.SRAM):
        found.pop(figures.ARENA, None)
    return [f"{figure.label} {text}" for figure, text in found.items()]


def _of_what(check: Check) -> str:
    if check.limit is None:
        return f" under {check.rule}"
    if origin := check.origin:
        subject = f"`{origin.name}`," if origin.name else "the value in"
        return f" of {subject} {origin.place}"
    return "" if check.blocking else " before a warning"
