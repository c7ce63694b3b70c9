"""The report for a terminal or a log. A passing model takes one line."""

from collections.abc import Iterator

from mlia_gate.data import figures
from mlia_gate.data.results import Report, Result, Status
from mlia_gate.data.units import show_ratio, some
from mlia_gate.report import causes, numbers, text
from mlia_gate.report.causes import Problem
from mlia_gate.report.plain import for_log

_COLOURS = {"pass": 32, "fail": 31, "error": 31, "warn": 33, "waived": 33, "skipped": 2}
_MOST_BESIDE_A_FAILURE = 5  # models that pass
_WHAT_IF = "`mlia-gate check --what-if` measures settings that could meet the budgets."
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
    yield from _models(report)
    yield from ((f"▲ {warning}", "warn") for warning in report.warnings)
    yield from ((f"! {error}", "error") for error in report.errors)
    if any(map(text.could_be_tuned, report.results)):
        yield _WHAT_IF, "skipped"
    if report.acceptances:
        yield text.IF_INTENDED, None
        yield from ((f"  {text.waive_command(each)}", None) for each in report.acceptances)
    yield text.headline(report), report.verdict


def _models(report: Report) -> Iterator[_Line]:
    """Tell the problems, then the models that pass, and then the notes that several have."""
    folded = _folded(report)
    results = [result for result in report.results if result.model not in folded]
    shown = text.in_order(report, text.worth_showing(results))
    shown_status = text.shown_statuses(report)
    passes = (result for result in shown if shown_status(result) == "pass")
    entries = [
        *causes.told_once(shown),
        *(Problem(result, [result.target or ""], [], []) for result in passes),
    ]
    notes, last = text.notes(results), {entry.result.model: entry for entry in entries}
    for entry in entries:
        model = entry.result.model
        yield from _entry(entry)
        if last[model] is entry:
            yield from ((f"    {note}", "skipped") for note in notes if notes[note] == [model])
    if folded:
        yield f"{text.MARKS['pass']} Also passed: {text.counted(report, folded)}", "pass"
    for note, models in notes.items():
        if len(models) > 1:
            yield f"{some(models, 5)}: {note}", "skipped"
    yield from ((line, "skipped") for line in text.releases(results))


def _folded(report: Report) -> set[str]:
    """Return the models that pass, if they are so many that they would scroll a failure away."""
    if report.verdict == "pass":
        return set()
    by_model = text.by_model(report.results).items()
    passing = [model for model, own in by_model if all(each.status == "pass" for each in own)]
    quiet = set(text.unchanged_passes(report) if report.changes else passing)
    return quiet if len(quiet) > _MOST_BESIDE_A_FAILURE else set()


def _entry(problem: Problem) -> Iterator[_Line]:
    result, status = problem.result, problem.result.status
    summary = _summary(result) if status in ("pass", "warn", "waived") else ""
    title = ", ".join((text.title(result), *problem.targets[1:]))
    yield f"{text.MARKS[status]} {title}{summary and '   '}{summary}", status
    for check in problem.checks:
        kind = "" if check.status == "fail" else f" ({check.status})"
        yield f"    {check.rule}{kind}  {check.message}", None
        yield from ((f"      {line}", None) for line in text.check_lines(check))
    yield from ((f"    {line}", None) for line in text.share_lines(result))
    if status != "pass" and (moved := numbers.movements(result)):
        yield f"    Changed: {moved}", None
    for layer in text.grown_layers(result):
        yield f"      {text.op_label(layer)}: {figures.movement_of(layer)}", None
    yield from ((f"    {line}", None) for line in problem.also)


def _summary(result: Result) -> str:
    """The NPU ratio, the headroom of each budget, and what moved."""
    ratio = result.metrics.npu_ratio
    parts = [] if ratio is None else [f"NPU {show_ratio(ratio)}"]
    parts += numbers.headrooms(result)
    for figure in figures.ON_HOST:
        if (value := figure.of(result.metrics)) is not None:
            parts.append(f"{figure.label} {figure.show(value)}")
    if result.status == "pass" and (moved := numbers.movements(result)):
        parts.append(f"changed: {moved}")
    return ", ".join(parts)
