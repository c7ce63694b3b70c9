"""The Markdown of the pull-request comment and the job summary."""

import functools
import os
from collections.abc import Iterator
from typing import NamedTuple

import jinja2
import msgspec
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mlia_gate.data.figures import movement_of
from mlia_gate.data.results import Report
from mlia_gate.errors import GateError, Unknown
from mlia_gate.report import causes, escape, numbers, picture, text
from mlia_gate.system import workers
from mlia_gate.system.files import read_named, repository_root, text_of

ICONS = {"pass": "✅", "fail": "❌", "error": "🛑", "warn": "⚠️", "waived": "🔕", "skipped": "⏭️"}
_SHORT_COMMENT = 11_500  # bytes. A longer one goes without its list of every check


class Detail(NamedTuple):
    """How much to show."""

    folded: bool = True  # every check, of every model
    pictures: bool = True
    quiet_rows: int = 1000  # rows of the table for models that pass
    operators: int = 8  # for each cause
    problems: int = 10**6  # results that do not pass, worst first
    names: int = 40  # of the unchanged models


def render(
    report: Report, template: str | None = None, max_bytes: int | None = None, whole: bool = False
) -> str:
    """Write the comment, or with `whole` the summary, which also has the unchanged models.

    `template` is the path of a team's own. To fit `max_bytes`, failures are dropped last.
    """
    if template is None:
        return _fitted(report, None, max_bytes, whole)
    root = repository_root(os.getcwd()) or os.environ.get("GITHUB_WORKSPACE")
    try:
        source = text_of(read_named(os.path.abspath(template), root))
    except GateError as error:
        raise GateError(f"the template `{template}`: {error}") from None
    # The sandbox limits what a template can reach, and a worker how long it can take.
    arguments = report, source, max_bytes, whole
    job = workers.Job("Rendering", _fitted, arguments, 30, 1 << 30, has_policy_limits=False)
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
        optimized=False,  # it has no constants to fold, and looking for them takes time
    )
    environment.filters |= {"code": escape.code, "cell": escape.cell, "block": escape.block}
    return environment


def _fitted(report: Report, source: str | None, max_bytes: int | None, whole: bool) -> str:
    environment = _environment()
    try:
        template = (
            environment.from_string(source) if source else environment.get_template("report.md.j2")
        )
    except jinja2.TemplateSyntaxError as error:
        raise GateError(f"line {error.lineno}: {error.message}") from None
    for detail in _less_and_less(len(report.results)):
        page = template.render(_context(report, detail, whole))
        size = len(page.encode())
        is_wordy = detail.folded and not whole and size > _SHORT_COMMENT
        if not is_wordy and (max_bytes is None or size <= max_bytes):
            return page
    if source:
        return _fitted(report, None, max_bytes, whole)
    return f"### {ICONS[report.verdict]} mlia-gate: {report.verdict}\n\nSee the job's log.\n"


def _less_and_less(results: int) -> Iterator[Detail]:
    yield Detail()
    yield Detail(folded=False)
    yield Detail(folded=False, quiet_rows=20)
    yield Detail(False, False, 0)
    problems = results
    while problems:
        yield Detail(False, False, 0, 2, problems, 1)
        problems = problems * 3 // 4
    yield Detail(False, False, 0, 0, 0, 1)


def _context(report: Report, detail: Detail, whole: bool) -> dict[str, object]:
    unchanged = dict.fromkeys([] if whole else text.unchanged_passes(report))
    results = [result for result in report.results if result.model not in unchanged]
    shown = text.in_order(report, text.worth_showing(results))
    problems = causes.told_once(shown)
    with_targets = {result.model for result in shown if result.target}
    in_table = [result for result in shown if result.target or result.model not in with_targets]
    notable = {result.model for result in results if result.status != "pass"}
    loud = [result for result in in_table if result.model in notable]
    quiet = [result for result in in_table if result.model not in notable]
    listed = text.in_order(report, loud[: detail.problems] + quiet[: detail.quiet_rows])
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
        "problems": problems[: detail.problems],
        "results": results,
        "unchanged": list(unchanged),
        "unchanged_count": text.counted(report, unchanged, "unchanged "),
        "problems_left_out": len(problems[detail.problems :]),
        "passes_left_out": len(quiet[detail.quiet_rows :]),
        "if_intended": text.IF_INTENDED,
        "waive_commands": list(map(text.waive_command, report.acceptances)),
        "releases": text.releases(results),
        "model_notes": text.notes(results),
        "shown_status": functools.partial(text.shown_status, report),
        "shares": numbers.shares,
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
