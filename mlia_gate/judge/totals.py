"""Judge the sum of the models that share one memory, or one NPU's time."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from mlia_gate.data.results import Check, Metrics, Result
from mlia_gate.data.units import show_bytes, show_time
from mlia_gate.errors import GateError, Unknown
from mlia_gate.judge import stand_in, status, waivers
from mlia_gate.measure.subjects import Measured
from mlia_gate.plan.plan import Total
from mlia_gate.rules import budgets, generated
from mlia_gate.rules.placement import busy_cpu_ops
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.subject import Subject, known, need

_Batch = Mapping[str, Measured]


def judge(totals: Sequence[Total], measured: Sequence[Measured]) -> Iterator[Result]:
    """A total's models are always in one batch."""
    batch = {each.model.name: each for each in measured}
    for total in totals:
        if total.members[0] not in batch:
            continue
        members = _members(total, batch)
        figures: dict[str, float | None] = {}
        checks = []
        for limit in total.limits:
            assert limit.rule.figure
            check = _check(total, limit, members, batch)
            checks.append(replace(check, figure=limit.rule.figure.field))
            figures[limit.rule.figure.field] = check.value
        yield Result(
            total.name,
            total.target.name,
            Metrics(**figures),  # type: ignore[arg-type]
            checks=tuple(checks),
            advice=tuple(line for check in checks for line in check.advice),
            members=tuple(subject.name for subject in members),
        )


def _members(total: Total, batch: _Batch) -> list[Subject]:
    """Those that go onto this target. A generated file counts in place of its source."""
    found = {}
    for name in total.members:
        general, *placed = batch[name].subjects
        here = (each for each in placed if each.target and each.target.name == total.target.name)
        if subject := next(here, None if known(general.network.graph) else general):
            found[name] = subject
    made_of = {name: _made_of(batch[name]) for name in found}
    return [
        subject
        for name, subject in found.items()
        if not any(name in made_of[other] and other not in made_of[name] for other in found)
    ]


def _made_of(measured: Measured) -> set[str]:
    """A like name does not make a source. The bytes must show it, or the policy must say it."""
    general = measured.subjects[0]
    return {
        source.name
        for source in known(general.sources) or ()
        if (source.direct and measured.model.source_is_given)
        or (general.network.file and source.subject.network.file == general.network.file)
        or generated.compiled_from(general, source)
    }


def _check(total: Total, limit: Limit, members: list[Subject], batch: _Batch) -> Check:
    name, is_time = limit.rule.name, limit.rule is budgets.max_npu_latency
    try:
        most = need(limit.value)
        parts = {subject.name: _part(subject, limit, batch) for subject in members}
    except GateError as error:
        why = Unknown.of(error)
        return Check(name, status.of(why), why.reason)
    show, whole = show_time if is_time else show_bytes, sum(parts.values())
    message = f"{show(whole)} together, limit {limit.rule.kind.show(most)}"
    message += f": {show(abs(most - whole))} {'left' if whole <= most else 'over'}"
    message += f"; the limit is {limit.origin}" if limit.origin else ""
    if whole <= most:
        return Check(name, "pass", message, whole, most, origin=limit.origin)
    largest = sorted(parts, key=parts.__getitem__, reverse=True)[:8]
    advice = [f"Shrink one of them: {', '.join(f'`{n}` takes {show(parts[n])}' for n in largest)}."]
    advice += [limit.origin.advice(whole)] if limit.origin else []
    check = Check(name, "fail", message, whole, most, advice=tuple(advice), origin=limit.origin)
    return waivers.applied(check, limit, total.target, total.waivers, lambda up_to: whole <= up_to)


def _part(subject: Subject, limit: Limit, batch: _Batch) -> float:
    try:
        need(subject.network.graph)
        if limit.rule is budgets.max_npu_latency:
            return _time(subject, batch)
        return budgets.flash(subject) if limit.rule is budgets.max_flash else budgets.arena(subject)
    except Unknown as why:
        raise Unknown(why.cause, f"`{subject.name}`: {why}") from None
    except GateError as error:
        raise Unknown("unchecked", f"`{subject.name}`: {error}") from None


def _time(subject: Subject, batch: _Batch) -> float:
    if subject.graph.compiled:
        subject = next(stand_in.sources(subject, batch), subject)
    time = budgets.latency(subject)
    if busy_cpu_ops(subject) or not subject.build.segments:
        raise Unknown("refused", "it has work on the CPU, which Vela's estimate leaves out")
    return time
