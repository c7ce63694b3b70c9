"""Apply each model's limits to its facts, and make Results of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from mlia_gate.data.results import Check, MemoryArea, Result, Status
from mlia_gate.engines import installed
from mlia_gate.errors import GateError, Unknown
from mlia_gate.judge import layers, stand_in, status, waivers
from mlia_gate.measure.subjects import Measured
from mlia_gate.rules import generated, keyless, remedies, wording
from mlia_gate.rules.rule import Advice, Finding, Limit, fails
from mlia_gate.rules.subject import UNMEASURED, Subject, known
from mlia_gate.rules.table import KEYLESS

_Batch = Mapping[str, Measured]


def judge(measured: Sequence[Measured], figures: bool) -> list[Result]:
    """One Result for each subject, in their order. `figures` adds what only reports show."""
    batch = {each.model.name: each for each in measured}
    return [_result(subject, batch, figures) for each in measured for subject in each.subjects]


def _result(subject: Subject, batch: _Batch, figures: bool) -> Result:
    target, base = subject.target, known(subject.base)
    cpu_ops = subject.cpu_ops if subject.on_npu else ()
    said: dict[str, str] = {}  # each remedy is worded once, so that reports can show it once

    def worded(advice: Iterable[Advice]) -> tuple[str, ...]:
        return tuple(said.setdefault(each.remedy, each.about + each.remedy) for each in advice)

    checks = []
    for limit in (*(Limit(rule) for rule in KEYLESS if rule.applies_to(target)), *subject.limits):
        if judged := _judged(subject, limit, batch):
            check, advice = judged
            checks.append(replace(check, advice=tuple(dict.fromkeys(worded(advice)))))
    if figures and cpu_ops:
        worded(wording.of(subject.graph).for_fallbacks(subject, cpu_ops))
    build = known(subject.figures)
    speed = build.performance if build else None
    graph = known(subject.network.graph)
    is_source = graph and not graph.is_final and subject.placement is not UNMEASURED
    has_table = graph and (target or len(batch[subject.name].subjects) == 1)
    return Result(
        subject.name,
        target.name if target else None,
        subject.metrics,
        base.metrics if base and (target or known(base.score)) else None,
        cpu_ops,
        tuple(checks),
        tuple(said.values()),
        tuple(_notes(subject, checks)),
        layers.of(subject) if figures and has_table else (),
        tuple(MemoryArea(*area) for area in speed.areas) if speed else (),
        vela=installed.vela_release(target.board)
        if target and target.board and is_source
        else None,
        memory_mode=" and ".join(graph.memory_modes) or None if graph else None,
        compiled_by=graph.vela_release or None if graph else None,
    )


def _judged(subject: Subject, limit: Limit, batch: _Batch) -> tuple[Check, Sequence[Advice]] | None:
    try:
        finding = limit.judge(subject)
    except GateError as error:
        outcome, finding = _unanswered(Unknown.of(error), subject, limit, batch)
        return _check(limit, outcome, finding), finding.advice
    if finding is None:
        return None
    check = _with_figure(
        _check(limit, "pass" if finding.holds else "fail", finding), subject, limit
    )
    if check.status == "fail":

        def holds(value: object) -> bool:
            return replace(limit, value=value).holds(subject)

        own = batch[subject.name].model.waivers
        check = waivers.applied(check, limit, subject.target, own, holds)
    if limit.origin and check.value is not None and not finding.holds:
        return check, (Advice(limit.origin.advice(check.value)), *finding.advice)
    return check, finding.advice


def _unanswered(
    why: Unknown, subject: Subject, limit: Limit, batch: _Batch
) -> tuple[Status, Finding]:
    if why.cause == "hidden" and not why.in_base:
        source = stand_in.source_for(subject, limit, batch)
        if source is None:
            return status.of(why), stand_in.missing(subject, limit, why.reason)
        why = Unknown("inapplicable", f"{why}; its source `{source}` is judged instead")
    advice: Sequence[str] = why.advice
    if why.cause == "refused" and not why.in_base and not advice:
        advice = remedies.for_refusal(subject.graph)
    return status.of(why), fails(why.reason, (), *advice, code=why.code)


def _check(limit: Limit, outcome: Status, finding: Finding) -> Check:
    message = finding.message
    if not limit.blocking and outcome in ("fail", "error"):
        message = f"could not be decided: {message}" if outcome == "error" else message
        outcome = "warn"
    name, ops = limit.rule.name, finding.ops
    return Check(name, outcome, message, ops=ops, code=finding.code, blocking=limit.blocking)


def _with_figure(check: Check, subject: Subject, limit: Limit) -> Check:
    figure, base = limit.rule.figure, known(subject.base)
    if figure is None:
        return check
    value, before = figure.of(subject.metrics), figure.of(base.metrics if base else None)
    check = replace(check, figure=figure.field)
    if limit.rule.base:
        return replace(check, value=value)
    message = check.message
    if before is not None and before != value:
        message += f"; was {figure.shown(base.metrics if base else None)} on {subject.base_name}"
    if limit.origin:
        message += f"; the limit is {limit.origin}"
    return replace(check, message=message, value=value, limit=limit.value, origin=limit.origin)


def _notes(subject: Subject, checks: Sequence[Check]) -> Iterator[str]:
    if subject.target:
        why = subject.figures
        told = any(check.message.endswith(str(why)) for check in checks)
        if (
            isinstance(why, Unknown)
            and why is not UNMEASURED
            and why.cause != "inapplicable"
            and not told
        ):
            yield f"The figures are missing: {why}"
        return
    conversion = known(subject.network.conversion)
    if conversion and not conversion.errors:
        yield keyless.conversion_note(conversion)
    if score := known(subject.score):
        yield f"It was run on the host, with {score.runtime}, and not on a board."
    old = subject.base
    if isinstance(old, Unknown) and old.in_base and old.cause == "unchecked" and subject.limits:
        yield f"It could not be compared {old}"
    if generated.is_generated(subject):
        check = next((each for each in checks if each.rule == generated.up_to_date.name), None)
        if check is None:
            yield "It is a generated file, and no source of it is among the models."
        elif check.status in ("pass", "skipped"):
            yield f"{check.message[0].upper()}{check.message[1:]}."
