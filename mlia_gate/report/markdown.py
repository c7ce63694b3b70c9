"""The Markdown of the pull-request comment and the job summary."""

import functools
import os
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import jinja2
import msgspec
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mlia_gate.data.figures import movement_of
from mlia_gate.data.results import Report, Result
from mlia_gate.errors import GateError, Unknown
from mlia_gate.report import escape, numbers, picture, text
from mlia_gate.system import workers
from mlia_gate.system.files import read_named, repository_root, text_of

ICONS = {"pass": "✅", "fail": "❌", "error": "🛑", "warn": "⚠️", "waived": "🔕", "skipped": "⏭️"}


class Detail(NamedTuple):
    """How much to show."""

    folded: bool = True  # every check, of every model
    pictures: bool = True
    quiet_rows: int = 1000  # rows of the table for models that pass
    operators: int = 8  # for each cause
    problems: int = 10**6  # results that do not pass, worst first


def render(report: Report, template: str | None = None, max_bytes: int | None = None) -> str:
    """`template` is the path of a team's own. To fit `max_bytes`, failures are dropped last."""
    if template is None:
        return _fitted(report, None, max_bytes)
    root = repository_root(os.getcwd()) or os.environ.get("GITHUB_WORKSPACE")
    try:
        source = text_of(read_named(os.path.abspath(template), root))
    except GateError as error:
        raise GateError(f"the template `{template}`: {error}") from None
    # The sandbox limits what a template can reach, and a worker how long it can take.
    job = workers.Job(
        "Rendering", _fitted, (report, source, max_bytes), 30, 1 << 30, has_policy_limits=False
    )
    ((_, answer),) = workers.run([job], 1)
    if isinstance(answer, Unknown):
        raise GateError(f"the template `{template}`: {answer.reason}")
    return msgspec.msgpack.decode(answer, type=str)


@functools.cache  # with the template that it has compiled
def _environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(
        loader=jinja2.PackageLoader("mlia_gate"),
        undefined=jinja2.StrictUndefined,
        finalize=escape.prose,  # whatever a template prints stays text
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"code": escape.code, "cell": escape.cell, "block": escape.block}
    return environment


def _fitted(report: Report, source: str | None, max_bytes: int | None) -> str:
    environment = _environment()
    try:
        template = (
            environment.from_string(source) if source else environment.get_template("report.md.j2")
        )
    except jinja2.TemplateSyntaxError as error:
        raise GateError(f"line {error.lineno}: {error.message}") from None
    for detail in _less_and_less(len(report.results)):
        page = template.render(_context(report, detail))
        if max_bytes is None or len(page.encode()) <= max_bytes:
            return page
    if source:
        return _fitted(report, None, max_bytes)
    return f"### {ICONS[report.verdict]} mlia-gate: {report.verdict}\n\nSee the job's log.\n"


def _less_and_less(results: int) -> Iterator[Detail]:
    yield Detail()
    yield Detail(folded=False)
    yield Detail(folded=False, quiet_rows=20)
    yield Detail(False, False, 0)
    problems = results
    while problems:
        yield Detail(False, False, 0, 2, problems)
        problems = problems * 3 // 4
    yield Detail(False, False, 0, 0, 0)


def _context(report: Report, detail: Detail) -> dict[str, object]:
    models = [list(group) for _, group in groupby(report.results, lambda result: result.model)]
    shown = [result for results in models for result in text.worth_showing(results)]
    shown = text.in_order(report, shown)
    problems = [result for result in shown if result.status != "pass"]
    quiet = [result for result in shown if result.status == "pass"]
    listed = text.in_order(report, problems[: detail.problems] + quiet[: detail.quiet_rows])
    rows = numbers.gated(report, listed)
    targets = {result.target for result in listed if result.target}
    return {
        "report": report,
        "detail": detail,
        "icons": {status: escape.Safe(icon) for status, icon in ICONS.items()},
        "headline": text.headline(report),
        "changes": text.change_lines(report.changes) if report.changes else [],
        "columns": numbers.columns(rows),
        "only_target": targets.pop() if len(targets) == 1 else None,
        "rows": rows,
        "problems": text.told_once(problems[: detail.problems]),
        "problems_left_out": len(problems[detail.problems :]),
        "passes_left_out": len(quiet[detail.quiet_rows :]),
        "if_intended": text.IF_INTENDED,
        "waive_commands": list(map(text.waive_command, report.acceptances)),
        "releases": text.releases(report.results),
        "model_notes": _model_notes(report.results),
        "moved": numbers.moved,
        "headroom": numbers.headroom,
        "op_groups": text.op_groups,
        "op_label": text.op_label,
        "op_cost": text.op_cost,
        "grown_layers": text.grown_layers,
        "movement_of": movement_of,
        "tally": text.tally,
        "figure_rows": numbers.figure_rows,
        "mermaid": picture.mermaid,
    }


def _model_notes(results: tuple[Result, ...]) -> dict[str, list[str]]:
    """Each note, with the models that have it."""
    notes: dict[str, dict[str, None]] = {}
    for result in results:
        for note in result.notes:
            notes.setdefault(note, {})[result.model] = None
    return {note: list(models) for note, models in notes.items()}
