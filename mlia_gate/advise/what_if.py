"""Try changes that could fix a failed rule, by compiling again. Only what helps is advised."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from mlia_gate.advise.changes import TrialChange, candidates
from mlia_gate.data.figures import ACCURACY, CYCLES, NPU_RATIO, OUTPUT_ERROR
from mlia_gate.data.results import Check, Metrics, Result, Trial
from mlia_gate.errors import Unknown
from mlia_gate.measure import running
from mlia_gate.measure.requests import Compile, CompileEdited, Request
from mlia_gate.measure.session import Session
from mlia_gate.measure.subjects import Measured
from mlia_gate.rules.rule import Limit
from mlia_gate.rules.subject import NO_SAMPLES, Subject

Outcome = tuple[TrialChange, Subject | Unknown]  # the subject as the change leaves it
_NO_TIME = Unknown("unchecked", "Time ran out. Raise `what-if-time` under [limits].")
_RETRAIN = "Accuracy was not measured, and the model needs retraining with this."


def tried(
    session: Session, plans: Sequence[tuple[Subject, Sequence[TrialChange]]]
) -> list[list[Outcome]]:
    # In turn across the models and in the order given, so that all get some of the time.
    turns = [(turn, subject, change) for subject, row in plans for turn, change in enumerate(row)]
    turns.sort(key=lambda each: each[0])
    deadline = time.monotonic() + session.what_if_seconds
    most = session.limits.model_size
    asked = (
        request
        for _, subject, change in turns
        for request in (_request(subject, change), _scoring(subject, change, most))
        if isinstance(request, Request)
    )
    facts: dict[Any, Any] = session.fetch(asked, deadline)
    session.what_if_seconds = deadline - time.monotonic()

    def outcome(subject: Subject, change: TrialChange) -> Subject | Unknown:
        network, fact = subject.network, facts.get(_request(subject, change), _NO_TIME)
        if isinstance(fact, Unknown):
            return fact
        if change.edit:
            network, fact = replace(network, graph=fact[0]), fact[1]
        score = subject.score
        if scoring := _scoring(subject, change, most):
            score = scoring if isinstance(scoring, Unknown) else facts.get(scoring, _NO_TIME)
        target = subject.target and replace(subject.target, board=change.board)
        return replace(
            subject, network=network, target=target, placement=fact, figures=fact, score=score
        )

    return [[(change, outcome(subject, change)) for change in row] for subject, row in plans]


def _request(subject: Subject, change: TrialChange) -> Request:
    assert subject.network.file and subject.target
    arguments = subject.network.file, change.board, subject.target.builds, True
    return CompileEdited(*arguments, change.edit) if change.edit else Compile(*arguments)


def _scoring(subject: Subject, change: TrialChange, most: int) -> Request | Unknown | None:
    """Only a change to the weights changes the outputs."""
    return running.score(subject, most, change.edit) if change.changes_weights else None


def _note(change: TrialChange, after: Subject) -> str:
    if not change.changes_weights:
        return change.note
    if after.samples is NO_SAMPLES:
        return _RETRAIN
    if isinstance(after.score, Unknown):
        return f"{_RETRAIN} It could not be run: {after.score}"
    return "It was run on the samples as it is. Retraining with this wins some accuracy back."


def trial(
    change: TrialChange,
    after: Subject | Unknown,
    fixes: Sequence[Limit] = (),
    broken: Sequence[Limit] = (),
) -> Trial:
    if isinstance(after, Unknown):
        return Trial(change.label, None, note=after.reason)
    fixed, breaks = (tuple(each.rule.name for each in side) for side in (fixes, broken))
    return Trial(change.label, after.metrics, fixed, _note(change, after), breaks)


def for_failures(
    session: Session, batch: Sequence[Measured], results: list[Result]
) -> list[Result]:
    by_place = {(result.model, result.target): result for result in results}
    plans, limits = {}, {}
    for general, *subjects in (each.subjects for each in batch):
        ports = [
            each
            for each in general.limits
            if each.rule.name == "io-types" or each.rule.needs == "score"
        ]
        for subject in subjects:
            target = subject.target
            if not (target and target.board and subject.on_npu) or subject.graph.is_final:
                continue
            place = subject.name, target.name
            checks = by_place[place].checks + by_place[subject.name, None].checks
            statuses = {check.rule: check.status for check in checks if check.blocking}
            blocking = [limit for limit in (*subject.limits, *ports) if limit.blocking]
            limits[place] = [
                [limit for limit in blocking if statuses[limit.rule.name] == status]
                for status in ("fail", "pass")
            ]
            changes = [
                each
                for limit in limits[place][0]
                for each in candidates(subject, target.board, limit)
            ]
            if changes:
                plans[place] = subject, list(dict.fromkeys(changes))
    for place, outcomes in zip(plans, tried(session, list(plans.values())), strict=True):
        by_place[place] = _advised(by_place[place], outcomes, *limits[place])
    return list(by_place.values())


def _advised(
    result: Result, outcomes: list[Outcome], failed: list[Limit], passed: list[Limit]
) -> Result:
    trials = []
    # For each rule and family, the first change among those that break the fewest other rules.
    best: dict[tuple[str, str], tuple[int, str]] = {}
    for change, after in outcomes:
        if isinstance(after, Unknown):
            trials.append(trial(change, after))
            continue
        fixes = [limit for limit in _fair(change, failed) if limit.holds(after)]
        broken = [limit for limit in _fair(change, passed) if not limit.holds(after)]
        trials.append(trial(change, after, fixes, broken))
        for place in ((limit.rule.name, change.family) for limit in fixes):
            if place not in best or len(broken) < best[place][0]:
                line = _sentence(change, fixes, result.metrics, after.metrics, broken)
                line = f"{line} {_note(change, after)}".rstrip()
                best[place] = len(broken), line

    def advised(check: Check) -> Check:
        lines = [line for (rule, _), (_, line) in best.items() if rule == check.rule]
        return replace(check, advice=(*check.advice, *lines)) if check.status == "fail" else check

    notes = result.notes
    if missed := [found.note for found in trials if found.metrics is None]:
        notes += (f"{len(missed)} of {len(trials)} changes could not be measured. {missed[0]}",)
    checks = tuple(map(advised, result.checks))
    advice = tuple(
        dict.fromkeys([*(line for each in checks for line in each.advice), *result.advice])
    )
    return replace(result, checks=checks, advice=advice, notes=notes, what_if=tuple(trials))


def _fair(change: TrialChange, limits: list[Limit]) -> list[Limit]:
    """The base was measured on the model's own NPU, so it is no yardstick for another."""
    return [limit for limit in limits if not (limit.rule.base and change.family == "npu")]


