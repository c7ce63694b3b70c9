"""Judge the sum of the models that share one memory, or one NPU's time."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from mlia_gate.data.results import Check, Metrics, Result
from mlia_gate.data.units import quoted, some
from mlia_gate.errors import Unknown
from mlia_gate.judge import checks, stand_in
from mlia_gate.judge.checks import AdviceWriter, Examination
from mlia_gate.measure.measured import Batch
from mlia_gate.plan.plan import Total
from mlia_gate.rules import budgets
from mlia_gate.rules.rule import Finding, Limit
from mlia_gate.rules.subject import Subject, known, need


def of_totals(totals: Iterable[Total], batch: Batch) -> list[Result]:
    """Return a Result for each total whose members are in this batch."""
    return [_result(total, batch) for total in totals if total.members[0] in batch]


def _result(total: Total, batch: Batch) -> Result:
    present = _on_its_target(total, batch)
    members = _counted(present, batch)

    def shares(limit: Limit) -> dict[str, float]:
        _require_all_members(total, present, batch)
        return {
            one.name: budgets.share_of(_measurable(one, limit, batch), limit.rule)
            for one in members
        }

    def find(limit: Limit) -> Finding:
        return budgets.together(limit.rule, need(limit.value), shares(limit))

    def with_figure(check: Check, limit: Limit) -> Check:
        return checks.with_limit(check, limit, sum(shares(limit).values()))

    examination = Examination(find, with_figure, lambda why, _: why, total.target, total.waivers)
    outcomes = checks.outcomes(total.limits, examination)
    writer, worded, figures = AdviceWriter(), [], {}
    for outcome, check in zip(outcomes, writer.checks(outcomes), strict=True):
        assert outcome.limit.rule.figure
        worded.append(replace(check, figure=outcome.limit.rule.figure.field))
        figures[outcome.limit.rule.figure.field] = check.value
    return Result(
        total.name,
        total.target.name,
        replace(Metrics(), **figures),
        checks=tuple(worded),
        advice=writer.all,
        notes=tuple(checks.unbuilt_notes(outcomes)),
        members=tuple(subject.name for subject in members),
    )


def _on_its_target(total: Total, batch: Batch) -> dict[str, Subject]:
    """Return the members that go onto the total's target. One that cannot be read may."""
    present = {}
    for name in total.members:
        general, case = batch[name].general.subject, batch[name].on(total.target)
        if case or not known(general.network.graph):
            present[name] = case.subject if case else general
    return present


def _counted(present: dict[str, Subject], batch: Batch) -> list[Subject]:
    """Leave out each member that a generated file counts in place of."""
    replaced = {source for name in present for source in _proven_sources(name, batch)}
    return [subject for name, subject in present.items() if name not in replaced]


def _proven_sources(name: str, batch: Batch) -> Iterator[str]:
    """Follow a file's sources as far as the bytes show them, or the policy names them."""
    while derivation := known(batch[name].general.subject.derivation):
        if not (derivation.is_given or derivation.holds_its_bytes or derivation.made_on):
            return
        if derivation.made_on:
            yield derivation.original
        yield (name := derivation.source)


def _require_all_members(total: Total, present: dict[str, Subject], batch: Batch) -> None:
    """Raise if a member lacks the target, unless its source or a file made of it is there."""
    replaced = {source for name in present for source in _proven_sources(name, batch)}
    lacking = [
        name
        for name in total.required
        if name not in present
        and name not in replaced
        and present.keys().isdisjoint(_proven_sources(name, batch))
    ]
    if lacking:
        raise Unknown(
            "unchecked",
            f"{total.target.name} is no target of {some(lacking, 6)}, so the sum would be short",
            "Give all its models the same targets. If only some of them share this one, write "
            "this in the total, and name no other model there in full:",
            code=(f"on = [{quoted(total.target.name)}]",),
        )


def _measurable(member: Subject, limit: Limit, batch: Batch) -> Subject:
    """A compiled file holds no estimate of its time, so that is taken from its original."""
    graph = known(member.network.graph)
    is_hidden = limit.rule is budgets.max_npu_latency and graph and graph.compiled
    original = stand_in.original_of(member, batch) if is_hidden else None
    return original.subject if original else member
