"""The report as one page that loads nothing from outside."""

import base64
import hashlib
import re
from collections.abc import Sequence

import jinja2
from markupsafe import Markup
from msgspec.structs import replace

from mlia_gate.data import figures, units
from mlia_gate.data.results import BLOCKING, URGENCY, Check, Layer, Op, Report, Result
from mlia_gate.report import causes, html_charts, html_network, html_overview, numbers, text
from mlia_gate.report.plain import plain

MOST_OPERATORS = 15_000  # drawn on one page; results past this keep their checks and figures


def render(report: Report) -> str:
    environment = _environment()
    style = environment.get_template("html/page.css").render()
    script = environment.get_template("html/page.js").render()
    results = text.in_order(report, report.results)
    judged = report.judged
    if not judged:
        bare = [replace(result, checks=()) for result in results]
        results = [r for r in bare if r.target or r.layers or r.notes or r.advice] or bare
    first_cards: dict[str, int] = {}
    for number, result in enumerate(results, 1):
        first_cards.setdefault(result.model, number)
    # An imported macro sees only the globals.
    environment.globals.update(shown_status=text.shown_statuses(report), first_cards=first_cards)
    return environment.get_template("report.html.j2").render(
        report=report,
        judged=judged,
        results=results,
        changed=text.changed_models(report),
        problems=_problems(results),
        shared_notes={note: of for note, of in text.notes(results).items() if len(of) > 1},
        drawn=_drawn(results),
        style=Markup(style),
        script=Markup(script),
        style_hash=_hash(style),
        script_hash=_hash(script),
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mlia_gate"),
        autoescape=True,
        finalize=_plain,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        units=units,
        text=text,
        numbers=numbers,
        SHOWN=figures.SHOWN,
        amounts_of=figures.amounts_of,
        charts=html_charts,
        network=html_network.network,
        overview_rows=html_overview.rows,
        overview_columns=html_overview.columns,
        box_label=html_network.box_label,
        has_npu=_has_npu,
        URGENCY=URGENCY,
        BLOCKING=BLOCKING,
        ordered_checks=_ordered_checks,
        operator_rows=_operator_rows,
        new_ops=_new_ops,
        known_fields=_known_fields,
    )
    environment.filters.update(prose=_prose, breakable=_breakable, shape=units.show_shape)
    return environment


def _plain(value: object) -> object:
    """Every string is cleaned as it is printed, so that no template can forget to."""
    return plain(value) if type(value) is str else value


def _breakable(name: str) -> Markup:
    """Let a line break between the parts of a path or a name."""
    return Markup("<wbr>").join(re.split(r"(?<=[/_;])(?=[^/_;])", plain(name)))


def _prose(sentence: str) -> Markup:
    parts = re.split(r"`([^`]+)`", plain(sentence))
    return Markup().join(
        Markup("<code>{}</code>").format(_breakable(part)) if place % 2 else part
        for place, part in enumerate(parts)
    )


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _drawn(results: Sequence[Result]) -> list[bool]:
    """Which results get their pictures and their table of operators. The first always does."""
    drawn, total = [], 0
    for result in results:
        drawn.append(total < MOST_OPERATORS)
        total += len(result.layers)
    return drawn


def _problems(results: Sequence[Result]) -> list[tuple[causes.Problem, int]]:
    """Return each problem that blocks the merge, with the number of its result's card."""
    cards = {id(result): number for number, result in enumerate(results, 1)}
    blocking = [result for result in results if result.status in BLOCKING]
    return [(problem, cards[id(problem.result)]) for problem in causes.told_once(blocking)]


def _ordered_checks(result: Result) -> list[Check]:
    """Every check, worst first. Failures that share operators or advice show them once."""
    notable = causes.notable_checks(result)
    told = {(check.rule, check.status) for check in notable}
    rest = [check for check in result.checks if (check.rule, check.status) not in told]
    return sorted([*notable, *rest], key=lambda check: URGENCY.index(check.status))


def _has_npu(result: Result) -> bool:
    """Whether its target has an NPU, so that a layer on the CPU has fallen from it."""
    if result.metrics.npu_ratio is not None:
        return True
    return any(layer.runs_on == "npu" for layer in result.layers)


def _new_ops(result: Result) -> set[tuple[int | None, int | None]]:
    return {(op.subgraph, op.index) for op in result.cpu_ops if op.new}


def _known_fields(layers: Sequence[Layer]) -> set[str]:
    fields = Layer.__struct_fields__
    return {name for name in fields if any(getattr(row, name) is not None for row in layers)}


def _operator_rows(result: Result) -> list[tuple[int, Layer, Op | None]]:
    """Each layer with its place in the model and its fallback, the ones that matter first."""
    fallen = {(op.subgraph, op.index): op for op in result.cpu_ops}

    def urgency(row: tuple[int, Layer, Op | None]) -> tuple[bool, bool, bool, int]:
        _, layer, op = row
        new = op is not None and op.new
        work = layer.cycles or layer.cpu_instructions or 0
        return not new, layer.tosa is not False, layer.runs_on != "cpu", -work

    rows = [
        (place, layer, fallen.get((layer.subgraph, layer.index)))
        for place, layer in enumerate(result.layers)
    ]
    return sorted(rows, key=urgency)