def _sentence(
    change: TrialChange, fixes: list[Limit], before: Metrics, after: Metrics, broken: list[Limit]
) -> str:
    def listed(limits: list[Limit], verb: str) -> str:
        names = " and ".join(f"`{limit.rule.name}`" for limit in limits)
        return f"{names} {verb}s" if len(limits) == 1 else f"{names} {verb}"

    def shown(limits: list[Limit]) -> str:
        figures = dict.fromkeys(limit.rule.figure or NPU_RATIO for limit in limits)
        return ", ".join(f"{each.label} {each.shown(after)}" for each in figures)

    how, figures = f"with {change.label}", shown(fixes)
    if change.family == "npu":
        how = f"on {change.label}, the smallest Ethos-U that passes"
    elif setting := change.setting:
        how = f"with `{setting.in_toml()}` in a profile (`vela --{setting.key} {setting.value}`)"
        if before.npu_cycles and after.npu_cycles:
            figures += f", at {after.npu_cycles:,} cycles{CYCLES.caveat(after)}"
            figures += f" against {before.npu_cycles:,}"
            if not CYCLES.caveat(after):
                figures += f" ({after.npu_cycles / before.npu_cycles - 1:+.1%})"
    for figure in (ACCURACY, OUTPUT_ERROR) if change.edit else ():
        if (now := figure.of(after)) is not None:
            was = "" if (old := figure.of(before)) is None else f" against {figure.show(old)}"
            figures += f", {figure.label.lower()} {figure.show(now)}{was}"
    but = f" But then {listed(broken, 'fail')}: {shown(broken)}." if broken else ""
    return f"Measured: {listed(fixes, 'hold')} {how}: {figures}.{but}"
