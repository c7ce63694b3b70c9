"""Apply each model's limits to its facts, and make Results of them."""

import functools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from mlia_gate.data.figures import MACS
from mlia_gate.data.results import Check, MemoryArea, Result
from mlia_gate.data.units import some
from mlia_gate.engines import installed
from mlia_gate.errors import Unknown
from mlia_gate.judge import checks, layers, moved, stand_in
from mlia_gate.judge.checks import AdviceWriter, Examination, Outcome
from mlia_gate.measure.measured import Batch, Case, Measured
from mlia_gate.rules import calls, generated, keyless, remedies, wording
from mlia_gate.rules.rule import Finding, Limit, override
from mlia_gate.rules.subject import UNMEASURED, Subject, known
from mlia_gate.rules.table import KEYLESS


def of_models(batch: Batch, figures: bool) -> list[Result]:
    """Return one Result for each case of each model. `figures` adds what only reports show."""
    judged = (measured for measured in batch.values() if measured.model.is_judged)
    return [_result(one, case, batch, figures) for one in judged for case in one.cases()]


def _result(measured: Measured, case: Case, batch: Batch, figures: bool) -> Result:
    subject, target, old = case.subject, case.subject.target, known(case.subject.old)
    has_figures = target or any(limit.rule.figure is MACS for limit in case.limits)
    movements = moved.movements(subject) if has_figures else []
    outcomes = _outcomes(measured, case, batch, movements)
    writer = AdviceWriter()
    worded_checks = writer.checks(outcomes)
    cpu_ops = subject.cpu_ops if subject.on_npu else ()
    if figures and cpu_ops:  # reports show these remedies even if no rule fails
        writer.add(wording.of(subject.graph).for_fallbacks(subject, cpu_ops))
    notes = _target_notes(subject, outcomes) if target else _general_notes(measured, outcomes)
    derivation = known(measured.general.subject.derivation)
    result = Result(
        model=subject.name,
        target=target.name if target else None,
        metrics=subject.metrics,
        base_metrics=old.metrics if old and (target or known(old.score)) else None,
        cpu_ops=cpu_ops,
        checks=worded_checks,
        advice=writer.all,
        notes=(*notes, *checks.unbuilt_notes(outcomes)),
        moved_layers=moved.most(movements) if target else (),
        source=derivation.source if derivation else None,
    )
    # The table of layers goes with the targets, unless the model has none.
    return _with_details(result, subject, figures and bool(target or not measured.on_targets))


def _outcomes(
    measured: Measured, case: Case, batch: Batch, movements: list[moved.Movement]
) -> list[Outcome]:
    """Apply the checks that need no key, and then the case's own limits."""
    subject = case.subject

    def find(limit: Limit) -> Finding | None:
        finding = limit.apply(subject)
        if finding and not finding.holds and movements:
            return moved.with_causes(finding, limit.rule, subject, movements)
        return finding

    examination = Examination(
        find=find,
        with_figure=functools.partial(_with_figure, subject),
        explain=functools.partial(_explained, subject, batch),
        target=subject.target,
        waivers=measured.model.waivers,
        subject=subject,
    )
    keyless_limits = [Limit(rule) for rule in KEYLESS if rule.applies_to(subject.target)]
    return checks.outcomes((*keyless_limits, *case.limits), examination)


def _with_details(result: Result, subject: Subject, shows_layers: bool) -> Result:
    """Add what reports show of a model that could be read, and that no rule judges."""
    graph, build = known(subject.network.graph), known(subject.figures)
    if graph is None:
        return result
    areas = build.performance.areas if build and build.performance else ()
    went_through_vela = not graph.is_final and subject.placement is not UNMEASURED
    board = subject.target.board if subject.target and went_through_vela else None
    return replace(
        result,
        layers=layers.of(subject) if shows_layers else (),
        memory=tuple(MemoryArea(*area) for area in areas),
        vela=installed.vela_release(board) if board else None,
        memory_mode=" and ".join(graph.memory_modes) or None,
        compiled_by=graph.vela_release or None,
    )


def _explained(subject: Subject, batch: Batch, why: Unknown, limit: Limit) -> Unknown:
    """Return why a rule has no answer, together with the way out."""
    if why.in_base:
        return why
    if why.cause == "hidden":
        return stand_in.for_hidden(why, subject, limit, batch)
    if why.cause == "refused" and not why.advice:
        return Unknown(why.cause, why.reason, *remedies.for_refusal(subject.graph))
    if why.cause == "outside-git":
        code = override(subject.name, f"{limit.table}.{limit.rule.name} = false")
        return Unknown(why.cause, why.reason, *why.advice, code=code)
    return why


def _with_figure(subject: Subject, check: Check, limit: Limit) -> Check:
    """Give a check the figure that its rule is about, and say what that was in the base."""
    figure, old = limit.rule.figure, known(subject.old)
    if figure is None:
        return check
    value = figure.of(subject.metrics)
    check = replace(check, figure=figure.field, value=value)
    if limit.rule.needs_base:
        return check
    if old and figure.of(old.metrics) not in (None, value):
        was = f"; was {figure.shown(old.metrics)} on {subject.base_name}"
        check = replace(check, message=check.message + was)
    return checks.with_limit(check, limit, value)


def array_notes(subject: Subject) -> Iterator[str]:
    """Say what the figures on an NPU mean for an uncompiled array that does not fail there."""
    is_uncompiled = generated.is_array_for_the_cpu(subject) and not subject.graph.from_vela
    if is_uncompiled and subject.target and subject.target.board and not subject.is_linked:
        yield "The figures are for Vela's output. This array itself would run on the CPU alone."


def _target_notes(subject: Subject, outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield from array_notes(subject)
    yield from calls.notes(subject)
    why = subject.figures
    if not isinstance(why, Unknown) or why is UNMEASURED or why.cause == "inapplicable":
        return
    if not any(outcome.why and outcome.why.reason == why.reason for outcome in outcomes):
        yield f"The figures are missing: {why}"


def _why_not_on_all_targets(measured: Measured) -> Iterator[str]:
    """Say why a model is judged on only some of the targets that the policy gives it."""
    subject = measured.general.subject
    targets = (place.target for place in measured.model.places if place.target)
    others = some([target.name for target in targets if not measured.on(target)])
    if subject.unused_npus:
        yield f"It is an array of an uncompiled model, so it is not judged on {others}."
    elif others and measured.on_targets:
        yield f"It is compiled for other hardware than {others}, so it is not judged there."


def _general_notes(measured: Measured, outcomes: Sequence[Outcome]) -> Iterator[str]:
    case = measured.general
    subject, old = case.subject, case.subject.old
    conversion = known(subject.network.conversion)
    if conversion and not conversion.errors:
        yield keyless.conversion_note(conversion)
    if score := known(subject.score):
        yield f"It was run on the host, with {score.runtime}, and not on a board."
    if isinstance(old, Unknown) and old.in_base and old.cause == "unchecked" and case.limits:
        yield f"It could not be compared {old}"
    yield from _why_not_on_all_targets(measured)
    if generated.is_generated(subject):
        outcome = next((one for one in outcomes if one.limit.rule is generated.up_to_date), None)
        if outcome is None:
            yield "It is a generated file, and no source of it is among the models."
            return
        is_inapplicable = outcome.why and outcome.why.cause == "inapplicable"
        if outcome.check.status == "pass" or is_inapplicable:
            message = outcome.check.message
            yield f"{message[0].upper()}{message[1:]}."
