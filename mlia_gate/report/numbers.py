"""The figures as all the formats show them: with their changes, their limits and their headroom."""

from collections.abc import Iterable, Sequence

from mlia_gate.data import figures
from mlia_gate.data.figures import Figure
from mlia_gate.data.results import Check, Metrics, Report, Result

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
    sides = result.base_metrics, result.metrics
    return [
        (
            figure.label,
            figure.shown(sides[0]) if sides[0] else "",
            figure.shown(sides[1]),
            moved(figure, *sides),
        )
        for figure in figures.SHOWN
        if _tells_something(figure, sides)
    ]


def _tells_something(figure: Figure, sides: Sequence[Metrics | None]) -> bool:
    """With nothing on the CPU, its instructions are none, and the whole time is the NPU's."""
    values = [figure.of(side) for side in sides]
    if figure is figures.CPU_INSTRUCTIONS:
        return any(values)
    if figure is figures.LATENCY:
        return any(
            value not in (None, figures.TIME.of(s)) for value, s in zip(values, sides, strict=True)
        )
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


def gated(report: Report, results: Iterable[Result]) -> list[tuple[Result, dict[Figure, Check]]]:
    """With each result, the check that binds each figure. Some of those need no target."""
    general = {each.model: each.checks for each in report.results if each.target is None}
    rows = []
    for result in results:
        checks, found = (*result.checks, *general.get(result.model, ())), dict[Figure, Check]()
        for check in sorted(checks, key=lambda each: (each.limit is None, not each.blocking)):
            if figure := _FIGURES.get(check.figure or "") or figures.BUDGETS.get(check.rule):
                found.setdefault(figure, check)
        rows.append((result, found))
    return rows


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


def headroom(figure: Figure, check: Check | None) -> str:
    if check is None or check.value is None or check.limit is None:
        return ""
    room = check.value - check.limit if figure.more_is_better else check.limit - check.value
    word = "left" if room >= 0 else "short" if figure.more_is_better else "over"
    limit = f"{'min' if figure.more_is_better else 'max'} {figure.show(check.limit)}"
    return f"{limit}, {figure.amount(room)} {word}" if room else limit


def movements(result: Result) -> str:
    """The figures that differ from the base, in one line."""
    if result.base_metrics is None:
        return ""
    rows = (row for row in figure_rows(result) if row[3] and row[0] not in ("NPU cycles", "MACs"))
    return ", ".join(f"{label} {old} → {new} ({change})" for label, old, new, change in rows)


def headrooms(result: Result) -> list[str]:
    """Each budget that holds, with what is left of it."""
    found: dict[Figure, str] = {}
    for check in result.checks:
        figure = figures.BUDGETS.get(check.rule)
        if (
            figure
            and check.status == "pass"
            and check.value is not None
            and check.limit is not None
        ):
            left = figure.show(check.limit - check.value)
            where = ""
            if origin := check.origin:
                subject = f"`{origin.name}`," if origin.name else "the value in"
                where = f" of {subject} {origin.place}"
            found.setdefault(figure, f"{figure.show(check.value)} ({left} left{where})")
    if found.get(figures.ARENA) == found.get(figures.SRAM):
        found.pop(figures.ARENA, None)
    return [f"{figure.label} {text}" for figure, text in found.items()]
