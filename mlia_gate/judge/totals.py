"""Judge the sum of the models that share one memory, or one inference's time."""

import functools
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from mlia_gate.data import figures
from mlia_gate.data.results import Metrics, Result
from mlia_gate.data.units import quoted_list, some
from mlia_gate.errors import Unknown
from mlia_gate.judge import checks, stand_in
from mlia_gate.judge.checks import AdviceWriter, Examination
from mlia_gate.measure.measured import Batch
from mlia_gate.plan.plan import Total
from mlia_gate.rules import sums
from mlia_gate.rules.rule import Advice, Finding, Limit, Rule
from mlia_gate.rules.subject import Subject, known, need


def of_totals(totals: Iterable[Total], batch: Batch) -> list[Result]:
    """Return a Result for each total whose members are in this batch."""
    return [_result(total, batch) for total in totals if total.members[0] in batch]


def _result(total: Total, batch: Batch) -> Result:
    present = _on_its_target(total, batch)
    # A generated file counts in place of its source.
    replaced = {source for name in present for source in _proven_sources(name, batch)}
    counted = [subject for name, subject in present.items() if name not in replaced]
    lacking = [
        name
        for name in total.required
        if name not in replaced and present.keys().isdisjoint((name, *_proven_sources(name, batch)))
    ]

    @functools.cache
    def shares(budget: Rule) -> dict[str, float]:
        if lacking or not counted:
            raise _short_sum(total, lacking or list(total.members), batch)
        return {one.name: sums.share_of(_measurable(one, budget, batch), budget) for one in counted}

    def find(limit: Limit) -> Finding:
        finding = sums.together(limit.rule, need(limit.value), shares(limit.rule))
        twice = () if finding.holds else _counted_twice([one.name for one in counted], batch)
        return replace(finding, advice=(*twice, *finding.advice))

    examination = Examination(
        find=find,
        with_figure=lambda check, limit: checks.with_limit(
            check, limit, sum(shares(limit.rule).values())
        ),
        explain=lambda why, _: why,
        target=total.target,
        waivers=total.waivers,
    )
    outcomes, writer = checks.outcomes(total.limits, examination), AdviceWriter()
    fields = {name: figure.field for name, figure in figures.BUDGETS.items()}
    worded = tuple(replace(check, figure=fields[check.rule]) for check in writer.checks(outcomes))
    summed = (outcome.limit.rule for outcome in outcomes if not outcome.why)
    return Result(
        total.name,
        total.target.name,
        replace(Metrics(), **{fields[check.rule]: check.value for check in worded}),
        checks=worded,
        advice=writer.all,
        notes=tuple(checks.unbuilt_notes(outcomes)),
        members=tuple(subject.name for subject in counted),
        shares={fields[budget.name]: shares(budget) for budget in summed},
    )


def _on_its_target(total: Total, batch: Batch) -> dict[str, Subject]:
    """Return the members that go onto the total's target. An unreadable one is included."""
    present = {}
    for name in total.members:
        general, case = batch[name].general.subject, batch[name].on(total.target)
        if case or not known(general.network.graph):
            present[name] = case.subject if case else general
    return present


def _proven_sources(name: str, batch: Batch) -> Iterator[str]:
    """Follow a file's sources as far as the bytes show them, or the policy names them."""
    while derivation := known(batch[name].general.subject.derivation):
        if not (derivation.is_given or derivation.holds_its_bytes or derivation.made_on):
            return
        if derivation.made_on:
            yield derivation.original
        yield (name := derivation.source)


def _counted_twice(counted: list[str], batch: Batch) -> Iterator[Advice]:
    """Offer `source` for each file that is counted beside the model that it seems to be made of."""
    for name in counted:
        derivation = known(batch[name].general.subject.derivation)
        if derivation and derivation.source in counted:
            yield Advice(
                f"`{name}` and `{derivation.source}` both count. If the first is made from the "
                "second, say so with `source` in an override."
            )


def _short_sum(total: Total, lacking: list[str], batch: Batch) -> Unknown:
    """Return the error for members that lack the target. It offers the targets that all have."""
    reason = f"{total.target.name} is no target of {some(lacking, 6)}, so the sum would be short"
    if any(batch[name].general.subject.unused_npus for name in lacking):
        reason += ". An array of an uncompiled model has only its targets with no NPU"
    members = [batch[name] for name in total.required or total.members]
    targets = (case.subject.target for case in members[0].on_targets)
    shared = [target.name for target in targets if target and all(m.on(target) for m in members)]
    if not shared:
        advice = "Give its models the same targets, or make a total of its own for each board."
        return Unknown("unchecked", reason, advice)
    advice = "Give its models the same targets, or keep the total to those that they share:"
    return Unknown("unchecked", reason, advice, code=(f"on = {quoted_list(shared)}",))


def _measurable(member: Subject, budget: Rule, batch: Batch) -> Subject:
    """Return the member, or for the time of a compiled one, the model that it was made from."""
    graph = known(member.network.graph)
    is_hidden = budget in sums.TIMES and graph and graph.compiled
    original = stand_in.original_of(member, batch) if is_hidden else None
    return original.subject if original else member
