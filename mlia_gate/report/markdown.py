"""The Markdown of the pull-request comment and the job summary."""

import functools
import math
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jinja2
import msgspec
from jinja2.sandbox import ImmutableSandboxedEnvironment

from mlia_gate.data.figures import movement_of
from mlia_gate.data.results import Report, Result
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
def _environment(is_for_a_team: bool) -> jinja2.Environment:
    """A team's own template runs in the sandbox, which is slower."""
    kind = ImmutableSandboxedEnvironment if is_for_a_team else jinja2.Environment
    environment = kind(
        loader=jinja2.PackageLoader("mlia_gate"),
        undefined=jinja2.StrictUndefined,
        finalize=escape.prose,  # whatever a template prints stays text
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,  # it has no constants to fold, and looking for them takes time
    )
    environment.filters |= {"code": escape.code, "cell": escape.cell, "block": escape.block}
    environment.globals.update(
        icons={status: escape.Safe(icon) for status, icon in ICONS.items()},
        if_intended=text.IF_INTENDED,
        shares=numbers.shares,
        moved=numbers.moved,
        headroom=numbers.headroom,
        figure_rows=numbers.figure_rows,
        op_groups=text.op_groups,
        op_label=text.op_label,
        op_cost=text.op_cost,
        grown_layers=text.grown_layers,
        tally=text.tally,
        movement_of=movement_of,
        mermaid=picture.mermaid,
    )
    return environment


def _fitted(report: Report, source: str | None, max_bytes: int | None, whole: bool) -> str:
    environment = _environment(is_for_a_team=source is not None)
    try:
        template = (
            environment.from_string(source) if source else environment.get_template("report.md.j2")
        )
    except jinja2.TemplateSyntaxError as error:
        raise GateError(f"line {error.lineno}: {error.message}") from None
    room = math.inf if max_bytes is None else max_bytes
    for detail, variables in _variables(report, whole):
        most = min(room, _SHORT_COMMENT) if detail.folded and not whole else room
        if (page := _joined(template.generate(variables), most)) is not None:
            return page
    if source:
        return _fitted(report, None, max_bytes, whole)
    return f"### {ICONS[report.verdict]} mlia-gate: {report.verdict}\n\nSee the job's log.\n"


def _joined(pieces: Iterable[str], most_bytes: float) -> str | None:
    """Join a page as it is rendered, and give up as soon as it is too long."""
    page = bytearray()
    for piece in pieces:
        page += piece.encode()
        if len(page) > most_bytes:
            return None
    return page.decode()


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


def _variables(report: Report, whole: bool) -> Iterator[tuple[Detail, dict[str, object]]]:
    """Yield each level of detail, the fullest first, with what a template is given for it."""
    unchanged = dict.fromkeys([] if whole else text.unchanged_passes(report))
    results = [result for result in report.results if result.model not in unchanged]
    shown = text.in_order(report, text.worth_showing(results))
    problems = causes.told_once(shown)
    with_targets = {result.model for result in shown if result.target}
    in_table = [result for result in shown if result.target or result.model not in with_targets]
    notable = {result.model for result in results if result.status != "pass"}
    loud = [result for result in in_table if result.model in notable]
    quiet = [result for result in in_table if result.model not in notable]
    at_any_detail = {
        "report": report,
        "headline": text.headline(report),
        "changes": text.change_lines(report.changes) if report.changes else [],
        "results": results,
        "unchanged": list(unchanged),
        "unchanged_count": text.counted(report, unchanged, "unchanged "),
        "waive_commands": list(map(text.waive_command, report.acceptances)),
        "releases": text.releases(results),
        "model_notes": text.notes(results),
        "shown_status": text.shown_statuses(report),
    }
    for detail in _less_and_less(len(report.results)):
        at_this_detail = {
            "detail": detail,
            "problems": problems[: detail.problems],
            "problems_left_out": len(problems[detail.problems :]),
            "passes_left_out": len(quiet[detail.quiet_rows :]),
            **_table(report, loud[: detail.problems] + quiet[: detail.quiet_rows]),
        }
        yield detail, at_any_detail | at_this_detail


def _table(report: Report, listed: list[Result]) -> dict[str, object]:
    rows = numbers.gated(report, text.in_order(report, listed))
    targets = {result.target for result in listed if result.target}
    only_target = targets.pop() if len(targets) == 1 else None
    return {"rows": rows, "columns": numbers.columns(rows), "only_target": only_target}
