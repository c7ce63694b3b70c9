"""The report for a terminal or a log. A passing model takes one line."""

from collections.abc import Iterator
from itertools import groupby

from mlia_gate.data import figures
from mlia_gate.data.results import Check, Report, Result, Status
from mlia_gate.data.units import show_ratio
from mlia_gate.report import numbers, text
from mlia_gate.report.plain import for_log

_COLOURS = {"pass": 32, "fail": 31, "error": 31, "warn": 33, "waived": 33, "skipped": 2}
_Line = tuple[str, Status | None]


def render(report: Report, colour: bool = False) -> str:
    lines = ((for_log(line), status) for line, status in _lines(report))
    return "".join(
        f"\033[{_COLOURS[status]}m{line}\033[0m\n" if colour and status else f"{line}\n"
        for line, status in lines
    )


def _lines(report: Report) -> Iterator[_Line]:
    yield from ((note, None) for note in report.notes)
    if changes := report.changes:
        yield from ((f"▲ The policy was loosened: {line}", "warn") for line in changes.loosened)
        yield from ((line, None) for line in text.change_lines(changes))
    changed = text.changed_models(report)
    ordered = sorted(report.results, key=lambda result: result.model not in changed)
    for _, group in groupby(ordered, lambda result: result.model):
        results = list(group)
        failed = {c.figure for each in results for c in each.checks if c.status == "fail"}
        for told in text.told_once(text.worth_showing(results)):
            yield from _result(*told, failed)
        yield from ((f"    {note}", "skipped") for result in results for note in result.notes)
    yield from ((line, "skipped") for line in text.releases(report.results))
    yield from ((f"▲ {warning}", "warn") for warning in report.warnings)
    yield from ((f"! {error}", "error") for error in report.errors)
    if any(map(text.could_be_tuned, report.results)):
        yield (
            "`mlia-gate check --what-if` measures settings that could meet the budgets.",
            "skipped",
        )
    if report.acceptances:
        yield text.IF_INTENDED, None
        yield from ((f"  {text.waive_command(each)}", None) for each in report.acceptances)
    yield text.headline(report), report.verdict


def _result(
    result: Result, targets: list[str], checks: list[Check], failed: set[str | None]
) -> Iterator[_Line]:
    status = result.status
    summary = _summary(result, failed) if status in ("pass", "warn", "waived") else ""
    title = ", ".join((text.title(result), *targets[1:]))
    yield f"{text.MARKS[status]} {title}{summary and '   '}{summary}", status
    for check in checks:
        kind = "" if check.status == "fail" else f" ({check.status})"
        yield f"    {check.rule}{kind}  {check.message}", None
        yield from ((f"      {line}", None) for line in text.check_lines(check))
    if status != "pass" and (moved := numbers.movements(result)):
        yield f"    Changed: {moved}", None
    for layer in text.grown_layers(result):
        yield f"      {text.op_label(layer)}: {figures.movement_of(layer)}", None


def _summary(result: Result, failed: set[str | None]) -> str:
    """The NPU ratio, the headroom of each budget, and what moved."""
    ratio = result.metrics.npu_ratio
    parts = [] if ratio is None else [f"NPU {show_ratio(ratio)}"]
    parts += numbers.headrooms(result)
    for figure in figures.ON_HOST:
        if figure.field not in failed and (value := figure.of(result.metrics)) is not None:
            parts.append(f"{figure.label} {figure.show(value)}")
    if result.status == "pass" and (moved := numbers.movements(result)):
        parts.append(f"changed: {moved}")
    return ", ".join(parts)
