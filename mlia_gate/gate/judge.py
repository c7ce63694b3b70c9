"""Apply a model's limits to its facts, and make Results of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from mlia_gate.data.facts import Build, Conversion
from mlia_gate.data.results import Check, Metrics, Result, Status, distinct
from mlia_gate.data.targets import Target
from mlia_gate.data.units import FIGURES, quoted
from mlia_gate.errors import GateError, ModelError
from mlia_gate.gate import layers
from mlia_gate.gate.cases import Case
from mlia_gate.gate.waivers import Waivers
from mlia_gate.policy.settings import Limit
from mlia_gate.rules import keyless, remedies
from mlia_gate.rules.subject import Finding, Hidden, Model, Refused, Skip, Subject
from mlia_gate.rules.table import Rule
from mlia_gate.system.workers import Failure

# Names the source of a compiled model, if that is judged by the same rule on the same NPU.
SourceOf = Callable[[str, Subject, Limit], str | None]
_READABLE = Check(keyless.READABLE, "pass", "it can be read")


def holds(rule: Rule, subject: Subject, value: Any) -> bool:
    try:
        return rule.judge(subject, value).holds
    except (GateError, Refused, Hidden, Skip):
        return False


def results(case: Case, waivers: Waivers, source_of: SourceOf, figures: bool) -> list[Result]:
    loaded = case.loaded
    if isinstance(loaded, Model):
        return [_result(case, subject, waivers, source_of, figures) for subject in case.subjects]
    if isinstance(loaded, Conversion):
        return [
            _unconverted(case, loaded, target, waivers) for target in (None, *case.settings.targets)
        ]
    return [Result(case.name, None, checks=_unreadable(loaded))]


def _unreadable(why: ModelError | Failure) -> tuple[Check, ...]:
    if isinstance(why, ModelError):
        return (Check(keyless.READABLE, "error", str(why)),)
    advice = (keyless.CRASH_ADVICE,) if why.crashed else ()
    return _READABLE, Check(keyless.CONVERTS, "error", why.reason, advice=advice)


def _unconverted(
    case: Case, conversion: Conversion, target: Target | None, waivers: Waivers
) -> Result:
    checks = [] if target else [_READABLE, keyless.converts(conversion)]
    for limit in case.settings.on(target):
        finding = keyless.from_conversion_errors(limit.rule.name, conversion)
        check = _from_finding(limit, finding) if finding else _blocked(limit, keyless.CONVERTS)
        checks.append(waivers.applied(check, case.settings.model, target, lambda _: False))
    return with_advice(Result(case.name, target.name if target else None, checks=tuple(checks)))


def _result(
    case: Case, subject: Subject, waivers: Waivers, source_of: SourceOf, figures: bool
) -> Result:
    target, conversion = subject.target, subject.model.conversion
    name = target.name if target else None
    checks, notes = [], case.notes.get(name, [])
    if target is None:
        checks = [_READABLE, keyless.converts(conversion)] if conversion else [_READABLE]
        notes = [keyless.conversion_note(conversion), *notes] if conversion else notes
    elif subject.graph.compiled:
        checks = [keyless.compiled_for(subject.graph, target)]
    wrong_npu = any(check.status == "fail" for check in checks)
    for limit in case.settings.on(target):
        check = (
            _blocked(limit, keyless.COMPILED_FOR)
            if wrong_npu
            else _check(case, subject, limit, source_of)
        )
        checks.append(
            waivers.applied(check, case.settings.model, target, partial(holds, limit.rule, subject))
        )
    on_npu = bool(subject.npu) and isinstance(subject.build_fact, Build)
    speed = subject.build.performance if on_npu else None
    result = Result(
        case.name,
        name,
        subject.metrics if target else Metrics(subject.metrics.operators),
        subject.base.metrics if target and isinstance(subject.base, Subject) else None,
        subject.cpu_ops if on_npu else (),
        tuple(checks),
        notes=tuple(notes),
        layers=layers.of(subject) if figures and (target or len(case.subjects) == 1) else (),
        memory=layers.areas(speed) if speed else (),
    )
    return with_advice(result, remedies.for_fallbacks(subject, result.cpu_ops) if figures else ())


def with_advice(result: Result, general: tuple[str, ...] = ()) -> Result:
    advice = [line for check in result.checks for line in check.advice]
    return replace(result, advice=distinct([*advice, *general]))


def _plain(limit: Limit, status: Status, message: str) -> Check:
    if not limit.blocking and status in ("fail", "error"):
        message = f"could not be decided: {message}" if status == "error" else message
        status = "warn"
    return Check(limit.rule.name, status, message, blocking=limit.blocking)


def _blocked(limit: Limit, failed: str) -> Check:
    return _plain(limit, "skipped", f"`{failed}` failed")


def _from_finding(limit: Limit, finding: Finding) -> Check:
    check = _plain(limit, "pass" if finding.holds else "fail", finding.message)
    return replace(check, ops=finding.ops, advice=finding.advice, code=finding.code)


def _check(case: Case, subject: Subject, limit: Limit, source_of: SourceOf) -> Check:
    rule = limit.rule
    try:
        check = _from_finding(limit, rule.judge(subject, limit.value))
    except Skip as why:
        return _plain(limit, "skipped", str(why))
    except Refused as why:
        return _from_finding(
            limit, Finding(False, str(why), (), remedies.for_refusal(subject.graph))
        )
    except Hidden as why:
        if source := source_of(case.name, subject, limit):
            return _plain(limit, "skipped", f"{why}; its source `{source}` is judged instead")
        return _needs_source(case.name, subject, limit, str(why))
    except GateError as error:
        return _plain(limit, "error", str(error))
    if not rule.figure:
        return check
    value = getattr(subject.metrics, rule.figure)
    if rule.base:
        return replace(check, value=value)
    before = (
        getattr(subject.base.metrics, rule.figure) if isinstance(subject.base, Subject) else None
    )
    was = (
        ""
        if before in (None, value)
        else f"; was {FIGURES[rule.figure][1](before)} on {subject.base_name}"
    )
    return replace(check, message=check.message + was, value=value, limit=limit.value)


def _needs_source(name: str, subject: Subject, limit: Limit, why: str) -> Check:
    table = "rules" if limit.blocking else "warnings"
    return replace(
        _plain(limit, "error", f"{why}, and no source that stands for it is being checked"),
        advice=(
            "Check its source with it, as `model.tflite` for `model_vela.tflite`, by the same "
            "limit, and compile it again if that has changed. Or add:",
        ),
        code=(
            "[[overrides]]",
            f"models = [{quoted(name)}]",
            f"{table}.{limit.rule.name} = false",
            f"{table}.max-cpu-ops = {len(subject.build.cpu_ops)}",
        ),
    )
